"""The rows that were marked in the page. They are kept in memory, never in the dataset."""

import logging
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from chunkwell.browser.snippet import selecting_code
from chunkwell.browser.sources import Browsable
from chunkwell.errors import UsageError
from chunkwell.read.ids import find_rows, ids_of, known_rows
from chunkwell.read.tables import Table

_log = logging.getLogger("chunkwell")
MOST_MARKS = 100_000


class Marks:
    """The marked rows of each version and view, kept apart since their row numbers differ."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._marked: dict[str, tuple[Browsable, list[int]]] = {}
        self.revision = 0
        """Counts the changes, so that a page can tell cheaply whether another has made one."""

    def of(self, fingerprint: str) -> list[int]:
        """Returns a source's marks, sorted. A change replaces the list, and never mutates it."""
        return self._marked.get(fingerprint, (None, []))[1]

    def json(self, fingerprint: str) -> dict[str, Any]:
        with self._lock:
            return {"revision": self.revision, "rows": self.of(fingerprint)}

    def sources(self) -> list[Browsable]:
        with self._lock:
            return [source for source, _ in self._marked.values()]

    def change(self, source: Browsable, rows: Iterable[int], are_marked: bool) -> None:
        with self._lock:
            before = self.of(source.fingerprint)
            after = set(before).union(rows) if are_marked else set(before).difference(rows)
            others = sum(len(marked) for _, marked in self._marked.values()) - len(before)
            check_count(others + len(after))
            self._marked[source.fingerprint] = source, sorted(after)
            if not after:
                del self._marked[source.fingerprint]
            self.revision += 1

    def rows_in(self, table: Table) -> list[int]:
        """Returns the sorted numbers that the rows of all the marks have in a table, by their ids.

        Marks that it has no row for are logged. Those on windows count only in their own view.
        """
        found = set[int]()
        for source in self.sources():
            own, rows = source.view.table, self.of(source.fingerprint)
            if source.fingerprint == table.fingerprint:
                found.update(rows)
                continue
            is_lost = own.has_layers or table.has_layers
            if not is_lost:
                numbers, missing = find_rows(table, ids_of(own, np.array(rows)))
                found.update(numbers.tolist())
                is_lost = len(missing) > 0
            if is_lost:
                _log.warning("some marks are not on these rows:\n%s", self.as_python(source))
        return known_rows(table, sorted(found))

    def as_python(self, source: Browsable) -> str:
        return selecting_code(source, np.array(self.of(source.fingerprint), np.int64))


def check_count(count: int) -> None:
    if count > MOST_MARKS:
        raise UsageError(f"at most {MOST_MARKS:,} rows can be marked; for more, use ds.query()")

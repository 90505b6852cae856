"""The rows that were marked in the page. They are kept in memory, never in the dataset."""

import textwrap
import threading
from collections.abc import Iterable

import numpy as np

from chunkwell.browser.sources import Browsable
from chunkwell.errors import UsageError
from chunkwell.read.views import dataset_rows

MOST_MARKS = 100_000


class Marks:
    """The marked rows of each version and view, kept apart since their row numbers differ."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._marked: dict[str, tuple[Browsable, list[int]]] = {}

    def of(self, source: Browsable) -> list[int]:
        """Returns the marked rows, sorted. A change replaces the list and never mutates it."""
        return self._marked.get(source.fingerprint, (source, []))[1]

    def sources(self) -> list[Browsable]:
        with self._lock:
            return [source for source, _ in self._marked.values()]

    def change(self, source: Browsable, rows: Iterable[int], are_marked: bool) -> None:
        with self._lock:
            before = self.of(source)
            after = set(before).union(rows) if are_marked else set(before).difference(rows)
            others = sum(len(marked) for _, marked in self._marked.values()) - len(before)
            check_count(others + len(after))
            self._marked[source.fingerprint] = source, sorted(after)
            if not after:
                del self._marked[source.fingerprint]

    def as_python(self, source: Browsable) -> str:
        rows = self.of(source)
        lines = [f"# Marked in {source.label}", _assignment("rows", rows)]
        if source.python:
            lines.append(f"marked = {source.python}.select(rows)")
        if source.origin:
            indices = dataset_rows(source.view.table, np.array(rows, np.int64)).tolist()
            lines += [
                f"# The same rows by their numbers in {source.origin}",
                _assignment("indices", indices),
            ]
        return "\n".join(lines)


def check_count(count: int) -> None:
    if count > MOST_MARKS:
        raise UsageError(f"at most {MOST_MARKS:,} rows can be marked; for more, use ds.query()")


def _assignment(name: str, numbers: list[int]) -> str:
    return textwrap.fill(f"{name} = {numbers}", 88, subsequent_indent=" " * (len(name) + 4))

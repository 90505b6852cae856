"""Filters a source's rows by a query, likeness, marks, classes and ranges. Results are cached."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from chunkwell.analysis.classes import has_classes, rows_with_class
from chunkwell.analysis.nearest import checked_vector, ranked
from chunkwell.analysis.numbers import may_hold_rank
from chunkwell.analysis.ranges import rows_in_range
from chunkwell.browser.cache import Cache
from chunkwell.browser.sources import Browsable
from chunkwell.browser.unreadable import unreadable_rows
from chunkwell.display.rows import UNREADABLE, failure_text
from chunkwell.errors import UsageError
from chunkwell.read.column_view import ColumnView
from chunkwell.read.derived import selected
from chunkwell.read.tables import Table
from chunkwell.schema import Column, class_names
from chunkwell.util.arguments import import_extra
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.forks import delaying_forks

_BUDGET, _LEAST_BYTES = 256 << 20, 4 << 20
_SIMILAR = 100
_Result = TypeVar("_Result")


class FilterError(UsageError):
    """A class or a range was chosen that this version or view does not have."""


class Filters(NamedTuple):
    """The filters of a selection, in the order in which they are applied."""

    query: str
    similar: tuple[str, int] | None
    """A column of vectors, and the row whose nearest rows are wanted."""
    marked: tuple[int, ...] | None
    classes: Mapping[str, str]
    """For some columns, the class that a row must have."""
    ranges: Mapping[str, tuple[str, str]]
    """For some columns, the edges that a row's number must be between, as decimals."""

    def without(self, column: str) -> "Filters":
        return self._replace(
            classes={c: name for c, name in self.classes.items() if c != column},
            ranges={c: edges for c, edges in self.ranges.items() if c != column},
        )


class Selection(NamedTuple):
    """The rows of a source that pass some filters. A *position* is an index into these rows."""

    id: str
    source: Browsable
    filters: Filters
    rows: Array | None = None
    """The row numbers in the source. None means every row, and takes no memory."""
    similarity: Mapping[int, float] | None = None
    """Under the filter `similar`, the cosine similarity of each row that it found."""
    problems: tuple[str, ...] = ()
    """What is left out because a filter could not read it."""

    @property
    def length(self) -> int:
        return self.source.view.table.length if self.rows is None else len(self.rows)

    @property
    def table(self) -> Table:
        whole = self.source.view.table
        return whole if self.rows is None else selected(whole, self.rows)

    @property
    def digest(self) -> str:
        """A checksum of the rows, to detect that a rerun query (say, a random one) has changed."""
        return "" if self.rows is None else f"{checksum(np.ascontiguousarray(self.rows).data):016x}"

    def numbers(self, start: int, stop: int) -> list[int]:
        """Returns the source's row numbers for positions `start` to `stop`."""
        if self.rows is None:
            return list(range(self.length)[start:stop])
        return list(self.rows[start:stop].tolist())

    def rows_at(self, positions: Array) -> Array:
        found: Array = positions if self.rows is None else self.rows[positions]
        return found

    def scan(self, name: str, work: Callable[[Table], _Result]) -> tuple["Selection", _Result]:
        """Calls `work`, which reads column `name`, on a table of the rows where that can be done.

        Returns the selection of those rows, and the result.
        """
        try:
            return self, work(self.table)
        except UNREADABLE as error:
            check_cancelled()
            rows = self.rows_at(np.arange(self.length))
            kept = rows[~unreadable_rows(self.source.view.table, name)[rows]]
            if not len(kept):
                raise
            lost = f"{name} cannot be read in {len(rows) - len(kept):,} of {len(rows):,} rows"
            problem = f"{lost}, which are left out: {failure_text(error)}"
        readable = self._replace(rows=kept, problems=(*self.problems, problem))
        readable = readable if len(kept) < len(rows) else self  # The failure has passed.
        return readable, work(readable.table)

    def position_of(self, row: int) -> int | None:
        if self.rows is None:
            return row
        return next(iter(np.flatnonzero(self.rows == row).tolist()), None)


class Selections:
    def __init__(self) -> None:
        self._cache = Cache[Selection](_BUDGET, _size_of)

    def find(self, selection_id: str) -> Selection | None:
        return self._cache.get(selection_id)

    def make(self, source: Browsable, filters: Filters) -> Selection:
        """Returns the selection for these filters, from the cache if it is there.

        The result of each filter is cached too, so choosing a class does not run the query again.
        """
        key = source.key, source.label, *filters[:3], *(sorted(one.items()) for one in filters[3:])
        if cached := self._cache.get(own_id := _id_of(key)):
            return cached
        made = self._filtered(Selection(own_id, source, filters))
        if made.problems:  # The next request tries again, and may find other rows.
            made = made._replace(id=_id_of((key, made.digest)))
        return self._cache.keep(made.id, made)

    def _filtered(self, unfiltered: Selection) -> Selection:
        """Applies the last filter to the selection that the earlier filters make."""
        source, filters = unfiltered.source, unfiltered.filters
        if filters.ranges:
            edges = _edges(source, column := max(filters.ranges), filters.ranges[column])
            before = self.make(source, filters.without(column))
            before, found = before.scan(column, partial(rows_in_range, name=column, edges=edges))
            rows = before.rows_at(found)
        elif filters.classes:
            column = max(filters.classes)
            # This comes first, so that an unknown class fails before any query runs.
            place = _class_index(source, column, filters.classes[column])
            before = self.make(source, filters.without(column))
            before, found = before.scan(column, partial(rows_with_class, name=column, place=place))
            rows = before.rows_at(found)
        elif filters.marked is not None:
            before = self.make(source, filters._replace(marked=None))
            rows = np.array(filters.marked, np.int64)
            rows = rows if before.rows is None else before.rows[np.isin(before.rows, rows)]
        elif filters.similar:
            column, row = filters.similar
            given = ColumnView(source.view.table, source.view.column(column))[row]
            vector = checked_vector(given, "cosine")
            before = self.make(source, filters._replace(similar=None))
            rank = partial(ranked, column, vector, _SIMILAR, "cosine", False)
            before, nearest = before.scan(column, rank)
            rows = before.rows_at(nearest.rows)
            similarity = dict(zip(rows.tolist(), (1 - nearest.distances).tolist(), strict=True))
            before = before._replace(similarity=similarity)
        else:
            return _queried(unfiltered) if filters.query else unfiltered
        return unfiltered._replace(
            rows=rows, similarity=before.similarity, problems=before.problems
        )


def _id_of(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def _size_of(selection: Selection) -> int:
    return max(0 if selection.rows is None else selection.rows.nbytes, _LEAST_BYTES)


def _class_index(source: Browsable, column: str, name: str) -> int:
    kind = source.view.table.schema[column] if column in source.view.names else None
    names = list(class_names(kind).values()) if kind and has_classes(kind) else []
    if name not in names:
        raise FilterError(f"{source.label} has no class {name!r} in a column {column!r}")
    return names.index(name)


def has_histogram(kind: Column) -> bool:
    return may_hold_rank(kind, 0) and getattr(kind, "shape", None) == ()


def _edges(source: Browsable, column: str, texts: tuple[str, str]) -> list[Decimal]:
    if column in source.view.names and has_histogram(source.view.table.schema[column]):
        with suppress(ArithmeticError):
            if (edges := list(map(Decimal, texts)))[0] < edges[1]:
                return edges
    raise FilterError(f"{source.label} has no range {texts!r:.80} in a column {column!r}")


def _queried(unfiltered: Selection) -> Selection:
    import_extra("duckdb", "browse")
    import_extra("pyarrow", "browse")
    with delaying_forks:
        from chunkwell.curation.query import query_rows

    rows = query_rows(unfiltered.source.view, unfiltered.filters.query)
    return unfiltered._replace(rows=rows)

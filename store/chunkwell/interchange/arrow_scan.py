"""A table's rows as Arrow record batches, read in bounded memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from chunkwell.errors import UsageError
from chunkwell.interchange.to_arrow import ArrowColumn, arrow_column
from chunkwell.read.column_plan import Plan
from chunkwell.read.ids import ids_of
from chunkwell.read.plan import plan_rows, slice_plan
from chunkwell.read.scan import FETCH_BYTES, fetched_in_parts, runs_within
from chunkwell.read.tables import ROW_ID, Table
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER, View, dataset_rows
from chunkwell.schema import known_columns

_FIRST_ROWS, _MOST_ROWS, _MOST_CHUNKS = 1 << 16, 1 << 18, 1024
_MOST_LAYERED = 1 << 14
_INVALID_IN_NAME = re.compile("[\0\ud800-\udfff]")


def is_arrow_name(name: str) -> bool:
    return not _INVALID_IN_NAME.search(name)


def chosen_columns(view: View, columns: Any) -> list[str]:
    """Validates and returns the names in `columns`, or the view's columns if it is None.

    They may include `ROW_NUMBER`, `ROW_INDEX` and `ROW_ID`.
    """
    known: dict[str, Any] = {**view.offered, ROW_NUMBER: None, ROW_INDEX: None}
    names = list(view.names if columns is None else known_columns(columns, known))
    if invalid := [name for name in names if not is_arrow_name(name)]:
        raise UsageError(f"Arrow cannot hold the name of column {invalid[0]!r}; rename it")
    return names


class Scan:
    """Reads some columns of a table as record batches.

    A name that is not in `stored` is computed: `ROW_ID` is the row's id, `ROW_INDEX` its number in
    the version that stores it, and any other name is its number in this table.
    """

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        stored: Sequence[str],
        form: Callable[[Table, str], ArrowColumn] = arrow_column,
    ) -> None:
        self._table, self._names = table, names
        self.columns = {name: form(table, name) for name in names if name in stored}
        types = {name: column.type for name, column in self.columns.items()}
        self.schema = pa.schema([(name, types.get(name, pa.int64())) for name in names])

    def batches(self) -> Iterator[Any]:
        """Yields record batches. The first are small, in case a query stops early."""
        table, most = self._table, self._most_rows()
        first, count = 0, min(_FIRST_ROWS, most)
        while first < table.length:
            rows = np.arange(first, min(first + count, table.length))
            plan = plan_rows(table, rows, list(self.columns))
            read = {name: plan.pop(name) for name, one in self.columns.items() if one.reads_samples}
            for start, stop, fetched in fetched_in_parts(read, len(rows)):
                for low, high in _batch_bounds(fetched, stop - start):
                    of_footers = slice_plan(plan, start + low, start + high)
                    parts = slice_plan(fetched, low, high) | of_footers
                    yield self._batch(parts, rows[start + low : start + high])
                del fetched, parts
            first, count = first + count, min(4 * count, most)

    def _most_rows(self) -> int:
        """Returns how many rows to plan at once.

        A plan holds all its chunks open, so this is lower for columns with few rows per chunk.
        """
        manifests = [snapshot.manifest for snapshot in self._table.snapshots]
        chunks = sum(
            column.table.chunks
            for manifest in manifests
            for column in filter(None, map(manifest.columns.get, self.columns))
        )
        rows = sum(manifest.stored_rows for manifest in manifests)
        most = _MOST_ROWS if chunks <= _MOST_CHUNKS else rows * _MOST_CHUNKS // chunks
        return max(min(most, _MOST_LAYERED if self._table.has_layers else _MOST_ROWS), 1)

    def _batch(self, plan: Plan, rows: Any) -> Any:
        found = {name: column.convert(plan[name]) for name, column in self.columns.items()}
        for name, compute in (ROW_INDEX, dataset_rows), (ROW_ID, ids_of):
            if name in self._names and name not in found:
                found[name] = compute(self._table, rows)
        arrays = [found.get(name, rows) for name in self._names]
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _batch_bounds(plan: Plan, count: int) -> Iterator[tuple[int, int]]:
    """Splits the rows into (start, stop) ranges of bounded memory, or of one row."""
    codecs = [one.columns[0].codec for one in plan.values()]
    are_as_stored = all(codec.takes_runs or not codec.gives_arrays for codec in codecs)
    if are_as_stored and sum(one.most_bytes() for one in plan.values()) <= FETCH_BYTES:
        return iter([(0, count)])
    sizes: Any = sum(one.decoded_sizes() for one in plan.values())
    return runs_within(sizes, FETCH_BYTES, count)


def to_arrow(view: View, columns: Any) -> Any:
    scan = Scan(view.table, chosen_columns(view, columns), view.names)
    return pa.Table.from_batches(scan.batches(), scan.schema)

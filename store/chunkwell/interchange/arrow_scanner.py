"""A stand-in for `pyarrow.dataset.Scanner` that reads on its caller's thread.

Arrow's scanner would call our Python code from its own threads, even after a scan has been dropped.
A process that exits during such a call aborts or hangs.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as arrow_datasets

from chunkwell.read.indices import row_array


def _only_selects(options: dict[str, Any], names: list[str]) -> bool:
    """Whether the options only select columns from `names`, which needs no Arrow scanner."""
    given = {name for name, value in options.items() if value is not None}
    columns = options.get("columns") or []
    return given <= {"columns"} and isinstance(columns, list) and set(columns) <= set(names)


class BatchScanner:
    """Filters and projects batches one at a time. `options` are those of Arrow's scanner."""

    def __init__(self, schema: Any, read: Callable[[], Iterable[Any]], **options: Any) -> None:
        self.dataset_schema, self._read = schema, read
        self._options = options | {"use_threads": False}
        self.projected_schema = self._scanner_of([]).projected_schema
        self._only_selects = _only_selects(options, schema.names)

    def _scanner_of(self, batches: list[Any]) -> Any:
        return arrow_datasets.InMemoryDataset(batches, self.dataset_schema).scanner(**self._options)

    def to_batches(self) -> Iterator[Any]:
        for batch in self._read():
            if self._only_selects:
                yield batch.select(self.projected_schema.names)
            else:
                yield from self._scanner_of([batch]).to_table().to_batches()

    def to_reader(self) -> Any:
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_table(self) -> Any:
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def count_rows(self) -> int:
        return sum(map(len, self.to_batches()))

    def head(self, num_rows: int) -> Any:
        batches, kept = self.to_batches(), []
        while num_rows > 0 and (batch := next(batches, None)) is not None:
            kept.append(batch[:num_rows])
            num_rows -= len(batch)
        return pa.Table.from_batches(kept, self.projected_schema)

    def take(self, indices: Any) -> Any:
        # The length is not known yet. A negative row wraps round to past the end, and is refused.
        rows, order = np.unique(row_array(np.asarray(indices), sys.maxsize), return_inverse=True)
        kept, first = [], 0
        for batch in self.to_batches():
            low, high = rows.searchsorted([first, first + len(batch)])
            kept.append(batch.take(rows[low:high] - first))
            first += len(batch)
            if high == len(rows):
                break
        if len(rows) and rows[-1] >= first:
            raise IndexError(f"take() was given a row outside the {first:,} that there are")
        return pa.Table.from_batches(kept, self.projected_schema).take(order)

"""Indexing: what datasets and their views have in common."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from chunkwell.errors import IndexTypeError
from chunkwell.read.batch import read_batch, read_row, split_rows
from chunkwell.read.column_view import ColumnView, iteration_rows
from chunkwell.read.indices import is_single, one_row, row_array
from chunkwell.read.table import Table
from chunkwell.schema import Column, known_columns


class Rows(list[dict[str, Any]]):
    """Rows from `__getitems__`, and the columns that the schema batches as lists."""

    listed: Collection[str] = ()


class Readable:
    """Some columns of a table."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self._table, self._names = table, names

    @property
    def schema(self) -> dict[str, Column]:
        """Each column's kind, by name."""
        return {name: self._table.schema[name] for name in self._names}

    def __len__(self) -> int:
        return self._table.length

    def __contains__(self, name: object) -> bool:
        """Whether there is a column of this name."""
        return isinstance(name, str) and name in self._names

    def __getitem__(self, index: Any) -> Any:
        """A row by its number, a batch by a slice, numbers or a mask, or a column by its name."""
        table = self._table
        if type(index) is int and 0 <= index < table.length:
            return read_row(table, index, self._names)
        if isinstance(index, str):
            if index not in self._names:
                known_columns(index, self.schema)
            return ColumnView(table, index)
        if isinstance(index, tuple):
            raise IndexTypeError(
                "a dataset has one axis: use ds[[i, j]] for rows, or ds[name][row, ...] for a part"
            )
        if is_single(index):
            return read_row(table, one_row(index, table.length), self._names)
        return read_batch(table, row_array(index, table.length), self._names)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The rows of one batched read. torch's DataLoader calls this."""
        table = self._table
        numbers = row_array(indices, table.length)
        rows = Rows(split_rows(table, read_batch(table, numbers, self._names), len(numbers)))
        rows.listed = [name for name in self._names if not table.schema[name]._stacks]
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._rows({})

    def _samples_for(self, schema: Mapping[str, Column]) -> Iterator[list[Any]] | None:
        """The rows as stored, in a schema's order, if they can go into it without re-encoding."""
        ours = self.schema
        if ours.keys() != schema.keys() or not all(ours[n]._reads_like(schema[n]) for n in ours):
            return None
        rows = self._rows(dict.fromkeys(ours, "sample"))
        return ([row[name] or (b"", None) for name in schema] for row in rows)

    def _rows(self, forms: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        table, names = self._table, self._names
        step = iteration_rows(table, names)
        for start in range(0, table.length, step):
            rows = np.arange(start, min(start + step, table.length))
            yield from split_rows(table, read_batch(table, rows, names, forms), len(rows))

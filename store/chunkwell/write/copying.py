"""Reads rows as stored samples, without decoding them, for copying to another dataset.

Decoding loses information: a label becomes a bare number, and a photo bare pixels.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chunkwell.read.batch import read_row
from chunkwell.read.column_view import ColumnView
from chunkwell.read.plan import plan_rows
from chunkwell.read.scan import each_row
from chunkwell.read.tables import Table
from chunkwell.read.tiles import fetched_tiles
from chunkwell.read.values import values_of
from chunkwell.read.views import View
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape


class StoredRow(dict[str, Any]):
    """A sample, or None, for each column of `schema`. A tiled column has a `TiledValue`."""

    def __init__(self, schema: Mapping[str, Column], samples: Mapping[str, Any]) -> None:
        super().__init__(samples)
        self.schema = schema


class TiledValue:
    """A tiled sample as an array-like, since it may be larger than memory."""

    def __init__(self, table: Table, name: str, row: int, shape: Shape) -> None:
        self._table, self._name, self._row, self.shape = table, name, row, shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self[(slice(0, 0),)].dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        part: Array = ColumnView(self._table, self._name)[(self._row, *index)]
        return part

    def stored_tiles(self) -> Iterator[tuple[bytes, Shape]]:
        plan = plan_rows(self._table, np.array([self._row]), [self._name])[self._name]
        for tiles in fetched_tiles(plan):
            yield from values_of(tiles, "sample")


def stored_rows(view: View) -> Iterator[StoredRow]:
    schema, tiled = view.schema, _tiled_columns(view)
    for number, samples in enumerate(each_row(view, dict.fromkeys(view.names, "sample"))):
        yield _wrap_tiled(view.table, number, StoredRow(schema, samples), tiled)


def stored_row(view: View, number: int) -> StoredRow:
    samples = read_row(view.table, number, view.names, dict.fromkeys(view.names, "sample"))
    return _wrap_tiled(
        view.table, number, StoredRow(view.table.schema, samples), _tiled_columns(view)
    )


def _tiled_columns(view: View) -> list[str]:
    return [name for name in view.names if traits_of(view.table.schema[name]).tile_kind]


def _wrap_tiled(table: Table, number: int, row: StoredRow, tiled: list[str]) -> StoredRow:
    """Replaces the row's tiled samples with `TiledValue`s.

    A tiled sample refers to files of its own dataset, so it cannot be stored in another as it is.
    """
    for name in tiled:
        row[name] = row[name] and TiledValue(table, name, number, row[name][1])
    return row

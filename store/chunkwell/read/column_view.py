"""What `ds["name"]` gives."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from chunkwell.errors import RowError, UsageError
from chunkwell.pickles import reduced
from chunkwell.read.batch import iteration_rows, read_batch, split_rows
from chunkwell.read.column import ColumnReader
from chunkwell.read.indices import is_single, one_row, row_array
from chunkwell.read.tables import Table
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape


class ColumnView:
    """One column at one version. Index it by rows, then by the axes of a sample."""

    name: str

    def __init__(self, table: Table, name: str) -> None:
        self._table, self.name = table, name

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("column", self._table, self.name)

    @property
    def kind(self) -> Column:
        """The column's entry in the schema."""
        return self._table.schema[self.name]

    def __len__(self) -> int:
        return self._table.length

    def _locate(self, row: Any) -> tuple[ColumnReader, int]:
        length = self._table.length
        if type(row) is not int or not 0 <= row < length:
            row = one_row(row, length)
        snapshot, stored = self._table.route_one(row)
        return snapshot.readers[self.name], stored

    def __getitem__(self, index: Any) -> Any:
        if type(index) is tuple and len(index) > 1:
            rows, inner = index[0], index[1:]
            if is_single(rows):
                return self._part(rows, inner)
            numbers = row_array(rows, len(self)).tolist()
            with ThreadPoolExecutor(32, "chunkwell-part") as pool:  # Starts none unless used.
                each = pool.map if self._table.remote else map
                parts = list(each(lambda row: self._part(row, inner), numbers))
            if not traits_of(self.kind).stacks:
                return parts
            return np.stack(parts) if parts else self[:0][(slice(None), *inner)]
        if type(index) is tuple:
            index = index[0] if index else slice(None)
        if type(index) is int or is_single(index):
            reader, stored = self._locate(index)
            return reader.value(stored)
        return read_batch(self._table, row_array(index, len(self)), [self.name])[self.name]

    def _part(self, row: Any, inner: tuple[Any, ...]) -> Any:
        reader, stored = self._locate(row)
        if not reader.codec.gives_arrays:
            raise RowError(
                f"column {self.name!r} holds no arrays, so its samples have no axes; "
                "for several rows, index with a list"
            )
        shape = reader.shape(stored)
        if shape is None:
            return None
        try:
            wanted, first = _on_first_axis(inner[0], shape)
            if wanted is None:
                return np.array(reader.value(stored)[inner if len(inner) > 1 else inner[0]])
            some = (
                reader.elements(stored, wanted) if len(wanted) else _none_of(reader, stored, shape)
            )
            part = some[(first, *inner[1:])]
        except IndexError as error:
            raise RowError(f"column {self.name!r}, row {row} has shape {shape}: {error}") from None
        return part if len(inner) == 1 and isinstance(part, np.ndarray) else np.array(part)

    def shape(self, row: int) -> Shape | None:
        """A sample's shape, without reading it. `()` where values are not arrays, None for None."""
        reader, stored = self._locate(row)
        return reader.shape(stored)

    def raw(self, row: int) -> Any:
        """A sample's bytes: for an image the stored file, for a video a list of such."""
        reader, stored = self._locate(row)
        return reader.value(stored, reader.codec.raw)

    def window(self, row: int, t0: float | None, t1: float | None) -> Array | None:
        """A recording's events with `t0 <= t < t1`, in microseconds. None leaves an end open."""
        if traits_of(self.kind).sensor_size is None:
            raise UsageError(f"window() is for events, but {self.name!r} is {self.kind!r}")
        if t0 != t0 or t1 != t1:
            raise UsageError("a window cannot start or end at NaN")
        least, most = -(2**63), 2**63 - 1
        low, end = (
            open_end if time is None else _ceiling(min(max(time, least), most + 1))
            for time, open_end in ((t0, least), (t1, most + 1))
        )
        reader, stored = self._locate(row)
        return reader.window(stored, *((low, end - 1) if low < end else (1, 0)))

    def __iter__(self) -> Iterator[Any]:
        step = iteration_rows(self._table, [self.name])
        for start in range(0, len(self), step):
            values = self[start : start + step]
            for row in split_rows(self._table, {self.name: values}, len(values)):
                yield row[self.name]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<column {self.name!r}: {self.kind!r}, {len(self):,} rows>"


def _ceiling(time: float) -> int:
    """`math.ceil` would take a NumPy integer through a float."""
    return int(time) + bool(time > int(time))


def _on_first_axis(index: Any, shape: Shape) -> tuple[Array | None, Any]:
    """The elements that an index picks, and the index that stands for it once they are read."""
    if not shape or index is None or index is Ellipsis or isinstance(index, bool | str):
        return None, index
    try:
        if isinstance(index, slice):
            return row_array(index, shape[0]), slice(None)
        if is_single(index):
            return np.array([one_row(index, shape[0])]), 0
        if np.ndim(index) == 1:
            wanted = row_array(index, shape[0])
            return wanted, np.arange(len(wanted))
    except RowError:
        raise IndexError(f"{index!r:.80} is not a valid index of its first axis") from None
    return None, index


def _none_of(reader: ColumnReader, row: int, shape: Shape) -> Array:
    """No elements of a sample. One is read for its dtype, which a video's schema does not fix."""
    some: Array = reader.elements(row, np.zeros(1, np.int64)) if shape[0] else reader.value(row)
    return some[:0]

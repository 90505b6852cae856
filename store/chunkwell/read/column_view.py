"""What `ds["name"]` gives."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy as np

from chunkwell.errors import RowError, UsageError
from chunkwell.pickles import reduced
from chunkwell.read.batch import read_batch, read_plan, read_row
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.indexing import split_index
from chunkwell.read.indices import is_single, one_row, row_array
from chunkwell.read.parts import of_parts, playbacks
from chunkwell.read.plan import plan_rows
from chunkwell.read.scan import each_row, runs_within
from chunkwell.read.tables import Table
from chunkwell.read.values import as_samples
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.format.parts import Playback, TimeRange
from chunkwell_encoders.kernels import find_chunk

_PARTS_BYTES = 32 << 20


class ColumnView:
    """One column of a dataset or view, as `ds["name"]` gives it.

    Attributes:
        name: the column's name.
    """

    name: str

    def __init__(self, table: Table, name: str) -> None:
        self._table, self.name = table, name

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("column", self._table, self.name)

    @property
    def kind(self) -> Any:
        """The column's kind, as in the schema."""
        return self._table.schema[self.name]

    def __len__(self) -> int:
        """Returns the number of rows."""
        return self._table.length

    def _plan(self, row: Any) -> ColumnPlan:
        rows = np.array([one_row(row, len(self))])
        return as_samples(plan_rows(self._table, rows, [self.name])[self.name])

    def _read(self, plan: ColumnPlan) -> Any:
        return read_plan({self.name: plan})[self.name]

    def __getitem__(self, index: Any) -> Any:
        """Reads a value, a batch of values, or a part of each.

        Args:
            index: a row's number, or a slice, numbers or a mask for a batch. Any further indices
                select part of each sample, as in NumPy. Where the sample is large or tiled, only
                that part is read.

        Returns:
            One value, or for a batch an array if the column has a fixed shape and else a list.

        Raises:
            IndexError: a row is out of range, or the further indices do not fit a sample.

        Example:
            >>> ds["name"][1:3]
            ['Rex', 'Kit']
            >>> ds["image"][0, 8:16, ::2].shape
            (8, 32, 3)
        """
        table, name = self._table, self.name
        if type(index) is int and 0 <= index < table.length:
            return read_row(table, index, (name,))[name]
        if type(index) is tuple and len(index) > 1:
            rows, inner = index[0], index[1:]
            if is_single(rows):
                return self._parts(np.array([one_row(rows, len(self))]), inner)[0]
            parts = self._parts(row_array(rows, len(self)), inner)
            if not traits_of(self.kind).stacks:
                return parts
            return np.stack(parts) if parts else self[:0][(slice(None), *inner)]
        if type(index) is tuple:
            index = index[0] if index else slice(None)
        if is_single(index):
            return read_row(table, one_row(index, len(self)), (name,))[name]
        return read_batch(table, row_array(index, len(self)), [name])[name]

    def _parts(self, rows: Array, inner: tuple[Any, ...]) -> list[Any]:
        if len(rows) and not traits_of(self.kind).codec.gives_arrays:
            raise RowError(
                f"column {self.name!r} holds no arrays, so its samples have no axes; "
                "for several rows, index with a list"
            )
        plan = plan_rows(self._table, rows, [self.name])[self.name]
        if plan.excerpts is not None and len(rows) > 1:  # Windows decode whole: one at a time.
            return [self._parts(row, inner)[0] for row in rows[:, None]]
        plan = as_samples(plan)
        shapes, wanted, rests, parts = plan.shapes(), [], [], list[Any]()
        for place, shape in enumerate(shapes):
            axes = len(shape or ()) if plan.columns[0].tiles else 1
            try:
                picks, rest = ([], ()) if shape is None else split_index(inner, shape, axes)
            except IndexError as error:
                raise self._misfit(rows.item(place), shape, error) from None
            wanted.append(plan.part_for(picks, shape or ()))
            rests.append(rest)
        plan = of_parts(plan, wanted)
        # More than the part may be decoded on the way, so only some rows are read at a time.
        for start, stop in runs_within(plan.decoded_sizes(), _PARTS_BYTES, len(rows)):
            for place, value in enumerate(self._read(plan.cut(start, stop)), start):
                try:
                    parts.append(None if value is None else _own(value[rests[place]], value))
                except IndexError as error:
                    raise self._misfit(rows.item(place), shapes[place], error) from None
        return parts

    def _misfit(self, row: int, shape: Shape | None, error: IndexError) -> RowError:
        return RowError(f"column {self.name!r}, row {row} has shape {shape}: {error}")

    def shape(self, row: SupportsIndex) -> Shape | None:
        """Gives a sample's shape without decoding it, unless it is cut to a window in time.

        Args:
            row: the row's number.

        Returns:
            The shape. It is `()` for a value that is not an array, and None if the value is None.

        Raises:
            IndexError: the row is out of range.
        """
        snapshot, stored, layers = self._table.route_one(one_row(row, len(self)))
        with suppress(Damaged):
            if not layers and (chunk := find_chunk(snapshot.columns[self.name].chunks, stored)):
                return chunk.shape(stored)
        return self._plan(row).shapes()[0]

    def raw(self, row: SupportsIndex) -> Any:
        """Reads a sample without decoding it.

        Args:
            row: the row's number.

        Returns:
            The stored bytes: the file, for an image, a video file or a sound, and a list of files
            for a `Video` or an `ImageList`. None if the value is None.

        Raises:
            IndexError: the row is out of range.
        """
        name = self.name
        return read_row(self._table, one_row(row, len(self)), (name,), {name: "raw"})[name]

    def window(self, row: SupportsIndex, t0: float | None, t1: float | None) -> Array | None:
        """Reads the events, records, frames or sound samples of one row with `t0 <= t < t1`.

        Only the blocks under those times are fetched and decoded.

        Args:
            row: the row's number.
            t0: the first time, in microseconds, or None for the recording's start.
            t1: the time to stop before, in microseconds, or None for the recording's end.

        Returns:
            That part of the sample, with its times unchanged. None if the value is None.

        Raises:
            UsageError: the column has no times.
        """
        if not traits_of(self.kind).codec.is_timed:
            raise UsageError(
                "window() is for events, timed records, and video and sound files, but "
                f"{self.name!r} is {self.kind!r}"
            )
        if t0 != t0 or t1 != t1:
            raise UsageError("a window cannot start or end at NaN")
        least, most = -(2**63), 2**63 - 1
        low, end = (
            open_end if time is None else _ceiling(min(max(time, least), most + 1))
            for time, open_end in ((t0, least), (t1, most + 1))
        )
        times = TimeRange(low, end - 1) if low < end else TimeRange(1, 0)
        events: Array | None = self._read(of_parts(self._plan(row), [times]))[0]
        return events

    def _playback(
        self, row: SupportsIndex, call: str, wanted: str, fits: bool = True
    ) -> Playback | None:
        if not (fits and traits_of(self.kind).codec.is_indexed):
            raise UsageError(
                f"{call}() is for {wanted} columns, but {self.name!r} is {self.kind!r}"
            )
        return playbacks(self._plan(row))[0]

    def times(self, row: SupportsIndex) -> Array | None:
        """Gives the time at which each video frame or sound sample starts. Nothing is decoded.

        Args:
            row: the row's number.

        Returns:
            int64 microseconds from the first frame, or in a view of windows from the window's
            start. None if the value is None.

        Raises:
            UsageError: the column is not a `VideoFile` or `Audio`.
        """
        found = self._playback(row, "times", "VideoFile and Audio")
        return found and found.index.times(found.picks) - found.origin

    def rate(self, row: SupportsIndex) -> int | None:
        """Gives a sound's sample rate. Nothing is decoded.

        Args:
            row: the row's number.

        Returns:
            The number of samples a second, or None if the value is None.

        Raises:
            UsageError: the column is not `Audio`.
        """
        found = self._playback(row, "rate", "Audio", traits_of(self.kind).spatial is None)
        return found and int(found.index.rate)

    def __iter__(self) -> Iterator[Any]:
        """Yields every value in order. It reads ahead, in bounded memory."""
        return (row[self.name] for row in each_row(view_of_column(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<column {self.name!r}: {self.kind!r}, {len(self):,} rows>"


def _ceiling(time: float) -> int:
    """Rounds up exactly. `math.ceil` would convert a NumPy integer to a float first."""
    return int(time) + bool(time > int(time))


def _own(part: Any, value: Array) -> Array:
    """Returns a part of `value`, copied if it would otherwise keep the rest in memory."""
    is_all = isinstance(part, np.ndarray) and part.size == value.size and part.flags.c_contiguous
    return part if is_all else np.array(part, order="C")


def view_of_column(column: ColumnView) -> View:
    return View(column._table, [column.name])

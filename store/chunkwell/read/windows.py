"""A table whose rows are time windows of another table's rows."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkwell.pickles import reduced
from chunkwell.read.tables import Layer, Table
from chunkwell.schema import Bytes, Column, Tensor, Text
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.parts import TimeRange

PLACE_COLUMNS = ("source_row", "window_start", "window_end")


class Spans(NamedTuple):
    """Runs of equally long windows, a `stride` apart. Each array has an entry for each run."""

    sources: Array
    """The parent table's row for each run."""
    starts: Array
    """The start time of each run's first window."""
    lengths: Array
    counts: Array
    """The number of windows in each run, which is at least 1."""
    stride: int
    fields: Mapping[str, Array]
    """Further columns, whose value is the same throughout a run."""


class Windowed(Layer):
    """A table of windows. Its memory grows with the number of runs, not of windows."""

    cuts_time = True

    def __init__(self, parent: Table, *spans: Any) -> None:
        self.spans = Spans(*spans)
        self._ends = self.spans.counts.cumsum()
        self._end_rows = self._ends.data  # A memoryview is faster than an array for single items.
        # Window `i` of the table, if in run `r`, starts at `_bases[r] + i * stride`, modulo 2**64.
        self._bases = self.spans.starts - (self._ends - self.spans.counts) * self.spans.stride
        kinds = dict.fromkeys(PLACE_COLUMNS, _kind_of(self.spans.sources))
        kinds |= {name: _kind_of(values) for name, values in self.spans.fields.items()}
        super().__init__(parent, int(self._ends[-1:].sum()), kinds)
        self.share = _share_of_recording(self.spans)
        """The approximate fraction of its recording that one window covers."""
        self._fingerprint = ""

    def _runs(self, rows: Array) -> Array:
        """Returns the index of the run that holds each row."""
        return self._ends.searchsorted(rows, "right")

    def _source(self, row: int) -> int:
        source: int = self.spans.sources.item(bisect_right(self._end_rows, row))
        return source

    def sources(self, rows: Array) -> Array:
        found: Array = self.spans.sources[self._runs(rows)]
        return found

    def times(self, rows: Array) -> tuple[Array, Array]:
        """The start and the exclusive end of each window, in its source row's time."""
        runs = self._runs(rows)
        starts = self._bases[runs] + rows * self.spans.stride
        return starts, starts + self.spans.lengths[runs]

    def values(self, name: str, rows: Array) -> Array | list[Any]:
        """Returns the values at `rows` of one of the `added` columns."""
        if name in PLACE_COLUMNS:
            return (
                self.sources(rows)
                if name == "source_row"
                else self.times(rows)[name == "window_end"]
            )
        values: Array = self.spans.fields[name][self._runs(rows)]
        return values.tolist() if values.dtype.kind in "US" else values

    def time_range(self, row: int) -> TimeRange:
        """A fast form of `times` for one row. The range's `high` is inclusive."""
        spans, run = self.spans, bisect_right(self._end_rows, row)
        start = spans.starts.item(run) + spans.stride * (row - (run and self._end_rows[run - 1]))
        return TimeRange(start, start + spans.lengths.item(run) - 1, start)

    def value(self, name: str, row: int) -> Any:
        """A fast form of `values` for one row."""
        if name in PLACE_COLUMNS[1:]:
            times = self.time_range(row)
            return np.array(times.low if name == "window_start" else times.high + 1)
        values = self.spans.fields.get(name, self.spans.sources)
        run = bisect_right(self._end_rows, row)
        return values.item(run) if values.dtype.kind in "US" else np.array(values[run])

    @property
    def fingerprint(self) -> str:
        if not self._fingerprint:
            *arrays, stride, fields = self.spans
            digest = checksum(ascii([self.parent.fingerprint, stride, *fields]).encode())
            for values in (*arrays, *fields.values()):
                digest = checksum(values.tobytes(), digest)
            self._fingerprint = f"{digest:016x}"
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("windows", self.parent, *self.spans)


def _kind_of(values: Array) -> Column:
    if values.dtype.kind in "US":
        return Text() if values.dtype.kind == "U" else Bytes()
    return Tensor(values.dtype, values.shape[1:])


def _share_of_recording(spans: Spans) -> float:
    """Estimates `Windowed.share`, taking a recording to last from its first window to its last."""
    if not len(spans.counts):
        return 1.0
    firsts = np.flatnonzero(np.diff(spans.sources, prepend=-1))
    ends = spans.starts + (spans.counts - 1) * spans.stride + spans.lengths
    extents = np.maximum.reduceat(ends, firsts) - np.minimum.reduceat(spans.starts, firsts)
    covered = np.add.reduceat(spans.lengths * spans.counts.astype(float), firsts)
    return float((covered / np.maximum(extents, 1)).sum() / spans.counts.sum())

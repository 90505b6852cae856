"""Bins events in time."""

import struct
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.spikes.encoder import EventEncoder, check_room
from chunkwell.spikes.grid import Grid, fields_of
from chunkwell.stream.transform import BatchTransform
from chunkwell.util.arguments import Duration, whole_number
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.samples import Ragged
from chunkwell_encoders.recycling import NewArray, recycled_array

_OUTSIDE_SENSOR = 1
_BINS = struct.Struct("Qq3Q")  # One recording's entry in the `bins` of `kernels.count_events`.
_MOST_JOINED_TIME = 1 << 61
_KERNEL_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Frames(EventEncoder, BatchTransform):
    """An encoder that counts events into frames of shape (T, P, H, W).

    Give `bin_width`, `event_count` or only `steps`. A bin includes its start and not its end, and a
    last bin that is not full is kept. Times are microseconds, or text such as "1ms".

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2).
        bin_width: the duration of each frame.
        steps: the number of frames. Alone, it divides the recording into equal parts. With
            `bin_width` or `event_count` it fixes the number, so that rows stack, and later events
            are left out.
        start: the time at which the first bin starts. By default that of the first event. For
            windows pass 0, so that the bins start with the window.
        end: the time before which events count. By default just after the last event.
        event_count: the number of events in each frame, taken in time order.
        binary: give 0 and 1 in place of counts. Off by default.
        max_count: the count at which a cell stops, for a clipped histogram. By default a count that
            `dtype` cannot hold is an error.
        downsample: what the width and the height are divided by: one number, or one for each. A
            last cell that is partly filled is kept. By default 1.
        merge_polarities: put all polarities in one channel. Off by default.
        dtype: the frames' dtype. By default "int32". A narrower one is faster.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> from chunkwell.spikes import Frames
        >>> events = {"t": [0, 400, 1500], "x": [1, 1, 2], "y": [0, 0, 0], "p": [1, 1, 0]}
        >>> frames = Frames((4, 4, 2), bin_width="1ms")(events)
        >>> frames.shape, int(frames[0, 1, 0, 1])
        ((2, 2, 4, 4), 2)
    """

    sensor_size: Sequence[int]
    bin_width: Duration | None = None
    steps: int | None = None
    start: Duration | None = None
    _: KW_ONLY
    end: Duration | None = None
    event_count: int | None = None
    binary: bool = False
    max_count: int | None = None
    downsample: float | Sequence[float] = 1
    merge_polarities: bool = False
    dtype: Any = "int32"

    def __post_init__(self) -> None:
        self._settle("bin_width", "steps", "event_count", "max_count", "start", "end")
        if (self.bin_width and self.event_count) or not (
            self.bin_width or self.event_count or self.steps
        ):
            raise UsageError("Frames takes bin_width= or event_count=, or steps= alone")
        if np.dtype(self.dtype).kind not in ("biuf" if self.binary else "iuf"):
            raise UsageError(f"{self.dtype} cannot hold counts; for bool, pass binary=True")
        if (most := self.max_count) and (
            self.binary or most > _largest_count(np.dtype(self.dtype))
        ):
            raise UsageError(f"max_count={most} does not fit binary frames or {self.dtype}")

    def __call__(self, events: Any) -> Array:
        """Encodes one recording.

        Args:
            events: a structured array, or a dict of arrays, with t, x and optionally y and p. They
                need not be sorted.

        Returns:
            The frames, of shape (T, P, H, W).

        Raises:
            UsageError: an event is outside the sensor, or a count does not fit `dtype`.
        """
        return self._encode(events, recycled_array)

    @property
    def _takes_joined_events(self) -> bool:  # type: ignore[override]
        return bool(self.steps) and not self.event_count

    def _many(self, values: Any, new_array: NewArray) -> Any:
        if not self.steps:
            return list(map(self, values))
        check_room(shape := (self.steps, *self._grid.shape), self.dtype, 0, 0)
        if type(values) is Ragged and (bins := self._joined_bins(values, self.steps)):
            fields = fields_of(values.joined, None)
            return self._counted(fields, bins, (len(values), *shape), new_array)
        frames = new_array((len(values), *shape), np.dtype(self.dtype))
        for events, own in zip(values, frames, strict=True):
            if (counted := self._encode(events, lambda *_, own=own: own)) is not own:
                own[...] = counted
        return frames

    def _joined_bins(self, recordings: Ragged, steps: int) -> bytes | None:
        """Returns the bins that `_encode` would give each recording, or None if one is unusual."""
        own, ends = vars(self), recordings.ends
        start, end, width, firsts = (
            own["start"],
            own["end"],
            own["bin_width"],
            np.append(0, ends[:-1]),
        )
        stated = [abs(start or 0), abs(end or 0), (width or 0) * steps]
        if (ends == firsts).any() or max(stated) > _MOST_JOINED_TIME:
            return None
        if start is None or not (width or end is not None):
            times = np.ascontiguousarray(recordings.joined["t"])
            lows, highs = np.minimum.reduceat(times, firsts), np.maximum.reduceat(times, firsts)
            if max(-int(lows.min()), int(highs.max())) > _MOST_JOINED_TIME:
                return None
            start, end = lows if start is None else start, highs + 1 if end is None else end
        lengths = np.asarray(width * steps if end is None else end - start)
        lengths = np.minimum(lengths, width * steps) if width else lengths
        if lengths.min() < 1 or int(lengths.max()) * steps >> 63:
            return None
        bins = np.empty((5, len(ends)), np.int64)
        bins[0], bins[1], bins[2] = ends, start, lengths - 1
        bins[3], bins[4] = (1, width) if width else (steps, lengths)
        return bins.T.tobytes()

    def _encode(self, events: Any, new_array: NewArray) -> Array:
        grid, fields = self._grid, fields_of(events, None)
        times = fields["t"]
        bin_width: int | None = self.bin_width  # type: ignore[assignment]
        start, end, last = self._range(times, bin_width, self.steps)
        if not bin_width or last < start:
            inside = (times >= start) & (times <= last) if start <= last else slice(0)
            fields = {n: values[inside] for n, values in fields_of(fields, grid.sensor).items()}

        per_bin = self.event_count or bin_width or 1
        steps = self.steps or -(-(len(fields["t"]) if self.event_count else end - start) // per_bin)
        check_room(shape := (steps, *grid.shape), self.dtype, start, end)
        if self.event_count:
            order = np.argsort(fields["t"], kind="stable")
            fields = {name: values[order] for name, values in fields.items()}
            fields["t"], start, last = np.arange(len(order)), 0, len(order)
        elif not bin_width:
            # Bin edges are worked out in Python's integers, which neither round nor overflow.
            edges = [start - (step * (start - end)) // steps for step in range(1, steps)]
            fields["t"] = np.searchsorted(np.array(edges, np.int64), fields["t"], "right")
            start, last = 0, steps
        bins = len(fields["t"]), start, max(last - start, 0), 1, min(per_bin, 2**64 - 1)
        return self._counted(fields, _BINS.pack(*bins), shape, new_array)

    def _counted(
        self, fields: dict[str, Array], bins: bytes, shape: Shape, new_array: NewArray
    ) -> Array:
        dtype = np.dtype(self.dtype)
        is_direct = dtype in _KERNEL_FLOATS or (dtype.kind != "f" and dtype.isnative)
        frames = (
            new_array(shape, dtype) if is_direct else recycled_array(shape, np.dtype(np.uint32))
        )
        self._count(fields, self._grid, bins, frames.reshape(-1))
        return frames.astype(dtype, copy=False)

    def _count(self, fields: dict[str, Array], grid: Grid, bins: bytes, frames: Array) -> None:
        """Counts events into flattened `frames`."""
        dtype, clip = np.dtype(self.dtype), 1 if self.binary else self.max_count

        def count(frames: Array, most: int) -> int:
            t, x, y, p = fields["t"], fields["x"], fields.get("y"), fields.get("p")
            return kernels.count_events(
                t, x, y, p, grid.sensor, grid.scales, bins, frames, most, bool(clip)
            )

        most = min(clip or _largest_count(dtype), _largest_count(frames.dtype))
        outcome = count(frames, most)
        if outcome == _OUTSIDE_SENSOR:
            # `fields_of` raises, unless the cause was only -1/+1 polarity, which it recodes.
            fields = fields_of(fields, grid.sensor)
            outcome = count(frames, most)
        if outcome:
            fields = fields_of(fields, grid.sensor)
            count(frames := np.empty(len(frames), np.int64), len(fields["t"]))
            raise UsageError(
                f"a pixel has {frames.max()} events in one bin: too many for {dtype}; "
                "pass a wider dtype=, or max_count="
            )


@cache
def _largest_count(dtype: np.dtype[Any]) -> int:
    if dtype.kind == "b":
        return 1
    return int(2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max)


@dataclass(frozen=True)
class VoxelGrid(EventEncoder):
    """An encoder that spreads events over a grid whose slices span the first to the last event.

    Each event adds +1 (on) or -1 (off), shared between the two slices nearest to it in time.

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2).
        steps: the number of slices.
        downsample: what the width and the height are divided by: one number, or one for each. A
            last cell that is partly filled is kept. By default 1.

    Raises:
        UsageError: an argument is invalid.
    """

    sensor_size: Sequence[int]
    steps: int
    _: KW_ONLY
    downsample: float | Sequence[float] = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 1))
        if self._grid.sensor[2] > 2:
            raise UsageError("a voxel grid needs a sensor with one or two polarities")

    def __call__(self, events: Any) -> Array:
        """Encodes one recording.

        Args:
            events: a structured array, or a dict of arrays, with t, x and optionally y and p. They
                need not be sorted.

        Returns:
            A float32 array of shape (steps, 1, H, W).

        Raises:
            UsageError: an event is outside the sensor.
        """
        fields, (_, height, width) = fields_of(events, self._grid.sensor), self._grid.shape
        times, polarity = fields["t"].astype(np.int64), fields.get("p")
        pixels = self._grid.cells(fields, with_polarity=False)
        voxels = np.zeros(self.steps * height * width)
        if len(times):
            signs = 1 if polarity is None else 2 * polarity - 1
            since = times - times.min()
            places = since / max(int(since.max()), 1) * (self.steps - 1)
            before = places.astype(np.int64)
            after, share = np.minimum(before + 1, self.steps - 1), places - before
            np.add.at(voxels, before * (height * width) + pixels, signs * (1 - share))
            np.add.at(voxels, after * (height * width) + pixels, signs * share)
        return voxels.astype(np.float32).reshape(self.steps, 1, height, width)

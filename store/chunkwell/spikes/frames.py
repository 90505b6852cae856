"""Bins events in time."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema import checked_sensor
from chunkwell.spikes.encoder import Encoder
from chunkwell.util.arguments import whole_number
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields, within_sensor
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import recycled_array

_OUTSIDE_SENSOR = 1
_KERNEL_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def _fields(events: Any, sensor: SensorSize | None) -> dict[str, Array]:
    """With a sensor, they are checked to be within it, and have no p where it has one polarity."""
    try:
        fields = event_fields(events, None)
        if sensor is not None:
            fields = within_sensor(fields, sensor)
            if sensor[2] == 1:
                fields.pop("p", None)
    except Refused as error:
        raise UsageError(f"cannot bin these events: {error}") from None
    return fields


@dataclass(frozen=True)
class Frames(Encoder):
    """Counts events into (T, P, H, W) frames, in half-open bins. Times are microseconds.

    Bins are `bin_width` long, or hold `event_count` events, or else are `steps` equal parts of the
    range. The range runs from `start` (or the first event) up to `end` (or through the last
    event). With `steps` there are always that many frames, and the range ends with them.
    """

    sensor_size: Sequence[int]
    bin_width: int | None = None
    steps: int | None = None
    start: int | None = None
    _: KW_ONLY
    end: int | None = None
    event_count: int | None = None
    binary: bool = False
    dtype: Any = "int32"

    _takes_events = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "sensor_size", checked_sensor(self.sensor_size))
        for name in "bin_width", "steps", "event_count", "start", "end":
            if (value := getattr(self, name)) is not None:
                least = -(2**63) if name in ("start", "end") else 1
                object.__setattr__(self, name, whole_number(name, value, least))
        if (self.bin_width and self.event_count) or not (
            self.bin_width or self.event_count or self.steps
        ):
            raise UsageError("Frames takes bin_width= or event_count=, or steps= alone")
        if self.start is not None and self.end is not None and self.end <= self.start:
            raise UsageError(f"end={self.end} is not after start={self.start}")
        if np.dtype(self.dtype).kind not in ("biuf" if self.binary else "iuf"):
            raise UsageError(f"{self.dtype} cannot hold counts; for bool, pass binary=True")

    def __call__(self, events: Any) -> Array:
        width, height, channels = sensor = checked_sensor(self.sensor_size)
        fields = _fields(events, None)
        times, first, last = np.ascontiguousarray(fields["t"]), 0, -1
        if len(times):  # Several times quicker than `min` and `max` of a strided field.
            first, last = times.item(times.argmin()), times.item(times.argmax())
        start = first if self.start is None else self.start
        end = max(last + 1, start) if self.end is None else max(self.end, start)
        if self.bin_width and self.steps:
            end = min(end, start + self.bin_width * self.steps)
        last = min(last, end - 1)
        if not self.bin_width or last < start:
            inside = (times >= start) & (times <= last) if start <= last else slice(0)
            fields = {name: values[inside] for name, values in _fields(fields, sensor).items()}

        per_bin = self.event_count or self.bin_width or 1
        steps = self.steps or -(-(len(fields["t"]) if self.event_count else end - start) // per_bin)
        shape = (steps, channels, height, width)
        if math.prod(shape) * np.dtype(self.dtype).itemsize > MAX_SAMPLE_BYTES:
            raise UsageError(
                f"events from {start} to {end} make {steps:,} frames, which is too many; "
                "check start= and bin_width=, or pass steps="
            )
        if self.event_count:
            order = np.argsort(fields["t"], kind="stable")
            fields = {name: values[order] for name, values in fields.items()}
            fields["t"], start, last = np.arange(len(order)), 0, len(order)
        elif not self.bin_width:
            # In Python's integers, which neither round nor overflow.
            edges = [start - (step * (start - end)) // steps for step in range(1, steps)]
            fields["t"] = np.searchsorted(np.array(edges, np.int64), fields["t"], "right")
            start, last = 0, steps
        bins = start, max(last - start, 0), min(per_bin, 2**64 - 1)
        return self._count(fields, sensor, bins, math.prod(shape)).reshape(shape)

    def _count(
        self, fields: dict[str, Array], sensor: SensorSize, bins: tuple[int, int, int], size: int
    ) -> Array:
        """Flat frames. `bins` is as `kernels.count_events` takes it."""
        dtype = np.dtype(self.dtype)

        def count(frames: Array, most: int) -> int:
            t, x, y, p = fields["t"], fields["x"], fields.get("y"), fields.get("p")
            return kernels.count_events(t, x, y, p, sensor, bins, frames, most, self.binary)

        is_direct = dtype in _KERNEL_FLOATS or (dtype.kind != "f" and dtype.isnative)
        frames = recycled_array((size,), dtype if is_direct else np.dtype(np.uint32))
        most = 1 if self.binary else min(_largest_count(dtype), _largest_count(frames.dtype))
        outcome = count(frames, most)
        if outcome == _OUTSIDE_SENSOR:
            fields = _fields(fields, sensor)  # Raises, unless only polarity is coded another way.
            outcome = count(frames, most)
        if outcome:
            fields = _fields(fields, sensor)
            count(frames := np.empty(size, np.int64), len(fields["t"]))
            raise UsageError(f"a pixel has {frames.max()} events in one bin: too many for {dtype}")
        return frames.astype(dtype, copy=False)


@cache
def _largest_count(dtype: np.dtype[Any]) -> int:
    return int(2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max)


@dataclass(frozen=True)
class VoxelGrid(Encoder):
    """A float32 (T, 1, H, W) grid, whose first and last slices lie at the first and last event.

    Each event adds +1 (on) or -1 (off), shared between the two slices nearest to it in time.
    """

    sensor_size: Sequence[int]
    steps: int

    _takes_events = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 1))
        if checked_sensor(self.sensor_size)[2] > 2:
            raise UsageError("a voxel grid needs a sensor with one or two polarities")

    def __call__(self, events: Any) -> Array:
        width, height, _ = sensor = checked_sensor(self.sensor_size)
        fields = {name: values.astype(np.int64) for name, values in _fields(events, sensor).items()}
        times, polarity = fields["t"], fields.get("p")
        pixels = fields["x"] + width * fields.get("y", 0)
        grid = np.zeros(self.steps * height * width)
        if len(times):
            signs = 1 if polarity is None else 2 * polarity - 1
            since = times - times.min()
            places = since / max(int(since.max()), 1) * (self.steps - 1)
            before = places.astype(np.int64)
            after, share = np.minimum(before + 1, self.steps - 1), places - before
            np.add.at(grid, before * (height * width) + pixels, signs * (1 - share))
            np.add.at(grid, after * (height * width) + pixels, signs * share)
        return grid.astype(np.float32).reshape(self.steps, 1, height, width)

"""Bins events in time."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema import checked_sensor
from chunkwell.spikes.encoder import Encoder
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import zeroed_bytes


def _fields(events: Any, sensor: SensorSize) -> tuple[Array, Array, Any]:
    """Each event's time, its pixel's place in a frame, and its polarity."""
    try:
        fields = event_fields(events, sensor, None)
    except Refused as error:
        raise UsageError(f"cannot bin these events: {error}") from None
    pixels = fields["x"] + sensor[0] * fields["y"] if "y" in fields else fields["x"]
    return fields["t"], pixels, fields.get("p")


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
        times, cells, polarity = _fields(events, sensor)
        if channels > 1 and polarity is not None:
            cells = cells + polarity * (height * width)
        first, last = (int(times.min()), int(times.max())) if len(times) else (0, -1)
        start = first if self.start is None else self.start
        end = max(last + 1, start) if self.end is None else max(self.end, start)
        if self.bin_width and self.steps:
            end = min(end, start + self.bin_width * self.steps)
        if first < start or last >= end:
            inside = (times >= start) & (times <= min(end - 1, last))
            times, cells = times[inside], cells[inside]

        steps = self.steps or -(-(len(times) if self.event_count else end - start) // self._per_bin)
        shape = (steps, channels, height, width)
        size = math.prod(shape) * np.dtype(self.dtype).itemsize
        if size > MAX_SAMPLE_BYTES:
            raise UsageError(
                f"events from {start} to {end} make {steps:,} frames, which is too many; "
                "check start= and bin_width=, or pass steps="
            )
        if self.event_count:
            cells = cells[np.argsort(times, kind="stable")[: steps * self.event_count]]
            bins = np.arange(len(cells)) // self.event_count
        elif self.bin_width:
            bins = (times - start) // self.bin_width
        else:
            # In Python's integers, which neither round nor overflow.
            edges = [start - (step * (start - end)) // steps for step in range(1, steps)]
            bins = np.searchsorted(np.array(edges, np.int64), times, "right")
        frames: Array = zeroed_bytes(size).view(self.dtype)
        self._count(frames, bins * (channels * height * width) + cells)
        return frames.reshape(shape)

    @property
    def _per_bin(self) -> int:
        return self.event_count or self.bin_width or 1

    def _count(self, frames: Array, places: Array) -> None:
        dtype = frames.dtype
        if self.binary:
            frames[places] = 1
            return
        most = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else np.iinfo(dtype).max
        if len(places) <= most:
            np.add.at(frames, places, dtype.type(1))
            return
        places, counts = np.unique(places, return_counts=True)
        if counts.max() > most:
            raise UsageError(f"a pixel has {counts.max()} events in one bin: too many for {dtype}")
        frames[places] = counts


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
        width, height, channels = sensor = checked_sensor(self.sensor_size)
        times, pixels, polarity = _fields(events, sensor)
        grid = np.zeros(self.steps * height * width)
        if len(times):
            signs = 1 if polarity is None or channels == 1 else 2 * polarity - 1
            since = times - times.min()
            places = since / max(int(since.max()), 1) * (self.steps - 1)
            before = places.astype(np.int64)
            after, share = np.minimum(before + 1, self.steps - 1), places - before
            np.add.at(grid, before * (height * width) + pixels, signs * (1 - share))
            np.add.at(grid, after * (height * width) + pixels, signs * share)
        return grid.astype(np.float32).reshape(self.steps, 1, height, width)

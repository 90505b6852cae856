"""The encoders' base classes. Given as a whole `transform`, an encoder finds its own column."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema import Column, traits_of
from chunkwell.spikes.grid import Grid
from chunkwell.stream.transform import PicksColumn
from chunkwell.util.arguments import microseconds, whole_number
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

_TIMES = ("bin_width", "start", "end", "tau")
_cached_grid = lru_cache(64)(Grid.of)


class Encoder(PicksColumn):
    """Takes one column's value, and gives an array with time first."""

    _takes_events = False

    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        suited = [
            name
            for name, kind in schema.items()
            if (traits_of(kind).sensor_size is not None) == self._takes_events
            and traits_of(kind).codec.gives_arrays
            and traits_of(kind).fields is None
            and traits_of(kind).codec.fixed_shape != ()
        ]
        if len(suited) != 1:
            name = type(self).__name__
            raise UsageError(
                f'{name} suits the columns {suited}; name one, as in transform={{"x": {name}(...)}}'
            )
        return {suited[0]: self}


class EventEncoder(Encoder):
    """The base of event encoders: frozen dataclasses with some of the options of `Frames`."""

    sensor_size: Sequence[int]
    downsample: Any
    merge_polarities = False
    _takes_events = True

    @property
    def _grid(self) -> Grid:
        options = self.sensor_size, self.downsample, self.merge_polarities
        try:
            return _cached_grid(*options)
        except TypeError:  # A list cannot be a cache key.
            return Grid.of(*options)

    def _settle(self, *names: str) -> None:
        """Checks the named options, and converts each one that was given to a plain integer."""
        own = vars(self)
        own["sensor_size"] = self._grid.sensor
        for name in (name for name in names if own[name] is not None):
            least = -(2**63) if name in ("start", "end") else 1
            if name in _TIMES and not isinstance(own[name], Integral):
                own[name] = microseconds(name, own[name], max(least, 0))
            own[name] = whole_number(name, own[name], least)
        if None not in (own["start"], own["end"]) and own["end"] <= own["start"]:
            raise UsageError(f"end={own['end']} is not after start={own['start']}")

    def _range(self, times: Array, width: int | None, steps: int | None) -> tuple[int, int, int]:
        """Returns the range's start and exclusive end, and the latest time to count."""
        first, last, own = 0, -1, vars(self)
        if own["start"] is not None and (own["end"] is not None or (width and steps)):
            last = 2**63 - 1
        elif len(times):
            # On a contiguous copy, `argmin` and `argmax` are several times faster than `min`.
            times = np.ascontiguousarray(times)
            first, last = times.item(times.argmin()), times.item(times.argmax())
        start = first if own["start"] is None else own["start"]
        end = max(last + 1 if own["end"] is None else own["end"], start)
        if width and steps:
            end = min(end, start + width * steps)
        return start, end, min(last, end - 1)


def check_room(shape: Shape, dtype: Any, start: int, end: int) -> None:
    if math.prod(shape) * np.dtype(dtype).itemsize > MAX_SAMPLE_BYTES:
        raise UsageError(
            f"events from {start} to {end} make {shape[0]:,} frames, which is too many; "
            "check start= and bin_width=, or pass steps="
        )

"""The cells that events are counted into: a sensor's pixels, optionally downsampled."""

from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema.events import checked_sensor
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields, within_sensor

_ONE = 1 << 32


def fields_of(events: Any, sensor: SensorSize | None, work: str = "bin") -> dict[str, Array]:
    """Returns events as a dict of arrays. `work` is the verb for an error's message.

    With a `sensor`, it checks that the events lie within it, and drops p if it has one polarity.
    """
    try:
        fields = event_fields(events, None)
        if sensor is not None:
            # NumPy is several times slower on the fields of a structured array.
            fields = {name: np.ascontiguousarray(values) for name, values in fields.items()}
            fields = within_sensor(fields, sensor)
            if sensor[2] == 1:
                fields.pop("p", None)
    except Refused as error:
        raise UsageError(f"cannot {work} these events: {error}") from None
    return fields


class Grid(NamedTuple):
    """The mapping from a sensor's pixels and polarities to the cells of a frame."""

    sensor: SensorSize
    scales: tuple[int, int, int]
    """The factors from x, y and p to a cell, in 32-bit fixed point."""
    shape: tuple[int, int, int]
    """A frame's polarities, height and width."""

    @classmethod
    def of(cls, sensor_size: Any, downsample: Any, merge_polarities: bool) -> "Grid":
        sensor = checked_sensor(sensor_size)
        scales = *map(_scale, _pair(downsample)), 0 if merge_polarities else _ONE
        width, height, depth = (
            ((n - 1) * s >> 32) + 1 for n, s in zip(sensor, scales, strict=True)
        )
        return cls(sensor, (scales[0], scales[1], scales[2]), (depth, height, width))

    def cells(self, fields: dict[str, Array], with_polarity: bool = True) -> Array:
        """Returns each event's index in a flattened frame."""
        cells = np.zeros(len(fields["t"]), np.int64)
        for name, size, scale in zip("pyx", self.shape, self.scales[::-1], strict=True):
            cells *= size
            if name in fields and (with_polarity or name != "p"):
                cells += fields[name] if scale == _ONE else fields[name].astype(int) * scale >> 32
        return cells


def _pair(downsample: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        x, y = downsample if hasattr(downsample, "__len__") else (downsample, downsample)
        if 1 <= x <= 2**31 and 1 <= y <= 2**31:
            return float(x), float(y)
    raise UsageError(
        "downsample is what the width and height are divided by: a number of at least 1, or one "
        f"for each; found {downsample!r}"
    )


def _scale(factor: float) -> int:
    """Returns `1 / factor` in 32-bit fixed point, rounded up so its multiples start their cells."""
    ratio = Fraction(factor).limit_denominator(1 << 12)
    return -(-_ONE * ratio.denominator // ratio.numerator)

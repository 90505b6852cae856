"""The kind for event recordings."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from chunkwell.errors import SchemaError
from chunkwell.schema.column import Column, Traits, register
from chunkwell_encoders.codecs.event_fields import NANOSECONDS, SensorSize
from chunkwell_encoders.codecs.events import EventsCodec


@register("Events")
@dataclass(frozen=True, eq=False, repr=False)
class Events(Column):
    """A column of event-camera recordings, which read as structured arrays of t, x, y and p.

    It takes a structured array, a dict of arrays, or any iterable of such packets. `y` and `p` are
    optional. `t` comes back as int64 microseconds, and the others as int32. Events keep their
    order.

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2). An
            event outside it refuses the row.
        time_unit: the unit of the times that are written: "s", "ms", "us" or "ns". By default
            integers are microseconds, and float times are refused. Integer nanoseconds must be
            whole microseconds.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: as for `Tensor`, by default "zstd:1". Events are bit-packed first, at 2 to 3
            bytes each, and compressed only where that saves a quarter more.

    Raises:
        SchemaError: an argument is invalid.
    """

    sensor_size: Sequence[int]
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    _: KW_ONLY
    compression: str | None = "zstd:1"
    _is_packed: bool = field(default=True, init=False, compare=False)
    """False for a stored column of byte planes, so that release 0.1 can still read it."""

    _writers_settings = ("compression", "time_unit", "packed")

    def _normalise(self) -> None:
        self._set("sensor_size", checked_sensor(self.sensor_size))
        if self.time_unit not in (None, *NANOSECONDS):
            raise SchemaError(f"time_unit is one of {list(NANOSECONDS)}, found {self.time_unit!r}")

    def _describe(self) -> Traits:
        sensor = checked_sensor(self.sensor_size)
        codec = EventsCodec(sensor, self.time_unit, self._is_packed)
        return Traits(codec, "array", "events", sensor_size=sensor, time_field="t")

    def _settings(self) -> dict[str, Any]:
        # Release 0.1 does not know `packed`, so it refuses the dataset and says to upgrade.
        return super()._settings() | ({"packed": True} if self._is_packed else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        is_packed = settings.get("packed") is True and settings.pop("packed")
        kind = cls(**settings)
        if not is_packed:
            kind._set("_is_packed", False)
            kind.__post_init__()
        return kind


def checked_sensor(size: Any) -> SensorSize:
    with suppress(TypeError, ValueError):
        width, height, polarities = map(operator.index, size)
        if min(width, height, polarities) > 0 and max(width, height, polarities) <= 2**31:
            return width, height, polarities
    raise SchemaError(f"sensor_size is (width, height, polarities), as (34, 34, 2); found {size!r}")

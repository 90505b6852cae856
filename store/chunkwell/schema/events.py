"""The kind for event recordings."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from chunkwell.errors import SchemaError
from chunkwell.schema.column import (
    Column,
    Traits,
    Unstated,
    register,
)
from chunkwell_encoders.codecs.event_fields import NANOSECONDS, SensorSize
from chunkwell_encoders.codecs.events import EventsCodec

# It compares equal to release 0.1's default, so a schema stored then equals the same call today.
_PACKED = Unstated("zstd:1")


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
        compression: leave it out to bit-pack the events, at 2 to 3 bytes each. Passing any value
            that `Tensor` takes, even None or the "zstd:1" that the signature shows, stores byte
            planes instead. Those are slower to read and write, but release 0.1 reads them too.

    Raises:
        SchemaError: an argument is invalid.
    """

    sensor_size: Sequence[int]
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    _: KW_ONLY
    compression: str | None = _PACKED

    _writers_settings = ("compression", "time_unit", "packed")

    def _normalise(self) -> None:
        self._set("sensor_size", checked_sensor(self.sensor_size))
        if self.time_unit not in (None, *NANOSECONDS):
            raise SchemaError(f"time_unit is one of {list(NANOSECONDS)}, found {self.time_unit!r}")

    def _describe(self) -> Traits:
        sensor = checked_sensor(self.sensor_size)
        codec = EventsCodec(sensor, self.time_unit, isinstance(self.compression, Unstated))
        return Traits(codec, "array", "events", sensor_size=sensor, time_field="t")

    def _settings(self) -> dict[str, Any]:
        # Release 0.1 does not know `packed`, so it refuses the dataset and says to upgrade.
        packed = {"compression": str(_PACKED), "packed": True}
        return super()._settings() | (packed if isinstance(self.compression, Unstated) else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        if settings.get("packed") is True and settings.get("compression") == _PACKED:
            del settings["packed"], settings["compression"]
        return super()._from_settings(settings)


def checked_sensor(size: Any) -> SensorSize:
    with suppress(TypeError, ValueError):
        width, height, polarities = map(operator.index, size)
        if min(width, height, polarities) > 0 and max(width, height, polarities) <= 2**31:
            return width, height, polarities
    raise SchemaError(f"sensor_size is (width, height, polarities), as (34, 34, 2); found {size!r}")

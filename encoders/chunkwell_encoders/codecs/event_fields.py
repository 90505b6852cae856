"""Reads the event layouts of tonic, faery and others as plain integer fields."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.base import describe
from chunkwell_encoders.codecs.casting import as_array, cast

SensorSize = tuple[int, int, int]
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_INT64 = np.dtype(np.int64)
FIELD_NAMES = {
    **dict.fromkeys(["t", "ts", "time", "timestamp"], "t"),
    "x": "x",
    "y": "y",
    **dict.fromkeys(["p", "on", "pol", "polarity"], "p"),
}
MIXED_POLARITIES = "polarity is 0/1 or -1/+1, found both -1 and 0"


def event_fields(events: Any, unit: str | None) -> dict[str, Array]:
    """Returns the fields t (in microseconds), x, and y and p if present, each as int32 or int64."""
    if type(events) is np.ndarray and events.ndim == 1 and unit in (None, "us"):
        ready = _ready_fields(events.dtype)
        if ready:
            return {field: events[name] for name, field in ready.items()}
    given = list(events) if isinstance(events, Mapping) else getattr(events, "dtype", None)
    names = given if isinstance(given, list) else getattr(given, "names", None)
    if names is None:
        raise Refused(
            f"expected a structured array or a dict with t, x, y and p, found {describe(events)}"
        )
    if unit not in (None, "us") and _has_decoded_layout(given):
        raise Refused(
            "these look like events read from a dataset, in microseconds, but time_unit is "
            f'"{unit}"; pass a dict with t in {unit}'
        )
    fields: dict[str, Array] = {}
    for name in names:
        field = FIELD_NAMES.get(str(name).lower())
        if field is None or field in fields:
            raise Refused(
                f"events have one each of t, x, y and p, so {name!r} would be lost; "
                "leave it out, or store it in a column of its own"
            )
        try:
            values = as_array(events[name])
            fields[field] = _microseconds(values, unit) if field == "t" else cast(values, _INT64)
        except Refused as error:
            raise Refused(f"field {name!r}: {error}") from None
    if "t" not in fields or "x" not in fields:
        raise Refused(f"events need t and x, found {list(names)}")
    shapes = {name: values.shape for name, values in fields.items()}
    if len(set(shapes.values())) > 1 or len(shapes["t"]) != 1:
        raise Refused(f"event fields must be equally long, with one axis; found {shapes}")
    return fields


@lru_cache(64)
def _ready_fields(dtype: np.dtype[Any]) -> dict[str, str]:
    """Maps a structured dtype's names to t, x, y and p. Empty if any field needs converting."""
    names = {name: FIELD_NAMES.get(name.lower(), "") for name in dtype.names or ()}
    fields = set(names.values())
    known = len(fields) == len(names) and "" not in fields and {"t", "x"} <= fields
    return names if known and all(dtype[name] in (_INT64, np.int32) for name in names) else {}


def _has_decoded_layout(dtype: Any) -> bool:
    """Whether a dtype has the layout of events that were read from a dataset."""
    layout = getattr(dtype, "descr", [])
    return layout[:1] == [("t", "<i8")] and all(kind == "<i4" for _, kind, *_ in layout[1:])


def _microseconds(times: Array, unit: str | None) -> Array:
    if times.dtype.kind == "f" and times.size:
        if unit is None:
            raise Refused(
                'float times need a unit: declare the column with a time_unit, such as "s"'
            )
        return cast(np.rint(times.astype(np.float64) * NANOSECONDS[unit] / 1000), _INT64)
    times = cast(times, _INT64)
    if unit == "ns":
        if (times % 1000).any():
            raise Refused("these are not whole microseconds; pass floats to round them")
        return times // 1000
    scale = NANOSECONDS[unit or "us"] // 1000
    if scale > 1 and max(int(times.max(initial=0)), -int(times.min(initial=0))) * scale >= 2**63:
        raise Refused(f"as {unit}, the times overflow 64-bit microseconds")
    return times * scale if scale > 1 else times


def within_sensor(fields: dict[str, Array], sensor: SensorSize, first: int = 0) -> dict[str, Array]:
    """Returns the fields with polarity -1 changed to 0. Refuses an event outside the sensor.

    The error message numbers the events from `first`.
    """
    fields = dict(fields)
    for name, size in zip("xyp", sensor, strict=True):
        if name not in fields or not len(fields[name]):
            continue
        values = fields[name]
        low, high = int(values.min()), int(values.max())
        if name == "p" and low == -1 and high <= 1 and size <= 2:
            if not values.all():
                raise Refused(MIXED_POLARITIES)
            fields["p"] = values = np.maximum(values, 0)
            low, high = 0, max(high, 0)
        if name == "p" and size == 1 and low == high == 1:
            continue  # A sensor with one polarity may call it 1.
        if low < 0 or high >= size:
            place = int(((values < 0) | (values > size - 1)).argmax())
            found = f"event {first + place} has {name}={values[place]}"
            raise Refused(f"{found}, outside sensor_size {sensor}")
    return fields

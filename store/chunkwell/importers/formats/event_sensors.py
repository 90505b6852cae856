"""Finds the one sensor that all the recordings of a column lie on."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.files import File
from chunkwell.importers.formats.event_records import Packets, SensorSize
from chunkwell.importers.plan import Settings
from chunkwell.schema import traits_of


class Sensor(NamedTuple):
    """What one recording shows of its sensor."""

    file: File
    stated: SensorSize | None
    packets: Callable[[], Packets]


def common_sensor(sensors: Iterable[Sensor], settings: Settings) -> tuple[Sequence[int], bool]:
    """Returns the sensor's size, and whether the files state it.

    Files of one format that state none get the smallest size that holds all their events. Raises
    `InputError` if sizes differ, since a flip would then move events off their own sensor.
    """
    context = settings.context
    if settings.sensor_size:
        return settings.sensor_size, False
    stated: dict[SensorSize, str] = {}
    seen: dict[str, tuple[SensorSize, str]] = {}
    for file, size, packets in sensors:
        if size:
            stated.setdefault(size, f"{file.path} states")
        elif extent := _extent(packets):
            known, name = seen.get(file.suffix, (extent, f"{file.path} states none, and fits"))
            seen[file.suffix] = (max(known[0], extent[0]), max(known[1], extent[1])), name
    sizes = dict(seen.values()) | stated
    stored = context.columns.stored.get("events")
    own = stored and traits_of(stored).sensor_size
    # A dataset that no import made has only declared columns.
    declared = context.progress.get("declared", ()) if context.progress else context.columns.stored
    if own and (stated or context.follows(conventions.STATED_SENSOR)):
        sizes.setdefault(own[:2], "the dataset has")
    if len(sizes) > 1 and "events" not in (*context.columns.given, *declared):
        shown = "; ".join(f"{name} {width}x{height}" for (width, height), name in sizes.items())
        raise InputError(
            f"the recordings' sensors differ in size: {shown:.400}. Import each size on its own "
            "with --include, or say --sensor-size to put them all on one"
        )
    return np.max([(1, 1), *sizes], 0).tolist(), bool(stated)


def _extent(packets: Callable[[], Packets]) -> SensorSize | None:
    """Returns the smallest size that holds the events, or None if there are none."""
    width = height = 0
    with suppress(Exception):  # A bad file is reported when its row is made.
        for fields in packets():
            if len(fields["x"]):
                width = max(width, int(fields["x"].max()) + 1)
                height = max(height, int(np.max(fields.get("y", 0))) + 1)
        return (width, height) if width else None
    return None

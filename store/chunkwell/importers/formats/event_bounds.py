"""What an import does about events outside the sensor."""

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.event_records import Packets
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import count_left_out
from chunkwell.schema import Column, traits_of


def inside_sensor(packets: Packets, found: Column, settings: Settings) -> Packets:
    """Yields the packets. An event outside the sensor raises, or with `drop_outside` is dropped.

    `found` is the kind that the importer worked out, which `schema=` or the dataset may widen.
    """
    columns = settings.context.columns
    kinds = (
        [columns.given["events"]] if "events" in columns.given else [found, columns.get("events")]
    )
    sensors = [sensor for kind in kinds if kind and (sensor := traits_of(kind).sensor_size)]
    width, height, _ = map(max, zip(*sensors, (1, 1, 1), strict=True))
    seen = dropped = 0
    for fields in packets:
        x, y = fields["x"], fields.get("y", 0)
        is_outside = (x < 0) | (x >= width) | (y < 0) | (y >= height)
        if outside := np.count_nonzero(is_outside):
            if not settings.drop_outside:
                at = int(is_outside.argmax())
                place = ", ".join(f"{axis}={fields[axis][at]}" for axis in "xy" if axis in fields)
                raise InputError(
                    f"event {seen + at} has {place}, outside the sensor of {width}x{height}; "
                    "say --sensor-size, or --drop-outside to leave such events out"
                )
            fields = {field: values[~is_outside] for field, values in fields.items()}
        seen, dropped = seen + len(x), dropped + int(outside)
        yield fields
    if dropped:
        count_left_out("events outside the sensor", dropped)

"""Folders of event recordings."""

from contextlib import suppress

from chunkwell.errors import MissingExtraError
from chunkwell.importers.formats.event_files import read_recording
from chunkwell.importers.plan import Plan, Row, Settings, plan_per_path
from chunkwell.importers.sources import File, unwrapped
from chunkwell.schema import Events

EVENT_SUFFIXES = {".bin", ".aedat", ".aedat3", ".aedat4", ".dat", ".raw"}


def plan_events(files: list[File], settings: Settings) -> Plan:
    files = unwrapped(files)
    sensor = tuple(settings.sensor_size or _largest_sensor(files))

    def make(number: int) -> Row:
        return {"events": read_recording(files[number].read(), files[number].suffix).fields}

    kind = Events((*sensor, 2) if len(sensor) == 2 else sensor)
    return plan_per_path("event recordings", [file.path for file in files], {"events": kind}, make)


def _largest_sensor(files: list[File]) -> tuple[int, int]:
    """Every file is read for it, since most formats do not state their sensor's size."""
    width = height = 1
    for file in files:
        try:
            fields, size = read_recording(file.read(), file.suffix)
        except MissingExtraError:
            raise
        except Exception:
            continue  # The import reports it when its turn comes.
        with suppress(ValueError):
            size = size or (int(fields["x"].max()) + 1, int(fields["y"].max()) + 1)
            width, height = max(width, size[0]), max(height, size[1])
    return width, height

"""Folders of event recordings, and HDF5 files of them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats import hdf5, matlab
from chunkwell.importers.formats.event_files import Recording, read_recording
from chunkwell.importers.plan import Plan, Row, Settings
from chunkwell.importers.report import Remarks, pass_over
from chunkwell.schema import Events
from chunkwell_encoders.codecs.event_fields import event_fields

EVENT_SUFFIXES = {".bin", ".aedat", ".aedat3", ".aedat4", ".dat", ".raw"}
_HDF5 = (".h5", ".hdf5")


def are_recordings(files: list[File], settings: Settings) -> bool:
    """For files of arrays: ST-MNIST, or HDF5 tables of events whose times need a unit."""
    mats, others = ([f for f in files if f.suffix in own] for own in ((".mat",), _HDF5))
    with suppress(Exception):
        for name, load in matlab.variables(mats[len(mats) // 2].read()):
            if name == "spiketrain":
                return len(load()) == 101
    with suppress(Exception), hdf5.opened(others[0]) as root:
        dtypes = [item.dtype for _, item in hdf5.datasets(root)]
        if dtypes and all(map(_is_table, dtypes)):
            return bool(settings.time_unit) or _has_float_times(dtypes[0])
    return False


def _is_table(dtype: Any) -> bool:
    return "x" in (dtype.names or ())


def _has_float_times(dtype: Any) -> bool:
    return any(dtype[name].kind == "f" for name in dtype.names if name.lower().startswith("t"))


def _tables(file: File, settings: Settings) -> list[str]:
    with hdf5.opened(file) as root:
        dtypes = {name: item.dtype for name, item in hdf5.datasets(root)}
    names = [name for name, dtype in dtypes.items() if _is_table(dtype)]
    if not settings.time_unit and any(_has_float_times(dtypes[name]) for name in names):
        raise InputError(f"{file.path} has float times; give their unit, as in --time-unit s")
    pass_over((f"{file.path}/{name}" for name in dtypes.keys() - names), "not a table of events")
    return names


def _read_table(file: File, name: str, unit: str | None) -> Recording:
    with hdf5.opened(file) as root:
        return Recording(event_fields(hdf5.value(root[name]), unit))


def _read_file(file: File) -> Recording:
    return read_recording(file.read(), file.suffix)


def plan_events(files: list[File], settings: Settings) -> Plan:
    recordings: dict[str, tuple[File, Callable[[], Recording]]] = {
        file.path: (file, partial(_read_file, file)) for file in files if file.suffix not in _HDF5
    }
    for file in () if recordings else files:
        for name in _tables(file, settings):
            recordings[f"{file.path}/{name}"] = (
                file,
                partial(_read_table, file, name, settings.time_unit),
            )
    if not recordings:
        raise InputError(f"{files[0].path} has no table of events, with the fields t, x, y and p")
    paths, readers = list(recordings), list(recordings.values())
    with Remarks():
        sensor = tuple(settings.sensor_size or _largest_sensor([read for _, read in readers]))

    def make(number: int) -> Row:
        return {"events": readers[number][1]().fields}

    schema = {"events": Events((*sensor, 2) if len(sensor) == 2 else sensor)}
    return plan_per_path(
        "event recordings", paths, lambda n: [readers[n][0]], schema, make, settings
    )


def _largest_sensor(readers: list[Callable[[], Recording]]) -> tuple[int, int]:
    """Every file is read for it, since most formats do not state their sensor's size."""
    width = height = 1
    for read in readers:
        try:
            fields, size = read()
        except MissingExtraError:
            raise
        except Exception:
            continue  # The import reports it when its turn comes.
        with suppress(ValueError):
            size = size or (
                int(fields["x"].max()) + 1,
                int(fields.get("y", 0 * fields["x"]).max()) + 1,
            )
            width, height = max(width, size[0]), max(height, size[1])
    return width, height

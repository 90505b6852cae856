"""Folders of event recordings, with the files that label them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers import conventions
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats import event_tables, hdf5, matlab
from chunkwell.importers.formats.event_bounds import inside_sensor
from chunkwell.importers.formats.event_files import read_recording
from chunkwell.importers.formats.event_labels import RecordingLabels, label_paths
from chunkwell.importers.formats.event_records import Packets, Recording, SensorSize
from chunkwell.importers.formats.event_sensors import Sensor, common_sensor
from chunkwell.importers.formats.heidelberg import is_heidelberg, plan_heidelberg
from chunkwell.importers.plan import ImportPlan, Input, InputBatch, Row, Settings, each_input
from chunkwell.importers.report import Remarks
from chunkwell.importers.splits import split_of_name
from chunkwell.schema import Column, Tensor
from chunkwell.schema.events import Events

EVENT_SUFFIXES = {".bin", ".aedat", ".aedat3", ".aedat4", ".dat", ".raw"}
_LONG_FILE_BYTES = 32 << 20


class _Source(NamedTuple):
    """One recording. An HDF5 file may hold several, whose paths then end in a table's name."""

    path: str
    file: File
    open: Callable[[], AbstractContextManager[Recording]]


class _Camera(NamedTuple):
    """One camera of a recording, which becomes a row."""

    source: _Source
    number: int = 0
    size: SensorSize | None = None
    problem: str = ""
    """Why the recording's cameras could not be listed."""

    def packets(self) -> Packets:
        if self.problem:
            raise InputError(self.problem)
        is_empty = True
        with self.source.open() as recording:
            for packet in recording.packets(self.number):
                is_empty = False
                yield packet
        if is_empty:  # The column learns which fields there are from a packet.
            yield dict.fromkeys("txyp", np.zeros(0, np.int64))


def is_event_dataset(files: list[File], settings: Settings) -> bool:
    """Detects DSEC, SHD and SSC, whose HDF5 files may lie among many files of other kinds."""
    stored = settings.context.columns.stored
    if settings.stacked or settings.columns or (stored and "events" not in stored):
        return False
    containers = [file for file in files if file.suffix in hdf5.SUFFIXES]
    named = [file for file in containers if file.name.lower() == "events.h5"]
    with suppress(Exception), hdf5.opened(min(named or containers, key=lambda f: f.size)) as root:
        return event_tables.is_dsec(root) or is_heidelberg(root)
    return False


def are_recordings(files: list[File], settings: Settings) -> bool:
    """Detects array files that are ST-MNIST, or HDF5 tables of events whose times need a unit."""
    mats = [file for file in files if file.suffix == ".mat"]
    containers = [file for file in files if file.suffix in hdf5.SUFFIXES]
    with suppress(Exception):
        for name, load in matlab.variables(mats[len(mats) // 2].read()):
            if name == "spiketrain":
                return len(load()) == 101
    with suppress(Exception), hdf5.opened(containers[0]) as root:
        dtypes = [item.dtype for _, item in hdf5.datasets(root)]
        if dtypes and all(map(event_tables.is_table, dtypes)):
            return bool(settings.time_unit) or event_tables.has_float_times(dtypes[0])
    return False


@contextmanager
def _opened(file: File, chip: str | None) -> Iterator[Recording]:
    with file.open() as stream:
        yield read_recording(stream, file.suffix, chip)


def _sources_in(file: File, settings: Settings) -> list[_Source]:
    names = event_tables.recordings_in(file, settings)
    open_one = partial(event_tables.opened_recording, file, unit=settings.time_unit)
    return [_Source(f"{file.path}/{n}".rstrip("/"), file, partial(open_one, n)) for n in names]


def plan_events(files: list[File], settings: Settings) -> ImportPlan:
    containers = [file for file in files if file.suffix in hdf5.SUFFIXES]
    own = [file for file in files if file.suffix in EVENT_SUFFIXES or file.suffix == ".mat"]
    sources = [_Source(file.path, file, partial(_opened, file, settings.chip)) for file in own]
    if not sources and not containers:
        raise InputError(f"none of the {len(files):,} files is of the kind 'events'")
    if not sources:
        with suppress(OSError), hdf5.opened(min(containers, key=lambda file: file.size)) as root:
            if is_heidelberg(root):
                return plan_heidelberg(containers, settings)
        sources = [source for file in containers for source in _sources_in(file, settings)]
    if not sources:
        raise InputError(
            f"{containers[0].path} has no table of events, with the fields t, x, y and p"
        )
    return _plan_recordings(sources, [*files, *_files_beside(files, settings)], settings)


def _files_beside(files: list[File], settings: Settings) -> Iterator[File]:
    """If the source is a single recording, yields the label files that lie beside it."""
    context = settings.context
    if context.is_just(files):
        for path in label_paths(files[0]).values():
            with suppress(InputError):
                yield from context.sources.files(f"{context.beside}/{path}")


def _cameras_of(source: _Source) -> list[_Camera]:
    try:
        with source.open() as recording:
            return [_Camera(source, number, size) for number, size in recording.cameras().items()]
    except MissingExtraError:
        raise
    except Exception as error:  # A bad file is reported when its row is made.
        return [_Camera(source, problem=str(error) or type(error).__name__)]


def _plan_recordings(sources: list[_Source], files: list[File], settings: Settings) -> ImportPlan:
    labels = RecordingLabels([source.file for source in sources], files, settings)
    with Remarks():  # Discards the notes, which are made again with each row.
        cameras = [camera for source in sources for camera in _cameras_of(source)]
        sensors = (Sensor(c.source.file, c.size, c.packets) for c in cameras if not c.problem)
        sensor, is_stated = common_sensor(sensors, settings)
    events = Events((*sensor, 2)[:3])
    schema: dict[str, Column] = {"events": events, **labels.schema}
    if len(cameras) > len(sources) or settings.context.follows(conventions.CAMERAS):
        schema["camera"] = Tensor("int32", ())

    def make(number: int) -> Row:
        camera = cameras[number]
        row = {"events": inside_sensor(camera.packets(), events, settings)}
        row |= labels.values(camera.source.file)
        return {**row, "camera": camera.number} if "camera" in schema else row

    def files_of(number: int) -> list[File]:
        file = cameras[number].source.file
        return [file, *labels.files.get(file, {}).values()]

    def split_of(path: str) -> str | None:
        *folders, name = path.lower().split("/")
        return labels.splits.get(name) or next(
            filter(None, map(split_of_name, folders[::-1])), None
        )

    # Folders are not classes in DSEC (sequences, cameras) or Prophesee's Gen1 (parts of splits).
    is_dsec = all(source.file.name.lower() == "events.h5" for source in sources)
    are_splits = all(split_of_name(source.file.folder.rpartition("/")[2]) for source in sources)
    plan = plan_per_path(
        "event recordings",
        [camera.source.path for camera in cameras],
        files_of,
        schema,
        make,
        settings,
        split_of if is_dsec or labels.files else None,
        may_have_classes=not (is_dsec or (labels.files and are_splits)),
    )
    if "camera" in schema:
        plan.inputs = partial(_named_by_camera, plan.inputs, cameras)
    plan.used = [*plan.used, *labels.used]
    plan.newer_columns = ["split", *labels.schema]
    chosen = {conventions.STATED_SENSOR: is_stated, conventions.CAMERAS: "camera" in schema}
    plan.conventions = [name for name, is_chosen in chosen.items() if is_chosen]
    plan.attrs = {"class_names": labels.class_names} if labels.class_names else {}
    # Long recordings are imported one at a time, since each thread would hold one in memory.
    plan.parallel = max(source.file.size for source in sources) < _LONG_FILE_BYTES
    return plan


def _named_by_camera(
    inputs: Callable[[], Iterable[Input | InputBatch]], cameras: list[_Camera]
) -> Iterator[Input]:
    """Tells apart the inputs that come from one file, for the report and for a later import."""
    for one, camera in zip(each_input(inputs()), cameras, strict=True):
        name, stamp = f"{one.name}, camera {camera.number}", (*(one.stamp or ()), camera.number)
        yield one._replace(name=name, stamp=stamp)

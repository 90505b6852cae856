"""Folders of event recordings, with the files that label them."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats import event_tables, hdf5, matlab
from chunkwell.importers.formats.event_bounds import inside_sensor
from chunkwell.importers.formats.event_files import Packets, Recording, read_recording
from chunkwell.importers.formats.event_labels import RecordingLabels, label_paths
from chunkwell.importers.formats.heidelberg import is_heidelberg, plan_heidelberg
from chunkwell.importers.plan import Plan, Row, Settings
from chunkwell.importers.report import Remarks
from chunkwell.importers.splits import split_of_name
from chunkwell.schema.events import Events
from chunkwell_encoders.base import Array

EVENT_SUFFIXES = {".bin", ".aedat", ".aedat3", ".aedat4", ".dat", ".raw"}
_LONG_FILE_BYTES = 32 << 20


class _Source(NamedTuple):
    """One recording. An HDF5 file may hold several, whose paths then end in a table's name."""

    path: str
    file: File
    open: Callable[[], AbstractContextManager[Recording]]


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


def plan_events(files: list[File], settings: Settings) -> Plan:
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
    if len(files) == 1 and files[0].path == os.path.basename(context.place):
        for path in label_paths(files[0]).values():
            with suppress(InputError):
                yield from context.sources.files(f"{context.beside}/{path}")


def _plan_recordings(sources: list[_Source], files: list[File], settings: Settings) -> Plan:
    labels = RecordingLabels([source.file for source in sources], files, settings)
    with Remarks():  # Discards the notes, which are made again with each row.
        sensor = tuple(settings.sensor_size or _largest_sensor(sources))
    events = Events((*sensor, 2) if len(sensor) == 2 else sensor)

    def make(number: int) -> Row:
        source = sources[number]
        packets = inside_sensor(_packets(source), events, settings, source.path)
        return {"events": packets, **labels.values(source.file)}

    def files_of(number: int) -> list[File]:
        return [sources[number].file, *labels.files.get(sources[number].file, {}).values()]

    def split_of(path: str) -> str | None:
        *folders, name = path.lower().split("/")
        return labels.splits.get(name) or next(
            filter(None, map(split_of_name, folders[::-1])), None
        )

    # Folders are not classes in DSEC (sequences, cameras) or Prophesee's Gen1 (parts of splits).
    is_dsec = all(source.file.name.lower() == "events.h5" for source in sources)
    are_splits = all(split_of_name(source.file.folder.rpartition("/")[2]) for source in sources)
    paths, schema = [source.path for source in sources], {"events": events, **labels.schema}
    plan = plan_per_path(
        "event recordings",
        paths,
        files_of,
        schema,
        make,
        settings,
        split_of if is_dsec or labels.files else None,
        may_have_classes=not (is_dsec or (labels.files and are_splits)),
    )
    plan.used = [*plan.used, *labels.used]
    plan.newer_columns = ["split", *labels.schema]
    plan.attrs = {"class_names": labels.class_names} if labels.class_names else {}
    # Long recordings are imported one at a time, since each thread would hold one in memory.
    plan.parallel = max(source.file.size for source in sources) < _LONG_FILE_BYTES
    return plan


def _packets(source: _Source) -> Packets:
    with source.open() as recording:
        yield from recording.packets


def _largest_sensor(sources: list[_Source]) -> tuple[int, int]:
    """Returns the largest width and height. A file that states no size is read to find it."""
    width = height = 1
    for source in sources:
        try:
            with source.open() as (packets, size):
                extents = [size] if size else [_extent(fields) for fields in packets]
        except MissingExtraError:
            raise
        except Exception:
            continue  # A bad file is reported when its row is made.
        width, height = map(max, zip((width, height), *extents, strict=True))
    return width, height


def _extent(fields: dict[str, Array]) -> tuple[int, int]:
    """Returns the smallest width and height that hold a packet's events."""
    width, height = (int(fields[a].max(initial=0)) + 1 if a in fields else 1 for a in "xy")
    return width, height

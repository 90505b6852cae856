"""Recordings in HDF5: tables of events, or DSEC's layout of one array for each field."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats import hdf5
from chunkwell.importers.formats.event_records import PACKET_EVENTS, Packets, Recording, one_camera
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import pass_over
from chunkwell_encoders.codecs.event_fields import event_fields

_DSEC_SENSOR = 640, 480
_FIELDS = [f"events/{name}" for name in "txyp"]


def is_table(dtype: Any) -> bool:
    return "x" in (dtype.names or ())


def has_float_times(dtype: Any) -> bool:
    return any(dtype[name].kind == "f" for name in dtype.names if name.lower().startswith("t"))


def is_dsec(root: Any) -> bool:
    return all(name in root for name in _FIELDS) and ("t_offset" in root or "ms_to_idx" in root)


def recordings_in(file: File, settings: Settings) -> list[str]:
    """The names of a file's tables of events, or "" for one recording in DSEC's layout."""
    with hdf5.opened(file) as root:
        dtypes = {name: item.dtype for name, item in hdf5.datasets(root)}
    names = [name for name, dtype in dtypes.items() if is_table(dtype)]
    used, has_floats = names, any(has_float_times(dtypes[name]) for name in names)
    if not names and dtypes.keys() >= {*_FIELDS}:
        names, used = [""], [*_FIELDS, "t_offset", "ms_to_idx"]
        has_floats = dtypes["events/t"].kind == "f"
    if has_floats and not settings.time_unit:
        raise InputError(f"{file.path} has float times; give their unit, as in --time-unit s")
    if names:
        pass_over((f"{file.path}/{n}" for n in dtypes if n not in used), "not a table of events")
    return names


@contextmanager
def opened_recording(file: File, name: str, unit: str | None) -> Iterator[Recording]:
    with hdf5.opened(file) as root:
        if name:
            yield one_camera(_table_packets(hdf5.member(root, name), unit))
        else:
            yield one_camera(_field_packets(root, unit), _DSEC_SENSOR if is_dsec(root) else None)


def _slices(dataset: Any) -> Iterator[slice]:
    """Cuts a dataset into slices of whole HDF5 chunks, so that no chunk is decompressed twice."""
    if dataset.ndim != 1:
        raise InputError(f"{dataset.name} has shape {dataset.shape}, but events have one axis")
    chunk = (dataset.chunks or (1,))[0]
    step = -(-PACKET_EVENTS // chunk) * chunk
    return (slice(start, start + step) for start in range(0, max(len(dataset), 1), step))


def _table_packets(table: Any, unit: str | None) -> Packets:
    return (event_fields(table[part], unit) for part in _slices(table))


def _field_packets(root: Any, unit: str | None) -> Packets:
    """Reads DSEC's layout. Adds `t_offset` to the times, since those of the labels include it."""
    arrays = {path[-1]: hdf5.member(root, path) for path in _FIELDS}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"its fields are not equally long: {shapes}")
    offsets = np.ravel(hdf5.value(hdf5.member(root, "t_offset")) if "t_offset" in root else 0)
    if len(offsets) != 1:
        raise InputError(f"its t_offset has {len(offsets)} numbers")
    offset = event_fields({"t": offsets, "x": [0]}, unit or "us")["t"].item()
    for part in _slices(max(arrays.values(), key=lambda array: array.chunks or ())):
        whole = {name: array[part] for name, array in arrays.items()}
        for start in range(0, max(len(whole["t"]), 1), PACKET_EVENTS):
            packet = {name: values[start : start + PACKET_EVENTS] for name, values in whole.items()}
            fields = event_fields(packet, unit)
            yield fields | {"t": fields["t"] + offset}

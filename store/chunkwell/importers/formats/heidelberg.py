"""The Heidelberg datasets of spoken words, SHD and SSC: many short recordings in an HDF5 file."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.classes import distinct_names
from chunkwell.importers.files import File
from chunkwell.importers.formats import hdf5
from chunkwell.importers.formats.event_bounds import inside_sensor
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings
from chunkwell.importers.report import pass_over
from chunkwell.importers.splits import split_column, split_of_name, split_of_path
from chunkwell.schema import Column, Label, Tensor, Text
from chunkwell.schema.events import Events
from chunkwell_encoders.codecs.event_fields import event_fields

_CHANNELS = 700
_NEEDED = ("spikes/times", "spikes/units", "labels")
_KEYS, _SPEAKER, _SPEAKER_INFO = "extra/keys", "extra/speaker", "extra/meta_info/"


def is_heidelberg(root: Any) -> bool:
    return all(name in root for name in _NEEDED)


class _Part:
    """One HDF5 file, kept open because opening it may mean unpacking it. Unpickled, it reopens."""

    def __init__(self, file: File) -> None:
        self.file, self._closing, self._lock = file, ExitStack(), threading.Lock()
        self.close = self._closing.close
        self.split = split_of_name(file.name) or split_of_path(file.path)
        self._arrays: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Part, (self.file,)

    def arrays(self) -> dict[str, Any]:
        with self._lock:
            if not self._arrays:
                root = self._closing.enter_context(hdf5.opened(self.file))
                self._arrays = dict(hdf5.datasets(root))
            return self._arrays

    def listed(self, name: str) -> list[Any]:
        """Returns an array's values as a flat list, which is empty if there is no such array."""
        array = self.arrays().get(name)
        return [] if array is None else list(np.ravel(hdf5.value(array)).tolist())


def plan_heidelberg(files: list[File], settings: Settings) -> ImportPlan:
    parts = []
    for part in map(_Part, files):
        settings.context.sources.callback(part.close)
        if is_heidelberg(part.arrays()):
            parts.append(part)
    labels, speakers, speaker_info = [], [], {}
    classes: list[str] = []
    for part in parts:
        lengths = {n: a.shape for n, a in part.arrays().items() if n in (*_NEEDED, _SPEAKER)}
        if len({*lengths.values()}) > 1 or len(lengths["labels"]) != 1:
            raise InputError(f"{part.file.path}: its arrays are not equally long lists: {lengths}")
        names = distinct_names(dict(enumerate(map(str, part.listed(_KEYS)))))
        classes += names.values()
        labels.append([names.get(number, number) for number in part.listed("labels")])
        speakers.append(part.listed(_SPEAKER) or [None] * len(labels[-1]))
        for name in part.arrays():
            if name.startswith(_SPEAKER_INFO):
                speaker_info[name.removeprefix(_SPEAKER_INFO)] = part.listed(name)
            elif name not in (*_NEEDED, _KEYS, _SPEAKER):
                pass_over([f"{part.file.path}/{name}"], "not a part of SHD or SSC")

    sensor = settings.sensor_size or (_CHANNELS, 1)
    events = Events((*sensor, 1)[:3])  # There is one polarity, unless the size has a third number.
    class_names = list(dict.fromkeys(classes))
    schema: dict[str, Column] = {"events": events}
    schema["label"] = Label(class_names) if class_names else Tensor("int64", ())
    if types := {type(one) for own in speakers for one in own} - {type(None)}:
        nullable = any(None in own for own in speakers)
        schema["speaker"] = (
            Text(nullable=nullable) if str in types else Tensor("int64", (), nullable=nullable)
        )
    schema |= split_column(part.split for part in parts)

    def inputs() -> Iterator[Input]:
        for part, *columns in zip(parts, labels, speakers, strict=True):
            for index, (label, speaker) in enumerate(zip(*columns, strict=True)):
                values = {"label": label, "speaker": speaker, "split": part.split}
                values = {name: value for name, value in values.items() if name in schema}
                name, stamp = f"{part.file.path}[{index}]", (part.file.stamp, index)
                make = partial(_row, part, index, values, schema, settings)
                yield Input(name, make, part.file.path, stamp)

    count = sum(map(len, labels))
    found = f"{count:,} recordings"
    if class_names:
        found += f" in {len(class_names):,} classes"
    attrs = {"speakers": speaker_info} if speaker_info else {}
    return ImportPlan(
        found, schema, count, inputs, [part.file for part in parts], attrs, parallel=False
    )


def _row(
    part: _Part, index: int, values: Row, schema: dict[str, Column], settings: Settings
) -> Row:
    if isinstance(schema["label"], Label) and not isinstance(values["label"], str):
        raise InputError(f"its label, {values['label']}, has no name in {_KEYS}")
    times, units = (part.arrays()[name][index] for name in _NEEDED[:2])
    fields = event_fields({"t": times, "x": units}, settings.time_unit or "s")
    return {**values, "events": inside_sensor(iter([fields]), schema["events"], settings)}

"""The files that label recordings: DVS Gesture's segments, and Prophesee's and DSEC's boxes."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.tables import Tables
from chunkwell.importers.formats.text import load_json, text_lines
from chunkwell.importers.plan import Columns, Row, Settings
from chunkwell.importers.report import Remarks, note, pass_over
from chunkwell.importers.splits import split_of_name
from chunkwell.schema import Column
from chunkwell.schema.records import Records
from chunkwell_encoders.base import Array

_GESTURE = np.dtype([("start", np.int64), ("end", np.int64), ("label", np.int64)])
_HEADINGS = {
    "start": re.compile("start(time)?(usec|us)?"),
    "end": re.compile("end(time)?(usec|us)?"),
    "label": re.compile("class|label"),
}
_NEWER_NAMES = {"ts": "t", "confidence": "class_confidence"}
_DSEC_EVENTS = re.compile(r"(.*/|)events/(left|right)/events\.h5")
_DSEC_TRACKS = re.compile(r"(.*/|)object_detections/(left|right)/tracks\.npy")
_DSEC_CLASSES = ["pedestrian", "rider", "car", "bus", "truck", "bicycle", "motorcycle", "train"]
_TRIALS = re.compile(r"trials_to_\w+\.txt")
_MAX_CLASSES = 1 << 16


def label_paths(recording: File) -> dict[str, str]:
    """Returns, by column, the path at which a recording's labels would be. Case may differ."""
    if recording.suffix == ".dat":
        return {"boxes": re.sub("(?i)_(td|cd)$", "", recording.stem) + "_bbox.npy"}
    if recording.name.lower() == "events.h5":
        return {"boxes": recording.path[: -len("events.h5")] + "tracks.npy"}
    return {"gestures": f"{recording.stem}_labels.csv"} if ".aedat" in recording.suffix else {}


def label_files(recordings: Sequence[File], files: Sequence[File]) -> dict[File, dict[str, File]]:
    """Maps each recording that has labels to its label files, by column."""
    by_path = {file.path.lower(): file for file in files}
    found = {recording: {"boxes": tracks} for recording, tracks in _dsec_tracks(recordings, files)}
    for recording in recordings:
        paths = label_paths(recording).items()
        if own := {name: by_path[path.lower()] for name, path in paths if path.lower() in by_path}:
            found[recording] = own
    return found


def _dsec_tracks(recordings: Sequence[File], files: Sequence[File]) -> Iterator[tuple[File, File]]:
    """Pairs each DSEC recording with its tracks.npy, by sequence name and camera.

    Events and detections are separate downloads, so they may be unpacked in different folders.
    """

    def by_camera(pattern: re.Pattern[str], files: Sequence[File]) -> dict[Any, dict[str, File]]:
        """Groups the matching files by (sequence name, camera), and then by sequence folder."""
        found: dict[Any, dict[str, File]] = {}
        for file in files:
            if match := pattern.fullmatch(file.path.lower()):
                folder, camera = match.groups()
                found.setdefault((posixpath.basename(folder[:-1]), camera), {})[folder] = file
        return found

    every_tracks = by_camera(_DSEC_TRACKS, files)
    for sequence_and_camera, events in by_camera(_DSEC_EVENTS, recordings).items():
        tracks = every_tracks.get(sequence_and_camera, {})
        if len(events) == len(tracks) == 1:
            yield from zip(events.values(), tracks.values(), strict=True)
        else:
            yield from ((events[folder], tracks[folder]) for folder in events if folder in tracks)


class RecordingLabels:
    """The label columns, class names and splits that a source's files give its recordings."""

    def __init__(
        self, recordings: Sequence[File], files: Sequence[File], settings: Settings
    ) -> None:
        # Tables of labels are parsed without regard to the dataset's own columns.
        self._settings = replace(settings, context=replace(settings.context, columns=Columns()))
        self.files = {
            recording: own
            for recording, own in label_files(recordings, files).items()
            if "gestures" not in own or self._may_list_segments(own["gestures"])
        }
        self.used = [file for own in self.files.values() for file in own.values()]
        self.schema: dict[str, Column] = {}
        self.splits: dict[str, str] = {}
        """Each recording's split, by its file name in lower case."""
        self._in_two_splits: set[str] = set()
        self.class_names: dict[str, Sequence[str | None]] = {}
        for name in "gestures", "boxes":
            if found := [own[name] for own in self.files.values() if name in own]:
                dtype = _GESTURE if name == "gestures" else _box_dtype(found)
                self.schema[name] = Records(dtype, nullable=len(found) < len(recordings))
        for recording in recordings if self.files else ():
            if recording not in self.files:
                note("the recording has no file of labels", recording.path)
        if any(file.name.lower() == "tracks.npy" for file in self.used):
            self.class_names["class_id"] = _DSEC_CLASSES
        for file in files if self.files else ():
            try:
                self._read_splits_or_names(file)
            except InputError as error:
                pass_over([file.path], str(error))

    def _may_list_segments(self, file: File) -> bool:
        """Returns False if a table's headings show that it is about something else.

        A table that cannot be read counts as labels, so that it is reported with its recording.
        """
        with Remarks(), suppress(InputError):
            for _, fields in self._table(file):
                return any(re.search(r"start|end|^\d", name.lower()) for name in fields)
        return True

    def _read_splits_or_names(self, file: File) -> None:
        """If `file` lists a split's recordings or the class names, reads it and marks it used."""
        name = file.name.lower()
        if _TRIALS.fullmatch(name) and (split := split_of_name(name)):
            trials = {line.strip().lower() for line in text_lines(file, self._settings.encoding)}
            for trial in sorted(trials - {""}):
                if self.splits.setdefault(trial, split) != split:
                    self._in_two_splits.add(trial)
        elif name == "gesture_mapping.csv" and "gestures" in self.schema:
            # Sorting puts the number before the name, whatever the order of the columns.
            rows = (
                sorted(row.values(), key=lambda v: type(v) is str) for _, row in self._table(file)
            )
            self.class_names["label"] = _names_by_number([tuple(row) for row in rows])
        elif name == "label_map_dictionary.json" and "boxes" in self.schema:
            names = load_json(file, self._settings.encoding)
            pairs = names.items() if isinstance(names, dict) else [names]
            self.class_names["class_id"] = _names_by_number(list(pairs))
        else:
            return
        self.used.append(file)

    def values(self, recording: File) -> Row:
        if recording.name.lower() in self._in_two_splits:
            raise InputError("it is listed in two splits")
        row: dict[str, Any] = {}
        for name, file in self.files.get(recording, {}).items():
            row[name] = self._gestures(file) if name == "gestures" else _boxes(file)
        return row

    def _table(self, file: File) -> Iterator[tuple[str, dict[str, Any]]]:
        for place, fields, _ in Tables([file], self._settings)():
            if isinstance(fields, InputError):
                raise InputError(f"{place}: {fields}")
            yield place, fields

    def _gestures(self, file: File) -> list[dict[str, int]]:
        segments = []
        for place, fields in self._table(file):
            words = {re.sub("[^a-z]", "", name.lower()): name for name in fields}
            segment = {}
            for key, heading in _HEADINGS.items():
                matches = [name for word, name in words.items() if heading.fullmatch(word)]
                if len(matches) != 1:
                    raise InputError(
                        f"{file.path} needs the columns class, startTime_usec and endTime_usec; "
                        f"found {list(words.values())!r:.200}"
                    )
                segment[key] = _whole_number(fields.pop(matches[0]), f"{place}: {matches[0]}")
            if segment["end"] < segment["start"]:
                raise InputError(
                    f"{place}: the segment ends at {segment['end']}, before it starts at "
                    f"{segment['start']}"
                )
            for name in fields:
                note(f"the column {name!r} of a table of labels is left out", file.path)
            segments.append(segment)
        return segments


def _whole_number(cell: Any, place: str) -> int:
    """Converts a cell to an int. It may be text, in a short column that has a bad cell."""
    with suppress(TypeError, ValueError, OverflowError):
        if type(cell) is not bool and (type(cell) is str or cell == int(cell)):
            return int(cell)
    raise InputError(
        f"{place} is {'empty' if cell is None else repr(cell)[:60]}, not a whole number"
    )


def _names_by_number(pairs: list[Any]) -> list[str | None]:
    """Turns (number, name) pairs into a list indexed by number, with None in the gaps."""
    with suppress(TypeError, ValueError, OverflowError, AttributeError):
        names = {int(number): name.strip() for number, name in pairs}
        if 0 <= min(names) <= max(names) < _MAX_CLASSES and len(names) == len(pairs):
            return [names.get(number) for number in range(max(names) + 1)]
    raise InputError("it does not give one name for each class's number")


def _field_names(dtype: np.dtype[Any]) -> dict[str, str]:
    """Maps each field's name in Prophesee's newer files to its name in `dtype`."""
    names = dtype.names or ()
    renames = {old: new for old, new in _NEWER_NAMES.items() if new not in names}
    return {renames.get(name, name): name for name in names}


def _box_dtype(files: Sequence[File]) -> np.dtype[Any]:
    """Returns a dtype that holds the fields of all the files. Only their headers are read."""
    fields: dict[str, Any] = {"t": np.dtype(np.int64)}
    for file in files:
        with suppress(Exception), file.open() as stream:  # A bad file is reported with its row.
            is_first_version = np.lib.format.read_magic(stream) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            dtype = read(stream)[2]
            for name, stored_name in _field_names(dtype).items():
                own = dtype[stored_name]
                if name != "t" and not own.hasobject:
                    known = fields.get(name, own)
                    fields[name] = known if known == own else np.result_type(known, own)
    return np.dtype(list(fields.items()))


def _boxes(file: File) -> dict[str, Array]:
    try:
        with file.open() as stream:
            boxes = np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{file.path} is not a NumPy file of boxes: {error}") from None
    if "t" not in (names := _field_names(boxes.dtype)) or boxes.ndim != 1:
        raise InputError(f"{file.path} is not a list of boxes with a field t: it is {boxes.dtype}")
    return {name: boxes[stored_name] for name, stored_name in names.items()}

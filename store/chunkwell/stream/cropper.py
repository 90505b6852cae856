"""Fits a crop to a stream's columns, and moves their coordinates to match it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import compress
from typing import Any

import numpy as np

from chunkwell.errors import CropError, UsageError
from chunkwell.read.batch import Forms
from chunkwell.read.tables import Table
from chunkwell.read.views import check_names_are_free
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.crop_base import GEOMETRY, KEPT, Crop, added_columns, size_of
from chunkwell.stream.crop_columns import COORDINATE_KINDS, cropped_columns, fitted_to_keypoints
from chunkwell.stream.crop_frames import CameraPlacers, Placement, Placer
from chunkwell.stream.crop_survey import (
    Layout,
    Shapes,
    first_lengths,
    first_shapes,
    refuse_parallel,
    refuse_uncropped,
    refuse_unlisted,
)
from chunkwell.util.geometry import crop_box_records, crop_boxes, crop_events, crop_keypoints
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.casting import as_array, cast, dtype_named
from chunkwell_encoders.format.parts import CropWindows
from chunkwell_encoders.format.samples import Ragged


def columns_by_view(
    crops: Mapping[str, Crop], table: Table, names: Sequence[str]
) -> dict[str, list[str]]:
    """Returns the columns that each crop cuts or moves, and the instances that go with those."""
    cropped = {view: cropped_columns(crop, table, names).keys() for view, crop in crops.items()}
    found = {}
    for view, crop in crops.items():
        own = {*cropped[view], *crop.instances}
        # Labels that another view filters are no longer at the top, so this one needs its own.
        for other_view, other in crops.items():
            if own.intersection(other.instances):
                own |= {*other.instances} - cropped[other_view]
        found[view] = [name for name in names if name in own]
    return found


class Cropper:
    """A crop, fitted to a stream's columns. The constructor raises if the crop cannot apply.

    Args:
        crop, table, names: the crop, and the rows and columns that are read.
        forms, clipped: the stream's `decode=`, and the columns in its `clips=`.
        unchanged: the columns that are collated straight after the crop, with no transform,
            `ragged=` or `pad=`.
        is_strict: whether the constructor raises if one of the first rows cannot be cropped.
    """

    def __init__(
        self,
        crop: Crop,
        table: Table,
        names: Sequence[str],
        *,
        forms: Forms,
        clipped: Collection[str],
        unchanged: Collection[str],
        is_strict: bool,
    ) -> None:
        self._kinds = kinds = cropped_columns(crop, table, names)
        self.crop, self._size = fitted_to_keypoints(crop, kinds), size_of(crop)
        self._spatial = {name: traits_of(kind).spatial for name, kind in kinds.items()}
        self.instances = list(crop.instances)
        self._decider = self._find_decider(table.schema)
        self._as_pil = [name for name in kinds if forms.get(name) == "pil"]
        if raw := [name for name in (*kinds, *self.instances) if forms.get(name) == "raw"]:
            raise UsageError(f'column {raw[0]!r} cannot be both cropped and read as "bytes"')

        shapes = first_shapes(table, names)
        listed = {name for name, one in table.assembled.items() if one.has_offsets_axis}
        self._grids = grids = {
            name: Layout.of(spatial, len(self._size), shapes[name], name in clipped, name in listed)
            for name, spatial in self._spatial.items()
            if spatial not in COORDINATE_KINDS
        }
        lists = {*self.instances, *self._as_pil, *(name for name in grids if kinds[name].nullable)}
        self.stacked = {name for name in grids.keys() - lists if grids[name].stacks}
        """The grids that a batch holds as one array, instead of as a list."""
        given = crop.fill or {}
        fills = {
            name: _fill(name, kinds[name], given[name])
            for name in known_columns(given, {name: kinds[name] for name in grids})
        }
        sensors: dict[str, Shape] = {
            name: (sensor[1], sensor[0])
            for name, kind in kinds.items()
            if (sensor := traits_of(kind).sensor_size)
        }
        measured = [name for name in kinds if name in grids or name in sensors]
        alike = self.stacked.intersection(unchanged)
        self._cameras = _cameras(table, kinds, grids, measured)
        shared = [name for name in measured if name not in self._cameras]
        placers = [
            Placer(self.crop, {n: grids[n] for n in own if n in grids}, fills, sensors, alike, own)
            for own in filter(None, [shared, *[[name] for name in self._cameras]])
        ]
        self.placer = CameraPlacers(placers) if self._cameras else placers[0]
        self.added = [*added_columns(crop), *(n for c in self._cameras for n in _geometry_of(c))]
        """The columns that the crop adds to a batch."""
        check_names_are_free(names, "a crop", self.added)
        schema = {name: table.schema[name] for name in names}
        self._check_first_rows(schema, shapes, is_strict)
        if self._decider:
            lengths = first_lengths(table, [name for name in names if name not in self.instances])
            refuse_unlisted(schema, {**shapes, **lengths}, crop, self._decider)

    def _find_decider(self, schema: Mapping[str, Column]) -> str | None:
        """Checks `instances=`, and returns the column that decides which objects the crop keeps.

        That is the first column of boxes, or else the first of masks.
        """
        for name in self.instances:
            traits = traits_of(schema[name])
            is_list = traits.codec.gives_arrays and traits.codec.fixed_shape != ()
            is_picture = traits.spatial in ("image", "video", "events", "box records")
            if is_picture or not (is_list or traits.export == "json"):
                raise UsageError(
                    f"instances= names {name!r}, but {schema[name]!r} lists no objects"
                )
        for spatial in "boxes", "mask":
            for name in self.instances:
                if self._spatial.get(name) == spatial:
                    return name
        if self.instances:
            raise UsageError(f"instances= needs a Boxes or Mask column; found {self.instances}")
        return None

    def _check_first_rows(
        self, schema: Mapping[str, Column], shapes: Shapes, is_strict: bool
    ) -> None:
        frames: list[Shape | None] = []
        for row in range(len(shapes[self.placer.measured[0]])):
            frames.append(None)
            with nullcontext() if is_strict else suppress(CropError):
                frames[row], _ = self.placer.frame(
                    row, {name: shapes[name][row] for name in self.placer.measured}
                )
                found = {name: shapes[name][row] for name in self.instances if name in shapes}
                _check_counts(row, {name: shape[0] for name, shape in found.items() if shape})
        if self.crop.columns is None:
            others = {name: kind for name, kind in schema.items() if name not in self._kinds}
            refuse_uncropped(others, shapes, frames)
            thinned = [n for n, one in self._spatial.items() if one in ("events", "box records")]
            refuse_parallel(schema, shapes, thinned, "the crop")

    def finish(self, columns: dict[str, Any], rows: Array, placed: Placement) -> None:
        """Completes the crop of some rows, whose grids were cropped as they were read.

        It moves coordinates, drops the objects outside the windows, and adds those `added`.
        """
        windows, numbers = placed.windows, rows.tolist()
        kept: list[Any] = [None] * len(rows)
        for name in self._spatial:
            if name in self._grids:
                columns[name] = self._finished_grid(name, columns[name])
                if name == self._decider:
                    kept = [
                        None if v is None else v.any((*range(1, v.ndim),)) for v in columns[name]
                    ]
                continue
            values = columns[name] = list(columns[name])
            for at in np.flatnonzero(windows.shape[:, 0] == 0):
                if values[at] is not None and len(values[at]):
                    raise CropError(f"column {name!r}, row {numbers[at]}: its picture is None")
            if self._spatial[name] in ("boxes", "keypoints"):
                self._move_together(name, values, windows, kept)
            else:
                self._move_each(name, values, windows, numbers)
        for name in self._as_pil:
            pairs = zip(columns[name], numbers, strict=True)
            columns[name] = [_as_pil(name, self._kinds[name], value, row) for value, row in pairs]
        if self.instances:
            objects = {name: list(columns[name]) for name in self.instances}
            kept = [_keep_objects(objects, at, row, kept[at]) for at, row in enumerate(numbers)]
            columns |= objects | {KEPT: kept}
        columns.update(zip(GEOMETRY, (windows.origin, windows.shape, windows.flipped), strict=True))
        for name in self._cameras:
            columns.update(zip(_geometry_of(name), placed.grids[name].windows[:2], strict=True))

    def _finished_grid(self, name: str, values: Any) -> Any:
        """Gives grey pictures their three channels, and empty stacks of masks their size."""
        layout = self._grids[name]
        is_stacked = type(values) is not list and values.size
        if is_stacked and (not layout.channels or layout.widened(first := values[0]) is first):
            return values
        values = list(values)
        for at, value in enumerate(values):
            if value is not None and layout.channels:
                values[at] = layout.widened(value)
            elif value is not None and not value.size and layout.holds_no_objects(value.shape):
                values[at] = value.reshape(0, *self._size)
        return values

    def _move_together(
        self, name: str, values: list[Any], windows: CropWindows, kept: list[Any]
    ) -> None:
        """Replaces all rows' boxes or keypoints. The deciding column also sets `kept`."""
        counts = [0 if value is None else len(value) for value in values]
        places = [at for at, value in enumerate(values) if value is not None]
        if not places:
            return
        joined, traits = np.concatenate([values[at] for at in places]), traits_of(self._kinds[name])
        ends, windows = np.cumsum(counts)[places], windows.repeat(counts)
        if self._spatial[name] == "keypoints":
            joined = crop_keypoints(joined, traits.flip_pairs, windows)
        else:
            joined, has_area = crop_boxes(joined, traits.box_format, windows)
            for at, own in zip(places, Ragged(has_area, ends), strict=True):
                kept[at] = own if name == self._decider else kept[at]
        for at, own in zip(places, Ragged(joined, ends), strict=True):
            values[at] = own

    def _move_each(
        self, name: str, values: list[Any], windows: CropWindows, rows: list[int]
    ) -> None:
        """Replaces each row's events or records of boxes."""
        for at, (value, window) in enumerate(zip(values, windows.each(), strict=True)):
            if value is None or not window.shape[0]:
                continue
            if self._spatial[name] == "box records":
                values[at] = crop_box_records(value, window)
            elif "y" in value.dtype.names:
                values[at] = crop_events(value, window)
            else:
                raise CropError(f"column {name!r}, row {rows[at]} has events with no y to crop")


def _cameras(
    table: Table, kinds: Collection[str], grids: Collection[str], measured: Sequence[str]
) -> list[str]:
    """Returns the columns of steps that each get their own geometry.

    There are none if there is only one frame, or if boxes could belong to any of them.
    """
    cameras = [name for name in grids if name in table.assembled]
    has_coordinates_alone = len(cameras) == len(measured) < len(kinds)
    return [] if len(measured) < 2 or has_coordinates_alone else cameras


def _geometry_of(camera: str) -> list[str]:
    return [f"{camera}_{name}" for name in GEOMETRY[:2]]


def _check_counts(row: int, counts: Mapping[str, int]) -> None:
    if len({*counts.values()}) > 1:
        raise CropError(f"row {row}: the instances= columns differ in length: {counts}")


def _keep_objects(columns: dict[str, list[Any]], at: int, row: int, is_kept: Any) -> Array:
    """Filters one row of the columns by a mask over its objects, and returns the numbers kept.

    A mask of None keeps them all.
    """
    counts = {}
    for name, values in columns.items():
        if isinstance(value := values[at], list) or getattr(value, "shape", None):
            counts[name] = len(value)
        elif value is not None:
            raise CropError(f"instances= names {name!r}, but in row {row} that is not a list")
    _check_counts(row, counts)
    if is_kept is None:
        return np.arange(max(counts.values(), default=0))
    numbers: Array = is_kept.nonzero()[0]
    for name in counts if len(numbers) < len(is_kept) else ():
        value = columns[name][at]
        columns[name][at] = (
            list(compress(value, is_kept)) if type(value) is list else value[numbers]
        )
    return numbers


def _as_pil(name: str, kind: Column, value: Array | None, row: int) -> Any:
    try:
        return None if value is None else traits_of(kind).codec.pil_of(value)
    except Refused as error:
        raise CropError(f"decode= does not suit column {name!r}, row {row}: {error}") from None


def _fill(name: str, kind: Column, value: Any) -> Any:
    dtype = getattr(kind, "dtype", "uint8")
    try:
        if (number := cast(as_array(value), dtype_named(dtype))).ndim:
            raise Refused("it is not one number")
    except Refused as error:
        raise UsageError(f"fill= cannot give column {name!r} {value!r}: {error}") from None
    return number[()]

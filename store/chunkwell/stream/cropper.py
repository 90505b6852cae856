"""Applies a crop to a stream's rows.

Before a row is read, `place` draws its crop window, so that only that part of each grid (a column
of pixels) is read. Afterwards, `finish` moves its boxes, keypoints and events to match. A row's
frame is the spatial size that its cropped columns share, such as an image's (height, width).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import compress
from typing import Any

import numpy as np

from chunkwell.errors import CropError, UsageError
from chunkwell.read.batch import Forms
from chunkwell.read.column_plan import Plan
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.crop_base import Crop, draws_of, size_of, window_of
from chunkwell.stream.crop_columns import COORDINATE_KINDS, cropped_columns, fitted_to_keypoints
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
from chunkwell.util.permutation import derive_key, uniform
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.casting import as_array, cast, dtype_named
from chunkwell_encoders.format.parts import Cropped, CropWindow
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

_GEOMETRY = ("crop_origin", "crop_shape", "crop_flipped")
KEPT = "crop_kept"

Placement = tuple[CropWindow | None, dict[str, Cropped]]
"""A row's crop window, or None if it has nothing to crop, and the part to read of each grid."""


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
        if not isinstance(crop, Crop):
            raise UsageError(f"crop= takes one such as cw.crops.Center(224), found {crop!r:.80}")
        if taken := [name for name in added_columns(crop) if name in names]:
            raise UsageError(f"a crop adds {taken[0]!r}, but there is a column of that name")
        self._kinds = kinds = cropped_columns(crop, table, names)
        self._crop, self._size = fitted_to_keypoints(crop, kinds), size_of(crop)
        self._spatial = {name: traits_of(kind).spatial for name, kind in kinds.items()}
        self.instances = list(crop.instances)
        self._decider = self._find_decider(table.schema)
        self._as_pil = [name for name in kinds if forms.get(name) == "pil"]
        if raw := [name for name in (*kinds, *self.instances) if forms.get(name) == "raw"]:
            raise UsageError(f'column {raw[0]!r} cannot be both cropped and read as "bytes"')

        shapes = first_shapes(table, names)
        self._grids = grids = {
            name: Layout.of(spatial, len(self._size), shapes[name], name in clipped)
            for name, spatial in self._spatial.items()
            if spatial not in COORDINATE_KINDS
        }
        self.measured = [name for name in kinds if name in grids or self._sensor_shape(name)]
        """The columns that determine a row's frame: the grids and the Events columns."""
        lists = {*self.instances, *self._as_pil, *(name for name in grids if kinds[name].nullable)}
        self.stacked = {name for name in grids.keys() - lists if grids[name].stacks}
        """The grids that a batch holds as one array, instead of as a list."""
        self._stacked_as_cropped = self.stacked.intersection(unchanged)
        fills = crop.fill or {}
        self._fills = {
            name: _fill(name, kinds[name], fills[name])
            for name in known_columns(fills, {name: kinds[name] for name in grids})
        }
        schema = {name: table.schema[name] for name in names}
        self._check_first_rows(schema, shapes, is_strict)
        if self._decider:
            lengths = first_lengths(table, [name for name in names if name not in self.instances])
            refuse_unlisted(schema, {**shapes, **lengths}, crop, self._decider)

    def _sensor_shape(self, name: str) -> Shape | None:
        """Returns the (height, width) of an Events column's sensor, or None for another kind."""
        sensor = traits_of(self._kinds[name]).sensor_size
        return sensor and (sensor[1], sensor[0])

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
        for row in range(len(shapes[self.measured[0]])):
            frames.append(None)
            with nullcontext() if is_strict else suppress(CropError):
                frames[row], _ = self._frame(
                    row, {name: shapes[name][row] for name in self.measured}
                )
                found = {name: shapes[name][row] for name in self.instances if name in shapes}
                _check_counts(row, {name: shape[0] for name, shape in found.items() if shape})
        if self._crop.columns is None:
            others = {name: kind for name, kind in schema.items() if name not in self._kinds}
            refuse_uncropped(others, shapes, frames)
            thinned = [n for n, one in self._spatial.items() if one in ("events", "box records")]
            refuse_parallel(schema, shapes, thinned, "the crop")

    def place(
        self, plan: Plan, seed: int, rows: Array, epoch: int, positions: Array
    ) -> list[Placement]:
        """Draws each row's crop window. `plan` must include the `measured` columns."""
        count, shapes = draws_of(self._crop), {name: plan[name].shapes() for name in self.measured}
        draws = uniform(
            derive_key("crop", seed, epoch), positions[:, None] * count + np.arange(count)
        )
        placed: list[Placement] = []
        for at, (row, own) in enumerate(zip(rows.tolist(), draws.tolist(), strict=True)):
            frame, axes = self._frame(row, {name: found[at] for name, found in shapes.items()})
            if frame is None:
                placed.append((None, {}))
                continue
            window, fills = window_of(self._crop, frame, self._size, own), self._fills
            placed.append((window, {n: Cropped(window, axes[n], fills.get(n, 0)) for n in axes}))
        return placed

    def _frame(
        self, row: int, shapes: Mapping[str, Shape | None]
    ) -> tuple[Shape | None, dict[str, int]]:
        """Returns a row's frame, if it has one, and the frame's first axis in each grid."""
        choices: dict[str, dict[Shape, int]] = {}
        for name, shape in shapes.items():
            if shape is not None and (sensor := self._sensor_shape(name)):
                choices[name] = {sensor: 0}
            elif shape is not None and not self._grids[name].holds_no_objects(shape):
                choices[name] = self._possible_frames(name, row, shape)
        if not choices:
            return None, {}
        frame = _common_frame(row, choices)
        return frame, {name: choices[name][frame] for name in choices if name in self._grids}

    def _possible_frames(self, name: str, row: int, shape: Shape) -> dict[Shape, int]:
        """Returns each frame that a sample could have, the likeliest first, with its first axis."""
        layout, rank = self._grids[name], len(self._size)
        axes, problem = layout.first_axes(shape), ""
        if not axes:
            problem = f"with fewer than the crop's {rank} axes"
        elif name in self.instances and not axes[0]:
            problem = "with no axis of objects"
        elif math.prod((*self._size, *shape[axes[0] + rank :])) > MAX_SAMPLE_BYTES:
            problem = f"whose crop is more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB a read"
        elif name in self._stacked_as_cropped and not layout.has_usual_channels(shape):
            problem = (
                'with other channels than the first rows; declare or import it with mode="RGB", '
                f"or pass ragged=[{name!r}]"
            )
        if problem:
            raise CropError(f"column {name!r}, row {row} has shape {shape}, {problem}")
        frames: dict[Shape, int] = {}
        for axis in axes:
            frames.setdefault(shape[axis : axis + rank], axis)
        return frames

    def finish(self, values: dict[str, Any], row: int, window: CropWindow | None) -> None:
        """Completes the crop of a row, in place. Its grids were already cropped as they were read.

        It moves coordinates, drops the objects outside the window, and adds `added_columns`.
        """
        is_kept = None
        for name, spatial in self._spatial.items():
            if (value := values[name]) is None:
                continue
            traits = traits_of(self._kinds[name])
            if (layout := self._grids.get(name)) and layout.holds_no_objects(value.shape):
                values[name] = value.reshape(0, *self._size)
            elif window is None:
                if len(value):
                    raise CropError(f"column {name!r}, row {row}: its picture is None")
            elif spatial == "boxes":
                values[name], has_area = crop_boxes(value, traits.box_format, window)
                is_kept = has_area if name == self._decider else is_kept
            elif spatial == "box records":
                values[name] = crop_box_records(value, window)
            elif spatial == "keypoints":
                values[name] = crop_keypoints(value, traits.flip_pairs, window)
            elif spatial == "events":
                if "y" not in value.dtype.names:
                    raise CropError(f"column {name!r}, row {row} has events with no y to crop")
                values[name] = crop_events(value, window)
            elif name == self._decider:
                is_kept = value.any(tuple(range(1, value.ndim)))
            elif layout and layout.channels:
                values[name] = layout.widened(value)
        for name in self._as_pil:
            values[name] = _as_pil(name, self._kinds[name], values[name], row)
        if self.instances:
            values[KEPT] = _keep_objects(values, row, self.instances, is_kept)
        nowhere = (0,) * len(self._size)
        origin, shape, _, flipped = window or CropWindow(nowhere, nowhere, nowhere)
        values.update(zip(_GEOMETRY, (np.array(origin), np.array(shape), flipped), strict=True))


def added_columns(crop: Crop) -> tuple[str, ...]:
    return (*_GEOMETRY, KEPT) if crop.instances else _GEOMETRY


def _common_frame(row: int, choices: Mapping[str, Collection[Shape]]) -> Shape:
    """Returns the likeliest frame that is among every column's choices. Raises if there is none."""
    first, *others = choices
    shared = list(choices[first])
    for name in others:
        if not (shared := [frame for frame in shared if frame in choices[name]]):
            sizes = [next(iter(choices[one])) for one in (first, name)]
            raise CropError(
                f"row {row}: column {first!r} measures {sizes[0]} and column {name!r} {sizes[1]}, "
                "so one crop cannot fit both; give the crop those that belong together as columns="
            )
    if 0 in shared[0]:
        raise CropError(f"column {first!r}, row {row} measures {shared[0]}, so has nothing to crop")
    return shared[0]


def _check_counts(row: int, counts: Mapping[str, int]) -> None:
    if len({*counts.values()}) > 1:
        raise CropError(f"row {row}: the instances= columns differ in length: {counts}")


def _keep_objects(values: dict[str, Any], row: int, names: list[str], is_kept: Any) -> Array:
    """Filters the named columns in place by a mask over objects, and returns the numbers kept.

    A mask of None keeps them all.
    """
    counts = {}
    for name in names:
        if isinstance(value := values[name], list) or getattr(value, "shape", None):
            counts[name] = len(value)
        elif value is not None:
            raise CropError(f"instances= names {name!r}, but in row {row} that is not a list")
    _check_counts(row, counts)
    if is_kept is None:
        return np.arange(max(counts.values(), default=0))
    if not is_kept.all():
        for name in counts:
            value = values[name]
            values[name] = list(compress(value, is_kept)) if type(value) is list else value[is_kept]
    return np.flatnonzero(is_kept)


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

"""Applies a crop: draws each row's window, turns it into parts to read, and moves the rest."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from chunkwell.errors import CorruptionError, CropError, UsageError
from chunkwell.read.batch import Forms
from chunkwell.read.plan import Plan, plan_rows
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.crop_columns import POINTS, cropped_columns, first_axes
from chunkwell.stream.crops import Crop, draws_of, size_of, window_of
from chunkwell.util.geometry import crop_boxes, crop_events, crop_keypoints
from chunkwell.util.permutation import derive_key, uniform
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.casting import as_array, cast, dtype_named
from chunkwell_encoders.format.parts import Cropped, Window
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

ADDED = ("crop_origin", "crop_shape", "crop_flipped")
_PROBED_ROWS = 64

Placed = tuple[Window | None, dict[str, Cropped]]
"""A row's window, and the part of each of its grids. None where it has nothing to crop."""


class Cropper:
    def __init__(
        self, crop: Crop, table: Table, names: Sequence[str], forms: Forms, is_strict: bool
    ) -> None:
        """`is_strict`: whether to raise now for a mismatch in the first rows."""
        if not isinstance(crop, Crop):
            raise UsageError(f"crop= takes one such as cw.crops.Center(224), found {crop!r:.80}")
        if taken := [name for name in ADDED if name in names]:
            raise UsageError(f"a crop adds {taken[0]!r}, but there is a column of that name")
        self._crop, self._size = crop, size_of(crop)
        self.kinds = cropped_columns(crop, table, names)
        self._spatial = {name: traits_of(kind).spatial for name, kind in self.kinds.items()}
        self.grids = [name for name, spatial in self._spatial.items() if spatial not in POINTS]
        self.measured = [name for name in self.kinds if name in self.grids or self._sensor(name)]
        """The columns whose shapes a window is drawn from."""
        self._instances = list(crop.instances)
        self._as_pil = [name for name in self.kinds if forms.get(name) == "pil"]
        if raw := [name for name in (*self.kinds, *self._instances) if forms.get(name) == "raw"]:
            raise UsageError(f'column {raw[0]!r} cannot be both cropped and read as "bytes"')
        self._decider = self._find_decider(table.schema)
        fills = crop.fill or {}
        known_columns(fills, {name: self.kinds[name] for name in self.grids})
        self._fills = {name: _fill(name, self.kinds[name], fills[name]) for name in fills}
        self.stacked, self.listed = set[str](), set(self._instances)
        """The columns that the crop makes one array of a batch, and those that it makes lists."""
        self._in_colour: set[str] = set()
        self._probe(table, is_strict)

    def _sensor(self, name: str) -> Shape | None:
        sensor = traits_of(self.kinds[name]).sensor_size
        return sensor and (sensor[1], sensor[0])

    def _find_decider(self, schema: Mapping[str, Column]) -> str | None:
        """The column that says which objects are left."""
        for name in self._instances:
            traits = traits_of(schema[name])
            is_list = traits.codec.gives_arrays and traits.codec.fixed_shape != ()
            if not (is_list or traits.export == "json") or traits.spatial in ("image", "events"):
                raise UsageError(
                    f"instances= names {name!r}, but {schema[name]!r} lists no objects"
                )
        for spatial in "boxes", "mask":
            for name in self._instances:
                if self._spatial.get(name) == spatial:
                    return name
        if self._instances:
            raise UsageError(f"instances= needs a Boxes or Mask column; found {self._instances}")
        return None

    def _probe(self, table: Table, is_strict: bool) -> None:
        """Settles what the schema leaves open by the first rows, so that batches are alike."""
        rows, names = np.arange(min(table.length, _PROBED_ROWS)), [*self.measured, *self._instances]
        shapes: dict[str, list[Shape | None]] = {name: [] for name in names}
        with suppress(CorruptionError):  # It is reported with its row, in turn.
            shapes = {name: one.shapes() for name, one in plan_rows(table, rows, names).items()}
        for row in range(len(shapes[names[0]]) if is_strict else 0):
            self._place(row, {name: shapes[name][row] for name in self.measured}, [0.0] * 64)
            counts = {name: shapes[name][row] for name in self._instances}
            _check_counts(row, {name: shape[0] for name, shape in counts.items() if shape})
        for name in self.grids:
            found, spatial = [shape for shape in shapes[name] if shape], self._spatial[name]
            if spatial == "image" and any(shape[2:] == (3,) for shape in found):
                self._in_colour.add(name)
            is_map = bool(found) and all(len(shape) == len(self._size) for shape in found)
            is_fixed = spatial in ("image", "array") or (spatial, len(self._size)) == ("video", 3)
            if (is_fixed or is_map) and name not in (*self._instances, *self._as_pil):
                self.stacked.add(name)

    def place(
        self, plan: Plan, seed: int, rows: Array, epoch: int, positions: Array
    ) -> list[Placed]:
        """`plan` has at least the `measured` columns."""
        count, shapes = draws_of(self._crop), {name: plan[name].shapes() for name in self.measured}
        draws = uniform(
            derive_key("crop", seed, epoch), positions[:, None] * count + np.arange(count)
        )
        return [
            self._place(row, {name: found[at] for name, found in shapes.items()}, own)
            for at, (row, own) in enumerate(zip(rows.tolist(), draws.tolist(), strict=True))
        ]

    def _place(self, row: int, shapes: Mapping[str, Shape | None], draws: list[float]) -> Placed:
        rank = len(self._size)
        choices: dict[str, dict[Shape, int]] = {}
        for name, shape in shapes.items():
            if shape is None:
                continue
            if sensor := self._sensor(name):
                choices[name] = {sensor: 0}
                continue
            axes = first_axes(self._spatial[name], shape, rank)
            choices[name] = {}
            for axis in axes:
                choices[name].setdefault(shape[axis : axis + rank], axis)
            if not axes or (name in self._instances and not axes[0]):
                lacks = "no axis of objects" if axes else f"fewer than the crop's {rank} axes"
                raise CropError(f"column {name!r}, row {row} has shape {shape}, with {lacks}")
        if not choices:
            return None, {}
        frame = _common_frame(row, choices)
        window = window_of(self._crop, frame, self._size, draws[: draws_of(self._crop)])
        parts = {}
        for name in self.grids:
            if shape := shapes[name]:
                axis = choices[name][frame]
                parts[name] = Cropped(window, axis, self._fills.get(name, 0))
                self._check_size(name, row, parts[name].result_shape(shape)[axis:])
        return window, parts

    def _check_size(self, name: str, row: int, shape: Shape) -> None:
        if math.prod(shape) > MAX_SAMPLE_BYTES:
            raise CropError(
                f"column {name!r}, row {row}: a crop of shape {shape} is more than the limit of "
                f"{MAX_SAMPLE_BYTES >> 30} GiB a read"
            )

    def finish(self, values: dict[str, Any], row: int, window: Window | None) -> None:
        """Changes a row whose grids were read as their parts."""
        is_left = None
        for name, spatial in self._spatial.items():
            if (value := values[name]) is None:
                continue
            traits = traits_of(self.kinds[name])
            if window is None:
                if len(value):
                    raise CropError(f"column {name!r}, row {row}: its picture is None")
            elif spatial == "boxes":
                values[name], has_area = crop_boxes(value, traits.box_format, window)
                is_left = has_area if name == self._decider else is_left
            elif spatial == "keypoints":
                values[name] = crop_keypoints(value, traits.flip_pairs, window)
            elif spatial == "events":
                if "y" not in value.dtype.names:
                    raise CropError(f"column {name!r}, row {row} has events with no y to crop")
                values[name] = crop_events(value, window)
            elif name == self._decider:
                is_left = value.any(tuple(range(1, value.ndim)))
            elif name in self._in_colour and value.shape[2:] in ((), (1,)):
                values[name] = np.dstack([value] * 3)
        for name in self._as_pil:
            values[name] = _as_pil(name, self.kinds[name], values[name], row)
        if self._instances:
            _keep_objects(values, row, self._instances, is_left)
        nowhere = (0,) * len(self._size)
        origin, shape, _, flipped = window or Window(nowhere, nowhere, nowhere)
        values.update(zip(ADDED, (np.array(origin), np.array(shape), flipped), strict=True))


def _common_frame(row: int, choices: Mapping[str, Collection[Shape]]) -> Shape:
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


def _keep_objects(values: dict[str, Any], row: int, names: list[str], is_left: Any) -> None:
    counts = {}
    for name in names:
        if isinstance(value := values[name], list) or getattr(value, "shape", None):
            counts[name] = len(value)
        elif value is not None:
            raise CropError(f"instances= names {name!r}, but in row {row} that is not a list")
    _check_counts(row, counts)
    if is_left is not None and not is_left.all():
        for name in counts:
            value = values[name]
            values[name] = list(compress(value, is_left)) if type(value) is list else value[is_left]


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

"""Places a crop on rows, from their shapes alone.

A row's frame is the spatial size that its cropped columns share, such as an image's (height,
width). A grid is a column of pixels.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import CropError
from chunkwell.read.column_plan import Plan
from chunkwell.stream.crop_base import Crop, draws_of, size_of, windows_of
from chunkwell.stream.crop_survey import Layout
from chunkwell.util.permutation import uniform
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import Crops, CropWindows
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES


class Placement(NamedTuple):
    """Where a crop lies in each of some rows."""

    windows: CropWindows
    """A row with nothing to crop has a window whose shape is all 0."""
    grids: Mapping[str, Crops]
    shares: Array
    """Each result's size over its frame's."""


class Placer:
    """Finds the frames of rows, and draws a crop's windows in them.

    Args:
        crop, grids, fills: the crop, and its grids' layouts and padding values.
        sensors: the (height, width) of each column of events.
        stacked: the grids whose crops must all have one shape.
        measured: the grids and the columns of events, in the order of the schema.
    """

    def __init__(
        self,
        crop: Crop,
        grids: Mapping[str, Layout],
        fills: Mapping[str, Any],
        sensors: Mapping[str, Shape],
        stacked: Collection[str],
        measured: list[str],
    ) -> None:
        self._crop, self._size, self.grids, self._fills = crop, size_of(crop), grids, fills
        self._sensors, self._stacked, self.measured = sensors, stacked, measured

    def place(self, plan: Plan, rows: Array, key: int, positions: Array) -> Placement:
        """Draws each row's window. `plan` must include the `measured` columns."""
        shapes = {name: plan[name].shapes() for name in self.measured}
        found, axes = self._frames(rows.tolist(), shapes)
        count, rank = draws_of(self._crop), len(self._size)
        frames = np.array([frame or (1,) * rank for frame in found], np.int64).reshape(-1, rank)
        draws = uniform(key, positions[:, None] * count + np.arange(count))
        windows = windows_of(self._crop, frames, draws)
        if None in found:
            is_absent = np.array([frame is None for frame in found])
            windows.origin[is_absent] = windows.shape[is_absent] = windows.flipped[is_absent] = 0
        grids = {name: Crops(windows, axes[name], self._fills.get(name, 0)) for name in self.grids}
        return Placement(windows, grids, math.prod(self._size) / frames.prod(1, float))

    def _frames(
        self, rows: list[int], shapes: Mapping[str, list[Any]]
    ) -> tuple[list[Any], dict[str, list[Any]]]:
        """Does as `frame` for each row. Rows that are laid out like the first need no call."""
        frames: list[Any] = [None] * len(rows)
        axes: dict[str, list[Any]] = {name: [None] * len(rows) for name in self.grids}
        firsts = {name: found[0] for name, found in shapes.items() if found}
        likeliest = {
            name: self.grids[name].first_axes(shape)[:1]
            for name, shape in firsts.items()
            if shape and name in self.grids
        }
        if rows and len(likeliest) == len(shapes) and all(likeliest.values()):
            with suppress(CropError):
                for name in likeliest:
                    self._possible_frames(name, rows[0], firsts[name])
                frames = self._frames_like_first(shapes, likeliest)
                axes = {name: axis * len(rows) for name, axis in likeliest.items()}
        for at in [at for at, frame in enumerate(frames) if frame is None or 0 in frame]:
            frames[at], own = self.frame(rows[at], {name: shapes[name][at] for name in shapes})
            for name in axes:
                axes[name][at] = own.get(name)
        return frames, axes

    def _frames_like_first(
        self, shapes: Mapping[str, list[Any]], axes: Mapping[str, list[int]]
    ) -> list[Any]:
        """Returns each row's frame if its grids have the first's ranks and channels, or None."""
        frames: list[Any] = []
        for name, found in shapes.items():
            rank, end = len(found[0]), (first := axes[name][0]) + len(self._size)
            rest = found[0][end:]
            own = [
                s[first:end] if s and len(s) == rank and s[end:] == rest else None for s in found
            ]
            frames = [a if a == b else None for a, b in zip(own, frames or own, strict=True)]
        return frames

    def frame(
        self, row: int, shapes: Mapping[str, Shape | None]
    ) -> tuple[Shape | None, dict[str, int]]:
        """Returns a row's frame, if it has one, and the frame's first axis in each grid."""
        choices: dict[str, dict[Shape, int]] = {}
        for name, shape in shapes.items():
            if shape is not None and (sensor := self._sensors.get(name)):
                choices[name] = {sensor: 0}
            elif shape is not None and not self.grids[name].holds_no_objects(shape):
                choices[name] = self._possible_frames(name, row, shape)
        if not choices:
            return None, {}
        frame = _common_frame(row, choices)
        return frame, {name: choices[name][frame] for name in choices if name in self.grids}

    def _possible_frames(self, name: str, row: int, shape: Shape) -> dict[Shape, int]:
        """Returns each frame that a sample could have, the likeliest first, with its first axis."""
        layout, rank = self.grids[name], len(self._size)
        axes, problem = layout.first_axes(shape), ""
        if not axes:
            problem = f"with fewer than the crop's {rank} axes"
        elif name in self._crop.instances and not axes[0]:
            problem = "with no axis of objects"
        elif math.prod((*self._size, *shape[axes[0] + rank :])) > MAX_SAMPLE_BYTES:
            problem = f"whose crop is more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB a read"
        elif name in self._stacked and not layout.has_usual_channels(shape):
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


class CameraPlacers:
    """Gives each of several placers' frames its own window, from the same random numbers.

    Frames of one size therefore get one window. The `windows` of a placement are the first's.
    """

    def __init__(self, placers: Sequence[Placer]) -> None:
        self._placers = placers
        self.grids = {name: grid for one in placers for name, grid in one.grids.items()}
        self.measured = [name for one in placers for name in one.measured]

    def place(self, plan: Plan, rows: Array, key: int, positions: Array) -> Placement:
        each = [one.place(plan, rows, key, positions) for one in self._placers]
        grids = {name: crops for one in each for name, crops in one.grids.items()}
        return Placement(each[0].windows, grids, np.max([one.shares for one in each], 0))

    def frame(
        self, row: int, shapes: Mapping[str, Shape | None]
    ) -> tuple[Shape | None, dict[str, int]]:
        """Checks every frame of a row, and returns the first."""
        return [one.frame(row, {n: shapes[n] for n in one.measured}) for one in self._placers][0]  # noqa: RUF015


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

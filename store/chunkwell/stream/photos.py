"""Leaves the crops of plain JPEG files to a GPU, and crops the other pictures among them."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.stream.deferred import Joined, Joiner, Photos, StoredPhoto
from chunkwell.stream.memory import BatchMemory
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.jpeg import REVERSED, find_regions
from chunkwell_encoders.codecs.pixels import UINT8
from chunkwell_encoders.format.parts import Crops, CropWindows
from chunkwell_encoders.format.samples import Samples

_LEAST_SIDE, _MOST_SIDE = 32, 8192
_CPU_EVERY = 0


def crop_or_leave(
    codec: Any, run: Samples, shapes: Sequence[Any], views: list[Crops], first: int
) -> list[Any]:
    """Returns each view's column: a `StoredPhoto` for each file that a GPU takes, or its crop.

    The choice depends on the file alone, so a row has the same pixels however rows are grouped.
    """
    data, bounds = run.elements(np.uint8), run.bounds
    frames = np.array([shape[:2] if shape[2:] == (3,) else (0, 0) for shape in shapes])
    files = np.column_stack([bounds[:-1] + 1, bounds[1:], frames])
    orientations = data.take(bounds[:-1], mode="clip")
    files[orientations >= 5, 2:] = frames[orientations >= 5, ::-1]
    is_left = np.frombuffer(kernels.baseline_jpegs(run.data, files.tobytes()), bool)
    is_left = is_left & (orientations >= 1) & (orientations <= 8)
    is_left &= (frames.min(1) >= _LEAST_SIDE) & (frames.max(1) <= _MOST_SIDE)
    if _CPU_EVERY:
        is_left &= (first + np.arange(len(is_left))) % _CPU_EVERY != 0
    left, others = np.flatnonzero(is_left), np.flatnonzero(~is_left).tolist()
    columns: list[list[Any]] = [[] for _ in views]
    if len(left):
        stored = [data[start:end] for start, end in files[left, :2].tolist()]
        tables = _tables(frames[left], orientations[left], views, left)
        for column, view, table in zip(columns, views, tables, strict=True):
            column += map(StoredPhoto, stored, table, repeat((*view.windows.size, 3)))
    if others:
        samples = [run.data[bounds[at] : bounds[at + 1]] for at in others]
        own = [(_some(view, others), np.empty) for view in views]
        cropped = codec.crop_each(samples, [shapes[at] for at in others], own)
        for column, crops in zip(columns, cropped, strict=True):
            for at, crop in zip(others, crops, strict=True):
                column.insert(at, crop)
    return columns


def _some(crops: Crops, places: list[int]) -> Crops:
    origin, shape, size, flipped = crops.windows
    windows = CropWindows(origin[places], shape[places], size, flipped[places])
    return Crops(windows, [crops.axes[at] for at in places], crops.fill)


def _tables(frames: Array, orientations: Array, views: list[Crops], places: Array) -> list[Array]:
    """Returns the `numbers` of each view. A decoded region is turned upright by its steps."""
    found = find_regions(frames, orientations, views, places, shrinks=False)
    regions, is_turned = found.stored[:, 2:], orientations[:, None] >= 5
    sides, steps = regions[:, 2:], np.column_stack([regions[:, 3] * 3, np.full(len(regions), 3)])
    sides, steps = (np.where(is_turned, pair[:, ::-1], pair) for pair in (sides, steps))
    corners = (REVERSED[orientations] * (sides - 1) * steps).sum(1)
    steps = np.where(REVERSED[orientations], -steps, steps)
    tables = []
    for view, spans in zip(views, found.spans.astype(np.int64).swapaxes(0, 1), strict=True):
        origins, shapes, flipped = spans[:, ::2], spans[:, 1::2], view.windows.flipped[places]
        offsets = corners + (origins * steps).sum(1)
        parts = regions, offsets, steps, shapes, -origins, sides - origins, flipped
        tables.append(np.column_stack(parts))
    return tables


class JoinPhotos(Joiner):
    """Joins one view of a column that `crop_or_leave` made."""

    def __init__(self, column: str, fill: int) -> None:
        self._column, self._fill = column, fill

    def join(self, values: Any, path: str, memory: BatchMemory) -> Joined:
        is_left = np.array([type(value) is StoredPhoto for value in values], bool)
        if not is_left.any():
            unchanged: list[Any] = values
            return unchanged
        left, others = np.flatnonzero(is_left), np.flatnonzero(~is_left)
        photos, crops = ([values[at] for at in places.tolist()] for places in (left, others))
        shape = photos[0].shape
        for crop in crops:
            if (crop.shape, crop.dtype) != (shape, UINT8):
                raise UsageError(
                    f"{path!r} has 8-bit colour photos and a picture of {crop.dtype} {crop.shape} "
                    f'in one batch; import them with mode="RGB", or pass ragged=[{path!r}]'
                )
        cropped = memory.array((len(crops), *shape), UINT8)
        table = np.array([photo.numbers for photo in photos])
        return Photos(
            (len(values), *shape),
            UINT8,
            self._column,
            [photo.file for photo in photos],
            table[:, :4],
            np.column_stack([left, table[:, 4:]]),
            self._fill,
            np.stack(crops, out=cropped) if crops else cropped,
            others,
        )

"""The kinds of part that can be read from a sample."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

Picks: TypeAlias = range | Array
"""Indices on one axis: in range, ascending and without repeats."""


class Elements(NamedTuple):
    """Selected indices on a sample's first axis."""

    indices: Array | range
    """A range is in steps of 1. It stands for a slice, which may be too long to list."""

    def of(self, value: Array) -> Array:
        """Returns these elements, in memory of their own."""
        if type(indices := self.indices) is range:
            return value[indices.start : indices.stop].copy()
        return value[indices]


class TimeRange(NamedTuple):
    """The events or records with a time from `low` to `high`, inclusive."""

    low: int
    high: int
    origin: int = 0
    """The time that is subtracted from their times when they are read."""


class Region(NamedTuple):
    """Selected indices on each of a tiled sample's first axes."""

    picks: tuple[Picks, ...]


class CropWindow(NamedTuple):
    """A crop box (`origin` and `shape`) on some axes of a sample, and the `size` to resize it to.

    The box overlaps the sample, and may extend past its edges. A flip reverses the last axis of the
    result.
    """

    origin: Shape
    shape: Shape
    size: Shape
    flipped: bool = False

    def inside(self, frame: Shape) -> list[range]:
        """Returns the indices that the box covers on each axis of an array of shape `frame`."""
        return [
            range(max(origin, 0), min(origin + length, side))
            for origin, length, side in zip(self.origin, self.shape, frame, strict=False)
        ]

    def from_inside(self) -> "CropWindow":
        """Returns the same window, relative to an array of only the elements that it covers."""
        return self._replace(origin=tuple([min(origin, 0) for origin in self.origin]))

    def split_first_axis(self, length: int) -> tuple["CropWindow", Array]:
        """Returns the window to apply after selecting, and the first-axis indices to select.

        `length` is the size of the sample's first axis.
        """
        (inside,) = self.inside((length,))
        origin = min(self.origin[0], 0), *self.origin[1:]
        return self._replace(origin=origin), np.arange(inside.start, inside.stop)

    def sources(self, axis: int) -> Array:
        """Returns the input index under the centre of each output element, before any flip."""
        size = self.size[axis]
        return self.origin[axis] + np.arange(1, 2 * size, 2) * self.shape[axis] // (2 * size)


class Cropped(NamedTuple):
    """A crop of a sample."""

    window: CropWindow
    axis: int = 0
    """The axis of the sample that the window's first axis applies to."""
    fill: Any = 0
    """The value beyond the sample's edges."""
    indices: Array | None = None
    """Indices on the sample's first axis, which are selected before the window is applied."""

    def result_shape(self, shape: Shape) -> Shape:
        shape = shape if self.indices is None else (len(self.indices), *shape[1:])
        size = self.window.size
        return *shape[: self.axis], *size, *shape[self.axis + len(size) :]


class CropWindows(NamedTuple):
    """Many `CropWindow`s of one size. Each array has an entry for each window."""

    origin: Array
    shape: Array
    size: Shape
    flipped: Array

    @classmethod
    def of(cls, window: CropWindow, count: int = 1) -> "CropWindows":
        origin, shape = np.array([[window.origin] * count, [window.shape] * count])
        return cls(origin, shape, window.size, np.full(count, window.flipped))

    def each(self) -> list[CropWindow]:
        origins, shapes = (map(tuple, values.tolist()) for values in self[:2])
        return list(map(CropWindow, origins, shapes, repeat(self.size), self.flipped.tolist()))

    def repeat(self, counts: Sequence[int]) -> "CropWindows":
        origin, shape = self.origin.repeat(counts, 0), self.shape.repeat(counts, 0)
        return CropWindows(origin, shape, self.size, self.flipped.repeat(counts))


class Crops(NamedTuple):
    """A crop for each of some samples."""

    windows: CropWindows
    axes: Sequence[int | None]
    """For each sample, its `Cropped.axis`, or None if it is to be left as it is."""
    fill: Any

    def each(self) -> list[Cropped | None]:
        pairs = zip(self.windows.each(), self.axes, strict=True)
        return [None if axis is None else Cropped(one, axis, self.fill) for one, axis in pairs]


class IndexOf(NamedTuple):
    """The index at the start of a video or sound sample of `size` bytes."""

    size: int


class FileBytes(NamedTuple):
    """A range of bytes of a video or sound file, returned without decoding."""


class Playback(NamedTuple):
    """Selected frames of a video file or samples of a sound file, with the file's index."""

    index: Any
    picks: Picks
    origin: int = 0
    """The time in the file, in microseconds, that counts as 0."""
    crop: Cropped | None = None
    interval: range | None = None
    """The times in the file that a window covers, or None if this is not of a window."""


Part: TypeAlias = Elements | TimeRange | Region | Cropped | IndexOf | FileBytes | Playback


class Excerpt(NamedTuple):
    """The bytes to read for a part of a sample. Concatenated, they decode as a smaller sample."""

    spans: Array
    """The start and end offset of each range of bytes, within the sample."""
    shape: Shape
    part: Part | None
    """The part to take from that smaller sample, or None for all of it."""

    @property
    def size(self) -> int:
        return sum([end - start for start, end in self.spans.tolist()])

    @property
    def elements(self) -> int:
        """The approximate number of elements in the decoded part."""
        shape = self.shape
        if isinstance(crop := getattr(self.part, "crop", self.part), Cropped):
            shape = crop.result_shape(shape)
        elif isinstance(self.part, IndexOf | FileBytes):
            return 0
        elif isinstance(self.part, Region):
            shape = *map(len, self.part.picks), *self.shape[len(self.part.picks) :]
        return min(math.prod(shape), MAX_SAMPLE_BYTES)


def paste_box(tile: Array, box: Sequence[Sequence[int]], out: Array) -> None:
    """Copies part of a tile into the region `out`. `box` is one item of `Pieces.boxes`."""
    source = [slice(start, start + count * step, step) for _, start, step, count, _ in box]
    out[tuple(slice(at, at + count) for _, _, _, count, at in box)] = tile[tuple(source)]

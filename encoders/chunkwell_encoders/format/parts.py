"""Parts of samples, and the bytes that hold them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

Picks: TypeAlias = range | Array
"""Indices on one axis: in range, ascending and without repeats."""


class Elements(NamedTuple):
    """Picks on a sample's first axis."""

    indices: Array


class TimeRange(NamedTuple):
    """The events with a time from `low` to `high`, inclusive."""

    low: int
    high: int


class Region(NamedTuple):
    """Picks on each of a tiled sample's first axes."""

    picks: tuple[Picks, ...]


class Window(NamedTuple):
    """A box on some axes of a sample, and the size that it is brought to.

    It overlaps the sample, and may reach past it. A flip reverses the last axis of the result.
    """

    origin: Shape
    shape: Shape
    size: Shape
    flipped: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it neither resizes nor flips."""
        return self.shape == self.size and not self.flipped

    def inside(self, frame: Shape) -> list[range]:
        """What it covers of axes of these sizes."""
        return [
            range(max(origin, 0), min(origin + length, side))
            for origin, length, side in zip(self.origin, self.shape, frame, strict=False)
        ]

    def from_inside(self) -> "Window":
        """The same window on an array that holds only what it covers."""
        return self._replace(origin=tuple([min(origin, 0) for origin in self.origin]))

    def sources(self, axis: int) -> Array:
        """The index under the middle of each output, before any flip."""
        size = self.size[axis]
        return self.origin[axis] + np.arange(1, 2 * size, 2) * self.shape[axis] // (2 * size)


class Cropped(NamedTuple):
    """A window of a sample."""

    window: Window
    axis: int = 0
    """The sample's axis that is the window's first."""
    fill: Any = 0
    """The value beyond the sample's edges."""
    indices: Array | None = None
    """Picks on the sample's first axis, which are taken before the window."""

    def result_shape(self, shape: Shape) -> Shape:
        shape = shape if self.indices is None else (len(self.indices), *shape[1:])
        size = self.window.size
        return *shape[: self.axis], *size, *shape[self.axis + len(size) :]


Part: TypeAlias = Elements | TimeRange | Region | Cropped


class Excerpt(NamedTuple):
    """Some of the stretches between a sample's cuts. Joined, they decode as a smaller sample."""

    spans: Array
    """The start and end of each run of those stretches in the sample's bytes."""
    shape: Shape
    part: Part | None
    """What is wanted of that smaller sample. None is all of it."""

    @property
    def size(self) -> int:
        return sum([end - start for start, end in self.spans.tolist()])

    @property
    def elements(self) -> int:
        """About how many the decoded part has."""
        shape = self.shape
        if isinstance(self.part, Cropped):
            shape = self.part.result_shape(shape)
        elif isinstance(self.part, Region):
            shape = *map(len, self.part.picks), *self.shape[len(self.part.picks) :]
        return min(math.prod(shape), MAX_SAMPLE_BYTES)


def excerpt_for(part: Part | None, cuts: bytes, size: int, shape: Shape) -> Excerpt:
    """`cuts` are as `Footer.cuts` gives them, for a sample of `size` bytes.

    Where nothing is wanted it has the first stretch, which tells the dtype of an empty result.
    """
    if cuts and isinstance(part, Cropped) and part.axis == 0:
        window, inside = part.window, part.window.inside(shape)[0]
        window = window._replace(origin=(min(window.origin[0], 0), *window.origin[1:]))
        part = part._replace(window=window, indices=np.arange(inside.start, inside.stop))
    indices = part.indices if isinstance(part, Elements | Cropped) else None
    if not cuts or (indices is None and not isinstance(part, TimeRange)):
        return Excerpt(np.array([[0, size]]), shape, part)
    offsets, firsts, lows, highs = np.frombuffer(cuts, np.int64).reshape(4, -1)
    offsets, firsts = np.append(offsets, size), np.append(firsts, shape[0])
    lengths = firsts[1:] - firsts[:-1]
    if offsets[0] or firsts[0] or lengths.min() <= 0 or (offsets[1:] <= offsets[:-1]).any():
        raise Damaged("the cuts of a sample are out of order")
    if isinstance(part, TimeRange):
        chosen = np.flatnonzero((lows <= part.high) & (highs >= part.low))
    else:
        assert indices is not None and isinstance(part, Elements | Cropped)
        owners = firsts.searchsorted(indices, "right") - 1
        chosen, places = np.unique(owners, return_inverse=True)
        starts = lengths[chosen].cumsum() - lengths[chosen]
        part = part._replace(indices=starts[places] + indices - firsts[owners])
    chosen = chosen if len(chosen) else np.zeros(1, np.int64)
    apart = chosen[1:] != chosen[:-1] + 1
    edges = chosen[np.append(True, apart)], chosen[np.append(apart, True)] + 1
    return Excerpt(offsets[np.stack(edges, 1)], (int(lengths[chosen].sum()), *shape[1:]), part)


def paste_box(tile: Array, box: Sequence[Sequence[int]], out: Array) -> None:
    """Copies part of a tile into a region. `box` is one of `Pieces.boxes`."""
    source = [slice(start, start + count * step, step) for _, start, step, count, _ in box]
    out[tuple(slice(at, at + count) for _, _, _, count, at in box)] = tile[tuple(source)]

"""Flattens a row's masks into one map of colours, at the size of the picture under them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chunkwell.display.annotations import Classes
from chunkwell.display.layouts import Layout
from chunkwell.display.rows import Row
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import Cropped, CropWindow

COLOURS = 120
"""The size of the palette. Each colour takes two values of a uint8: its inside and its edge."""
VOID = 255
"""The class that marks unlabelled pixels in the class map of a whole picture."""
_ELEMENTS_AT_ONCE = 1 << 25


class FlatMask(NamedTuple):
    """A mask as one number per pixel: 0 for background, else a class or an instance from 1."""

    numbers: Array
    instances: int | None = None
    """The number of instances, or None for a class map."""

    def colours(self, classes: Classes | None) -> Array:
        """Returns uint8 palette indices: 0 for background, else 2 * colour + 1, or + 2 on edges."""
        numbers = self.numbers
        if classes:
            colours = np.array([0, *(one % COLOURS for one in classes.ids)], np.uint8)[numbers]
        else:
            colours = (numbers % COLOURS).astype(np.uint8)
        is_edge = np.zeros(numbers.shape, bool)
        for edges, values in (is_edge, numbers), (is_edge.T, numbers.T):
            differs = values[1:] != values[:-1]
            edges[1:] |= differs
            edges[:-1] |= differs
        result: Array = (2 * colours + 1 + is_edge) * (numbers != 0)
        return result

    def corners(self) -> Iterator[tuple[int, int, int]]:
        """Yields each visible instance's index, and the row and column of its first pixel."""
        found, firsts = np.unique(self.numbers, return_index=True)
        for number, first in zip(found.tolist(), firsts.tolist(), strict=True):
            if number:
                yield number - 1, *divmod(first, self.numbers.shape[1])


def flatten_mask(row: Row, name: str, window: CropWindow) -> FlatMask:
    """Flattens a mask whose last two axes are the picture's, without making it at full size."""
    shape = row.shape(name) or ()
    if len(shape) == 2:
        return _class_map(row.part(name, Cropped(window)), window.shape == shape)
    read = window.shape if traits_of(row.schema[name]).tile_kind else window.size
    step = max(_ELEMENTS_AT_ONCE // math.prod((*shape[1:-2], *read)), 1)
    groups = (np.arange(first, min(first + step, shape[0])) for first in range(0, shape[0], step))
    stacks: Iterator[Array] = (
        row.part(name, Cropped(window, len(shape) - 2, 0, some)) for some in groups
    )
    # A single plane with values above 1 is a class map, and not one instance.
    if shape[:-2] == (1,) and getattr(row.schema[name], "dtype", None) != "bool":
        if (only := next(stacks)[0]).max() > 1:
            return _class_map(only, window.shape == shape[1:])
        stacks = iter([only[None]])
    return _instance_map((plane for stack in stacks for plane in _planes(stack)), window.size)


def flatten_mask_slices(
    row: Row, name: str, layout: Layout, index: Sequence[slice], size: Shape
) -> list[FlatMask] | None:
    """Flattens the mask for each frame or slice that `index` takes from a video or volume.

    Returns None if the mask's axes do not match those of `layout`.
    """
    shape, depth = row.shape(name) or (), layout.depth
    axes = [axis for axis in range(len(layout.shape)) if axis != layout.channels]
    # Each pattern is one way to match the mask's axes with the picture's. None stands for an axis
    # of instances, and a volume may have a first or last axis that its mask lacks.
    patterns: list[Sequence[int | None]] = [axes, [None, *axes], axes[1:], axes[:-1]]
    patterns += [[axes[0], None, *axes[1:]]]
    for pattern in patterns if depth is not None else ():
        sides = [None if axis is None else layout.shape[axis] for axis in pattern]
        fits = len(sides) == len(shape) and all(map(_side_matches, sides, shape))
        if not (fits and {depth, *layout.plane} <= set(pattern)):
            continue
        taken = [
            slice(0, n) if a is None else index[a] for a, n in zip(pattern, shape, strict=True)
        ]
        lengths = [one.stop - one.start for one in taken]
        sizes = dict(zip(layout.plane, size, strict=True))
        scaled = [
            n if a is None else sizes.get(a, n) for a, n in zip(pattern, lengths, strict=True)
        ]
        window = CropWindow(tuple(one.start for one in taken), tuple(lengths), tuple(scaled))
        found = row.part(name, Cropped(window))
        found = np.moveaxis(found, [pattern.index(a) for a in (depth, *layout.plane)], [0, -2, -1])
        if None in pattern:
            return [_instance_map(iter(_planes(one)), size) for one in found]
        return [_class_map(one.reshape(size), False) for one in found]
    return None


def _side_matches(wanted: int | None, side: int) -> bool:
    return wanted in (None, side)


def _planes(stack: Array) -> Array:
    return stack.reshape(math.prod(stack.shape[:-2]), *stack.shape[-2:])


def _class_map(classes: Array, is_whole: bool) -> FlatMask:
    """Treats void as background, unless the mask holds only 0 and 255 and is therefore binary.

    A slice or a region cannot show which it is, so there 255 is a class like any other.
    """
    numbers = classes.astype(np.int64)
    if is_whole and (is_void := numbers == VOID).any() and numbers[~is_void].any():
        numbers[is_void] = 0
    return FlatMask(numbers)


def _instance_map(planes: Iterator[Array], size: Shape) -> FlatMask:
    """Flattens one plane per instance. Where instances overlap, the smaller one is on top."""
    numbers, areas = np.zeros(math.prod(size), np.int32), np.full(math.prod(size), 1 << 62)
    count = 0
    for count, plane in enumerate(planes, 1):
        pixels = np.flatnonzero(plane)
        shown = pixels[areas[pixels] >= len(pixels)]
        numbers[shown], areas[shown] = count, len(pixels)
    return FlatMask(numbers.reshape(size), count)

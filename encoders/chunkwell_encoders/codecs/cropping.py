"""Crops arrays that are already decoded."""

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.resizing import Span, resized
from chunkwell_encoders.format.parts import Cropped


def crop_nearest(array: Array, part: Cropped) -> Array:
    """Crops with nearest-neighbour resizing, which invents no values.

    The result is writable, and is never a view of a larger array.
    """
    window, shape, cropped = part.window, array.shape, array
    for number, (origin, length, size) in enumerate(zip(*window[:3], strict=True)):
        axis = part.axis + number
        if length == size and 0 <= origin <= shape[axis] - size:
            cropped = cropped[(*[slice(None)] * axis, slice(origin, origin + size))]
        else:
            cropped = cropped.take(window.sources(number), axis, mode="clip")
    is_own = cropped.flags.writeable and (cropped.base is None or cropped.size == array.size)
    cropped = cropped if is_own else cropped.copy()
    fill_outside(cropped, shape, part)
    return mirrored(cropped, part.axis + len(window.size) - 1) if window.flipped else cropped


def fill_outside(cropped: Array, shape: Shape, part: Cropped, is_flipped: bool = False) -> None:
    """Sets the elements of `cropped` that lie outside a sample of this `shape` to `part.fill`."""
    window = part.window
    for number, inside in enumerate(window.inside(shape[part.axis :])):
        if len(inside) < window.shape[number]:
            sources = window.sources(number)
            beyond = (sources < inside.start) | (sources >= inside.stop)
            step = -1 if is_flipped and number == len(window.size) - 1 else 1
            cropped.swapaxes(0, part.axis + number)[beyond[::step]] = part.fill


def crop_bilinear(array: Array, part: Cropped, has_alpha: bool = False) -> Array:
    """Crops with bilinear resizing. Only a window of two axes may resize; other axes are kept."""
    window, outer = part.window, array.shape[: part.axis]
    if window.shape == window.size:
        return crop_nearest(array, part)
    rows, columns = window.inside(array.shape[part.axis :])
    spans = list(map(Span, *window.from_inside()[:2]))
    result = np.empty((*outer, *window.size, *array.shape[part.axis + 2 :]), array.dtype)
    for place in np.ndindex(outer):
        pixels = array[place][rows.start : rows.stop, columns.start : columns.stop]
        result[place] = resized(pixels, spans, window.size, part.fill, has_alpha)
    return mirrored(result, part.axis + 1) if window.flipped else result


def mirrored(array: Array, axis: int) -> Array:
    return contiguous(np.flip(array, axis))


def contiguous(pixels: Array) -> Array:
    """Returns a copy in C order. NumPy is several times faster if it copies a channel at a time."""
    if pixels.ndim < 3 or pixels.shape[-1] > 4:
        return pixels.copy()
    result = np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[-1]):
        result[..., channel] = pixels[..., channel]
    return result

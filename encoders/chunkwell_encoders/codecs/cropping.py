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
    if window.shape == window.size:
        cropped = _cut_out(array, part)
    else:
        for number in range(len(window.size)):
            cropped = cropped.take(window.sources(number), part.axis + number, mode="clip")
        fill_outside(cropped, shape, part)
    return mirrored(cropped, part.axis + len(window.size) - 1) if window.flipped else cropped


def _cut_out(array: Array, part: Cropped) -> Array:
    """Applies a window that does not resize, but not its flip."""
    source, target = [slice(None)] * part.axis, [slice(None)] * part.axis
    covered = part.window.inside(array.shape[part.axis :])
    for inside, origin in zip(covered, part.window.origin, strict=True):
        source.append(slice(inside.start, inside.stop))
        target.append(slice(inside.start - origin, inside.stop - origin))
    found, shape = array[tuple(source)], part._replace(indices=None).result_shape(array.shape)
    if found.shape == shape:
        return found if found.flags.writeable and found.size == array.size else found.copy()
    padded = np.full(shape, part.fill, array.dtype)
    padded[tuple(target)] = found
    return padded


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
    copy_pixels(pixels, result := np.empty(pixels.shape, pixels.dtype))
    return result


def copy_pixels(pixels: Array, out: Array) -> None:
    """Copies an array. Where its lines are not dense, a channel at a time is far faster."""
    size = pixels.itemsize * pixels.shape[-1]
    if pixels.ndim < 3 or pixels.shape[-1] > 4 or pixels.strides[-2] == size == out.strides[-2]:
        out[...] = pixels
    else:
        # Unlike an assignment, a ufunc can be told which axis to loop over first.
        bits = f"u{pixels.itemsize}" if pixels.itemsize <= 8 else pixels.dtype
        source, target = pixels.view(bits).swapaxes(-1, -2), out.view(bits).swapaxes(-1, -2)
        np.positive(source, target, order="C")

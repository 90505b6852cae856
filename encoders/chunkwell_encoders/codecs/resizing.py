"""Resizes pixels bilinearly and with antialiasing, as Pillow does, using cykooz.resizer."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.forks import delaying_forks

_PIXEL_TYPES = {"B": "U8", "H": "U16", "f": "F32"}
_MAX_CHANNELS = 4


class Span(NamedTuple):
    """An interval of an axis, in pixels. It may extend past either end of the axis."""

    start: float
    length: float


@cache
def _library() -> Any:
    with delaying_forks:
        import cykooz_resizer  # It loads Pillow, which is slow to import.

    return cykooz_resizer


def resized(pixels: Array, spans: Sequence[Span], size: Shape, fill: Any, has_alpha: bool) -> Array:
    """Resizes the box that `spans` give on the first two axes to `size`, padding it with `fill`."""
    flat = pixels.reshape(*pixels.shape[:2], math.prod(pixels.shape[2:]))
    sides = flat.shape[:2]
    if all(0 <= start <= side - length for (start, length), side in zip(spans, sides, strict=True)):
        return _resized_inside(flat, spans, size, has_alpha).reshape(*size, *pixels.shape[2:])
    # Pad with only a narrow border of `fill`. For a thin picture, the whole box could be huge.
    outputs, paddings, inner = zip(*map(_padding_for_axis, spans, size, sides), strict=True)
    padded_sides = [side + sum(padding) for side, padding in zip(sides, paddings, strict=True)]
    canvas = np.full((*padded_sides, flat.shape[2]), fill, flat.dtype)
    canvas[paddings[0][0] :, paddings[1][0] :][: sides[0], : sides[1]] = flat
    result = np.full((*size, flat.shape[2]), fill, flat.dtype)
    result[outputs] = _resized_inside(canvas, inner, result[outputs].shape[:2], has_alpha)
    return result.reshape(*size, *pixels.shape[2:])


def _padding_for_axis(span: Span, size: int, side: int) -> tuple[slice, tuple[int, int], Span]:
    """Works out the padding for one axis, of `side` pixels, whose `span` is resized to `size`.

    Returns the outputs that real pixels affect, the padding that they need before and after the
    pixels, and the span of those outputs on the padded axis.
    """
    step = span.length / size
    reach = max(step, 1)
    first = max(math.floor((-reach - span.start) / step), 0)
    end = min(math.ceil((side + reach - span.start) / step), size)
    start, stop = span.start + first * step, span.start + end * step
    before, after = max(-math.floor(start), 0), max(math.ceil(stop) - side, 0)
    return slice(first, end), (before, after), Span(start + before, stop - start)


def _resized_inside(pixels: Array, spans: Sequence[Span], size: Shape, has_alpha: bool) -> Array:
    """Resizes a box that lies wholly inside an (H, W, C) array."""
    height, width, channels = pixels.shape
    if pixels.dtype.char not in _PIXEL_TYPES:
        floats = _resized_inside(pixels.astype(np.float32), spans, size, has_alpha)
        return _rounded(floats, pixels.dtype)
    if not 0 < channels <= _MAX_CHANNELS:
        result = np.empty((*size, channels), pixels.dtype)
        for first in range(0, channels, _MAX_CHANNELS):
            some = np.s_[..., first : first + _MAX_CHANNELS]
            result[some] = _resized_inside(pixels[some], spans, size, False)
        return result
    library, (rows, columns) = _library(), spans
    pixel_type = library.PixelType[
        _PIXEL_TYPES[pixels.dtype.char] + (f"x{channels}" if channels > 1 else "")
    ]
    options = library.ResizeOptions(library.ResizeAlg.convolution(library.FilterType.bilinear))
    options.use_alpha = has_alpha
    if (rows, columns) != ((0, height), (0, width)):
        # The library refuses a box that rounding has made slightly too long.
        lengths = min(columns.length, width - columns.start), min(rows.length, height - rows.start)
        options.crop_box = library.CropBox(columns.start, rows.start, *(n - 1e-9 for n in lengths))
    target = library.ImageData(size[1], size[0], pixel_type)
    source = library.ImageData(width, height, pixel_type, pixels.tobytes())
    library.Resizer().resize(source, target, options)
    return np.ndarray((*size, channels), pixels.dtype, bytearray(target.get_buffer()))


def _rounded(floats: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":  # As float32, the largest 32-bit or 64-bit integer is out of range.
        limits = np.iinfo(dtype)
        floats = np.rint(floats, dtype=np.float64).clip(
            limits.min, math.nextafter(limits.max + 1, 0)
        )
    return floats >= 0.5 if dtype.kind == "b" else floats.astype(dtype)

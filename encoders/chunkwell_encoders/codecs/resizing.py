"""Resizes pixels bilinearly and with antialiasing, as Pillow does, using cykooz.resizer."""

import math
from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.forks import delaying_forks, imported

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
    if pixels.dtype == np.uint8 and channels in (1, 4) and not has_alpha:
        resizer = ByteResizer(size, channels)
        return resizer.resize(np.ascontiguousarray(pixels), *spans[0], *spans[1])
    library, (rows, columns) = _library(), spans
    pixel_type = library.PixelType[
        _PIXEL_TYPES[pixels.dtype.char] + (f"x{channels}" if channels > 1 else "")
    ]
    options = library.ResizeOptions(_bilinear(), has_alpha)
    if box := _box(height, width, *rows, *columns):
        options.crop_box = library.CropBox(*box)
    target = library.ImageData(size[1], size[0], pixel_type)
    source = library.ImageData(width, height, pixel_type, pixels.tobytes())
    library.Resizer().resize(source, target, options)
    return np.ndarray((*size, channels), pixels.dtype, bytearray(target.get_buffer()))


def _bilinear() -> Any:
    return _library().ResizeAlg.convolution(_library().FilterType.bilinear)


def _box(
    rows: int, columns: int, top: float, height: float, left: float, width: float
) -> tuple[float, ...] | None:
    """Returns a box as the library takes it, or None if it is the whole picture."""
    if (top, height, left, width) == (0, rows, 0, columns):
        return None
    # The library refuses a box that rounding has made slightly too long.
    return left, top, min(width, columns - left) - 1e-9, min(height, rows - top) - 1e-9


@cache
def _byte_options() -> Any:
    return _library().ResizeOptions(_bilinear(), False).rust_options


class ByteResizer:
    """Resizes uint8 pictures of 1 or 4 channels, with no copy. It is for one thread.

    The library copies buffers in and out while it holds the GIL, but it works on Pillow's images in
    place. So arrays are mapped as those, a level below the checks of both packages.
    """

    def __init__(self, size: Shape, channels: int) -> None:
        compiled, self._map = _library().rust_lib, imported("PIL.Image").core.map_buffer
        self._wrap, self._resize = compiled.PilImageWrapper, compiled.RustResizer().resize_pil
        self._mode, self._options = "L" if channels == 1 else "CMYK", _byte_options()
        self._result = np.empty((*size, channels), np.uint8)
        self._target = self._as_image(self._result)

    def _as_image(self, pixels: Array) -> Any:
        mode, size = self._mode, pixels.shape[1::-1]
        image = self._map(pixels, size, "raw", 0, (mode, 0, 1))
        # The wrapper keeps this object, and so the image and its array, alive.
        getim = partial(getattr, image, "ptr")
        return self._wrap(SimpleNamespace(mode=mode, size=size, load=tuple, getim=getim))

    def resize(self, pixels: Array, top: float, height: float, left: float, width: float) -> Array:
        """Resizes a box inside a C-ordered array. The next call overwrites the result."""
        box = _box(pixels.shape[0], pixels.shape[1], top, height, left, width)
        options = self._options.set_crop_box(*box) if box else self._options
        self._resize(self._as_image(pixels), self._target, options)
        return self._result


def _rounded(floats: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind in "iu":  # As float32, the largest 32-bit or 64-bit integer is out of range.
        limits = np.iinfo(dtype)
        floats = np.rint(floats, dtype=np.float64).clip(
            limits.min, math.nextafter(limits.max + 1, 0)
        )
    return floats >= 0.5 if dtype.kind == "b" else floats.astype(dtype)

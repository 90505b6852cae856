"""Crops JPEG files, decoding each one once and only as far as its crops need."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.cropping import copy_pixels, crop_nearest
from chunkwell_encoders.codecs.resizing import ByteResizer, Span, resized
from chunkwell_encoders.format.parts import Cropped, Crops, CropWindow
from chunkwell_encoders.kernels import linking, reference
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

# libjpeg can decode at 1/2, 1/4 or 1/8 scale. A scale is used only if it leaves this many pixels
# for each output pixel, on each axis. A crop that extends past the image needs more, because the
# last pixels of a scaled image reach beyond its true edge.
_PIXELS_KEPT, _PIXELS_KEPT_BESIDE_PADDING = 2, 3
_SHRINKS, _LEAST_SHRUNK_SIDE = np.array([1, 2, 4, 8]), 8
_STARTS = {bytes([orientation]) + pixels.JPEG_START for orientation in range(1, 9)}
_REVERSED = np.array([pixels.reversed_axes(orientation) for orientation in range(9)])

if not kernels.WHY_REFERENCE:
    linking.link_jpeg()


def photos_among(samples: Sequence[Any], shapes: Sequence[Shape | None]) -> list[int]:
    """Returns the places of the image samples that `crop_photos` takes."""
    return [
        at
        for at, shape in enumerate(shapes)
        if shape
        and len(shape) > 1
        and shape[2:] in ((), (1,), (3,))
        and shape[0] * shape[1] <= MAX_IMAGE_PIXELS
        and bytes(samples[at][:4]) in _STARTS
    ]


class _Regions(NamedTuple):
    """What to decode of each file, and where the views' windows lie in that."""

    shrinks: Array
    stored: Array
    """For each file, as it is stored: its size, and the region's corner and size once shrunk."""
    spans: Array
    """For each file and view: the top, height, left and width within the upright region."""
    is_inside: Array
    is_resized: Array


def _regions(frames: Array, orientations: Array, views: Sequence[Crops], places: Array) -> _Regions:
    """Finds one region of each file that covers all its windows. `frames` are upright sizes."""
    origins = np.stack([view.windows.origin[places] for view in views], 1)
    shapes = np.stack([view.windows.shape[places] for view in views], 1)
    sizes = np.array([view.windows.size for view in views])
    lows, highs = np.maximum(origins, 0), np.minimum(origins + shapes, frames[:, None])
    is_inside = (highs - lows == shapes).all(2)
    kept = np.where(is_inside, _PIXELS_KEPT, _PIXELS_KEPT_BESIDE_PADDING)[..., None]
    most = np.minimum(shapes / (sizes * kept), frames[:, None] / _LEAST_SHRUNK_SIDE).min((1, 2))
    shrinks = _SHRINKS[_SHRINKS[1:].searchsorted(most, "right")][:, None]

    low, high, is_reversed = lows.min(1), highs.max(1), _REVERSED[orientations]
    first = np.where(is_reversed, frames - high, low) // shrinks
    end = -(-np.where(is_reversed, frames - low, high) // shrinks)
    corners = np.where(is_reversed, frames - end * shrinks, first * shrinks)
    spans = np.stack([origins - corners[:, None], shapes], 3).reshape(len(frames), -1, 4)
    stored = np.stack([frames, first, end - first], 1)
    stored = np.where(orientations[:, None, None] >= 5, stored[..., ::-1], stored)
    is_resized = (shapes != sizes).any(2)
    return _Regions(
        shrinks[:, 0], stored.reshape(-1, 6), spans / shrinks[..., None], is_inside, is_resized
    )


def crop_photos(
    samples: Sequence[Any],
    shapes: Sequence[Any],
    places: list[int],
    views: Sequence[Crops],
    results: Sequence[Any],
) -> Iterator[int]:
    """Writes each view of the samples at `places` into the array `results[view][place]`.

    Yields the places whose files are too unusual, and must be decoded whole.
    """
    frames = np.array([shapes[at][:2] for at in places])
    orientations = [samples[at][0] for at in places]
    regions = _regions(frames, np.array(orientations), views, np.array(places))
    flips = [view.windows.flipped.tolist() for view in views]
    sizes = [view.windows.size for view in views]
    resizers: dict[tuple[Shape, int], ByteResizer] = {}
    for at, orientation, shrink, stored, spans, is_inside, is_resized in zip(
        places, orientations, *[values.tolist() for values in regions], strict=True
    ):
        shape, (rows, columns, top, left, height, width) = shapes[at], stored
        channels = (*shape, 1)[2]
        # The resizer takes colour only with a fourth byte, which libjpeg can add.
        depth = 4 if channels == 3 and True in is_resized else channels
        file = memoryview(samples[at])[1:]
        wanted = file, (rows, columns, depth), shrink, (top, left, height, width)
        if (data := kernels.jpeg_region(*wanted) or reference.jpeg_region(*wanted)) is None:
            yield at
            continue
        region: Array = np.ndarray((height, width, depth), np.uint8, data)
        region = region if orientation == 1 else pixels.apply_orientation(region, orientation)
        for number, span in enumerate(spans):
            size, view, out = sizes[number], views[number], results[number][at]
            if not is_resized[number]:
                window = CropWindow((int(span[0]), int(span[2])), size, size)
                found = crop_nearest(region, Cropped(window, 0, view.fill))
            elif is_inside[number]:
                if (size, depth) not in resizers:
                    resizers[size, depth] = ByteResizer(size, depth)
                found = resizers[size, depth].resize(region, *span)
            else:
                edged = _blended(region, shape, orientation, shrink, view, at)
                found = resized(edged, [Span(*span[:2]), Span(*span[2:])], size, view.fill, False)
            if depth == 4:
                kernels.pack_rgb(found, size[1], flips[number][at], out)
            else:
                copy_pixels(found[:, :: -1 if flips[number][at] else 1], out.reshape(found.shape))


def _blended(
    region: Array, frame: Shape, orientation: int, shrink: int, view: Crops, at: int
) -> Array:
    """Gives a shrunk line that lies partly in the padding that share of its colour from `fill`."""
    for axis, is_reversed in enumerate(pixels.reversed_axes(orientation)):
        origin, length = view.windows.origin[at, axis], view.windows.shape[at, axis]
        share = frame[axis] % shrink / shrink
        if share and (origin < 0 if is_reversed else origin + length > frame[axis]):
            lines, place = (region := region.copy()).swapaxes(0, axis), 0 if is_reversed else -1
            lines[place] = np.rint(share * lines[place] + (1 - share) * np.asarray(view.fill))
    return region

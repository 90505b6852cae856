"""Decodes only as much of a JPEG file as a crop needs."""

from typing import Any

import numpy as np

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.resizing import Span
from chunkwell_encoders.format.parts import CropWindow
from chunkwell_encoders.kernels import linking, reference
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

# libjpeg can decode at 1/2, 1/4 or 1/8 scale. A scale is used only if it leaves this many pixels
# for each output pixel, on each axis. A crop that extends past the image needs more, because the
# last pixels of a scaled image reach beyond its true edge.
_PIXELS_KEPT, _PIXELS_KEPT_BESIDE_PADDING = 2, 3
_LEAST_SHRUNK_SIDE = 8

if not kernels.WHY_REFERENCE:
    linking.link_jpeg()


def read_window(
    file: Buffer, orientation: int, shape: Shape, window: CropWindow, fill: Any
) -> tuple[Array, list[Span]] | None:
    """Returns the upright pixels under a window, perhaps scaled down, and its place in them.

    `shape` is that of the upright image, and `orientation` is its EXIF number. `fill` is what the
    window will be padded with. Returns None if the file must be decoded whole.
    """
    channels = (*shape, 1)[2]
    is_supported = shape[0] * shape[1] <= MAX_IMAGE_PIXELS and channels in (1, 3)
    if not is_supported or file[:3] != pixels.JPEG_START:
        return None
    covered = window.inside(shape)
    kept = _PIXELS_KEPT if (*map(len, covered),) == window.shape else _PIXELS_KEPT_BESIDE_PADDING
    max_shrink = min(
        min(length / (size * kept), side / _LEAST_SHRUNK_SIDE)
        for length, size, side in zip(window.shape, window.size, shape, strict=False)
    )
    shrink = 8 if max_shrink >= 8 else 4 if max_shrink >= 4 else 2 if max_shrink >= 2 else 1
    # For each axis, `stored` gets its full size, and the start and length to decode once scaled.
    stored, spans, partial_lines = [], [], []
    for inside, origin, length, side, is_reversed in zip(
        covered, *window[:2], shape, pixels.reversed_axes(orientation), strict=False
    ):
        start, stop = inside.start, inside.stop
        if is_reversed:
            start, stop = side - stop, side - start
        first, end = start // shrink, -(-stop // shrink)
        corner = side - end * shrink if is_reversed else first * shrink
        stored.append((side, first, end - first))
        spans.append(Span((origin - corner) / shrink, length / shrink))
        if side % shrink and (origin < 0 if is_reversed else origin + length > side):
            partial_lines.append((len(spans) - 1, 0 if is_reversed else -1, side % shrink / shrink))
    (rows, top, height), (columns, left, width) = stored[::-1] if orientation >= 5 else stored
    wanted = file, (rows, columns, channels), shrink, (top, left, height, width)
    region = kernels.jpeg_region(*wanted) or reference.jpeg_region(*wanted)
    if region is None:
        return None
    found: Array = np.ndarray((height, width, *shape[2:]), np.uint8, region)
    found = pixels.apply_orientation(found.copy() if partial_lines else found, orientation)
    # A scaled line that lies partly in the padding takes that share of its colour from `fill`.
    for axis, place, share in partial_lines:
        lines = found.swapaxes(0, axis)
        lines[place] = np.rint(share * lines[place] + (1 - share) * np.asarray(fill))
    return found, spans

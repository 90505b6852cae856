"""Decodes a region of a JPEG file."""

from chunkwell_encoders.base import Array, Buffer, Shape
from chunkwell_encoders.forks import imported


def jpeg_region(file: Buffer, shape: Shape, shrink: int, region: Shape, /) -> bytes | None:
    """Returns a region's pixels from a grey or RGB JPEG, decoded at 1 / `shrink` of its size.

    `shape` is the file's (H, W, C). With a C of 4, each RGB pixel is followed by 255. `shrink` is
    1, 2, 4 or 8, and unless it is 1 must leave at least 8 pixels a side. `region` is (top, left,
    height, width) at the reduced size.

    Returns None if the file has another shape or colour space, or does not decode cleanly. The
    compiled kernel decodes no further than the region, and always returns None without libjpeg.
    """
    simplejpeg = imported("simplejpeg")
    (top, left, height, width), channels = region, shape[2]
    try:
        *size, space, _ = simplejpeg.decode_jpeg_header(file)
        spaces = ("Gray",) if channels == 1 else ("Gray", "YCbCr", "RGB")
        if (*size,) != shape[:2] or space not in spaces:
            return None
        least = [-(-side // shrink) if shrink > 1 else 0 for side in size]
        colours = {1: "GRAY", 3: "RGB", 4: "RGBA"}[channels]
        pixels = simplejpeg.decode_jpeg(file, colours, min_height=least[0], min_width=least[1])
    except (ValueError, KeyError):
        return None
    return bytes(pixels[top : top + height, left : left + width].tobytes())


def pack_rgb(pixels: Array, width: int, flipped: bool, out: Array, /) -> None:
    """Copies lines of 4-byte pixels to `out` without their fourth bytes, mirrored if `flipped`."""
    lines = pixels.reshape(-1, width, 4)
    out.reshape(len(lines), width, 3)[...] = lines[:, :: -1 if flipped else 1, :3]

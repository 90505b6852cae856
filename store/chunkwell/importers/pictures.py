"""Checks an image file on its way in, and decodes one that a column cannot keep as a file."""

import os
import re
from typing import Any

import numpy as np
import simplejpeg

from chunkwell.errors import InputError
from chunkwell.importers import deep_pictures, tiff
from chunkwell.importers.report import note
from chunkwell.schema import Column
from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.files import read_file
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".mpo"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".jfif", ".jpe"}
IMAGE_SUFFIXES |= deep_pictures.DECODED_SUFFIXES
# simplejpeg has one exception for all of libjpeg's complaints, so only their words tell them apart.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_UNUSED_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_UNUSED_BYTES = 8


def checked_picture(value: Any, kind: Column, checks: bool, bits: int | None = None) -> Any:
    """Returns the value to store in an image column: `value` itself, or its decoded pixels.

    A file is decoded if the column could not read it exactly, or if it must be scaled to `bits`,
    which is 8 or 16. With `checks`, a damaged JPEG raises.
    """
    mode = getattr(kind, "mode", None)
    upright = getattr(kind, "upright", True) or isinstance(value, pixels.Upright)
    is_file = isinstance(value, bytes | str | os.PathLike)
    value = _readable(value, mode, upright, checks)
    if mode and bits is None:
        return _if_shallow(value, mode) if is_file else value
    return value if bits is None else _at_depth(value, bits, upright)


def _may_be_deep(file: bytes) -> bool:
    """Rules out most files of 8 bits without decoding them. Byte 24 of a PNG is its bit depth."""
    is_png = file.startswith(b"\x89PNG")
    return file[24:25] == b"\x10" if is_png else file.startswith(pixels.TIFF_STARTS)


def _if_shallow(value: Any, mode: str) -> Any:
    """Refuses a file's deep pixels, which a column with a mode would take unscaled if dark."""
    is_deep_png = isinstance(value, bytes) and value.startswith(b"\x89PNG") and _may_be_deep(value)
    if is_deep_png or getattr(value, "itemsize", 1) > 1:
        raise InputError(
            f'it has more than 8 bits a channel, which mode "{mode}" would cut; say --mode {mode} '
            "to scale it, or declare the column as Image(), without a mode"
        )
    return value


def _at_depth(value: Any, bits: int, upright: bool) -> Any:
    """Scales a picture of 1 to 16 bits to `bits`. One that has as many is left as it is."""
    own_bits = None
    if isinstance(value, bytes) and (bits > 8 or _may_be_deep(value)):
        _, dtype, orientation = pixels.inspect(value, upright)
        own_bits = 12 if tiff.has_twelve_bits(value) else None
        if dtype.kind in "ub" and (own_bits or 8 * dtype.itemsize) != bits:
            value = pixels.apply_orientation(pixels.read(value, None), orientation)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind not in "ub" or value.itemsize > 2:  # Measurements have no white.
        if bits == 8:
            raise pixels.too_deep("RGB")
        return value
    if bits < 8 * value.itemsize:
        note("pictures of 16 bits are scaled to the 8 of --mode", "")
    return deep_pictures.scaled(
        value, own_bits or (1 if value.dtype == bool else 8 * value.itemsize), bits
    )


def _readable(value: Any, mode: str | None, upright: bool, checks: bool) -> Any:
    is_png = isinstance(value, bytes) and value.startswith(b"\x89PNG")
    # Byte 25 of a PNG is its colour type, and type 3 has a palette.
    if getattr(value, "mode", None) == "P" or (is_png and value[25:26] == b"\x03"):
        note("palette images read as colours; a column of class maps should be a Mask", "")
    if not isinstance(value, bytes | str | os.PathLike):
        return value
    try:
        file = value if isinstance(value, bytes) else read_file(value) or b""
    except Refused:
        return value  # The column will refuse it too, and give the reason.
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.first_page(file, mode, upright)
    if deep_pictures.codec_name(file):
        return deep_pictures.decoded(file, upright, mode is not None)
    if checks and file.startswith(pixels.JPEG_START):
        _check_jpeg(file)
    elif checks and (file.startswith((b"GIF", b"RIFF")) or b"acTL" in file[:4096]):
        # GIF, WebP and a PNG with an acTL chunk can be animated.
        with pixels.opened(file) as image:
            if getattr(image, "is_animated", False):
                note("an animation reads as its first frame, and raw() gives the whole file")
    return value


def _check_jpeg(file: bytes) -> None:
    """Raises if a JPEG has lost pixels, which Pillow would silently fill with grey.

    It decodes all the data, at an eighth of the size for speed.
    """
    is_past_header = False
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(file)
        is_past_header = True
        if height * width <= MAX_IMAGE_PIXELS:  # The column refuses a larger image.
            wanted = "CMYK" if space in ("CMYK", "YCCK") else "GRAY"
            simplejpeg.decode_jpeg(file, wanted, min_height=1, min_width=1)
        return
    except (ValueError, KeyError) as error:
        complaint = str(error)
    is_damaged = bool(_LOST_PIXELS.search(complaint))
    if is_past_header and (unused := _UNUSED_BYTES.search(complaint)):
        # Cameras pad the data before the end marker, FF D9. Any other long run of unused bytes
        # means that the decoder lost its place.
        end, count = file.rfind(b"\xff\xd9"), int(unused[1])
        is_padding = unused[2] == "d9" and not file[end - count : end].strip(b"\0\xff")
        is_damaged = count > _MAX_UNUSED_BYTES and not is_padding
    if is_damaged:
        raise InputError(f"the JPEG is damaged ({complaint})")
    pixels.read(file, None)  # Raises if the file cannot be decoded.
    note(f"a JPEG is irregular, but decodes ({re.sub('[0-9]+ extra', 'extra', complaint)})")


def stored_size(file: bytes) -> tuple[tuple[int, int], int]:
    """Returns an image's stored (height, width) and its EXIF orientation, from its header."""
    if deep_pictures.codec_name(file):
        return deep_pictures.header(file)[:2]
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.stored_size(file)
    with pixels.opened(file) as image:
        return (image.height, image.width), pixels.orientation_of(image, file)

"""Checks an image file on its way in, and decodes one that a column cannot keep as a file."""

import io
import os
import re
from typing import Any

import simplejpeg
from PIL import Image

from chunkwell.errors import InputError
from chunkwell.importers import tiff
from chunkwell.importers.report import note
from chunkwell.schema import Column
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.files import read_file
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".mpo"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm", ".jfif", ".jpe"}
IMAGE_SUFFIXES |= {".avif", ".jp2", ".j2k", ".jpx", ".jpf", ".j2c"}
_JPEG_2000_STARTS = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
# simplejpeg has one exception for all of libjpeg's complaints, so only their words tell them apart.
_LOST_PIXELS = re.compile("premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)
_UNUSED_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MAX_UNUSED_BYTES = 8
_EXIF_ORIENTATION = 274


def checked_picture(value: Any, kind: Column, checks: bool) -> Any:
    """Returns the value to store in an image column: `value` itself, or its decoded pixels.

    A file is decoded if the column could not read it exactly. With `checks`, a damaged JPEG raises.
    """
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
    mode = getattr(kind, "mode", None)
    upright = getattr(kind, "upright", True) or isinstance(value, pixels.Upright)
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.first_page(file, mode, upright)
    if _codec_name(file):
        return _decoded(file, upright)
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


def _codec_name(file: bytes) -> str | None:
    """Returns imagecodecs' name for a JPEG 2000 or AVIF file's format, or None for other files."""
    if file.startswith(_JPEG_2000_STARTS):
        return "jpeg2k"
    return "avif" if file[4:8] == b"ftyp" and b"avi" in file[8:40] else None


def _header(file: bytes) -> tuple[tuple[int, int], int, int]:
    """Returns an AVIF or JPEG 2000 file's (height, width), EXIF orientation and frame count."""
    try:
        with Image.open(io.BytesIO(file), formats=("JPEG2000", "AVIF")) as image:
            frames = getattr(image, "n_frames", 1)
            orientation = image.getexif().get(_EXIF_ORIENTATION, 1) if image.format == "AVIF" else 1
            if image.height * image.width * frames > MAX_IMAGE_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_IMAGE_PIXELS:,} pixels")
            return (image.height, image.width), orientation, frames
    except (OSError, KeyError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error


def _decoded(file: bytes, upright: bool) -> Array:
    """Decodes an AVIF or JPEG 2000 file with imagecodecs, since Pillow reduces both to 8 bits."""
    decode = getattr(import_extra("imagecodecs", "images"), f"{_codec_name(file)}_decode")
    _, orientation, frames = _header(file)
    if frames > 1:
        raise InputError(f"it is an animation of {frames} frames, and an Image holds one")
    try:
        array = decode(file)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error
    note("AVIF and JPEG 2000 files are stored as their exact pixels, which take more room", "")
    return pixels.apply_orientation(array, orientation if upright else 1)


def stored_size(file: bytes) -> tuple[tuple[int, int], int]:
    """Returns an image's stored (height, width) and its EXIF orientation, from its header."""
    if _codec_name(file):
        return _header(file)[:2]
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.stored_size(file)
    with pixels.opened(file) as image:
        return (image.height, image.width), pixels.orientation_of(image, file)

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
_MOST_UNUSED_BYTES = 8


def checked_picture(value: Any, kind: Column, checks: bool) -> Any:
    """A file as it is, or as pixels where its column could not read it truly. Others pass."""
    is_png = isinstance(value, bytes) and value.startswith(b"\x89PNG")
    if getattr(value, "mode", None) == "P" or (is_png and value[25:26] == b"\x03"):
        note("palette images read as colours; a column of class maps should be a Mask", "")
    if not isinstance(value, bytes | str | os.PathLike):
        return value
    try:
        file = value if isinstance(value, bytes) else read_file(value) or b""
    except Refused:
        return value  # Its column says why.
    mode = getattr(kind, "mode", None)
    upright = getattr(kind, "upright", True) or isinstance(value, pixels.Upright)
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.first_page(file, mode, upright)
    if _codec_name(file):
        return _decoded(file, upright)
    if checks and file.startswith(pixels.JPEG_START):
        _check_jpeg(file)
    elif checks and (file.startswith((b"GIF", b"RIFF")) or b"acTL" in file[:4096]):
        with pixels.opened(file) as image:
            if getattr(image, "is_animated", False):
                note("an animation reads as its first frame, and raw() gives the whole file")
    return value


def _check_jpeg(file: bytes) -> None:
    """Decodes all its data, at an eighth of the size. Pillow would paint what is lost in grey."""
    is_in_pixels = False
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(file)
        is_in_pixels = True
        if height * width <= MAX_IMAGE_PIXELS:  # Its column refuses a larger one.
            wanted = "CMYK" if space in ("CMYK", "YCCK") else "GRAY"
            simplejpeg.decode_jpeg(file, wanted, min_height=1, min_width=1)
        return
    except (ValueError, KeyError) as error:
        complaint = str(error)
    is_damaged = bool(_LOST_PIXELS.search(complaint))
    if is_in_pixels and (unused := _UNUSED_BYTES.search(complaint)):
        # Cameras pad their data. Anything else is left over because the decoder lost its place.
        end, count = file.rfind(b"\xff\xd9"), int(unused[1])
        is_padding = unused[2] == "d9" and not file[end - count : end].strip(b"\0\xff")
        is_damaged = count > _MOST_UNUSED_BYTES and not is_padding
    if is_damaged:
        raise InputError(f"the JPEG is damaged ({complaint})")
    pixels.read(file, None)
    note(f"a JPEG is irregular, but decodes ({re.sub('[0-9]+ extra', 'extra', complaint)})")


def _codec_name(file: bytes) -> str | None:
    if file.startswith(_JPEG_2000_STARTS):
        return "jpeg2k"
    return "avif" if file[4:8] == b"ftyp" and b"avi" in file[8:40] else None


def _header(file: bytes) -> tuple[tuple[int, int], int, int]:
    """The stored height and width, EXIF orientation and frames of an AVIF or JPEG 2000 file."""
    try:
        with Image.open(io.BytesIO(file), formats=("JPEG2000", "AVIF")) as image:
            frames = getattr(image, "n_frames", 1)
            turn = image.getexif().get(274, 1) if image.format == "AVIF" else 1
            if image.height * image.width * frames > MAX_IMAGE_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_IMAGE_PIXELS:,} pixels")
            return (image.height, image.width), turn, frames
    except (OSError, KeyError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error


def _decoded(file: bytes, upright: bool) -> Array:
    """Through imagecodecs, since Pillow cuts both formats to 8 bits."""
    decode = getattr(import_extra("imagecodecs", "images"), f"{_codec_name(file)}_decode")
    _, turn, frames = _header(file)
    if frames > 1:
        raise InputError(f"it is an animation of {frames} frames, and an Image holds one")
    try:
        array = decode(file)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error
    note("AVIF and JPEG 2000 files are stored as their exact pixels, which take more room", "")
    return pixels.apply_turn(array, turn if upright else 1)


def stored_size(file: bytes) -> tuple[tuple[int, int], int]:
    """A picture's height and width as stored, and its EXIF orientation, from its header."""
    if _codec_name(file):
        return _header(file)[:2]
    if file.startswith(pixels.TIFF_STARTS):
        return tiff.stored_size(file)
    with pixels.opened(file) as image:
        return (image.height, image.width), pixels.turn_of(image, file)

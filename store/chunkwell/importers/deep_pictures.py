"""Decodes AVIF and JPEG 2000 with imagecodecs, since Pillow reduces both to 8 bits.

Their depths are scaled so that white is the largest value of the dtype, as in other pictures.
"""

import io
import math
import re
from contextlib import suppress

import numpy as np
from PIL import Image

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.files import File
from chunkwell.importers.report import follow, note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

DECODED_SUFFIXES = {".avif", ".jp2", ".j2k", ".jpx", ".jpf", ".j2c"}
_CODESTREAM = b"\xff\x4f\xff\x51"
_JPEG_2000_STARTS = (_CODESTREAM, b"\0\0\0\x0cjP  ")
# The UUID of GeoJP2's box, and the label of GMLJP2's.
_GEOREFERENCE = re.compile(rb"uuid\xb1\x4b\xf8\xbd\x08\x3d\x4b\x43|lbl gml\.data")
_EXIF_ORIENTATION, _HEADER_BYTES = 274, 1 << 20


def codec_name(file: bytes) -> str | None:
    """Returns imagecodecs' name for a JPEG 2000 or AVIF file's format, or None for other files."""
    if file.startswith(_JPEG_2000_STARTS):
        return "jpeg2k"
    return "avif" if file[4:8] == b"ftyp" and b"avi" in file[8:40] else None


def header(file: bytes) -> tuple[tuple[int, int], int, int]:
    """Returns a file's (height, width), EXIF orientation and number of frames."""
    try:
        with Image.open(io.BytesIO(file), formats=("JPEG2000", "AVIF")) as image:
            orientation = image.getexif().get(_EXIF_ORIENTATION, 1) if image.format == "AVIF" else 1
            if image.height * image.width > MAX_IMAGE_PIXELS:
                raise InputError(f"it has more than the limit of {MAX_IMAGE_PIXELS:,} pixels")
            return (image.height, image.width), orientation, getattr(image, "n_frames", 1)
    except (OSError, KeyError, Image.DecompressionBombError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error


def _depth(file: bytes) -> int | None:
    """Returns the bits in a channel, or None if the numbers are measurements and have no white.

    Those are the numbers of a JPEG 2000 file that is signed, georeferenced or over 16 bits deep.
    """
    if codec_name(file) == "avif":  # The third byte of AV1's configuration has two flags of depth.
        flags = file[file.index(b"av1C") + 6]
        return 8 + 2 * bool(flags & 0x40) + 2 * bool(flags & 0x20)
    start = file.index(_CODESTREAM)
    bits = file[start + 42] + 1  # Of the first component. The top bit marks signed numbers.
    return None if bits > 16 or _GEOREFERENCE.search(file, 0, start) else bits


def is_scaled(file: File) -> bool:
    """Whether a file has a depth between 8 and 16 bits, and so is scaled to 16."""
    with suppress(OSError, ValueError, IndexError):  # A bad file is reported with its row.
        return 8 < (_depth(file.read(_HEADER_BYTES)) or 0) < 16
    return False


def scaled(array: Array, bits: int, wanted: int) -> Array:
    """Scales pixels of `bits` to the nearest values of `wanted` bits, which is 8 or 16."""
    if bits == wanted:
        return array
    levels = np.rint(np.linspace(0, (1 << wanted) - 1, 1 << bits)).astype(f"uint{wanted}")
    return levels.take(array, mode="clip")


def decoded(file: bytes, upright: bool, has_mode: bool) -> Array:
    """Returns a file's first frame. With `has_mode` it has 8 bits, as every mode does."""
    name = codec_name(file)
    decode = getattr(import_extra("imagecodecs", "images"), f"{name}_decode")
    size, orientation, frames = header(file)
    try:
        bits = _depth(file)
        # imagecodecs overruns its buffer if it is asked for one frame of an animation.
        if frames == 1:
            array = decode(file)
        elif has_mode or bits == 8:
            array, bits = np.asarray(Image.open(io.BytesIO(file), formats=["AVIF"])), 8
        else:
            check_size(8 * frames * math.prod(size))
            array = decode(file)[0]
    except (RuntimeError, ValueError, IndexError, OSError, SyntaxError) as error:
        raise InputError(f"the image cannot be decoded: {error}") from error
    if frames > 1:
        note("an animation reads as its first frame, and of an AVIF only that is stored")
    note("AVIF and JPEG 2000 files are stored as their pixels, which take more room", "")
    if bits is None and has_mode and array.dtype != np.uint8:
        raise pixels.too_deep("RGB")
    if bits and bits != (wanted := 8 if has_mode or bits <= 8 else 16):
        follow(conventions.WHITE)
        array = scaled(array, bits, wanted)
    return pixels.apply_orientation(array, orientation if upright else 1)

"""Converts image files to pixels and back, with Pillow, simplejpeg and `png.py`.

An `orientation` is EXIF's number, from 1 (upright) to 8. Those from 5 up swap the axes.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from chunkwell_encoders.base import Array, Buffer, Refused, Shape
from chunkwell_encoders.codecs import png
from chunkwell_encoders.codecs.base import MODE_AXES
from chunkwell_encoders.codecs.cropping import contiguous
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

# Only formats whose bit depth we can tell, and whose decoders start no other program.
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
JPEG_START, _JPEG_END, _JPEG_SCAN = b"\xff\xd8\xff", b"\xff\xd9", b"\xff\xda"
# TIFF and EXIF tags.
_ORIENTATION, _BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR = 274, 258, 262, 284
_SAMPLES_PER_PIXEL, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _IMAGE_DEPTH = 277, 338, 339, 32997
_PREMULTIPLIED = 1  # The value of `_EXTRA_SAMPLES` for premultiplied alpha.
# The (sample format, bits) that Pillow reads exactly. Format 1 is unsigned, 2 signed and 3 float.
_EXACT_TIFF_NUMBERS = {(1, 1), (1, 2), (1, 4), (1, 8), (1, 12), (1, 16), (2, 16), (2, 32), (3, 32)}
# Pillow modes that are returned unconverted, and those of them with at most 8 bits a channel.
_OWN_MODES = {"1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"}
_SHALLOW_MODES = {"1", "L", "LA", "RGB", "RGBA"}
# Pillow's big-endian raw modes, and their equivalents in native byte order.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UINT8 = np.dtype(np.uint8)

Image.init()  # Loads the plug-ins up front: a fork during another thread's import can hang.


class FileInfo(NamedTuple):
    shape: Shape
    """The shape that `read(data, None)` returns."""
    dtype: np.dtype[Any]
    orientation: int
    """The EXIF orientation to apply to `read`'s pixels."""


class Upright(bytes):
    """An image file whose EXIF rotation is applied even in a column with `upright=False`."""


@contextmanager
def opened(data: Buffer) -> Iterator[ImageFile]:
    """Opens a file with Pillow. Any error in the block, except `MemoryError`, becomes `Refused`."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_pixels(image.width * image.height)
            _fix_byte_order(image)
            yield image
    except (Refused, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Refused(
            f"not an image in one of {', '.join(_FORMATS)}: it starts with {bytes(data[:12])!r}"
        ) from None
    except Exception as error:  # Pillow's plug-ins raise many types on bad files.
        raise Refused(f"the image cannot be decoded: {error}") from error


def _fix_byte_order(image: Image.Image) -> None:
    """Tells Pillow that libtiff returns numbers in native byte order, not in the file's order."""
    file: Any = image
    tiles = getattr(file, "tile", None)
    if tiles and tiles[0][0] == "libtiff" and (native := _NATIVE.get(_raw_mode(tiles[0]))):
        file.tile = [tile._replace(args=(native, *tile[3][1:])) for tile in tiles]


def _check_pixels(count: int) -> None:
    if count > MAX_IMAGE_PIXELS:
        raise Refused(f"{count:,} pixels are more than the limit of {MAX_IMAGE_PIXELS:,}")


def inspect(data: bytes, upright: bool) -> FileInfo:
    """Describes a file, and refuses one that is cut short or that we would read wrongly."""
    if (shape := _plain_jpeg_shape(data)) is not None:
        return FileInfo(shape, UINT8, 1)
    with opened(data) as image:
        orientation = orientation_of(image, data)
        if image.format == "TIFF":
            # Pillow applies a TIFF's orientation itself. Its inverse restores the stored order.
            orientation = 1 if upright else {6: 8, 8: 6}.get(orientation, orientation)
        elif not upright:
            orientation = 1
        if image.format in ("JPEG", "MPO") and data.rfind(_JPEG_END) > data.rfind(_JPEG_SCAN):
            # Skip decoding a complete JPEG, which would cost several times the rest of an import.
            return FileInfo(
                (image.height, image.width, *MODE_AXES[_own_mode(image)]), UINT8, orientation
            )
    pixels = read(data, None)
    return FileInfo(pixels.shape, pixels.dtype, orientation)


def _plain_jpeg_shape(data: bytes) -> Shape | None:
    """Returns the shape of a complete JPEG with no EXIF, or else None. Pillow takes 10x as long."""
    if not (data.startswith(JPEG_START) and data.endswith(_JPEG_END)):
        return None
    position = 2
    while data[position : position + 2] != _JPEG_SCAN:
        if data[position : position + 1] != b"\xff" or data[position + 1 : position + 2] == b"\xe1":
            return None
        position += 2 + int.from_bytes(data[position + 2 : position + 4], "big")
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    _check_pixels(height * width)
    return (height, width) if space == "Gray" else (height, width, 3)


def orientation_of(image: Image.Image, data: bytes) -> int:
    """Returns a file's EXIF orientation, without letting Pillow decode a PNG that has no EXIF."""
    return _orientation(image) if image.format != "PNG" or b"eXIf" in data else 1


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, TypeError, OSError):
        return 1  # Viewers show a photo with unreadable EXIF as it is stored.
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def read(data: Buffer, mode: str | None) -> Array:
    """Decodes a file's first frame to `mode`, or to its own channels and depth if that is None."""
    if data[:3] == JPEG_START:
        try:
            height, width, space, _ = simplejpeg.decode_jpeg_header(data)
            _check_pixels(height * width)
            if space == "Gray" and mode in (None, "L"):
                grey: Array = simplejpeg.decode_jpeg(data, "GRAY")[..., 0]
                return grey
            if space in ("Gray", "YCbCr", "RGB") and mode in (None, "RGB"):
                colour: Array = simplejpeg.decode_jpeg(data, "RGB")
                return colour
        except (ValueError, KeyError):
            pass  # simplejpeg is strict. Pillow reads the slightly odd files that cameras write.
    elif data[:8] == png.START and (found := png.read(data)) is not None:
        if mode is None or (found.dtype, found.shape[2:]) == (UINT8, MODE_AXES[mode]):
            return found
        return from_pil(to_pil(found), mode, orient=False)
    with opened(data) as image:
        if _is_deep_colour(image):
            return _read_deep_colour(data)
        return from_pil(image, mode, orient=False)


def read_ids(data: Buffer) -> Array:
    """Decodes a class map: the stored numbers, with no palette, scaling or rotation applied."""
    with opened(data) as image:
        check_tiff(image, None)
        return ids_from_pil(image)


def check_tiff(image: Image.Image, mode: str | None) -> None:
    """Refuses a TIFF whose first page Pillow would read with changed values or missing bands."""
    if image.format != "TIFF":
        return
    tags: Any = getattr(image, "tag_v2", {})
    bands, extras = tags.get(_SAMPLES_PER_PIXEL, 1), tags.get(_EXTRA_SAMPLES, ())
    numbers = max(tags.get(_SAMPLE_FORMAT, (1,))), max(tags.get(_BITS_PER_SAMPLE, (1,)))
    is_planar, is_colour = bands > 1 and tags.get(_PLANAR, 1) != 1, image.mode in ("RGB", "RGBA")
    keeps_bands = bands == len(image.getbands()) and _PREMULTIPLIED not in extras
    if (
        numbers not in _EXACT_TIFF_NUMBERS
        or not (keeps_bands or (mode and is_colour))
        or (is_planar and not (is_colour and keeps_bands and numbers == (1, 8)))
        or tags.get(_IMAGE_DEPTH, 1) > 1
    ):
        raise Refused(
            f"Pillow would misread this TIFF of {bands} x {numbers[1]} bits a pixel; "
            "pass tifffile.imread(path), or import the file with cw.ingest"
        )


def ids_from_pil(image: Image.Image) -> Array:
    if image.format in ("JPEG", "MPO"):
        raise Refused("a JPEG is lossy, so its pixels are not class ids; use PNG")
    if len(image.getbands()) != 1:
        raise Refused(
            f"a mask image has one channel of class ids, found mode {image.mode}; "
            "map its colours to ids and pass the array"
        )
    _fix_byte_order(image)
    # Pillow stretches 2-bit and 4-bit grey to 0..255, and inverts a TIFF whose zero is white.
    tiles = getattr(image, "tile", None)
    scale = {"L;2": 85, "L;4": 17}.get(_raw_mode(tiles[0])[:3] if tiles else "")
    is_inverted = image.mode in ("1", "L") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
    ids = ~_array(image) if is_inverted else _array(image)
    return ids // scale if scale else ids


def from_pil(image: Image.Image, mode: str | None, orient: bool) -> Array:
    if isinstance(image, ImageFile) and image.tile and _is_deep_colour(image):
        raise Refused("Pillow would cut this 16-bit image to 8 bits; pass its path or bytes")
    _fix_byte_order(image)
    orientation = _orientation(image) if orient and image.format != "TIFF" else 1
    own = _own_mode(image)
    if mode and own not in _SHALLOW_MODES:
        raise too_deep(mode)
    for step in own, mode or own:
        image = image if image.mode == step else image.convert(step)
    return apply_orientation(_array(image), orientation)


def too_deep(mode: str) -> Refused:
    return Refused(
        f'the image has more than 8 bits a channel, which mode "{mode}" would cut; '
        "declare the column as Image(), without a mode, or convert the image first"
    )


def _own_mode(image: Image.Image) -> str:
    """Returns the mode that an image is read in when the column declares none."""
    if image.mode in _OWN_MODES:
        return image.mode
    has_alpha = image.mode in ("PA", "RGBa", "La") or "transparency" in image.info
    return "RGBA" if has_alpha or getattr(image.palette, "mode", "") == "RGBA" else "RGB"


def _array(image: Image.Image) -> Array:
    if image.mode == "1":
        ones: Array = np.asarray(image.convert("L")) != 0
        return ones
    array = np.asarray(image)
    return array.astype(array.dtype.newbyteorder("="))


def _raw_mode(tile: Any) -> str:
    """Returns Pillow's name for the stored layout of a tile's pixels, such as "RGB;16B"."""
    arguments = tile[3]
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _is_deep_colour(image: ImageFile) -> bool:
    """Whether an image is 16-bit colour, of which Pillow would drop each channel's low byte."""
    if image.mode not in ("RGB", "RGBA", "CMYK"):
        return False
    if image.format == "TIFF":
        tags: Any = getattr(image, "tag_v2", {})
        deep = max(tags.get(_BITS_PER_SAMPLE, (8,))) > 8
        if deep and (image.mode == "CMYK" or tags.get(_PLANAR, 1) != 1):
            raise Refused("16-bit planar and CMYK TIFFs are not supported; pass an array")
        return bool(deep)
    if image.format == "PPM":
        arguments: Any = image.tile[0][3]
        if image.tile[0][0] != "raw" and arguments[-1] > 255:
            raise Refused("16-bit colour PPM is not supported; pass an array")
    return image.format == "PNG" and ";16" in _raw_mode(image.tile[0])


def _read_deep_colour(data: Buffer) -> Array:
    """Decodes 16-bit colour. A second pass in the opposite byte order yields the low bytes."""
    with opened(data) as image:
        raw_mode = _raw_mode(image.tile[0])
    if raw_mode == "LA;16B":
        return _read_as(data, "RGBA").view(">u2").astype(np.uint16)
    channels, _, order = raw_mode.partition(";16")
    if channels not in ("RGB", "RGBA", "RGBX"):
        raise Refused(f"16-bit images of layout {channels} are not supported; pass an array")
    low = _read_as(data, f"{channels};16{'L' if order == 'B' else 'B'}")
    both: Array = _read_as(data, raw_mode).astype(np.uint16) << 8 | low
    return both


def _read_as(data: Buffer, raw_mode: str) -> Array:
    with opened(data) as image:
        file: Any = image
        file.tile = [
            tile._replace(args=(raw_mode, *tile[3][1:]) if isinstance(tile[3], tuple) else raw_mode)
            for tile in file.tile
        ]
        return np.array(image)


def reversed_axes(orientation: int) -> tuple[bool, bool]:
    """Whether an EXIF orientation reverses the rows, and the columns, after any swap of axes."""
    return orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)


def apply_orientation(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    down, across = (-1 if is_reversed else 1 for is_reversed in reversed_axes(orientation))
    return contiguous(pixels[::down, ::across])


def to_pil(pixels: Array) -> Image.Image:
    try:
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    except TypeError as error:
        raise Refused(f"Pillow has no mode for {pixels.dtype} of shape {pixels.shape}") from error


def write(pixels: Array, file_format: str, quality: int) -> bytes:
    if file_format == "png":
        return png.write(pixels)
    file = io.BytesIO()
    try:
        to_pil(pixels).save(file, file_format, quality=quality)
    except (OSError, ValueError) as error:
        raise Refused(f"the image cannot be stored as {file_format}: {error}") from error
    return file.getvalue()

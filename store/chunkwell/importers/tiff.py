"""Reads TIFF files with tifffile, which handles every band, dtype, byte order and page.

A single page that Pillow reads exactly is stored as its file, and needs no extra.
"""

import io
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from chunkwell.errors import InputError
from chunkwell.importers.deep_pictures import scaled
from chunkwell.importers.files import File
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

TIFF_SUFFIXES = (".tif", ".tiff")
# The numbers of TIFF tags.
_SUBFILE_TYPE, _DESCRIPTION, _ORIENTATION, _SAMPLE_FORMAT, _GEO_KEYS = 254, 270, 274, 339, 34735
_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC = 256, 257, 258, 259, 262
# None, three CCITT codes, LZW, JPEG, Deflate, PackBits and the older code for Deflate.
_USUAL_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)
_REDUCED = 1  # The bit of the subfile type that marks a thumbnail.
_SIGNED_INTEGER = 2  # A sample format.
_ZERO_IS_WHITE, _RGB, _PALETTE = 0, 2, 3  # Photometric interpretations.
# A file may list one page but hold a whole stack, which only the page's description reveals.
_HIDDEN_STACK = re.compile(r'^ImageJ=.*\nimages=(?!1\n)|"truncated": true', re.DOTALL)


def _is_one_picture(stream: IO[bytes], mode: str | None = None) -> bool:
    """Whether Pillow reads the TIFF exactly, and any further pages are only smaller copies."""
    with suppress(Exception):  # Pillow's plug-ins raise many types on what they do not know.
        image: Any = Image.open(stream, formats=["TIFF"])
        pixels.check_tiff(image, mode)
        if _HIDDEN_STACK.search(str(image.tag_v2.get(_DESCRIPTION, ""))):
            return False
        for number in range(1, image.n_frames):
            image.seek(number)
            if not image.tag_v2.get(_SUBFILE_TYPE, 0) & _REDUCED:
                return False
        return True
    return False


_errors: ContextVar[list[str]] = ContextVar("tiff errors")


def _collect_errors(record: logging.LogRecord) -> bool:
    """A logging filter that silences tifffile within `_opened`, and collects its errors."""
    if (errors := _errors.get(None)) is None:
        return True
    if record.levelno > logging.WARNING or "missing" in record.getMessage():
        errors.append(record.getMessage())
    return False


logging.getLogger("tifffile").addFilter(_collect_errors)


@contextmanager
def _opened(stream: IO[bytes]) -> Iterator[list[Any]]:
    """Opens a TIFF, and yields its series (tifffile's stacks of pages), without thumbnails.

    tifffile only logs some kinds of damage and returns partial data, so logged errors raise too.
    """
    tifffile = import_extra("tifffile", "images")
    errors: list[str] = []
    token = _errors.set(errors)
    try:
        stream.seek(0)
        with tifffile.TiffFile(stream, _multifile=False) as file:
            if not (series := [one for one in file.series if not one.keyframe.is_reduced]):
                raise ValueError("it has no pages")
            yield series
    except (InputError, Refused, MemoryError):
        raise
    except Exception as error:  # Each codec raises its own type of exception.
        errors.append(str(error))
    finally:
        _errors.reset(token)
    if errors:
        import_extra("imagecodecs", "images")  # tifffile needs it for most compressions.
        raise InputError(f"the TIFF cannot be read: {errors[0]}")


def _axis_order(series: Any) -> list[int]:
    """Returns the order of axes that puts the bands, which tifffile calls S, last."""
    return sorted(range(len(series.axes)), key=lambda axis: series.axes[axis] == "S")


def _array(series: Any) -> Array:
    """Decodes a series or a single page, with the bands last and in native byte order."""
    check_size(math.prod(series.shape) * series.dtype.itemsize)
    if (count := series.keyframe.imagelength * series.keyframe.imagewidth) > MAX_IMAGE_PIXELS:
        raise InputError(f"{count:,} pixels are more than the limit of {MAX_IMAGE_PIXELS:,}")
    array: Array = series.asarray(maxworkers=1).transpose(_axis_order(series))
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class Series(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    is_one: bool
    """Whether the series is a single picture."""
    has_colours: bool
    """Whether its numbers stand for a palette's colours, and mean nothing by themselves."""


def layout(file: File) -> list[Series]:
    """Describes each series from the file's headers. Returns an empty list for a bad file."""
    with suppress(InputError, OSError), file.open() as stream, _opened(stream) as found:
        shapes = [tuple(series.shape[axis] for axis in _axis_order(series)) for series in found]
        return [
            Series(shape, series.dtype, _picture_count(series) == 1, _has_colours(series.keyframe))
            for shape, series in zip(shapes, found, strict=True)
        ]
    return []


def _has_colours(page: Any) -> bool:
    return bool(
        page.photometric == _PALETTE and not _is_scientific(page.description, page.is_geotiff)
    )


def _is_scientific(description: Any, is_geotiff: bool) -> bool:
    """Whether GDAL, ImageJ, tifffile or an OME writer made the file, not a scanner or editor.

    The numbers in such a file are data, and its palette is only for display.
    """
    return is_geotiff or bool(re.match(r'ImageJ=|\{"shape"|.*<OME', str(description), re.DOTALL))


def is_one_picture(file: File, mode: str | None) -> bool:
    with suppress(InputError, OSError), file.open() as stream:
        return _is_one_picture(stream, mode)
    return False


def _picture_count(series: Any) -> int:
    page = series.keyframe
    return int(math.prod(series.shape) // max(page.size // page.imagedepth, 1))


def whole(file: bytes) -> Array:
    """Returns all pages as one array, in tifffile's order of axes but with the bands last."""
    with _opened(io.BytesIO(file)) as found:
        check_size(sum(series.nbytes for series in found))
        arrays = list(map(_array, found))
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)


def _pictures(array: Array, page: Any, upright: bool, mode: str | None) -> list[Array]:
    """Splits `array`, whose bands are last, into pictures as an Image column would return them.

    This applies the palette, white-is-zero inversion and orientation of `page`.
    """
    bands = (page.samplesperpixel,) if page.samplesperpixel > 1 else ()
    stack = array.reshape(-1, page.imagelength, page.imagewidth, *bands)
    if not bands and (_has_colours(page) or (mode and page.photometric == _PALETTE)):
        stack = (page.colormap.T >> 8).astype(np.uint8)[stack.astype(np.intp)]
    elif page.photometric == _ZERO_IS_WHITE and page.bitspersample in (1, 8) and not bands:
        if mode or not _is_scientific(page.description, page.is_geotiff):
            stack = ~stack
    elif mode in ("RGB", "L") and page.photometric == _RGB:
        stack = stack[..., :3]
    if mode and stack.dtype == np.uint16 and page.bitspersample < 16:
        stack = scaled(stack, page.bitspersample, 16)
    orientation = page.tags.valueof(_ORIENTATION, 1) if upright else 1
    return [pixels.apply_orientation(picture, int(orientation)) for picture in stack]


def pages(file: bytes, mode: str | None, upright: bool) -> list[Array]:
    """Returns each page as a picture, in file order where that is possible."""
    with _opened(io.BytesIO(file)) as found:
        check_size(sum(series.nbytes for series in found))
        # Pages are read one by one if the file lists them all, since a series uses its first
        # page's palette throughout, and may gather pages from all over the file.
        listed = [page.aspage() for page in found[0].parent.pages]
        listed = [page for page in listed if not page.is_reduced]
        if len(listed) == sum(map(_picture_count, found)):
            return [p for page in listed for p in _pictures(_array(page), page, upright, mode)]
        return [p for one in found for p in _pictures(_array(one), one.keyframe, upright, mode)]


def first_page(file: bytes, mode: str | None, upright: bool, has_others: bool = False) -> Any:
    """Returns the value for an Image column: the file, or pixels if Pillow would misread it.

    `has_others` says that another column holds all the pages, so that none is lost.
    """
    is_single = _is_one_picture(io.BytesIO(file), mode)
    with suppress(Refused), pixels.opened(file) as image:
        pixels.check_tiff(image, mode)
        tags: Any = getattr(image, "tag_v2", {})
        bits = max(tags.get(_BITS, (1,)))
        is_scientific = _is_scientific(tags.get(_DESCRIPTION), _GEO_KEYS in tags)
        is_remapped = (
            image.mode == "P" or tags.get(_PHOTOMETRIC) == _ZERO_IS_WHITE or bits in (2, 4)
        )
        if is_single and is_scientific and is_remapped and not mode:
            note("TIFFs of data keep their numbers, not their palette's colours (see --mode)", "")
            return pixels.apply_orientation(
                pixels.read_ids(file), pixels.inspect(file, upright).orientation
            )
        if tags.get(_COMPRESSION, 1) not in _USUAL_COMPRESSIONS or image.mode == "CMYK":
            pixels.read(file, None)  # Refuses what this Pillow cannot decode.
        is_int16 = tags.get(_SAMPLE_FORMAT) == (_SIGNED_INTEGER,) and bits == 16
        if not is_int16:  # Pillow widens int16 to int32.
            if not (is_single or has_others):
                note("a TIFF of several pages reads as its first, and raw() gives the whole file")
            return file
        if is_single:
            orientation = pixels.inspect(file, upright).orientation
            return pixels.apply_orientation(pixels.read(file, None).astype(np.int16), orientation)
    first, *others = pages(file, mode, upright)
    if others and not has_others:
        raise InputError(f"the TIFF has {len(others) + 1} pages, and an Image holds one")
    note("TIFFs that Pillow would misread are stored as their exact pixels, without tags", "")
    return first


def has_twelve_bits(file: bytes) -> bool:
    """Whether a file is a TIFF whose white is 4095, although Pillow reads it as uint16."""
    if not file.startswith(pixels.TIFF_STARTS):
        return False
    with pixels.opened(file) as image:
        return bool(getattr(image, "tag_v2", {}).get(_BITS) == (12,))


def stored_size(file: bytes) -> tuple[tuple[int, int], int]:
    """Returns the first page's stored (height, width) and its orientation tag."""
    with suppress(Refused), pixels.opened(file) as image:
        tags: Any = getattr(image, "tag_v2", {})
        return (tags[_HEIGHT], tags[_WIDTH]), pixels.orientation_of(image, file)
    with _opened(io.BytesIO(file)) as found:
        page = found[0].keyframe
        return (page.imagelength, page.imagewidth), int(page.tags.valueof(_ORIENTATION, 1))

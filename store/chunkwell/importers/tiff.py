"""TIFF files, through tifffile: every band, dtype, byte order and page.

A single page that Pillow gives exactly is stored as its file, and needs no extra.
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
from chunkwell.importers.files import File
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS

TIFF_SUFFIXES = (".tif", ".tiff")
_SUBFILE_TYPE, _DESCRIPTION, _ORIENTATION, _NUMBER_FORMAT, _GEO_KEYS = 254, 270, 274, 339, 34735
_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _COLOURS = 256, 257, 258, 259, 262
_USUAL_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)
_REDUCED = 1
_ZERO_IS_WHITE, _RGB, _PALETTE = 0, 2, 3
# A stack may lie behind a single page, whose description alone says so.
_HIDDEN_STACK = re.compile(r'^ImageJ=.*\nimages=(?!1\n)|"truncated": true', re.DOTALL)


def _is_one_picture(stream: IO[bytes], mode: str | None = None) -> bool:
    """Whether Pillow reads it exactly, and any further pages are only smaller copies."""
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


def _keep_errors(record: logging.LogRecord) -> bool:
    """A filter that takes what tifffile logs about the files that are opened here."""
    if (errors := _errors.get(None)) is None:
        return True
    if record.levelno > logging.WARNING or "missing" in record.getMessage():
        errors.append(record.getMessage())
    return False


logging.getLogger("tifffile").addFilter(_keep_errors)


@contextmanager
def _opened(stream: IO[bytes]) -> Iterator[list[Any]]:
    """Its series, without thumbnails. tifffile only logs some damage, and goes on with less."""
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
    except Exception as error:  # Each codec has its own.
        errors.append(str(error))
    finally:
        _errors.reset(token)
    if errors:
        import_extra("imagecodecs", "images")  # tifffile needs it for most compressions.
        raise InputError(f"the TIFF cannot be read: {errors[0]}")


def _order(series: Any) -> list[int]:
    """The axes with the bands last."""
    return sorted(range(len(series.axes)), key=lambda axis: series.axes[axis] == "S")


def _array(series: Any) -> Array:
    """Of a series, or of one page."""
    check_size(math.prod(series.shape) * series.dtype.itemsize)
    if (count := series.keyframe.imagelength * series.keyframe.imagewidth) > MAX_IMAGE_PIXELS:
        raise InputError(f"{count:,} pixels are more than the limit of {MAX_IMAGE_PIXELS:,}")
    array: Array = series.asarray(maxworkers=1).transpose(_order(series))
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class Series(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    is_one: bool
    """Whether it is a single picture."""
    has_colours: bool
    """Whether its numbers stand for a palette's colours, and mean nothing by themselves."""


def layout(file: File) -> list[Series]:
    """From its headers. It is empty for a bad file."""
    with suppress(InputError, OSError), file.open() as stream, _opened(stream) as found:
        shapes = [tuple(series.shape[axis] for axis in _order(series)) for series in found]
        return [
            Series(shape, series.dtype, _count(series) == 1, _has_colours(series.keyframe))
            for shape, series in zip(shapes, found, strict=True)
        ]
    return []


def _has_colours(page: Any) -> bool:
    return bool(page.photometric == _PALETTE and not _is_data(page.description, page.is_geotiff))


def _is_data(description: Any, is_geotiff: bool) -> bool:
    """Whether GDAL, ImageJ, tifffile or an OME writer made it, and not a scanner or an editor."""
    return is_geotiff or bool(re.match(r'ImageJ=|\{"shape"|.*<OME', str(description), re.DOTALL))


def is_one_picture(file: File, mode: str | None) -> bool:
    with suppress(InputError, OSError), file.open() as stream:
        return _is_one_picture(stream, mode)
    return False


def _count(series: Any) -> int:
    page = series.keyframe
    return int(math.prod(series.shape) // max(page.size // page.imagedepth, 1))


def whole(file: bytes) -> Array:
    """All its pages as one array, in tifffile's order of axes but with the bands last."""
    with _opened(io.BytesIO(file)) as found:
        check_size(sum(series.nbytes for series in found))
        arrays = list(map(_array, found))
    return arrays[0] if len(arrays) == 1 else np.stack(arrays)


def _pictures(array: Array, page: Any, upright: bool, mode: str | None) -> list[Array]:
    """Each as an Image column gives a single page. `array` has its bands last."""
    bands = (page.samplesperpixel,) * (page.samplesperpixel > 1)
    stack = array.reshape(-1, page.imagelength, page.imagewidth, *bands)
    if not bands and (_has_colours(page) or (mode and page.photometric == _PALETTE)):
        stack = (page.colormap.T >> 8).astype(np.uint8)[stack.astype(np.intp)]
    elif page.photometric == _ZERO_IS_WHITE and page.bitspersample in (1, 8) and not bands:
        stack = stack if _is_data(page.description, page.is_geotiff) and not mode else ~stack
    elif mode in ("RGB", "L") and page.photometric == _RGB:
        stack = stack[..., :3]
    turn = page.tags.valueof(_ORIENTATION, 1) if upright else 1
    return [pixels.apply_turn(picture, int(turn)) for picture in stack]


def pages(file: bytes, mode: str | None, upright: bool) -> list[Array]:
    with _opened(io.BytesIO(file)) as found:
        check_size(sum(series.nbytes for series in found))
        # A series takes its first page's palette, and may gather pages from all over the file.
        own = [page.aspage() for page in found[0].parent.pages]
        own = [page for page in own if not page.is_reduced]
        if len(own) == sum(map(_count, found)):
            return [p for page in own for p in _pictures(_array(page), page, upright, mode)]
        return [p for one in found for p in _pictures(_array(one), one.keyframe, upright, mode)]


def first_page(file: bytes, mode: str | None, upright: bool, has_others: bool = False) -> Any:
    """The file, or its pixels where Pillow would misread it. `has_others`: another column does."""
    is_single = _is_one_picture(io.BytesIO(file), mode)
    with suppress(Refused), pixels.opened(file) as image:
        pixels.check_tiff(image, mode)
        tags: Any = getattr(image, "tag_v2", {})
        bits = max(tags.get(_BITS, (1,)))
        is_data = _is_data(tags.get(_DESCRIPTION), _GEO_KEYS in tags)
        is_shaded = image.mode == "P" or tags.get(_COLOURS) == _ZERO_IS_WHITE or bits in (2, 4)
        if is_single and is_data and is_shaded and not mode:
            note("TIFFs of data keep their numbers, not their palette's colours (see --mode)", "")
            return pixels.apply_turn(pixels.read_ids(file), pixels.inspect(file, upright).turn)
        if tags.get(_COMPRESSION, 1) not in _USUAL_COMPRESSIONS or image.mode == "CMYK":
            pixels.read(file, None)  # Refuses what this Pillow cannot decode.
        is_int16 = tags.get(_NUMBER_FORMAT) == (2,) and bits == 16
        if not is_int16:  # Pillow widens those.
            if not (is_single or has_others):
                note("a TIFF of several pages reads as its first, and raw() gives the whole file")
            return file
        if is_single:
            turn = pixels.inspect(file, upright).turn
            return pixels.apply_turn(pixels.read(file, None).astype(np.int16), turn)
    first, *others = pages(file, mode, upright)
    if others and not has_others:
        raise InputError(f"the TIFF has {len(others) + 1} pages, and an Image holds one")
    note("TIFFs that Pillow would misread are stored as their exact pixels, without tags", "")
    return first


def stored_size(file: bytes) -> tuple[tuple[int, int], int]:
    with suppress(Refused), pixels.opened(file) as image:
        tags: Any = getattr(image, "tag_v2", {})
        return (tags[_HEIGHT], tags[_WIDTH]), pixels.turn_of(image, file)
    with _opened(io.BytesIO(file)) as found:
        page = found[0].keyframe
        return (page.imagelength, page.imagewidth), int(page.tags.valueof(_ORIENTATION, 1))

"""Draws one value or one row as a picture."""

import base64
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from chunkwell.display.annotations import (
    OVERLAY_SPATIALS,
    annotate,
    colours_of,
    is_overlay,
)
from chunkwell.display.layouts import CHANNEL_COUNTS, MIN_SIDE
from chunkwell.display.masks import flatten_class_map
from chunkwell.errors import MissingExtraError
from chunkwell.read.column_view import ColumnView
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape

_EVENTS_SHOWN, _EVENT_SIDE, _TIME_ROWS = 1_000_000, 1024, 128
_STRIP_ELEMENTS = 1 << 20
_WAVEFORM_SIZE = 128, 256
SOUND_SHOWN = 1 << 21
"""How many samples from the start of a sound are drawn in a thumbnail."""


class MediaPreview(NamedTuple):
    """A picture and a caption for a video or sound file, made without reading all of it."""

    pixels: Array | None
    caption: str


def media_preview(column: ColumnView, row: int) -> MediaPreview | None:
    """Returns a video's middle frame or the waveform of a sound's start, or None for None."""
    if (shape := column.shape(row)) is None:
        return None
    count, is_video = shape[0], traits_of(column.kind).spatial == "video"
    try:
        if is_video:
            caption = f"{count:,} frames of {shape[2]}x{shape[1]}"
            return MediaPreview(column[row, count // 2] if count else None, caption)
        caption = sound_text(column, row, count)
        return MediaPreview(waveform(column[row, :SOUND_SHOWN]) if count else None, caption)
    except MissingExtraError as error:
        return MediaPreview(None, str(error))


def sound_text(column: ColumnView, row: int, count: int) -> str:
    """Describes a sound of `count` samples by its duration and rate."""
    rate = column.rate(row) or 1
    return f"{count / rate:,.2f} s at {rate:,} Hz"


def waveform(samples: Array, size: Shape = _WAVEFORM_SIZE) -> Array:
    height, width = size
    starts, values = np.arange(width) * len(samples) // width, np.nan_to_num(samples).clip(-1, 1)
    lows, highs = (
        np.minimum.reduceat(values.min(1), starts),
        np.maximum.reduceat(values.max(1), starts),
    )
    levels = np.linspace(1, -1, height)[:, None] * (peak := np.abs(values).max() or 1)
    is_inside = (lows - peak / height <= levels) & (levels <= highs + peak / height)
    return np.where(is_inside[..., None], (90, 190, 255), 0).astype(np.uint8)


def as_rgb(pixels: Array, levels: tuple[float, float] | None = None) -> Array:
    """Converts pixels to uint8 RGB, stretching `levels` (low, high) over 0 to 255.

    Without `levels`, uint8 values are kept, and other types are stretched over their finite range.
    """
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    pixels = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    if pixels.dtype != np.uint8 or levels:
        strips = np.array_split(pixels, min(pixels.size // _STRIP_ELEMENTS + 1, len(pixels)))
        low, high = levels or _finite_range(strips)
        pixels = np.concatenate([_stretched(strip, low, high) for strip in strips])
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2)


def _finite_range(strips: list[Array]) -> tuple[float, float]:
    finite = (values[np.isfinite(values)] for values in map(real_values, strips))
    ends = [end for values in finite if values.size for end in (values.min(), values.max())]
    return min(ends, default=0), max(ends, default=0)


def _stretched(pixels: Array, low: float, high: float) -> Array:
    with np.errstate(all="ignore"):  # Values are halved so that no difference overflows.
        shares = np.nan_to_num((real_values(pixels) / 2 - low / 2) / (high / 2 - low / 2 or 1))
    return np.asarray(shares.clip(0, 1) * 255, np.uint8)


def real_values(values: Array) -> Array:
    """Converts values to float64, taking the magnitude of complex numbers."""
    return (np.abs(values) if values.dtype.kind == "c" else values).astype(float)


def event_scale(sensor: Any, side: int) -> int:
    """Returns the largest whole factor that can shrink a sensor and leave it `side` pixels long.

    It is 1 for a sensor that is smaller than that.
    """
    return int(max(max(sensor[:2]) // side, 1))


def event_frame(events: Array, sensor: Any, side: int) -> Array:
    """Sums events into one RGB frame, with on events in green and off events in magenta.

    If the events have no y, time runs down the frame.
    """
    names, scale = events.dtype.names or (), event_scale(sensor, side)
    height, width = -(-sensor[1] // scale) if "y" in names else _TIME_ROWS, -(-sensor[0] // scale)
    if not len(events):
        return np.zeros((height, width, 3), np.uint8)
    if "y" in names:
        y = events["y"] // scale
    else:
        since = (events["t"] - events["t"].min()).astype(float)
        y = (since / (since.max() or 1) * (height - 1)).astype(int)
    is_on = events["p"] % 2 if "p" in names else 1
    places = (y.astype(np.int64) * width + events["x"] // scale) * 2 + is_on
    counts = np.bincount(places, minlength=height * width * 2).reshape(height, width, 2)
    levels = np.minimum(counts * (255 / np.percentile(counts[counts > 0], 95)), 255)
    frame: Array = levels.astype(np.uint8)[..., [0, 1, 0]]
    return frame


def _tinted(pixels: Array, mask: Array) -> Array:
    """Blends a mask over pixels, with a colour for each instance or class.

    In a class map, 0 (background) is left uncoloured, and so is 255 (void) beside other classes.
    """
    if mask.ndim <= 2:
        ids = flatten_class_map(mask).numbers
    else:
        stack = mask.reshape(-1, *mask.shape[-2:]) != 0
        ids = np.zeros(mask.shape[-2:], np.int64)
        for number in np.argsort(-stack.sum((1, 2))):  # Smaller instances go on top.
            ids[stack[number]] = number + 1
    shown = ids != 0
    numbers, places = np.unique(ids[shown], return_inverse=True)
    result = pixels.copy()
    result[shown] = (pixels[shown] + colours_of(numbers)[places]) / 2
    return result


def pixels_of(kind: Column, value: Any) -> Array | None:
    """Returns a value's RGB pixels, or None if it cannot be drawn by itself."""
    if isinstance(value, MediaPreview):
        return value.pixels
    if not isinstance(value, np.ndarray):
        return None
    spatial = traits_of(kind).spatial
    if spatial is None or spatial in OVERLAY_SPATIALS:
        return None
    if spatial == "events":
        return event_frame(value[:_EVENTS_SHOWN], traits_of(kind).sensor_size, _EVENT_SIDE)
    if not value.size:
        return None
    if spatial == "video":
        return as_rgb(value[len(value) // 2])
    if spatial == "mask":
        return (
            _tinted(np.zeros((*value.shape[-2:], 3), np.uint8), value) if value.ndim > 1 else None
        )
    has_image_axes = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in CHANNEL_COUNTS)
    looks_like_image = has_image_axes and min(value.shape[:2]) >= MIN_SIDE
    return as_rgb(value) if spatial == "image" or looks_like_image else None


def resized_to_fit(pixels: Array, side: int) -> Image.Image:
    small = max(pixels.shape[:2]) < side
    scale = side / max(pixels.shape[:2])
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    method = Image.Resampling.NEAREST if small else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize(size, method)


def png_url(image: Image.Image, **options: Any) -> str:
    image.save(file := io.BytesIO(), "png", **options)
    return data_url("png", file.getvalue())


def data_url(file_format: str, file: bytes) -> str:
    return f"data:image/{file_format};base64,{base64.b64encode(file).decode()}"


def picture_of(schema: Mapping[str, Column], row: Mapping[str, Any], side: int) -> Any:
    """Draws the row's main picture under its masks and annotations. Returns None if it has none."""
    order = ("image", "video", "events", "array", "mask", None)
    spatials = {name: traits_of(kind).spatial for name, kind in schema.items()}
    names = [name for wanted in order for name in schema if spatials[name] == wanted]
    pictures = (
        (name, pixels_of(schema[name], row[name]))
        for name in names
        if not is_overlay(name, schema[name])
    )
    main, pixels = next(((name, p) for name, p in pictures if p is not None), ("", None))
    if pixels is None:
        return None
    arrays = {
        name: value for name, value in row.items() if isinstance(value, np.ndarray) and name != main
    }
    for name, value in arrays.items():
        if spatials[name] == "mask" and value.shape[-2:] == pixels.shape[:2]:
            pixels = _tinted(pixels, value)
    picture = resized_to_fit(pixels, side)
    annotate(picture, picture.width / pixels.shape[1], schema, row)
    return picture

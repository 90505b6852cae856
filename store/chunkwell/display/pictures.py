"""Turns pixels, events and sounds into RGB pictures."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from chunkwell.read.column_view import ColumnView
from chunkwell_encoders.base import Array, Shape

_TIME_ROWS = 128
_STRIP_ELEMENTS = 1 << 20
_WHITES = [(1 << bits) - 1 for bits in (8, 10, 12, 14, 16)]
SOUND_SHOWN = 1 << 21
"""How many samples from the start of a sound are drawn in a thumbnail."""


def sound_text(column: ColumnView, row: int, count: int) -> str:
    """Describes a sound of `count` samples by its duration and rate."""
    rate = column.rate(row) or 1
    return f"{count / rate:,.2f} s at {rate:,} Hz"


def waveform(samples: Array, size: Shape) -> Array:
    height, width = size
    starts, values = np.arange(width) * len(samples) // width, np.nan_to_num(samples).clip(-1, 1)
    lows, highs = (
        np.minimum.reduceat(values.min(1), starts),
        np.maximum.reduceat(values.max(1), starts),
    )
    levels = np.linspace(1, -1, height)[:, None] * (peak := np.abs(values).max() or 1)
    is_inside = (lows - peak / height <= levels) & (levels <= highs + peak / height)
    return np.where(is_inside[..., None], (90, 190, 255), 0).astype(np.uint8)


def white_of(pixels: Array) -> int | None:
    """Returns the value to draw as white in an image's colours, unless they are signed or floats.

    Cameras and depth sensors often use only the low bits of 16, and would look black.
    """
    if pixels.dtype != np.uint16:
        return 1 if pixels.dtype == bool else None
    largest = pixels.max() or _WHITES[-1]
    return next(white for white in _WHITES if white >= largest)


def looks_like_alpha(channel: Array) -> bool:
    """A band of measurements seldom fills its dtype, and as opacity it would hide the picture."""
    return channel.dtype.kind == "u" and channel.max() > np.iinfo(channel.dtype).max // 2


def as_rgb(
    pixels: Array, levels: tuple[float, float] | None = None, has_alpha: bool = False
) -> Array:
    """Converts pixels to uint8 RGB, stretching `levels` (low, high) over 0 to 255.

    Without `levels`, uint8 values are kept, and other types are stretched over their finite range.
    With `has_alpha`, the last channel is unsigned opacity, which is kept unless all is opaque.
    """
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    colours = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    if colours.dtype != np.uint8 or levels:
        strips = np.array_split(colours, min(colours.size // _STRIP_ELEMENTS + 1, len(colours)))
        low, high = levels or _finite_range(strips)
        low, high = (low, high) if low < high else (0, 1)  # One value has no range to stretch.
        colours = np.concatenate([_stretched(strip, low, high) for strip in strips])
    colours = colours if colours.shape[2] == 3 else colours.repeat(3, 2)
    if not has_alpha:
        return colours
    alpha = (pixels[..., -1:] >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    return colours if alpha.min() == 255 else np.concatenate([colours, alpha], 2)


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


def png_url(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "png", compress_level=1)
    return data_url("png", file.getvalue())


def data_url(file_format: str, file: bytes) -> str:
    return f"data:image/{file_format};base64,{base64.b64encode(file).decode()}"

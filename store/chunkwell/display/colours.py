"""The colours of classes and objects. Stepping by the golden ratio keeps their hues apart."""

import colorsys

import numpy as np
from PIL import Image

from chunkwell.display.masks import COLOURS
from chunkwell_encoders.base import Array

_LEAST_BRIGHTNESS = 150


def _lightened(colours: Array) -> Array:
    """Mixes each colour with enough white that black text on it is readable."""
    brightness = colours @ [[0.299], [0.587], [0.114]]
    white = np.maximum(_LEAST_BRIGHTNESS - brightness, 0) / (255 - brightness)
    lighter: Array = (colours + white * (255 - colours)).astype(np.uint8)
    return lighter


def _palette() -> Array:
    """Returns the colours, which cycle through vivid, pale and dull since hues alone repeat."""
    steps, tones = np.arange(COLOURS) * 0.618034 % 1, np.arange(COLOURS)[:, None] % 3
    hues = np.multiply([colorsys.hsv_to_rgb(hue, 0.85, 1) for hue in steps], 255)
    return _lightened(np.choose(tones, [hues, hues * 0.5 + 127, hues * 0.62 + 40]))


PALETTE = _palette()
# These two are indexed by `FlatMask.colours`: a translucent inside and an opaque edge per colour.
_MASK_PALETTE = bytes(3) + PALETTE.repeat(2, 0).tobytes()
_MASK_OPACITY = bytes([0, *[96, 255] * COLOURS])


def mask_picture(colours: Array) -> Image.Image:
    """Returns what `FlatMask.colours` gives as a picture with a palette and transparency."""
    picture = Image.fromarray(colours)
    picture.putpalette(_MASK_PALETTE)
    picture.info["transparency"] = _MASK_OPACITY
    return picture

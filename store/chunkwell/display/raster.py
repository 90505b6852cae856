"""Draws a `Scene` and its layers as one picture, in the colours that the browser uses."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chunkwell.display.annotations import Objects
from chunkwell.display.colours import PALETTE, mask_picture
from chunkwell.display.layers import Scene
from chunkwell.display.text import one_line, shortened
from chunkwell_encoders.base import Array

_MAX_COORDINATE, _CAPTION_CHARACTERS, _POINT_RADIUS, _SQUARE = 1e6, 24, 1.5, 8


def rasterised(scene: Scene, side: int) -> Image.Image:
    """Returns the scene with its longer side `side` pixels long."""
    picture = Image.fromarray(scene.pixels)
    scale = side / max(picture.size)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    picture = picture.resize(size, Image.Resampling.NEAREST if scale > 1 else None)
    if picture.mode == "RGBA":
        picture = Image.alpha_composite(_chequered(size), picture).convert("RGB")
    for _, flat, classes in scene.masks:
        mask = mask_picture(flat.colours(classes)).convert("RGBA")
        mask = mask.resize(size, Image.Resampling.NEAREST if scale > 1 else None)
        picture.paste(mask, mask=mask)
    (top, left), (height, width) = scene.window.origin, scene.window.shape
    for objects in scene.objects:
        placed = objects.coordinates.astype(float)
        pairs = placed[..., :2] if placed.ndim == 3 else placed.reshape(-1, 2)
        pairs[:] = (pairs - (left, top)) * (size[0] / width, size[1] / height)
        _draw_objects(ImageDraw.Draw(picture), objects, placed)
    return picture


def _chequered(size: tuple[int, int]) -> Image.Image:
    is_light = (np.indices(size[::-1]) // _SQUARE).sum(0) % 2
    return Image.fromarray(np.where(is_light, 192, 144).astype(np.uint8)).convert("RGBA")


def _draw_objects(draw: ImageDraw.ImageDraw, objects: Objects, placed: Array) -> None:
    font, classes = ImageFont.load_default(10), objects.classes
    for at, own in enumerate(placed.tolist()):
        colour = tuple(PALETTE[(classes.ids[at] if classes else at + 1) % len(PALETTE)].tolist())
        if placed.ndim == 3:
            for x, y, visibility in own:
                if visibility > 0 and abs(x) + abs(y) < _MAX_COORDINATE:
                    draw.circle((x, y), _POINT_RADIUS + 1, "white")
                    draw.circle((x, y), _POINT_RADIUS, colour)
        elif own[0] <= own[2] and own[1] <= own[3] and sum(map(abs, own)) < _MAX_COORDINATE:
            draw.rectangle(own, outline=colour)
            if text := classes and one_line(shortened(classes.names[at], _CAPTION_CHARACTERS)):
                corner = max(own[0], 0), max(own[1], 0)
                _, _, right, bottom = draw.textbbox(corner, text, font)
                draw.rectangle((*corner, right + 1, bottom), colour)
                draw.text((corner[0] + 1, corner[1] - 1), text, "black", font)

"""Scenes and errors as the page receives them."""

import base64
import io
import logging
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from chunkwell.display.annotations import Classes, Objects, colours_of
from chunkwell.display.layers import Scene
from chunkwell.display.masks import COLOURS, Flat
from chunkwell.errors import ChunkwellError, CorruptionError
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.parts import Window

_log = logging.getLogger("chunkwell")
_LEAST_BRIGHTNESS = 150


def _lightened(colours: Array) -> Array:
    """Mixed with as much white as black text needs."""
    brightness = colours @ [[0.299], [0.587], [0.114]]
    white = np.maximum(_LEAST_BRIGHTNESS - brightness, 0) / (255 - brightness)
    lighter: Array = (colours + white * (255 - colours)).astype(np.uint8)
    return lighter


def _palette() -> Array:
    """Hues alone repeat too soon, so colours are vivid, pale and dull in turn."""
    hues, tones = colours_of(np.arange(COLOURS)), np.arange(COLOURS)[:, None] % 3
    return _lightened(np.choose(tones, [hues, hues * 0.5 + 127, hues * 0.62 + 40]))


PALETTE = _palette()
_MASK_PALETTE = bytes(3) + PALETTE.repeat(2, 0).tobytes()
_MASK_OPACITY = bytes([0, *[96, 255] * COLOURS])
_ALWAYS_LOSSLESS_PIXELS, _NAME_CHARACTERS, _FARTHEST = 128 * 128, 60, 1e9


def message_of(error: Exception) -> str:
    """Ours are free of credentials. Any other's text might hold one, so it is only logged."""
    if isinstance(error, CorruptionError) and error.damage and error.damage[0].rows:
        file, column, rows, reason = error.damage[0]  # A tile has room only for the start.
        place = f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]} to {rows[-1]}"
        return f"column {column!r} is damaged: {reason} ({place}, {file})"
    if isinstance(error, ChunkwellError):
        return str(error)
    _log.error("the browser's server failed", exc_info=error)
    return f"an unexpected {type(error).__name__}; the server's log has the details"


def scene_json(scene: Scene, is_lossless: bool, most_objects: int) -> dict[str, Any]:
    """Coordinates are the sample's own pixels, and `window` is the left, top, width and height."""
    pixels, window, notes = scene.pixels, scene.window, list(scene.notes)
    layers = [
        {"column": column, "mask": _mask_url(flat.colours(classes))}
        for column, flat, classes in scene.masks
    ]
    names: dict[str, list[Any]] = {}  # By the column of classes, which several layers may share.
    for objects in scene.objects:
        layers.append(layer := _objects_json(objects, window, most_objects, notes))
        if objects.classes and "boxes" in layer:
            own = [_name(objects.classes, place, x, y) for place, _, x, y, *_ in layer["boxes"]]
            names.setdefault(objects.classes.column, []).append((objects.column, own))
    for column, flat, classes in scene.masks:
        if classes:
            own = (
                [] if classes.column in names else _mask_names(scene, flat, classes)[:most_objects]
            )
            names.setdefault(classes.column, []).append((column, own))
    is_lossless |= pixels.shape[0] * pixels.shape[1] <= _ALWAYS_LOSSLESS_PIXELS
    return {
        "picture": _png_url(Image.fromarray(pixels)) if is_lossless else _jpeg_url(pixels),
        "size": pixels.shape[1::-1],
        "window": [*window.origin[::-1], *window.shape[::-1]],
        "layers": layers,
        "names": [
            {"layers": [column for column, _ in some], "tags": [t for _, own in some for t in own]}
            for some in names.values()
        ],
        "notes": notes,
    }


def _objects_json(objects: Objects, window: Window, most: int, notes: list[str]) -> dict[str, Any]:
    """Each box or point is its object's place, its colour, and its coordinates."""
    column, coordinates, classes = objects
    ids = classes.ids if classes else range(1, len(coordinates) + 1)
    are_points = coordinates.ndim == 3
    places = np.arange(len(coordinates))
    if are_points:
        is_visible = coordinates[..., 2] > 0
        places, coordinates = np.nonzero(is_visible)[0], coordinates[is_visible][:, :2]
    is_sound = (np.abs(coordinates) < _FARTHEST).all(1)
    if not are_points:
        is_sound &= (coordinates[:, :2] <= coordinates[:, 2:]).all(1)
    start = np.array(window.origin[::-1])
    is_inside = (
        (coordinates[:, -2:] >= start) & (coordinates[:, :2] <= start + window.shape[::-1])
    ).all(1)
    is_drawn = is_sound & is_inside
    is_spare = is_drawn & ~np.isin(places, np.unique(places[is_drawn])[:most])
    for which, why in [
        (~is_sound, "not finite" if are_points else "of negative size or not finite"),
        (is_sound & ~is_inside, "outside the picture"),
        (is_spare, f"past the first {most:,} objects"),
    ]:
        if count := np.count_nonzero(which):
            notes.append(f"{column}: {count:,} {why}")
    is_drawn &= ~is_spare
    rounded = coordinates[is_drawn].astype(float).round(2)
    found = zip(places[is_drawn].tolist(), rounded.tolist(), strict=True)
    shapes = [[place, ids[place] % COLOURS, *numbers] for place, numbers in found]
    return {"column": column, "points" if are_points else "boxes": shapes}


def _name(classes: Classes, place: int, x: float, y: float) -> list[Any]:
    return [classes.names[place][:_NAME_CHARACTERS], classes.ids[place] % COLOURS, x, y]


def _mask_names(scene: Scene, flat: Flat, classes: Classes) -> list[Any]:
    (top, left), shape, size, _ = scene.window
    down, across = shape[0] / size[0], shape[1] / size[1]
    return [_name(classes, at, left + x * across, top + y * down) for at, y, x in flat.corners()]


def _mask_url(colours: Array) -> str:
    (image := Image.fromarray(colours)).putpalette(_MASK_PALETTE)
    return _png_url(image, transparency=_MASK_OPACITY)


def _png_url(image: Image.Image, **options: Any) -> str:
    image.save(file := io.BytesIO(), "png", compress_level=1, **options)
    return _data_url("png", file.getvalue())


def _jpeg_url(pixels: Array) -> str:
    return _data_url("jpeg", simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 88))


def _data_url(file_format: str, file: bytes) -> str:
    return f"data:image/{file_format};base64,{base64.b64encode(file).decode()}"

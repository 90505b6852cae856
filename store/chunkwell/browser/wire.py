"""Encodes scenes and errors in the form that the page receives."""

import logging
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from chunkwell.display.annotations import Classes, Objects
from chunkwell.display.colours import mask_picture
from chunkwell.display.layers import Scene
from chunkwell.display.masks import COLOURS, FlatMask
from chunkwell.display.pictures import data_url, png_url
from chunkwell.display.rows import failure_text
from chunkwell.display.text import shortened
from chunkwell.errors import ChunkwellError
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.parts import CropWindow

_log = logging.getLogger("chunkwell")
_ALWAYS_LOSSLESS_PIXELS, _NAME_CHARACTERS, _MAX_COORDINATE = 128 * 128, 60, 1e9


def message_of(error: Exception) -> str:
    """Returns the text that the page shows for an error.

    Chunkwell's own messages hold no credentials. Any other error's might, so it is only logged.
    """
    if isinstance(error, ChunkwellError):
        return failure_text(error)
    _log.error("the browser's server failed", exc_info=error)
    return f"an unexpected {type(error).__name__}; the server's log has the details"


def scene_json(scene: Scene, is_lossless: bool, most_objects: int) -> dict[str, Any]:
    """Encodes a scene. Coordinates are in the sample's pixels, before any resizing.

    `window` is [left, top, width, height], and `size` is the picture's [width, height].
    """
    pixels, window, notes = scene.pixels, scene.window, list(scene.notes)
    layers = [
        {"column": column, "mask": png_url(mask_picture(flat.colours(classes)))}
        for column, flat, classes in scene.masks
    ]
    # Name tags are grouped by the column of classes, which several layers may share.
    names: dict[str, list[Any]] = {}
    for objects in scene.objects:
        layers.append(layer := _objects_json(objects, window, most_objects, notes))
        if objects.classes and "boxes" in layer:
            own = [_name_tag(objects.classes, place, x, y) for place, _, x, y, *_ in layer["boxes"]]
            names.setdefault(objects.classes.column, []).append((objects.column, own))
    for column, flat, classes in scene.masks:
        if classes:
            own = (
                []
                if classes.column in names
                else _mask_name_tags(scene, flat, classes)[:most_objects]
            )
            names.setdefault(classes.column, []).append((column, own))
    # Alpha is sent apart, so that the page can turn it off where the channel is a measurement.
    alpha = png_url(Image.fromarray(pixels[..., 3])) if pixels.shape[2] == 4 else None
    pixels = pixels[..., :3]
    is_lossless |= pixels.shape[0] * pixels.shape[1] <= _ALWAYS_LOSSLESS_PIXELS
    return {
        "picture": png_url(Image.fromarray(pixels)) if is_lossless else _jpeg_url(pixels),
        "alpha": alpha,
        "size": pixels.shape[1::-1],
        "window": [*window.origin[::-1], *window.shape[::-1]],
        "layers": layers,
        "names": [
            {"layers": [column for column, _ in some], "tags": [t for _, own in some for t in own]}
            for some in names.values()
        ],
        "notes": notes,
    }


def _objects_json(
    objects: Objects, window: CropWindow, most: int, notes: list[str]
) -> dict[str, Any]:
    """Encodes one layer. Each box or point is [object's index, colour, *coordinates].

    It adds to `notes` how many were left out, and why.
    """
    column, coordinates, classes = objects
    ids = classes.ids if classes else range(1, len(coordinates) + 1)
    are_points = coordinates.ndim == 3
    places = np.arange(len(coordinates))
    if are_points:
        is_visible = coordinates[..., 2] > 0
        places, coordinates = np.nonzero(is_visible)[0], coordinates[is_visible][:, :2]
    is_valid = (np.abs(coordinates) < _MAX_COORDINATE).all(1)
    if not are_points:
        is_valid &= (coordinates[:, :2] <= coordinates[:, 2:]).all(1)
    start = np.array(window.origin[::-1])
    is_inside = (
        (coordinates[:, -2:] >= start) & (coordinates[:, :2] <= start + window.shape[::-1])
    ).all(1)
    is_drawn = is_valid & is_inside
    is_excess = is_drawn & ~np.isin(places, np.unique(places[is_drawn])[:most])
    for which, why in [
        (~is_valid, "not finite" if are_points else "of negative size or not finite"),
        (is_valid & ~is_inside, "outside the picture"),
        (is_excess, f"past the first {most:,} objects"),
    ]:
        if count := np.count_nonzero(which):
            notes.append(f"{column}: {count:,} {why}")
    is_drawn &= ~is_excess
    rounded = coordinates[is_drawn].astype(float).round(2)
    found = zip(places[is_drawn].tolist(), rounded.tolist(), strict=True)
    shapes = [[place, ids[place] % COLOURS, *numbers] for place, numbers in found]
    return {"column": column, "points" if are_points else "boxes": shapes}


def _name_tag(classes: Classes, place: int, x: float, y: float) -> list[Any]:
    return [shortened(classes.names[place], _NAME_CHARACTERS), classes.ids[place] % COLOURS, x, y]


def _mask_name_tags(scene: Scene, flat: FlatMask, classes: Classes) -> list[Any]:
    (top, left), shape, size, _ = scene.window
    down, across = shape[0] / size[0], shape[1] / size[1]
    return [
        _name_tag(classes, at, left + x * across, top + y * down) for at, y, x in flat.corners()
    ]


def _jpeg_url(pixels: Array) -> str:
    return data_url("jpeg", simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 88))

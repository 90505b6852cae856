"""Draws a row's boxes, keypoints and class names over its picture."""

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.boxes import corners_of

_FARTHEST, _CAPTION_CHARACTERS, _POINT_RADIUS = 1e6, 24, 1.5


def colours_of(numbers: Array) -> Array:
    hues = numbers * 0.618034 % 1
    return np.multiply([colorsys.hsv_to_rgb(hue, 0.85, 1) for hue in hues], 255).reshape(-1, 3)


def class_names_of(kind: Column, value: Any) -> list[str] | None:
    """For a value of a `Labels` column."""
    classes = traits_of(kind).classes
    if classes is None or not isinstance(value, np.ndarray):
        return None
    return [classes.get(number, str(number)) for number in value.tolist()]


def is_overlay(name: str, kind: Column) -> bool:
    """A plain tensor with "box" in its name counts, as the first release's boxes were such."""
    spatial = traits_of(kind).spatial
    is_plain = spatial == "array" and "box" in name.lower()
    return is_plain or spatial in ("boxes", "box records", "keypoints")


def annotate(
    picture: Image.Image, scale: float, schema: Mapping[str, Column], row: Mapping[str, Any]
) -> None:
    """An object has the colour of its mask, and the name from a `Labels` column of its length."""
    draw = ImageDraw.Draw(picture)
    labels = list(filter(None, (class_names_of(kind, row[name]) for name, kind in schema.items())))
    for name, kind in schema.items():
        value, traits = row[name], traits_of(kind)
        if traits.spatial == "box records" and isinstance(value, np.ndarray):
            value = _latest_boxes(value, traits.time_field)
        if not (is_overlay(name, kind) and isinstance(value, np.ndarray) and value.ndim > 1):
            continue
        colours = list(map(tuple, colours_of(np.arange(1, len(value) + 1)).astype(int).tolist()))
        if traits.spatial == "keypoints":
            _draw_points(draw, value * [scale, scale, 1], colours)
        elif value.shape[1:] == (4,) and value.dtype.kind != "c":
            names = next((names for names in labels if len(names) == len(value)), [""] * len(value))
            _draw_boxes(draw, corners_of(value, traits.box_format) * scale, colours, names)


def _latest_boxes(records: Array, time: str | None) -> Array:
    if time is not None and len(records):
        records = records[records[time] == records[time].max()]
    return np.stack([records[name] for name in "xywh"], 1)


def _draw_points(draw: ImageDraw.ImageDraw, points: Array, colours: list[Any]) -> None:
    for own, colour in zip(points.tolist(), colours, strict=True):
        for x, y, visibility in own:
            if visibility > 0 and abs(x) + abs(y) < _FARTHEST:
                draw.circle((x, y), _POINT_RADIUS + 1, "white")
                draw.circle((x, y), _POINT_RADIUS, colour)


def _draw_boxes(
    draw: ImageDraw.ImageDraw, corners: Array, colours: list[Any], names: list[str]
) -> None:
    font, boxes = ImageFont.load_default(10), corners.reshape(-1, 4).tolist()
    for box, colour, name in zip(boxes, colours, names, strict=True):
        if not (box[0] <= box[2] and box[1] <= box[3] and sum(map(abs, box)) < _FARTHEST):
            continue
        draw.rectangle(box, outline=colour)
        if text := " ".join(name[:_CAPTION_CHARACTERS].split()).encode(errors="replace").decode():
            corner = max(box[0], 0), max(box[1], 0)
            _, _, right, bottom = draw.textbbox(corner, text, font)
            draw.rectangle((*corner, right + 1, bottom), colour)
            draw.text((corner[0] + 1, corner[1] - 1), text, "black", font)

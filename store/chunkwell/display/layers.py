"""Finds which of a row's masks, boxes and keypoints belong over a picture."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import takewhile
from typing import Any, NamedTuple

from chunkwell.display.annotations import (
    Classes,
    Objects,
    annotation_columns,
    classes_of,
    is_overlay,
    label_columns,
    objects_of,
)
from chunkwell.display.layouts import (
    MIN_SIDE,
    Layout,
    has_picture,
    layout_of,
    picture_columns,
    role_of,
)
from chunkwell.display.masks import FlatMask, flatten_mask, flatten_mask_slices
from chunkwell.display.rows import Row, TooLarge, failure_text
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import CropWindow

_LARGEST_SHARE = 1.5
"""Coordinates that are shares of the picture stay below this, even where a box overhangs it."""


class Scene(NamedTuple):
    """One picture, and the layers to draw over it."""

    pixels: Array
    """uint8 RGB, or RGBA if any of it is not opaque."""
    window: CropWindow
    """The part of the sample's pixels that is shown."""
    masks: list[tuple[str, FlatMask, Classes | None]]
    objects: list[Objects]
    notes: list[str]
    """Messages for the user about anything that is not shown."""


def main_column(row: Row) -> str | None:
    """Returns the first column with a picture. An unreadable tensor, maybe a label, comes last."""
    names = picture_columns(row.schema)
    for name in names:
        with row.doing_without(name) if role_of(row.schema[name]) == "array" else nullcontext():
            if has_picture(row, name):
                return name
    if errors := [row.failures[name] for name in names if name in row.failures]:
        raise errors[0]
    return None


def _is_main(row: Row, name: str) -> bool:
    """Whether `name`, which has a picture, is the first readable column that has one."""
    earlier = takewhile(lambda other: other != name, picture_columns(row.schema))
    return not any(row.readable_shape(n) is not None and has_picture(row, n) for n in earlier)


def layer_columns(schema: dict[str, Column]) -> list[str]:
    """Returns the columns that are drawn over a picture: boxes, keypoints and masks."""
    return [n for n, kind in schema.items() if is_overlay(kind) or role_of(kind) == "mask"]


def add_layers(
    scenes: list[Scene],
    row: Row,
    name: str,
    layout: Layout | None,
    index: Sequence[slice] = (),
    ends: Sequence[int | None] | None = None,
) -> None:
    """Adds the row's masks, boxes and keypoints to consecutive scenes of column `name`.

    `index` is the part of the sample that the scenes show. `ends` has the time at which each scene
    ends, or None for a scene that lasts to the end of the sample. Without a layout, no layer can be
    added. The row's main picture gets a note for each layer that it cannot show.
    """
    schema, is_main = row.schema, _is_main(row, name)
    values = row.readable_values(annotation_columns(schema))
    notes, objection = [], _objection_to_objects(row, name, layout)
    if objection is None:
        for scene, end in zip(scenes, ends or [None] * len(scenes), strict=True):
            scene.objects.extend(objects_of(schema, values, end))
        timed = [n for n in values if traits_of(schema[n]).time_field and values[n] is not None]
        notes += [f"{other}: only the latest" for other in timed if ends is None]
    for other in layer_columns(schema):
        shape = row.shape(name) if other == name else row.readable_shape(other)
        if not shape or 0 in shape:
            continue
        if role_of(schema[other]) != "mask":
            notes += [f"{other}: not drawn, as {objection}"] * bool(is_main and objection)
        elif role_of(schema[name]) != "mask" or is_main or other == name:
            try:
                with nullcontext() if other == name else row.doing_without(other):
                    is_drawn = layout and _add_mask(scenes, row, other, layout, index, values)
                    if is_main and not is_drawn:
                        notes.append(
                            f"{other}: not drawn, as shape {shape} does not fit this picture"
                        )
            except TooLarge:
                notes.append(f"{other}: too large to draw")
    notes += [f"{n} cannot be read: {failure_text(error)}" for n, error in row.failures.items()]
    for scene in scenes:
        scene.notes.extend([*notes, *_doubts(scene, layout, schema, values)])


def _objection_to_objects(row: Row, name: str, layout: Layout | None) -> str | None:
    """Says why boxes and keypoints are not drawn over column `name`, or gives None if they are.

    They go on the first picture column and on others of its size. An image, video or events column
    counts as the first even if its value is None.
    """
    if layout is None:
        return "this picture has no place for them"
    if layout.is_volume or not layout.is_facing:
        return "they do not say which slice they are on"
    for first in picture_columns(row.schema):
        if first == name:
            break
        is_there = row.readable_shape(first) is not None
        if role_of(row.schema[first]) in ("image", "video", "events") and not is_there:
            return f"{first} {'cannot be read' if first in row.failures else 'is None'}"
        if is_there and has_picture(row, first):
            is_alike = _sides(row, first) == _sides(row, name)
            return None if is_alike else f"they belong to {first}, which has another size"
    return None


def _doubts(
    scene: Scene, layout: Layout | None, schema: dict[str, Column], values: dict[str, Any]
) -> Iterator[str]:
    """Yields a note for each layer that is drawn, but probably not as it was meant."""
    nameless = {column: flat.instances for column, flat, classes in scene.masks if not classes}
    for column, coordinates, classes in scene.objects:
        if not classes and traits_of(schema[column]).spatial != "box records":
            nameless[column] = len(coordinates)
        if coordinates.ndim == 3:
            coordinates = coordinates[coordinates[..., 2] > 0][:, :2]
        is_tiny = coordinates.any() and (abs(coordinates) < _LARGEST_SHARE).all()
        if is_tiny and layout and min(layout.sides) >= MIN_SIDE:
            yield f"{column}: all in the corner pixel, as if from 0 to 1; they should be in pixels"
    for column, count in nameless.items():
        given = [one for one in label_columns(column, schema) if values[one] is not None]
        if count and given:
            labels = f"{given[0]} has {len(values[given[0]]):,}"
            yield f"{column}: no classes, as it has {count:,} and {labels}"


def _sides(row: Row, name: str) -> Shape | None:
    if sensor := traits_of(row.schema[name]).sensor_size:
        return sensor[1], sensor[0]
    layout = layout_of(row, name)
    return layout and layout.sides


def _add_mask(
    scenes: list[Scene],
    row: Row,
    name: str,
    layout: Layout,
    index: Sequence[slice],
    values: dict[str, Any],
) -> bool:
    """Adds the mask in column `name` to each scene. Returns False if its shape does not fit."""
    window = scenes[0].window
    flats = flatten_mask_slices(row, name, layout, index, window.size)
    if flats is None and layout.is_facing and (row.shape(name) or ())[-2:] == layout.sides:
        flats = [flatten_mask(row, name, window)] * len(scenes)
    for scene, flat in zip(scenes, flats or (), strict=False):
        classes = classes_of(name, flat.instances, row.schema, values) if flat.instances else None
        scene.masks.append((name, flat, classes))
    return flats is not None

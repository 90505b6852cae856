"""Finds which of a row's masks, boxes and keypoints belong over a picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from chunkwell.display.annotations import Classes, Objects, classes_of, is_overlay, objects_of
from chunkwell.display.layouts import Layout, has_picture, layout_of, picture_columns, role_of
from chunkwell.display.masks import FlatMask, flatten_mask, flatten_mask_slices
from chunkwell.display.rows import Row, TooLarge
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import CropWindow


class Scene(NamedTuple):
    """One picture, and the layers to draw over it."""

    pixels: Array
    window: CropWindow
    """The part of the sample's pixels that is shown."""
    masks: list[tuple[str, FlatMask, Classes | None]]
    objects: list[Objects]
    notes: list[str]
    """Messages for the user about anything that is not shown."""


def main_column(row: Row) -> str | None:
    return next((name for name in picture_columns(row.schema) if has_picture(row, name)), None)


def layer_columns(schema: dict[str, Column]) -> list[str]:
    """Returns the columns that are drawn over a picture: boxes, keypoints and masks."""
    return [n for n, kind in schema.items() if is_overlay(kind) or role_of(kind) == "mask"]


def annotation_columns(schema: dict[str, Column]) -> list[str]:
    """Returns the columns that must be read whole to draw layers: boxes, keypoints and `Labels`."""
    return [n for n, k in schema.items() if is_overlay(k) or traits_of(k).classes is not None]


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
    schema, is_main = row.schema, name == main_column(row)
    values = {other: row.value(other) for other in annotation_columns(schema)}
    notes = []
    if layout and _takes_objects(row, name, layout):
        for scene, end in zip(scenes, ends or [None] * len(scenes), strict=True):
            scene.objects.extend(objects_of(schema, values, end))
        timed = [n for n in values if traits_of(schema[n]).time_field and values[n] is not None]
        notes += [f"{other}: only the latest" for other in timed if ends is None]
    for other in layer_columns(schema):
        if not (shape := row.shape(other)) or 0 in shape:
            continue
        if role_of(schema[other]) != "mask":
            is_drawn = any(objects.column == other for objects in scenes[0].objects)
        elif role_of(schema[name]) == "mask" and not is_main and other != name:
            continue
        else:
            try:
                is_drawn = bool(layout and _add_mask(scenes, row, other, layout, index, values))
            except TooLarge:
                notes.append(f"{other}: too large to draw")
                continue
        if is_main and not is_drawn:
            notes.append(f"{other}: not drawn, as shape {shape} does not fit this picture")
    for scene in scenes:
        scene.notes.extend(notes)


def _takes_objects(row: Row, name: str, layout: Layout) -> bool:
    """Whether boxes and keypoints are drawn over column `name`.

    They go on the first picture column and on others of its size, but not on a volume that has no
    channels. An image, video or events column counts as the first even if its value is None.
    """
    if layout.choices and layout.channels is None:
        return False
    for first in picture_columns(row.schema):
        if role_of(row.schema[first]) in ("image", "video", "events") or has_picture(row, first):
            return first == name or _sides(row, first) == _sides(row, name)
    return False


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
    # A 2-D mask applies to a volume's last two axes, even if another pair has the same sizes.
    is_facing = not layout.choices or layout.depth == layout.choices[0]
    if flats is None and is_facing and (row.shape(name) or ())[-2:] == layout.sides:
        flats = [flatten_mask(row, name, window)] * len(scenes)
    for scene, flat in zip(scenes, flats or (), strict=False):
        classes = classes_of(name, flat.instances, row.schema, values) if flat.instances else None
        scene.masks.append((name, flat, classes))
    return flats is not None

"""Finds which of a row's masks, boxes and keypoints belong over a picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from chunkwell.display.annotations import Classes, Objects, classes_of, is_overlay, objects_of
from chunkwell.display.layouts import Layout, has_picture, layout_of, picture_columns, role_of
from chunkwell.display.masks import Flat, flat_slices, flat_still
from chunkwell.display.rows import Row, TooLarge
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import Window


class Scene(NamedTuple):
    pixels: Array
    window: Window
    """The part of the sample's pixels that is shown."""
    masks: list[tuple[str, Flat, Classes | None]]
    objects: list[Objects]
    notes: list[str]
    """Whatever is left out."""


def main_column(row: Row) -> str | None:
    return next((name for name in picture_columns(row.schema) if has_picture(row, name)), None)


def layer_columns(schema: dict[str, Column]) -> list[str]:
    """Those that are drawn over a picture."""
    return [n for n, kind in schema.items() if is_overlay(n, kind) or role_of(n, kind) == "mask"]


def annotation_columns(schema: dict[str, Column]) -> list[str]:
    """Those whose whole values the layers need."""
    return [n for n, k in schema.items() if is_overlay(n, k) or traits_of(k).classes is not None]


def add_layers(
    scenes: list[Scene],
    row: Row,
    name: str,
    layout: Layout | None,
    index: Sequence[slice] = (),
    ends: Sequence[int | None] | None = None,
) -> None:
    """For consecutive scenes of one column. Without a layout, nothing can lie over them.

    `ends` has the time at which each scene ends, or None for one that lasts to the sample's end.
    The row's main picture gets a note for each layer that it cannot show.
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
        if role_of(other, schema[other]) != "mask":
            is_drawn = any(objects.column == other for objects in scenes[0].objects)
        elif role_of(name, schema[name]) == "mask" and not is_main and other != name:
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
    """Boxes and keypoints go on pictures of the size of the first picture column, even if None."""
    if layout.choices and layout.channels is None:
        return False
    for first in picture_columns(row.schema):
        if role_of(first, row.schema[first]) in ("image", "video", "events") or has_picture(
            row, first
        ):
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
    window = scenes[0].window
    flats = flat_slices(row, name, layout, index, window.size)
    # A flat mask lies on a volume's last two axes, and on no other pair of the same sizes.
    is_facing = not layout.choices or layout.depth == layout.choices[0]
    if flats is None and is_facing and (row.shape(name) or ())[-2:] == layout.sides:
        flats = [flat_still(row, name, window)] * len(scenes)
    for scene, flat in zip(scenes, flats or (), strict=False):
        classes = classes_of(name, flat.instances, row.schema, values) if flat.instances else None
        scene.masks.append((name, flat, classes))
    return flats is not None

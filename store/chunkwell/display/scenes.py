"""A picture of one sample, with the row's masks, boxes and keypoints kept apart as layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell.display.annotations import Classes, Objects, classes_of, is_overlay, objects_of
from chunkwell.display.layouts import Layout, has_picture, layout_of, picture_columns, role_of
from chunkwell.display.masks import Flat, flat_slices, flat_still
from chunkwell.display.pictures import SOUND_SHOWN, as_rgb, event_frame, event_scale, waveform
from chunkwell.display.rows import Row
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.cropping import crop_bilinear
from chunkwell_encoders.format.parts import Cropped, Elements, TimeRange, Window

_WHOLE_PIXELS = 4096**2
"""Of a tiled image or a tensor with more, only a region is read."""
THUMBNAIL_SIDE = 1024
"""Up to this side, less of a large sample is read: the first of each pair below."""
_REGION_SIDES = 1024, 2048
_EVENTS_SUMMED = 200_000, 2_000_000


class Framing(NamedTuple):
    """Which pictures of a sample are wanted. The defaults give its thumbnail."""

    side: int
    """The most pixels each way."""
    at: Sequence[int] | None = None
    """An index for each axis; on those of the picture, where its region starts."""
    depth: int | None = None
    frames: int = 1
    """Slices, frames or time steps in a row."""
    levels: tuple[float, float] | None = None
    times: tuple[int, int] | None = None
    """For events: when the first frame starts, and how long each is."""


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


def scenes_of(row: Row, name: str, framing: Framing) -> list[Scene]:
    """For a column that `has_picture` in this row."""
    role = role_of(name, row.schema[name])
    return _BY_ROLE.get(role, _array_scenes)(row, name, framing)


def region_of(row: Row, name: str, layout: Layout, side: int) -> Shape:
    """How much of the plane one picture shows."""
    traits = traits_of(row.schema[name])
    if math.prod(layout.sides) <= _WHOLE_PIXELS or not (traits.tile_kind or traits.dtype):
        return layout.sides
    return tuple(min(length, _REGION_SIDES[side > THUMBNAIL_SIDE]) for length in layout.sides)


def _window(origin: Shape, shape: Shape, side: int) -> Window:
    scale = min(side / max(shape), 1)
    return Window(origin, shape, tuple(max(round(length * scale), 1) for length in shape))


def _array_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    layout, role = layout_of(row, name, framing.depth), role_of(name, row.schema[name])
    assert layout
    region = region_of(row, name, layout, framing.side)
    index = index_of(layout, region, framing)
    window = _window(tuple(index[axis].start for axis in layout.plane), region, framing.side)
    depth = slice(0, 1) if layout.depth is None else index[layout.depth]
    notes = []
    if region != layout.sides:
        notes.append("{1:,} × {0:,} of {3:,} × {2:,} pixels".format(*region, *layout.sides))
    if layout.channels is not None and (channels := layout.shape[layout.channels]) not in (1, 3):
        notes.append(f"{min(channels - 1, 3)} of {channels} channels")
    if role == "mask":
        planes = [np.zeros((*window.size, 3), np.uint8)] * (depth.stop - depth.start)
    elif role == "array":
        moved = layout.depth, *layout.plane, layout.channels
        planes = _planes(row.sliced(name, index), moved, window, framing.levels)
    else:
        frames = np.arange(depth.start, depth.stop) if role == "video" else None
        found = row.part(name, Cropped(window, layout.plane[0], 0, frames))
        planes = [as_rgb(one) for one in (found if role == "video" else [found])]
    scenes = [Scene(pixels, window, [], [], list(notes)) for pixels in planes]
    _add_layers(scenes, row, name, layout, index)
    return scenes


def index_of(layout: Layout, region: Shape, framing: Framing) -> list[slice]:
    lengths = dict(zip(layout.plane, region, strict=True))
    if layout.channels is not None:
        lengths[layout.channels] = min(layout.shape[layout.channels], 3)
    index = []
    for axis, side in enumerate(layout.shape):
        length = lengths.get(axis, 1)
        start = framing.at[axis] if framing.at else (side - length + 1) // 2
        start = 0 if axis == layout.channels else min(max(start, 0), side - length)
        index.append(
            slice(start, min(start + (framing.frames if axis == layout.depth else length), side))
        )
    return index


def _planes(
    values: Array, axes: Sequence[int | None], window: Window, levels: tuple[float, float] | None
) -> list[Array]:
    """`axes` are those of depth, rows, columns and channels. Any other has one element."""
    sides = [1 if axis is None else values.shape[axis] for axis in axes]
    moved = [axis for axis in axes if axis is not None]
    values = np.moveaxis(values, moved, range(len(moved))).reshape(sides)
    if not levels and values.dtype == np.uint8 and sides[3] == 1:
        levels = 0, int(values.max())
    whole = Cropped(window._replace(origin=(0, 0)))
    return [crop_bilinear(as_rgb(plane, levels), whole) for plane in values]


def _event_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    sensor, notes = traits_of(row.schema[name]).sensor_size or (1, 1, 1), []
    parts: list[tuple[Array, int | None]] = []
    if framing.times:
        start, step = framing.times
        events = row.part(name, TimeRange(start, start + framing.frames * step - 1))
        frames = (events["t"] - start) // step
        parts = [(events[frames == n], start + (n + 1) * step) for n in range(framing.frames)]
    elif (count := (row.shape(name) or ())[0]) > (
        most := _EVENTS_SUMMED[framing.side > THUMBNAIL_SIDE]
    ):
        events = row.part(name, Elements(np.arange(most)))
        parts, notes = (
            [(events, int(events["t"].max()) + 1)],
            [f"first {most:,} of {count:,} events"],
        )
    else:
        parts = [(row.value(name), None)]
    scenes = []
    for events, until in parts:
        pixels = event_frame(events, sensor, framing.side)
        shape = tuple(length * event_scale(sensor, framing.side) for length in pixels.shape[:2])
        scenes.append(Scene(pixels, Window((0, 0), shape, pixels.shape[:2]), [], [], list(notes)))
        if "y" in (events.dtype.names or ()):
            layout = Layout((sensor[1], sensor[0]), (0, 1))
            _add_layers(scenes[-1:], row, name, layout, (), until)
    return scenes


def _gallery_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    pictures, scenes = row.value(name), []
    first = framing.at[0] if framing.at else 0
    notes = [f"first of {len(pictures):,} pictures"] * (not framing.at and len(pictures) > 1)
    for picture in pictures[first : first + framing.frames]:
        pixels = as_rgb(picture) if picture.size else np.zeros((1, 1, 3), np.uint8)
        window = _window((0, 0), pixels.shape[:2], framing.side)
        scenes.append(Scene(crop_bilinear(pixels, Cropped(window)), window, [], [], notes))
    return scenes


def _sound_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    count, column = (row.shape(name) or ())[0], row.column(name)
    most = SOUND_SHOWN * (8 if framing.side > THUMBNAIL_SIDE else 1)
    rate, width = column.rate(row.number) or 1, min(framing.side, 1600)
    size = width // (4 if framing.side > THUMBNAIL_SIDE else 2), width
    notes = [f"first {most / rate:,.0f} of {count / rate:,.0f} s"] * (count > most)
    pixels = waveform(column[row.number, :most], size)
    return [Scene(pixels, Window((0, 0), size, size), [], [], notes)]


_BY_ROLE: dict[Any, Callable[[Row, str, Framing], list[Scene]]] = {
    "events": _event_scenes,
    "gallery": _gallery_scenes,
    "sound": _sound_scenes,
}


def _sides(row: Row, name: str) -> Shape | None:
    if sensor := traits_of(row.schema[name]).sensor_size:
        return sensor[1], sensor[0]
    layout = layout_of(row, name)
    return layout and layout.sides


def _add_layers(
    scenes: list[Scene],
    row: Row,
    name: str,
    layout: Layout,
    index: Sequence[slice],
    until: int | None = None,
) -> None:
    """Boxes and keypoints go on every picture that has the size of the row's main one."""
    schema, window, main = row.schema, scenes[0].window, main_column(row)
    values = {other: row.value(other) for other in annotation_columns(schema)}
    if not layout.choices and layout.sides == _sides(row, main or name):
        for scene in scenes:
            scene.objects.extend(objects_of(schema, values, until))
    masks = [other for other, kind in schema.items() if role_of(other, kind) == "mask"]
    for other in [name] if name in masks and name != main else masks:
        if (shape := row.shape(other)) is None or 0 in shape:
            continue
        flats = flat_slices(row, other, layout, index, window.size)
        if flats is None and shape[-2:] == layout.sides:
            flats = [flat_still(row, other, window)] * len(scenes)
        for scene, flat in zip(scenes, flats or (), strict=False):
            classes = classes_of(other, flat.instances, schema, values) if flat.instances else None
            scene.masks.append((other, flat, classes))
        for scene in scenes if flats is None and name == main else ():
            scene.notes.append(f"{other} has shape {shape}, which does not fit")

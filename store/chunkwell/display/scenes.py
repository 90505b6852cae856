"""A picture of one sample, with the row's masks, boxes and keypoints kept apart as layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from chunkwell.display.annotations import annotation_columns
from chunkwell.display.layers import Scene, add_layers
from chunkwell.display.layouts import Layout, layout_of, role_of
from chunkwell.display.pictures import (
    SOUND_SHOWN,
    as_rgb,
    event_frame,
    event_scale,
    looks_like_alpha,
    waveform,
    white_of,
)
from chunkwell.display.rows import Row
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Buffer, Shape
from chunkwell_encoders.codecs.cropping import crop_bilinear
from chunkwell_encoders.codecs.image_list import ImageListCodec
from chunkwell_encoders.format.parts import Cropped, CropWindow, Elements, TimeRange

_WHOLE_PIXELS = 4096**2
"""If a tiled image or a tensor has more pixels than this, only a region of it is read."""
THUMBNAIL_SIDE = 1024
"""A picture up to this size is a thumbnail, for which less of a large sample is read."""
# Each pair gives the limit for a thumbnail, and then for a larger picture.
_REGION_SIDES = 1024, 2048
_EVENTS_SUMMED = 200_000, 2_000_000


class Framing(NamedTuple):
    """Which pictures of a sample are wanted. The defaults give its thumbnail."""

    side: int
    """The maximum width and height, in pixels."""
    at: Sequence[int] | None = None
    """An index on each axis. On the picture's two axes, it is where the region starts."""
    depth: int | None = None
    """The axis to slice along, which is one of the layout's `choices`."""
    frames: int = 1
    """How many consecutive slices, frames or time steps are wanted."""
    levels: tuple[float, float] | None = None
    """For a tensor, the values that are drawn as black and as white."""
    times: tuple[int, int] | None = None
    """For events: the first frame's start and each frame's length, in microseconds."""


def scenes_of(row: Row, name: str, framing: Framing) -> list[Scene]:
    """Returns the scenes that `framing` asks for. `has_picture` must be true of the column."""
    role = role_of(row.schema[name])
    return _BY_ROLE.get(role, _array_scenes)(row, name, framing)


def region_of(row: Row, name: str, layout: Layout, side: int) -> Shape:
    """Returns the height and width of the part of the plane that one picture shows."""
    traits = traits_of(row.schema[name])
    if math.prod(layout.sides) <= _WHOLE_PIXELS or not (traits.tile_kind or traits.dtype):
        return layout.sides
    return tuple(min(length, _REGION_SIDES[side > THUMBNAIL_SIDE]) for length in layout.sides)


def _window(origin: Shape, shape: Shape, side: int) -> CropWindow:
    scale = min(side / max(shape), 1)
    return CropWindow(origin, shape, tuple(max(round(length * scale), 1) for length in shape))


def _array_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    layout, role = layout_of(row, name, framing.depth), role_of(row.schema[name])
    assert layout
    region = region_of(row, name, layout, framing.side)
    index = index_of(layout, region, framing)
    window = _window(tuple(index[axis].start for axis in layout.plane), region, framing.side)
    depth = slice(0, 1) if layout.depth is None else index[layout.depth]
    notes = []
    if region != layout.sides:
        notes.append("{1:,} × {0:,} of {3:,} × {2:,} pixels".format(*region, *layout.sides))
    if role == "mask":
        black = np.zeros((*window.size, 3), np.uint8)
        scenes = [Scene(black, window, [], [], list(notes)) for _ in range(depth.start, depth.stop)]
    elif role == "array":
        values = row.sliced(name, index)
        channels = 1 if layout.channels is None else layout.shape[layout.channels]
        has_alpha = channels == 4 and values.dtype == np.uint8 and looks_like_alpha(values[..., 3])
        notes += [] if has_alpha else _channels_left_out(channels)
        planes = _planes(values, layout, window, framing.levels, has_alpha)
        scenes = [Scene(pixels, window, [], [], list(notes)) for pixels in planes]
    else:
        frames = np.arange(depth.start, depth.stop) if role == "video" else None
        found = row.part(name, Cropped(window, layout.plane[0], 0, frames))
        if role == "image":
            found = found[None] if layout.depth is None else np.moveaxis(found[..., depth], 2, 0)
        scenes = [_image_scene(pixels, window, notes) for pixels in found]
    ends = None
    if traits_of(row.schema[name]).codec.is_indexed and annotation_columns(row.schema):
        times = row.column(name).times(row.number)
        ends = None if times is None else (times[depth] + 1).tolist()
    add_layers(scenes, row, name, layout, index, ends)
    return scenes


def _image_scene(pixels: Array, window: CropWindow, notes: list[str]) -> Scene:
    pixels = np.atleast_3d(pixels)
    has_alpha = (channels := pixels.shape[2]) in (2, 4) and (
        pixels.dtype == np.uint8 or looks_like_alpha(pixels[..., -1])
    )
    notes = [*notes, *([] if has_alpha else _channels_left_out(channels))]
    white = white_of(pixels[..., : 3 if channels > 2 else 1])
    if white and white not in (1, 65535):
        notes.append(f"{white:,} is drawn as white")
    levels = (0, white) if white else None
    return Scene(as_rgb(pixels, levels, has_alpha), window, [], [], notes)


def _channels_left_out(count: int) -> list[str]:
    return [] if count in (1, 3) else [f"{min(count - 1, 3)} of {count} channels"]


def index_of(layout: Layout, region: Shape, framing: Framing) -> list[slice]:
    """Returns the slice of each axis that is shown. Without `framing.at`, it is the middle."""
    lengths = dict(zip(layout.plane, region, strict=True))
    if layout.channels is not None:
        lengths[layout.channels] = layout.shape[layout.channels]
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
    values: Array,
    layout: Layout,
    window: CropWindow,
    levels: tuple[float, float] | None,
    has_alpha: bool,
) -> list[Array]:
    """Returns a picture at the window's size for each slice that `index_of` takes of a tensor."""
    axes = layout.depth, *layout.plane, layout.channels
    sides = [1 if axis is None else values.shape[axis] for axis in axes]
    moved = [axis for axis in axes if axis is not None]
    values = np.moveaxis(values, moved, range(len(moved))).reshape(sides)
    # uint8 colour is left as it is. Grey is stretched, since it may hold only small class numbers.
    if values.dtype == np.uint8:
        levels = None if sides[3] > 1 else (0, levels[1] if levels else int(values.max()))
    stride = max(min(np.floor_divide(sides[1:3], window.size)) // 2, 1)
    values = values[:, ::stride, ::stride]
    whole = Cropped(CropWindow((0, 0), values.shape[1:3], window.size))
    return [crop_bilinear(as_rgb(plane, levels, has_alpha), whole) for plane in values]


def _event_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    sensor = traits_of(row.schema[name]).sensor_size or (1, 1, 1)
    count, most = (row.shape(name) or ())[0], _EVENTS_SUMMED[framing.side > THUMBNAIL_SIDE]
    ends: list[int | None]
    notes = []
    if framing.times:
        start, step = framing.times
        events = row.part(name, TimeRange(start, start + framing.frames * step - 1))
        numbers = (events["t"] - start) // step
        parts = [events[numbers == number] for number in range(framing.frames)]
        ends = [start + (number + 1) * step for number in range(framing.frames)]
    elif count > most:
        parts = [row.part(name, Elements(np.arange(most)))]
        ends, notes = [int(parts[0]["t"].max()) + 1], [f"first {most:,} of {count:,} events"]
    else:
        parts, ends = [row.value(name)], [None]
    frames = [event_frame(events, sensor, framing.side) for events in parts]
    size = frames[0].shape[:2]
    window = CropWindow(
        (0, 0), tuple(side * event_scale(sensor, framing.side) for side in size), size
    )
    scenes = [Scene(pixels, window, [], [], list(notes)) for pixels in frames]
    layout = Layout((sensor[1], sensor[0]), (0, 1)) if "y" in (parts[0].dtype.names or ()) else None
    add_layers(scenes, row, name, layout, (), ends)
    return scenes


def listed_pictures(row: Row, name: str) -> list[tuple[Buffer, Shape]]:
    """Returns the encoded bytes and the shape of each picture in an `ImageList` value."""
    return list(_list_codec(row, name).split(row.stored(name)))


def _list_codec(row: Row, name: str) -> ImageListCodec:
    return cast(ImageListCodec, traits_of(row.schema[name]).codec)


def _gallery_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    pictures = listed_pictures(row, name)
    data, shape = pictures[framing.at[0] if framing.at else 0]
    notes = [f"first of {len(pictures):,} pictures"] * (not framing.at and len(pictures) > 1)
    if 0 in shape:
        window, pixels = _window((0, 0), (1, 1), 1), np.zeros((1, 1), np.uint8)
        notes.append(f"an empty picture of shape {shape}")
    else:
        window = _window((0, 0), shape[:2], framing.side)
        pixels = _list_codec(row, name).pictures.decode_part(data, shape, Cropped(window))
    scenes = [_image_scene(pixels, window, notes)]
    add_layers(scenes, row, name, None)
    return scenes


def samples_drawn(row: Row, name: str, side: int) -> int:
    """Returns how many of a sound's first samples its waveform has."""
    return min((row.shape(name) or ())[0], SOUND_SHOWN * (8 if side > THUMBNAIL_SIDE else 1))


def _sound_scenes(row: Row, name: str, framing: Framing) -> list[Scene]:
    count, column = (row.shape(name) or ())[0], row.column(name)
    most = samples_drawn(row, name, framing.side)
    rate, width = column.rate(row.number) or 1, min(framing.side, 1600)
    size = width // (4 if framing.side > THUMBNAIL_SIDE else 2), width
    notes = [f"first {most / rate:,.0f} of {count / rate:,.0f} s"] * (count > most)
    pixels = waveform(column[row.number, :most], size)
    return [Scene(pixels, CropWindow((0, 0), size, size), [], [], notes)]


_BY_ROLE: dict[Any, Callable[[Row, str, Framing], list[Scene]]] = {
    "events": _event_scenes,
    "gallery": _gallery_scenes,
    "sound": _sound_scenes,
}

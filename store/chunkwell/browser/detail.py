"""What the page shows of a row that is opened: every column, and pictures with their controls."""

import math
from functools import partial
from typing import Any

import numpy as np

from chunkwell.analysis.numbers import may_hold_rank
from chunkwell.browser.overview import result_or_error
from chunkwell.browser.sources import Browsable
from chunkwell.browser.wire import scene_json
from chunkwell.display.layouts import ALL_AT_ONCE, has_picture, layout_of, picture_columns, role_of
from chunkwell.display.rows import Row, prefetch
from chunkwell.display.scenes import (
    Framing,
    index_of,
    listed_pictures,
    region_of,
    samples_drawn,
    scenes_of,
)
from chunkwell.display.values import facts_of, is_read_for_short_text
from chunkwell.errors import UsageError
from chunkwell.read.ids import ids_of
from chunkwell.read.plan import NONE_OPENED
from chunkwell.read.views import dataset_rows
from chunkwell.read.windowing import time_span
from chunkwell.schema import traits_of

_STILL_SIDE, _MOVING_SIDE, _MOST_OBJECTS = 4096, 1280, 5000
_LOSSLESS_PIXELS, _PIXELS_AT_ONCE, _FRAMES_A_SECOND = 1 << 21, 1 << 23, 15


def row_json(source: Browsable, number: int) -> dict[str, Any]:
    view, schema = source.view, source.view.schema
    wanted = [name for name, kind in schema.items() if is_read_for_short_text(kind)]
    opened = prefetch(view, [number], wanted) if view.table.remote else NONE_OPENED
    row = Row(view, number, opened)
    columns = {name: result_or_error(partial(_column, row, name)) for name in schema}
    rows = np.array([number])
    index = None if source.origin is None else dataset_rows(view.table, rows).item(0)
    return {
        "row": number,
        "index": index,
        "id": result_or_error(lambda: {"text": str(ids_of(view.table, rows).item(0))}).get("text"),
        "columns": list(columns.values()),
        "pictures": [name for name in picture_columns(schema) if "role" in columns[name]],
    }


def _column(row: Row, name: str) -> dict[str, Any]:
    facts, kind = facts_of(row, name), row.schema[name]
    if has_picture(row, name):
        is_file = traits_of(kind).codec.is_indexed and row.plan(name).excerpts is None
        facts |= {"role": role_of(kind), "is_file": is_file}
    if may_hold_rank(kind, 1) and len(shape := row.shape(name) or ()) == 1 and shape[0] > 1:
        # A declared axis that varies is a sequence, and so are integers of any shape, like tokens.
        declared = getattr(kind, "shape", None)
        if declared == shape or (declared is None and "float" in (traits_of(kind).dtype or "")):
            facts["vector_length"] = shape[0]
    return facts


def thumbnail_json(row: Row, name: str, side: int) -> dict[str, Any]:
    _check_picture(row, name)
    return scene_json(scenes_of(row, name, Framing(side))[0], True, _MOST_OBJECTS)


def frames_json(row: Row, name: str, framing: Framing, step: int | None) -> dict[str, Any]:
    """Returns up to `framing.frames` scenes from `framing.at`, and the player's controls.

    Each slider is [axis, label, maximum]. Events are summed over the whole recording, or into
    frames of `step` microseconds if that is given.
    """
    _check_picture(row, name)
    role = role_of(row.schema[name])
    framing = framing._replace(side=_MOVING_SIDE if role in ("video", "events") else _STILL_SIDE)
    controls: dict[str, Any] = {"at": [], "sliders": [], "depth": None, "rate": _FRAMES_A_SECOND}
    if role == "events":
        framing = _fit_event_framing(row, name, framing, step, controls)
    elif role == "gallery":
        last = len(listed_pictures(row, name)) - 1
        at = [min(max(framing.at[0], 0), last) if framing.at else 0]
        framing = framing._replace(at=at, frames=1)
        controls |= {"at": at, "sliders": [[0, "picture", last]]}
    elif role == "sound":
        rate = row.column(name).rate(row.number) or 1
        controls["seconds"] = samples_drawn(row, name, framing.side) / rate
    else:
        framing = _fit_array_framing(row, name, framing, controls)
    scenes = []
    for scene in scenes_of(row, name, framing):
        (height, width), shape = scene.window.size, scene.window.shape
        if (height, width) != shape:
            scene.notes.append(f"reduced to {width:,} × {height:,}")
        is_lossless = role != "video" and height * width <= _LOSSLESS_PIXELS
        scenes.append(scene_json(scene, is_lossless, _MOST_OBJECTS))
    return {"scenes": scenes, **controls}


def at_time(row: Row, name: str, framing: Framing, microseconds: int) -> Framing:
    """Returns the framing of the frame that a video file shows at a time."""
    _check_picture(row, name)
    times = row.column(name).times(row.number)
    assert times is not None
    return framing._replace(at=[int(times.searchsorted(microseconds, "right")) - 1, 0, 0, 0])


def _check_picture(row: Row, name: str) -> None:
    if not has_picture(row, name):
        raise UsageError(f"column {name!r} has no picture in row {row.number}")


def _fit_event_framing(
    row: Row, name: str, framing: Framing, step: int | None, controls: dict[str, Any]
) -> Framing:
    """Returns the framing with its time range set, and adds the time slider to `controls`."""
    span = time_span(row.table, row.number, name)
    controls["duration"] = len(span)
    if not (step and span):
        return framing
    starts = span[::step]
    first = min(max(framing.at[0], 0), len(starts) - 1) if framing.at else 0
    controls |= {"at": [first], "sliders": [[0, "time", len(starts) - 1]], "depth": 0}
    frames = min(framing.frames, len(starts) - first)
    return framing._replace(times=(starts[first], step), frames=frames)


def _fit_array_framing(row: Row, name: str, framing: Framing, controls: dict[str, Any]) -> Framing:
    """Returns the framing limited to what can be sent, and adds the sliders to `controls`."""
    layout = layout_of(row, name, framing.depth)
    assert layout
    is_video = role_of(row.schema[name]) == "video"
    if framing.at is None or len(framing.at) != len(layout.shape):
        framing = framing._replace(at=[0] * len(layout.shape) if is_video else None)
    region = region_of(row, name, layout, framing.side)
    pixels = min(math.prod(region), framing.side**2)
    framing = framing._replace(frames=max(min(framing.frames, _PIXELS_AT_ONCE // pixels), 1))
    sliders: list[Any] = [
        [
            axis,
            "frame" if is_video else "slice" if axis == layout.depth else f"axis {axis}",
            side - 1,
        ]
        for axis, side in enumerate(layout.shape)
        if axis in layout.steps
    ]
    moves = zip(layout.plane, ("top", "left"), layout.sides, region, strict=True)
    sliders += [[axis, label, side - shown] for axis, label, side, shown in moves if shown < side]
    at = [one.start for one in index_of(layout, region, framing)]
    controls |= {"at": at, "sliders": sliders, "depth": layout.depth}
    controls["choices"] = [
        [axis, "All at once" if axis == ALL_AT_ONCE else f"Along axis {axis}"]
        for axis in layout.choices
    ]
    if is_video and traits_of(row.schema[name]).codec.is_indexed:
        times = row.column(name).times(row.number)
        assert times is not None
        controls["times"] = times[at[0] : at[0] + framing.frames].tolist()
        if times[-1] > times[0]:
            controls["rate"] = (len(times) - 1) * 1e6 / float(times[-1] - times[0])
    return framing

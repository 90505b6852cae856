"""Plans the rows that `Dataset.steps` asks for, from the lengths of the episodes."""

import logging
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.derivation import derived
from chunkwell.read.sequence_survey import SequenceSurvey, ShapesOf, is_tensor, stored_shapes
from chunkwell.read.steps import SOURCE_ROW, STEP, Steps, pad_column
from chunkwell.read.tables import Table
from chunkwell.read.views import View, check_names_are_free, view_with
from chunkwell.schema import Column, Tensor, column_to_json, known_columns, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.samples import shape_table

_MAX_OFFSETS, _MAX_OFFSET, _MAX_ROW_BYTES = 1 << 16, 1 << 40, 1 << 31
_log = logging.getLogger("chunkwell")


def steps_of(view: View, given: Mapping[str, Any]) -> View:
    if not isinstance(given, Mapping) or not given:
        raise UsageError(
            "steps() takes the offsets of one or more columns, as in "
            f"{{'state': 0, 'action': range(16)}}; found {given!r:.80}"
        )
    table = view.table
    offsets = {name: _offsets(name, given[name]) for name in known_columns(given, view.schema)}
    added = [*map(pad_column, offsets), SOURCE_ROW, STEP]
    # Like windows, steps replace the `source_row` of the view that they are taken from.
    taken = [name for name in view.names if name != SOURCE_ROW or not table.has_layers]
    check_names_are_free(taken, "steps()", added)
    finders = {name: _shape_finder(name, table.schema[name]) for name in offsets}
    survey = SequenceSurvey(table, finders, "steps()", are_alike=False)
    bounds = np.zeros(table.length + 1, np.int64)
    for rows, lengths in survey.lengths():
        bounds[1:][rows] = lengths
    described = {}
    for name, own in offsets.items():
        kind, shape = _result(
            table.schema[name], np.shape(own), survey.inner_shape(name), finders[name]
        )
        if shape and math.prod(shape) * traits_of(kind).codec.item_size >= _MAX_ROW_BYTES:
            raise UsageError(f"column {name!r} would have shape {shape}, past the limit of 2 GiB")
        described[name] = {"offsets": own, "kind": column_to_json(kind), "shape": shape}
    steps = Steps(table, {"columns": described}, {"bounds": bounds.cumsum(out=bounds)})
    for name, kind in view.schema.items():
        if traits_of(kind).spatial == "video" and name not in offsets:
            _log.warning(
                "each step has all of the video %r; give it offsets in steps(), or leave it out "
                "first with select(columns=...)",
                name,
            )
    again = partial(_steps_again, view.names, offsets)
    names = tuple(dict.fromkeys([*view.names, *added]))
    return View(derived(steps, again, [table], is_rule=True), names)


def _steps_again(names: Sequence[str], offsets: Mapping[str, Any], table: Table) -> Table:
    return steps_of(view_with(table, names), offsets).table


def _offsets(name: str, given: Any) -> int | list[int]:
    with suppress(TypeError):
        is_listed = isinstance(given, Iterable) and getattr(given, "ndim", 1) > 0
        listed = list(islice(given, _MAX_OFFSETS + 1)) if is_listed else [given]
        found = [operator.index(one) for one in listed if not isinstance(one, bool)]
        is_ordered = not isinstance(given, set | frozenset | Mapping | bytes)
        fits = 0 < len(listed) == len(found) <= _MAX_OFFSETS and is_ordered
        if fits and max(map(abs, found)) <= _MAX_OFFSET:
            return found if is_listed else found[0]
    raise UsageError(
        f"the offsets of column {name!r} are a whole number of steps, or a list of 1 to "
        f"{_MAX_OFFSETS:,} of them; found {given!r:.80}"
    )


def _shape_finder(name: str, kind: Column) -> ShapesOf:
    traits = traits_of(kind)
    if traits.spatial == "video" or (is_tensor(kind) and traits.codec.fixed_shape != ()):
        return stored_shapes
    if traits.export == "frames":
        return _PictureLists()
    raise UsageError(
        "steps() takes tensors with an axis of steps, and Video, VideoFile and ImageList, but "
        f"column {name!r} is {kind!r}; a column that is not named repeats in each step"
    )


class _PictureLists:
    """Gives each list of pictures the shape (count,), and notes the pictures' own shapes."""

    def __init__(self) -> None:
        self.are_videos = True
        """Whether each list's pictures have one shape, with an axis of channels."""
        self.shapes = set[tuple[int, ...]]()
        """Up to two distinct ones."""

    def __call__(self, plan: ColumnPlan) -> Array:
        frames = imported("chunkwell.read.step_frames")
        plan, found = frames.as_stored(plan), list[Any]()
        for first in range(0, len(plan.rows), 256):
            some = plan.cut(first, min(first + 256, len(plan.rows)))
            for cuts, shape in zip(frames.frame_cuts(some), some.shapes(), strict=True):
                found.append(None if shape is None else cuts.shape[1:])
                are_alike = (cuts[2:] == cuts[2:, :1]).all()
                own = {*frames.picture_shapes(cuts[:, :1] if are_alike else cuts)}
                self.are_videos &= bool(are_alike) and all(len(one) == 3 for one in own)
                self.shapes = self.shapes if len(self.shapes) > 1 else self.shapes | own
        return shape_table([*found, (0,)])[:, :-1]


def _result(
    source: Column, axis: tuple[int, ...], inner: tuple[int | None, ...], finder: ShapesOf
) -> tuple[Column, tuple[Any, ...] | None]:
    """Returns the kind of a column's steps, and their shape if they all have one."""
    if dtype := traits_of(source).dtype:
        declared = getattr(source, "shape", None)
        own = inner if declared is None else declared[1:]
        return Tensor(dtype, (*axis, *own)), None if None in inner else (*axis, *inner)
    pictures, mode = imported("chunkwell.schema.pictures"), getattr(source, "mode", "RGB")
    if isinstance(finder, _PictureLists):
        if axis and not finder.are_videos:
            return pictures.ImageList(mode), None
        inner = min(finder.shapes) if len(finder.shapes) == 1 else ()
    kind = pictures.Video(mode) if axis else pictures.Image(mode)
    return kind, (*axis, *inner) if inner and None not in inner else None

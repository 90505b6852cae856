"""Narrows a plan to parts of its samples. For video and sound files that takes their indexes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from chunkwell.read import cache
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.values import fetch_values
from chunkwell_encoders.format.parts import Excerpt, FileBytes, IndexOf, Part, Playback

if TYPE_CHECKING:
    from chunkwell_encoders.codecs.media import MediaCodec


def of_parts(plan: ColumnPlan, parts: Sequence[Part | None]) -> ColumnPlan:
    """The plan for a part of each sample. None is all of it.

    A plan for windows must have gone through `as_samples`.
    """
    if not plan.columns[0].codec.is_indexed:
        return plan.of_cuts(parts)
    excerpt_of = cast("MediaCodec", plan.columns[0].codec).excerpt
    excerpts = [
        within and excerpt_of(within.index, part, within)
        for within, part in zip(playbacks(plan), parts, strict=True)
    ]
    return replace(plan, excerpts=excerpts)


def playbacks(plan: ColumnPlan) -> list[Playback | None]:
    """What a plan for video or sound files takes of each. None for a sample that is None."""
    if plan.excerpts is not None:
        return [excerpt and cast(Playback, excerpt.part) for excerpt in plan.excerpts]
    return [index and Playback(index, range(index.shape[0])) for index in _indexes(plan)]


def file_size(plan: ColumnPlan) -> int:
    """For a plan of one whole video or sound: the length of its file."""
    return int(plan.sizes()[0, 0] - plan.cuts(0)[0, -1])


def of_file_bytes(plan: ColumnPlan, start: int, stop: int) -> ColumnPlan:
    """The plan for a range of that file."""
    span = plan.cuts(0)[0, -1] + np.array([[start, stop]])
    return replace(plan, excerpts=[Excerpt(span, plan.shapes()[0] or (), FileBytes())])


def _indexes(plan: ColumnPlan) -> list[Any]:
    """They stay with their open chunks, within that budget. The others are read in one round."""
    rows, shapes, sizes = plan.rows.tolist(), plan.shapes(), plan.sizes()[:, 0].tolist()
    kept = [plan.chunks[owner].file.cut_tables for owner in plan.owners.tolist()]
    unread = {
        (id(kept[at]), row): at
        for at, row in enumerate(rows)
        if shapes[at] is not None and row not in kept[at]
    }
    if places := list(unread.values()):
        heads = [
            Excerpt(np.array([[0, plan.cuts(at)[0, -1]]]), shapes[at] or (), IndexOf(sizes[at]))
            for at in places
        ]
        found = fetch_values(replace(plan.take(np.array(places)), excerpts=heads))
        for at, index in zip(places, found, strict=True):
            kept[at][rows[at]] = index
            cache.open_chunks.grow(index.weight)
    return [own.get(row) for own, row in zip(kept, rows, strict=True)]

"""Narrows a plan to parts of its samples, first reading the indexes of video and sound files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from chunkwell.read import cache
from chunkwell.read.assembled_plan import AssembledPlan
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.values import fetch_values
from chunkwell_encoders.format.parts import Excerpt, FileBytes, IndexOf, Part, Playback

if TYPE_CHECKING:
    from chunkwell_encoders.codecs.media import MediaCodec


def of_parts(plan: ColumnPlan, parts: Sequence[Part | None]) -> ColumnPlan:
    """Returns the plan for one part of each sample. A part of None means the whole sample.

    A plan for windows must have gone through `as_samples`.
    """
    if type(plan) is AssembledPlan:
        return replace(plan, parts=parts)
    if not plan.columns[0].codec.is_indexed:
        return plan.of_cuts(parts)
    excerpt_of = cast("MediaCodec", plan.columns[0].codec).excerpt
    excerpts = [
        playback and excerpt_of(playback.index, part, playback)
        for playback, part in zip(playbacks(plan), parts, strict=True)
    ]
    return replace(plan, excerpts=excerpts)


def playbacks(plan: ColumnPlan) -> list[Playback | None]:
    """Returns the frames or audio samples that a plan reads from each file. None stays None."""
    if plan.excerpts is not None:
        return [excerpt and cast(Playback, excerpt.part) for excerpt in plan.excerpts]
    return [index and Playback(index, range(index.shape[0])) for index in _indexes(plan)]


def of_stretch(plan: ColumnPlan, part: slice) -> ColumnPlan:
    """Narrows a plan of one video or sound. As for a window, its decoder can go on to the next."""
    playback = cast(Playback, playbacks(plan)[0])
    within = playback._replace(picks=playback.picks[part])
    excerpt = cast("MediaCodec", plan.columns[0].codec).excerpt(playback.index, None, within)
    return replace(plan, excerpts=[excerpt])


def file_size(plan: ColumnPlan) -> int:
    """Returns the size of the media file in a plan of one whole video or sound sample."""
    # The file follows the index, and starts at the sample's last cut.
    return int(plan.sizes()[0, 0] - plan.cuts(0)[0, -1])


def of_file_bytes(plan: ColumnPlan, start: int, stop: int) -> ColumnPlan:
    """Narrows a plan of one video or sound sample to a byte range of its media file."""
    span = plan.cuts(0)[0, -1] + np.array([[start, stop]])
    return replace(plan, excerpts=[Excerpt(span, plan.shapes()[0] or (), FileBytes())])


def _indexes(plan: ColumnPlan) -> list[Any]:
    """Returns each sample's media index, reading the uncached ones in one round of requests.

    Indexes are cached with their open chunks, and count towards the budget for open chunks.
    """
    rows, shapes, sizes = plan.rows.tolist(), plan.shapes(), plan.sizes()[:, 0].tolist()
    cached = [plan.chunks[owner].file.cut_tables for owner in plan.owners.tolist()]
    unread = {
        (id(cached[at]), row): at
        for at, row in enumerate(rows)
        if shapes[at] is not None and row not in cached[at]
    }
    if places := list(unread.values()):
        index_excerpts = [
            Excerpt(np.array([[0, plan.cuts(at)[0, -1]]]), shapes[at] or (), IndexOf(sizes[at]))
            for at in places
        ]
        found = fetch_values(replace(plan.take(np.array(places)), excerpts=index_excerpts))
        for at, index in zip(places, found, strict=True):
            cached[at][rows[at]] = index
            cache.open_chunks.grow(index.weight)
    return [own.get(row) for own, row in zip(cached, rows, strict=True)]

"""Builds a column from spans of two others. Chunks needed whole are shared, not copied."""

from collections.abc import Sequence

import numpy as np

from chunkwell.curation.spans import chunk_list, cut_at_chunks
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import fetch_run
from chunkwell.read.scan import FETCH_BYTES, runs_within
from chunkwell.schema import Column, numbers_alike
from chunkwell.write.column import ColumnWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.samples import Samples, expand_spans
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_OURS, _THEIRS, _NEITHER = range(3)
_PIECES_AT_ONCE = 4096


def splice(
    writer: ColumnWriter,
    ours: OpenColumn | None,
    theirs: OpenColumn | None,
    taken: Array,
    rows: int,
) -> list[Entry]:
    """Writes a column of `rows` stored rows, and returns its chunks.

    Each row of `taken` is a span to take from `theirs`: (start in the result, start in `theirs`,
    length). Every other row comes from `ours`, or is a filler if `ours` has no such row.
    """
    sources = [ours, theirs]
    pieces, whole = _cut_into_pieces(
        writer, sources, _source_spans(taken, ours.stored.table.rows if ours else 0, rows)
    )
    done = 0
    for place, entry in [*sorted(whole.items()), (len(pieces), None)]:
        between = pieces[done:place]
        for start, stop in runs_within(between[:, 2], MAX_CHUNK_ROWS, _PIECES_AT_ONCE):
            _copy(writer, sources, between[start:stop])
        writer.flush()
        writer.entries += [entry] if entry else []
        done = place + 1
    return writer.entries


def _source_spans(taken: Array, our_rows: int, rows: int) -> Array:
    """Returns the spans that make up the column, in order, as (source, start in source, length).

    The source is `_OURS`, `_THEIRS` or `_NEITHER`. Contiguous spans of one source are joined.
    """
    here, there, lengths = taken[taken[:, 0].argsort()].T
    cuts = np.unique(np.concatenate([[0, our_rows, rows], here, here + lengths]))
    owners, starts = np.where(cuts[:-1] < our_rows, _OURS, _NEITHER), cuts[:-1].copy()
    places = cuts.searchsorted(here)
    owners[places], starts[places] = _THEIRS, there
    is_new = np.ones(len(starts), bool)
    is_new[1:] = (owners[1:] != owners[:-1]) | (np.diff(starts) != np.diff(cuts[:-1]))
    joined = np.diff(np.append(cuts[:-1][is_new], rows))
    return np.stack([owners[is_new], starts[is_new], joined], 1)


def _cut_into_pieces(
    writer: ColumnWriter, sources: Sequence[OpenColumn | None], spans: Array
) -> tuple[Array, dict[int, Entry]]:
    """Cuts the spans at their sources' chunk boundaries.

    Returns the pieces in the same form as `spans`, and a map from the index of each piece that is a
    whole, reusable chunk to that chunk.
    """
    found, entries = [], list[Entry | None]()
    for owner, source in enumerate([*sources, None]):
        places = np.flatnonzero(spans[:, 0] == owner)
        if not len(places):
            continue
        chunks = chunk_list(source) if source else _filler_chunks(int(spans[:, 2].sum()))
        cut = cut_at_chunks(chunks, spans[places, 1], spans[places, 2])
        starts, places = spans[places, 1][cut.spans] + cut.offsets, places[cut.spans]
        is_whole = cut.lengths == np.diff(chunks.starts)[cut.chunks]
        is_whole &= source is not None and numbers_alike(source.stored.kind, writer.kind)
        shared = np.where(is_whole, cut.chunks + len(entries), -1)
        # Columns: source, start, length, index of the span, and index in `entries` or -1.
        found.append(np.stack([spans[places, 0], starts, cut.lengths, places, shared], 1))
        entries += chunks.entries
    pieces = np.concatenate([np.zeros((0, 5), np.int64), *found])
    pieces = pieces[pieces[:, 3].argsort(kind="stable")]
    whole = {at: entries[pieces.item(at, 4)] for at in np.flatnonzero(pieces[:, 4] >= 0).tolist()}
    return pieces[:, :3], {at: entry for at, entry in whole.items() if entry}


def _filler_chunks(rows: int) -> ChunkIndex:
    """Returns placeholder chunks, which serve only to cut fillers into pieces of bounded length."""
    return ChunkIndex([Entry("", 0, MAX_CHUNK_ROWS, 1, 0, 0, "")] * (rows // MAX_CHUNK_ROWS + 1))


def _copy(writer: ColumnWriter, sources: Sequence[OpenColumn | None], pieces: Array) -> None:
    """Writes the pieces' samples, renumbering classes if the writer's kind needs that."""
    owners, rows = pieces[:, 0].repeat(pieces[:, 2]), expand_spans(pieces[:, 1], pieces[:, 2])
    sizes, plans = np.full(len(rows), writer.codec.plain_size or 0), []
    for owner, source in enumerate(sources):
        if source and len(places := np.flatnonzero(owners == owner)):
            plans.append((source.stored.kind, places, plan := plan_stored(source, rows[places])))
            sizes[places] = plan.sizes()[:, 0]
    for start, stop in runs_within(sizes, FETCH_BYTES, len(rows)):
        samples = writer.fillers(stop - start)
        for kind, places, plan in plans:
            low, high = places.searchsorted([start, stop]).tolist()
            if low < high:
                found = fetch_run(plan.cut(low, high))
                if not numbers_alike(kind, writer.kind):
                    found = _renumbered(writer, kind, found)
                samples = samples.replaced(places[low:high] - start, found)
        writer.add_run(samples)


def _renumbered(writer: ColumnWriter, kind: Column, samples: Samples) -> Samples:
    some = samples.without_nones()  # A deleted row may hold None, even where that is not allowed.
    converted = list(writer.convert_all(kind, some)) if len(some) else []
    return Samples.join(converted).spread(samples.present)

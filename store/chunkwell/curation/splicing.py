"""Makes a column from spans of two others. A chunk that is wanted whole is shared, not copied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from chunkwell.curation.spans import chunk_list, cut_at_chunks, each_number
from chunkwell.read.chunks import Column
from chunkwell.read.plan import plan_stored
from chunkwell.read.scan import FETCH_BYTES, cuts_within
from chunkwell.read.values import fetch_values
from chunkwell.schema import numbers_alike
from chunkwell.write.column import ColumnWriter, Sample
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_OURS, _THEIRS, _NEITHER = range(3)
_PIECES_AT_ONCE = 4096


def splice(
    writer: ColumnWriter, ours: Column | None, theirs: Column | None, taken: Array, rows: int
) -> list[Entry]:
    """The chunks of a column of `rows` stored rows.

    `taken` has, for each span from `theirs`, its start here, its start there and its length. Any
    other row is that of `ours`, or a filler where that has none.
    """
    sources = [ours, theirs]
    pieces, whole = _pieces(
        writer, sources, _spans(taken, ours.stored.table.rows if ours else 0, rows)
    )
    done = 0
    for place, entry in [*sorted(whole.items()), (len(pieces), None)]:
        between = pieces[done:place]
        for start, stop in cuts_within(between[:, 2], MAX_CHUNK_ROWS, _PIECES_AT_ONCE):
            _copy(writer, sources, between[start:stop])
        writer.flush()
        writer.entries += [entry] if entry else []
        done = place + 1
    return writer.entries


def _spans(taken: Array, our_rows: int, rows: int) -> Array:
    """Rows of a source, a start there and a length, which together make the whole column."""
    here, there, lengths = taken[taken[:, 0].argsort()].T
    cuts = np.unique(np.concatenate([[0, our_rows, rows], here, here + lengths]))
    owners, starts = np.where(cuts[:-1] < our_rows, _OURS, _NEITHER), cuts[:-1].copy()
    places = cuts.searchsorted(here)
    owners[places], starts[places] = _THEIRS, there
    is_new = np.ones(len(starts), bool)
    is_new[1:] = (owners[1:] != owners[:-1]) | (np.diff(starts) != np.diff(cuts[:-1]))
    joined = np.diff(np.append(cuts[:-1][is_new], rows))
    return np.stack([owners[is_new], starts[is_new], joined], 1)


def _pieces(
    writer: ColumnWriter, sources: Sequence[Column | None], spans: Array
) -> tuple[Array, dict[int, Entry]]:
    """The spans cut at their sources' chunks, and by its place each piece that can be shared."""
    found, entries = [], list[Entry | None]()
    for owner, source in enumerate([*sources, None]):
        places = np.flatnonzero(spans[:, 0] == owner)
        if not len(places):
            continue
        chunks = chunk_list(source) if source else _even_chunks(int(spans[:, 2].sum()))
        cut = cut_at_chunks(chunks, spans[places, 1], spans[places, 2])
        starts, places = spans[places, 1][cut.spans] + cut.offsets, places[cut.spans]
        is_whole = cut.lengths == np.diff(chunks.starts)[cut.chunks]
        is_whole &= source is not None and numbers_alike(source.stored.kind, writer.kind)
        shared = np.where(is_whole, cut.chunks + len(entries), -1)
        found.append(np.stack([spans[places, 0], starts, cut.lengths, places, shared], 1))
        entries += chunks.entries
    pieces = np.concatenate([np.zeros((0, 5), np.int64), *found])
    pieces = pieces[pieces[:, 3].argsort(kind="stable")]
    whole = {at: entries[pieces.item(at, 4)] for at in np.flatnonzero(pieces[:, 4] >= 0).tolist()}
    return pieces[:, :3], {at: entry for at, entry in whole.items() if entry}


def _even_chunks(rows: int) -> ChunkIndex:
    """Only to cut fillers into pieces of bounded length."""
    return ChunkIndex([Entry("", 0, MAX_CHUNK_ROWS, 1, 0, 0, "")] * (rows // MAX_CHUNK_ROWS + 1))


def _copy(writer: ColumnWriter, sources: Sequence[Column | None], pieces: Array) -> None:
    owners, rows = pieces[:, 0].repeat(pieces[:, 2]), each_number(pieces[:, 1], pieces[:, 2])
    samples: list[Any] = [
        _samples(writer, source, rows[owners == owner]) if source else None
        for owner, source in enumerate(sources)
    ]
    filler = writer.filler()
    for owner in owners.tolist():
        writer.add(filler if owner == _NEITHER else next(samples[owner]))


def _samples(writer: ColumnWriter, source: Column, rows: Array) -> Iterator[Sample]:
    plan, kind = plan_stored(source, rows), source.stored.kind
    is_renumbered = not numbers_alike(kind, writer.kind)
    for cut in cuts_within(plan.sizes()[:, 0], FETCH_BYTES, len(rows)):
        part = plan.cut(*cut)
        for data, shape in zip(fetch_values(part, "bytes"), part.shapes(), strict=True):
            if shape is not None and is_renumbered:
                yield writer.convert(kind, (data, shape))
            else:
                yield data or b"", shape

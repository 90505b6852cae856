"""Fetches what a set of rows needs, across all columns at once, in few and concurrent requests."""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.chunks import ChunkSet, FileRanges, PlacedChunk, opening_range
from chunkwell.read.column import ColumnReader
from chunkwell.storage.base import ByteRange, MissingFile
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk import Sliceable

# A request costs about as much as these bytes.
REMOTE_GAP, _LOCAL_GAP = 32 << 10, 4 << 10


class Appetite(NamedTuple):
    """How much more than the rows' own bytes to read, for the sake of fewer requests."""

    gap: int = REMOTE_GAP
    """Two ranges this close are read as one."""
    whole: frozenset[str] = frozenset()
    """Columns so small that their chunks are read whole, and kept."""
    strict: bool = False
    """Raise for a missing or damaged file. Otherwise that is left for the read of a row to name."""


def fetch(
    trees: Trees, readers: Mapping[str, ColumnReader], rows: Array, appetite: Appetite
) -> Mapping[str, ColumnReader]:
    """Readers that hold these rows in memory."""
    storage = trees.storage
    wanting = {name: reader for name, reader in readers.items() if not reader.all_in_memory}
    if not wanting or not len(rows):
        return readers
    if storage.offline:  # Only the rows' own bytes are sure to be there.
        appetite = Appetite(0, strict=appetite.strict)
    gap = appetite.gap if storage.remote else _LOCAL_GAP
    try:
        ordered = np.unique(rows)
        open_chunks(trees, wanting, ordered, appetite.whole)
        plans = {name: _plan(reader, ordered, gap) for name, reader in wanting.items()}
        wanted = [span for plan in plans.values() for _, spans in plan for span in spans]
        results = iter(storage.read_ranges(wanted))
    except (MissingFile, CorruptionError):
        if appetite.strict:
            raise
        return readers
    holding = dict(readers)
    for name, plan in plans.items():
        chunks = []
        for chunk, spans in plan:
            if spans:
                fetched = [(span.start, next(results)) for span in spans]
                data: Sliceable = memoryview(fetched[0][1])
                if len(fetched[0][1]) != chunk.entry.footer:  # Not all of its blocks.
                    data = FileRanges(storage, chunk.entry, fetched)
                chunk = PlacedChunk(chunk.footer, data, chunk.start, chunk.entry)
            chunks.append(chunk)
        holding[name] = copy.copy(readers[name])
        holding[name].open, holding[name].cost = ChunkSet(chunks), 0
    return holding


def open_chunks(
    trees: Trees,
    readers: Mapping[str, ColumnReader],
    rows: Array,
    whole: frozenset[str] = frozenset(),
) -> None:
    """Opens the chunks that hold some rows, with one round of requests for each level of pages."""
    storage, unopened = trees.storage, {}
    for reader in readers.values():
        opened = reader.open
        places, within = opened.locate(rows)
        unopened[reader] = rows[within < 0]
        if storage.cache_size:
            # Chunks that are open by their footers alone may have come into the cache since.
            hits = [opened.chunks[place] for place in np.unique(places[within >= 0]).tolist()]
            _map_again(reader, [chunk for chunk in hits if not chunk.in_memory])
    trees.load_pages([(reader.table, missing) for reader, missing in unopened.items()])
    absent = []
    for reader, missing in unopened.items():
        mapped = []
        for start, entry, row in reader.absent(missing):
            if (data := storage.map(entry.key, entry.size)) is not None:
                mapped.append(reader.load(start, entry, row, data))
            else:
                span = opening_range(entry, reader.name in whole)
                absent.append((reader, start, entry, row, span))
        reader.keep(mapped)
    loaded: dict[ColumnReader, list[PlacedChunk]] = {}
    results = storage.read_ranges([span for *_, span in absent])
    for (reader, start, entry, row, _), opening in zip(absent, results, strict=True):
        loaded.setdefault(reader, []).append(reader.load(start, entry, row, opening))
    for reader, chunks in loaded.items():
        reader.keep(chunks)


def _map_again(reader: ColumnReader, chunks: list[PlacedChunk]) -> None:
    files = ((chunk, reader.storage.map(chunk.entry.key, chunk.entry.size)) for chunk in chunks)
    reader.keep([reader.load(c.start, c.entry, c.start, data) for c, data in files if data])


def _plan(reader: ColumnReader, rows: Array, gap: int) -> list[tuple[PlacedChunk, list[ByteRange]]]:
    """Each chunk that holds some of the sorted rows, and the ranges of it to read."""
    opened, places, within = reader.locate(rows)
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(places) != 0))
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(rows) - 1)
    plan: dict[int, list[ByteRange]] = {}
    for place, first, last in zip(
        places[firsts].tolist(), within[firsts].tolist(), within[lasts].tolist(), strict=True
    ):
        chunk, spans = opened.chunks[place], plan.setdefault(place, [])
        start, end = (0, 0) if chunk.in_memory else chunk.footer.extent(first, last)
        if start == end:
            continue
        if spans and start - spans[-1].end <= gap:
            start = spans.pop().start
        spans.append(ByteRange(chunk.entry.key, start, end, chunk.entry.size))
    return [(opened.chunks[place], spans) for place, spans in plan.items()]

"""Fetches what a set of rows needs, across all columns at once, in few and concurrent requests."""

import copy
from collections.abc import Mapping

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.chunks import ChunkSet, FileRanges, PlacedChunk, opening_range
from chunkwell.read.column import ColumnReader
from chunkwell.storage.base import ByteRange, MissingFile, Storage
from chunkwell_encoders.base import Array

# Two ranges this close are read as one: a request costs about as much as these bytes.
_REMOTE_GAP, _LOCAL_GAP = 32 << 10, 4 << 10


def fetch(
    storage: Storage, readers: Mapping[str, ColumnReader], rows: Array
) -> Mapping[str, ColumnReader]:
    """Readers that hold these rows in memory. Any damage is left for the read itself to name."""
    try:
        ordered = np.unique(rows)
        open_chunks(storage, readers, ordered)
        gap = _REMOTE_GAP if storage.remote else _LOCAL_GAP
        plans = {name: _plan(reader, ordered, gap) for name, reader in readers.items()}
        wanted = [span for plan in plans.values() for _, spans in plan for span in spans]
        results = iter(storage.read_ranges(wanted))
    except (MissingFile, CorruptionError):
        return readers
    holding = {}
    for name, plan in plans.items():
        chunks = []
        for chunk, spans in plan:
            if spans:
                data = FileRanges(storage, chunk.entry, [(s.start, next(results)) for s in spans])
                chunk = PlacedChunk(chunk.footer, data, chunk.start, chunk.entry)
            chunks.append(chunk)
        holding[name] = copy.copy(readers[name])
        holding[name].open, holding[name].cost = ChunkSet(chunks), 0
    return holding


def open_chunks(storage: Storage, readers: Mapping[str, ColumnReader], rows: Array) -> None:
    """Opens the chunks that hold some rows, with one round of requests."""
    absent = {
        reader: reader.absent(rows[reader.open.locate(rows)[1] < 0]) for reader in readers.values()
    }
    wanted = [opening_range(entry) for missing in absent.values() for _, entry, _ in missing]
    results = iter(storage.read_ranges(wanted))
    for reader, missing in absent.items():
        if missing:
            reader.keep([reader.load(*chunk, next(results)) for chunk in missing])


def _plan(reader: ColumnReader, rows: Array, gap: int) -> list[tuple[PlacedChunk, list[ByteRange]]]:
    """Each chunk that holds some of the sorted rows, and the ranges of it to read."""
    opened, places, within = reader.locate(rows)
    chunks = opened.chunks
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(places) != 0))
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(rows) - 1)
    plan: dict[int, list[ByteRange]] = {}
    for place, first, last in zip(
        places[firsts].tolist(), within[firsts].tolist(), within[lasts].tolist(), strict=True
    ):
        chunk, spans = chunks[place], plan.setdefault(place, [])
        start, end = (0, 0) if chunk.in_memory else chunk.footer.extent(first, last)
        if start == end:
            continue
        if spans and start - spans[-1].end <= gap:
            start = spans.pop().start
        spans.append(ByteRange(chunk.entry.key, start, end, chunk.entry.size))
    return [(chunks[place], spans) for place, spans in plan.items()]

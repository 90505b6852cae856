"""Finds and reads a batch's samples, in any number of chunks.

A batch is given as a tuple of `chunks`, int64 column-wide `rows`, and int32 `owners`: the index in
`chunks` of each row's chunk. The optional `spans` is int64 of shape (n, 2): the start and end of
the bytes to read from each sample.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.kernels.reference.chunk import Chunk
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

Chunks = tuple[Chunk, ...]


def find_chunk(chunks: list[Chunk], row: int, /) -> Chunk | None:
    """Returns the chunk that holds a row, or None.

    `chunks` is sorted by first row, and other threads may insert into it.
    """
    place = bisect_right(chunks, row, key=attrgetter("start")) - 1
    chunk = chunks[place] if place >= 0 else None
    return chunk if chunk and chunk.start <= row < chunk.end else None


def locate(chunks: list[Chunk], rows: Array, owners: Array, /) -> tuple[Chunks, int]:
    """Fills `owners`, with -1 for a row in no chunk. Returns (chunks used, number of -1s)."""
    places: dict[Chunk, int] = {}
    for index, row in enumerate(rows.tolist()):
        chunk = find_chunk(chunks, row)
        owners[index] = places.setdefault(chunk, len(places)) if chunk else -1
    return tuple(places), int((owners < 0).sum())


def _each(
    chunks: Chunks, owners: Array, rows: Array, spans: Array | None = None
) -> Iterator[tuple[Chunk, int, int, int]]:
    """Yields (chunk, row, start, end) per row. Offsets are in the chunk's decoded bytes."""
    for index, (owner, row) in enumerate(zip(owners.tolist(), rows.tolist(), strict=True)):
        if not 0 <= owner < len(chunks):
            raise Damaged("a row has no chunk")
        span = None if spans is None else spans[index].tolist()
        yield chunks[owner], row, *chunks[owner].find_span(row, span)


def shapes(chunks: Chunks, owners: Array, rows: Array, /) -> list[Shape | None]:
    return [chunk.shape(row) for chunk, row, _, _ in _each(chunks, owners, rows)]


def measure(chunks: Chunks, owners: Array, rows: Array, out: Array, /) -> None:
    """Fills int64 `out` with a column for each sample, of as many of its facts as fit, at least 2.

    They are its size in bytes, its element count capped at `MAX_SAMPLE_BYTES`, its rank or -1 for
    None, and its axes padded with 0.
    """
    for index, (chunk, row, start, end) in enumerate(_each(chunks, owners, rows)):
        facts = [0, -1]
        if (shape := chunk.shape(row)) is not None:
            facts = [min(math.prod(shape), MAX_SAMPLE_BYTES), len(shape), *shape]
        out[:, index] = [end - start, *facts, *[0] * len(out)][: len(out)]


def stored_ranges(chunks: Chunks, owners: Array, rows: Array, spans: Array | None, /) -> bytes:
    """Returns the file ranges to read, as int64 of shape (n, 3): owner, start and end.

    A range that starts within the previous one, or at its end, is merged into it.
    """
    ranges: list[list[int]] = []
    wanted = _each(chunks, owners, rows, spans)
    for owner, (chunk, _, start, end) in zip(owners.tolist(), wanted, strict=True):
        if start < end:
            first, last = chunk.footer.find_block(start), chunk.footer.find_block(end - 1)
            start, end = first.stored_start, last.stored_start + last.stored_size
            if ranges and ranges[-1][0] == owner and ranges[-1][1] <= start <= ranges[-1][2]:
                ranges[-1][2] = max(ranges[-1][2], end)
            else:
                ranges.append([owner, start, end])
    return np.array(ranges, np.int64).tobytes()


def gather(
    chunks: Chunks, owners: Array, rows: Array, spans: Array | None, writable: bool, /
) -> list[Any]:
    """Returns each sample as `Chunk.sample` does, or only its span if `spans` is given."""
    if spans is None:
        return [chunk.sample(row, writable) for chunk, row, _, _ in _each(chunks, owners, rows)]
    found = [chunk.read(start, end) for chunk, _, start, end in _each(chunks, owners, rows, spans)]
    return list(map(bytearray, found)) if writable else found


def gather_into(
    chunks: Chunks, owners: Array, rows: Array, out: Array, is_ragged: bool = False, /
) -> None:
    """Fills contiguous `out` with the samples. Unless `is_ragged`, each takes an equal share."""
    samples = [chunk.read(start, end) for chunk, _, start, end in _each(chunks, owners, rows)]
    sizes = list(map(len, samples))
    if sum(sizes) != out.nbytes or (len({*sizes}) > 1 and not is_ragged):
        raise Damaged("a sample is not of its column's size")
    out.reshape(-1).view(np.uint8)[:] = np.frombuffer(b"".join(samples), np.uint8)

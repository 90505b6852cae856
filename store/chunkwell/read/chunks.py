"""Opens a column's chunks, keeps them open within the budget, and finds the one for a row."""

import random
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from chunkwell.read import budget
from chunkwell.storage.base import ByteRange, Storage
from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format.chunk import Chunk, Sliceable
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.footer import Footer
from chunkwell_encoders.format.gather import Gatherer

# A chunk is fetched whole with its footer if it is tiny, or small and of tiny samples like labels.
_TINY_CHUNK_BYTES, _SMALL_CHUNK_BYTES, _TINY_SAMPLE_BYTES = 8 << 10, 640 << 10, 32
_evictions = random.Random(0)


class FileRanges:
    """A file that is not in memory, apart from any ranges fetched ahead. Other slices are read."""

    def __init__(
        self, storage: Storage, entry: Entry, fetched: Sequence[tuple[int, Buffer]] = ()
    ) -> None:
        self._storage, self._entry = storage, entry
        self._starts = [start for start, _ in fetched]
        self._views = [memoryview(data) for _, data in fetched]

    def __getitem__(self, span: slice) -> memoryview:
        if span.start == span.stop:
            return memoryview(b"")
        place = bisect_right(self._starts, span.start) - 1
        if place >= 0:
            start, view = self._starts[place], self._views[place]
            if span.stop - start <= len(view):
                return view[span.start - start : span.stop - start]
        wanted = ByteRange(self._entry.key, span.start, span.stop, self._entry.size)
        (data,) = self._storage.read_ranges([wanted])
        if len(data) != span.stop - span.start:
            raise Damaged("the file is cut short")
        return memoryview(data)


class PlacedChunk(Chunk):
    """A chunk, and the rows of its column that it holds."""

    __slots__ = ("end", "entry", "in_memory", "start")

    def __init__(self, footer: Footer, data: Sliceable, start: int, entry: Entry) -> None:
        super().__init__(footer, data)
        self.start, self.end, self.entry = start, start + entry.rows, entry
        self.in_memory = isinstance(data, memoryview)

    @property
    def cost(self) -> int:
        size = self.entry.size
        if not self.in_memory:
            held = size - self.entry.footer
        else:
            held = size if isinstance(getattr(self.data, "obj", None), bytes) else 0  # Or mapped.
        return max(self.footer.weight + held + self.resident_size, budget.LEAST_COST)


def opening_range(entry: Entry, whole: bool = False) -> ByteRange:
    """What must be read to open a chunk that cannot be mapped."""
    small = max(min(entry.rows * _TINY_SAMPLE_BYTES, _SMALL_CHUNK_BYTES), _TINY_CHUNK_BYTES)
    start = 0 if whole or entry.size <= small else entry.footer
    return ByteRange(entry.key, start, entry.size, entry.size)


def open_chunk(storage: Storage, start: int, entry: Entry, data: Buffer) -> PlacedChunk:
    """From the whole file, or else from just its footer."""
    whole = len(data) == entry.size
    if not whole and len(data) != entry.size - opening_range(entry).start:
        raise Damaged(f"the file does not have the expected {entry.size} bytes")
    view = memoryview(data)
    footer = Footer(view[entry.footer :] if whole else view, int(entry.checksum, 16))
    if (footer.positions.rows, footer.blocks.totals()[2]) != (entry.rows, entry.footer):
        raise Damaged("the footer disagrees with the chunk table")
    return PlacedChunk(footer, view if whole else FileRanges(storage, entry), start, entry)


class ChunkSet:
    """Some of a column's chunks, in row order. Never changed, so threads need no lock."""

    def __init__(self, chunks: list[PlacedChunk]) -> None:
        self.chunks = chunks
        self.ends = array("q", [chunk.end for chunk in chunks])
        # The last start stands for "after every chunk", and holds no row.
        self._starts = array("q", [*(chunk.start for chunk in chunks), 1 << 62])

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        return np.frombuffer(self._starts, np.int64), np.array(self.ends, np.int64)

    @cached_property
    def rows_in_memory(self) -> int:
        return sum([chunk.entry.rows for chunk in self.chunks if chunk.in_memory])

    @cached_property
    def gatherer(self) -> Gatherer:
        return Gatherer(self.chunks)

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """For each row, its chunk's place in the set and its number there: negative if absent."""
        starts, ends = self._bounds
        places = ends.searchsorted(rows, "right")
        return places, rows - starts[places]

    def with_added(self, added: Iterable[PlacedChunk]) -> "ChunkSet":
        grown = ChunkSet([])
        grown.chunks, grown.ends, grown._starts = self.chunks[:], self.ends[:], self._starts[:]
        for chunk in added:
            place = bisect_right(grown.ends, chunk.start)
            if grown._starts[place] == chunk.start:
                grown.chunks[place] = chunk
            else:
                grown.chunks.insert(place, chunk)
                grown.ends.insert(place, chunk.end)
                grown._starts.insert(place, chunk.start)
        return grown

    def halved(self) -> "ChunkSet":
        # At random: a shuffled epoch has no recency to exploit, and hits then need no bookkeeping.
        kept = sorted(_evictions.sample(range(len(self.chunks)), len(self.chunks) // 2))
        return ChunkSet([self.chunks[place] for place in kept])

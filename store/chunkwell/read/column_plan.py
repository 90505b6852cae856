"""What the plan of a read holds for one column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read import cache
from chunkwell.read.chunks import ChunkPlace, OpenColumn, open_chunks
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.format.cuts import CutTable, excerpt_for
from chunkwell_encoders.format.parts import Elements, Excerpt, Part, Picks, Region
from chunkwell_encoders.kernels import Chunk

_VALUE_BYTES = 64  # The approximate overhead of one Python object.
_FILE_BITS = 40  # Enough for any offset in a chunk file.
ONE_CUT_BYTES = 32  # Four int64 values, as `Footer.cuts` returns them.


@dataclass(slots=True)
class ColumnPlan:
    """Locates the samples to read from one column, in the order requested. Never mutated.

    A sample's *place* is its index in the plan.
    """

    columns: Sequence[OpenColumn]
    """This column in each dataset that the rows come from. They all decode the same way."""
    chunks: tuple[Chunk, ...]
    owners: Array
    """For each sample, the index of its chunk in `chunks`."""
    rows: Array
    """Each sample's stored row."""
    excerpts: Sequence[Excerpt | None] | None = None
    """For a partial read, the bytes that hold each sample's part. None for a None sample."""
    needed: Callable[[], Array] | None = None
    """Returns the byte span to fetch from each sample, such as a tile. `cut` and `take` drop it."""

    def cut(self, start: int, stop: int) -> "ColumnPlan":
        """Returns the plan for samples `start` to `stop`, with their excerpts and chunks only."""
        if stop - start == len(self.rows) and self.needed is None:
            return self
        some = self.take(slice(start, stop))
        some.excerpts = self.excerpts and self.excerpts[start:stop]
        return some

    def take(self, places: slice | Array) -> "ColumnPlan":
        """Returns the plan for the whole samples at `places`, dropping any excerpts."""
        owners, is_used = self.owners[places], np.zeros(len(self.chunks), bool)
        is_used[owners] = True
        chunks = tuple([self.chunks[at] for at in np.flatnonzero(is_used).tolist()])
        renumbered = is_used.cumsum(dtype=np.int32) - np.int32(1)
        return ColumnPlan(self.columns, chunks, renumbered.take(owners), self.rows[places])

    def sources(self) -> Iterable[tuple["ColumnPlan", bool]]:
        """Returns the plans of the stored bytes that this one needs, and whether each is scattered.

        The rows of a scattered plan lie far apart even if those of the view are adjacent.
        """
        return [(self, False)]

    def moved_to(self, origin: OpenColumn) -> "ColumnPlan":
        """Returns this plan with its chunk reopened in `origin`. It must have only one chunk."""
        chunk = self.chunks[self.owners[0]]
        place = ChunkPlace(origin, chunk.start, chunk.file.entry, self.rows.item(0))
        chunks = tuple(open_chunks([place], lambda _: False))
        return ColumnPlan((origin,), chunks, np.zeros_like(self.owners), self.rows, self.excerpts)

    def spans(self) -> tuple[Array, Array, Array | None]:
        """Returns the `owners`, `rows` and `spans` arguments of the kernels, an entry per span."""
        if self.excerpts is None:
            return self.owners, self.rows, self.needed and self.needed()
        counts = [len(excerpt.spans) if excerpt else 0 for excerpt in self.excerpts]
        spans = [np.zeros((0, 2), np.int64), *(found.spans for found in self.excerpts if found)]
        return self.owners.repeat(counts), self.rows.repeat(counts), np.concatenate(spans)

    def is_large(self, column: OpenColumn) -> bool:
        """Whether the plan reads enough of `column` that probing for cold pages is worthwhile."""
        if len(self.rows) * column.row_bytes <= column.large_read:
            return False
        if self.needed and not column.holds_tiles:
            return int(np.diff(self.needed()).sum()) > column.large_read
        if self.excerpts is None or not column.codec.is_timed:
            return True
        return sum([found.size for found in self.excerpts if found]) > column.large_read

    def stored_ranges(self, gap: int) -> Array:
        """Returns the file ranges that hold the samples, as sorted (owner, start, end) rows.

        Ranges that are at most `gap` bytes apart are merged.
        """
        try:
            found = kernels.stored_ranges(self.chunks, *self.spans())
        except Damaged:
            chunks, _, _ = self._reopened()
            found = kernels.stored_ranges(chunks, *self.spans())
        ranges = np.frombuffer(found, np.int64).reshape(-1, 3)
        if len(ranges) < 2:
            return ranges
        # Put the owner in the high bits, so that one sort and merge handles all the chunks.
        starts, ends = np.sort((ranges[:, :1] << _FILE_BITS) + ranges[:, 1:], axis=0).T
        apart = starts[1:] - ends[:-1] > gap
        starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
        owners = starts >> _FILE_BITS
        return np.stack([owners, starts - (owners << _FILE_BITS), ends - (owners << _FILE_BITS)], 1)

    def shapes(self) -> list[Shape | None]:
        """Returns each whole sample's shape, or None. For video and sound files, each part's."""
        if self.excerpts is not None and self.columns[0].codec.is_indexed:
            return [excerpt and excerpt.shape for excerpt in self.excerpts]
        try:
            return kernels.shapes(self.chunks, self.owners, self.rows)
        except Damaged:
            return kernels.shapes(*self._reopened())

    def sizes(self) -> Array:
        """Returns an (n, 2) array of each whole sample's uncompressed bytes and element count."""
        return self.measure(2).T

    def measure(self, facts: int) -> Array:
        """Returns the first `facts` lines of what `kernels.measure` finds of the whole samples."""
        found = np.empty((facts, len(self.rows)), np.int64)
        try:
            kernels.measure(self.chunks, self.owners, self.rows, found)
        except Damaged:
            kernels.measure(*self._reopened(), found)
        return found

    def most_bytes(self) -> float:
        """Returns a bound on the bytes of the whole samples, which needs no look at each."""
        if self.columns[0].is_plain:
            return len(self.rows) * (self.columns[0].codec.plain_size or 0)
        has_no_repeats = (self.rows[1:] > self.rows[:-1]).all()
        return sum(chunk.footer.size for chunk in self.chunks) if has_no_repeats else np.inf

    def _reopened(self) -> tuple[tuple[Chunk, ...], Array, Array]:
        """Reopens the chunks after a mapped footer has changed. Returns (chunks, owners, rows).

        That either recovers, or raises a `CorruptionError` that names the file.
        """
        owners, firsts = np.unique(self.owners, return_index=True)
        used = zip(owners.tolist(), self.rows[firsts].tolist(), strict=True)
        # The chunks of columns that a view adds have no file.
        rows = {self.chunks[at]: row for at, row in used if self.chunks[at].file.entry.id}
        places = list(map(_place_of, rows, rows.values()))
        opened = dict(zip(rows, open_chunks(places, lambda _: False), strict=True))
        return tuple(opened.get(chunk, chunk) for chunk in self.chunks), self.owners, self.rows

    def decoded_sizes(self) -> Array:
        """Estimates the bytes of memory that each sample takes once it is decoded."""
        codec, sizes = self.columns[0].codec, self.sizes()
        for place, excerpt in enumerate(self.excerpts or ()):
            if excerpt:
                sizes[place] = excerpt.size, excerpt.elements
        sizes *= codec.bytes_per_byte, codec.bytes_per_element
        overhead = 0 if self.columns[0].is_plain else _VALUE_BYTES  # Plain values share one array.
        decoded: Array = np.maximum(sizes[:, 0], sizes[:, 1]) + overhead
        return decoded

    def part_for(self, picks: Sequence[Picks], shape: Shape) -> Part | None:
        """Converts per-axis indices to a `Part`, or to None if the whole sample is needed.

        A tiled sample uses all of `picks`. Any other sample uses only the first axis.
        """
        if self.columns[0].tiles:
            return Region(tuple(picks))
        if not picks or len(first := picks[0]) == shape[0]:
            return None
        if isinstance(first, range) and (first.step > 1 or not first):
            return Elements(np.arange(first.start, first.stop, first.step))
        return Elements(first)

    def of_cuts(self, parts: Sequence[Part | None]) -> "ColumnPlan":
        """Implements `parts.of_parts` for every kind but video and sound files, using cuts."""
        assert self.excerpts is None, "a plan for windows must go through `as_samples` first"
        excerpts: list[Excerpt | None] = []
        wanted = zip(parts, self.shapes(), self.sizes()[:, 0].tolist(), strict=True)
        for place, (part, shape, size) in enumerate(wanted):
            try:
                cuts = self.cut_table(place, size, shape) if shape and part else None
                excerpts.append(None if shape is None else excerpt_for(part, cuts, size, shape))
            except Damaged as error:
                raise self.corruption(place, error) from None
        return ColumnPlan(self.columns, self.chunks, self.owners, self.rows, excerpts)

    def cut_table(self, place: int, size: int, shape: Shape) -> CutTable | None:
        """Returns a sample's cut table, or None if it has at most one cut.

        The table is cached with the open chunk, and counts towards the budget for open chunks.
        """
        tables, row = self.chunks[self.owners.item(place)].file.cut_tables, self.rows.item(place)
        if (table := tables.get(row)) is None:
            if len(cuts := self.packed_cuts(place)) <= ONE_CUT_BYTES:
                return None
            table = tables[row] = CutTable(cuts, size, shape)
            cache.open_chunks.grow(table.weight)
        found: CutTable = table
        return found

    def packed_cuts(self, place: int) -> bytes:
        """Returns one sample's cuts as `Footer.cuts` does. A sample may have none."""
        chunk, row = self.chunks[int(self.owners[place])], self.rows.item(place)
        try:
            return chunk.footer.cuts(row - chunk.start)
        except Damaged:
            (chunk,) = open_chunks([_place_of(chunk, row)], lambda _: False)
            return chunk.footer.cuts(row - chunk.start)

    def cuts(self, place: int) -> Array:
        """Returns one sample's cuts as four rows: offsets, first elements, low and high times."""
        if not (cuts := self.packed_cuts(place)):
            raise self.corruption(place, Damaged("a sample lacks its cuts"))
        return np.frombuffer(cuts, np.int64).reshape(4, -1)

    def corruption(self, place: int, cause: Damaged) -> CorruptionError:
        """Returns the error that names the file and row of the sample at `place`."""
        file = self.chunks[self.owners[place]].file
        column: OpenColumn = file.column()
        return column.corruption(file.entry, self.rows.item(place), cause)


Plan: TypeAlias = dict[str, ColumnPlan]
Opened: TypeAlias = Mapping[OpenColumn, list[Chunk]]
"""Open chunks by column, in row order. Holding this keeps them open even if they are evicted."""


def _place_of(chunk: Chunk, row: int) -> ChunkPlace:
    return ChunkPlace(chunk.file.column(), chunk.start, chunk.file.entry, row)

"""Reads one column of one version. Every read path finds its samples here."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read import budget
from chunkwell.read.chunks import ChunkSet, PlacedChunk, open_chunk, opening_range
from chunkwell.schema import traits_of
from chunkwell.storage.base import MissingFile
from chunkwell.versions.manifest import StoredColumn
from chunkwell.versions.tree import Trees, missing_file
from chunkwell_encoders.base import Array, Buffer, Damaged, Shape
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.parts import Pieces

Decoder: TypeAlias = Callable[[Buffer, Shape], Any]
Run: TypeAlias = tuple[int, int]


class ColumnReader:
    """Rows here are stored rows, already checked to be in range. Safe across threads and fork."""

    def __init__(self, trees: Trees, name: str, column: StoredColumn) -> None:
        self.name, self.kind, self.codec = name, column.kind, traits_of(column.kind).codec
        self.storage = trees.storage
        self._trees, self._column, self.table = trees, column, column.table
        self._chunks = column.table.chunks
        self._decode = self.codec.decode
        self._is_plain = traits_of(self.kind).stacks and self.codec.plain_size is not None
        self._is_shapeless = not (self.codec.gives_arrays or self.kind.nullable)
        self.open = ChunkSet([])
        self.cost = 0
        self.row_number: Callable[[int], int] = int
        """What users call a stored row, for messages."""
        self._origin: ColumnReader | None = None

    @property
    def all_in_memory(self) -> bool:
        return self._is_all(self.open)

    def _is_all(self, opened: ChunkSet) -> bool:
        return len(opened.chunks) == self._chunks and opened.rows_in_memory == self.table.rows

    def value(self, row: int, decode: Decoder | None = None) -> Any:
        """One sample, decoded as the column's kind or by `decode`."""
        opened = self.open
        place = bisect_right(opened.ends, row)
        if place == len(opened.ends) or (chunk := opened.chunks[place]).start > row:
            chunk = self.chunk_of(row)
        within = row - chunk.start
        try:
            shapes = chunk.footer.shapes
            shape = shapes.common
            if shape is None and (shape := shapes.lookup(within)) is None:
                return None
            return (decode or self._decode)(chunk.sample(within), shape)
        except (Damaged, MissingFile) as error:
            return self._past_cache(chunk.entry, row, error).value(row, decode)

    def values(self, rows: Array, decode: Decoder | None = None) -> Any:
        """A batch: one array where the schema fixes the shape, else a list."""
        if self._is_plain and decode is None:
            try:
                return self.codec.decode_many(self._join(rows), len(rows))
            except (Damaged, MissingFile):
                pass
            # One by one, a failure is mended or named by its row.
            samples = [self.value(row, self.codec.raw) for row in rows.tolist()]
            return self.codec.decode_many(bytearray().join(samples), len(rows))
        if self._is_shapeless and decode is None and len(rows):
            with suppress(Damaged, MissingFile):
                return self.codec.decode_each(self._samples(rows))
        if len(rows) > 1:
            self.locate(rows)  # Opens the missing chunks in one go.
        values = [self.value(row, decode) for row in rows.tolist()]
        return (
            self.codec.stack(values) if traits_of(self.kind).stacks and decode is None else values
        )

    def _samples(self, rows: Array) -> list[Buffer]:
        if runs := _runs(rows, 0):
            parts = self._by_chunk(runs)
            return [sample for chunk, (run,) in parts for sample in chunk.samples(*run)]
        opened, places, within = self.locate(rows)
        chunks = map(opened.chunks.__getitem__, places.tolist())
        return list(map(PlacedChunk.sample, chunks, within.tolist()))

    def _by_chunk(self, runs: list[Run]) -> Iterator[tuple[PlacedChunk, list[Run]]]:
        """Each chunk under some ascending runs, and its own part of them."""
        while runs:
            chunk = self.chunk_of(runs[0][0])
            first, end = chunk.start, chunk.end
            if len(runs) == 1 and runs[0][1] <= end:
                yield chunk, [(runs[0][0] - first, runs[0][1] - first)]
                return
            yield chunk, [(a - first, min(b, end) - first) for a, b in runs if a < end]
            runs = [(max(a, end), b) for a, b in runs if b > end]

    def _join(self, rows: Array) -> Buffer:
        count = len(rows)
        if not count or not self.codec.plain_size:
            return bytearray()
        runs = _runs(rows, self.codec.plain_size)
        if runs is None:
            opened, places, within = self.locate(rows)
            return opened.gatherer.join(places, within)
        out = rest = np.empty(count * self.codec.plain_size, np.uint8).data
        for chunk, here in self._by_chunk(runs):
            rest = rest[chunk.copy_runs(here, rest) :]
        return out

    def shape(self, row: int) -> Shape | None:
        chunk = self.chunk_of(row)
        return chunk.footer.shapes.lookup(row - chunk.start)

    def size(self, row: int) -> int:
        """The bytes of a sample, before block compression."""
        chunk = self.chunk_of(row)
        start, end = chunk.footer.positions.locate(row - chunk.start)
        return end - start

    def _from_pieces(self, row: int, read: Callable[[Pieces, Shape], Array]) -> Array:
        chunk, shape = self.chunk_of(row), self.shape(row) or (0,)
        try:
            return read(Pieces(chunk, row - chunk.start, shape[0]), shape[1:])
        except (Damaged, MissingFile) as error:
            return self._past_cache(chunk.entry, row, error)._from_pieces(row, read)  # noqa: SLF001

    def elements(self, row: int, wanted: Array) -> Array:
        """`value(row)[wanted]`, reading only the blocks that hold those elements."""

        def read(pieces: Pieces, element: Shape) -> Array:
            data, count, within = pieces.with_elements(wanted)
            return self.codec.decode_elements(data, (count, *element), within)

        return self._from_pieces(row, read)

    def window(self, row: int, low: int, high: int) -> Array | None:
        """The events with a time from `low` to `high` inclusive, reading only their blocks."""

        def read(pieces: Pieces, _: Shape) -> Array:
            data, count = pieces.with_times(low, high)
            events: Array = self.codec.decode(data, (count,))
            return events.compress((events["t"] >= low) & (events["t"] <= high))

        return None if self.shape(row) is None else self._from_pieces(row, read)

    def chunk_of(self, row: int) -> PlacedChunk:
        opened = self.open
        place = bisect_right(opened.ends, row)
        if place < len(opened.ends) and opened.chunks[place].start <= row:
            return opened.chunks[place]
        chunk = self.load(*self._find(row), row)
        self.keep([chunk])
        return chunk

    def locate(self, rows: Array) -> tuple[ChunkSet, Array, Array]:
        """Chunks, the place among them of each row's chunk, and the row's number in it."""
        opened = self.open
        places, within = opened.locate(rows)
        if not self._is_all(opened) and np.minimum.reduce(within, initial=0) < 0:
            loaded = [self.load(*missing) for missing in self.absent(rows[within < 0])]
            self.keep(loaded)
            # Only this batch's chunks: where misses are the rule, no batch pays for all the open.
            hits = [opened.chunks[place] for place in np.unique(places[within >= 0]).tolist()]
            opened = ChunkSet(sorted(hits + loaded, key=lambda chunk: chunk.start))
            places, within = opened.locate(rows)
        return opened, places, within

    def absent(self, rows: Array) -> list[tuple[int, Entry, int]]:
        """The first row and entry of each chunk that holds one of the rows, and that row."""
        ordered, found, place = np.sort(rows), [], 0
        while place < len(ordered):
            row = int(ordered[place])
            start, entry = self._find(row)
            found.append((start, entry, row))
            place = int(ordered.searchsorted(start + entry.rows))
        return found

    def _find(self, row: int) -> tuple[int, Entry]:
        try:
            return self._trees.find(self.table, row)
        except CorruptionError as error:
            raise CorruptionError(
                f"{error} (reading column {self.name!r}, row {self.row_number(row)})"
            ) from None

    def load(self, start: int, entry: Entry, row: int, data: Buffer | None = None) -> PlacedChunk:
        """Opens a chunk for a row's sake. `data` is the file or its footer, if already read."""
        try:
            if data is None:
                data = self.storage.map(entry.key, entry.size)
            if data is None:
                (data,) = self.storage.read_ranges([opening_range(entry)])
            chunk = open_chunk(self.storage, start, entry, data)
            found = chunk.footer.shapes.common, chunk.footer.positions.stride
            if self._is_plain and found != (self.codec.fixed_shape, self.codec.plain_size):
                raise Damaged(f"its samples do not fit {self.kind!r}")
        except (Damaged, MissingFile) as error:
            return self._past_cache(entry, row, error).load(start, entry, row)
        return chunk

    def open_whole(self, start: int, entry: Entry) -> PlacedChunk:
        """Makes one chunk, read in one go, the only one that is open."""
        try:
            data: Buffer | None = self.storage.map(entry.key, entry.size)
            data = data or self.storage.read_ranges([opening_range(entry, whole=True)])[0]
        except MissingFile as error:
            raise self._damage(entry, start, error) from None
        self.open = ChunkSet([self.load(start, entry, start, data)])
        return self.open.chunks[0]

    def keep(self, chunks: list[PlacedChunk]) -> None:
        if not chunks:
            return
        self.open = self.open.with_added(chunks)
        added = sum(chunk.cost for chunk in chunks)
        self.cost += added
        budget.charge(self, added)

    def shrink(self) -> None:
        self.open = opened = self.open.halved()
        self.cost = sum(chunk.cost for chunk in opened.chunks)

    def _past_cache(self, entry: Entry, row: int, error: Exception) -> "ColumnReader":
        """A reader of the real files, where the damage may be a cache's. Otherwise raises it."""
        origin = self.storage.forget(entry.key)
        if origin is None:
            raise self._damage(entry, row, error) from None
        self.open = ChunkSet([chunk for chunk in self.open.chunks if chunk.entry != entry])
        self._origin = self._origin or ColumnReader(Trees(origin), self.name, self._column)
        self._origin.row_number = self.row_number
        return self._origin

    def _damage(self, entry: Entry, row: int, error: Exception) -> CorruptionError:
        where = f", column {self.name!r}, row {self.row_number(row)}"
        if isinstance(error, MissingFile):
            return missing_file(self.storage, entry.key, where)
        return CorruptionError(
            f"dataset {self.storage.name}{where}: {entry.key} is damaged: {error}. "
            "Restore the file from a copy; verify() lists every damaged row"
        )


def _runs(rows: Array, size: int) -> list[Run] | None:
    """The rows as ascending runs, if they are a scan: consecutive, but for a few deleted ones."""
    start, stop = rows.item(0), rows.item(-1) + 1
    gaps = stop - start - len(rows)
    if not gaps:
        return [(start, stop)] if rows.tobytes() == np.arange(start, stop).tobytes() else None
    if not 0 < gaps <= min(len(rows) // 16, 64) or size < 512:
        return None
    edges = [start]
    for place in (rows[1:] - rows[:-1] != 1).nonzero()[0].tolist():
        edges += [rows.item(place) + 1, rows.item(place + 1)]
    edges.append(stop)
    return list(zip(edges[::2], edges[1::2], strict=True)) if edges == sorted(edges) else None

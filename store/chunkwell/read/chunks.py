"""Opens a column's chunks, and keeps them open within the process's budget."""

import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError, Damage
from chunkwell.read import cache
from chunkwell.schema import traits_of
from chunkwell.storage import mapping
from chunkwell.storage.base import ByteRange, MissingFile, Storage
from chunkwell.storage.disk_activity import disk_is_busy
from chunkwell.versions.manifest import StoredColumn
from chunkwell.versions.tree import Trees, missing_file
from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.kernels import Chunk, Footer
from chunkwell_encoders.limits import MAX_TILES

START = attrgetter("start")
"""The key that puts chunks in row order."""
TILE_BITS = (MAX_TILES - 1).bit_length()
TINY_ROW_BYTES = 32
"""Chunks of values this small are worth reading whole: one request then serves many rows."""
_TINY_CHUNK_BYTES = 8 << 10
_DIRECT_READS, DIRECT_BYTES = 255, 256 << 10
_LARGE_READ = 4 << 20
_OBJECT_BYTES = 1664
_MAP_BYTES = 8 << 10  # Charged for each map, which keeps them to a quarter of Linux's usual limit.


class ChunkFile:
    """What the store knows about an open chunk. It is the `file` of a `Chunk`."""

    __slots__ = (
        "asked",
        "column",
        "cost",
        "cut_tables",
        "data",
        "entry",
        "in_memory",
        "mapped",
        "read_to",
    )

    def __init__(self, column: "Column", entry: Entry, data: Buffer | None, cost: int) -> None:
        self.column = weakref.ref(column)  # A cycle would keep maps until a garbage collection.
        self.entry, self.cost = entry, cost
        self.data = data
        """The whole file, if it is mapped or was read."""
        self.in_memory = data is not None
        """Whether the chunk has every byte that its rows need: all of them, or those fetched."""
        self.mapped = data is not None and mapping.is_mapped(data)
        self.asked = self.read_to = 0
        """For a map: the bytes read from it since it was last read ahead, and where they ended."""
        self.cut_tables: dict[int, Any] = {}
        """By stored row, the `CutTable` or the index of each sample that was read in part."""


class ChunkPlace(NamedTuple):
    """A chunk that may not be open yet."""

    column: "Column"
    start: int
    entry: Entry
    row: int
    """The row that it is wanted for, to name in an error."""


class Column:
    """One column of one version, and its open chunks. Rows are stored rows, and in range.

    Safe across threads and forks with no lock: chunks never change, and a chunk that a race leaves
    out of the list is only opened again.
    """

    def __init__(
        self, trees: Trees, name: str, stored: StoredColumn, row_number: Callable[[int], int] = int
    ) -> None:
        traits = traits_of(stored.kind)
        self.trees, self.storage, self.name, self.stored = trees, trees.storage, name, stored
        self.tiles: Column | None = None
        """For a tiled column: its tiles. Those of stored row r are the rows from r << TILE_BITS."""
        self.holds_tiles, self.large_read = False, _LARGE_READ
        """A read of rows of more bytes is probed for cold pages, even if the disk has been idle."""
        if traits.tile_kind:
            of_tiles = replace(stored, kind=traits.tile_kind)
            self.tiles = Column(trees, name, of_tiles, lambda tile: row_number(tile >> TILE_BITS))
            # A patch needs only a part of the tiles that it touches.
            self.tiles.holds_tiles, self.tiles.large_read = True, 4 * _LARGE_READ
        self.codec, self.stacks = traits.codec, traits.stacks and not self.tiles
        self._needs_plans = bool(self.tiles) or traits.codec.is_indexed
        self.is_plain = traits.stacks and traits.codec.plain_size is not None
        """Whether a batch is just its samples, side by side."""
        self.row_number = row_number
        """What users call a stored row."""
        self.chunks: list[Chunk] = []
        """Those that are open, in row order."""
        # What any chunk opened so far is like, so that a batch need not ask each of its own.
        self.has_unread = self.has_maps = self.shares_blocks = False
        self.row_bytes = 0
        """The largest mean size of a row."""
        self.direct_reads = _DIRECT_READS if self.storage.maps and not self._needs_plans else 0
        """How many more single rows may be read without a plan."""
        self.direct_windows = 0
        """The same for windows in time, which are small however large their rows are."""
        self._origin: Column | None = None

    def places(
        self, rows: Array, table: ChunkIndex | None = None, first: int = 0
    ) -> Iterator[ChunkPlace]:
        """The chunks that hold some rows, in order. Tiles need their `table`, and its first row."""
        ordered, at = rows if (rows[1:] >= rows[:-1]).all() else np.sort(rows), 0
        while at < len(ordered):
            yield (place := self.place_of(ordered.item(at), table, first))
            at = int(ordered.searchsorted(place.start + place.entry.rows))

    def place_of(self, row: int, table: ChunkIndex | None = None, first: int = 0) -> ChunkPlace:
        try:
            start, entry = self.trees.find(table or self.stored.table, row - first)
        except CorruptionError as error:
            raise CorruptionError(
                f"{error} (reading column {self.name!r}, row {self.row_number(row)})"
            ) from None
        return ChunkPlace(self, first + start, entry, row)

    def allow_direct_reads(self, is_cold: bool) -> None:
        """None where a row may wait for the disk, since a plan asks for all its pages at once."""
        self.direct_windows = 0 if is_cold or self._needs_plans else _DIRECT_READS
        self.direct_reads = 0 if self.row_bytes > DIRECT_BYTES else self.direct_windows

    def keep(self, chunk: Chunk) -> Chunk:
        """Adds a chunk to the open ones, in place of any other copy of it."""
        chunks = self.chunks
        at = bisect_left(chunks, chunk.start, key=START)
        there = chunks[at : at + 1]
        replaced = bool(there) and there[0].start == chunk.start
        chunks[at : at + replaced] = [chunk]
        (cache.open_chunks if chunk.decoded is None else cache.decoded_chunks).charge(self, chunk)
        return chunk

    def release(self) -> None:
        self.chunks = []
        for other in filter(None, [self._origin, self.tiles]):
            other.release()
        cache.open_chunks.recount_later()

    def past_cache(self, entry: Entry, row: int, error: Exception) -> "Column":
        """This column at its origin, where the damage may be a cache's. Otherwise raises it."""
        origin = self.storage.forget(entry.key)
        if origin is None:
            raise self.corruption(entry, row, error) from None
        self.chunks = [chunk for chunk in self.chunks if chunk.file.entry != entry]
        self._origin = self._origin or Column(
            Trees(origin), self.name, self.stored, self.row_number
        )
        return self._origin

    def corruption(self, entry: Entry, row: int, cause: Exception) -> CorruptionError:
        number = self.row_number(row)
        where, reason = f", column {self.name!r}, row {number}", str(cause)
        if isinstance(cause, MissingFile):
            error = missing_file(self.storage, entry.key, where)
            reason = error.damage[0].reason
        else:
            error = CorruptionError(
                f"dataset {self.storage.name}{where}: {entry.key} is damaged: {reason}. "
                "Restore the file from a copy; verify() lists every damaged row"
            )
        error.damage = (Damage(entry.key, self.name, range(number, number + 1), reason),)
        return error


def parse_footer(entry: Entry, data: Buffer) -> Footer:
    """From a whole chunk file, or from just its footer."""
    if len(data) not in (entry.size, entry.size - entry.footer):
        raise Damaged(f"the file does not have the expected {entry.size} bytes")
    footer = Footer(memoryview(data)[entry.footer - entry.size :], int(entry.checksum, 16))
    if footer.rows != entry.rows or footer.body_size != entry.footer:
        raise Damaged("the footer disagrees with the chunk table")
    return footer


def _chunk_from(place: ChunkPlace, data: Buffer) -> Chunk:
    column, start, entry, _ = place
    is_whole = len(data) == entry.size
    file = ChunkFile(column, entry, data if is_whole else None, _OBJECT_BYTES)
    is_cold = file.mapped and disk_is_busy()
    try:
        if is_cold:
            mapping.will_need(data, entry.footer, entry.size)
        footer, codec = parse_footer(entry, data), column.codec
        if column.is_plain and (footer.shape, footer.stride) != (
            codec.fixed_shape,
            codec.plain_size,
        ):
            raise Damaged(f"its samples do not fit {column.stored.kind!r}")
    except Damaged as error:
        return _from_origin(place, error)
    file.cost += footer.weight + (_MAP_BYTES - _OBJECT_BYTES if file.mapped else len(data))
    if file.mapped:
        column.has_maps = True
    if not is_whole:
        column.has_unread = True
    if footer.blocks < footer.rows:
        column.shares_blocks = True
    column.row_bytes = max(column.row_bytes, entry.size // entry.rows)
    if is_cold or column.row_bytes > DIRECT_BYTES:
        column.direct_reads = 0
    if is_cold:
        column.direct_windows = 0
    return Chunk(footer, start, file, ((0, data),) if is_whole else ())


def _from_origin(place: ChunkPlace, error: Exception) -> Chunk:
    """Opens the real file where a cache's copy was bad. It is read whole, to stand in for a map."""
    origin = place.column.past_cache(place.entry, place.row, error)
    span = ByteRange(place.entry.key, 0, place.entry.size, place.entry.size)
    (chunk,) = _read_chunks(origin.storage, [(place._replace(column=origin), span)])
    return chunk


def open_mapped(place: ChunkPlace) -> Chunk | None:
    """The chunk, if its storage can give the whole file without a request."""
    storage, entry = place.column.storage, place.entry
    try:
        data = storage.map(entry.key, entry.size)
    except MissingFile as error:
        return _from_origin(place, error)
    except mapping.OutOfAddressSpace:
        cache.open_chunks.evict_where(lambda chunk: chunk.file.mapped)
        return None
    if data is not None and len(data) != entry.size:
        return _from_origin(place, Damaged(f"the file does not have {entry.size} bytes"))
    return None if data is None else _chunk_from(place, data)


def open_chunks(places: Iterable[ChunkPlace], whole: Callable[[ChunkPlace], bool]) -> list[Chunk]:
    """Opens chunks, with one round of requests to each store. It does not keep them.

    One that cannot be mapped is opened by its footer alone, unless it is tiny or `whole` picks it.
    """
    chunks: list[Chunk | None] = []
    unmapped: dict[Storage, dict[int, tuple[ChunkPlace, ByteRange]]] = {}
    for place in places:
        chunks.append(open_mapped(place))
        if chunks[-1] is None:
            entry = place.entry
            start = 0 if entry.size <= _TINY_CHUNK_BYTES or whole(place) else entry.footer
            span = ByteRange(entry.key, start, entry.size, entry.size)
            unmapped.setdefault(place.column.storage, {})[len(chunks) - 1] = place, span
    for storage, wanted in unmapped.items():
        for at, chunk in zip(wanted, _read_chunks(storage, list(wanted.values())), strict=True):
            chunks[at] = chunk
    return [chunk for chunk in chunks if chunk]


def _read_chunks(storage: Storage, wanted: list[tuple[ChunkPlace, ByteRange]]) -> list[Chunk]:
    try:
        files = storage.read_ranges([span for _, span in wanted])
    except MissingFile as error:
        place = next((place for place, span in wanted if span.key == error.key), wanted[0][0])
        raise place.column.corruption(place.entry, place.row, error) from None
    return [_chunk_from(place, data) for (place, _), data in zip(wanted, files, strict=True)]

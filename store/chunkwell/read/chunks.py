"""Opens a column's chunks, and keeps them open within the process's budget."""

import os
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
"""The sort key that puts chunks in row order."""
TILE_BITS = (MAX_TILES - 1).bit_length()
TINY_ROW_BYTES = 32
"""Chunks with rows this small are worth reading whole: one request then serves many rows."""
_TINY_CHUNK_BYTES = 8 << 10
# A direct read is one that makes no plan. These limit how many run between plans, and their size.
_DIRECT_READS, DIRECT_BYTES = 255, 256 << 10
_LARGE_READ = 4 << 20
_OBJECT_BYTES = 1664  # About the memory of the Python objects for one open chunk.
# The cost charged per memory map. It keeps their number to a quarter of Linux's usual limit.
_MAP_BYTES = 8 << 10


class ChunkFile:
    """What the store knows about an open chunk. It is the `file` of a `Chunk`."""

    __slots__ = (
        "bytes_requested",
        "column",
        "cost",
        "cut_tables",
        "data",
        "entry",
        "in_memory",
        "last_read_end",
        "mapped",
        "path",
        "unmapped_cost",
    )

    def __init__(self, column: "OpenColumn", entry: Entry, data: Buffer | None, cost: int) -> None:
        self.column = weakref.ref(column)  # A cycle would keep maps until a garbage collection.
        self.entry, self.cost = entry, cost
        self.data = data
        """The whole file, if it is mapped or was read."""
        self.in_memory = data is not None
        """Whether nothing need be downloaded: it has the file, its `path`, or a plan's ranges."""
        self.mapped = data is not None and mapping.is_mapped(data)
        self.path, self.unmapped_cost = b"", 0
        """The file of an unmapped chunk, which the kernels read each block from, and its cost."""
        self.bytes_requested = self.last_read_end = 0
        """For `paging.py`. Prefetching the whole chunk subtracts its size from the count."""
        self.cut_tables: dict[int, Any] = {}
        """By stored row, the `CutTable` or media index of each sample that was read in part.
        Under a row's complement, the cuts of its frames."""


class ChunkPlace(NamedTuple):
    """Identifies a chunk that may not be open yet. `start` is its first stored row."""

    column: "OpenColumn"
    start: int
    entry: Entry
    row: int
    """The stored row that is being read, for error messages."""


class OpenColumn:
    """One column of one version, and its open chunks. Row arguments are valid stored rows.

    Safe across threads and forks with no lock: chunks never change, and a chunk that a race drops
    from the list is simply opened again.
    """

    def __init__(
        self, trees: Trees, name: str, stored: StoredColumn, row_number: Callable[[int], int] = int
    ) -> None:
        traits = traits_of(stored.kind)
        self.trees, self.storage, self.name, self.stored = trees, trees.storage, name, stored
        self.tiles: OpenColumn | None = None
        """A second column for the tiles, if any. Stored row r's tiles start at r << TILE_BITS."""
        self.holds_tiles, self.large_read = False, _LARGE_READ
        """Reads over `large_read` bytes are probed for cold pages, even if the disk is idle."""
        if traits.tile_kind:
            of_tiles = replace(stored, kind=traits.tile_kind)
            self.tiles = OpenColumn(
                trees, name, of_tiles, lambda tile: row_number(tile >> TILE_BITS)
            )
            # The threshold is higher because a crop reads only part of each tile that it touches.
            self.tiles.holds_tiles, self.tiles.large_read = True, 4 * _LARGE_READ
        self.codec, self.stacks = traits.codec, traits.stacks and not self.tiles
        self._needs_plans = bool(self.tiles) or traits.codec.is_indexed or not stored.table.rows
        self.is_plain = traits.stacks and traits.codec.plain_size is not None
        """Whether samples have a fixed size, and form a batch when copied side by side."""
        self.row_number = row_number
        """Converts a stored row to the row number that users see."""
        self.chunks: list[Chunk] = []
        """The open chunks, in row order."""
        # Whether any chunk opened so far has bytes to download, is mapped, has a `path`, or has
        # rows that share a block. These flags save each batch from checking all its chunks.
        self.has_unread = self.has_maps = self.has_paths = self.shares_blocks = False
        self.row_bytes = 0
        """The mean stored size of a row, in the chunk opened so far where that is largest."""
        self.allowance = 0
        """For `paging.py`: how many bytes may be prefetched as whole chunks."""
        self.direct_reads = _DIRECT_READS if self.storage.maps and not self._needs_plans else 0
        """How many more single rows may be read without a plan."""
        self.direct_windows = 0
        """The same count for time windows, which are small even when their rows are large."""
        self._origin: OpenColumn | None = None

    def places(
        self, rows: Array, table: ChunkIndex | None = None, first: int = 0
    ) -> Iterator[ChunkPlace]:
        """Yields the chunks that hold `rows`, in row order.

        For tiles, pass the sample's tile `table` and the row of its `first` tile.
        """
        ordered, at = np.sort(rows), 0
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
        """Resets the counts of reads that may skip planning.

        They are 0 while the disk is busy, since a plan prefetches all of a row's pages at once.
        """
        self.direct_windows = 0 if is_cold or self._needs_plans else _DIRECT_READS
        self.direct_reads = 0 if self.row_bytes > DIRECT_BYTES else self.direct_windows

    def keep(self, chunk: Chunk) -> Chunk:
        """Adds a chunk to the open chunks, replacing any other copy, and charges its budget."""
        chunks = self.chunks
        at = bisect_left(chunks, chunk.start, key=START)
        existing = chunks[at : at + 1]
        replaced = bool(existing) and existing[0].start == chunk.start
        chunks[at : at + replaced] = [chunk]
        (cache.open_chunks if chunk.decoded is None else cache.decoded_chunks).charge(self, chunk)
        if chunk.file.path:
            cache.unmapped_chunks.charge(self, chunk)
        return chunk

    def release(self) -> None:
        self.chunks = []
        for other in filter(None, [self._origin, self.tiles]):
            other.release()
        cache.open_chunks.release(self)

    def drop(self, entry: Entry) -> "OpenColumn":
        """Closes a chunk, and returns this column."""
        self.chunks = [chunk for chunk in self.chunks if chunk.file.entry != entry]
        return self

    def past_cache(self, entry: Entry, row: int, error: Exception) -> "OpenColumn":
        """Drops a damaged file from the mount cache, and returns this column read from the origin.

        Raises `CorruptionError` if there is no origin to fall back on.
        """
        origin = self.storage.forget(entry.key)
        if origin is None:
            raise self.corruption(entry, row, error) from None
        self.drop(entry)
        self._origin = self._origin or OpenColumn(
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


def parse_footer(entry: Entry, data: Buffer, path: bytes = b"") -> Footer:
    """Parses and checks a chunk's footer. `data` is the whole file or just the footer."""
    if len(data) not in (entry.size, entry.size - entry.footer):
        raise Damaged(f"the file does not have the expected {entry.size} bytes")
    footer = Footer(memoryview(data)[entry.footer - entry.size :], int(entry.checksum, 16), path)
    if footer.rows != entry.rows or footer.body_size != entry.footer:
        raise Damaged("the footer disagrees with the chunk table")
    return footer


def _open_from_bytes(place: ChunkPlace, data: Buffer, path: bytes = b"") -> Chunk:
    """Opens a chunk from its whole file or its footer, and updates its column's flags."""
    column, start, entry, _ = place
    is_whole = len(data) == entry.size
    file = ChunkFile(column, entry, data if is_whole else None, _OBJECT_BYTES)
    is_cold = (file.mapped or path) and disk_is_busy()
    try:
        if is_cold and file.mapped:
            mapping.will_need(data, entry.footer, entry.size)
        footer, codec = parse_footer(entry, data, path), column.codec
        if column.is_plain and (footer.shape, footer.stride) != (
            codec.fixed_shape,
            codec.plain_size,
        ):
            raise Damaged(f"its samples do not fit {column.stored.kind!r}")
    except Damaged as error:
        return _open_from_origin(place, error)
    if path:
        file.path, file.cost, file.unmapped_cost = path, 0, _OBJECT_BYTES + footer.weight
        file.in_memory = column.has_paths = True
    else:
        file.cost += footer.weight + (_MAP_BYTES - _OBJECT_BYTES if file.mapped else len(data))
    if file.mapped:
        column.has_maps = True
    if is_cold:
        column.allowance -= entry.size - entry.footer
    if not file.in_memory:
        column.has_unread = True
    if footer.blocks < footer.rows:
        column.shares_blocks = True
    column.row_bytes = max(column.row_bytes, entry.size // entry.rows)
    if is_cold or column.row_bytes > DIRECT_BYTES:
        column.direct_reads = 0
    if is_cold:
        column.direct_windows = 0
    return Chunk(footer, start, file, ((0, data),) if is_whole else ())


def _open_from_origin(place: ChunkPlace, error: Exception) -> Chunk:
    """Opens a chunk from the origin after its cached copy proved bad, or raises if it has none.

    The file is read whole, since the caller may expect a mapped chunk.
    """
    origin = place.column.past_cache(place.entry, place.row, error)
    span = ByteRange(place.entry.key, 0, place.entry.size, place.entry.size)
    (chunk,) = _read_chunks(origin.storage, [(place._replace(column=origin), span)])
    return chunk


def open_mapped(place: ChunkPlace) -> Chunk | None:
    """Opens a chunk by mapping its file. Returns None if the storage cannot map it."""
    storage, entry = place.column.storage, place.entry
    try:
        data = storage.map(entry.key, entry.size)
    except MissingFile as error:
        return _open_from_origin(place, error)
    except mapping.OutOfAddressSpace:
        cache.open_chunks.evict_where(lambda chunk: chunk.file.mapped)
        return None
    if data is not None and len(data) != entry.size:
        return _open_from_origin(place, Damaged(f"the file does not have {entry.size} bytes"))
    return None if data is None else _open_from_bytes(place, data)


def open_chunks(places: Iterable[ChunkPlace], whole: Callable[[ChunkPlace], bool]) -> list[Chunk]:
    """Opens chunks, with one round of requests per store. The caller may then `keep` them.

    Of a chunk that cannot be mapped, only the footer is read, unless the chunk is tiny or `whole`
    returns true for it.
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


def open_to_keep(places: Iterable[ChunkPlace], whole: Callable[[ChunkPlace], bool]) -> list[Chunk]:
    """Does as `open_chunks`, but leaves local chunks unmapped once maps have filled their budget.

    Otherwise nearly every random row of a large dataset would evict one map and make another.
    """
    if cache.has_room_to_map():
        return open_chunks(places, whole)
    found = [(place, _open_unmapped(place)) for place in places]
    others = iter(open_chunks([place for place, chunk in found if not chunk], whole))
    return [chunk or next(others) for _, chunk in found]


def _open_unmapped(place: ChunkPlace) -> Chunk | None:
    storage, entry = place.column.storage, place.entry
    if not (path := storage.path(entry.key, entry.size)):
        return None
    span = ByteRange(entry.key, entry.footer, entry.size, entry.size)
    return _read_chunks(storage, [(place, span)], os.fsencode(path))[0]


def _read_chunks(
    storage: Storage, wanted: list[tuple[ChunkPlace, ByteRange]], path: bytes = b""
) -> list[Chunk]:
    try:
        files = storage.read_ranges([span for _, span in wanted])
    except MissingFile as error:
        place = next((place for place, span in wanted if span.key == error.key), wanted[0][0])
        raise place.column.corruption(place.entry, place.row, error) from None
    found = zip(wanted, files, strict=True)
    return [_open_from_bytes(place, data, path) for (place, _), data in found]

"""Step two of a read: makes a plan's bytes available, from a map, a cache or a remote store."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np

from chunkwell.read import cache, paging
from chunkwell.read.assembled_plan import AssembledPlan
from chunkwell.read.chunks import ChunkPlace, OpenColumn, open_mapped
from chunkwell.read.column_plan import ColumnPlan, Opened, Plan
from chunkwell.storage.base import ByteRange, MissingFile, Storage
from chunkwell.storage.disk_activity import disk_is_busy
from chunkwell_encoders.base import Buffer, Damaged
from chunkwell_encoders.kernels import Chunk

# Ranges this close are merged, since an extra request costs about as much as this many bytes.
REMOTE_GAP, _LOCAL_GAP = 32 << 10, 4 << 10
_LARGEST_DECODED_CHUNK = 16 << 20
# Mapping costs about as much as 30 reads of an unmapped chunk. At random, it also evicts a chunk
# that is as much in use, so that takes many more.
_DENSE_ROWS, _HOT_READS = 32, 1024
_IN_MEMORY, _FILE_READS = attrgetter("file.in_memory"), attrgetter("file_reads")


def fetch(plan: Plan) -> Plan:
    """Returns the plan with chunks that hold their rows' bytes.

    It makes at most one round of requests per store.
    """
    is_busy, is_large, needs_download = disk_is_busy(), False, False
    sharing_blocks: list[Chunk] = []
    for name, one in plan.items():
        if type(one) is AssembledPlan:  # It fetches its own sources, unless that takes requests.
            needs_download |= not one.opened and one.table.remote
            continue
        shares_blocks = has_unread = has_paths = False
        for column in one.columns:
            column.allow_direct_reads(is_busy)
            has_unread |= column.has_unread
            has_paths |= column.has_paths
            shares_blocks |= column.shares_blocks
            is_large |= one.is_large(column)
        if has_paths:
            plan = {**plan, name: (one := _with_hot_chunks_mapped(one))}
        if has_unread and not needs_download:
            needs_download = not all(map(_IN_MEMORY, one.chunks))
        if shares_blocks:
            sharing_blocks += one.chunks
    if is_busy or is_large:
        paging.prefetch(plan, is_busy)
    if sharing_blocks:
        _cache_hot_chunks(sharing_blocks)
    return Download(plan.values()).run().applied_to(plan) if needs_download else plan


def _with_hot_chunks_mapped(plan: ColumnPlan) -> ColumnPlan:
    """Maps the unmapped chunks that were read often, or all if the plan has many rows of each."""
    least_reads = _HOT_READS if len(plan.rows) < _DENSE_ROWS * len(plan.chunks) else 0
    if max(map(_FILE_READS, plan.chunks), default=0) < least_reads:
        return plan
    chunks = [_mapped(c) if c.file_reads >= least_reads and c.file.path else c for c in plan.chunks]
    return replace(plan, chunks=tuple(chunks))


def _mapped(chunk: Chunk) -> Chunk:
    """Returns a chunk mapped, in place of an open one that is not. If that fails, returns it."""
    column, chunk.file_reads = chunk.file.column(), 0
    place = ChunkPlace(column, chunk.start, chunk.file.entry, chunk.start)
    mapped: Chunk | None = open_mapped(place)
    return column.keep(mapped) if mapped else chunk


def _cache_hot_chunks(chunks: Iterable[Chunk]) -> None:
    """Caches a chunk decompressed, once reading its rows has cost as much as decompressing it all.

    When the cache is nearly full, the threshold is eight times higher. Reads that exceed the budget
    then cost little more than they would with no cache.
    """
    budget = cache.decoded_chunks
    multiple = 1 if budget.used < 0.85 * budget.limit else 8
    for chunk in chunks:
        if chunk.shared_reads and chunk.shared_reads > multiple * chunk.footer.blocks:
            chunk.shared_reads, footer, file = 0, chunk.footer, chunk.file
            if file.data is not None and footer.size <= _LARGEST_DECODED_CHUNK:
                try:
                    decoded = chunk.read(0, footer.size)
                except Damaged:
                    continue  # The other blocks stay readable, one by one.
                file.column().keep(Chunk(footer, chunk.start, file, (), decoded))


class Download:
    """The requests for whichever bytes of some plans are not in memory. `run` sends them."""

    def __init__(self, plans: Iterable[ColumnPlan], gap: int = REMOTE_GAP) -> None:
        self._requests: dict[Storage, dict[Chunk, tuple[int, list[ByteRange]]]] = {}
        """For each chunk, a row to name in an error, and the ranges, which are sorted and apart."""
        self._fetched: dict[Chunk, Chunk] = {}
        self._chunks: dict[OpenColumn, dict[int, Chunk]] = {}
        self.size = 0
        """The bytes to be fetched."""
        for given in plans:
            for plan, is_scattered in given.sources():
                if any(column.has_unread for column in plan.columns):
                    self._add(plan, 0 if is_scattered else gap)

    def _add(self, plan: ColumnPlan, gap: int) -> None:
        unread, chunks = {}, []
        for owner, chunk in enumerate(plan.chunks):
            column = chunk.file.column()
            # Several plans may read one chunk, and each may have opened it for itself.
            chunks.append(
                chunk := self._chunks.setdefault(column, {}).setdefault(chunk.start, chunk)
            )
            if not chunk.file.in_memory and not self._map_from_cache(column, chunk):
                unread[owner] = column.storage
        if not unread:
            return
        # An offline mount may not have cached the bytes in the gaps.
        gap = min(0 if s.offline else gap if s.remote else _LOCAL_GAP for s in {*unread.values()})
        if plan.columns[0].holds_tiles:  # Wider gaps would add up to many times a small region.
            gap = min(gap, _LOCAL_GAP)
        wanted: dict[int, list[ByteRange]] = {}
        for owner, start, end in plan.stored_ranges(gap).tolist():
            if owner in unread:
                entry = plan.chunks[owner].file.entry
                wanted.setdefault(owner, []).append(ByteRange(entry.key, start, end, entry.size))
        # Each chunk's first requested row, for error messages. The last assignment wins.
        rows = np.empty(len(plan.chunks), np.int64)
        rows[plan.owners[::-1]] = plan.rows[::-1]
        for owner, storage in unread.items():
            requests, spans = self._requests.setdefault(storage, {}), wanted.get(owner, [])
            if earlier := requests.get(chunks[owner]):
                self.size -= _size_of(earlier[1])
                spans = _union([*earlier[1], *spans])
            requests[chunks[owner]] = rows.item(owner), spans
            self.size += _size_of(spans)

    def _map_from_cache(self, column: OpenColumn, chunk: Chunk) -> bool:
        """Maps a footer-only chunk if the mount cache has since got it. Returns whether it did."""
        if column.storage.cache_size and (mapped := _mapped(chunk)) is not chunk:
            self._fetched[chunk] = mapped
            return True
        return False

    def run(self) -> "Download":
        for storage, requests in self._requests.items():
            try:
                results = iter(
                    storage.read_ranges([span for _, spans in requests.values() for span in spans])
                )
            except MissingFile as error:
                missing = (chunk for chunk in requests if chunk.file.entry.key == error.key)
                row, _ = requests[chunk := next(missing, next(iter(requests)))]
                raise chunk.file.column().corruption(chunk.file.entry, row, error) from None
            for chunk, (_, spans) in requests.items():
                ranges: list[tuple[int, Buffer]] = [(span.start, next(results)) for span in spans]
                file = copy.copy(chunk.file)
                file.in_memory = True
                self._fetched[chunk] = Chunk(chunk.footer, chunk.start, file, tuple(ranges))
        return self

    def applied_to(self, plan: Plan) -> Plan:
        """Returns `plan` with its chunks replaced by the downloaded ones. Call `run` first."""
        fetched, applied = self._fetched, dict(plan)
        for name, one in plan.items():
            if type(one) is not AssembledPlan:
                applied[name] = replace(one, chunks=tuple([fetched.get(c, c) for c in one.chunks]))
            elif fetched:
                applied[name] = one.within({**one.opened, **self.opened()})
        return applied

    def opened(self) -> Opened:
        """Returns the chunks with their bytes, for reuse by later plans of the same samples."""
        return {
            column: [self._fetched.get(chunk, chunk) for _, chunk in sorted(chunks.items())]
            for column, chunks in self._chunks.items()
        }


def _size_of(spans: Iterable[ByteRange]) -> int:
    return sum([span.end - span.start for span in spans])


def _union(spans: list[ByteRange]) -> list[ByteRange]:
    """Merges the ranges of one file that touch."""
    merged: list[ByteRange] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged


def downloads_within(
    max_bytes: int, download_for: Callable[[int, int], Download], start: int, stop: int
) -> Iterator[tuple[int, int, Download]]:
    """Splits items `start` to `stop` into runs, and yields (start, stop, download) for each.

    A run downloads at most `max_bytes`, unless it is a single item.
    """
    download = download_for(start, stop)
    if download.size <= max_bytes or stop - start == 1:
        yield start, stop, download
        return
    # Aim for half the limit, so that one run can be downloaded while the previous one is in use.
    step = max((stop - start) * max_bytes // (2 * download.size), 1)
    del download
    for first in range(start, stop, step):
        yield from downloads_within(max_bytes, download_for, first, min(first + step, stop))

"""Chunk tables: copy-on-write trees of pages, whose root is in the manifest.

A root holds at most one page, followed by the few chunks appended since. So most small commits
write no page, and none writes more than one path of the tree plus what it adds.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np

from chunkwell.errors import CorruptionError, Damage
from chunkwell.storage.base import MissingFile, Storage
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import new_id
from chunkwell_encoders.base import Array, Damaged, checksum
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.limits import MAX_PAGE_ENTRIES

_Page = TypeVar("_Page")
_ROOT_ENTRIES = 16
_PAGES_AT_ONCE = 256
_CACHED_PAGES = 1024  # About 40 MiB when full.


def missing_file(storage: Storage, key: str, where: str = "") -> CorruptionError:
    error = CorruptionError(
        f"dataset {storage.name}{where}: {key} is missing; it was deleted, perhaps by gc() after "
        "this version expired, or the dataset was copied only in part"
    )
    error.damage = (Damage(key, None, range(0), "the file is missing"),)
    return error


def damaged_file(storage: Storage, key: str, cause: Damaged) -> CorruptionError:
    error = CorruptionError(f"dataset {storage.name}: {key} is damaged: {cause}")
    error.damage = (Damage(key, None, range(0), str(cause)),)
    return error


def _parse_page(entry: Entry, data: bytes) -> ChunkIndex:
    page = ChunkIndex.decode(data)
    if page.rows != entry.rows or page.heights != {entry.height - 1}:
        raise Damaged("it disagrees with its parent")
    return page


def checked_page(entry: Entry, data: bytes) -> bytes:
    if checksum(data) != int(entry.checksum, 16):
        raise Damaged("it fails its checksum")
    return data


def fills_root(root: ChunkIndex, chunks: Sequence[Entry]) -> bool:
    """Whether appending these chunks overflows the root, so that its chunks move into pages."""
    return len(root.entries) + len(chunks) > _ROOT_ENTRIES


class Trees:
    """Reads and changes the chunk tables of one dataset.

    With a `lease`, new pages get their ids from it and are written in batches. `sync` writes the
    last batch.
    """

    def __init__(self, storage: Storage, lease: Lease | None = None) -> None:
        self.storage, self.new_id = storage, lease.new_id if lease else new_id
        self._pages_at_once = _PAGES_AT_ONCE if lease else 1
        self._pages: OrderedDict[Entry, ChunkIndex] = OrderedDict()
        self._unwritten: dict[str, bytes] = {}
        self._unsynced = False

    def page(self, entry: Entry) -> ChunkIndex:
        page = self._pages.get(entry)
        return page or self._cache_page(
            entry, self.read_checked(entry, partial(_parse_page, entry))
        )

    def forget_pages(self) -> None:
        self._pages.clear()

    def _cache_page(self, entry: Entry, page: ChunkIndex) -> ChunkIndex:
        self._pages[entry] = page
        if len(self._pages) > _CACHED_PAGES:
            with suppress(KeyError):
                self._pages.popitem(last=False)
        return page

    def read_checked(self, entry: Entry, parse: Callable[[bytes], _Page]) -> _Page:
        """Reads, verifies and parses a page. A damaged cached copy is fetched from the origin."""
        storage = self.storage
        try:
            return parse(
                checked_page(entry, self._unwritten.get(entry.key) or storage.read(entry.key))
            )
        except MissingFile:
            raise missing_file(storage, entry.key) from None
        except Damaged as error:
            if (origin := storage.forget(entry.key)) is not None:
                return Trees(origin).read_checked(entry, parse)
            raise damaged_file(storage, entry.key, error) from None

    def load_pages(self, wanted: Sequence[tuple[ChunkIndex, Array]]) -> None:
        """Prefetches the pages that lead to the given (table, rows), one batch per tree level."""
        while wanted:
            below = []
            for node, rows in wanted:
                if not node.entries or not node.entries[0].height:
                    continue
                places = np.searchsorted(node.starts, rows, "right") - 1
                for place in np.unique(places).tolist():
                    if node.entries[place].height:
                        below.append(
                            (node.entries[place], rows[places == place] - node.starts[place])
                        )
            self._load([entry for entry, _ in below])
            wanted = []
            # The read that needs a damaged page reports it, with its row number.
            with suppress(CorruptionError):
                wanted = [(self.page(entry), rows) for entry, rows in below if entry.height > 1]

    def load_children(self, nodes: Sequence[ChunkIndex]) -> None:
        """Prefetches the pages that these nodes list, in one batch."""
        self._load([entry for node in nodes for entry in node.entries if entry.height])

    def _load(self, entries: Sequence[Entry]) -> None:
        absent = [e for e in entries if e not in self._pages and e.key not in self._unwritten]
        del absent[_CACHED_PAGES:]
        # `page` reports these errors when the page is needed.
        with suppress(MissingFile, Damaged):
            files = self.storage.read_many([entry.key for entry in absent])
            for entry, data in zip(absent, files, strict=True):
                self._cache_page(entry, _parse_page(entry, checked_page(entry, data)))

    def find(self, root: ChunkIndex, row: int) -> tuple[int, Entry]:
        """Returns the first row and the entry of the chunk that holds `row`."""
        first, entry = root.find(row)
        while entry.height:
            offset, entry = self.page(entry).find(row - first)
            first += offset
        return first, entry

    def walk(self, node: ChunkIndex, first: int = 0) -> Iterator[tuple[int, Entry]]:
        """Yields (first row, entry) for every page and chunk, each page before its children."""
        self.load_children([node])
        for start, entry in zip(node.starts, node.entries, strict=False):
            yield first + start, entry
            if entry.height:
                yield from self.walk(self.page(entry), first + start)

    def append(self, root: ChunkIndex, chunks: Sequence[Entry]) -> ChunkIndex:
        entries = [*root.entries, *chunks]
        if not fills_root(root, chunks):
            return ChunkIndex(entries)
        top = self._grow(entries[0], entries[1:]) if entries[0].height else entries
        while len(top) > 1:
            top = self._write_pages(top)
        return ChunkIndex(top)

    def _grow(self, entry: Entry, chunks: list[Entry]) -> list[Entry]:
        """Appends chunks under a page. Returns the pages, of the same height, that replace it."""
        children = list(self.page(entry).entries)
        if entry.height == 1:
            return self._write_pages(children + chunks)
        return self._write_pages(children[:-1] + self._grow(children[-1], chunks))

    def replace(self, root: ChunkIndex, changes: Mapping[int, Sequence[Entry]]) -> ChunkIndex:
        """Returns the table with some chunks replaced.

        `changes` maps a chunk's first row to its replacements, which must hold as many rows.
        """
        starts = sorted(changes)

        def rebuilt(node: ChunkIndex, first: int) -> list[Entry]:
            entries: list[Entry] = []
            for offset, entry in zip(node.starts, node.entries, strict=False):
                start = first + offset
                if bisect_left(starts, start) == bisect_left(starts, start + entry.rows):
                    entries.append(entry)
                elif entry.height:
                    entries += self._write_pages(rebuilt(self.page(entry), start))
                else:
                    entries += changes[start]
            return entries

        entries = rebuilt(root, 0)
        top = [entry for entry in entries if entry.height]
        while len(top) > 1:
            top = self._write_pages(top)
        return self.append(ChunkIndex(top), [entry for entry in entries if not entry.height])

    def chunks(self, root: ChunkIndex) -> list[Entry]:
        return [entry for _, entry in self.walk(root) if not entry.height]

    def _write_pages(self, entries: Sequence[Entry]) -> list[Entry]:
        """Groups entries into new pages, and returns the entries of those pages."""
        parents = []
        for start in range(0, len(entries), MAX_PAGE_ENTRIES):
            page = ChunkIndex(entries[start : start + MAX_PAGE_ENTRIES])
            data, height = page.encode(), entries[0].height + 1
            digest = f"{checksum(data):016x}"
            parents.append(
                Entry(self.new_id(), height, page.rows, page.chunks, page.size, 0, digest)
            )
            self.write_page(parents[-1], data)
            self._cache_page(parents[-1], page)
        return parents

    def write_page(self, entry: Entry, data: bytes) -> None:
        self._unwritten[entry.key], self._unsynced = data, True
        if len(self._unwritten) >= self._pages_at_once:
            self._flush()

    def _flush(self) -> None:
        self.storage.write_many(self._unwritten)
        self._unwritten = {}

    def sync(self) -> None:
        """Makes the pages written so far durable."""
        if self._unsynced:
            self._flush()
            self.storage.sync("index")
            self._unsynced = False

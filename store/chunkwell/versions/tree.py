"""Chunk tables: copy-on-write trees of pages, whose root is in the manifest.

A root holds at most one page, then the few chunks appended since. Most small commits so write no
page, and none writes more than one path of the tree plus what it adds.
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
    """Whether appending these chunks moves the root's into pages."""
    return len(root.entries) + len(chunks) > _ROOT_ENTRIES


class Trees:
    """Reads and changes the chunk tables of one dataset.

    Under a `lease`, new pages take its ids and are sent many at a time, the last of them by `sync`.
    """

    def __init__(self, storage: Storage, lease: Lease | None = None) -> None:
        self.storage, self.new_id = storage, lease.new_id if lease else new_id
        self._pages_at_once = _PAGES_AT_ONCE if lease else 1
        self._pages: OrderedDict[Entry, ChunkIndex] = OrderedDict()
        self._unwritten: dict[str, bytes] = {}
        self._unsynced = False

    def page(self, entry: Entry) -> ChunkIndex:
        page = self._pages.get(entry)
        return page or self._keep(entry, self.read_checked(entry, partial(_parse_page, entry)))

    def forget_pages(self) -> None:
        self._pages.clear()

    def _keep(self, entry: Entry, page: ChunkIndex) -> ChunkIndex:
        self._pages[entry] = page
        if len(self._pages) > _CACHED_PAGES:
            with suppress(KeyError):
                self._pages.popitem(last=False)
        return page

    def read_checked(self, entry: Entry, parse: Callable[[bytes], _Page]) -> _Page:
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
        """Reads the pages above some rows of some tables, all those of one level at once."""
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
            with suppress(CorruptionError):  # Reported with the row that needs it.
                wanted = [(self.page(entry), rows) for entry, rows in below if entry.height > 1]

    def load_children(self, nodes: Sequence[ChunkIndex]) -> None:
        """Reads the pages that some nodes list, all at once."""
        self._load([entry for node in nodes for entry in node.entries if entry.height])

    def _load(self, entries: Sequence[Entry]) -> None:
        absent = [e for e in entries if e not in self._pages and e.key not in self._unwritten]
        del absent[_CACHED_PAGES:]
        with suppress(MissingFile, Damaged):  # `page` reports those.
            files = self.storage.read_many([entry.key for entry in absent])
            for entry, data in zip(absent, files, strict=True):
                self._keep(entry, _parse_page(entry, checked_page(entry, data)))

    def find(self, root: ChunkIndex, row: int) -> tuple[int, Entry]:
        """The chunk that holds a row, and its first row."""
        first, entry = root.find(row)
        while entry.height:
            offset, entry = self.page(entry).find(row - first)
            first += offset
        return first, entry

    def walk(self, node: ChunkIndex, first: int = 0) -> Iterator[tuple[int, Entry]]:
        """Every entry with its first row, each page before what it lists."""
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
        """Pages of this one's height that list what it does, then the chunks."""
        children = list(self.page(entry).entries)
        if entry.height == 1:
            return self._write_pages(children + chunks)
        return self._write_pages(children[:-1] + self._grow(children[-1], chunks))

    def replace(self, root: ChunkIndex, changes: Mapping[int, Sequence[Entry]]) -> ChunkIndex:
        """Puts other chunks, with as many rows, in place of those that start at some rows."""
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
        parents = []
        for start in range(0, len(entries), MAX_PAGE_ENTRIES):
            page = ChunkIndex(entries[start : start + MAX_PAGE_ENTRIES])
            data, height = page.encode(), entries[0].height + 1
            digest = f"{checksum(data):016x}"
            parents.append(
                Entry(self.new_id(), height, page.rows, page.chunks, page.size, 0, digest)
            )
            self.write_page(parents[-1], data)
            self._keep(parents[-1], page)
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

"""The chunk-index encoder: one node of the tree that maps a column's rows to its chunks."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

from chunkwell_encoders.base import Buffer, Damaged
from chunkwell_encoders.limits import MAX_PAGE_ENTRIES, MAX_ROWS, MAX_TREE_HEIGHT

OBJECT_ID = re.compile("[0-9a-f]{32}")
_CHECKSUM = re.compile("[0-9a-f]{16}")


class Entry(NamedTuple):
    """A chunk (height 0), or a page that lists entries of the next lower height."""

    id: str
    height: int
    rows: int
    chunks: int
    size: int
    """The bytes of the chunk, or of all the chunks under the page."""
    footer: int
    """Where a chunk's footer starts. 0 for a page."""
    checksum: str
    """Of the chunk's footer or the whole page, so that another valid file cannot pass for it."""

    @property
    def key(self) -> str:
        return f"{'index' if self.height else 'chunks'}/{self.id}"


class ChunkIndex:
    """Entries in row order, with their cumulative row counts."""

    __slots__ = ("entries", "rows", "starts")

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = tuple(entries)
        self.starts = list(accumulate((entry.rows for entry in self.entries), initial=0))
        self.rows = self.starts[-1]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    @property
    def chunks(self) -> int:
        return sum(entry.chunks for entry in self.entries)

    def find(self, row: int) -> tuple[int, Entry]:
        """The entry that holds a row, and that entry's first row."""
        place = bisect_right(self.starts, row) - 1
        return self.starts[place], self.entries[place]

    def to_json(self) -> list[list[Any]]:
        return [list(entry) for entry in self.entries]

    def encode(self) -> bytes:
        return orjson.dumps(self.to_json())

    @classmethod
    def from_json(cls, items: Any) -> "ChunkIndex":
        if not isinstance(items, list) or len(items) > MAX_PAGE_ENTRIES:
            raise Damaged(f"a chunk table is not a list of up to {MAX_PAGE_ENTRIES} entries")
        index = cls(map(_entry, items))
        if index.rows > MAX_ROWS:
            raise Damaged(f"a chunk table lists {index.rows} rows")
        return index

    @classmethod
    def decode(cls, data: Buffer) -> "ChunkIndex":
        try:
            return cls.from_json(orjson.loads(data))
        except orjson.JSONDecodeError as error:
            raise Damaged(f"a page is not JSON: {error}") from error


def _entry(item: Any) -> Entry:
    try:
        entry = Entry._make(item)
        name, height, rows, chunks, size, footer, digest = entry
        if (
            type(height) is type(rows) is type(chunks) is type(size) is type(footer) is int
            and 0 <= height <= MAX_TREE_HEIGHT
            and 0 < chunks <= rows
            and 0 <= footer < size <= MAX_ROWS
            and OBJECT_ID.fullmatch(name)  # Also keeps every read inside the dataset's folder.
            and _CHECKSUM.fullmatch(digest)
        ):
            return entry
    except TypeError:
        pass
    raise Damaged(f"a chunk table holds an invalid entry: {item!r:.120}")

"""The chunk-index encoder: one node of the tree that maps a column's rows to its chunks."""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, repeat
from operator import le, lt
from typing import Any, NamedTuple

import orjson

from chunkwell_encoders.base import Buffer, Damaged
from chunkwell_encoders.limits import MAX_PAGE_ENTRIES, MAX_ROWS, MAX_TREE_HEIGHT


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
        self.starts = list(accumulate([entry.rows for entry in self.entries], initial=0))
        self.rows = self.starts[-1]

    @property
    def size(self) -> int:
        return sum([entry.size for entry in self.entries])

    @property
    def chunks(self) -> int:
        return sum([entry.chunks for entry in self.entries])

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
        index = cls(_entries(items) if items else ())
        if index.rows > MAX_ROWS:
            raise Damaged(f"a chunk table lists {index.rows} rows")
        return index

    @classmethod
    def decode(cls, data: Buffer) -> "ChunkIndex":
        try:
            return cls.from_json(orjson.loads(data))
        except orjson.JSONDecodeError as error:
            raise Damaged(f"a page is not JSON: {error}") from error


def _entries(items: list[Any]) -> list[Entry]:
    """Checked a field at a time, which is several times quicker than an entry at a time."""
    with suppress(TypeError, ValueError):
        names, heights, rows, chunks, sizes, footers, digests = zip(*items, strict=True)
        if (
            {*map(type, heights + rows + chunks + sizes + footers)} == {int}
            and min(heights + footers) >= 0
            and max(heights) <= MAX_TREE_HEIGHT
            and min(chunks) > 0
            and max(sizes) <= MAX_ROWS
            and all(map(le, chunks, rows))
            and all(map(lt, footers, sizes))
            # Also keeps every read inside the dataset's folder.
            and ({*map(len, names)}, {*map(len, digests)}) == ({32}, {16})
            and not "".join(names + digests).encode().translate(None, b"0123456789abcdef")
        ):
            return list(map(tuple.__new__, repeat(Entry), items))
    raise Damaged(f"a chunk table holds an invalid entry among {items!r:.120}")

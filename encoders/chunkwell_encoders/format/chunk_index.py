"""One node of a chunk table, the tree that maps a column's rows to its chunks."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from chunkwell_encoders.base import Buffer, Damaged
from chunkwell_encoders.kernels import are_entries
from chunkwell_encoders.limits import MAX_PAGE_ENTRIES, MAX_ROWS


class Entry(NamedTuple):
    """A chunk (height 0), or a page that lists entries of the next lower height."""

    id: str
    height: int
    rows: int
    chunks: int
    size: int
    """The bytes of the chunk, or of all the chunks and tiles under the page."""
    footer: int
    """Where a chunk's footer starts. 0 for a page."""
    checksum: str
    """The checksum of the chunk's footer or of the whole page. It detects a swapped file."""
    tile_bytes: int = 0
    """For a chunk of a tiled column: the bytes of the chunks that hold its samples' tiles."""

    @property
    def key(self) -> str:
        return f"{'index' if self.height else 'chunks'}/{self.id}"


_HEIGHT, _ROWS, _CHUNKS, _SIZE = map(itemgetter, range(1, 5))
_REQUIRED_FIELDS = 7
"""The number of fields before `tile_bytes`, which is stored only when it is not 0."""


def _as_entry(item: Sequence[Any]) -> Entry:
    return item if type(item) is Entry else Entry(*item)


class ChunkIndex:
    """Entries in row order, with their cumulative row counts."""

    __slots__ = ("_entries", "_items", "rows", "starts")

    def __init__(self, entries: Iterable[Sequence[Any]] = ()) -> None:
        """Takes entries, or lists of their fields, which become `Entry` objects on demand."""
        self._items: Sequence[Sequence[Any]] = list(entries)
        self._entries: tuple[Entry, ...] | None = None
        self.starts = [0, *accumulate(map(_ROWS, self._items))]
        self.rows = self.starts[-1]

    @property
    def entries(self) -> tuple[Entry, ...]:
        if self._entries is None:
            self._items = self._entries = tuple(map(_as_entry, self._items))
        return self._entries

    @property
    def size(self) -> int:
        """The bytes of all the chunks under this node, including chunks of tiles."""
        tiles = [item[_REQUIRED_FIELDS] for item in self._items if len(item) > _REQUIRED_FIELDS]
        return sum(map(_SIZE, self._items), sum(tiles))

    @property
    def chunks(self) -> int:
        return sum(map(_CHUNKS, self._items))

    @property
    def heights(self) -> set[int]:
        return set(map(_HEIGHT, self._items))

    def find(self, row: int) -> tuple[int, Entry]:
        """Returns the first row of the entry that holds `row`, and that entry."""
        place = bisect_right(self.starts, row) - 1
        return self.starts[place], _as_entry(self._items[place])

    def to_json(self) -> list[list[Any]]:
        return [list(item if item[-1] else item[:_REQUIRED_FIELDS]) for item in self._items]

    def encode(self) -> bytes:
        return orjson.dumps(self.to_json())

    @classmethod
    def from_json(cls, items: Any) -> "ChunkIndex":
        if not isinstance(items, list) or len(items) > MAX_PAGE_ENTRIES:
            raise Damaged(f"a chunk table is not a list of up to {MAX_PAGE_ENTRIES} entries")
        if not are_entries(items):
            raise Damaged(f"a chunk table holds an invalid entry among {items!r:.120}")
        index = cls(items)
        if index.rows > MAX_ROWS:
            raise Damaged(f"a chunk table lists {index.rows} rows")
        return index

    @classmethod
    def decode(cls, data: Buffer) -> "ChunkIndex":
        try:
            return cls.from_json(orjson.loads(data))
        except orjson.JSONDecodeError as error:
            raise Damaged(f"a page is not JSON: {error}") from error

"""The deletion map: which stored rows are deleted, and so how row numbers map to stored rows."""

from bisect import bisect_right

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format.integers import Unpacker, pack
from chunkwell_encoders.limits import MAX_ROWS


class Deletions:
    """Sorted runs of deleted stored rows. Runs do not overlap or touch. `ends` are exclusive."""

    def __init__(self, starts: Array, ends: Array) -> None:
        self.starts, self.ends = starts, ends
        self._gone_before = np.append(0, (ends - starts).cumsum())
        self._live_before = starts - self._gone_before[:-1]
        self.count = int(self._gone_before[-1])
        self._scalar_tables = self._live_before.data, self._gone_before.data

    @classmethod
    def of(cls, rows: Array) -> "Deletions":
        rows = np.unique(rows).astype(np.int64)
        return cls.union([cls(rows, rows + 1)])

    @classmethod
    def union(cls, parts: list["Deletions"]) -> "Deletions":
        starts = np.sort(np.concatenate([np.zeros(0, np.int64), *(part.starts for part in parts)]))
        ends = np.sort(np.concatenate([np.zeros(0, np.int64), *(part.ends for part in parts)]))
        apart = starts[1:] > ends[:-1]
        edge = np.ones(min(len(starts), 1), bool)
        return cls(starts[np.append(edge, apart)], ends[np.append(apart, edge)])

    def stored(self, rows: Array) -> Array:
        """Converts row numbers to stored rows."""
        found: Array = rows + self._gone_before[self._live_before.searchsorted(rows, "right")]
        return found

    def stored_range(self, start: int, stop: int) -> Array:
        """A faster `stored` for the row numbers from `start` up to `stop`."""
        first, last = self._live_before.searchsorted([start, stop - 1], "right")
        lengths = np.diff(self._live_before[first:last], prepend=start, append=stop)
        found: Array = np.arange(start, stop) + self._gone_before[first : last + 1].repeat(lengths)
        return found

    def stored_one(self, row: int) -> int:
        """A faster `stored` for a single row."""
        live_before, gone_before = self._scalar_tables
        return row + gone_before[bisect_right(live_before, row)]

    def row_number(self, stored: int) -> int:
        """Counts the live rows before a stored row. For a live row, that is its row number."""
        run = int(self.ends.searchsorted(stored, "right"))
        inside = max(stored - int(self.starts[run]), 0) if run < len(self.starts) else 0
        return stored - int(self._gone_before[run]) - inside

    def row_numbers(self, live: Array) -> Array:
        """Converts stored rows, which must not be deleted, to row numbers."""
        numbers: Array = live - self._gone_before[self.ends.searchsorted(live, "right")]
        return numbers

    def holds(self, stored: Array) -> Array:
        """Returns whether each stored row is deleted."""
        runs_started = self.starts.searchsorted(stored, "right")
        gone: Array = runs_started > self.ends.searchsorted(stored, "right")
        return gone

    def encode(self) -> bytes:
        return pack(self.starts - np.append(0, self.ends[:-1])) + pack(self.ends - self.starts)

    @classmethod
    def decode(cls, data: Buffer) -> "Deletions":
        source = Unpacker(memoryview(data))
        gaps = source.take_within(0, MAX_ROWS)
        lengths = source.take_within(1, MAX_ROWS, len(gaps))
        if source.rest or gaps.sum(dtype=float) + lengths.sum(dtype=float) > MAX_ROWS:
            raise Damaged("its runs of deleted rows are invalid")
        ends = (gaps + lengths).cumsum()
        return cls(ends - lengths, ends)

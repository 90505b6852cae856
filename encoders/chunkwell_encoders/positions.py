"""The byte-position encoder: where each sample lies among a chunk's decoded bytes."""

from bisect import bisect_right

from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.integers import Unpacker, offsets, pack, runs
from chunkwell_encoders.limits import MAX_CHUNK_ROWS, MAX_SAMPLE_BYTES


def encode_positions(sizes: Array) -> bytes:
    return b"".join(map(pack, runs(sizes)))


class BytePositions:
    """A run-length table of sample sizes. Neighbours of equal size share one entry."""

    __slots__ = ("_bytes", "_rows", "_sizes", "rows", "stride", "total")

    def __init__(self, source: Unpacker) -> None:
        counts = source.take_within(1, MAX_CHUNK_ROWS)
        self._sizes = source.take_within(0, MAX_SAMPLE_BYTES, len(counts))
        self._rows = offsets(counts)
        self.rows = self._rows[-1]
        if not 0 < self.rows <= MAX_CHUNK_ROWS:
            raise Damaged(f"the footer lists {self.rows} samples")
        self._bytes = offsets(counts, self._sizes)
        self.total = self._bytes[-1]
        self.stride = self._sizes[0] if len(counts) == 1 else None
        """The size of every sample, where the table is a single run."""

    def locate(self, row: int) -> tuple[int, int]:
        """The start and exclusive end of a sample."""
        run = bisect_right(self._rows, row) - 1
        size = self._sizes[run]
        start = self._bytes[run] + (row - self._rows[run]) * size
        return start, start + size

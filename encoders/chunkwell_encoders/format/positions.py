"""The byte-position encoder: where each sample lies among a chunk's decoded bytes."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.format.integers import Unpacker, offsets, pack, runs
from chunkwell_encoders.limits import MAX_CHUNK_ROWS, MAX_SAMPLE_BYTES


def encode_positions(sizes: Array, direct: bool = False) -> bytes:
    """As runs, or as a list of bounds where runs are short or the chunk is direct."""
    counts, run_sizes = runs(sizes)
    if len(counts) > 1 and (direct or 4 * len(counts) > len(sizes)):
        return pack([]) + pack(np.append(0, sizes.cumsum()))
    return pack(counts) + pack(run_sizes)


class BytePositions:
    """Runs of samples of equal size, or each sample's bounds, which need no adding up to open."""

    __slots__ = ("_bytes", "_rows", "_sizes", "bounds", "rows", "stride", "total")

    def __init__(self, source: Unpacker) -> None:
        counts = source.take_within(1, MAX_CHUNK_ROWS)
        self.stride: int | None = None
        """The size of every sample, where the table is a single run."""
        self.bounds: Sequence[int] = ()
        """0, then each sample's end. Empty where there are several runs."""
        if counts:
            self._sizes = source.take_within(0, MAX_SAMPLE_BYTES, len(counts))
            self._rows, self._bytes = offsets(counts), offsets(counts, self._sizes)
            self.rows, self.total = self._rows[-1], self._bytes[-1]
            if len(counts) == 1:
                self.stride = self._sizes[0]
                self.bounds = range(0, self.total + 1, self.stride) if self.stride else ()
        else:
            self.bounds = _checked_bounds(source.take())
            self.rows, self.total = len(self.bounds) - 1, self.bounds[-1]
        if not 0 < self.rows <= MAX_CHUNK_ROWS:
            raise Damaged(f"the footer lists {self.rows} samples")

    def locate(self, row: int) -> tuple[int, int]:
        """The start and exclusive end of a sample."""
        if self.bounds:
            return self.bounds[row], self.bounds[row + 1]
        run = bisect_right(self._rows, row) - 1
        size = self._sizes[run]
        start = self._bytes[run] + (row - self._rows[run]) * size
        return start, start + size


def _checked_bounds(bounds: Sequence[int]) -> Sequence[int]:
    array = np.asarray(bounds)
    if not bounds or bounds[0] or (array[1:] < array[:-1]).any():
        raise Damaged("the footer's byte positions do not rise from 0")
    if bounds[-1] > MAX_SAMPLE_BYTES and np.diff(array).max() > MAX_SAMPLE_BYTES:
        raise Damaged("the footer lists a sample beyond the size limit")
    return bounds

"""The block table: how a chunk's decoded bytes are cut up, compressed and stored."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Cut, Damaged
from chunkwell_encoders.format.integers import Unpacker, offsets, pack, runs
from chunkwell_encoders.limits import MAX_BLOCK_BYTES, MAX_ROWS

TINY_BYTES = 128
"""Where samples are smaller than this on average, they share blocks."""
_MAX_BLOCKS = 1 << 26


class Block(NamedTuple):
    number: int
    start: int
    """Offset among the chunk's decoded bytes."""
    size: int
    stored_start: int
    """Offset in the file."""
    stored_end: int
    codec: int


def encode_blocks(sizes: Array, stored_sizes: Array, codecs: Array) -> bytes:
    return b"".join(map(pack, runs(sizes, stored_sizes, codecs)))


class Blocks:
    """A run-length table of each block's decoded size, stored size and codec."""

    __slots__ = ("_blocks", "_bytes", "_codecs", "_sizes", "_stored", "_stored_sizes")

    def __init__(self, source: Unpacker) -> None:
        counts = source.take_within(1, _MAX_BLOCKS)
        self._sizes = source.take_within(1, MAX_BLOCK_BYTES, len(counts))
        self._stored_sizes = source.take_within(1, MAX_BLOCK_BYTES, len(counts))
        self._codecs = source.take_within(0, 255, len(counts))
        self._blocks = offsets(counts)
        if self._blocks[-1] > _MAX_BLOCKS:
            raise Damaged(f"the footer lists {self._blocks[-1]} blocks")
        self._bytes = offsets(counts, self._sizes)
        self._stored = offsets(counts, self._stored_sizes)

    def totals(self) -> tuple[int, int, int]:
        """The number of blocks, their decoded bytes and their stored bytes."""
        return self._blocks[-1], self._bytes[-1], self._stored[-1]

    def holding(self, position: int) -> Block:
        """The block that holds a decoded byte."""
        run = bisect_right(self._bytes, position) - 1
        size, stored_size, start = self._sizes[run], self._stored_sizes[run], self._bytes[run]
        step = (position - start) // size
        stored = self._stored[run] + step * stored_size
        fields = (
            self._blocks[run] + step,
            start + step * size,
            size,
            stored,
            stored + stored_size,
            self._codecs[run],
        )
        return tuple.__new__(Block, fields)  # Half the cost of Block(...), once per sample read.


class DirectBlocks:
    """Stands in for the empty table of a direct chunk, whose blocks are its samples as they are."""

    def __init__(self, bounds: Sequence[int]) -> None:
        self._bounds = bounds

    def totals(self) -> tuple[int, int, int]:
        return len(self._bounds) - 1, self._bounds[-1], self._bounds[-1]

    def holding(self, position: int) -> Block:
        number = bisect_right(self._bounds, position) - 1
        start, end = self._bounds[number], self._bounds[number + 1]
        return Block(number, start, end - start, start, end, 0)


def encode_cuts(cuts: Sequence[Cut]) -> bytes:
    return b"".join(map(pack, np.array(cuts, np.int64).reshape(-1, 4).T))


class Cuts:
    """Where divided samples were cut, as offsets among the chunk's decoded bytes."""

    __slots__ = ("_firsts", "_highs", "_lows", "_offsets")

    def __init__(self, source: Unpacker, total: int) -> None:
        self._offsets = source.take_within(0, max(total - 1, 0))
        self._firsts = source.take_within(0, MAX_ROWS, len(self._offsets))
        self._lows, self._highs = source.take(), source.take()
        if not len(self._offsets) == len(self._lows) == len(self._highs):
            raise Damaged("the footer's table of cuts is uneven")

    def within(self, start: int, end: int) -> tuple[Array, Array, Array, Array]:
        """The offsets, first elements, lows and highs of a sample's cuts; empty if undivided."""
        span = slice(bisect_left(self._offsets, start), bisect_left(self._offsets, end))
        places, firsts, lows, highs = (
            np.array(column[span], np.int64)
            for column in (self._offsets, self._firsts, self._lows, self._highs)
        )
        if len(places) and not (
            places[0] == start
            and places[-1] < end
            and firsts[0] == 0
            and (np.diff(places) > 0).all()
            and (np.diff(firsts) > 0).all()
        ):
            raise Damaged("the cuts of a sample are out of order")
        return places, firsts, lows, highs

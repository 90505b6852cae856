"""Parses a chunk's footer."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import FORMAT_VERSION, Array, Buffer, Damaged, Shape, checksum
from chunkwell_encoders.format.footer import MAGIC, SPAN_BLOCKS, TRAILER
from chunkwell_encoders.format.integers import Unpacker
from chunkwell_encoders.limits import (
    MAX_BLOCK_BYTES,
    MAX_CHUNK_ROWS,
    MAX_RANK,
    MAX_ROWS,
    MAX_SAMPLE_BYTES,
)

_MAX_BLOCKS = 1 << 26


class Block(NamedTuple):
    number: int
    start: int
    """Its offset among the chunk's decoded bytes."""
    size: int
    stored_start: int
    """Its offset in the file."""
    stored_size: int
    codec: int


def _sums(values: Array) -> Sequence[int]:
    """Returns 0 followed by the running totals."""
    totals: Sequence[int] = np.append(0, values.cumsum()).data
    return totals


class Footer:
    """A parsed footer. Construction raises `Damaged` on a bad checksum or inconsistent tables.

    Rows are counted from the start of the chunk. With the `path` of the chunk's file, it keeps
    neither `data` nor the blocks' checksums, and a `Chunk` reads those and the blocks from there.
    """

    rows: int
    size: int
    """The total decoded size of the samples."""
    body_size: int
    """The size of the file before the footer."""
    blocks: int
    stride: int
    """The size of every sample, if the footer lists them as a single run, else 0."""
    shape: Shape | None
    """The shape of every sample, if the footer lists them as a single run, else None."""
    direct: bool
    """Whether each sample is one block, uncompressed."""
    weight: int
    """The approximate bytes of memory that it holds, not counting the buffer that it was given."""

    def __init__(self, data: Buffer, expected: int, path: bytes = b"", /) -> None:
        view = memoryview(bytes(data))  # A copy cannot change once it is checked.
        end = len(view) - TRAILER.size - 8
        if end < 0 or {int.from_bytes(view[-8:], "little"), checksum(view[:-8])} != {expected}:
            raise Damaged("the footer fails its checksum")
        self.body_size, tables_size, magic, version = TRAILER.unpack_from(view, end)
        if (magic, version) != (MAGIC, FORMAT_VERSION) or tables_size > end:
            raise Damaged(f"the file is not a chunk of format {FORMAT_VERSION}")
        tables = Unpacker(view[:tables_size])
        self._parse_positions(tables)
        self._parse_shapes(tables)
        self._parse_blocks(tables)
        offsets = tables.take_within(0, max(self.size - 1, 0))
        firsts = tables.take_within(0, MAX_ROWS, len(offsets))
        times = [tables.take_within(-(2**63), 2**63, len(offsets)) for _ in range(2)]
        self._cuts = np.array([offsets, firsts, *times])
        spans = self.blocks // SPAN_BLOCKS if self.direct and self.stride else 0
        if tables.rest or end - tables_size != 8 * (self.blocks + spans):
            raise Damaged("the footer's tables do not add up")
        self.checksums: Sequence[int] = () if path else view[tables_size:end].cast("Q")
        self.weight = 8 * tables_size + 8 * len(self.checksums)
        self.path, self.digest = path, bytes(view[-8:])
        self.checksums_offset = self.body_size + tables_size
        self.digest_offset = self.body_size + len(view) - 8

    def _parse_positions(self, tables: Unpacker) -> None:
        counts = tables.take_within(1, MAX_CHUNK_ROWS)
        self._is_listed = not len(counts)
        if self._is_listed:
            bounds = tables.take_within(0, MAX_ROWS)
            counts, sizes = np.ones_like(bounds[1:]), np.diff(bounds)
            if bounds[:1].any() or (sizes < 0).any() or (sizes > MAX_SAMPLE_BYTES).any():
                raise Damaged("the footer's byte positions do not rise from 0")
        else:
            sizes = tables.take_within(0, MAX_SAMPLE_BYTES, len(counts))
        self._first_rows, self._sizes = _sums(counts), sizes.data
        self._first_bytes = _sums(counts * sizes)
        self.rows, self.size = self._first_rows[-1], self._first_bytes[-1]
        self.stride = self._sizes[0] if len(counts) == 1 and not self._is_listed else 0
        if not 0 < self.rows <= MAX_CHUNK_ROWS:
            raise Damaged(f"the footer lists {self.rows} samples")

    def _parse_shapes(self, tables: Unpacker) -> None:
        counts = tables.take_within(1, MAX_CHUNK_ROWS)
        self._shape_rows, self._present = _sums(counts), tables.take_within(0, 1, len(counts))
        self._first_axes = _sums(tables.take_within(0, MAX_RANK, len(counts)))
        self._axes = tables.take_within(0, MAX_ROWS, self._first_axes[-1])
        if self._shape_rows[-1] != self.rows:
            raise Damaged("the footer's shapes do not add up")
        self.shape = self.find_shape(0) if len(counts) == 1 else None

    def _parse_blocks(self, tables: Unpacker) -> None:
        counts = tables.take_within(1, _MAX_BLOCKS)
        sizes, stored = (tables.take_within(1, MAX_BLOCK_BYTES, len(counts)) for _ in range(2))
        self._runs = np.stack([sizes, stored, tables.take_within(0, 255, len(counts))], 1)
        self._run_starts = [_sums(counts * each) for each in (1, sizes, stored)]
        self.blocks, size, body_size = (starts[-1] for starts in self._run_starts)
        self.direct = bool(not len(counts) and self.size and (self.stride or self._is_listed))
        if self.direct:
            self.blocks, size, body_size = self.rows, self.size, self.size
        if (size, body_size) != (self.size, self.body_size) or self.blocks > _MAX_BLOCKS:
            raise Damaged("the footer's blocks do not add up")

    def cuts(self, row: int, /) -> bytes:
        """Returns a sample's cuts as int64 of shape (4, n).

        The four rows are offsets in the sample, first elements, lowest times and highest times.
        """
        if not 0 <= row < self.rows:
            raise Damaged("the chunk has no such row")
        start, end = self.find_sample(row)
        found = self._cuts[:, bisect_left(self._cuts[0], start) : bisect_left(self._cuts[0], end)]
        return bytes((found - [[start], [0], [0], [0]]).tobytes())

    # Only other kernels use the methods below, so the compiled class has none of them.

    def find_sample(self, row: int) -> tuple[int, int]:
        """Returns a sample's start and end in the decoded bytes."""
        run = bisect_right(self._first_rows, row) - 1
        start = self._first_bytes[run] + (row - self._first_rows[run]) * self._sizes[run]
        return start, start + self._sizes[run]

    def find_shape(self, row: int) -> Shape | None:
        run = bisect_right(self._shape_rows, row) - 1
        axes = self._axes[self._first_axes[run] : self._first_axes[run + 1]]
        return tuple(axes.tolist()) if self._present[run] else None

    def find_block(self, position: int) -> Block:
        """Returns the block that holds the decoded byte at `position`."""
        if self.direct:
            row = (
                position // self.stride
                if self.stride
                else bisect_right(self._first_bytes, position) - 1
            )
            start, end = self.find_sample(row)
            return Block(row, start, end - start, start, end - start, 0)
        run = bisect_right(self._run_starts[1], position) - 1
        number, start, stored_start = (starts[run] for starts in self._run_starts)
        size, stored_size, codec = self._runs[run].tolist()
        step = (position - start) // size
        stored_start += step * stored_size
        return Block(number + step, start + step * size, size, stored_start, stored_size, codec)

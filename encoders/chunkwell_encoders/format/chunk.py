"""Reads samples out of a chunk. No byte leaves this module before it has passed its checksum."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, pairwise
from typing import NamedTuple, Protocol

from chunkwell_encoders.base import Buffer, Damaged, checksum
from chunkwell_encoders.format.blocks import TINY_BYTES, Block
from chunkwell_encoders.format.compression import decompress
from chunkwell_encoders.format.footer import SPAN_BLOCKS, Footer

# Blocks that several samples share, checked and decoded: at most 36 MiB in a process.
_SHARED_BLOCK_BYTES = 9216
_SHARED_BLOCKS = 4096
_shared: OrderedDict[int, Buffer] = OrderedDict()
_serials = count(0, 1 << 32)

_SPARE_BYTES = 128 << 10  # Checking this much in one call costs less than a few calls.
_PIECE_BYTES = 700 << 10
_RESIDENT_BYTES = 1 << 20
_READS_BEFORE_RESIDENT = 8


class Sliceable(Protocol):
    """A chunk file's bytes: a memory map, or something that fetches the ranges asked of it."""

    def __getitem__(self, span: slice, /) -> memoryview: ...


class Whereabouts(NamedTuple):
    """The addresses of a chunk's equal samples and their checksums, and what keeps them valid."""

    samples: int
    checksums: int
    """0 where the samples have been checked already."""
    memory: memoryview | None


class Chunk:
    """One chunk's samples. A `bytearray` that a method returns belongs to the caller."""

    __slots__ = (
        "_reads_to_go",
        "_serial",
        "bounds",
        "checksums",
        "data",
        "direct",
        "footer",
        "resident",
        "resident_size",
        "stride",
        "whereabouts",
    )

    def __init__(self, footer: Footer, data: Sliceable) -> None:
        self.footer, self.data = footer, data
        self.direct, self.checksums = footer.direct, footer.checksums
        self.stride, self.bounds = footer.positions.stride or 0, footer.positions.bounds
        self._serial, total = next(_serials), footer.positions.total
        tiny = 0 < self.stride < TINY_BYTES and total <= _RESIDENT_BYTES
        self.resident_size = total if tiny and isinstance(data, memoryview) else 0
        self.resident: memoryview | None = None
        """Equal, tiny samples such as labels, all checked and decoded once they are in demand."""
        self._reads_to_go = _READS_BEFORE_RESIDENT if self.resident_size else 0
        self.whereabouts: Whereabouts | None = None

    def side_by_side(self) -> memoryview | None:
        """The memory in which equal samples lie, if they do. Only `resident` has been checked."""
        if self._reads_to_go > 0:
            self._make_resident()
        if self.resident is None and self.direct and self.stride:
            return self.data if isinstance(self.data, memoryview) else None
        return self.resident

    def _make_resident(self) -> None:
        # With one block damaged the others stay readable, the slow way.
        with suppress(Damaged):
            self.resident = memoryview(bytes(self.read(0, self.resident_size)))
        self._reads_to_go = 0

    def sample(self, row: int) -> Buffer:
        if self.direct:
            data = self.data[self.bounds[row] : self.bounds[row + 1]]
            if checksum(data) != self.checksums[row]:
                raise Damaged(f"block {row} fails its checksum")
            return data
        if self.resident is not None:
            start = row * self.stride
            return self.resident[start : start + self.stride]
        if self._reads_to_go > 1:
            self._reads_to_go -= 1
        elif self._reads_to_go:
            self._make_resident()
        start, end = self.footer.positions.locate(row)
        return self.read(start, end)

    def samples(self, start: int, end: int) -> list[Buffer]:
        """Those of some consecutive rows."""
        if not self.direct:
            return list(map(self.sample, range(start, end)))
        data = self.data
        found: list[Buffer] = [data[a:b] for a, b in pairwise(self.bounds[start : end + 1])]
        if list(map(checksum, found)) != list(self.checksums[start:end]):
            raise Damaged("a block fails its checksum")
        return found

    def read(self, start: int, end: int) -> Buffer:
        """A range of the chunk's decoded bytes."""
        if start == end:
            return b""
        block = self.footer.blocks.holding(start)
        number, block_start, size, stored_start, stored_end, _ = block
        if end > block_start + size:
            return self._read_across(block, start, end)
        if end - start == size:
            return self._decode(block, self.data[stored_start:stored_end])
        decoded = _shared.get(self._serial + number)
        if decoded is None:
            decoded = self._decode(block, self.data[stored_start:stored_end])
            if size <= _SHARED_BLOCK_BYTES:
                decoded = _shared[self._serial + number] = bytes(decoded)
                if len(_shared) > _SHARED_BLOCKS:
                    _shared.popitem(last=False)
        return decoded[start - block_start : end - block_start]

    def _read_across(self, first: Block, start: int, end: int) -> bytearray:
        blocks = [first]
        while (position := blocks[-1].start + blocks[-1].size) < end:
            blocks.append(self.footer.blocks.holding(position))
        base = first.stored_start
        stored = self.data[base : blocks[-1].stored_end]  # One request, where data is remote.
        result = bytearray()
        for block in blocks:
            decoded = self._decode(
                block, stored[block.stored_start - base : block.stored_end - base]
            )
            result += memoryview(decoded)[max(start - block.start, 0) : end - block.start]
        return result

    def check_blocks(self) -> None:
        """Checks every block, and decodes none."""
        position = 0
        while position < self.footer.positions.total:
            block = self.footer.blocks.holding(position)
            self._check(block, self.data[block.stored_start : block.stored_end])
            position += block.size

    def _check(self, block: Block, stored: memoryview) -> None:
        if checksum(stored) != self.checksums[block.number]:
            raise Damaged(f"block {block.number} fails its checksum")

    def _decode(self, block: Block, stored: memoryview) -> Buffer:
        self._check(block, stored)
        if block.codec:
            return decompress(block.codec, stored, block.size)
        if len(stored) != block.size:
            raise Damaged(f"block {block.number} has {len(stored)} bytes, expected {block.size}")
        return stored

    def copy_runs(self, runs: Sequence[tuple[int, int]], out: memoryview) -> int:
        """Copies ascending runs of equal-sized rows into `out`, and says how many bytes."""
        stride, source = self.stride, self.side_by_side()
        # Each piece is checked after its copy, which prefetches better and leaves it in cache.
        step = SPAN_BLOCKS * (_PIECE_BYTES // (SPAN_BLOCKS * stride) + 1)
        filled = checked = 0
        for row, end in runs:
            while row < end:
                stop = min(row - row % SPAN_BLOCKS + step, end)
                if source is None:
                    part = self.read(row * stride, stop * stride)
                else:
                    part = source[row * stride : stop * stride]
                out[filled : (filled := filled + len(part))] = part
                if source is self.data:
                    checked = self._check_rows(max(row, checked), stop)
                row = stop
        return filled

    def _check_rows(self, row: int, end: int) -> int:
        """By spans where that is quicker, though they take in other rows. Says how far it came."""
        data, spans, width = self.data, self.footer.spans, SPAN_BLOCKS * self.stride
        while row < end:
            span = row // SPAN_BLOCKS
            after = (span + 1) * SPAN_BLOCKS
            if span < len(spans) and (width <= _SPARE_BYTES or row + SPAN_BLOCKS == after <= end):
                if checksum(data[span * width : (span + 1) * width]) != spans[span]:
                    raise Damaged(f"span {span} fails its checksum")
                row = after
            else:
                self.sample(row)
                row += 1
        return row

"""Reads a chunk's bytes. None leaves this module before it has passed its checksum."""

from bisect import bisect_right
from typing import Any

from chunkwell_encoders.base import Buffer, Damaged, Shape, checksum
from chunkwell_encoders.format.compression import decompress
from chunkwell_encoders.kernels.reference.footer import Block, Footer


class Chunk:
    """A footer, and those bytes of its file that are in memory. Rows are the column's.

    Args:
        footer: the chunk's footer.
        start: its first row.
        file: whatever the caller wants to keep with it.
        ranges: an offset in the file and the bytes there, for each range in order.
        decoded: all of its decoded bytes, checked already.
    """

    shared_reads: int
    """How often a block was decoded for the sake of only a part of it."""

    def __init__(
        self,
        footer: Footer,
        start: int,
        file: Any,
        ranges: tuple[tuple[int, Buffer], ...],
        decoded: bytes | None = None,
        /,
    ) -> None:
        self.footer, self.start, self.end = footer, start, start + footer.rows
        self.file, self.decoded, self.shared_reads = file, decoded, 0
        self._ranges = ranges
        self._last_shared: tuple[int, Buffer] = -1, b""

    def shape(self, row: int, /) -> Shape | None:
        """None for a sample that is None."""
        return self.footer.find_shape(self._within(row))

    def sample(self, row: int, writable: bool, /, *span: int) -> Any:
        """A sample as a new bytearray if `writable`, else as bytes. None if it is None.

        With a start and an end, only that span of its bytes.
        """
        data = self.read(*self.find_span(row, list(span) or None))
        if not data and not span and self.shape(row) is None:
            return None
        return bytearray(data) if writable else data

    def read(self, start: int, end: int, /) -> bytes:
        """A range of the decoded bytes."""
        if not 0 <= start <= end <= self.footer.size:
            raise Damaged("the chunk has no such bytes")
        if self.decoded is not None:
            return self.decoded[start:end]
        parts = []
        while start < end:
            block = self.footer.find_block(start)
            stop = min(end, block.start + block.size)
            decoded = self._decode(block) if stop - start == block.size else self._shared(block)
            parts.append(decoded[start - block.start : stop - block.start])
            start = stop
        return b"".join(parts)

    def find_span(self, row: int, span: list[int] | None) -> tuple[int, int]:
        """Where a sample, or a span of it, is among the decoded bytes. Only for other kernels."""
        start, end = self.footer.find_sample(self._within(row))
        if span is None:
            return start, end
        if not 0 <= span[0] <= span[1] <= end - start:
            raise Damaged("a part lies outside its sample")
        return start + span[0], start + span[1]

    def _within(self, row: int) -> int:
        if not self.start <= row < self.end:
            raise Damaged("the chunk has no such row")
        return row - self.start

    def _shared(self, block: Block) -> Buffer:
        """Consecutive rows that share a small block decode it once."""
        number, decoded = self._last_shared
        if number != block.number:
            decoded = bytes(self._decode(block))
            self.shared_reads += 1
            if block.size <= 16 << 10:
                self._last_shared = block.number, decoded
        return decoded

    def _decode(self, block: Block) -> Buffer:
        place = bisect_right(self._ranges, block.stored_start, key=lambda held: held[0]) - 1
        offset, data = self._ranges[place] if place >= 0 else (0, b"")
        stored = memoryview(data)[block.stored_start - offset :][: block.stored_size]
        if len(stored) != block.stored_size:
            raise Damaged("the file is cut short")
        if checksum(stored) != self.footer.checksums[block.number]:
            raise Damaged("a block fails its checksum")
        if block.codec:
            return decompress(block.codec, stored, block.size)
        if block.size != block.stored_size:
            raise Damaged("a block is not of its recorded size")
        return stored

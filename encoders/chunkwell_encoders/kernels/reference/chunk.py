"""Reads a chunk's bytes. No byte is returned before its block has passed its checksum."""

import os
from bisect import bisect_right
from contextlib import suppress
from typing import Any

from chunkwell_encoders.base import Buffer, Damaged, Shape, checksum
from chunkwell_encoders.format.compression import decompress
from chunkwell_encoders.kernels.reference.footer import Block, Footer


class Chunk:
    """A footer, and the bytes of its file that are in memory. Row numbers are column-wide.

    Args:
        footer: the chunk's footer.
        start: the chunk's first row.
        file: any object that the caller wants to keep with the chunk.
        ranges: the ranges in memory, as (offset in the file, bytes) pairs sorted by offset.
        decoded: all of the chunk's decoded bytes, which are trusted without a checksum.
    """

    shared_reads: int
    """How many times a block was decoded in order to read only part of it."""
    file_reads: int
    """How many blocks were read from the footer's `path`."""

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
        self.file, self.decoded, self.shared_reads, self.file_reads = file, decoded, 0, 0
        self._ranges = ranges
        self._last_shared: tuple[int, Buffer] = -1, b""

    def shape(self, row: int, /) -> Shape | None:
        """Returns a sample's shape, or None if the sample is None."""
        return self.footer.find_shape(self._within(row))

    def sample(self, row: int, writable: bool, /, *span: int) -> Any:
        """Returns a sample as a fresh bytearray if `writable`, else as bytes. None if it is None.

        `span` is an optional start and end within the sample's bytes.
        """
        data = self.read(*self.find_span(row, list(span) or None))
        if not data and not span and self.shape(row) is None:
            return None
        return bytearray(data) if writable else data

    def read(self, start: int, end: int, /) -> bytes:
        """Returns a range of the chunk's decoded bytes."""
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
        """Returns the start and end of a sample, or of a span of it, in the decoded bytes.

        Only other reference kernels use this.
        """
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
        """Decodes a block that is read in part, caching a small one for the rows that follow."""
        number, decoded = self._last_shared
        if number != block.number:
            decoded = bytes(self._decode(block))
            self.shared_reads += 1
            if block.size <= 16 << 10:
                self._last_shared = block.number, decoded
        return decoded

    def _from_file(self, path: bytes, block: Block) -> tuple[bytes, int]:
        """The file may have been replaced, so it must still end in the footer's checksum."""
        footer = self.footer
        with suppress(OSError), open(path, "rb", 0) as file:
            if os.pread(file.fileno(), 8, footer.digest_offset) == footer.digest:
                self.file_reads += 1
                listed = os.pread(file.fileno(), 8, footer.checksums_offset + 8 * block.number)
                stored = os.pread(file.fileno(), block.stored_size, block.stored_start)
                return stored, int.from_bytes(listed, "little")
        raise Damaged("the file is gone, or is another")

    def _stored(self, block: Block) -> tuple[bytes, int]:
        """Returns a block's stored bytes, and the checksum that they should have."""
        if self.footer.path:
            return self._from_file(self.footer.path, block)
        place = bisect_right(self._ranges, block.stored_start, key=lambda held: held[0]) - 1
        offset, data = self._ranges[place] if place >= 0 else (0, b"")
        # A copy, since a mapped file can change once it is checked.
        stored = bytes(memoryview(data)[block.stored_start - offset :][: block.stored_size])
        return stored, self.footer.checksums[block.number]

    def _decode(self, block: Block) -> Buffer:
        stored, expected = self._stored(block)
        if len(stored) != block.stored_size:
            raise Damaged("the file is cut short")
        if checksum(stored) != expected:
            raise Damaged("a block fails its checksum")
        if block.codec:
            return decompress(block.codec, stored, block.size)
        if block.size != block.stored_size:
            raise Damaged("a block is not of its recorded size")
        return stored

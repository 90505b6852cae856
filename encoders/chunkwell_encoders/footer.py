"""A chunk's footer: its tables and checksums."""

import struct
from collections.abc import Iterable, Sequence

import numpy as np

from chunkwell_encoders.base import FORMAT_VERSION, Buffer, Damaged, checksum
from chunkwell_encoders.blocks import Blocks, Cuts
from chunkwell_encoders.integers import Unpacker
from chunkwell_encoders.positions import BytePositions
from chunkwell_encoders.shapes import Shapes

SPAN_BLOCKS = 32
"""Blocks under one span checksum. A scan checks a span in one call instead of one per sample."""

_MAGIC = b"CWCH"
_TRAILER = struct.Struct("<Q4sI")
_CHECKSUM = struct.Struct("<Q")


def encode_footer(tables: bytes, checksums: Iterable[int], body_size: int) -> tuple[bytes, int]:
    """The footer and its checksum. `checksums` are those of the blocks, then of any spans."""
    content = (
        tables
        + np.fromiter(checksums, "<u8").tobytes()
        + _TRAILER.pack(body_size, _MAGIC, FORMAT_VERSION)
    )
    digest = checksum(content)
    return content + _CHECKSUM.pack(digest), digest


class Footer:
    """A footer that passed its checksum and whose tables agree with each other."""

    __slots__ = ("blocks", "checksums", "cuts", "direct", "positions", "shapes", "spans", "weight")

    def __init__(self, data: Buffer, expected_checksum: int) -> None:
        view = memoryview(data)
        trailer_start = len(view) - _TRAILER.size - _CHECKSUM.size
        if (
            trailer_start < 0
            or view[-_CHECKSUM.size :] != _CHECKSUM.pack(expected_checksum)
            or checksum(view[: -_CHECKSUM.size]) != expected_checksum
        ):
            raise Damaged("the footer fails its checksum")
        body_size, magic, version = _TRAILER.unpack_from(view, trailer_start)
        if (magic, version) != (_MAGIC, FORMAT_VERSION):
            raise Damaged(f"expected a chunk of format {FORMAT_VERSION}, found {magic} {version}")

        source = Unpacker(view[:trailer_start])
        self.positions = BytePositions(source)
        self.shapes = Shapes(source, self.positions.rows)
        self.blocks = Blocks(source)
        self.cuts = Cuts(source, self.positions.total)
        count, decoded, stored = self.blocks.totals()
        if (decoded, stored) != (self.positions.total, body_size):
            raise Damaged("the footer's blocks do not add up to its samples")

        self.direct = self.blocks.all_plain(self.positions.stride)
        """Whether sample `i` is block `i`, uncompressed, for every `i`."""
        if len(source.rest) != 8 * (count + (count // SPAN_BLOCKS if self.direct else 0)):
            raise Damaged("the footer has the wrong number of checksums")
        # Not copied: a checksum that rots in place can only raise an alarm.
        self.checksums: Sequence[int] = source.rest[: 8 * count].cast("Q")
        self.spans: Sequence[int] = source.rest[8 * count :].cast("Q")
        self.weight = 8 * (trailer_start - len(source.rest)) + len(source.rest)
        """Roughly the bytes of memory that this object keeps alive."""

    def extent(self, first_row: int, last_row: int) -> tuple[int, int]:
        """The range of the file that holds the samples from one row to another, inclusive."""
        start, end = self.positions.locate(first_row)[0], self.positions.locate(last_row)[1]
        if start == end:
            return 0, 0
        return self.blocks.holding(start).stored_start, self.blocks.holding(end - 1).stored_end

"""A chunk's footer: its tables and checksums."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import FORMAT_VERSION, Buffer, Damaged, checksum
from chunkwell_encoders.format.blocks import Blocks, Cuts, DirectBlocks
from chunkwell_encoders.format.integers import Unpacker
from chunkwell_encoders.format.positions import BytePositions
from chunkwell_encoders.format.shapes import Shapes

SPAN_BLOCKS = 32
"""Blocks under one span checksum. A scan checks a span in one call instead of one per sample."""

_MAGIC = b"CWCH"
_TRAILER = struct.Struct("<QQ4sI")
_CHECKSUM = struct.Struct("<Q")


def encode_footer(tables: bytes, checksums: Iterable[int], body_size: int) -> tuple[bytes, int]:
    """The footer and its checksum. `checksums` are those of the blocks, then of any spans."""
    content = (
        tables
        + np.fromiter(checksums, "<u8").tobytes()
        + _TRAILER.pack(body_size, len(tables), _MAGIC, FORMAT_VERSION)
    )
    digest = checksum(content)
    return content + _CHECKSUM.pack(digest), digest


class _Tables(NamedTuple):
    positions: BytePositions
    shapes: Shapes
    blocks: Blocks | DirectBlocks
    cuts: Cuts
    weight: int


def _parse(data: Buffer) -> _Tables:
    source = Unpacker(memoryview(data))
    positions = BytePositions(source)
    listed = len(data) - len(source.rest) if positions.bounds else 0
    shapes = Shapes(source, positions.rows)
    blocks: Blocks | DirectBlocks = Blocks(source)
    if positions.bounds and positions.total and not blocks.totals()[0]:
        blocks = DirectBlocks(positions.bounds)
    cuts = Cuts(source, positions.total)
    if source.rest or blocks.totals()[1] != positions.total:
        raise Damaged("the footer's tables do not add up")
    return _Tables(positions, shapes, blocks, cuts, listed + 8 * (len(data) - listed))


# The chunks of a column of equal samples nearly all have the same short tables.
_parse_short = lru_cache(256)(_parse)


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
        body_size, tables_size, magic, version = _TRAILER.unpack_from(view, trailer_start)
        if (magic, version) != (_MAGIC, FORMAT_VERSION):
            raise Damaged(f"expected a chunk of format {FORMAT_VERSION}, found {magic} {version}")

        tables, sums = view[:tables_size], view[tables_size:trailer_start]
        parsed = _parse_short(bytes(tables)) if len(tables) < 256 else _parse(tables)
        self.positions, self.shapes, self.blocks, self.cuts = parsed[:4]
        self.weight = parsed.weight
        """Roughly the bytes of memory that the parsed tables take."""
        count, _, stored = self.blocks.totals()
        if stored != body_size:
            raise Damaged("the footer's blocks do not add up to the file")

        self.direct = type(self.blocks) is DirectBlocks
        """Whether sample `i` is block `i`, uncompressed, for every `i`."""
        spans = count // SPAN_BLOCKS if self.direct and self.positions.stride else 0
        if len(sums) != 8 * (count + spans):
            raise Damaged("the footer has the wrong number of checksums")
        # Not copied: a checksum that rots in place can only raise an alarm.
        self.checksums: Sequence[int] = sums[: 8 * count].cast("Q")
        self.spans: Sequence[int] = sums[8 * count :].cast("Q")

    def extent(self, first_row: int, last_row: int) -> tuple[int, int]:
        """The range of the file that holds the samples from one row to another, inclusive."""
        start, end = self.positions.locate(first_row)[0], self.positions.locate(last_row)[1]
        if start == end:
            return 0, 0
        return self.blocks.holding(start).stored_start, self.blocks.holding(end - 1).stored_end

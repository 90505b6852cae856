"""The pieces that an event recording is stored in. Each decodes alone."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Buffer, Damaged

PIECE_EVENTS = 1 << 14
HEADER = struct.Struct("<Hq5B")
"""The event count, the first time, the flags, and either four plane widths or the packed size."""
FLAGS_AT = 10
"""The offset of the flags in the header."""
HAS_Y, HAS_P, P_AS_BITS, UNSORTED, PACKED = 1, 2, 4, 8, 16


class Piece(NamedTuple):
    offset: int
    length: int
    """The number of events."""
    first_time: int
    flags: int
    widths: list[int]
    body: memoryview


@cache
def dtype_of(layout: int) -> np.dtype[Any]:
    """Returns the dtype of decoded events, given the flags `HAS_Y` and `HAS_P`.

    x, y and p have 32 bits, so that users' sums and products of them do not overflow.
    """
    names = "x" + "y" * bool(layout & HAS_Y) + "p" * bool(layout & HAS_P)
    return np.dtype([("t", np.int64), *((name, np.int32) for name in names)])


def split(data: Buffer) -> Iterator[Piece]:
    """Yields the pieces of a sample, checking their headers."""
    view, end = memoryview(data), 0
    while (offset := end) < len(view):
        if (start := offset + HEADER.size) > len(view):
            raise Damaged("a piece of events is cut short")
        count, first_time, flags, *widths = HEADER.unpack_from(view, offset)
        if flags & PACKED:
            size, valid = int.from_bytes(widths, "little"), not flags & (P_AS_BITS | UNSORTED | 128)
        else:
            p_size = (count + 7) // 8 if flags & P_AS_BITS else count * widths[3]
            size = count * sum(widths[:3]) + p_size
            valid = flags < PACKED and widths[1] and max(widths) <= 8
        if (end := start + size) > len(view) or not valid:
            raise Damaged("a piece of events is cut short, or has an impossible header")
        yield Piece(offset, count, first_time, flags, widths, view[start:end])

"""Sequences of integers, stored at the narrowest width that holds them."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Damaged

_HEADER = struct.Struct("<BI")
_FORMATS: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "q"}
# Under this length, plain Python beats the fixed cost of a NumPy call.
_SHORT = 48


def pack(values: Sequence[int] | Array) -> bytes:
    array = np.asarray(values, dtype=np.int64)
    if array.min(initial=0) < 0:
        width = 8
    else:
        largest = int(array.max(initial=0))
        width = next(width for width in _FORMATS if largest < 1 << 8 * width)
    return _HEADER.pack(width, len(array)) + array.astype(_FORMATS[width]).tobytes()


class Unpacker:
    """Reads packed sequences one after another."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self) -> Sequence[int]:
        """The next sequence, copied, so that it stays as it was when its checksum was checked."""
        if len(self.rest) < _HEADER.size:
            raise Damaged("a table in the footer is cut short")
        width, count = _HEADER.unpack_from(self.rest)
        end = _HEADER.size + width * count
        if width not in _FORMATS or end > len(self.rest):
            raise Damaged("a table in the footer has an impossible width or length")
        values, self.rest = self.rest[_HEADER.size : end], self.rest[end:]
        if count < _SHORT:
            return struct.unpack(f"<{count}{_FORMATS[width]}", values)
        result: Sequence[int] = memoryview(bytes(values)).cast(_FORMATS[width])
        return result

    def take_within(self, low: int, high: int, length: int | None = None) -> Sequence[int]:
        values = self.take()
        if length is not None and len(values) != length:
            raise Damaged(f"a table in the footer has {len(values)} entries, expected {length}")
        if len(values) >= _SHORT:
            array = np.asarray(values)
            least, most = int(array.min()), int(array.max())
        else:
            least, most = min(values, default=low), max(values, default=high)
        if least < low or most > high:
            raise Damaged(f"a table in the footer holds a number outside {low} to {high}")
        return values


def offsets(counts: Sequence[int], sizes: Sequence[int] | None = None) -> Sequence[int]:
    """Zero, then the exclusive 64-bit end of each run of `count` items of `size`."""
    if len(counts) < _SHORT:
        return tuple(accumulate(counts if sizes is None else map(mul, counts, sizes), initial=0))
    totals = np.zeros(len(counts) + 1, np.int64)
    totals[1:] = counts
    if sizes is not None:
        totals[1:] *= np.asarray(sizes)
    return totals.cumsum(out=totals).data


def runs(*columns: Array) -> tuple[Array, ...]:
    """Run-length codes equally long columns: the length of each run, then each column's values."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(changes)
    return np.diff(starts, append=len(changes)), *(column[starts] for column in columns)

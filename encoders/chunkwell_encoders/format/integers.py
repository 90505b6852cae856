"""Sequences of integers, stored at the narrowest width that holds them."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Damaged

_HEADER = struct.Struct("<BI")
_FORMATS: dict[int, Any] = {1: "B", 2: "H", 4: "I", 8: "q"}


def pack(values: Sequence[int] | Array) -> bytes:
    array = values if isinstance(values, np.ndarray) else np.array(values, np.int64)
    bits = int(np.bitwise_or.reduce(array)) if len(array) else 0
    width = next(width for width in _FORMATS if 0 <= bits < 1 << 8 * width or width == 8)
    return _HEADER.pack(width, len(array)) + array.astype(_FORMATS[width]).tobytes()


class Unpacker:
    """Reads packed sequences one after another."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take_within(self, low: int, high: int, length: int | None = None) -> Array:
        """Reads the next sequence as int64, checking its length and the range of its values.

        The result is a copy, so it cannot change after the check even if the file does.
        """
        if len(self.rest) < _HEADER.size:
            raise Damaged("a table is cut short")
        width, count = _HEADER.unpack_from(self.rest)
        end = _HEADER.size + width * count
        if width not in _FORMATS or end > len(self.rest) or length not in (None, count):
            raise Damaged("a table has an impossible width or length")
        values = np.frombuffer(self.rest[_HEADER.size : end], _FORMATS[width]).astype(np.int64)
        if count and not low <= int(values.min()) <= int(values.max()) <= high:
            raise Damaged(f"a table holds a number outside {low} to {high}")
        self.rest = self.rest[end:]
        return values


def runs(*columns: Array) -> tuple[Array, ...]:
    """Run-length encodes equally long columns. Returns run lengths, then each column's values."""
    count, varying = len(columns[0]), [column for column in columns if column.strides[0]]
    if not varying or not count:  # Each is one value, broadcast.
        return np.array([count][:count]), *(column[:1] for column in columns)
    changes = np.ones(count + 1, bool)
    np.not_equal(varying[0][1:], varying[0][:-1], out=changes[1:-1])
    for column in varying[1:]:
        changes[1:-1] |= column[1:] != column[:-1]
    bounds = np.flatnonzero(changes)
    return bounds[1:] - bounds[:-1], *(column[bounds[:-1]] for column in columns)

"""Integers as byte planes: all the low bytes, then all the next ones."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer


def width_of(values: Array) -> int:
    """Returns the number of bytes needed for the largest of some unsigned integers."""
    return (int(np.maximum.reduce(values, initial=0)).bit_length() + 7) // 8


def to_planes(values: Array, width: int) -> bytes:
    planes = np.empty((width, len(values)), np.uint8)
    for place in range(width):
        planes[place] = values >> 8 * place if place else values  # Truncates to one byte.
    return planes.tobytes()


def from_planes(data: Buffer, count: int, width: int) -> Array:
    """Decodes exactly `count * width` bytes to uint64."""
    values = np.zeros((count, 8), np.uint8)
    values[:, :width] = np.frombuffer(data, np.uint8).reshape(width, count).T
    return values.view("<u8").reshape(count)


def zigzag(values: Array) -> Array:
    """Maps int64 0, -1, 1, -2, ... to uint64 0, 1, 2, 3, ..."""
    folded: Array = (values << 1) ^ (values >> 63)
    return folded.view(np.uint64)


def unzigzag(values: Array) -> Array:
    signed: Array = (values >> 1).view(np.int64) ^ -(values.view(np.int64) & 1)
    return signed

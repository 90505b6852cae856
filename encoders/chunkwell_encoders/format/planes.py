"""Integers as byte planes: all the low bytes, then all the next ones."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer


def width_of(values: Array) -> int:
    """The bytes that the largest of some unsigned integers needs."""
    return (int(np.maximum.reduce(values, initial=0)).bit_length() + 7) // 8


def to_planes(values: Array, width: int) -> bytes:
    planes = np.empty((width, len(values)), np.uint8)
    for place in range(width):
        planes[place] = values >> 8 * place if place else values  # Keeps the lowest byte.
    return planes.tobytes()


def from_planes(data: Buffer, count: int, width: int) -> Array:
    """Unsigned 64-bit integers from exactly `count * width` bytes."""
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

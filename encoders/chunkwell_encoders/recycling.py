"""Large arrays whose memory is used again once they are dropped.

The allocator gives such memory back to the system, and faulting it in again costs several times
what it takes to decode a mask or bin events into it.
"""

import math
from collections import deque
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape

_IDLE_BYTES = 32 << 20
_SIZES = range(18, 26)
_idle: dict[int, deque[Array]] = {1 << bits: deque() for bits in _SIZES}


class _Lease:
    """The base of the array handed out, so it lives as long as any view of that does."""

    def __init__(self, memory: Array, size: int) -> None:
        self._memory, self._idle, self._limit = memory, _idle, _IDLE_BYTES
        self.__array_interface__ = {**memory.__array_interface__, "shape": (size,)}

    def __del__(self) -> None:
        idle = sum(size * len(spare) for size, spare in self._idle.items())
        if idle + len(self._memory) <= self._limit:
            self._idle[len(self._memory)].append(self._memory)


def recycled_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """As `np.empty`."""
    size = math.prod(shape) * dtype.itemsize
    capacity = 1 << (size - 1).bit_length()
    if capacity not in _idle:
        return np.empty(shape, dtype)
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = np.empty(capacity, np.uint8)
    return np.asarray(_Lease(memory, size)).view(dtype).reshape(shape)

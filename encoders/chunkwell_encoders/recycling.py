"""Large zeroed arrays whose memory is used again once they are dropped.

The allocator gives such memory back to the system, and faulting it in again costs several times
what it takes to decode a mask or bin events into it.
"""

from collections import deque

import numpy as np

from chunkwell_encoders.base import Array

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


def zeroed_bytes(size: int) -> Array:
    capacity = 1 << (size - 1).bit_length()
    if capacity not in _idle:
        return np.zeros(size, np.uint8)
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = np.empty(capacity, np.uint8)
    array = np.asarray(_Lease(memory, size))
    array.fill(0)
    return array

"""The arrays that batches are made in, and their reuse."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from chunkwell.stream.sharding import Step
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.recycling import recycled_array

LARGE_BYTES = 1 << 20
"""Smaller arrays are left to the allocator, which reuses their memory by itself."""
_KEPT_WHEN_IDLE = 2


class Ring:
    """Reuses the memory of a stream's batches, each once nothing refers to it any more.

    Page faults cost as much as decoding, and make threads wait for each other.
    """

    def __init__(self) -> None:
        self._spare: dict[str, deque[Array]] = {}
        self._kept = _KEPT_WHEN_IDLE

    def __reduce__(self) -> tuple[Any, ...]:
        return Ring, ()

    def keep(self, batches: int = 0) -> None:
        """Sets how many dropped batches are kept."""
        self._kept = max(batches, _KEPT_WHEN_IDLE)
        for blocks in list(self._spare.values()):
            with suppress(IndexError):
                while len(blocks) > self._kept:
                    blocks.popleft()

    def array(self, key: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns an uninitialised array for the batch's entry `key`."""
        size, block = math.prod(shape) * dtype.itemsize, None
        if size < LARGE_BYTES:
            return recycled_array(shape, dtype)
        with suppress(IndexError):
            block = self._spare.setdefault(key, deque()).pop()
        if block is None or len(block) < size:
            block = recycled_array((size,), np.dtype(np.uint8))
        # Going through a memoryview makes `flat`, not `block`, the base of every view. So the
        # finalizer runs only once the last view has been dropped.
        flat = np.frombuffer(block.data[:size], dtype)
        weakref.finalize(
            flat, _call, weakref.WeakMethod(self._take_back), key, block
        ).atexit = False
        return flat.reshape(shape)

    def _take_back(self, key: str, block: Array) -> None:
        if len(self._spare[key]) < self._kept:
            self._spare[key].append(block)


def _call(reference: "weakref.WeakMethod[Any]", *arguments: Any) -> None:
    if method := reference():
        method(*arguments)


class BatchMemory:
    """One batch's arrays. The last stage to change a column writes its rows straight into them.

    Several threads may each fill their own rows.
    """

    def __init__(self, step: Step, ring: Ring) -> None:
        self.ring, self.count, self.position = ring, len(step.rows), step.position
        self._arrays: dict[str, Array] = {}
        self._lock = threading.Lock()

    def rows(self, key: str, position: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns an array for `shape[0]` rows, from this position of the epoch on.

        It is a part of the batch's array, unless other rows have given that another shape or dtype.
        """
        with self._lock:
            if (whole := self._arrays.get(key)) is None:
                whole = self._arrays[key] = self.ring.array(key, (self.count, *shape[1:]), dtype)
        if (whole.shape[1:], whole.dtype) != (shape[1:], dtype):
            return recycled_array(shape, dtype)
        return whole[position - self.position :][: shape[0]]

    def filled(self, key: str, parts: Sequence[Any], count: int) -> Array | None:
        """Returns the batch's array if `parts`, which have `count` rows, are all of it."""
        if count != self.count or (whole := self._arrays.get(key)) is None:
            return None
        owner = whole[:0].base
        is_filled = all([getattr(part, "base", None) is owner for part in parts])
        return whole.view(parts[0].dtype) if is_filled else None

    def release(self) -> None:
        """Drops the arrays, so that only the batch keeps them alive."""
        self._arrays = {}

"""The arrays that batches are made in, and their reuse."""

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell.stream.sharding import Step
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.recycling import recycled_array

LARGE_BYTES = 1 << 20
"""Smaller arrays are left to the allocator, which reuses their memory by itself."""
_KEPT_WHEN_IDLE = 4  # As many as a loop on threads has at once, so the next epoch needs no more.


class Ring:
    """Reuses the memory of a stream's batches, each once nothing refers to it any more.

    Page faults cost as much as decoding, and make threads wait for each other.
    """

    def __init__(self) -> None:
        self._spare: dict[int, Array] = {}
        """The free blocks by their ids, oldest first. A finalizer may add one at any moment."""
        self._kept = _KEPT_WHEN_IDLE
        self.batch_bytes = 0
        """How much the largest batch took."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Ring, ()

    def keep(self, batches: int = 0) -> None:
        """Sets how many dropped batches are kept, and frees the oldest blocks beyond that."""
        self._kept, spare = max(batches, _KEPT_WHEN_IDLE), self._spare.copy()
        excess = sum(map(len, spare.values())) - self._kept * self.batch_bytes
        for key, block in spare.items():
            if excess > 0:
                self._spare.pop(key, None)
                excess -= len(block)

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> tuple[Array, int]:
        """Returns an uninitialised array, and the size of the block that it lies in."""
        size, block = math.prod(shape) * dtype.itemsize, None
        for spare in sorted(self._spare.copy().values(), key=len):
            if (
                size <= len(spare) <= 2 * size
                and (block := self._spare.pop(id(spare), None)) is not None
            ):
                break
        if block is None:
            # A later array may be a little larger, and pages that are not used cost nothing.
            block = recycled_array((size + size // 16,), np.dtype(np.uint8))
        # Going through a memoryview makes `flat`, not `block`, the base of every view. So the
        # finalizer runs only once the last view has been dropped.
        flat = np.frombuffer(block.data[:size], dtype)
        weakref.finalize(flat, _call, weakref.WeakMethod(self._take_back), block).atexit = False
        return flat.reshape(shape), len(block)

    def _take_back(self, block: Array) -> None:
        self._spare[id(block)] = block
        self.keep(self._kept)


def _call(reference: "weakref.WeakMethod[Any]", *arguments: Any) -> None:
    if method := reference():
        method(*arguments)


class BatchMemory:
    """One batch's arrays. The last stage to change a column writes its rows straight into them.

    Several threads may each fill their own rows.
    """

    def __init__(self, step: Step, ring: Ring) -> None:
        self._ring, self.count, self.position = ring, len(step.rows), step.position
        self._arrays: dict[str, Array] = {}
        self._lock, self._bytes = threading.Lock(), 0

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns an uninitialised array for any use."""
        if math.prod(shape) * dtype.itemsize < LARGE_BYTES:
            return recycled_array(shape, dtype)
        array, size = self._ring.array(shape, dtype)
        self._bytes += size
        return array

    def rows(self, key: str, position: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns an array for `shape[0]` rows, from this position of the epoch on.

        It is a part of the batch's array, unless other rows have given that another shape or dtype.
        """
        with self._lock:
            if (whole := self._arrays.get(key)) is None:
                whole = self._arrays[key] = self.array((self.count, *shape[1:]), dtype)
        if (whole.shape[1:], whole.dtype) != (shape[1:], dtype):
            return recycled_array(shape, dtype)
        return whole[position - self.position :][: shape[0]]

    def filled(self, key: str, parts: Sequence[Any], count: int) -> Array | None:
        """Returns the array that `parts`, which have `count` rows, are already all of, if any."""
        if count != self.count or (whole := self._arrays.get(key)) is None:
            return None
        owner = whole[:0].base
        is_filled = all([getattr(part, "base", None) is owner for part in parts])
        return whole.view(parts[0].dtype) if is_filled else None

    def release(self) -> None:
        """Drops the arrays, so that only the batch keeps them alive."""
        self._arrays, self._ring.batch_bytes = {}, max(self._bytes, self._ring.batch_bytes)

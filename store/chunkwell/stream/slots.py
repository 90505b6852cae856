"""Lets the last function of a transform write each result straight into the batch's array."""

import math
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import is_
from typing import Any

import numpy as np

from chunkwell.stream.sharding import Step
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.recycling import recycled_array

NewArray = Callable[[Shape, np.dtype[Any]], Array]


class SpareBatches:
    """Reuses the memory of a stream's last two dropped batches.

    `recycled_array` alone would not, since a batch can be larger than the sizes that it reuses.
    """

    def __init__(self) -> None:
        self._blocks: deque[Array] = deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpareBatches, ()

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns an uninitialised array, like `np.empty`."""
        size, block = math.prod(shape) * dtype.itemsize, None
        with suppress(IndexError):
            block = self._blocks.pop()
        if block is None or len(block) < size:
            block = recycled_array((size,), np.dtype(np.uint8))
        # Going through a memoryview makes `flat`, not `block`, the base of every view. So the
        # finalizer runs only once the last view has been dropped.
        flat = np.frombuffer(block.data[:size], dtype)
        weakref.finalize(flat, _keep, weakref.ref(self._blocks), block).atexit = False
        return flat.reshape(shape)


def _keep(spare: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (blocks := spare()) is not None:
        blocks.append(block)


class Slots:
    """One batch's array, handed out a row (a slot) at a time for a transform to fill.

    For large frames, stacking separate arrays would cost more than computing them. Several threads
    may each fill their own rows.
    """

    def __init__(self, step: Step, spare: SpareBatches) -> None:
        self._first, self._spare, self._lock = step.position, spare, threading.Lock()
        self._whole: Array | None = None
        self._given: list[Array | None] = [None] * len(step.rows)

    def new_array(self, position: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Returns the slot for the row at this position. All rows must have one shape and dtype."""
        with self._lock:
            if self._whole is None:
                self._whole = self._spare.array((len(self._given), *shape), dtype)
        row: Array = self._whole[position - self._first]
        self._given[position - self._first] = row
        return row

    def stacked(self, values: Sequence[Any]) -> Array | None:
        """Returns the batch's array if `values` are exactly its slots, in order, or else None."""
        is_whole = len(values) == len(self._given) and all(map(is_, values, self._given))
        return self._whole if is_whole else None

    def release(self) -> None:
        """Drops the references to the array, so that only the batch keeps it alive."""
        self._whole, self._given = None, []


class FillsSlots(ABC):
    """A transform of one column's value that can write its result into a slot."""

    @abstractmethod
    def _fill(self, value: Any, new_array: NewArray) -> Array:
        """Returns `self(value)`. If all results have one shape, `new_array` may allocate them."""

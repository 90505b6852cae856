"""Lets a transform's last step write straight into its batch."""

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
    """The memory of a stream's last two dropped batches, which may be too large to be recycled."""

    def __init__(self) -> None:
        self._blocks: deque[Array] = deque(maxlen=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpareBatches, ()

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """As `np.empty`."""
        size, block = math.prod(shape) * dtype.itemsize, None
        with suppress(IndexError):
            block = self._blocks.pop()
        if block is None or len(block) < size:
            block = recycled_array((size,), np.dtype(np.uint8))
        # Every view of this array keeps it alive, and not the block behind its memoryview.
        flat = np.frombuffer(block.data[:size], dtype)
        weakref.finalize(flat, _keep, weakref.ref(self._blocks), block).atexit = False
        return flat.reshape(shape)


def _keep(spare: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (blocks := spare()) is not None:
        blocks.append(block)


class Slots:
    """The rows of one array. For large frames, stacking would cost more than making them.

    Several threads may each fill rows of their own.
    """

    def __init__(self, step: Step, spare: SpareBatches) -> None:
        self._first, self._spare, self._lock = step.position, spare, threading.Lock()
        self._whole: Array | None = None
        self._given: list[Array | None] = [None] * len(step.rows)

    def new_array(self, position: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """For the row at a position in the epoch. All rows must have one shape and dtype."""
        with self._lock:
            if self._whole is None:
                self._whole = self._spare.array((len(self._given), *shape), dtype)
        row: Array = self._whole[position - self._first]
        self._given[position - self._first] = row
        return row

    def stacked(self, values: Sequence[Any]) -> Array | None:
        """The whole array, if these are its rows."""
        is_whole = len(values) == len(self._given) and all(map(is_, values, self._given))
        return self._whole if is_whole else None

    def release(self) -> None:
        """From now on, only the batch keeps the array alive."""
        self._whole, self._given = None, []


class FillsSlots(ABC):
    @abstractmethod
    def _fill(self, value: Any, new_array: NewArray) -> Array:
        """As calling it. If its results all have one shape, it may take them from `new_array`."""

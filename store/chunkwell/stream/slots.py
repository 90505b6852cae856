"""Lets a transform's last step write straight into its batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.recycling import recycled_array


class Slots:
    """Hands out the rows of one array. For large frames, stacking costs more than making them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._whole: Array | None = None
        self._given: list[Array] = []

    def new_array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """The next row. It takes the same arguments each time, and is called once a row."""
        if self._whole is None:
            self._whole = recycled_array((self._count, *shape), dtype)
        self._given.append(self._whole[len(self._given)])
        return self._given[-1]

    def stacked(self, values: Sequence[Any]) -> Array | None:
        """The whole array, if these are its rows."""
        is_whole = len(values) == len(self._given) == self._count
        return self._whole if is_whole and all(map(is_, values, self._given)) else None


class FillsSlots(ABC):
    @abstractmethod
    def _fill(self, value: Any, slots: Slots) -> Array:
        """As calling it, but the result may be in the next slot."""

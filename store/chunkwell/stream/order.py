"""An order gives the row at each position of an epoch, as a pure function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chunkwell.util.permutation import Permutation, derive_key
from chunkwell_encoders.base import Array

RowsAt = Callable[[Array], Array]


class Leg(NamedTuple):
    """A stretch of an epoch, from `start`, that was dealt out in one way."""

    start: int
    batch_size: int
    world_size: int
    workers: int


class Order(ABC):
    name: str
    """Saved with the state. Orders of one name and length give the same rows."""
    length: int
    uses_legs = False
    """Whether the rows depend on how the epoch is dealt out, so that state must record it."""

    digest = ""
    """Of the last epoch's rows, for an order that may not give the same ones twice."""

    @abstractmethod
    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt: ...


def in_order(positions: Array) -> Array:
    return positions


class InOrder(Order):
    name = "in order"

    def __init__(self, length: int) -> None:
        self.length = length

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        return in_order


class FullShuffle(Order):
    name = "full"

    def __init__(self, length: int) -> None:
        self.length = length

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        return Permutation(derive_key("shuffle", seed, epoch), self.length)

"""The order of an epoch: a pure function from positions to row numbers.

A position is an index into the epoch's sequence of rows, before that is sharded among ranks.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.util.permutation import Permutation, derive_key
from chunkwell_encoders.base import Array

if TYPE_CHECKING:
    from chunkwell.stream.sharding import Sharding

RowsAt = Callable[[Array], Array]
"""Maps an array of positions in one epoch to their row numbers."""


class Leg(NamedTuple):
    """A part of an epoch in which the batch size and the numbers of ranks and workers are fixed.

    It runs from position `start` to the next leg, or to the end of the epoch. An epoch has several
    legs only if it was resumed with other settings.
    """

    start: int
    batch_size: int
    world_size: int
    workers: int


class Order(ABC):
    name: str
    """Saved in the state. Two orders with the same name and length give the same rows."""
    length: int
    uses_legs = False
    """Whether the order depends on how the epoch is sharded. If so, the state records its legs."""

    follows_recordings = False
    """Whether each slot of a batch follows one recording. Such an order is a `Sequences`."""
    digest = ""
    """Saved with a position, and checked on resuming. An order that might not be repeatable makes
    it a hash of the rows from the last call of `epoch`."""

    @abstractmethod
    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt: ...

    def sharding(
        self, settings: Sequence[Any], seed: int, epoch: int, legs: Sequence[Leg]
    ) -> "Sharding | None":
        """Returns a `Sharding` of these settings, if the order decides its batches' sizes."""
        return None

    def leave_out(self, count: int) -> None:  # noqa: B027
        """Tells the order that this many positions at the end of each epoch are not delivered."""

    def rest_of_epoch(self, seed: int, epoch: int, legs: Sequence[Leg], digest: str) -> RowsAt:
        """Returns the order of an epoch that was begun under `digest`, or raises if it cannot."""
        rows_at = self.epoch(seed, epoch, legs)
        if digest != self.digest:
            raise UsageError(
                "the sampler gave other rows than when the state was saved, so resuming would "
                "repeat some and lose others; make it depend only on the epoch given to set_epoch"
            )
        return rows_at

    def describe(self, seed: int) -> str:
        """Returns text that is equal for two orders whose latest epochs have the same rows."""
        return f"{self.name!r} of {self.length:,} with seed {seed}"


def in_order(positions: Array) -> Array:
    return positions


class InOrder(Order):
    name = "in order"

    def __init__(self, length: int) -> None:
        self.length = length

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        return in_order

    def describe(self, seed: int) -> str:
        return repr(self.name)


class FullShuffle(Order):
    name = "full"

    def __init__(self, length: int) -> None:
        self.length = length

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        return Permutation(derive_key("shuffle", seed, epoch), self.length)


class Sampler(ABC):
    """The base of the built-in samplers."""

    @property
    def _fits_any_version(self) -> bool:
        return True

    @abstractmethod
    def _order(self, table: Table) -> Order: ...


def order_of(sampler: Sampler, table: Table) -> Order:
    return sampler._order(table)


def fits_any_version(sampler: object) -> bool:
    """Whether a sampler holds nothing that goes by row numbers."""
    return isinstance(sampler, Sampler) and sampler._fits_any_version

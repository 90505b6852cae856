"""Batches that each hold as many rows as fit a budget of elements.

A row's capacity is how many rows fit in a batch in which it is the longest. Batches are filled from
the rows of least capacity on, so their sizes depend only on how many rows there are of each. Every
epoch therefore has equally many batches, while rows of one capacity are shuffled among them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.batch import read_lengths
from chunkwell.read.tables import Table
from chunkwell.stream.order import Leg, Order, RowsAt
from chunkwell.stream.sharding import Sharding
from chunkwell.util.permutation import derive_key, shuffled
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import expand_spans

_ROWS_AT_ONCE = 1 << 14


class Budgeted(Order):
    uses_legs = True

    def __init__(self, table: Table, column: str, pool: int, budget: int) -> None:
        self.name = f"bucketed {column}, pool {pool}, at most {budget} elements"
        self.length, self._pool, self._budget = table.length, pool, budget
        self._lengths = np.empty(table.length, np.min_scalar_type(budget))
        for first in range(0, table.length, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, table.length))
            lengths = read_lengths(table, rows, column)
            for at in np.flatnonzero(lengths > budget)[:1]:
                raise UsageError(
                    f"column {column!r}, row {rows[at]} has length {lengths[at]:,}, more than "
                    f"max_elements={budget:,}; raise that, or leave such rows out with query()"
                )
            self._lengths[rows] = lengths
        self._sizes: dict[int, Array] = {}

    def sharding(
        self, settings: Sequence[Any], seed: int, epoch: int, legs: Sequence[Leg]
    ) -> Sharding:
        return _BudgetSharding(*settings, self, seed, epoch, legs[0].batch_size if legs else 0)  # type: ignore[call-arg]

    def _capacities(self, most: int) -> Array:
        capacities: Array = self._budget // np.maximum(self._lengths, 1)
        return np.minimum(capacities, min(most, self._budget), out=capacities)

    def sizes(self, most: int) -> Array:
        """Returns the rows in each batch, before the batches are shuffled."""
        if most not in self._sizes:
            capacities, counts = np.unique(self._capacities(most), return_counts=True)
            batches, taken = [], 0
            # The last batch of each capacity is filled up with shorter rows.
            for capacity, end in zip(capacities.tolist(), counts.cumsum().tolist(), strict=True):
                batches.append(max(-(-(end - taken) // capacity), 0))
                taken += batches[-1] * capacity
            sizes = capacities.astype(np.int64).repeat(batches)
            sizes[-1:] -= taken - self.length
            self._sizes[most] = sizes
        return self._sizes[most]

    def turns(self, seed: int, epoch: int, most: int) -> Array:
        return shuffled(derive_key("budgeted turns", seed, epoch), len(self.sizes(most)))

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        most = legs[0].batch_size
        capacities, rows = (
            self._capacities(most),
            shuffled(derive_key("budgeted", seed, epoch), self.length),
        )
        rows = rows[np.argsort(capacities[rows], kind="stable")]
        # Rows that are short enough for a full batch may still differ much in length.
        full = rows[np.count_nonzero(capacities < most) :]
        for first in range(0, len(full), most * self._pool):
            pool = full[first : first + most * self._pool]
            pool[:] = pool[np.argsort(self._lengths[pool], kind="stable")[::-1]]
        sizes, turns = self.sizes(most), self.turns(seed, epoch, most)
        return rows[expand_spans((sizes.cumsum() - sizes)[turns], sizes[turns])].__getitem__


@dataclass(frozen=True)
class _BudgetSharding(Sharding):
    """Deals the epoch's batches to the ranks in turn. A position counts their rows.

    Where the batches do not go round in the last step, some are divided, so no row is repeated.
    """

    order: Budgeted
    seed: int
    epoch: int
    first_batch_size: int
    """The `batch_size` that the epoch was begun with, or 0 if it has not begun."""

    @property
    def _drops(self) -> bool:
        return self.drop_last or self.uneven == "drop"

    def _bounds(self, position: int) -> Array:
        """Returns where each batch from `position` on starts, and then where the last one ends."""
        most = self.first_batch_size or self.batch_size
        sizes = self.order.sizes(most)[self.order.turns(self.seed, self.epoch, most)]
        ends = sizes.cumsum()
        bounds = np.append(position, ends[ends > position])
        if self.batch_size < most:  # The epoch was resumed with smaller batches.
            pieces = -(-np.diff(bounds) // self.batch_size)
            within = expand_spans(np.zeros_like(pieces), pieces) * self.batch_size
            bounds = np.append(bounds[:-1].repeat(pieces) + within, bounds[-1])
        if not (left := (len(bounds) - 1) % self.world_size):
            return bounds
        if self._drops:
            return bounds[:-left]
        lacking = self.world_size - left
        cuts = np.setdiff1d(np.arange(bounds[-left - 1], bounds[-1]), bounds)
        if len(cuts) >= lacking:
            cuts = cuts[np.arange(1, lacking + 1) * len(cuts) // (lacking + 1)]
        else:  # The last step has too few rows, so it takes some from the steps before.
            cuts = np.setdiff1d(np.arange(position, bounds[-1]), bounds)[-lacking:]
        # With no batch left to divide, ranks get the epoch's first rows again, or no rows.
        beyond = np.arange(1, lacking - len(cuts) + 1) * (self.uneven == "pad")
        return np.append(np.sort(np.append(bounds, cuts)), bounds[-1] + beyond)

    def steps_left(self, position: int) -> int:
        if position:
            return (len(self._bounds(position)) - 1) // self.world_size
        full, rest = divmod(len(self.order.sizes(self.batch_size)), self.world_size)
        return full + bool(rest and not self._drops)

    def _shares(self, position: int) -> Iterator[tuple[int, int, int]]:
        bounds, ranks = self._bounds(position), self.world_size
        firsts, counts = bounds[self.rank : -1 : ranks], np.diff(bounds)[self.rank :: ranks]
        return zip(firsts.tolist(), counts.tolist(), bounds[ranks::ranks].tolist(), strict=True)

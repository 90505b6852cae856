"""The order in which each slot of a batch follows one recording.

A lane is one slot of one rank. Whole recordings are shared out so that the lanes are about equally
long. Lanes are numbered from the longest, across the ranks and then along the batch, so those that
end first are a batch's last slots and no slot ever moves.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.batch import read_batch
from chunkwell.read.ranked import Ranked
from chunkwell.read.tables import Table
from chunkwell.schema import known_columns, traits_of
from chunkwell.stream.order import Leg, Order, RowsAt, Sampler
from chunkwell.stream.sharding import ROWS_PER_LOOKUP, Sharding, Step
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.base import Array
from chunkwell_encoders.scrambling import scramble


@dataclass(frozen=True, eq=False)
class Sequential(Sampler):
    """A sampler for stateful networks: each slot of a batch follows one recording, in time order.

    `batch["is_first"]` is true where a slot starts a recording, so that its state must be reset.
    Each row comes once in an epoch. Near the end the last slots run out and batches get shorter,
    unless `drop_last=True` ends the epoch there. The stream's `shuffle=True` shuffles whole
    recordings.

    Args:
        column: the column whose value tells recordings apart. Each recording's rows then come in
            the dataset's order. By default the rows must be those of `Dataset.windows` or
            `Dataset.steps`, and follow the recording or episode that they were cut from.

    Raises:
        UsageError: when the stream is made, no column is given for rows that need one.
    """

    column: str | None = None

    def _order(self, table: Table) -> Order:
        if self.column is not None:
            return Sequences(f"sequential by {self.column}", *_grouped(_keys(table, self.column)))
        routes = table.route(np.arange(table.length))
        cuts = [[one for one in r.layers if not isinstance(one[0], Ranked)] for r in routes]
        if not all(layers and "source_row" in layers[-1][0].added for layers in cuts):
            raise UsageError(
                "Sequential follows the rows of ds.windows(...) or ds.steps(...); for other rows, "
                'name the column that tells recordings apart, as in Sequential("source_row")'
            )
        tables, sources, starts = np.empty((3, table.length), np.int64)
        for number, route in enumerate(routes):
            (layer, rows), places = cuts[number][-1], route.places
            where = slice(None) if places is None else places
            tables[where], sources[where] = number, layer.sources(rows)
            starts[where] = route.windows[-1][0].times(rows)[0] if layer.cuts_time else rows
        return Sequences("sequential", *_grouped(sources, tables, within=starts))


def _keys(table: Table, name: str) -> Array:
    kind = table.schema[known_columns(name, table.schema)[0]]
    traits = traits_of(kind)
    if kind.nullable or not (traits.codec.fixed_shape == () or traits.export == "text"):
        raise UsageError(f"Sequential needs one number or text per row, but {name!r} is {kind!r}")
    values = read_batch(table, np.arange(table.length), [name])[name]
    if type(values) is not list:
        return np.unique(values, return_inverse=True)[1]
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(text, len(numbers)) for text in values], np.int64)


def _grouped(*keys: Array, within: Array | None = None) -> tuple[Array, Array]:
    """Groups rows by their keys. Returns the rows in group order, and the size of each group."""
    rows = np.lexsort(keys if within is None else (within, *keys))
    starts = np.flatnonzero(np.any([np.diff(key[rows], prepend=-1) for key in keys], axis=0))
    return rows, np.diff(starts, append=len(rows))


class Sequences(Order):
    uses_legs = follows_recordings = True
    shuffles = False

    def __init__(self, name: str, rows: Array, sizes: Array) -> None:
        self.name, self.length, self.rows, self.sizes = name, len(rows), rows, sizes
        self._lanes: dict[int, tuple[Array, Array]] = {}

    def shuffled(self) -> "Sequences":
        other = Sequences(f"{self.name}, shuffled", self.rows, self.sizes)
        other.shuffles = True
        return other

    def sharding(
        self, settings: Sequence[Any], seed: int, epoch: int, legs: Sequence[Leg]
    ) -> Sharding:
        return SlotSharding(*settings, order=self)  # type: ignore[misc]

    def lanes(self, count: int) -> tuple[Array, Array]:
        """Shares the recordings among `count` lanes, giving the longest to the emptiest lane first.

        Returns each recording's lane, and each lane's number of rows.
        """
        if count not in self._lanes:
            loads, lane_of = [(0, lane) for lane in range(count)], np.empty_like(self.sizes)
            for recording in np.argsort(-self.sizes, kind="stable").tolist():
                load, lane_of[recording] = loads[0]
                heapq.heapreplace(loads, (load + self.sizes.item(recording), loads[0][1]))
            totals = np.bincount(lane_of, self.sizes, count).astype(np.int64)
            by_length = np.argsort(-totals, kind="stable")
            self._lanes[count] = by_length.argsort()[lane_of], totals[by_length]
        return self._lanes[count]

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        first, last = legs[0], legs[-1]
        if first[1:3] != last[1:3]:
            raise UsageError(
                f"the state was saved with batches of {first.batch_size} on {first.world_size} "
                "ranks, and Sequential can go on mid-epoch only with the same slots; pass those, "
                "or start the next epoch with set_epoch()"
            )
        key = derive_key("sequences", seed, epoch) if self.shuffles else None
        return _SlotsEpoch(self, last.batch_size, last.world_size, key)


class _SlotsEpoch:
    """Maps positions to rows. Every step has a position for every lane, even one that has ended."""

    def __init__(self, order: Sequences, batch_size: int, ranks: int, key: int | None) -> None:
        self._batch_size, self._ranks, self._rows = batch_size, ranks, order.rows
        (lane_of, self._totals), sizes = order.lanes(batch_size * ranks), order.sizes
        recordings = turns = np.arange(len(sizes))
        if key is not None:
            # Only equally long recordings change lanes, so that all epochs have as many steps.
            traded = np.lexsort((scramble(derive_key(key, "lanes"), recordings), sizes))
            lane_of = lane_of[np.argsort(sizes, kind="stable")][traded.argsort()]
            turns = scramble(key, recordings)
        in_turn = np.lexsort((turns, lane_of))
        self._first_rows = (sizes.cumsum() - sizes)[in_turn]
        self._starts = sizes[in_turn].cumsum() - sizes[in_turn]
        self._lane_starts = self._totals.cumsum() - self._totals

    def __call__(self, positions: Array) -> Array:
        return self.rows_and_anchors(positions)[0]

    def rows_and_anchors(self, positions: Array) -> tuple[Array, Array]:
        """Returns each position's row, and the position at which that row's recording began."""
        lane_count = len(self._totals)
        steps, places = np.divmod(positions, lane_count)
        ranks, slots = np.divmod(places, self._batch_size)
        lanes = slots * self._ranks + ranks
        # A lane that has ended is padded with the rows of the longest lane, from its start.
        beyond = steps - self._totals[lanes]
        at = np.where(beyond < 0, self._lane_starts[lanes] + steps, beyond)
        recordings = self._starts.searchsorted(at, "right") - 1
        offsets = at - self._starts[recordings]
        return self._rows[self._first_rows[recordings] + offsets], positions - offsets * lane_count


@dataclass(frozen=True)
class SlotSharding(Sharding):
    """Sharding by lanes. A position counts the rows delivered on all ranks, without padding."""

    order: Sequences

    def _totals(self) -> Array:
        """Returns each lane's number of rows, by slot and rank."""
        return self.order.lanes(self.batch_size * self.world_size)[1].reshape(self.batch_size, -1)

    def _limits(self) -> Array:
        """Returns the number of steps that each lane takes part in, by slot and rank."""
        totals = self._totals()
        if self.drop_last:
            return np.full_like(totals, totals.min())
        if self.uneven == "exact":
            return totals
        return np.broadcast_to(
            totals[:, :1] if self.uneven == "pad" else totals[:, -1:], totals.shape
        )

    def _step_at(self, position: int) -> int:
        return bisect_left(range(self._limits().max()), position, key=self.position_after)

    def steps_left(self, position: int) -> int:
        if self.length and not self._limits().max():
            raise UsageError(
                f"{len(self.order.sizes)} recordings cannot fill batches of {self.batch_size} on "
                f'{self.world_size} ranks, so drop_last= or uneven="drop" would leave out every row'
            )
        return int(self._limits().max()) - self._step_at(position)

    def position_after(self, steps: int) -> int:
        return int(np.minimum(self._totals(), self._limits()).clip(max=steps).sum())

    def rows_of_rank(self) -> int:
        return int(self._limits()[:, self.rank].sum())

    def steps(self, rows_at: Any, epoch: int, position: int) -> Iterator[Step]:
        limits, lane_count = self._limits(), self.batch_size * self.world_size
        real = np.sort(np.minimum(self._totals(), limits), axis=None)
        first, at_once = self._step_at(position), max(ROWS_PER_LOOKUP // self.batch_size, 1)
        position = self.position_after(first)
        for start in range(first, limits.max(), at_once):
            steps = np.arange(start, min(start + at_once, limits.max()))
            firsts = steps * lane_count + self.rank * self.batch_size
            rows, anchors = rows_at.rows_and_anchors(firsts[:, None] + np.arange(self.batch_size))
            counts = (limits[:, self.rank] > steps[:, None]).sum(1).tolist()
            delivered = (lane_count - real.searchsorted(steps, "right")).tolist()
            for at, count in enumerate(counts):
                position += delivered[at]
                own = rows[at, :count]
                yield Step(epoch, firsts.item(at), own, position, anchors=anchors[at, :count])

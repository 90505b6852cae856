"""Samplers: orders other than the plain shuffle."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.batch import read_batch, read_lengths
from chunkwell.read.derived import Joined
from chunkwell.read.indices import row_array
from chunkwell.read.tables import Table
from chunkwell.schema import known_columns, traits_of
from chunkwell.stream.budgeted import Budgeted
from chunkwell.stream.order import FullShuffle, Leg, Order, RowsAt, Sampler
from chunkwell.stream.turns import Turns
from chunkwell.util.arguments import whole_number
from chunkwell.util.permutation import (
    Permutation,
    Permutations,
    dealt,
    derive_key,
    shuffled,
    uniform,
)
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.scrambling import scramble

_PHASES = 1 << 16
"""The rounding of quotas repeats after this many epochs, so that a sum of quotas is quick."""


def _epoch_length(num_samples: int | None, table: Table) -> int:
    if not table.length:
        raise UsageError("there are no rows to sample from")
    return table.length if num_samples is None else whole_number("num_samples", num_samples, 1)


def _weights(given: Any, count: int, of: str) -> Array:
    try:
        weights = np.array(np.asarray(given), np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"weights must be numbers: {error}") from None
    if weights.shape != (count,):
        raise UsageError(f"expected a weight for each of {count} {of}, found shape {weights.shape}")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UsageError("weights must be finite, none negative and not all zero")
    scaled: Array = weights / weights.max()
    return scaled


@dataclass(frozen=True, eq=False)
class WithReplacement(Sampler):
    """A sampler that draws each row independently, so a row may come several times or never.

    Args:
        weights: a weight for each row, in proportion to which it is drawn. By default all are
            equal.
        num_samples: the number of rows in an epoch, over all ranks. By default the dataset's
            length.

    Raises:
        UsageError: when the stream is made, the weights do not fit the rows or one is negative.
    """

    weights: Any = None
    num_samples: int | None = None

    @property
    def _fits_any_version(self) -> bool:
        return self.weights is None

    def _order(self, table: Table) -> Order:
        length = _epoch_length(self.num_samples, table)
        weights = None if self.weights is None else _weights(self.weights, table.length, "rows")
        return _Draws(length, table.length, weights)


class _Draws(Order):
    def __init__(self, length: int, rows: int, weights: Array | None) -> None:
        self.length, self._rows = length, rows
        self._totals = None if weights is None else weights.cumsum()
        self.name = "with replacement"
        if weights is not None:
            self.name += f", weights {checksum(weights.data):016x}"

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        key, totals = derive_key("draws", seed, epoch), self._totals
        if totals is None:
            return lambda at: (scramble(key, at) % np.uint64(self._rows)).astype(np.int64)
        return lambda at: totals.searchsorted(uniform(key, at) * totals[-1], "right")


@dataclass(frozen=True, eq=False)
class Balanced(Sampler):
    """A sampler that gives each class an exact share of the epoch, whatever its number of rows.

    A row is repeated only once the rest of its class has been used, in this epoch or earlier ones.

    Args:
        column: a `Label` column, or a column of scalar integers. It is read whole, once.
        distribution: a weight for each class, as a list or as a dict by name or number. By default
            all the classes that have rows are equal.
        num_samples: the number of rows in an epoch, over all ranks. By default the dataset's
            length.

    Raises:
        UsageError: when the stream is made, the column does not hold one class in each row, or a
            class has a weight but no rows.

    Example:
        >>> sampler = cw.samplers.Balanced("label", {"cat": 3, "dog": 1}, num_samples=8)
        >>> (batch,) = ds.stream(8, sampler=sampler)
        >>> np.bincount(batch["label"]).tolist()
        [6, 2]
    """

    column: str
    distribution: Mapping[Any, float] | Sequence[float] | Array | None = None
    num_samples: int | None = None

    def _order(self, table: Table) -> Order:
        length = _epoch_length(self.num_samples, table)
        kind = table.schema[known_columns(self.column, table.schema)[0]]
        traits = traits_of(kind)
        is_integer = traits.dtype is not None and np.dtype(traits.dtype).kind in "biu"
        is_class = is_integer or traits.class_names is not None
        if kind.nullable or traits.codec.fixed_shape != () or not is_class:
            raise UsageError(f"Balanced needs one class per row, but {self.column!r} is {kind!r}")
        labels = read_batch(table, np.arange(table.length), [self.column])[self.column]
        members = np.argsort(labels, kind="stable")
        classes, sizes = np.unique(labels, return_counts=True)
        names = traits.class_names or []
        return _Quotas("balanced " + self.column, length, sizes, self._of(classes, names), members)

    def _of(self, classes: Array, names: Sequence[str]) -> Array:
        """Returns the weight of each class that has rows."""
        given, present = self.distribution, classes.tolist()
        if given is None:
            return np.ones(len(present))
        if not isinstance(given, Mapping):
            given = dict(enumerate(_weights(given, len(names) or int(present[-1]) + 1, "classes")))
        indices = {name: index for index, name in enumerate(names)}
        weights = dict.fromkeys(present, 0.0)
        for name, weight in given.items():
            if indices.get(name, name) in weights:
                weights[indices.get(name, name)] = weight
            elif weight:
                raise UsageError(f"class {name!r} has a weight, but no rows in {self.column!r}")
        return _weights(list(weights.values()), len(present), "classes")


@dataclass(frozen=True, eq=False)
class Mix(Sampler):
    """A sampler that gives each part of a `concat` an exact share of the epoch, whatever its size.

    A row is repeated only once the rest of its part has been used, in this epoch or earlier ones.

    Args:
        weights: a weight for each of the datasets that were joined.
        num_samples: the number of rows in an epoch, over all ranks. By default the dataset's
            length.

    Raises:
        UsageError: when the stream is made, its dataset is not a `concat`, or the weights do not
            fit its parts.
    """

    weights: Sequence[float] | Array
    num_samples: int | None = None

    def _order(self, table: Table) -> Order:
        if not isinstance(table, Joined):
            raise UsageError(
                "Mix weighs the parts of cw.concat([...]); select or pack before joining"
            )
        sizes = np.array(table.given_lengths)
        weights = _weights(self.weights, len(sizes), "datasets")
        if weights[sizes == 0].any():
            raise UsageError("a dataset of the mix has a weight, but no rows")
        return _Quotas("mix", _epoch_length(self.num_samples, table), sizes, weights, None)


class _Quotas(Order):
    """Gives each group of rows its share of every epoch.

    A group deals its rows as from a deck, which is shuffled again only when it is empty, and
    carries on from one epoch to the next.
    """

    _left_out = 0

    def __init__(
        self, name: str, length: int, sizes: Array, weights: Array, members: Array | None
    ) -> None:
        self.name, self.length = f"{name}, weights {checksum(weights.data):016x}", length
        self._sizes, self._members = sizes, members
        self._firsts = sizes.cumsum() - sizes
        self._shares = weights / weights.sum()

    def leave_out(self, count: int) -> None:
        self._left_out = count % self.length

    def _drawn(self, length: int, seed: int, first: int, count: int) -> Array:
        """Returns how many rows each group gives in `count` epochs of `length`, from `first`.

        Each epoch's quota is the group's share rounded up or down, without bias: an epoch's phase
        decides whether each boundary between two groups is rounded up.
        """
        fractions, ends = np.modf(np.minimum(self._shares.cumsum() * length, length))
        last = np.flatnonzero(self._shares)[-1]
        fractions[last:], ends[last:] = 0, length
        phases = np.sort(uniform(derive_key("phase", seed), np.arange(first, first + count)))
        rounded_up = count - phases.searchsorted(1 - fractions)
        drawn: Array = np.diff(count * ends.astype(np.int64) + rounded_up, prepend=0)
        return drawn

    def _rows(self, groups: Array, places: Array) -> Array:
        rows: Array = self._firsts[groups] + places
        return rows if self._members is None else self._members[rows]

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        # No row is dealt to a position that is left out. The digest keeps that number for a resume.
        self.digest = str(self._left_out)
        return self._dealing(self.length - self._left_out, seed, epoch)

    def _dealing(self, length: int, seed: int, epoch: int) -> RowsAt:
        periods, within = divmod(epoch, _PHASES)
        before = self._drawn(length, seed, 0, within)
        if periods:
            before += periods * self._drawn(length, seed, 0, _PHASES)
        turns = Turns(derive_key("turns", seed, epoch), self._drawn(length, seed, within, 1))
        key = derive_key("decks", seed)

        def rows_at(positions: Array) -> Array:
            groups, draws = turns(positions % length)
            return self._rows(groups, dealt(key, groups, before[groups] + draws, self._sizes))

        return rows_at

    def rest_of_epoch(self, seed: int, epoch: int, legs: Sequence[Leg], digest: str) -> RowsAt:
        if digest.isdecimal():
            return self._dealing(max(self.length - int(digest), 1), seed, epoch)
        # States of releases 0.1 and 0.2 have no digest. Their decks began afresh in each epoch.
        ends = (quotas := self._drawn(self.length, seed, epoch, 1)).cumsum()
        starts = ends - quotas
        slots = Permutation(derive_key("slots", seed, epoch), self.length)
        decks = Permutations(partial(derive_key, "group", seed, epoch), self._sizes)

        def rows_at(positions: Array) -> Array:
            groups = ends.searchsorted(slot := slots(positions), "right")
            return self._rows(groups, decks(groups, (slot - starts[groups]) % self._sizes[groups]))

        return rows_at


@dataclass(frozen=True, eq=False)
class Bucketed(Sampler):
    """A sampler that shuffles the rows into batches of similar length, to waste less on padding.

    Each row comes once in an epoch.

    Args:
        column: the column whose lengths count: the size of a sample's first axis, or the bytes of
            text, JSON and bytes. Lengths are known without decoding, except for windows in time.
        pool: the number of batches whose rows are sorted together. More gives closer lengths and a
            less random order. By default 64.
        max_elements: a budget for each batch's rows times its longest length. A batch then has as
            many rows as fit, up to the stream's `batch_size`. Every epoch has equally many batches.
            By default every batch has `batch_size` rows.

    Raises:
        UsageError: when the stream is made, a row is longer than `max_elements`.
        KeyError: when the stream is made, there is no such column.
    """

    column: str
    pool: int = 64
    _: KW_ONLY
    max_elements: int | None = None

    def _order(self, table: Table) -> Order:
        known_columns(self.column, table.schema)
        pool = whole_number("pool", self.pool, 1)
        if self.max_elements is None:
            return _Buckets(table, self.column, pool)
        budget = min(whole_number("max_elements", self.max_elements, 1), 1 << 62)
        return Budgeted(table, self.column, pool, budget)


class _Buckets(Order):
    uses_legs = True

    def __init__(self, table: Table, column: str, pool: int) -> None:
        self.name, self.length = f"bucketed {column}, pool {pool}", table.length
        self._table, self._column, self._pool = table, column, pool

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        shuffle = FullShuffle(self.length).epoch(seed, epoch, legs)
        batch = legs[0].batch_size * legs[0].world_size
        size = batch * self._pool

        @lru_cache(2)
        def pool(number: int) -> Array:
            rows = shuffle(np.arange(number * size, min((number + 1) * size, self.length)))
            # A last, short batch is left unsorted, or `drop_last` would always drop the longest.
            full = rows[: len(rows) - len(rows) % batch]
            by_length = np.argsort(read_lengths(self._table, full, self._column), kind="stable")
            turns = shuffled(derive_key("pool", seed, epoch, number), len(full) // batch)
            full[:] = full[by_length].reshape(-1, batch)[turns].reshape(-1)
            return rows

        def rows_at(positions: Array) -> Array:
            numbers, rows = np.divmod(positions, size)
            for number in np.unique(numbers).tolist():
                rows[numbers == number] = pool(number)[rows[numbers == number]]
            return rows

        return rows_at


class UsersOrder(Order):
    """Any sized iterable of row numbers, such as a torch sampler. Each epoch is held in memory."""

    def __init__(self, sampler: Any, table: Table) -> None:
        if not (isinstance(sampler, Iterable) and isinstance(sampler, Sized)):
            raise UsageError(f"a sampler is an iterable of rows with a length, found {sampler!r}")
        self.sampler, self._rows = sampler, table.length
        self.name, self.length = "own sampler", len(sampler)
        self._own_seed = getattr(getattr(sampler, "generator", None), "initial_seed", int)()

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        key = derive_key("own sampler", seed, epoch)
        generator = getattr(self.sampler, "generator", None)
        if generator is not None and hasattr(generator, "manual_seed"):
            # Seeded for each epoch, so that a resumed epoch draws the same rows.
            generator.manual_seed(derive_key(key, self._own_seed))
        with _torch_seeded(key):
            rows = row_array(self.sampler, self._rows)
        if len(rows) != self.length:
            raise UsageError(f"the sampler gave {len(rows)} rows, but its len() was {self.length}")
        self.digest = f"{checksum(rows.data):016x}"
        return rows.__getitem__

    def describe(self, seed: int) -> str:
        return f"{self.name!r} with digest {self.digest}"


@contextmanager
def _torch_seeded(key: int) -> Iterator[None]:
    """torch's samplers draw from its global generator, which differs between ranks and runs."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(key)
        yield

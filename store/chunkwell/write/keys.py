"""Finds the rows of a dataset that have given keys."""

from collections.abc import Mapping, Sequence

import numpy as np

from chunkwell.read.chunks import OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import cuts_of, fetch_run
from chunkwell.schema import Column, traits_of
from chunkwell.write.edits import Updates
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.limits import MAX_CHUNK_ROWS


def _is_own_digest(kinds: Sequence[Column]) -> bool:
    size = traits_of(kinds[0]).codec.plain_size
    return len(kinds) == 1 and size in (4, 8) and not kinds[0].nullable


def key_digests(columns: Sequence[Samples], kinds: Sequence[Column]) -> Array:
    """Returns a number for each row, which is equal for equal keys."""
    if _is_own_digest(kinds):
        return columns[0].elements(f"i{traits_of(kinds[0]).codec.plain_size}")
    hashes: Array = np.bitwise_xor.reduce([one.digests(seed) for seed, one in enumerate(columns)])
    return hashes


class Keys:
    """The keys of a frame's rows. They are looked up by digest, and a match is then compared."""

    def __init__(self, columns: Sequence[Samples], kinds: Sequence[Column]) -> None:
        self._columns, self._kinds = columns, kinds
        self._digests = key_digests(columns, kinds)
        self._order = _order_of(self._digests)
        self._sorted = self._digests[self._order]

    def first_repeat(self) -> tuple[int, int] | None:
        """Returns the first two rows that have one key, or None if no key repeats."""
        if not len(repeated := self._sorted[1:][self._sorted[1:] == self._sorted[:-1]]):
            return None
        digest = self._digests[np.isin(self._digests, repeated).argmax()]
        first, second = np.flatnonzero(self._digests == digest)[:2].tolist()
        return first, second

    def first_among(self, digests: set[int]) -> int:
        """Returns the first row whose key has one of these digests, or -1."""
        return next((at for at, one in enumerate(self._digests.tolist()) if one in digests), -1)

    def find(
        self, columns: Sequence[OpenColumn], updates: Mapping[str, Updates]
    ) -> tuple[Array, Array]:
        """Scans a dataset's key columns, with any pending `updates` applied.

        Returns the matching stored rows, including deleted ones, and the frame's row for each.
        """
        total, found = columns[0].stored.table.rows, [np.zeros((2, 0), np.int64)]
        for first in range(0, total if len(self._sorted) else 0, MAX_CHUNK_ROWS):
            rows = np.arange(first, min(first + MAX_CHUNK_ROWS, total))
            plans = [plan_stored(column, rows) for column in columns]
            for start, stop in cuts_of(*plans):
                runs = [fetch_run(plan.cut(start, stop)) for plan in plans]
                for at, column in enumerate(columns):
                    if pending := updates.get(column.stored.id):
                        runs[at] = runs[at].replaced(*pending.within(first + start, first + stop))
                hits, places = self._matches(runs)
                found.append(np.stack([hits + first + start, places]))
        stored, places = np.concatenate(found, 1)
        return stored, places

    def _matches(self, runs: Sequence[Samples]) -> tuple[Array, Array]:
        """Returns the places in `runs` that have one of the keys, and the frame's row for each."""
        digests = key_digests(runs, self._kinds)
        order = _order_of(digests)  # Searches in order stay within the processor's cache.
        ordered = digests[order]
        own = np.minimum(self._sorted.searchsorted(ordered), len(self._sorted) - 1)
        is_match = self._sorted[own] == ordered
        hits, places = order[is_match], self._order[own[is_match]]
        pairs = zip(runs, self._columns, strict=True)
        for found, given in () if _is_own_digest(self._kinds) else pairs:
            is_equal = ~found.take(hits).differ(given.take(places))
            hits, places = hits[is_equal], places[is_equal]
        by_row = _order_of(hits)
        return hits[by_row], places[by_row]


def _order_of(numbers: Array) -> Array:
    return np.arange(len(numbers)) if (numbers[1:] >= numbers[:-1]).all() else numbers.argsort()

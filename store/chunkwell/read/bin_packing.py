"""Places whole documents in rows of one length, so as to leave little padding.

It works on how many documents there are of each size, so its Python runs once for each pattern of
sizes, however many rows have that pattern. Saved stream states depend on its exact result.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from chunkwell_encoders.base import Array

_AT_ONCE = 1 << 16
_GOOD_ENOUGH = 0.002  # The share of padding below which no other rule is tried.
_PAIRS_TRIED = 2048
_LOW_BITS = (1 << 32) - 1
Pattern = tuple[Counter[int], int]
"""How many documents of each size a row has, and how many such rows there are."""
PairRule = Callable[[Array], int]
"""Picks among pairs of sizes, given how many ways there are to draw each. The evenest is first."""


def _commonest(ways: Array) -> int:
    return int(ways.argmax())


def _evenest(ways: Array) -> int:
    return int((ways > 0).argmax())


def place_whole(sizes: Array, length: int) -> tuple[Array, Array]:
    """Returns the documents in the order of their rows, and where each row starts, then their end.

    Rows come in the order of their first documents, and a row's documents in their own order.
    `sizes` are from 1 to `length`. It works in place, so that it needs 16 more bytes a document.
    """
    counts = np.zeros(int(sizes.max(initial=0)) + 1, np.int64)
    keys = np.arange(len(sizes))
    for some in slices(len(sizes)):
        np.add.at(counts, sizes[some], 1)
        keys[some] |= sizes[some].astype(np.int64) << 32
    keys.sort()
    # Each document's size is now replaced by the first document of its row.
    unplaced, patterns = (counts.cumsum() - counts), _best_patterns(counts, length)
    for pattern, row_count in patterns:
        for some in slices(row_count, max(_AT_ONCE // pattern.total(), 1)):
            rows, blocks = some.stop - some.start, []
            for size, copies in pattern.items():
                blocks.append(keys[unplaced[size] :][: rows * copies].reshape(rows, copies))
                unplaced[size] += rows * copies
            firsts = np.min([block[:, :1] & _LOW_BITS for block in blocks], 0) << 32
            for block in blocks:
                block &= _LOW_BITS
                block |= firsts
    keys.sort()
    starts, found = np.full(sum(count for _, count in patterns) + 1, len(keys), np.int32), 0
    for some in slices(len(keys)):
        own = some.start + np.flatnonzero(keys[some] >> 32 == keys[some] & _LOW_BITS)
        starts[found : (found := found + len(own))] = own
    return keys.astype(np.int32), starts


def slices(count: int, step: int = _AT_ONCE) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def _best_patterns(counts: Array, length: int) -> list[Pattern]:
    """Taking the largest that fits is best if sizes vary widely. If not, rows need a last pair."""
    total, best, fewest = int(counts @ np.arange(len(counts))), list[Pattern](), np.inf
    for rule in None, _commonest, _evenest:
        patterns = list(_Stock(counts).patterns(length, rule))
        if (rows := sum(count for _, count in patterns)) < fewest:
            best, fewest = patterns, rows
        if total > (fewest * (1 - _GOOD_ENOUGH) - 1) * length:
            break
    return best


class _Stock:
    """The documents that are not yet placed, by size."""

    def __init__(self, counts: Array) -> None:
        self._counts = counts.copy()
        self._sizes: list[int] = np.flatnonzero(counts).tolist()

    def patterns(self, length: int, rule: PairRule | None) -> Iterator[Pattern]:
        """Fills a row, beginning with the largest document, and repeats it as often as it can."""
        counts, sizes = self._counts, self._sizes
        while sizes:
            pattern, room, chosen = Counter[int](), length, [(sizes[-1], 1)]
            while chosen:
                for size, copies in chosen:
                    self._take(size, copies)
                    pattern[size] += copies
                    room -= size * copies
                chosen = self._next(room, rule)
            more = min(counts.item(size) // copies for size, copies in pattern.items())
            for size, copies in pattern.items() if more else ():
                self._take(size, copies * more)
            yield pattern, more + 1

    def _take(self, size: int, copies: int) -> None:
        self._counts[size] -= copies
        if not self._counts[size]:
            del self._sizes[bisect_right(self._sizes, size) - 1]

    def _largest(self, room: int) -> int:
        """Returns the largest size that fits, or 0."""
        at = bisect_right(self._sizes, room)
        return at and self._sizes[at - 1]

    def _next(self, room: int, rule: PairRule | None) -> list[tuple[int, int]]:
        """Returns the sizes to add to a row, with their copies."""
        counts = self._counts
        if not (largest := self._largest(room)):
            return []
        if rule is None or largest == room:
            return [(largest, min(room // largest, counts.item(largest)))]
        larger = np.arange(half := -(-room // 2), min(largest + 1, half + _PAIRS_TRIED))
        ways = counts[larger] * (counts[room - larger] - (2 * larger == room))
        if ways.any():
            size = larger.item(rule(ways))
            return [(size, 1), (room - size, 1)]
        spare = room - 2 * self._sizes[0]  # What can be used, and still leave room for a pair.
        size = self._largest(spare) or self._largest(room - self._sizes[0]) or largest
        return [(size, max(min(spare // size - 1, counts.item(size)), 1))]

"""Running summaries of numbers, in bounded memory.

Numbers come as the lines of an array, and each *place* in a line has its own figures.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell.analysis.numbers import widened
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import imported

_NUMBERS_AT_ONCE = 1 << 21
_LEAST_KEPT, _KEPT_A_PLACE, _MOST_KEPT = 1 << 20, 1 << 13, 1 << 23
_MOST_CHANNELS = 4
_RISK = 1e-3
"""The chance that a quantile is further off than is stated."""


class Figures(NamedTuple):
    """A finished summary. Each array has an entry or a line for each place."""

    counts: Array
    nans: Array
    mean: Array
    std: Array
    least: Array
    most: Array
    values: Array
    """Sorted values, with any NaN last, whose quantiles stand for those of all."""
    weights: Array | None
    """How often each of the `values` occurs. None if all count alike."""
    rank_error: float

    def of_place(self, place: int) -> "Figures":
        own: list[Any] = [None if one is None else one[place : place + 1] for one in self[:-1]]
        return Figures._make([*own, self.rank_error])

    def quantiles(self, shares: Array) -> Array:
        """Returns an array of (places, shares), interpolated linearly."""
        ends = None if self.weights is None else self.weights.cumsum(1)
        counts = (self.values == self.values).sum(1) if ends is None else ends[:, -1]
        ranks = shares * (counts[:, None] - 1).clip(0)
        sides = []
        for rank in np.floor(ranks).astype(np.int64), np.ceil(ranks).astype(np.int64):
            if ends is not None:
                rank = np.stack(
                    [a.searchsorted(b, "right") for a, b in zip(ends, rank, strict=True)]
                )
            sides.append(np.take_along_axis(self.values, rank, 1).astype(np.float64))
        (below, above), part = sides, ranks % 1
        with np.errstate(all="ignore"):
            found = np.where(below == above, below, below * (1 - part) + above * part)
        least, most = self.least[:, None], self.most[:, None]
        found = np.where(counts[:, None] > 0, found, np.where(shares < 0.5, least, most))
        return np.where(shares == 0, least, np.where(shares == 1, most, found))

    def histogram(self, bins: int) -> Array:
        """Returns the relative counts of the finite values, in up to `bins` equal ranges."""
        is_finite = np.isfinite(self.values) & (True if self.weights is None else self.weights > 0)
        values = self.values[is_finite] / 2  # Halved, so that the range cannot overflow.
        if not len(values) or (span := float(values.max()) - float(least := values.min())) == 0:
            return np.array([len(values)])
        if self.values.dtype.kind in "iu":  # A range holds a whole number of integers.
            width = math.ceil((2 * span + 1) / bins) / 2
        else:
            width = span / bins
        places = (
            ((values.astype(np.float64) - least) / (width or span))
            .astype(np.int64)
            .clip(0, bins - 1)
        )
        return np.bincount(places, None if self.weights is None else self.weights[is_finite])


class ByteTally:
    """Counts each value of a few channels of one byte, so all its figures are exact."""

    def __init__(self, dtype: np.dtype[Any], places: int) -> None:
        self._values = np.arange(256, dtype=np.uint8).view(
            np.int8 if dtype.kind == "i" else np.uint8
        )
        self._counts = np.zeros((places, 256), np.int64)

    def add(self, lines: Array, key: Any) -> None:
        pillow = imported("PIL.Image")  # It counts in half the time of NumPy, and without the GIL.
        for start in range(0, len(lines), _NUMBERS_AT_ONCE):
            for place, own in enumerate(lines[start : start + _NUMBERS_AT_ONCE].view(np.uint8).T):
                self._counts[place] += pillow.fromarray(np.ascontiguousarray(own)[None]).histogram()

    def merge(self, other: Any) -> None:
        self._counts += other._counts

    def keep_places(self, places: Sequence[int]) -> None:
        self._counts = self._counts[places]

    def figures(self) -> Figures:
        order = self._values.argsort()
        values, weights = self._values[order], self._counts[:, order]
        counts, occurs = weights.sum(1), weights > 0
        mean = (weights * values).sum(1) / counts
        std = np.sqrt((weights * (values - mean[:, None]) ** 2).sum(1) / counts)
        least, most = values[occurs.argmax(1)], values[255 - occurs[:, ::-1].argmax(1)]
        every = np.broadcast_to(values, weights.shape)
        return Figures(counts, 0 * counts, mean, std, least, most, every, weights, 0.0)


class _Moments(NamedTuple):
    counts: Array
    nans: Array
    sums: Array
    squares: Array
    """The sum of the squared distances from the mean."""
    least: Array
    most: Array

    @classmethod
    def of(cls, ordered: Array) -> "_Moments":
        """Takes a sorted line for each place."""
        wide, nans = ordered.astype(np.float64), np.zeros(len(ordered), np.int64)
        is_nan = np.isnan(wide) if np.isnan(wide[:, -1]).any() else None
        if is_nan is not None:
            nans, wide[is_nan] = is_nan.sum(1), 0
        counts, sums = ordered.shape[1] - nans, wide.sum(1)
        wide -= (sums / counts.clip(1))[:, None]
        if is_nan is not None:
            wide[is_nan] = 0
        most = ordered[np.arange(len(ordered)), counts - 1]
        return cls(
            counts, nans, sums, np.einsum("ij,ij->i", wide, wide), ordered[:, 0].copy(), most
        )

    def joined(self, other: "_Moments") -> "_Moments":
        counts = self.counts + other.counts
        apart = self.sums / self.counts.clip(1) - other.sums / other.counts.clip(1)
        between = apart * (self.counts / counts.clip(1) * other.counts) * apart
        return _Moments(
            counts,
            self.nans + other.nans,
            self.sums + other.sums,
            self.squares + other.squares + between,
            np.fmin(self.least, other.least),
            np.fmax(self.most, other.most),
        )


class SortedTally:
    """Keeps every value until it has too many, and from then on one in `stride` of each block.

    Each block is sorted, and thinned from a random offset. Its count of the values below any number
    is then right on average and off by less than the stride, so Hoeffding's bound applies.
    """

    def __init__(self, places: int) -> None:
        self._moments: _Moments | None = None
        self._capacity = min(max(_LEAST_KEPT // places, _KEPT_A_PLACE), _MOST_KEPT // places)
        self._kept: list[tuple[Array, int]] = []
        """What is left of each block, and the random number that gives its further offsets."""
        self._stride, self._blocks, self._length = 1, 0, 0

    def add(self, lines: Array, key: Any) -> None:
        """`key` must differ from those of other calls on the tallies that will be merged."""
        step = max(_NUMBERS_AT_ONCE // lines.shape[1], 1)
        for start in range(0, len(lines), step):
            ordered = widened(lines[start : start + step]).T.copy()
            ordered.sort(kind="stable" if ordered.itemsize < 4 else None)  # Stable is by radix.
            with np.errstate(all="ignore"):
                moments = _Moments.of(ordered)
                if (most := moments.counts.max()) < ordered.shape[1]:  # NaN need take no room.
                    ordered = ordered[:, :most].copy()
                kept = [(ordered, derive_key(str(key), start))] if most else []
                self._take(moments, kept, 1, len(kept))

    def merge(self, other: Any) -> None:
        with np.errstate(all="ignore"):
            self._take(other._moments, other._kept, other._stride, other._blocks)

    def _take(
        self, moments: _Moments, kept: list[tuple[Array, int]], stride: int, blocks: int
    ) -> None:
        self._moments = self._moments.joined(moments) if self._moments else moments
        self._blocks += blocks
        self._thin(max(stride // self._stride, 1))
        kept = _thinned(kept, self._stride // stride)
        self._kept += kept
        self._length += sum(values.shape[1] for values, _ in kept)
        while self._length > self._capacity:
            self._thin(2)

    def _thin(self, factor: int) -> None:
        if factor > 1:
            self._kept, self._stride = _thinned(self._kept, factor), self._stride * factor
            self._length = sum(values.shape[1] for values, _ in self._kept)

    def keep_places(self, places: Sequence[int]) -> None:
        assert self._moments
        self._moments = _Moments(*(one[places] for one in self._moments))
        self._kept = [(values[places], draw) for values, draw in self._kept]

    def figures(self) -> Figures:
        assert self._moments
        counts, nans, sums, squares, least, most = self._moments
        values = np.concatenate([one for one, _ in self._kept] or [least[:, None]], 1)
        values.sort()
        with np.errstate(all="ignore"):
            is_constant = (least == most) & np.isfinite(least)
            mean = np.where(is_constant, least, sums / counts)
            std = np.where(is_constant, 0, np.sqrt(squares / counts))
        ranks = self._stride * (1 + math.sqrt(self._blocks * math.log(2 / _RISK) / 2))
        fewest = counts[counts > 0].min(initial=counts.max())
        error = min(ranks / fewest, 1) if self._stride > 1 and fewest else 0
        return Figures(counts, nans, mean, std, least, most, values, None, float(error))


def _thinned(kept: list[tuple[Array, int]], factor: int) -> list[tuple[Array, int]]:
    if factor == 1:
        return kept
    thinned = [(values[:, draw % factor :: factor].copy(), draw // factor) for values, draw in kept]
    return [one for one in thinned if one[0].size]


Tally = ByteTally | SortedTally


def new_tally(dtype: np.dtype[Any], places: int) -> Tally:
    """Returns a tally, which must be given at least one line."""
    if dtype.itemsize == 1 and places <= _MOST_CHANNELS:
        return ByteTally(dtype, places)
    return SortedTally(places)


def no_figures(places: int) -> Figures:
    zeros, nans = np.zeros(places, np.int64), np.full(places, np.nan)
    return Figures(zeros, zeros, nans, nans, nans, nans, nans[:, None], None, 0.0)

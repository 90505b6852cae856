"""Finds the bytes that hold a part of a sample, from the sample's cuts."""

from bisect import bisect_left, bisect_right
from typing import TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.format.parts import Cropped, Elements, Excerpt, Part, TimeRange

Run: TypeAlias = tuple[int, int, int]
"""Consecutive stretches: their start and end offsets in the sample, and their element count."""


class CutTable:
    """Finds the stretches of a sample that hold a part. A stretch runs from one cut to the next.

    `cuts` is as `Footer.cuts` returns it.
    """

    def __init__(self, cuts: bytes, size: int, shape: Shape) -> None:
        offsets, firsts, self._lows, self._highs = np.frombuffer(cuts, np.int64).reshape(4, -1)
        self._offsets, self._firsts = np.append(offsets, size), np.append(firsts, shape[:1])
        self._inner_shape, self._lengths = shape[1:], np.diff(self._firsts)
        is_rising = shape and self._lengths.min() > 0 and np.diff(self._offsets).min() > 0
        if offsets[0] or firsts[0] or not is_rising:
            raise Damaged("the cuts of a sample are out of order")
        # These two arrays never decrease, so they can be bisected even if times are out of order.
        latest_so_far = np.maximum.accumulate(self._highs)
        earliest_to_come = np.minimum.accumulate(self._lows[::-1])[::-1].copy()
        self._is_in_order = bool((self._highs[:-1] <= self._lows[1:]).all())
        self._latest_so_far, self._earliest_to_come = latest_so_far.data, earliest_to_come.data
        self.weight = 1024 + 72 * len(offsets)
        """The approximate bytes of memory that this table takes, for the cache's budget."""

    def _stretches_around(self, part: TimeRange) -> tuple[int, int]:
        """Returns the start and stop of the stretches that may hold times in the range."""
        start = bisect_left(self._latest_so_far, part.low)
        return start, bisect_right(self._earliest_to_come, part.high)

    def run_of_times(self, part: TimeRange) -> Run | None:
        """Returns the stretches for a time range. None if there are none or times are unsorted."""
        start, stop = self._stretches_around(part)
        return self._run(start, stop) if self._is_in_order and start < stop else None

    def of_times(self, part: TimeRange) -> Excerpt:
        if run := self.run_of_times(part):
            return self._excerpt_of_run(run, part)
        start, stop = self._stretches_around(part)
        overlap = (self._lows[start:stop] <= part.high) & (self._highs[start:stop] >= part.low)
        chosen = start + np.flatnonzero(overlap)
        # If no stretch overlaps the range, read the nearest one to learn the result's dtype.
        return self._excerpt_of_stretches(
            chosen if len(chosen) else np.array([max(stop - 1, 0)]), part
        )

    def of_elements(self, part: Elements | Cropped, indices: Array) -> Excerpt:
        """Returns the excerpt that holds `indices`, with those indices renumbered within it."""
        owners = self._firsts.searchsorted(indices, "right") - 1
        chosen, places = np.unique(owners, return_inverse=True)
        starts = self._lengths[chosen].cumsum() - self._lengths[chosen]
        part = part._replace(indices=starts[places] + indices - self._firsts[owners])
        return self._excerpt_of_stretches(chosen if len(chosen) else np.zeros(1, np.int64), part)

    def of_slice(self, indices: range) -> Excerpt:
        """Does as `of_elements`, for consecutive indices, of which there is at least one."""
        first, last = self._firsts.searchsorted([indices[0], indices[-1]], "right").tolist()
        start = indices.start - self._firsts.item(first - 1)
        part = Elements(range(start, start + len(indices)))
        return self._excerpt_of_run(self._run(first - 1, last), part)

    def of_everything(self, stretches: int) -> list[Excerpt]:
        """Divides the whole sample into excerpts of up to `stretches` stretches each."""
        count = len(self._lengths)
        return [
            self._excerpt_of_run(self._run(at, min(at + stretches, count)), None)
            for at in range(0, count, stretches)
        ]

    def _run(self, start: int, stop: int) -> Run:
        length = self._firsts.item(stop) - self._firsts.item(start)
        return self._offsets.item(start), self._offsets.item(stop), length

    def _excerpt_of_run(self, run: Run, part: Part | None) -> Excerpt:
        return Excerpt(np.array([run[:2]]), (run[2], *self._inner_shape), part)

    def _excerpt_of_stretches(self, chosen: Array, part: Part) -> Excerpt:
        """Returns the excerpt of the stretches numbered `chosen`, merging adjacent ones."""
        apart = chosen[1:] != chosen[:-1] + 1
        edges = chosen[np.append(True, apart)], chosen[np.append(apart, True)] + 1
        shape = int(self._lengths[chosen].sum()), *self._inner_shape
        return Excerpt(self._offsets[np.stack(edges, 1)], shape, part)


def excerpt_for(part: Part | None, cuts: CutTable | None, size: int, shape: Shape) -> Excerpt:
    """Returns the excerpt to read for a part of a sample of `size` bytes.

    Without cuts, that is the whole sample. Even an empty part gets at least one stretch.
    """
    if cuts and isinstance(part, TimeRange):
        return cuts.of_times(part)
    if cuts and isinstance(part, Cropped) and part.axis == 0:
        window, indices = part.window.split_first_axis(shape[0])
        part = part._replace(window=window, indices=indices)
    if cuts and isinstance(part, Elements | Cropped) and part.indices is not None:
        if isinstance(part.indices, range):
            return cuts.of_slice(part.indices)
        return cuts.of_elements(part, part.indices)
    return Excerpt(np.array([[0, size]]), shape, part)

"""Parts of samples, and the bytes that hold them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Damaged, Shape


class Elements(NamedTuple):
    """Indices on a sample's first axis, in range and in any order."""

    indices: Array


class TimeRange(NamedTuple):
    """The events with a time from `low` to `high`, inclusive."""

    low: int
    high: int


Part: TypeAlias = Elements | TimeRange


class Excerpt(NamedTuple):
    """Some of the stretches between a sample's cuts. Joined, they decode as a smaller sample."""

    spans: Array
    """The start and end of each run of those stretches in the sample's bytes."""
    shape: Shape
    part: Part
    """What is wanted of that smaller sample."""


def excerpt_for(part: Part, cuts: bytes, size: int, shape: Shape) -> Excerpt:
    """`cuts` are as `Footer.cuts` gives them, for a sample of `size` bytes with at least one axis.

    Where nothing is wanted it has the first stretch, which tells the dtype of an empty result.
    """
    if not cuts:
        return Excerpt(np.array([[0, size]]), shape, part)
    offsets, firsts, lows, highs = np.frombuffer(cuts, np.int64).reshape(4, -1)
    offsets, firsts = np.append(offsets, size), np.append(firsts, shape[0])
    lengths = firsts[1:] - firsts[:-1]
    if offsets[0] or firsts[0] or lengths.min() <= 0 or (offsets[1:] <= offsets[:-1]).any():
        raise Damaged("the cuts of a sample are out of order")
    if isinstance(part, TimeRange):
        chosen = np.flatnonzero((lows <= part.high) & (highs >= part.low))
    else:
        owners = firsts.searchsorted(part.indices, "right") - 1
        chosen, places = np.unique(owners, return_inverse=True)
        starts = lengths[chosen].cumsum() - lengths[chosen]
        part = Elements(starts[places] + part.indices - firsts[owners])
    chosen = chosen if len(chosen) else np.zeros(1, np.int64)
    apart = chosen[1:] != chosen[:-1] + 1
    edges = chosen[np.append(True, apart)], chosen[np.append(apart, True)] + 1
    return Excerpt(offsets[np.stack(edges, 1)], (int(lengths[chosen].sum()), *shape[1:]), part)

"""Joins linked rows into groups."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from chunkwell.read.tables import Table
from chunkwell_encoders.base import Array


class Links:
    """Disjoint sets of rows, changed many links at a time. A set's *leader* is its first row."""

    def __init__(self, count: int) -> None:
        self._parents = np.arange(count)

    def leaders(self, rows: Array) -> Array:
        found: Array = self._parents[rows]
        while ((above := self._parents[found]) != found).any():
            found = above
        self._parents[rows] = found
        return found

    def join(self, rows: Array, others: Array) -> None:
        parents = self._parents
        while (apart := (rows := self.leaders(rows)) != (others := self.leaders(others))).any():
            rows, others = np.maximum(rows, others)[apart], np.minimum(rows, others)[apart]
            np.minimum.at(parents, rows, others)
            # A chain of new links would be slow to follow, so it is halved until it is flat.
            while ((above := parents[parents[rows]]) != parents[rows]).any():
                parents[rows] = above

    def all_leaders(self) -> Array:
        return self.leaders(np.arange(len(self._parents)))


def first_of_equal(keys: Array) -> Array:
    """Returns, for each key, the place of the first that equals it."""
    order = keys.argsort()
    ordered, firsts = keys[order], np.empty_like(order)
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(keys)])
    firsts[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(keys)))
    return firsts


class Group(list[int]):
    """Row numbers that remember their table, so that `split` can find the rows in another."""

    __slots__ = ("table",)
    table: Table

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def groups_of(table: Table, leaders: Array) -> Iterator[Group]:
    """Yields the rows of each leader that has several. A leader of -1 is none."""
    counts = np.bincount(leaders + 1, minlength=1)
    counts[0] = 0
    rows = np.flatnonzero(counts[leaders + 1] > 1)
    listed = rows[leaders[rows].argsort(kind="stable")].tolist()
    for start, stop in pairwise([0, *counts[counts > 1].cumsum().tolist()]):
        group = Group(listed[start:stop])
        group.table = table
        yield group

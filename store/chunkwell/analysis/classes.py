"""Counts the classes of a `Label` or `Labels` column, and finds the rows that have one."""

from collections.abc import Iterator

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.tables import Table
from chunkwell.schema import Column, class_names, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples


def has_classes(kind: Column) -> bool:
    traits = traits_of(kind)
    return traits.class_names is not None or traits.classes is not None


class Classes:
    """A kind's classes. A class's *place* is its index among `names`."""

    def __init__(self, kind: Column) -> None:
        named, self._dtype = class_names(kind), np.dtype(traits_of(kind).dtype or np.int32)
        self.names, self._ids = list(named.values()), np.array(list(named), self._dtype)
        self._order = self._ids.argsort()

    def places(self, samples: Samples) -> Array:
        """Returns the place of each label in the samples."""
        found = self._ids.searchsorted(samples.elements(self._dtype), sorter=self._order)
        places: Array = self._order[found]
        return places

    def occurrences(
        self, table: Table, name: str, progress: bool | None = False
    ) -> Iterator[tuple[Array, Array]]:
        """Yields batches of two arrays: each label's row, and its place."""

        def find(rows: range, plan: ColumnPlan) -> tuple[Array, Array]:
            samples = read_block(plan, "run")
            counts = samples.sizes // self._dtype.itemsize
            return np.arange(rows.start, rows.stop).repeat(counts), self.places(samples)

        return (found for _, found in map_blocks(table, name, find, progress, decodes=False))

    def once_a_row(self, rows: Array, places: Array) -> tuple[Array, Array]:
        """Returns a batch of `occurrences` without the repeats of a class within a row."""
        pairs = np.sort(rows * (count := max(len(self.names), 1)) + places)
        return np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], count)


def class_counts(table: Table, name: str) -> tuple[Array, Array]:
    """Returns how many rows have each class, and how often each occurs, in the kind's order."""
    classes = Classes(table.schema[name])
    in_rows, in_all = np.zeros((2, count := len(classes.names)), np.int64)
    for rows, places in classes.occurrences(table, name):
        in_all += np.bincount(places, minlength=count)
        in_rows += np.bincount(classes.once_a_row(rows, places)[1], minlength=count)
    return in_rows, in_all


def rows_with_class(table: Table, name: str, place: int) -> Array:
    """Returns the rows that have the class at index `place` in the kind's list of classes."""
    has_it = np.zeros(table.length, bool)
    for rows, places in Classes(table.schema[name]).occurrences(table, name):
        has_it[rows[places == place]] = True
    return np.flatnonzero(has_it)

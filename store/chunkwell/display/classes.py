"""Counts the classes of a `Label` or `Labels` column, and finds the rows that have one."""

from collections.abc import Iterator

import numpy as np

from chunkwell.read.plan import plan_rows
from chunkwell.read.scan import fetched_in_parts
from chunkwell.read.tables import Table
from chunkwell.read.values import values_of
from chunkwell.schema import Column, class_names, traits_of
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.base import Array

_ROWS_AT_ONCE = 1 << 15


def has_classes(kind: Column) -> bool:
    traits = traits_of(kind)
    return traits.class_names is not None or traits.classes is not None


def class_counts(table: Table, name: str) -> tuple[Array, Array]:
    """Returns how many rows have each class, and how often each occurs, in the kind's order."""
    count = len(class_names(table.schema[name]))
    in_rows, in_all = np.zeros((2, count), np.int64)
    for rows, places in _occurrences(table, name):
        in_all += np.bincount(places, minlength=count)
        pairs = np.sort(rows * count + places)
        in_rows += np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % count, minlength=count)
    return in_rows, in_all


def rows_with_class(table: Table, name: str, place: int) -> Array:
    """Returns the rows that have the class at index `place` in the kind's list of classes."""
    has_it = np.zeros(table.length, bool)
    for rows, places in _occurrences(table, name):
        has_it[rows[places == place]] = True
    return np.flatnonzero(has_it)


def _occurrences(table: Table, name: str) -> Iterator[tuple[Array, Array]]:
    """Yields batches of two arrays: each label's row, and its index in the kind's classes."""
    kind = table.schema[name]
    dtype = np.dtype(traits_of(kind).dtype or np.int32)
    ids = np.array(list(class_names(kind)), dtype)
    order = ids.argsort()
    for first in range(0, table.length, _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, table.length))
        for start, stop, fetched in fetched_in_parts(plan_rows(table, rows, [name]), len(rows)):
            check_cancelled()
            samples = values_of(fetched[name], "run")
            owners = rows[start:stop].repeat(samples.sizes // dtype.itemsize)
            yield owners, order[ids.searchsorted(samples.elements(dtype), sorter=order)]

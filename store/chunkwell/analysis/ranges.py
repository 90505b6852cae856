"""Cuts a column of scalars into round ranges, counts their rows, and finds the rows of one.

Edges are decimals, so that they can be shown and sent exactly. A range includes its lower edge.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import count

import numpy as np

from chunkwell.analysis.numbers import scalars
from chunkwell.read.tables import Table
from chunkwell_encoders.base import Array

_MOST_RANGES = 24


def round_edges(table: Table, name: str) -> list[Decimal]:
    """Returns the edges of equal ranges that hold all the finite values, if there are any."""
    finite = (values[np.isfinite(values)] for _, values in scalars(table, name))
    ends = np.array([end for one in finite if len(one) for end in (one.min(), one.max())])
    if not len(ends):
        return []
    least, most = Decimal(str(ends.min())), Decimal(str(ends.max()))
    power = ((most - least or abs(most) or Decimal(1)) / _MOST_RANGES).adjusted()
    if ends.dtype.kind != "f":
        power = max(power, 0) if most > least else 0
    for step in (Decimal(digit).scaleb(own) for own in count(power) for digit in (1, 2, 5)):
        numbers = range(math.floor(least / step), math.floor(most / step) + 2)
        if len(numbers) <= _MOST_RANGES + 1:
            edges = [number * step for number in numbers]
            if _places(ends, edges).max() < len(edges) - 1:  # The dtype may round the last edge.
                break
    return edges


def _places(values: Array, edges: Sequence[Decimal]) -> Array:
    """Returns the index of the last edge that each value has reached, or -1."""
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            own = np.array(list(map(float, edges))).astype(values.dtype)
        return np.where(np.isinf(values), -1, own.searchsorted(values, "right") - 1)
    limits = np.iinfo(values.dtype)
    whole = [math.ceil(max(edge, Decimal(limits.min))) for edge in edges if edge <= limits.max]
    return np.array(whole, values.dtype).searchsorted(values, "right") - 1


def range_counts(table: Table, name: str, edges: Sequence[Decimal]) -> list[int]:
    counts = np.zeros(len(edges) + 1, np.int64)
    for _, values in scalars(table, name):
        counts += np.bincount(_places(values, edges) + 1, minlength=len(counts))
    return list(counts[1:-1].tolist())


def rows_in_range(table: Table, name: str, edges: Sequence[Decimal]) -> Array:
    found = [rows[_places(values, edges) == 0] for rows, values in scalars(table, name)]
    return np.concatenate([np.zeros(0, np.int64), *found])

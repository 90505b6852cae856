"""Finds the rows whose vectors are nearest to a given one.

Every row is measured in float32, with a bound on the rounding error. The few that may be among the
nearest are measured again in float64, which decides.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from chunkwell.analysis.blocks import downloaded, map_blocks
from chunkwell.analysis.numbers import (
    Vectors,
    check_holds_vectors,
    directions,
    product_error,
    row_products,
)
from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.derivation import derived
from chunkwell.read.fetch import fetch
from chunkwell.read.ranked import DISTANCE, Ranked
from chunkwell.read.tables import Table
from chunkwell.read.values import values_of
from chunkwell.read.views import View, check_names_are_free
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array, is_bfloat16

_METRICS = "cosine", "l2", "dot"
_BLOCK_BYTES = 16 << 20
_NUMBERS_AT_ONCE = 1 << 20  # So that the products find them in the processor's cache.
_LEAST_SQUARE, _MOST_SQUARE, _MOST_SQUARE_OF_HALVES = 2.0**-80, 2.0**120, 2.0**32
"""The squared lengths between which a vector's products in float32 can be trusted."""


def nearest(
    view: View, name: str, vector: Any, k: int, metric: str, progress: bool | None
) -> tuple[Table, list[str]]:
    table, names = view.table, list(view.names)
    adding = table.route(np.arange(0))[0].adding(DISTANCE)
    if DISTANCE in names and adding and isinstance(adding[0], Ranked):
        names.remove(DISTANCE)
    check_names_are_free(names, "nearest()", [DISTANCE])
    check_holds_vectors(table.schema[name], name, "nearest()")
    if metric not in _METRICS:
        raise UsageError(f"metric is one of {', '.join(map(repr, _METRICS))}; found {metric!r}")
    arguments = name, checked_vector(vector, metric), whole_number("k", k, 1), metric
    found = ranked(*arguments, progress, table)
    again = partial(ranked, *arguments, False)
    return derived(found, again, [table], is_rule=True), [*names, DISTANCE]


def checked_vector(given: Any, metric: str) -> Array:
    vector = None
    with suppress(Refused):
        vector = as_array(given)
    if vector is None or vector.dtype.kind not in "biuf" or not vector.ndim:
        raise UsageError(f"nearest() takes a vector of real numbers, found {given!r:.80}")
    if vector.size != vector.shape[-1]:
        raise UsageError(f"nearest() takes one vector at a time, found shape {vector.shape}")
    if not np.isfinite(vector).all():
        raise UsageError("the vector has NaN or an infinity, so no row is near it")
    if metric != "l2" and not vector.any():
        raise UsageError(f"the vector is zero, so by {metric!r} no row is nearer than another")
    return vector.reshape(-1).astype(np.float64)


def ranked(
    name: str, vector: Array, k: int, metric: str, progress: bool | None, table: Table
) -> Ranked:
    vectors = Vectors(table, View(table, list(table.schema)).column(name), "nearest()")
    if vectors.width not in (None, len(vector)):
        raise UsageError(
            f"the vector has {len(vector):,} numbers, but those of column {name!r} have "
            f"{vectors.width:,}"
        )
    search, waiting = _Search(vectors, vector, k, metric), 0
    found = [(np.zeros(0, np.int64), np.zeros(0))]
    for _, some in map_blocks(table, name, search.among, progress, max_bytes=_BLOCK_BYTES):
        found.append(some)
        if (waiting := waiting + len(some[0])) >= k:
            found, waiting = [_best(found, k)], 0
            search.limit = found[0][1][-1]
    return Ranked(table, *_best(found, k))


def _best(found: list[tuple[Array, Array]], k: int) -> tuple[Array, Array]:
    """Returns the nearest `k` of these rows and distances. Of equal ones, the first row wins."""
    rows, distances = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((rows, distances))[:k]
    return rows[order], distances[order]


class _Search:
    def __init__(self, vectors: Vectors, vector: Array, k: int, metric: str) -> None:
        self._vectors, self._vector, self._k, self._metric = vectors, vector, k, metric
        (self._unit,), (self._length,) = map(np.nan_to_num, directions(vector[None]))
        self._short_unit = self._unit.astype(np.float32)
        self._step = max(_NUMBERS_AT_ONCE // max(len(vector), 1), 1)
        self.limit = np.inf
        """A distance that `k` rows are known to be within."""

    def among(self, rows: range, plan: ColumnPlan) -> tuple[Array, Array]:
        """Returns the nearest rows of a block, and their distances."""
        found = [(np.zeros(0, np.int64), np.zeros(0))]
        with np.errstate(all="ignore"):
            for start, part in downloaded(plan):
                part, first = fetch({"": part})[""], rows.start + start
                places = self._candidates(part, first)
                for at in range(0, len(places), self._step):
                    some = places[at : at + self._step]
                    read = partial(values_of, part.take(some))
                    distances = self._distances(self._vectors.of(read, range(len(some)))[1])
                    found.append((first + some[(kept := ~np.isnan(distances))], distances[kept]))
        return _best(found, self._k)

    def _candidates(self, plan: ColumnPlan, first: int) -> Array:
        """Returns the places in a fetched plan that may be among the nearest."""
        measured, count = [], len(plan.rows)
        for start in range(0, count, self._step):
            stop = min(start + self._step, count)
            read = partial(values_of, plan.cut(start, stop))
            rows, vectors = self._vectors.of(read, range(first + start, first + stop))
            vectors = _as_float32(vectors)
            products = row_products(vectors, self._short_unit[: vectors.shape[1]])
            measured.append((rows, products, row_products(vectors, vectors)))
        rows, products, squares = map(np.concatenate, zip(*measured, strict=True))
        least, most = self._bounds(products.astype(np.float64), squares.astype(np.float64))
        limit = self.limit
        if len(most) >= self._k:
            limit = min(limit, np.partition(most, self._k - 1)[self._k - 1])
        places: Array = rows[least <= limit] - first
        return places

    def _bounds(self, products: Array, squares: Array) -> tuple[Array, Array]:
        """Returns the least and the most that each distance can be."""
        lengths, error = np.sqrt(squares), product_error(len(self._vector))
        if self._metric == "cosine":
            middle, slack = 1 - products / lengths, error
        elif self._metric == "dot":
            middle, slack = -products * self._length, error * lengths * self._length
        else:
            middle = squares - 2 * products * self._length + self._length**2
            slack = error * (lengths + self._length) ** 2
        least, most = middle - slack, middle + slack
        if self._metric == "l2":
            least, most = np.sqrt(least.clip(0)), np.sqrt(most)
        largest = _MOST_SQUARE_OF_HALVES if self._vectors.dtype == np.float16 else _MOST_SQUARE
        is_sure = (squares > _LEAST_SQUARE) & (squares < largest) & np.isfinite(most)
        is_sure &= error < 0.1  # The bound holds only while the error is small.
        return np.where(is_sure, least, -np.inf), np.where(is_sure, most, np.inf)

    def _distances(self, vectors: Array) -> Array:
        """Returns NaN for a vector that is zero or not finite."""
        units, lengths = directions(vectors)
        if self._metric == "cosine":
            # Unlike 1 minus their product, this is 0 for equal vectors and precise for near ones.
            apart = units - self._unit
            return (row_products(apart, apart) / 2).clip(max=2)
        if self._metric == "dot":
            distances = 0 - row_products(vectors.astype(np.float64), self._vector)
        else:
            apart = vectors.astype(np.float64) - self._vector
            # Scaling by a power of two keeps the squares in range, and rounds nothing.
            powers = np.frexp(np.abs(apart).max(1, initial=0))[1]
            apart = np.ldexp(apart, -powers[:, None])
            distances = np.ldexp(np.sqrt(row_products(apart, apart)), powers)
        return np.where(np.isnan(lengths), np.nan, distances)


def _as_float32(vectors: Array) -> Array:
    """Converts 16-bit floats by moving their bits, which is several times faster than a cast.

    A float16 that is not finite becomes at least 65,536, whose square is not trusted.
    """
    if is_bfloat16(vectors.dtype):
        moved: Array = np.left_shift(vectors.view(np.uint16), 16, dtype=np.uint32)
        return moved.view(np.float32)
    if vectors.dtype == np.float16:
        moved = np.left_shift(vectors.view(np.int16), 13, dtype=np.int32).view(np.uint32)
        moved &= np.uint32(0x8FFF_E000)
        floats = moved.view(np.float32)
        floats *= np.float32(2.0**112)
        return floats
    return vectors.astype(np.float32, copy=False)

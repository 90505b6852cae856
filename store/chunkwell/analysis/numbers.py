"""Reads columns that have one number, or one vector, in each row."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.sequence_survey import stored_shapes
from chunkwell.read.tables import Table
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.codecs.casting import dtype_named, is_bfloat16
from chunkwell_encoders.format.samples import Samples


def real_dtype(kind: Column) -> np.dtype[Any] | None:
    """Returns the dtype of a tensor of real numbers that are not classes, or else None."""
    traits = traits_of(kind)
    if not traits.dtype or traits.classes is not None or traits.dtype.startswith("complex"):
        return None
    return dtype_named(traits.dtype)


def may_hold_rank(kind: Column, rank: int) -> bool:
    """Whether a column's values may all be scalars, for rank 0, or vectors, for rank 1."""
    shape = getattr(kind, "shape", None)
    is_numbers = real_dtype(kind) is not None and not traits_of(kind).tile_kind
    return is_numbers and (shape is None or len(shape) == rank)


def widened(values: Array) -> Array:
    """Converts 16-bit floats to float32, which NumPy computes with, and bools to uint8."""
    if values.dtype == bool:
        return values.view(np.uint8)
    is_half = values.dtype == np.float16 or is_bfloat16(values.dtype)
    return values.astype(np.float32) if is_half else values


def _stacked(
    read: Callable[[Form], Any], rows: range, shape: Shape, name: str, kind: Column
) -> tuple[Array, Array]:
    """Returns the rows that are not None, and their values as one array. Each must have `shape`."""
    numbers = np.arange(rows.start, rows.stop)
    if traits_of(kind).stacks:
        return numbers, read("value")
    samples: Samples = read("run")
    if samples.present is not None:
        numbers, samples = numbers[samples.present], samples.without_nones()
    if shape and not samples.sizes.all():  # An empty vector is as good as none.
        numbers, samples = numbers[samples.sizes > 0], samples.take(np.flatnonzero(samples.sizes))
    if len(samples) and samples.pattern() != shape:
        at, found = next((at, own) for at, (_, own) in enumerate(samples) if own != shape)
        wanted = f"a vector of {shape[0]:,} numbers, as the first is" if shape else "one number"
        raise UsageError(f"column {name!r}, row {numbers[at]} has shape {found}, not {wanted}")
    return numbers, samples.elements(real_dtype(kind)).reshape(len(numbers), *shape)


def scalars(
    table: Table, name: str, progress: bool | None = False
) -> Iterator[tuple[Array, Array]]:
    """Yields batches of rows and their numbers, without those that are None or NaN."""

    def read(rows: range, plan: ColumnPlan) -> tuple[Array, Array]:
        numbers, values = _stacked(partial(read_block, plan), rows, (), name, table.schema[name])
        values = widened(values)
        is_number = values == values
        return (numbers, values) if is_number.all() else (numbers[is_number], values[is_number])

    return (found for _, found in map_blocks(table, name, read, progress, decodes=False))


def check_holds_vectors(kind: Column, name: str, call: str) -> None:
    if not may_hold_rank(kind, 1):
        raise UsageError(
            f"{call} needs a vector of real numbers in each row, not tiled, but column {name!r} is "
            f"{kind!r}; add_column() can store a model's embeddings"
        )


class Vectors:
    """A column of vectors of one `width`, which is None if all are None or empty."""

    def __init__(self, table: Table, name: str, call: str) -> None:
        self._name, self._kind = name, (kind := table.schema[name])
        check_holds_vectors(kind, name, call)
        self.dtype, declared = np.dtype(real_dtype(kind)), getattr(kind, "shape", None) or (None,)
        self.width = self._first_width(table) if declared[0] is None else declared[0]

    def _first_width(self, table: Table) -> int | None:
        for rows, shapes in map_blocks(table, self._name, lambda _, plan: stored_shapes(plan)):
            for at in np.flatnonzero((shapes[0] == 0) | (shapes[1] > 0))[:1]:
                if (rank := shapes[0, at]) != 1:
                    raise UsageError(
                        f"column {self._name!r}, row {rows[at]} has shape "
                        f"{tuple(shapes[1 : rank + 1, at].tolist())}, which is not a vector"
                    )
                return int(shapes[1, at])
        return None

    def of(self, read: Callable[[Form], Any], rows: range) -> tuple[Array, Array]:
        """Returns the rows that are not None, and their vectors. `read` gives a form of them."""
        return _stacked(read, rows, (self.width or 0,), self._name, self._kind)


def directions(vectors: Array) -> tuple[Array, Array]:
    """Returns vectors of length 1, and the lengths, as float64. No square overflows or vanishes.

    A vector that is zero or not finite gives NaN for both.
    """
    units = vectors.astype(np.float64)
    with np.errstate(all="ignore"):
        largest = np.maximum(units.max(1, initial=0), -units.min(1, initial=0))
        units /= largest[:, None]
        lengths = np.sqrt(row_products(units, units)) * np.where(largest > 0, 1, np.nan)
        units /= lengths[:, None]
        return units, lengths * largest


def product_error(width: int) -> float:
    """Bounds the rounding of a float32 dot product, as a share of its vectors' lengths."""
    return (width + 8) * 2.0**-23


def row_products(vectors: Array, others: Array) -> Array:
    """Returns the dot product of each vector with its own other, or with the only one.

    A product with a whole matrix would start BLAS's threads, and round a row by its position.
    """
    products: Array = np.matmul(vectors[:, None, :], others[..., None])[:, 0, 0]
    return products

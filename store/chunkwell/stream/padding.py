"""Pads the values of one column to the largest shape among them."""

from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array, cast, is_bfloat16

_SHAPE, _DTYPE = attrgetter("shape"), attrgetter("dtype")


def padded_batch(path: str, values: list[Any], fill: Any) -> tuple[Array, Array]:
    """Returns the values as one array, and their shapes. None is all padding, and has shape 0."""
    try:
        dtypes = {*map(_DTYPE, values)} if {*map(type, values)} == {np.ndarray} else set()
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        if dtype is not None and dtype.kind in "biuf" and dtype.isnative:
            shapes = list(map(_SHAPE, values))
            if all(shapes) and len({shape[1:] for shape in shapes}) == 1:
                return _lengthened(values, shapes, _fill(fill, dtype))
        return _padded(path, values, fill)
    except Refused as error:
        raise UsageError(f"cannot pad {path!r}: {error}") from None


def _lengthened(arrays: list[Array], shapes: list[Any], fill: Array) -> tuple[Array, Array]:
    """Pads arrays that differ only in length, by joining each with the padding that it lacks."""
    filler = np.full(longest := max(shapes), fill, fill.dtype)
    tails = [filler[shape[0] :] for shape in shapes]
    joined = np.concatenate([*chain.from_iterable(zip(arrays, tails, strict=True))])
    table = np.fromiter(chain.from_iterable(shapes), np.int64).reshape(len(arrays), -1)
    return joined.reshape(len(arrays), *longest), table


def _padded(path: str, values: list[Any], fill: Any) -> tuple[Array, Array]:
    arrays = [None if value is None else _numeric(value) for value in values]
    # An empty Python list has no dtype of its own.
    typed = (a for a, v in zip(arrays, values, strict=True) if hasattr(v, "dtype") or v)
    dtype = np.result_type(*{array.dtype for array in typed if array is not None} or [np.int64])
    fill = _fill(fill, dtype)
    ranks = {array.ndim for array in arrays if array is not None} or {1}
    if len(ranks) > 1 or 0 in ranks:
        raise UsageError(f"cannot pad {path!r}: its values have {sorted(ranks)} axes")
    shapes = np.zeros((len(values), *ranks), np.int64)
    for place, array in enumerate(arrays):
        shapes[place] = 0 if array is None else array.shape
    padded = np.full((len(values), *shapes.max(0, initial=0)), fill, dtype)
    for place, array in enumerate(arrays):
        if array is not None:
            padded[place][tuple(map(slice, array.shape))] = array
    return padded, shapes


def _fill(value: Any, dtype: np.dtype[Any]) -> Array:
    return np.zeros((), dtype) if value == 0 else cast(as_array(value), dtype)


def _numeric(value: Any) -> Array:
    is_special = isinstance(value, np.ndarray) and (value.dtype.names or is_bfloat16(value.dtype))
    return value if is_special else as_array(value)

"""Splits a NumPy index into the elements to read, and an index to apply to what was read."""

import operator
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import Picks


def split_index(index: tuple[Any, ...], shape: Shape, axes: int) -> tuple[list[Picks], Any]:
    """Returns the indices to read on up to `axes` leading axes, and a residual index.

    Applying the residual index to the elements that were read gives `array[index]`.

    Raises:
        IndexError: the index does not suit the shape.
    """
    items = list(map(_normalised, index))
    if any(isinstance(item, str) or _has_kind(item, "U") for item in items):  # Names of fields.
        return [], index[0] if len(index) == 1 else index
    ellipsis_axes = len(shape) - sum(map(_axes_of, items))
    if ellipsis_axes < 0:
        raise IndexError(f"too many indices: {len(shape) - ellipsis_axes} for {len(shape)} axes")
    if sum([item is Ellipsis for item in items]) > 1:
        raise IndexError("an index can have only one ellipsis")
    picks: list[Picks] = []
    rest: list[Any] = []
    for item in items:
        axis = len(picks)
        if item is Ellipsis or not _axes_of(item):
            picks += map(range, shape[axis : axis + ellipsis_axes * (item is Ellipsis)])
            rest.append(item)
            continue
        if _has_kind(item, "b") and item.shape != shape[axis : axis + item.ndim]:
            raise IndexError(f"a boolean index of shape {item.shape} does not fit axis {axis}")
        for one in item.nonzero() if _has_kind(item, "b") else [item]:
            own, residual = _on_axis(one, shape[len(picks)], len(picks))
            rest.append(residual if len(picks) < axes else one)
            picks.append(own)
    return picks[:axes], tuple(rest)


def _normalised(item: Any) -> Any:
    """Converts one item of an index to None, Ellipsis, an int, a slice, a str or an array."""
    if item is None or item is Ellipsis or type(item) is int or isinstance(item, slice | str):
        return item
    try:
        array = np.asarray(item)
    except ValueError:
        raise IndexError(f"{item!r:.80} is not a valid index") from None
    if array.dtype.kind == "O" and hasattr(item, "__index__"):
        return operator.index(item)
    if array.dtype.kind not in "biuU" and (array.size or isinstance(item, np.ndarray)):
        raise IndexError(f"{item!r:.80} is not a valid index")
    if array.dtype.kind in "iu" and not array.ndim:
        return int(array)
    return array.astype(np.int64) if array.dtype.kind == "f" else array


def _has_kind(item: Any, kind: str) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == kind


def _axes_of(item: Any) -> int:
    """Returns how many axes an item consumes, counting an ellipsis as 0."""
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if _has_kind(item, "b") else 1


def _on_axis(item: int | slice | Array, size: int, axis: int) -> tuple[Picks, Any]:
    """Returns the sorted, distinct indices to read on one axis, and the index to apply after."""
    if isinstance(item, slice):
        try:
            picked = range(size)[item]
        except (TypeError, ValueError) as error:
            raise IndexError(f"{item} is not a valid index: {error}") from None
        if len(picked) < 2:
            return range(picked.start, picked.start + len(picked)), slice(None)
        return (picked, slice(None)) if picked.step > 0 else (picked[::-1], slice(None, None, -1))
    ends = [item] if isinstance(item, int) else [item.min(), item.max()] if item.size else []
    for end in map(int, ends):
        if not -size <= end < size:
            raise IndexError(f"index {end} is out of range for axis {axis}")
    if isinstance(item, int):
        return range(item % size, item % size + 1), 0
    picks, places = np.unique(item.astype(np.int64) % max(size, 1), return_inverse=True)
    return picks, places.reshape(item.shape)

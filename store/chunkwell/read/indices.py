"""Converts a user's row index to row numbers, and checks that they are in range."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from chunkwell.errors import IndexTypeError, RowError
from chunkwell_encoders.base import Array

LEAST_ID = 1 << 32
"""For messages: a number that names no row is taken for an id only from here on."""


def is_single(index: Any) -> bool:
    """Whether an index picks one row rather than a batch."""
    return not isinstance(index, slice | Iterable) or getattr(index, "ndim", None) == 0


def one_row(index: Any, length: int) -> int:
    try:
        if isinstance(index, bool) or "bool" in str(getattr(index, "dtype", "")):
            raise TypeError
        row = operator.index(index)
    except TypeError:
        raise _wrong_type(index) from None
    if not -length <= row < length:
        hint = "; for an id, use select(ids=)" * (row >= LEAST_ID)
        raise RowError(f"row {row} is out of range for {length} rows{hint}")
    return row + length if row < 0 else row


def some_rows(index: Any, length: int) -> range | Array:
    """Converts a slice, integers or a boolean mask to row numbers. It never aliases `index`."""
    if isinstance(index, slice):
        try:
            picked = range(length)[index]
        except (TypeError, ValueError) as error:
            raise IndexTypeError(f"{index} does not select rows: {error}") from None
        return picked if len(picked) > 1 else range(picked.start, picked.start + len(picked))
    if isinstance(index, range) and index:
        first, last = one_row(index[0], length), one_row(index[-1], length)
        if len(index) > 1 and (first, last) == (index[0], index[-1]):
            return index
    if isinstance(index, str | bytes | Mapping) or is_single(index):
        raise _wrong_type(index)
    try:
        regular = isinstance(index, Sequence) or hasattr(index, "__array__")
        rows = np.asarray(index if regular else list(index))
    except ValueError:
        raise _wrong_type(index) from None
    if rows.ndim != 1:
        raise IndexTypeError(f"row numbers must have one axis, found shape {rows.shape}")
    if rows.dtype == bool:
        if len(rows) != length:
            raise RowError(f"a boolean index has {len(rows)} values for {length} rows")
        return np.flatnonzero(rows)
    if rows.dtype.kind not in "iu" or not len(rows):
        given = index if isinstance(index, Sequence) else rows.tolist()
        return np.array([one_row(item, length) for item in given], np.int64)
    least, most = int(rows.min()), int(rows.max())
    if least < 0 or most >= length:
        one_row(least, length)  # These raise if a row is out of range.
        one_row(most, length)
        rows = rows.astype(np.int64)
        return np.where(rows < 0, rows + length, rows)
    return rows.astype(np.int64)


def row_array(index: Any, length: int) -> Array:
    rows = some_rows(index, length)
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def _wrong_type(index: Any) -> IndexTypeError:
    hint = "; for columns, use select(columns=...)" if isinstance(index, str) else ""
    return IndexTypeError(
        "rows are picked by an integer, a slice, integers or a boolean mask; "
        f"found {index!r:.80}{hint}"
    )

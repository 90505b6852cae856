"""Takes columns of values from pandas, Arrow and Polars. Whoever passes one has imported it."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.read.column_view import ColumnView, view_of_column
from chunkwell.read.derived import selected
from chunkwell.read.views import Handle, view_of
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Damaged, Refused
from chunkwell_encoders.codecs.casting import as_array, is_torch_tensor
from chunkwell_encoders.codecs.json import loads


def _is_pandas(value: Any, *names: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get("pandas"), name, ())) for name in names)


def frame_columns(frame: Any, keys: Sequence[str]) -> dict[Any, Any]:
    """A table's columns by name. One of `keys` may be a DataFrame's index."""
    if isinstance(frame, Handle):
        table, names = view_of(frame)
        return {name: ColumnView(table, name) for name in names}
    if _is_pandas(frame, "DataFrame"):
        indexed = [key for key in keys if key in frame.index.names and key not in frame.columns]
        pairs = list((frame.reset_index(indexed) if indexed else frame).items())
    elif isinstance(frame, Mapping):
        pairs = list(frame.items())
    elif hasattr(frame, "__arrow_c_stream__") and not _is_pandas(frame, "Series"):
        table = import_extra("pyarrow", "parquet").table(frame)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    elif isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        if odd := [at for at, row in enumerate(frame) if row.keys() != frame[0].keys()]:
            raise SchemaError(f"row {odd[0]} of the frame has other columns than its first row")
        pairs = [(name, [row[name] for row in frame]) for name in (frame[0] if frame else keys)]
    else:
        raise UsageError(
            "a frame is a DataFrame, an Arrow table, a dataset, a dict of columns or a list of "
            f"rows; found {type(frame).__name__}"
        )
    if len(columns := dict(pairs)) < len(pairs):
        raise SchemaError(f"the frame has a column twice: {[name for name, _ in pairs]!r:.400}")
    return columns


def check_in_row_order(values: Any) -> None:
    """Taken by position, a sorted Series would give each row another's value."""
    if _is_pandas(values, "Series", "DataFrame") and values.index.dtype.kind in "iu":
        index, rows = values.index.to_numpy(), np.arange(len(values))
        if not np.array_equal(index, rows) and np.array_equal(np.sort(index), rows):
            raise UsageError(
                "the values' index has the row numbers in another order; pass .sort_index() to go "
                "by the index, or .to_numpy() to go by position"
            )


def column_values(values: Any, name: str, kind: Column) -> Any:
    """An array, a list, a `ColumnView` or an iterator, in which a missing value is None."""
    if isinstance(values, ColumnView):
        return values
    if is_torch_tensor(values):
        values = values.detach().cpu()
    elif _is_pandas(values, "DataFrame"):
        values = values.to_numpy()
    elif _is_pandas(values, "Series", "Index", "Categorical") or hasattr(values, "isna"):
        values = _with_json_read(_from_pandas(values, kind), name, kind)
    elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        values = _with_json_read(_from_arrow(values), name, kind)
    if (
        isinstance(values, str | bytes | Mapping | set | frozenset)
        or not isinstance(values, Iterable)
        or getattr(values, "shape", None) == ()
    ):
        raise SchemaError(f"column {name!r} takes a value for each row, found {values!r:.60}")
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        values = values.tolist()
    if isinstance(values, list | tuple | range) and {*map(type, values)} in ({int}, {float}):
        with suppress(Refused):
            return as_array(list(values)) if traits_of(kind).dtype else values
    return values


def _from_pandas(values: Any, kind: Column) -> Any:
    """NaN is pandas' missing value, and stays NaN only in floats that cannot be None."""
    missing = np.asarray(values.isna())
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc":
        holds_nan = "float" in (traits_of(kind).dtype or "") and not kind.nullable
        if holds_nan or not missing.any():
            return values.to_numpy()
    return [None if gap else value for value, gap in zip(values.tolist(), missing, strict=True)]


def _from_arrow(values: Any) -> Any:
    arrow = import_extra("pyarrow", "parquet")
    column = arrow.chunked_array([values] if isinstance(values, arrow.Array) else values)
    if arrow.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        is_numbers = arrow.types.is_primitive(column.type.value_type)
        if is_numbers and not any(chunk.flatten().null_count for chunk in column.chunks):
            return list(column.to_numpy())  # An array for each row.
    is_numbers = arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type)
    return column.to_numpy() if is_numbers and not column.null_count else column.to_pylist()


def _with_json_read(values: Any, name: str, kind: Column) -> Any:
    """In a table, a column of text stands for JSON as it does in `to_arrow`."""
    if traits_of(kind).export != "json" or not {*map(type, values)} <= {str, type(None)}:
        return values
    read = []
    for number, text in enumerate(values):
        try:
            read.append(text if text is None else loads(b"!" + text.encode(errors="surrogatepass")))
        except Damaged as error:
            raise SchemaError(
                f"column {name!r}, row {number} of the values: text from a table is read as JSON, "
                f"and {error}; to store the text itself, pass a list"
            ) from None
    return read


def as_sequence(values: Any) -> Any:
    """What `column_values` gave, with a length and for `taken`."""
    is_ready = isinstance(values, np.ndarray | ColumnView | list) or is_torch_tensor(values)
    return values if is_ready else list(values)


def length_of(values: Any) -> int | None:
    return len(values) if isinstance(values, Sized) else None


def taken(values: Any, places: Array) -> Any:
    if isinstance(values, ColumnView):
        return ColumnView(selected(view_of_column(values).table, places), values.name)
    return [values[at] for at in places.tolist()] if isinstance(values, list) else values[places]

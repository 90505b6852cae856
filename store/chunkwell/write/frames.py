"""Extracts columns of values from pandas, Arrow and Polars objects.

pandas and Polars are never imported here: a caller who passes their objects has already done so.
"""

import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from decimal import Decimal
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

_SIZE_FIELDS = {"count", "width", "height", "channels", "shape", "bytes", "duration"}
"""The fields that `to_arrow` gives in place of a heavy column's values."""


def _is_pandas(value: Any, *names: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get("pandas"), name, ())) for name in names)


def frame_columns(frame: Any, keys: Sequence[str], known: Iterable[str]) -> dict[Any, Any]:
    """Returns a frame's columns by name.

    A level of a DataFrame's index counts as a column if it is named in `keys` or `known`.
    """
    if isinstance(frame, Handle):
        table, names = view_of(frame)
        return {name: ColumnView(table, name) for name in names}
    if _is_pandas(frame, "DataFrame"):
        indexed = [name for name in frame.index.names if name in {*keys, *known} - {*frame.columns}]
        pairs = list((frame.reset_index(indexed) if indexed else frame).items())
    elif isinstance(frame, Mapping):
        pairs = list(frame.items())
        indexes = [values.index for _, values in pairs if _is_pandas(values, "Series")]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise SchemaError("the frame's Series have different indexes; make a DataFrame of them")
    elif hasattr(frame, "__arrow_c_stream__") and not _is_pandas(frame, "Series"):
        arrow = import_extra("pyarrow", "parquet")
        try:
            table = arrow.table(frame)
        except arrow.ArrowException as error:
            raise SchemaError(f"Arrow cannot read the frame as a table: {error}") from None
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
    """Refuses a pandas object whose index is out of order, since values go to rows by position."""
    if _is_pandas(values, "Series", "DataFrame") and not values.index.is_monotonic_increasing:
        raise UsageError(
            "values go to the rows by position, but their index is out of order; pass "
            ".sort_index() to follow it, or .to_numpy() to take them as they are"
        )


def column_values(values: Any, name: str, kind: Column) -> Any:
    """Converts a column's values to an array, a list, a `ColumnView` or an iterator.

    Missing values become None.
    """
    if isinstance(values, ColumnView):
        return values
    is_table = True
    if hasattr(values, "columns") and hasattr(values, "to_numpy"):  # A vector in each row.
        values = values.to_numpy()
    elif hasattr(values, "isna"):
        values = _from_pandas(values, kind)
    elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        values = _from_arrow(values)
    else:
        values, is_table = values.detach().cpu() if is_torch_tensor(values) else values, False
    if (
        isinstance(values, str | bytes | Mapping | set | frozenset)
        or not isinstance(values, Iterable)
        or getattr(values, "shape", None) == ()
    ):
        raise SchemaError(f"column {name!r} takes a value for each row, found {values!r:.60}")
    if traits_of(kind).export == "json":
        return _parse_json_strings(values, name) if is_table else _keep_json_strings(values, name)
    if is_table and (type(values) is list or traits_of(kind).class_names is not None):
        values = [_from_table_value(value, name, kind) for value in values]
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        values = values.tolist()
    if isinstance(values, list | tuple | range) and {*map(type, values)} in ({int}, {float}):
        with suppress(Refused):
            return as_array(list(values)) if traits_of(kind).dtype else values
    return values


def _from_pandas(values: Any, kind: Column) -> Any:
    """Converts a Series. pandas' missing values become None, or stay NaN in non-nullable floats."""
    missing = np.asarray(values.isna())
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc":
        holds_nan = "float" in (traits_of(kind).dtype or "") and not kind.nullable
        if holds_nan or not missing.any():
            return values.to_numpy()
    return [None if gap else value for value, gap in zip(values.tolist(), missing, strict=True)]


def _from_arrow(values: Any) -> Any:
    arrow = import_extra("pyarrow", "parquet")
    try:
        column = arrow.chunked_array([values] if isinstance(values, arrow.Array) else values)
    except arrow.ArrowException as error:
        raise SchemaError(f"Arrow cannot read the values: {error}") from None
    # With nulls, NumPy would turn integers into floats.
    if column.null_count:
        return column.to_pylist()
    if isinstance(column.type, arrow.FixedShapeTensorType):
        return column.combine_chunks().to_numpy_ndarray()
    if arrow.types.is_nested(column.type) and hasattr(column.type, "value_type"):
        is_numbers = arrow.types.is_primitive(column.type.value_type)
        if is_numbers and not any(chunk.flatten().null_count for chunk in column.chunks):
            return list(column.to_numpy())  # An array for each row.
    is_numbers = arrow.types.is_integer(column.type) or arrow.types.is_floating(column.type)
    return column.to_numpy() if is_numbers else column.to_pylist()


def _from_table_value(value: Any, name: str, kind: Column) -> Any:
    """Converts a value from a DataFrame or an Arrow table to one that a writer accepts."""
    if type(value) is np.ndarray and value.dtype == object:
        return [_from_table_value(item, name, kind) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, float | np.floating) and traits_of(kind).class_names is not None:
        # pandas stores class indices as floats if any is missing.
        return int(value) if value.is_integer() else value
    if type(value) is dict and value.keys() == {"real", "imag"}:
        return complex(value["real"], value["imag"])
    if type(value) is dict and value and value.keys() <= _SIZE_FIELDS:
        raise SchemaError(
            f"the frame's column {name!r} holds only its sizes, as `to_pandas` gives them, and "
            "not its data; leave it out"
        )
    return value


def _parse_json(text: str) -> Any:
    """Parses JSON text. The "!" prefix makes `loads` accept NaN, infinities and huge integers."""
    return loads(b"!" + text.encode(errors="surrogatepass"))


def _parse_json_strings(values: Any, name: str) -> list[Any]:
    """Parses a table's strings as JSON text, which is how `to_arrow` exports a Json column."""
    read = []
    for number, value in enumerate(values):
        try:
            read.append(_parse_json(value) if isinstance(value, str) else value)
        except Damaged as error:
            raise SchemaError(
                f"column {name!r}, row {number} of the values: text from a table is read as JSON, "
                f"and {error}; to store the text itself, pass a list"
            ) from None
    return read


def _keep_json_strings(values: Any, name: str) -> Any:
    """Returns values that are not from a table unchanged, so that a str stays a JSON string.

    It warns if a str looks like a JSON object or array, which was probably meant to be parsed.
    """
    texts = (one for one in values if isinstance(one, str) and one.startswith(("{", "[")))
    if isinstance(values, Sized) and (text := next(texts, None)):
        with suppress(Damaged):
            _parse_json(text)
            warnings.warn(
                f"column {name!r} gets {text!r:.60} as a string. To have JSON text parsed, pass it "
                "in a DataFrame, a Series or an Arrow column",
                stacklevel=1,
            )
    return values


def as_sequence(values: Any) -> Any:
    """Converts a result of `column_values` to a sequence that `len` and `take` accept."""
    is_ready = isinstance(values, np.ndarray | ColumnView | list) or is_torch_tensor(values)
    return values if is_ready else list(values)


def take(values: Any, places: Array) -> Any:
    if isinstance(values, ColumnView):
        return ColumnView(selected(view_of_column(values).table, places), values.name)
    return [values[at] for at in places.tolist()] if isinstance(values, list) else values[places]

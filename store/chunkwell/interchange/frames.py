"""Takes columns from tables and other containers, and gives their values piece by piece.

pandas and Polars are never imported here: a caller who passes their objects has already done so.
"""

import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.interchange.runs import Run, run_of
from chunkwell.read.column_view import ColumnView, view_of_column
from chunkwell.read.derived import selected
from chunkwell.read.views import Handle, view_of
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array, Damaged, Refused
from chunkwell_encoders.codecs.casting import is_torch_tensor
from chunkwell_encoders.codecs.json import loads
from chunkwell_encoders.forks import imported
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

PIECE_BYTES, _PIECE_OBJECTS = 8 << 20, 1 << 13
_SIZE_FIELDS = {"count", "width", "height", "channels", "shape", "bytes", "duration"}
"""The fields that `to_arrow` gives in place of a heavy column's values."""


def _is_pandas(value: Any, *names: str) -> bool:
    return any(isinstance(value, getattr(sys.modules.get("pandas"), name, ())) for name in names)


def _is_polars(value: Any, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("polars"), name, ()))


def _is_arrow(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def is_table(value: Any) -> bool:
    """Whether a value is a dataset or view, a dict of columns, a DataFrame or an Arrow table."""
    is_frame = _is_pandas(value, "DataFrame") or (_is_arrow(value) and not hasattr(value, "dtype"))
    return is_frame or isinstance(value, Handle | Mapping)


def frame_columns(frame: Any, known: Iterable[str], keys: Sequence[str] = ()) -> dict[Any, Any]:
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
        indexes = [values.index for _, values in pairs if keys and _is_pandas(values, "Series")]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise SchemaError("the frame's Series have different indexes; make a DataFrame of them")
    elif _is_polars(frame, "DataFrame"):
        pairs = list(frame.to_dict().items())
    elif is_table(frame):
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


def column_values(values: Any, name: str) -> Any:
    """Checks that a container has a value for each row, and returns it as `pieces` takes it."""
    if type(values) is list or (type(values) is np.ndarray and values.ndim):
        return values
    if is_torch_tensor(values):
        values = values.detach().cpu()
        values = values if str(values.layout) == "torch.strided" else list(values)
    elif _is_polars(values, "Series") and re.search("Object|Int128", str(values.dtype)):
        values = values.to_list()  # Arrow would get their addresses, or nothing.
    elif hasattr(values, "columns") and hasattr(values, "to_numpy"):  # A vector in each row.
        values = values.to_numpy()
    elif hasattr(values, "isna") and not hasattr(values, "iloc"):  # An index, or pandas' array.
        values = sys.modules["pandas"].Series(
            values.to_flat_index() if _is_pandas(values, "Index") else values
        )
    elif _is_arrow(values) and not _is_pandas(values, "Series"):
        arrow = import_extra("pyarrow", "parquet")
        try:
            values = arrow.chunked_array([values] if isinstance(values, arrow.Array) else values)
        except arrow.ArrowException as error:
            raise SchemaError(f"Arrow cannot read the values: {error}") from None
    if (
        isinstance(values, str | bytes | Mapping | set | frozenset)
        or not isinstance(values, Iterable)
        or getattr(values, "shape", None) == ()
    ):
        raise SchemaError(f"column {name!r} takes a value for each row, found {values!r:.60}")
    return values


def as_sequence(values: Any) -> Any:
    """Converts a result of `column_values` to one that `length_of` and `take` accept."""
    is_ready = isinstance(values, np.ndarray | ColumnView | list | Run) or _is_in_table(values)
    return values if is_ready or is_torch_tensor(values) else list(values)


def _is_in_table(values: Any) -> bool:
    return _is_pandas(values, "Series") or _is_arrow(values)


def length_of(values: Any) -> int:
    return len(values.samples if isinstance(values, Run) else values)


def take(values: Any, places: Array) -> Any:
    """Returns the values at `places`, which ascend."""
    if len(places) == length_of(values):
        return values
    if isinstance(values, Run):
        return values._replace(samples=values.samples.take(places))
    if isinstance(values, ColumnView):
        return ColumnView(selected(view_of_column(values).table, places), values.name)
    if isinstance(values, list):
        return list(map(values.__getitem__, places.tolist()))
    if _is_pandas(values, "Series"):
        return values.iloc[places]
    if _is_arrow(values):
        return imported("chunkwell.interchange.from_arrow").without_views(values).take(places)
    return values[places]


def pieces(values: Any, kind: Column) -> Iterator[Run | Iterable[Any]]:
    """Yields a container's values for a column of `kind`, a bounded number at a time.

    A table's missing values become None. Raises `Refused` at a value that cannot be read.
    """
    if isinstance(values, Run):
        yield values
    elif _is_in_table(values):
        for piece in _table_pieces(values, kind):
            if isinstance(piece, Run) and traits_of(kind).fields is not None:
                piece = piece._replace(is_python=True)  # Records take lists, and no plain array.
            is_other = traits_of(kind).export != "json" and isinstance(piece, Run)
            yield piece if is_other else _from_table(piece, kind)
    elif isinstance(values, np.ndarray | list | tuple | range) or is_torch_tensor(values):
        for piece in slices(values):
            is_objects = getattr(piece, "dtype", "") == np.dtype(object) and piece.ndim == 1
            if isinstance(piece, np.ma.MaskedArray) and piece.ndim == 1:
                yield run_of(piece) or piece.tolist()
            else:
                yield piece.tolist() if is_objects else piece
    else:
        yield values


def slices(values: Any) -> Iterator[Any]:
    step = _PIECE_OBJECTS
    if hasattr(values, "nbytes") and getattr(values, "dtype", "") != np.dtype(object):
        step = min(max(PIECE_BYTES * len(values) // max(values.nbytes, 1), 1), MAX_CHUNK_ROWS)
    positions = getattr(values, "iloc", values)
    return (positions[first : first + step] for first in range(0, len(values), step))


def _table_pieces(values: Any, kind: Column) -> Iterator[Run | list[Any]]:
    if _is_pandas(values, "Series"):
        keeps_nan = holds_nan(kind) and not kind.nullable
        return (series_values(piece, kind, keeps_nan) for piece in slices(values))
    convert = imported("chunkwell.interchange.from_arrow").arrow_values
    return (convert(piece, kind) for chunk in values.chunks for piece in slices(chunk))


def holds_nan(kind: Column) -> bool:
    return bool(re.search("float|complex", traits_of(kind).dtype or ""))


def series_values(series: Any, kind: Column | None, keeps_nan: bool) -> Run | list[Any]:
    """Converts a pandas Series. What is missing is None, but NumPy's NaN stays if `keeps_nan`."""
    own = getattr(series.dtype, "categories", series).dtype
    dtype = getattr(own, "numpy_dtype", own)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
        if isinstance(series.dtype, np.dtype) and (keeps_nan or dtype.kind != "f"):
            run = run_of(series.to_numpy())
        else:
            present = series.notna().to_numpy()
            run = run_of(series.array[present].to_numpy(dtype))
            run = run and run.spread(present)
        if run:
            return run
    elif sys.modules.get("pyarrow") and series.dtype != object:
        arrow, from_arrow = sys.modules["pyarrow"], imported("chunkwell.interchange.from_arrow")
        with suppress(arrow.ArrowException, UnicodeError, TypeError):
            if run := from_arrow.arrow_run(arrow.array(series), kind):
                return cast(Run, run)
    values: list[Any] = series.tolist()
    if (run := run_of(values)) and len(run.samples.shapes) > 1:  # No array or list is a NaN.
        return run
    for place in np.flatnonzero(series.isna().to_numpy()).tolist():
        values[place] = None
    return values


def _from_table(piece: Run | list[Any], kind: Column) -> Run | Iterable[Any]:
    """Undoes what `to_arrow` and `to_pandas` do to JSON and to complex numbers."""
    values = piece.values() if isinstance(piece, Run) else piece
    if traits_of(kind).export == "json":
        return (_parse_json(value) if isinstance(value, str) else value for value in values)
    if traits_of(kind).fields is not None:
        return values
    return run_of(values) or map(_table_value, values)


def _table_value(value: Any) -> Any:
    if type(value) is list or (type(value) is np.ndarray and value.dtype == object and value.ndim):
        return list(map(_table_value, value))
    if type(value) is dict and value.keys() == {"real", "imag"}:
        return complex(value["real"], value["imag"])
    if type(value) is dict and value and value.keys() <= _SIZE_FIELDS:
        raise Refused("it holds only its sizes, as `to_pandas` gives them; leave the column out")
    return value


def _parse_json(text: str) -> Any:
    try:  # The "!" prefix makes `loads` accept NaN, infinities and huge integers.
        return loads(b"!" + text.encode(errors="surrogatepass"))
    except Damaged as error:
        raise Refused(
            f"text from a table is read as JSON, and {error}; to store the text itself, pass a list"
        ) from None


def warn_of_json_strings(values: Any, name: str, kind: Column) -> None:
    """Warns if a listed str looks like a JSON object or array, so was probably meant as one."""
    if traits_of(kind).export != "json" or not isinstance(values, list | tuple | np.ndarray):
        return
    texts = (one for one in values if isinstance(one, str) and one.startswith(("{", "[")))
    if text := next(texts, None):
        with suppress(Refused):
            _parse_json(text)
            warnings.warn(
                f"column {name!r} gets {text!r:.60} as a string. To have JSON text parsed, pass it "
                "in a DataFrame, a Series or an Arrow column",
                stacklevel=1,
            )

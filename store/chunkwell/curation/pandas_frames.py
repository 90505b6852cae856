"""A view as a pandas DataFrame."""

from typing import Any

import pyarrow as pa

from chunkwell.curation.arrow import to_arrow
from chunkwell.read.views import View
from chunkwell.schema import Column
from chunkwell.util.arguments import import_extra


def to_pandas(view: View, columns: Any) -> Any:
    pandas, table = import_extra("pandas", "pandas"), to_arrow(view, columns)
    converted = {
        name: _series(pandas, table[name], view.schema.get(name)) for name in table.column_names
    }
    return pandas.DataFrame(converted, copy=False)


def _series(pandas: Any, column: Any, kind: Column | None) -> Any:
    item = column.type
    is_list = pa.types.is_list(item)
    if is_list and not pa.types.is_nested(item.value_type):
        rows = column.to_numpy()
        return pandas.Series([row if row is None else row.copy() for row in rows], dtype=object)
    if is_list or pa.types.is_struct(item):
        return pandas.Series(column.to_pylist(), dtype=object)
    if pa.types.is_primitive(item) and kind is not None and kind.nullable:
        # Arrow's conversion would turn integers with nulls into floats, and confuse NaN with null.
        values, gaps = column.fill_null(pa.scalar(0).cast(item)), column.is_null()
        by_kind = {"b": "BooleanArray", "f": "FloatingArray"}
        values = values.to_numpy().copy()
        masked = getattr(pandas.arrays, by_kind.get(values.dtype.kind, "IntegerArray"))
        return masked(values, gaps.to_numpy().copy())
    return column.to_pandas().copy()  # A series that shares Arrow's memory is read-only.

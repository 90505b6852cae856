"""A view as a pandas DataFrame."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunkwell.interchange.arrow_scan import to_arrow
from chunkwell.interchange.numbering import numbering_attrs
from chunkwell.read.views import ROW_INDEX, View
from chunkwell.schema import Column
from chunkwell.util.arguments import import_extra


def to_pandas(view: View, columns: Any) -> Any:
    pandas, table = import_extra("pandas", "pandas"), to_arrow(view, columns)
    converted = {
        name: _series(pandas, table[name], view.schema.get(name)) for name in table.column_names
    }
    frame = pandas.DataFrame(converted, copy=False)
    if ROW_INDEX in converted and ROW_INDEX not in view.names:
        frame.attrs = numbering_attrs(view.table)
    return frame


def _vectors(column: Any) -> Any:
    """Returns an array of writable arrays. Those from Arrow's own conversion are read-only."""
    vectors = np.full(len(column), None, object)
    present = column.is_valid().to_numpy()
    bounds = [0, *pc.list_value_length(column).drop_null().to_numpy().cumsum().tolist()]
    items = np.require(pc.list_flatten(column).to_numpy(), None, "W")
    views = map(items.__getitem__, map(slice, bounds, bounds[1:]))
    vectors[present] = np.fromiter(views, object, len(bounds) - 1)
    return vectors


def _series(pandas: Any, column: Any, kind: Column | None) -> Any:
    item = column.type
    is_list = pa.types.is_list(item)
    if is_list and not pa.types.is_nested(item.value_type):
        return pandas.Series(_vectors(column), dtype=object, copy=False)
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

"""A view as a pandas DataFrame."""

from typing import Any

import numpy as np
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
    if pa.types.is_struct(item):
        return pandas.Series(column.to_pylist(), dtype=object)
    if pa.types.is_list(item):
        return pandas.Series(list(_arrays(column)), dtype=object)
    if pa.types.is_primitive(item) and kind is not None and kind.nullable:
        # Arrow would turn integers with gaps into floats, and take NaN for a gap.
        values, gaps = column.fill_null(pa.scalar(0).cast(item)), column.is_null()
        by_kind = {"b": "BooleanArray", "f": "FloatingArray"}
        values = values.to_numpy().copy()
        masked = getattr(pandas.arrays, by_kind.get(values.dtype.kind, "IntegerArray"))
        return masked(values, gaps.to_numpy().copy())
    return column.to_pandas().copy()  # What shares Arrow's memory cannot be edited.


def _arrays(column: Any) -> Any:
    """Each row as one array, where Arrow would give boxes as an array of arrays."""
    for chunk in column.chunks:
        values, axes = chunk.flatten(), []
        while pa.types.is_list(values.type):
            axes.append(len(values[0]) if len(values) else 0)
            values = values.flatten()
        ends = chunk.value_lengths().fill_null(0).to_numpy().cumsum()
        flat = values.to_numpy(zero_copy_only=False).copy().reshape(ends[-1], *axes)
        for row, is_null in zip(
            np.split(flat, ends[:-1]), chunk.is_null().to_pylist(), strict=True
        ):
            yield None if is_null else row

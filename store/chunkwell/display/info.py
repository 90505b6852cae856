"""What `chunkwell info` finds out about a column by reading it."""

from typing import Any

import numpy as np

from chunkwell.analysis.classes import class_counts, has_classes
from chunkwell.display.summary import column_sizes
from chunkwell.read.column_view import ColumnView
from chunkwell.read.tables import Table
from chunkwell.schema import class_names, column_to_json, traits_of

_SHAPES_SAMPLED = 10_000


def column_facts(table: Table, name: str) -> dict[str, Any]:
    """Returns the type, size, class counts, and the range of shapes among up to 10,000 rows."""
    kind = table.schema[name]
    facts: dict[str, Any] = {
        "type": column_to_json(kind),
        "bytes": column_sizes(table, [name])[name],
    }
    if has_classes(kind):
        _, counts = class_counts(table, name)
        facts["classes"] = dict(zip(class_names(kind).values(), counts.tolist(), strict=True))
    if traits_of(kind).codec.gives_arrays and not traits_of(kind).stacks:
        column = ColumnView(table, name)
        rows = np.linspace(0, table.length - 1, min(table.length, _SHAPES_SAMPLED)).astype(int)
        shapes = {column.shape(row) for row in rows.tolist()}
        facts["shapes"] = []
        for rank in sorted({len(shape) for shape in shapes if shape is not None}):
            alike = np.array(
                [shape for shape in shapes if shape is not None and len(shape) == rank], int
            )
            facts["shapes"].append({"min": alike.min(0).tolist(), "max": alike.max(0).tolist()})
    return facts

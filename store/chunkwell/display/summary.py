"""A dataset, described for people."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell.display.classes import class_counts, has_classes
from chunkwell.read.column_view import ColumnView
from chunkwell.read.tables import Table
from chunkwell.schema import class_names, column_to_json, traits_of
from chunkwell.util.arguments import size_text

_SHAPES_SAMPLED = 10_000


def column_sizes(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Stored bytes. For a view, its share of them by row count."""
    return {name: round(table.row_bytes([name]) * table.length) for name in names}


def title(table: Table, names: Sequence[str], is_view: bool) -> str:
    sources = list(
        dict.fromkeys(f"{s.storage.name} (version {s.manifest.version})" for s in table.snapshots)
    )
    more = f" and {len(sources) - 3} more" if len(sources) > 3 else ""
    size = ("about " if is_view else "") + size_text(sum(column_sizes(table, names).values()))
    start = "View of" if is_view else "Dataset"
    return f"{start} {', '.join(sources[:3])}{more}: {table.length:,} rows, {size}"


def describe(table: Table, names: Sequence[str], is_view: bool) -> str:
    sizes = column_sizes(table, names)
    kinds = {name: repr(table.schema[name]) for name in names[:50]}
    name_width, kind_width = max(map(len, kinds)), max(map(len, kinds.values()))
    kind_width = min(kind_width, 50)
    lines = [title(table, names, is_view)]
    for name, kind in kinds.items():
        lines.append(f"  {name:<{name_width}}  {kind:<{kind_width}}  {size_text(sizes[name]):>7}")
    if len(names) > len(kinds):
        lines.append(f"  and {len(names) - len(kinds)} more columns")
    return "\n".join(lines)


def column_facts(table: Table, name: str) -> dict[str, Any]:
    """Type, size, class counts, and the least and greatest shape among up to 10,000 rows."""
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

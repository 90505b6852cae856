"""A dataset, described for people."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell.read.batch import read_batch
from chunkwell.read.column_view import ColumnView
from chunkwell.read.scan import each_row
from chunkwell.read.tables import Table
from chunkwell.read.views import View
from chunkwell.schema import column_to_json, traits_of
from chunkwell.util.arguments import size_text

_SHAPES_SAMPLED, _LABELS_AT_ONCE = 10_000, 1 << 20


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
    if (class_names := traits_of(kind).class_names) is not None:
        counts: Counter[int | None] = Counter()
        for start in range(0, table.length, _LABELS_AT_ONCE):
            rows = np.arange(start, min(start + _LABELS_AT_ONCE, table.length))
            labels = read_batch(table, rows, [name])[name]
            counts.update(labels if isinstance(labels, list) else labels.tolist())
        facts["classes"] = {label: counts[index] for index, label in enumerate(class_names)}
    if (classes := traits_of(kind).classes) is not None:
        ids: Counter[int] = Counter()
        for row in each_row(View(table, [name])):
            ids.update(() if row[name] is None else row[name].tolist())
        facts["classes"] = {label: ids[number] for number, label in classes.items()}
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

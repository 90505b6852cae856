"""The text that describes a dataset or view when it is printed."""

from collections.abc import Sequence

from chunkwell.read.tables import Table
from chunkwell.util.arguments import size_text


def column_sizes(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Returns each column's stored bytes. For a view, this is its share by row count."""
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

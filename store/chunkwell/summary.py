"""A dataset, described for people."""

from collections.abc import Sequence

from chunkwell.arguments import size_text
from chunkwell.read.table import Table


def column_sizes(table: Table, names: Sequence[str]) -> dict[str, int]:
    """Stored bytes. For a view, its share of them by row count."""
    return {name: round(table.row_bytes([name]) * table.length) for name in names}


def describe(table: Table, names: Sequence[str], is_view: bool) -> str:
    sizes, about = column_sizes(table, names), "about " if is_view else ""
    sources = list(
        dict.fromkeys(f"{s.storage.name} (version {s.manifest.version})" for s in table.snapshots)
    )
    title = f"{'View of' if is_view else 'Dataset'} {', '.join(sources[:3])}"
    title += f" and {len(sources) - 3} more" if len(sources) > 3 else ""
    kinds = {name: repr(table.schema[name]) for name in names[:50]}
    name_width, kind_width = max(map(len, kinds)), max(map(len, kinds.values()))
    lines = [f"{title}: {table.length:,} rows, {about}{size_text(sum(sizes.values()))}"]
    for name, kind in kinds.items():
        lines.append(f"  {name:<{name_width}}  {kind:<{kind_width}}  {size_text(sizes[name]):>7}")
    if len(names) > len(kinds):
        lines.append(f"  and {len(names) - len(kinds)} more columns")
    return "\n".join(lines)

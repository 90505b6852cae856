"""Fills a mount's cache."""

from collections.abc import Sequence

import numpy as np

from chunkwell.arguments import size_text
from chunkwell.errors import UsageError
from chunkwell.progress import progress_bar
from chunkwell.read.fetch import Appetite
from chunkwell.read.table import Table

_STRETCH_BYTES, _STRETCH_ROWS = 64 << 20, 1 << 20


def warm(table: Table, names: Sequence[str], progress: bool | None) -> None:
    row_bytes = table.row_bytes(names)
    room = min(snapshot.storage.cache_size for snapshot in table.snapshots)
    if not room:
        raise UsageError("warm() fills a cache; open the dataset with cw.mount()")
    if row_bytes * table.length > room:
        raise UsageError(
            f"{size_text(row_bytes * table.length)} do not fit a cache of {size_text(room)}; "
            "raise cache_size, or warm a select() of fewer rows or columns"
        )
    step = int(min(max(_STRETCH_BYTES / max(row_bytes, 1), 1), _STRETCH_ROWS))
    with progress_bar(progress, "warm", round(row_bytes * table.length), "B") as bar:
        for start in range(0, table.length, step):
            rows = np.arange(start, min(start + step, table.length))
            table.holding(rows, names, Appetite(strict=True))
            bar.update(round(row_bytes * (start + len(rows))) - bar.n)

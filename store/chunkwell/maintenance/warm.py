"""Fills a mount's cache."""

import math
from collections.abc import Iterator, Sequence

from chunkwell.errors import UsageError
from chunkwell.read.scan import fetched_plans
from chunkwell.read.tables import Table
from chunkwell.read.tiles import fetched_tiles
from chunkwell.read.views import View
from chunkwell.util.arguments import size_text
from chunkwell.util.progress import progress_bar
from chunkwell.versions.row_ids import load_ids


def warm(table: Table, names: Sequence[str], progress: bool | None) -> None:
    # Windows and steps may overlap and share values, so their total is capped at what is stored.
    cap = table.stored_bytes(names) / max(table.length, 1) if table.has_layers else math.inf
    row_bytes = min(table.typical_row_bytes(names), cap)
    room = min(snapshot.storage.cache_size for snapshot in table.snapshots)
    if not room:
        raise UsageError("warm() fills a cache; open the dataset with cw.mount()")
    if row_bytes * table.length > room:
        raise UsageError(
            f"{size_text(row_bytes * table.length)} do not fit a cache of {size_text(room)}; "
            "raise cache_size, or warm a select() of fewer rows or columns"
        )
    view = View(table, names)
    for snapshot in table.snapshots:
        snapshot.release()  # Chunks held in memory may have been evicted from the disk cache.
    with progress_bar(progress, "warm", round(row_bytes * table.length), "B") as bar:
        for rows in _fetched(view):
            bar.update(round(row_bytes * rows.stop) - bar.n)
        bar.update(round(row_bytes * table.length) - bar.n)
    for snapshot in table.snapshots:
        snapshot.remember()
        load_ids(snapshot.storage, snapshot.manifest)
        snapshot.release()
    # A cache never reports a failure to keep something, so read it all back.
    misses = [snapshot.storage.misses for snapshot in table.snapshots]
    for _ in _fetched(view):
        if misses != [snapshot.storage.misses for snapshot in table.snapshots]:
            raise UsageError(
                f"the rows did not stay in the cache of {size_text(room)}: the chunks that they "
                "lie in do not fit, or its disk is full or read-only"
            )


def _fetched(view: View) -> Iterator[range]:
    """Fetches a view's rows and their tiles. Yields ranges whose `stop` is the progress so far."""
    for rows, plan in fetched_plans(view):
        for one in plan.values():
            for _ in fetched_tiles(one) if one.columns[0].tiles else ():
                yield range(rows.start)
        yield rows

"""Finds the rows whose value in a column cannot be read, so that the others can be counted."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.display.rows import UNREADABLE
from chunkwell.errors import CorruptionError
from chunkwell.read.derived import selected
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Table
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.base import Array

_MOST_READS = 200
"""For one damaged chunk. Healthy rows next to the damage may be left out with it."""


def unreadable_rows(table: Table, name: str) -> Array:
    """Returns a bool for each row. It reads the whole column."""
    is_lost = np.zeros(table.length, bool)
    for rows in _by_chunk(table, name):
        is_lost[rows] = True
        try:
            plan_rows(table, rows[:1], [name])
            for part in _undamaged_parts(table, name, rows):
                is_lost[part] = False
        except UNREADABLE:
            check_cancelled()
    return is_lost


def _by_chunk(table: Table, name: str) -> Iterator[Array]:
    """Yields the table's rows that each chunk holds, in their stored order."""
    for snapshot, stored, places, _ in table.route(np.arange(table.length)):
        column = snapshot.manifest.columns.get(name)
        entries = snapshot.trees.walk(column.table) if column else ()
        starts = [start for start, entry in entries if not entry.height]
        order = stored.argsort()
        rows = order if places is None else places[order]
        yield from filter(len, np.split(rows, stored[order].searchsorted(starts)))


def _undamaged_parts(table: Table, name: str, rows: Array) -> Iterator[Array]:
    parts = deque([rows])
    for _ in range(_MOST_READS):
        if not parts:
            return
        part = parts.popleft()
        try:
            deque(map_blocks(selected(table, part), name, lambda _, plan: read_block(plan)), 0)
        except CorruptionError:
            parts.extend(np.array_split(part, 2) if len(part) > 1 else ())
        else:
            yield part

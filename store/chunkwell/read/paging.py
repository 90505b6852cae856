"""Tells the system which pages of mapped chunks to read from the disk.

Chunks are mapped with read-ahead off, since it would pull in a hundred times a small random row.
Alone, that would leave one wait for the disk at each page. So while the disk is in use, a batch
asks for all its ranges at once, and a chunk is read whole once a seventh of it has been wanted.
That keeps the bytes read within eight times those asked for. Rows under an eighth of a page are
past that bound from the start, so they count as the pages that they cost.
"""

import mmap
import os
from contextlib import suppress
from functools import cache

import numpy as np

from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.storage import mapping
from chunkwell.storage.disk_activity import disk_is_busy

_PROBE_EVERY_BYTES = 512 << 10
_WHOLE_FROM_SHARE = 1 / 7
_LARGEST_WHOLE_CHUNK = 64 << 20


@cache
def _memory_bytes() -> int:
    """Of the machine, or of the container if that has less."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:
        size = min(size, int(limit.read()))
    return size


def announce(plan: Plan, is_busy: bool) -> None:
    """Starts reading a plan's pages, if the disk is busy or some of them are not in memory."""
    mapped = [one for one in plan.values() if any(column.has_maps for column in one.columns)]
    if is_busy or any(map(_has_cold_page, mapped)):
        row_bytes = sum(max(column.row_bytes for column in one.columns) for one in mapped)
        for one in mapped:
            _announce_column(one, mmap.PAGESIZE if 8 * row_bytes < mmap.PAGESIZE else 0)


def _has_cold_page(plan: ColumnPlan) -> bool:
    """Touches a few pages, which costs far less than announcing them all."""
    if not any(map(plan.is_large, plan.columns)):
        return False
    owners, starts, ends = plan.stored_ranges(0).T
    totals = np.cumsum(ends - starts)
    for position in range(0, totals.max(initial=0), _PROBE_EVERY_BYTES):
        at = totals.searchsorted(position, "right")
        file, offset = plan.chunks[owners[at]].file, ends[at] - (totals[at] - position)
        if file.mapped and bytes(file.data[offset : offset + 1]) and disk_is_busy():
            return True
    return False


def _announce_column(plan: ColumnPlan, least_bytes: int) -> None:
    # Where the column cannot stay in memory, only consecutive reads count towards a whole chunk.
    stays = sum(column.stored.table.size for column in plan.columns) < _memory_bytes() // 2
    for owner, start, end in plan.stored_ranges(0).tolist():
        file = plan.chunks[owner].file
        if not file.mapped:
            continue
        if not (stays or file.read_to - (8 << 10) <= start <= file.read_to + (64 << 10)):
            file.asked = 0
        size, was_read_whole = file.entry.footer, file.asked < 0
        file.asked, file.read_to = file.asked + max(end - start, least_bytes), end
        if file.asked >= size * _WHOLE_FROM_SHARE and size <= _LARGEST_WHOLE_CHUNK:
            mapping.will_need(file.data, start, size)
            mapping.will_need(file.data, 0, start)
            file.asked -= size
        elif not was_read_whole:
            mapping.will_need(file.data, start, end)

"""Tells the operating system which pages of local chunks to prefetch from disk.

The system's own read-ahead is off, since for one small random row it would read a hundred times
that row's size. Without it, each page that is not in memory would wait for the disk in turn. So
while the disk is in use, a batch asks for all its pages at once.

Once reads have asked for a seventh of a chunk, the whole chunk is prefetched. So at most eight
times the bytes asked for are read. A tiny row needs a whole page anyway, and counts as one.
"""

import mmap

import numpy as np

from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.storage import mapping
from chunkwell.storage.disk_activity import disk_is_busy
from chunkwell.util.machine import memory_bytes

_PROBE_EVERY_BYTES = 512 << 10
_WHOLE_FROM_SHARE = 1 / 7
_LARGEST_WHOLE_CHUNK = 64 << 20


def prefetch(plan: Plan, is_busy: bool) -> None:
    """Starts reading a plan's pages, if the disk is busy or some of them are not in memory."""
    local = [
        one
        for one in plan.values()
        if one.chunks and any(column.has_maps or column.has_paths for column in one.columns)
    ]
    if is_busy or any(map(_has_cold_page, local)):
        row_bytes = sum(max(column.row_bytes for column in one.columns) for one in local)
        for one in local:
            _prefetch_column(one, mmap.PAGESIZE if 8 * row_bytes < mmap.PAGESIZE else 0)


def _has_cold_page(plan: ColumnPlan) -> bool:
    """Whether touching a few of a large plan's pages makes the process read from disk.

    This costs far less than prefetching pages that are already in memory.
    """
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


def _prefetch_column(plan: ColumnPlan, min_bytes: int) -> None:
    # If the column cannot stay in memory, only sequential reads count towards a whole chunk.
    fits_in_memory = sum(column.stored.table.size for column in plan.columns) < memory_bytes() // 2
    for owner, start, end in plan.stored_ranges(0).tolist():
        file = plan.chunks[owner].file
        if not (file.mapped or file.path):
            continue
        will_need = mapping.will_need if file.mapped else mapping.will_need_file
        source = file.path or file.data
        # A read is sequential if it starts near the end of the previous one.
        if not (fits_in_memory or -(8 << 10) <= start - file.last_read_end <= 64 << 10):
            file.bytes_requested = 0
        size, was_read_whole = file.entry.footer, file.bytes_requested < 0
        file.bytes_requested += max(end - start, min_bytes)
        file.last_read_end = end
        if file.bytes_requested >= size * _WHOLE_FROM_SHARE and size <= _LARGEST_WHOLE_CHUNK:
            will_need(source, start, size)
            will_need(source, 0, start)
            file.bytes_requested -= size
        elif not was_read_whole:
            will_need(source, start, end)

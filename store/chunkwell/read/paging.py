"""Tells the operating system which pages of local chunks to prefetch from disk.

The system's own read-ahead is off, since for one small random row it would read a hundred times
that row's size. Without it, each page that is not in memory would wait for the disk in turn. So
while the disk is in use, a batch asks for all its pages at once.

Whole chunks come from a disk several times as fast as their rows do one by one. So for each byte
that is asked for, up to seven more are read as whole chunks. A column that fits in memory pools
that allowance, and spends it on the next chunk that it reads. In other columns, and where a row is
much smaller than its page, each chunk waits until a seventh of its own bytes have been asked for.
If all of a batch's columns are tiny, each row counts as a page.
"""

import mmap

import numpy as np

from chunkwell.read.chunks import ChunkFile
from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.storage import mapping
from chunkwell.storage.disk_activity import disk_is_busy
from chunkwell.util.machine import memory_bytes

_PROBE_EVERY_BYTES = 512 << 10
_WHOLE_FACTOR = 7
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
    column = plan.columns[0]
    is_pooled = fits_in_memory and max(column.row_bytes, min_bytes) >= mmap.PAGESIZE // 2
    for owner, start, end in plan.stored_ranges(0).tolist():
        file = plan.chunks[owner].file
        if not (file.mapped or file.path):
            continue
        # A read is sequential if it starts near the end of the previous one.
        if not (fits_in_memory or -(8 << 10) <= start - file.last_read_end <= 64 << 10):
            file.bytes_requested = 0
        size, was_read_whole = file.entry.footer, file.bytes_requested < 0
        file.bytes_requested += (requested := max(end - start, min_bytes))
        file.last_read_end = end
        column.allowance += _WHOLE_FACTOR * requested
        if was_read_whole:
            continue
        allowance = column.allowance if is_pooled else _WHOLE_FACTOR * file.bytes_requested
        if size <= min(allowance, _LARGEST_WHOLE_CHUNK):
            _will_need(file, start, size)
            _will_need(file, 0, start)
            file.bytes_requested -= size
            column.allowance -= size
        else:
            _will_need(file, start, end)
            # Pages are read whole.
            column.allowance -= start % mmap.PAGESIZE + -end % mmap.PAGESIZE


def _will_need(file: ChunkFile, start: int, end: int) -> None:
    if file.path:
        mapping.will_need_file(file.path, start, end)
    else:
        mapping.will_need(file.data, start, end)

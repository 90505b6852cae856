"""Tells the system which pages of mapped chunks to read from the disk.

Chunks are mapped with read-ahead off, since it would pull in a hundred times a small random row.
Alone, that would leave one wait for the disk at each page. So while the disk is in use, a batch
asks for all its ranges at once, and a chunk is read whole once a seventh of it has been wanted.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from chunkwell.read.plan import ColumnPlan
from chunkwell.storage import mapping

LARGE = 4 << 20
"""A read of more bytes than this is announced even if the disk has been idle."""
_WHOLE_FROM_SHARE = 1 / 7
_LARGEST_WHOLE_CHUNK = 64 << 20


@cache
def _memory_bytes() -> int:
    """Of the machine, or of the container if that has less."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        size = min(size, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return size


def advise(plan: ColumnPlan) -> None:
    # Where the column cannot stay in memory, only consecutive reads count towards a whole chunk.
    stays = sum(column.stored.table.size for column in plan.columns) < _memory_bytes() // 2
    for owner, start, end in plan.stored_ranges(0).tolist():
        file = plan.chunks[owner].file
        if not file.mapped:
            continue
        if not (stays or file.read_to - (8 << 10) <= start <= file.read_to + (64 << 10)):
            file.asked = 0
        size, was_read_whole = file.entry.footer, file.asked < 0
        file.asked, file.read_to = file.asked + end - start, end
        if file.asked >= size * _WHOLE_FROM_SHARE and size <= _LARGEST_WHOLE_CHUNK:
            mapping.will_need(file.data, start, size)
            mapping.will_need(file.data, 0, start)
            file.asked -= size
        elif not was_read_whole:
            mapping.will_need(file.data, start, end)

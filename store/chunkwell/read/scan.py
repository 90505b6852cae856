"""Reads through many rows or chunks in order, holding a bounded number of bytes.

The generators `del` each plan or batch so that it is freed before the next one is read.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.batch import AS_VALUES, Batch, Forms, batch_to_rows, read_plan
from chunkwell.read.chunks import ChunkPlace, OpenColumn, open_chunks
from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.read.fetch import Download, downloads_within
from chunkwell.read.plan import plan_chunk, plan_rows, slice_plan
from chunkwell.read.views import View
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

BATCH_BYTES = 1 << 20
FETCH_BYTES = 16 << 20
_FIRST_PLAN_ROWS, _MAX_PLAN_ROWS = 64, 1 << 14
_GROUP_BYTES, _GROUP_CHUNKS = 32 << 20, 256


def fetched_plans(view: View) -> Iterator[tuple[range, Plan]]:
    """Yields (rows, fetched plan) over a whole view. A plan is one row or fetches up to 16 MiB.

    The first plans are small, so a loop that stops early reads little.
    """
    table, names = view
    row_bytes = max(table.row_bytes(names), 16 * len(names), 1)
    max_count = int(min(max(FETCH_BYTES / row_bytes, 1), _MAX_PLAN_ROWS))
    first, count = 0, min(_FIRST_PLAN_ROWS, max_count)
    while first < table.length:
        count = min(count, table.length - first)
        plan = plan_rows(table, np.arange(first, first + count), names)
        for start, stop, part in fetched_in_parts(plan, count):
            yield range(first + start, first + stop), part
            del part
        first, count = first + count, min(4 * count, max_count)


def fetched_in_parts(plan: Plan, count: int) -> Iterator[tuple[int, int, Plan]]:
    """Fetches a plan of `count` rows up to 16 MiB at a time. Yields (start, stop, plan)."""

    def download_for(start: int, stop: int) -> Download:
        return Download(slice_plan(plan, start, stop).values())

    for start, stop, download in downloads_within(FETCH_BYTES, download_for, 0, count):
        yield start, stop, download.run().applied_to(slice_plan(plan, start, stop))
        del download


def runs_within(sizes: Array, max_bytes: int, max_rows: int) -> Iterator[tuple[int, int]]:
    """Yields (start, stop) for runs of items within both limits. A run has at least one item."""
    ends, start = sizes.cumsum(), 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] - sizes[start] + max_bytes, "right"))
        yield start, (start := min(max(stop, start + 1), start + max_rows))


def small_plans(
    view: View, max_bytes: int = BATCH_BYTES, max_rows: int = 1024
) -> Iterator[tuple[range, Plan]]:
    """Yields (rows, fetched plan) over a view. A plan is one row or decodes within `max_bytes`."""
    for planned, plan in fetched_plans(view):
        first, sizes = planned.start, np.zeros(len(planned), np.int64)
        for name in plan:
            sizes += plan[name].decoded_sizes()
        for start, stop in runs_within(sizes, max_bytes, max_rows):
            yield range(first + start, first + stop), slice_plan(plan, start, stop)
        del plan


def batches(
    view: View, forms: Forms = AS_VALUES, max_bytes: int = BATCH_BYTES, max_rows: int = 1024
) -> Iterator[tuple[range, Batch]]:
    for rows, plan in small_plans(view, max_bytes, max_rows):
        # Popped from a list, so that this frame holds no reference to the batch while suspended.
        ready = [(rows, read_plan(plan, forms))]
        del plan
        yield ready.pop()


def each_row(view: View, forms: Forms = AS_VALUES) -> Iterator[dict[str, Any]]:
    for rows, batch in batches(view, forms):
        yield from batch_to_rows(view.table, batch, len(rows))
        del batch


def whole_chunks(
    places: Iterable[ChunkPlace],
) -> Iterator[tuple[ChunkPlace, ColumnPlan | CorruptionError]]:
    """Yields each place with a plan for its whole chunk, or with the error from opening it.

    Many chunks are requested at once, and none is added to the cache of open chunks.
    """
    group: list[ChunkPlace] = []
    size = 0
    for place in places:
        if group and (size + place.entry.size > _GROUP_BYTES or len(group) == _GROUP_CHUNKS):
            yield from _open_group(group)
            group, size = [], 0
        group.append(place)
        size += place.entry.size
    yield from _open_group(group)


def intact_chunks(places: Iterable[ChunkPlace]) -> Iterator[tuple[ChunkPlace, ColumnPlan]]:
    """Does as `whole_chunks`, but raises an error instead of yielding it."""
    for place, plan in whole_chunks(places):
        if isinstance(plan, CorruptionError):
            raise plan
        yield place, plan


def _open_group(
    places: list[ChunkPlace],
) -> Iterator[tuple[ChunkPlace, ColumnPlan | CorruptionError]]:
    """Opens chunks in one round of requests. On corruption, bisects to find the bad ones."""
    try:
        chunks = open_chunks(places, lambda _: True)
    except CorruptionError as error:
        if len(places) == 1:
            yield places[0], error
        else:
            yield from _open_group(places[: len(places) // 2])
            yield from _open_group(places[len(places) // 2 :])
        return
    for place, chunk in zip(places, chunks, strict=True):
        yield place, plan_chunk(place.column, chunk)


def tiles_under(column: OpenColumn, chunks: Iterable[tuple[int, Entry]]) -> Iterator[ChunkIndex]:
    """Yields the tile table of every sample in `chunks`, which are (first row, entry) pairs."""
    if column.tiles:
        with delaying_forks:
            from chunkwell.read.tiles import tile_tables

        for _, plan in intact_chunks(ChunkPlace(column, at, entry, at) for at, entry in chunks):
            yield from filter(None, tile_tables(plan))

"""Step one of a read: from rows to the chunks and byte ranges that hold them.

It reads chunk tables and footers, and no sample.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from types import MappingProxyType
from typing import TYPE_CHECKING, cast

import numpy as np

from chunkwell.read import cache
from chunkwell.read.chunks import START, TINY_ROW_BYTES, ChunkPlace, OpenColumn, open_to_keep
from chunkwell.read.column_plan import ColumnPlan, Opened, Plan
from chunkwell.read.parts import of_parts
from chunkwell.read.tables import ROW_ID, Route, Snapshot, Table, time_ranges
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import TimeRange
from chunkwell_encoders.kernels import Chunk

if TYPE_CHECKING:
    from chunkwell.read.windows import Windowed

NONE_OPENED: Opened = MappingProxyType({})

_INT32 = np.dtype(np.int32)
_MANY_ROWS, _OPENING_STRIDE = 1 << 16, 1024


def plan_rows(
    table: Table, rows: Array, names: Sequence[str], opened: Opened = NONE_OPENED
) -> Plan:
    """Plans a read of whole samples. In a table of windows, timed columns are cut to each window.

    Chunks are looked up in `opened` first, and any that are missing are opened.
    """
    routes = table.route(rows)
    if not (table.assembled or ROW_ID in names or any([route.layers for route in routes])):
        return _plan_whole(routes, len(rows), names, opened)
    others = [name for name in names if name not in table.assembled]
    plan = plan_routes(routes, len(rows), others, opened) if others else {}
    if len(others) == len(names):
        return plan
    assembled = imported("chunkwell.read.assemblers").planner(table, rows, routes, opened)
    return {name: plan.get(name) or assembled(name) for name in names}


def plan_routes(routes: list[Route], count: int, names: Sequence[str], opened: Opened) -> Plan:
    """Does as `plan_rows`, for columns that are assembled on none of these routes."""
    stored = _always_stored(routes, names)
    plan = _plan_whole(routes, count, stored, opened)
    timed = [name for name in stored if plan[name].columns[0].codec.is_timed]
    if timed and any([route.windows for route in routes]):
        ranges = _time_ranges(routes, count)
        plan |= {name: of_parts(plan[name], ranges) for name in timed}
    return {name: plan.get(name) or _plan_added(routes, count, name) for name in names}


def _plan_whole(routes: list[Route], count: int, names: Sequence[str], opened: Opened) -> Plan:
    routes = _by_snapshot(routes)
    plan = _locate(routes, count, names, opened)
    if plan is None and count >= _MANY_ROWS:
        # A sparse sample opens most chunks. Finding the unopened chunk of every row would be slow.
        some = [np.append(route.rows[::_OPENING_STRIDE], route.rows[-1:]) for route in routes]
        sample = [route._replace(rows=rows) for route, rows in zip(routes, some, strict=True)]
        _open(sample, names, opened)
        plan = _locate(routes, count, names, opened)
    if plan is None:
        plan = _locate(routes, count, names, _open(routes, names, opened))
    assert plan is not None
    return plan


def _always_stored(routes: list[Route], names: Sequence[str]) -> list[str]:
    """Returns the names that are neither row ids nor added by a layer on any of these routes."""
    added = {name for route in routes for layer, _ in route.layers for name in layer.added}
    added |= {ROW_ID for route in routes if ROW_ID not in route.snapshot.schema}
    return [name for name in names if name not in added]


def _time_ranges(routes: list[Route], count: int) -> Sequence[TimeRange | None]:
    ranges: list[TimeRange | None] = [None] * count
    for route in routes:
        own = time_ranges(route) if route.windows else []
        places = range(count) if route.places is None else route.places.tolist()
        for place, times in zip(places, own, strict=False):
            ranges[place] = times
    return ranges


def _plan_added(routes: list[Route], count: int, name: str) -> ColumnPlan:
    """Plans the ids, or a column that a layer adds. Other parts of a concat may store it."""
    plans: list[ColumnPlan] = []
    plan_of_values = imported("chunkwell.read.in_memory").plan_of_values
    for route in routes:
        if adding := route.adding(name):
            table, rows = cast("tuple[Windowed, Array]", adding)
            plans.append(plan_of_values(table.added[name], table.values(name, rows)))
        elif name not in (snapshot := route.snapshot).schema:
            plans.append(plan_of_values(snapshot.columns[name], snapshot.ids.of_stored(route.rows)))
        else:
            plans.append(_plan_whole([route._replace(places=None)], 0, [name], NONE_OPENED)[name])
    if routes[0].places is None:
        return plans[0]
    merge = _Merge(routes, count)
    columns, chunks, owners, stored = zip(
        *[(p.columns[0], p.chunks, p.owners, p.rows) for p in plans], strict=True
    )
    return merge.plan(columns, chunks, owners, merge.in_order(stored))


def open_rows(table: Table, rows: Array, names: Sequence[str]) -> Opened:
    """Opens and caches the chunks that hold `rows`."""
    routes = table.route(rows)
    return _open(_by_snapshot(routes), _always_stored(routes, names), NONE_OPENED)


def plan_stored(column: OpenColumn, rows: Array) -> ColumnPlan:
    """The plan for some stored rows of one column."""
    owners = np.empty(len(rows), _INT32)
    chunks, missing = kernels.locate(column.chunks, rows, owners)
    if missing:
        opened = list(map(column.keep, open_to_keep(column.places(rows), lambda _: False)))
        chunks, _ = kernels.locate(opened, rows, owners)
    return ColumnPlan((column,), chunks, owners, rows)


def slice_plan(plan: Plan, start: int, stop: int) -> Plan:
    return {name: one.cut(start, stop) for name, one in plan.items()}


def plan_chunk(column: OpenColumn, chunk: Chunk) -> ColumnPlan:
    """The plan for all of one chunk's samples."""
    owners, rows = np.zeros(chunk.end - chunk.start, np.int32), np.arange(chunk.start, chunk.end)
    return ColumnPlan((column,), (chunk,), owners, rows)


def _by_snapshot(routes: list[Route]) -> list[Route]:
    """Merges routes so that each snapshot has one, even if a concatenation includes it twice."""
    if len(routes) == 1 or len({route.snapshot for route in routes}) == len(routes):
        return routes
    by_snapshot: dict[Snapshot, list[Route]] = {}
    for route in routes:
        by_snapshot.setdefault(route.snapshot, []).append(route)
    joined = []
    for snapshot, alike in by_snapshot.items():
        _, rows, places, _ = zip(*alike, strict=True)
        joined.append(Route(snapshot, np.concatenate(rows), np.concatenate(places)))
    return joined


def _locate(routes: list[Route], count: int, names: Sequence[str], opened: Opened) -> Plan | None:
    """Builds a plan from chunks that are already open. Returns None if any chunk is not."""
    plan: Plan = {}
    merge = None if routes[0].places is None else _Merge(routes, count)
    for name in names:
        columns, chunks, owners = [], [], []
        for snapshot, rows, _, _ in routes:
            column, own = snapshot.columns[name], np.empty(len(rows), _INT32)
            known = opened and opened.get(column)
            found, missing = kernels.locate(known or column.chunks, rows, own)
            if missing:
                return None
            columns.append(column)
            chunks.append(found)
            owners.append(own)
        if merge:
            plan[name] = merge.plan(columns, chunks, owners, merge.stored_rows)
        else:
            plan[name] = ColumnPlan(columns, found, own, rows)
    return plan


class _Merge:
    """Joins what was found on each route, with the rows in the order requested."""

    def __init__(self, routes: list[Route], count: int) -> None:
        _, rows, places, _ = zip(*routes, strict=True)
        self._order, self._counts = np.empty(count, np.intp), list(map(len, rows))
        self._order[np.concatenate(places)] = np.arange(count)
        self.stored_rows = self.in_order(rows)

    def in_order(self, parts: Sequence[Array]) -> Array:
        return np.concatenate(parts).take(self._order)

    def plan(
        self,
        columns: Sequence[OpenColumn],
        chunks: Sequence[tuple[Chunk, ...]],
        owners: Sequence[Array],
        rows: Array,
    ) -> ColumnPlan:
        firsts = np.array([0, *accumulate(map(len, chunks[:-1]))], _INT32).repeat(self._counts)
        merged = (np.concatenate(owners) + firsts).take(self._order)
        return ColumnPlan(columns, tuple(chain.from_iterable(chunks)), merged, rows)


def _open(routes: list[Route], names: Sequence[str], known: Opened) -> Opened:
    """Returns the chunks that the routes need, opening any that are not open.

    This takes one round of requests per level of the chunk tables, then one for the footers.
    """
    opened: dict[OpenColumn, list[Chunk]] = {}
    places: list[ChunkPlace] = []
    for snapshot, rows, _, _ in routes:
        owners, unopened = np.empty(len(rows), np.int32), []
        for name in names:
            column = snapshot.columns[name]
            chunks, missing = kernels.locate(known.get(column) or column.chunks, rows, owners)
            opened[column] = list(chunks)
            if missing:
                unopened.append((column, rows[owners < 0]))
        if snapshot.storage.remote:
            snapshot.trees.load_pages([(column.stored.table, some) for column, some in unopened])
        places += [place for column, some in unopened for place in column.places(some)]

    tiny_bytes = 0

    def is_read_whole(place: ChunkPlace) -> bool:
        nonlocal tiny_bytes
        column, _, entry, _ = place
        # Chunks of tiny rows are read whole while the budget has room, but never on a mount: if
        # its downloads depended on free memory, `warm` could not guarantee offline reads.
        is_uncached = not (column.storage.maps or column.storage.cache_size)
        if not is_uncached or entry.size > TINY_ROW_BYTES * entry.rows:
            return False
        tiny_bytes += entry.size
        return tiny_bytes <= cache.open_chunks.spare(1 / 2)

    for place, chunk in zip(places, open_to_keep(places, is_read_whole), strict=True):
        opened[place.column].append(place.column.keep(chunk))
    for found in opened.values():
        found.sort(key=START)
    return opened

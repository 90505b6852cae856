"""Step one of a read: from rows to the chunks and byte ranges that hold them.

It reads chunk tables and footers, and no sample.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TypeAlias

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read import cache
from chunkwell.read.chunks import START, TINY_ROW_BYTES, ChunkPlace, Column, open_chunks
from chunkwell.read.tables import Route, Snapshot, Table
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.format.parts import Elements, Excerpt, Part, Picks, Region, excerpt_for
from chunkwell_encoders.kernels import Chunk

Opened: TypeAlias = Mapping[Column, list[Chunk]]
"""Some chunks of each column, in row order. Holding them keeps them open, whatever the budget."""
NONE_OPENED: Opened = MappingProxyType({})

_VALUE_BYTES = 64  # About what Python takes for any value that is an object of its own.
_FILE_BITS = 40
_INT32 = np.dtype(np.int32)


@dataclass(slots=True)
class ColumnPlan:
    """Some samples of one column, in the order that they were asked for. Never changed."""

    columns: Sequence[Column]
    """The column in each dataset that the rows come from. They all read alike."""
    chunks: tuple[Chunk, ...]
    owners: Array
    """The place in `chunks` of each sample's chunk."""
    rows: Array
    """Each sample's stored row."""
    excerpts: Sequence[Excerpt | None] | None = None
    """Where parts of samples are wanted, the bytes under each. None for a sample that is None."""
    needed: Callable[[], Array] | None = None
    """For tiles: gives the span of bytes to fetch of each. `cut` and `take` drop it."""

    def cut(self, start: int, stop: int) -> "ColumnPlan":
        """The plan for some of the samples. It lists only their chunks."""
        if stop - start == len(self.rows) and self.needed is None:
            return self
        some = self.take(slice(start, stop))
        some.excerpts = self.excerpts and self.excerpts[start:stop]
        return some

    def take(self, places: slice | Array) -> "ColumnPlan":
        """The same for the whole of any of the samples."""
        owners, chunks = self.owners[places], self.chunks
        if len(chunks) > 1:
            used, owners = np.unique(owners, return_inverse=True)
            chunks, owners = tuple([chunks[at] for at in used.tolist()]), owners.astype(np.int32)
        return ColumnPlan(self.columns, chunks, owners, self.rows[places])

    def moved_to(self, origin: Column) -> "ColumnPlan":
        """The plan for samples of one chunk, opened again in another copy of its column."""
        chunk = self.chunks[self.owners[0]]
        place = ChunkPlace(origin, chunk.start, chunk.file.entry, self.rows.item(0))
        chunks = tuple(open_chunks([place], lambda _: False))
        return ColumnPlan((origin,), chunks, np.zeros_like(self.owners), self.rows, self.excerpts)

    def spans(self) -> tuple[Array, Array, Array | None]:
        """The owners, rows and spans of bytes to read, as the kernels take them."""
        if self.excerpts is None:
            return self.owners, self.rows, self.needed and self.needed()
        counts = [len(excerpt.spans) if excerpt else 0 for excerpt in self.excerpts]
        spans = [np.zeros((0, 2), np.int64), *(found.spans for found in self.excerpts if found)]
        return self.owners.repeat(counts), self.rows.repeat(counts), np.concatenate(spans)

    def stored_ranges(self, gap: int) -> Array:
        """Rows of an owner, a start and an end: the ranges of the files that hold the samples.

        They are in order, and two that are at most `gap` apart are given as one.
        """
        try:
            found = kernels.stored_ranges(self.chunks, *self.spans())
        except Damaged:
            chunks, _, _ = self._reopened()
            found = kernels.stored_ranges(chunks, *self.spans())
        ranges = np.frombuffer(found, np.int64).reshape(-1, 3)
        if len(ranges) < 2:
            return ranges
        # As positions in one long file, with the chunks far apart.
        starts, ends = np.sort((ranges[:, :1] << _FILE_BITS) + ranges[:, 1:], axis=0).T
        apart = starts[1:] - ends[:-1] > gap
        starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
        owners = starts >> _FILE_BITS
        return np.stack([owners, starts - (owners << _FILE_BITS), ends - (owners << _FILE_BITS)], 1)

    def shapes(self) -> list[Shape | None]:
        """Of the whole samples. None for one that is None."""
        try:
            return kernels.shapes(self.chunks, self.owners, self.rows)
        except Damaged:
            return kernels.shapes(*self._reopened())

    def sizes(self) -> Array:
        """Rows of each whole sample's bytes, before compression, and its number of elements."""
        sizes = np.empty((len(self.rows), 2), np.int64)
        try:
            kernels.measure(self.chunks, self.owners, self.rows, sizes)
        except Damaged:
            kernels.measure(*self._reopened(), sizes)
        return sizes

    def _reopened(self) -> tuple[tuple[Chunk, ...], Array, Array]:
        """For when a mapped footer has changed. Opening it again mends that or names the file."""
        rows = self.rows[np.unique(self.owners, return_index=True)[1]].tolist()
        chunks = [self.chunks[owner] for owner in np.unique(self.owners).tolist()]
        places = [
            ChunkPlace(chunk.file.column(), chunk.start, chunk.file.entry, row)
            for chunk, row in zip(chunks, rows, strict=True)
        ]
        opened = dict(zip(chunks, open_chunks(places, lambda _: False), strict=True))
        return tuple(opened.get(chunk, chunk) for chunk in self.chunks), self.owners, self.rows

    def decoded_sizes(self) -> Array:
        """About the memory that each sample takes once it is decoded."""
        column = self.columns[0]
        codec = column.codec
        if column.is_plain and self.excerpts is None:
            return np.full(len(self.rows), codec.plain_size)
        sizes = self.sizes()
        for place, excerpt in enumerate(self.excerpts or ()):
            if excerpt:
                sizes[place] = excerpt.size, excerpt.elements
        sizes *= codec.bytes_per_byte, codec.bytes_per_element
        decoded: Array = np.maximum(sizes[:, 0], sizes[:, 1]) + _VALUE_BYTES
        return decoded

    def part_for(self, picks: Sequence[Picks], shape: Shape) -> Part | None:
        """For picks on a sample's first axis, or where it is tiled on any of its first axes."""
        if self.columns[0].tiles:
            return Region(tuple(picks))
        if not picks or len(first := picks[0]) == shape[0]:
            return None
        return Elements(
            np.arange(first.start, first.stop, first.step)
            if type(first) is range
            else np.asarray(first)
        )

    def of_parts(self, parts: Sequence[Part | None]) -> "ColumnPlan":
        """The plan for a part of each sample. None is all of it."""
        excerpts: list[Excerpt | None] = []
        samples = self.owners.tolist(), self.rows.tolist(), self.sizes()[:, 0].tolist()
        wanted = zip(parts, self.shapes(), *samples, strict=True)
        for place, (part, shape, owner, row, size) in enumerate(wanted):
            chunk = self.chunks[owner]
            try:
                cuts = chunk.footer.cuts(row - chunk.start)
                excerpts.append(None if shape is None else excerpt_for(part, cuts, size, shape))
            except Damaged as error:
                raise self.corruption(place, error) from None
        return replace(self, excerpts=excerpts)

    def corruption(self, place: int, cause: Damaged) -> CorruptionError:
        """The error that names one sample's file and row."""
        file = self.chunks[self.owners[place]].file
        column: Column = file.column()
        return column.corruption(file.entry, self.rows.item(place), cause)


Plan: TypeAlias = dict[str, ColumnPlan]


def plan_rows(
    table: Table, rows: Array, names: Sequence[str], opened: Opened = NONE_OPENED
) -> Plan:
    """The plan for whole samples. It looks in `opened` first, and opens any chunk that it lacks."""
    routes = _routes(table, rows)
    plan = _locate(routes, len(rows), names, opened)
    if plan is None:
        plan = _locate(routes, len(rows), names, _open(routes, names, (), opened))
    assert plan is not None
    return plan


def open_rows(table: Table, rows: Array, names: Sequence[str], whole: Collection[str]) -> Opened:
    """The chunks under some rows. Those of the columns in `whole` are read whole, and kept."""
    return _open(_routes(table, rows), names, whole, NONE_OPENED)


def plan_stored(column: Column, rows: Array) -> ColumnPlan:
    """The plan for some stored rows of one column."""
    chunks, owners = (
        open_chunks(column.places(rows), lambda _: False),
        np.empty(len(rows), np.int32),
    )
    return ColumnPlan((column,), kernels.locate(chunks, rows, owners)[0], owners, rows)


def cut_plan(plan: Plan, start: int, stop: int) -> Plan:
    return {name: one.cut(start, stop) for name, one in plan.items()}


def plan_chunk(column: Column, chunk: Chunk) -> ColumnPlan:
    """The plan for all of one chunk's samples."""
    owners, rows = np.zeros(chunk.end - chunk.start, np.int32), np.arange(chunk.start, chunk.end)
    return ColumnPlan((column,), (chunk,), owners, rows)


def _routes(table: Table, rows: Array) -> list[Route]:
    """With one route for each version, even if a concatenation has it twice."""
    routes = table.route(rows)
    if len(routes) == 1:
        return routes
    by_snapshot: dict[Snapshot, list[Route]] = {}
    for route in routes:
        by_snapshot.setdefault(route.snapshot, []).append(route)
    return [
        Route(snapshot, *(np.concatenate(side) for side in list(zip(*alike, strict=True))[1:]))
        for snapshot, alike in by_snapshot.items()
    ]


def _locate(routes: list[Route], count: int, names: Sequence[str], opened: Opened) -> Plan | None:
    """None if a chunk is not open."""
    plans: list[Plan] = []
    for snapshot, rows, _ in routes:
        plan: Plan = {}
        plans.append(plan)
        for name in names:
            column, owners = snapshot.columns[name], np.empty(len(rows), _INT32)
            known = opened and opened.get(column)
            chunks, missing = kernels.locate(known or column.chunks, rows, owners)
            if missing:
                return None
            plan[name] = ColumnPlan((column,), chunks, owners, rows)
    if routes[0].places is None:
        return plan
    return {name: _joined([plan[name] for plan in plans], routes, count) for name in names}


def _joined(plans: list[ColumnPlan], routes: list[Route], count: int) -> ColumnPlan:
    chunks: list[Chunk] = []
    owners, rows = np.empty(count, np.int32), np.empty(count, np.int64)
    for plan, route in zip(plans, routes, strict=True):
        owners[route.places], rows[route.places] = plan.owners + len(chunks), plan.rows
        chunks += plan.chunks
    return ColumnPlan([plan.columns[0] for plan in plans], tuple(chunks), owners, rows)


def _open(
    routes: list[Route], names: Sequence[str], whole: Collection[str], known: Opened
) -> Opened:
    """One round of requests for each level of the chunk tables, then one for the footers."""
    opened: dict[Column, list[Chunk]] = {}
    places: list[ChunkPlace] = []
    for snapshot, rows, _ in routes:
        owners, unopened = np.empty(len(rows), np.int32), []
        for name in names:
            column = snapshot.columns[name]
            chunks, missing = kernels.locate(known.get(column) or column.chunks, rows, owners)
            opened[column] = list(chunks)
            if missing:
                unopened.append((column, rows if missing == len(rows) else rows[owners < 0]))
        if snapshot.storage.remote:
            snapshot.trees.load_pages([(column.stored.table, some) for column, some in unopened])
        places += [place for column, some in unopened for place in column.places(some)]

    taken = 0

    def is_read_whole(place: ChunkPlace) -> bool:
        nonlocal taken
        column, _, entry, _ = place
        # What a mount fetches must not depend on free memory, or `warm` could promise nothing.
        is_uncached = not (column.storage.maps or column.storage.cache_size)
        if not is_uncached or entry.size > TINY_ROW_BYTES * entry.rows:
            return column.name in whole
        taken += entry.size
        return column.name in whole or taken <= cache.open_chunks.spare()

    for place, chunk in zip(places, open_chunks(places, is_read_whole), strict=True):
        opened[place.column].append(place.column.keep(chunk))
    for found in opened.values():
        found.sort(key=START)
    return opened

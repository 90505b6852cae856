"""Checks every file of a version, and names what is damaged."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from chunkwell.errors import CorruptionError, Damage
from chunkwell.read.chunks import TILE_BITS, ChunkPlace, OpenColumn
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.fetch import fetch
from chunkwell.read.parts import of_parts
from chunkwell.read.scan import BATCH_BYTES, runs_within, whole_chunks
from chunkwell.read.tables import Snapshot
from chunkwell.read.values import values_of
from chunkwell.versions import log
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.row_ids import load_ids
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.parts import Elements
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_MAX_LISTED, _LARGE_BYTES = 20, 32 << 20
_Table = tuple[OpenColumn, ChunkIndex, int]
"""A column, a chunk table of its rows or tiles, and the number of the first row or tile."""


def verify(snapshot: Snapshot, names: Sequence[str]) -> None:
    damage = tuple(_find_damage(snapshot, names))
    if damage:
        lines = [f"dataset {snapshot.storage.name} is damaged; restore these files from a copy:"]
        lines += [f"  {item}" for item in damage[:_MAX_LISTED]]
        if len(damage) > _MAX_LISTED:
            lines.append(f"  and {len(damage) - _MAX_LISTED} more, listed in this error's .damage")
        error = CorruptionError("\n".join(lines))
        error.damage = damage
        raise error


def _find_damage(snapshot: Snapshot, names: Sequence[str]) -> Iterator[Damage]:
    """Reads and decodes everything afresh, trusting no cache."""
    storage, manifest = snapshot.storage.uncached(), snapshot.manifest
    try:
        log.read_version(storage, manifest.version)
    except CorruptionError as error:
        key = storage.describe(log.manifest_key(manifest.version))
        yield Damage(key, None, range(0), str(error))
    try:
        load_ids(storage, manifest)
    except CorruptionError as error:
        yield from error.damage
    trees = Trees(storage)
    try:
        number = load_deletions(trees, manifest).row_number
    except CorruptionError as error:
        yield Damage("index", None, range(0), str(error))
        return
    found: list[Damage] = []
    columns = [OpenColumn(trees, name, manifest.columns[name]) for name in names]
    for column in columns:
        column.stacks = False  # A deleted row may hold None, whatever the column's shape.
    trees.load_children([column.stored.table for column in columns])
    _check_tables([(column, column.stored.table, 0) for column in columns], found)
    order = {name: at for at, name in enumerate(names)}
    for item in sorted(found, key=lambda item: (order[item.column or ""], item.rows.start)):
        yield item._replace(rows=range(number(item.rows.start), number(item.rows.stop)))


def _check_tables(tables: Iterable[_Table], found: list[Damage]) -> None:
    """Checks every chunk under these chunk tables, and any tiles, adding damage to `found`."""
    for place, plan in whole_chunks(p for table in tables for p in _chunks_under(*table, found)):
        if isinstance(plan, CorruptionError):
            found.append(_damage_to(place, plan))
        elif place.column.tiles:
            _check_tables(_tables_of_tiles(place.column.tiles, plan, found), found)
        else:
            _check_chunk(plan, found)


def _tables_of_tiles(tiles: OpenColumn, plan: ColumnPlan, found: list[Damage]) -> Iterator[_Table]:
    """Yields the chunk table of each tiled sample in `plan`."""
    for place, row in enumerate(plan.rows.tolist()):
        for table in filter(None, _check_row(plan.cut(place, place + 1), found)):
            yield tiles, table, row << TILE_BITS


def _chunks_under(
    column: OpenColumn, node: ChunkIndex, first: int, found: list[Damage]
) -> Iterator[ChunkPlace]:
    """Yields the chunks under `node`. An unreadable page is added to `found`, and skipped."""
    column.trees.load_children([node])
    for offset, entry in zip(node.starts, node.entries, strict=False):
        place = ChunkPlace(column, first + offset, entry, first + offset)
        if not entry.height:
            yield place
            continue
        try:
            page = column.trees.page(entry)
        except CorruptionError as error:
            found.append(_damage_to(place, error))
        else:
            yield from _chunks_under(column, page, place.start, found)


def _damage_to(place: ChunkPlace, error: CorruptionError) -> Damage:
    number = place.column.row_number  # For a tile, this gives the row of its sample.
    rows = range(number(place.start), number(place.start + place.entry.rows - 1) + 1)
    return Damage(place.entry.key, place.column.name, rows, error.damage[0].reason)


def _check_chunk(plan: ColumnPlan, found: list[Damage]) -> None:
    """Decodes a chunk's samples in batches. A batch that fails is decoded again row by row."""
    (plan,) = fetch({"": plan}).values()
    sizes = plan.decoded_sizes()
    for start, stop in runs_within(sizes, BATCH_BYTES, MAX_CHUNK_ROWS):
        if plan.columns[0].codec.is_indexed and sizes[start] > _LARGE_BYTES:
            _check_file(plan.cut(start, stop), found)
            continue
        if plan.columns[0].codec.is_timed and sizes[start] > _LARGE_BYTES:
            _check_in_parts(plan.cut(start, stop), found)
            continue
        try:
            values_of(plan.cut(start, stop))
        except CorruptionError:
            for place in range(start, stop):
                _check_row(plan.cut(place, place + 1), found)


def _check_in_parts(plan: ColumnPlan, found: list[Damage]) -> None:
    """Checks one long recording part by part, since decoded it may be larger than memory."""
    size, shape = plan.sizes().item(0), plan.shapes()[0] or ()
    cuts = None
    with suppress(Damaged, CorruptionError):  # Without a table of cuts, it is checked whole.
        cuts = plan.cut_table(0, size, shape)
    parts = [replace(plan, excerpts=[one]) for one in cuts.of_everything(64)] if cuts else [plan]
    for part in parts:
        if not _check_row(part, found):
            break


def _check_file(plan: ColumnPlan, found: list[Damage]) -> None:
    """Checks one large video or sound file, which is decoded part by part.

    Its bytes are checked first, since decoding does not read all of them.
    """
    if _check_row(plan, found, "bytes"):
        count, *inner = plan.shapes()[0] or (0,)
        # A part has about `8 * _LARGE_BYTES` values. The 16 shortens parts of tiny elements.
        step = max(8 * _LARGE_BYTES // (math.prod(inner) + 16), 1)
        parts = (Elements(np.arange(at, min(at + step, count))) for at in range(0, count, step))
        for part in parts:
            if not _check_row(of_parts(plan, [part]), found):
                break


def _check_row(plan: ColumnPlan, found: list[Damage], form: Form = "value") -> Any:
    """Returns one row's value as a batch of one. If it is damaged, returns an empty list.

    The damage is added to `found`, merged with the last entry if that is adjacent in the same file.
    """
    try:
        return values_of(plan, form)
    except CorruptionError as error:
        (damage,) = error.damage
        if found and found[-1].file == damage.file and found[-1].rows.stop >= damage.rows.start:
            last = found.pop()
            damage = last._replace(rows=range(last.rows.start, damage.rows.stop))
        found.append(damage)
        return []

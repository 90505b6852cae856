"""Finds the rows whose stored values are equal. They are matched by digest, and then compared."""

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.analysis.links import first_of_equal
from chunkwell.curation.comparing import plans_differ, tile_bytes
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.derived import Selected
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Table
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.samples import seed_for

_COMPARED_AT_ONCE = 1 << 12  # Their leaders are scattered, so each may be a request.


def equal_leaders(table: Table, name: str, progress: bool | None) -> Array:
    """Returns, for each row, the first row that has the same stored value. None gives -1."""
    size = traits_of(table.schema[name]).codec.plain_size
    is_own_digest = size in (1, 2, 4, 8)

    def digest(rows: range, plan: ColumnPlan) -> tuple[Array, Array]:
        if plan.columns[0].tiles:
            return _digests_of_tiles(plan)
        samples = read_block(plan, "run")
        places = np.flatnonzero(samples.shapes[0] >= 0)
        return places, samples.elements(f"u{size}") if is_own_digest else samples.digests()[places]

    digests, has_value = np.zeros(table.length, np.uint64), np.zeros(table.length, bool)
    for block, (places, found) in map_blocks(table, name, digest, progress, decodes=False):
        digests[block.start + places], has_value[block.start + places] = found, True
    leaders, rows = np.full(table.length, -1), np.flatnonzero(has_value)
    while len(rows):  # It repeats only if different values have one digest.
        leaders[rows] = rows[first_of_equal(digests[rows])]
        if is_own_digest:
            break
        rows = rows[leaders[rows] != rows]
        rows = rows[_differ(table, name, rows, leaders[rows], progress)]
    return leaders


def _digests_of_tiles(plan: ColumnPlan) -> tuple[Array, Array]:
    digests = {}
    for place, shape in enumerate(plan.shapes()):
        if shape is not None:
            digests[place] = seed_for(shape, 0)
            for tile in tile_bytes(plan.cut(place, place + 1)):
                digests[place] = checksum(tile, digests[place])
    return np.array(list(digests), np.int64), np.array(list(digests.values()), np.uint64)


def _differ(table: Table, name: str, rows: Array, others: Array, progress: bool | None) -> Array:
    def compare(own: range, plan: ColumnPlan) -> Array:
        return plans_differ(plan, plan_rows(table, others[own.start : own.stop], [name])[name])

    found = map_blocks(
        Selected(table, rows), name, compare, progress, max_rows=_COMPARED_AT_ONCE, decodes=False
    )
    return np.concatenate([np.zeros(0, bool), *(differs for _, differs in found)])

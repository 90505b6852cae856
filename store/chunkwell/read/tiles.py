"""Reads tiled samples, by turning a plan for samples into plans for the tiles that they need.

A column's tiles are the rows of a second, sparse column, so they are opened, cached and fetched
like any other rows. The sample itself is a chunk table of its tiles, and is read only to find tile
chunks that are not open.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.chunks import START, TILE_BITS, ChunkPlace, OpenColumn, open_chunks
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.fetch import fetch
from chunkwell.read.gather import gather_boxes
from chunkwell.read.plan import NONE_OPENED
from chunkwell.read.values import fetch_values
from chunkwell.schema import traits_of
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.codecs.tiled import Cover, TileBatch, TiledCodec
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.parts import Part, paste_box
from chunkwell_encoders.kernels import Chunk
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import recycled_array

_FETCH_BYTES, _FETCH_TILES, _TILES_AT_ONCE = 32 << 20, 1 << 14, 16

_Group = list[tuple[int, TileBatch]]
"""Tiles to fetch together, as pairs of a sample's index in the plan and some of its tiles."""


def read_tiled(plan: ColumnPlan, form: Form, opened: Opened = NONE_OPENED) -> Any:
    """The counterpart of `values_of` for a tiled column. It fetches about 32 MiB at a time."""
    codec, covers = _codec(plan), _covers(plan)
    _check_sizes(plan, covers)
    values: list[Any] = [None] * len(plan.rows)
    parts, region = _parts(plan), None
    for wanted in _in_groups(covers, codec):
        tiles, done = _plan_group(plan, wanted, opened), 0
        (fetched,) = fetch({"": tiles}).values()
        for place, pieces in wanted:
            own, cover = slice(done, done := done + len(pieces.numbers)), covers[place]
            if isinstance(codec.tiles, TensorCodec):
                if region is None:
                    region = recycled_array(cover.shape, codec.tiles.dtype)
                try:
                    gather_boxes(fetched, own, pieces.boxes, region)
                except Damaged:  # Reading whole tiles retries past a cache, or names the bad row.
                    _paste(tiles.take(own), pieces, cover.shape, region)
            else:
                region = _paste(fetched.take(own), pieces, cover.shape, region)
            # Finish each sample at once to free its region, which may be far larger than the crop.
            if pieces.are_last and region is not None:
                values[place], region = codec.finish(region, cover, parts[place], form), None
    is_whole = plan.excerpts is None and form == "value"
    stacks = is_whole and traits_of(plan.columns[0].stored.kind).stacks
    return codec.stack(values) if stacks else values


def plan_tiles(plan: ColumnPlan) -> ColumnPlan:
    """Returns one plan for all the tiles that `read_tiled` would read."""
    _check_sizes(plan, covers := _covers(plan))
    wanted = [pieces for group in _in_groups(covers, _codec(plan)) for pieces in group]
    return _plan_group(plan, wanted, NONE_OPENED) if wanted else plan


def fetched_tiles(plan: ColumnPlan) -> Iterator[ColumnPlan]:
    """Yields fetched plans for every tile of a plan's whole samples, about 32 MiB at a time."""
    for wanted in _in_groups(_covers(plan), _codec(plan)):
        yield fetch({"": _plan_group(plan, wanted, NONE_OPENED)})[""].take(slice(None))


def tile_tables(plan: ColumnPlan) -> list[ChunkIndex | None]:
    """Reads each sample's chunk table of tiles. The plan must be for whole samples."""
    tables: list[ChunkIndex | None] = fetch_values(plan)
    return tables


def _codec(plan: ColumnPlan) -> TiledCodec:
    return cast(TiledCodec, plan.columns[0].codec)


def _parts(plan: ColumnPlan) -> list[Part | None]:
    return [excerpt and excerpt.part for excerpt in plan.excerpts or [None] * len(plan.rows)]


def _covers(plan: ColumnPlan) -> dict[int, Cover]:
    """Returns the tiles that each sample needs, by its index in the plan. Omits None samples."""
    covers = {}
    for place, (shape, part) in enumerate(zip(plan.shapes(), _parts(plan), strict=True)):
        try:
            if shape is not None:
                covers[place] = _codec(plan).cover(shape, part)
        except Damaged as error:
            raise plan.corruption(place, error) from None
    return covers


def _check_sizes(plan: ColumnPlan, covers: Mapping[int, Cover]) -> None:
    for place, cover in covers.items():
        if (size := math.prod(cover.shape) * _codec(plan).bytes_per_element) > MAX_SAMPLE_BYTES:
            column = plan.chunks[plan.owners[place]].file.column()
            raise UsageError(
                f"column {column.name!r}, row {column.row_number(plan.rows.item(place))}: shape "
                f"{cover.shape} takes {size:,} bytes, more than the limit of "
                f"{MAX_SAMPLE_BYTES >> 30} GiB a read; take a part: ds[{column.name!r}][0, :64]"
            )


def _in_groups(covers: Mapping[int, Cover], codec: TiledCodec) -> Iterator[_Group]:
    """Splits the tiles into groups of about `_FETCH_BYTES` or `_FETCH_TILES`."""
    group: _Group = []
    fullness = 0.0
    for place, cover in covers.items():
        tile_bytes = math.prod([axis[0][1] for axis in cover.segments]) * codec.bytes_per_element
        max_tiles = min(max(_FETCH_BYTES // max(tile_bytes, 1), 1), _FETCH_TILES)
        for pieces in cover.pieces(max_tiles):
            group.append((place, pieces))
            if (fullness := fullness + len(pieces.numbers) / max_tiles) >= 1:
                yield group
                group, fullness = [], 0
    if group:
        yield group


def _paste(
    tiles: ColumnPlan, pieces: TileBatch, shape: Shape, region: Array | None
) -> Array | None:
    """Decodes whole tiles and copies their boxes into `region`, allocating it if it is None."""
    for at, (stored, box) in enumerate(zip(tiles.shapes(), pieces.boxes.tolist(), strict=True)):
        if stored != tuple([size for size, *_ in box]):
            raise tiles.corruption(at, Damaged(f"a tile has the wrong shape, {stored}"))
    for start in range(0, len(tiles.rows), _TILES_AT_ONCE):
        values = fetch_values(tiles.cut(start, min(start + _TILES_AT_ONCE, len(tiles.rows))))
        for value, box in zip(values, pieces.boxes[start:][: len(values)].tolist(), strict=True):
            region = recycled_array(shape, value.dtype) if region is None else region
            paste_box(value, box, region)
    return region


def _plan_group(plan: ColumnPlan, wanted: _Group, opened: Opened) -> ColumnPlan:
    """Returns the plan for a group's tiles, as rows of the tile column."""
    places = np.array([place for place, _ in wanted]).repeat([len(p.numbers) for _, p in wanted])
    rows = (plan.rows[places] << TILE_BITS) + np.concatenate([some.numbers for _, some in wanted])
    tile_columns = [chunk.file.column().tiles for chunk in plan.chunks]
    columns = list(dict.fromkeys(tile_columns))
    chunks: tuple[Chunk, ...] = ()
    owners = np.empty(len(rows), np.int32)
    for column in columns:
        own: Any = slice(None)
        if len(columns) > 1:
            own = np.array([other is column for other in tile_columns])[plan.owners[places]]
        found, their_owners = _locate_tiles(column, rows[own], plan, places[own], opened)
        chunks, owners[own] = chunks + found, their_owners + len(chunks)
    tiles, codec = ColumnPlan(columns, chunks, owners, rows), _codec(plan).tiles
    if isinstance(codec, TensorCodec):
        tiles.needed = lambda: np.concatenate([some.spans(codec.item_size) for _, some in wanted])
    return tiles


def _locate_tiles(
    column: OpenColumn, rows: Array, plan: ColumnPlan, places: Array, opened: Opened
) -> tuple[tuple[Chunk, ...], Array]:
    """Returns the chunks and owners for the tiles at `rows`, opening any chunks that are missing.

    `places` gives the index in `plan` of each tile's sample.
    """
    owners = np.empty(len(rows), np.int32)
    chunks, missing = kernels.locate(opened.get(column) or column.chunks, rows, owners)
    if not missing:
        return chunks, owners
    lacking = np.flatnonzero(owners < 0)
    lacking = lacking[rows[lacking].argsort()]
    starts = np.unique(rows[lacking] >> TILE_BITS, return_index=True)[1]
    samples = plan.take(places[lacking[starts]])
    firsts = (samples.rows << TILE_BITS).tolist()
    tiles_by_sample = np.split(rows[lacking], starts[1:])
    tables = list(zip(filter(None, tile_tables(samples)), firsts, tiles_by_sample, strict=True))
    column.trees.load_pages([(table, tiles - first) for table, first, tiles in tables])
    unopened: list[ChunkPlace] = [
        place for table, first, tiles in tables for place in column.places(tiles, table, first)
    ]
    fresh = map(column.keep, open_chunks(unopened, lambda _: False))
    return kernels.locate(sorted([*chunks, *fresh], key=START), rows, owners)[0], owners

"""Reads tiled samples. A plan for parts of samples becomes plans for the tiles under those.

The tiles of a whole column are the rows of a second, sparse column, so they are opened, cached and
fetched as any rows are. A sample itself is read only to find chunks of tiles that are not open.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, cast

import numpy as np

from chunkwell.errors import CorruptionError, UsageError
from chunkwell.read.chunks import TILE_BITS, ChunkPlace, Column, open_chunks
from chunkwell.read.fetch import fetch
from chunkwell.read.plan import NONE_OPENED, ColumnPlan, Opened
from chunkwell.read.values import fetch_values, values_of
from chunkwell.schema import traits_of
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.codecs.tiled import Piece, TiledCodec
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.parts import Excerpt, Part, Picks
from chunkwell_encoders.kernels import Chunk
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import recycled_array

_FETCH_BYTES, _FETCH_TILES, _DECODE_BYTES = 32 << 20, 4096, 2 << 20
_START = attrgetter("start")

_Wanted = tuple[int, Piece]
"""A sample's place in a plan, and a piece of it."""


def read_tiled(plan: ColumnPlan, form: Form, opened: Opened = NONE_OPENED) -> Any:
    """What `values_of` gives for other columns. It fetches about 32 MiB of tiles at a time."""
    codec, shapes = _codec(plan), plan.shapes()
    picks = _picks(plan, shapes)
    for place, own in enumerate(picks):
        _check_size(plan, place, own or ())
    regions: list[Any] = [None] * len(shapes)
    for wanted in _in_groups(_pieces(plan, picks), codec, _FETCH_BYTES):
        (tiles,), done = fetch({"": _plan_for(plan, wanted, opened)}).values(), 0
        for some in _in_groups(wanted, codec, _DECODE_BYTES):
            values = values_of(tiles.cut(done, done := done + len(some)))
            for (place, piece), value in zip(some, values, strict=True):
                if regions[place] is None:
                    shape = tuple(map(len, picks[place] or ()))
                    regions[place] = recycled_array(shape, value.dtype)
                if piece.target:
                    regions[place][piece.target] = _taken(value, piece, codec.tiles.is_c_order)
    for place, part in enumerate(_parts(plan)):
        if regions[place] is not None:
            regions[place] = codec.finish(regions[place], part, form)
    is_whole = plan.excerpts is None and form == "value"
    stacks = is_whole and traits_of(plan.columns[0].stored.kind).stacks
    return codec.stack(regions) if stacks else regions


def plan_tiles(plan: ColumnPlan) -> ColumnPlan:
    """One plan for all the tiles that `read_tiled` would read."""
    return _plan_for(plan, list(_pieces(plan, _picks(plan, plan.shapes()))), NONE_OPENED)


def fetched_tiles(plan: ColumnPlan) -> Iterator[ColumnPlan]:
    """Plans for every tile of some samples in turn, each whole, 32 MiB at a time."""
    pieces = _pieces(plan, _picks(plan, plan.shapes()))
    for wanted in _in_groups(pieces, _codec(plan), _FETCH_BYTES):
        yield fetch({"": replace(_plan_for(plan, wanted, NONE_OPENED), excerpts=None)})[""]


def tile_tables(plan: ColumnPlan) -> list[ChunkIndex | None]:
    """Each sample's table of tiles."""
    tables: list[ChunkIndex | None] = fetch_values(replace(plan, excerpts=None))
    return tables


def _codec(plan: ColumnPlan) -> TiledCodec:
    return cast(TiledCodec, plan.columns[0].codec)


def _parts(plan: ColumnPlan) -> list[Part | None]:
    return [excerpt and excerpt.part for excerpt in plan.excerpts or [None] * len(plan.rows)]


def _picks(plan: ColumnPlan, shapes: Sequence[Shape | None]) -> list[list[Picks] | None]:
    picks_for = _codec(plan).picks_for
    return [
        None if shape is None else picks_for(shape, part)
        for shape, part in zip(shapes, _parts(plan), strict=True)
    ]


def _check_size(plan: ColumnPlan, place: int, picks: Sequence[Picks]) -> None:
    shape = tuple(map(len, picks))
    if (size := math.prod(shape) * _codec(plan).bytes_per_element) > MAX_SAMPLE_BYTES:
        column = plan.chunks[plan.owners[place]].file.column()
        raise UsageError(
            f"column {column.name!r}, row {column.row_number(plan.rows.item(place))}: shape "
            f"{shape} takes {size:,} bytes, more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB a "
            f"read; take a smaller part, as in ds[{column.name!r}][row, :64]"
        )


def _pieces(plan: ColumnPlan, picks: Sequence[Sequence[Picks] | None]) -> Iterator[_Wanted]:
    codec = _codec(plan)
    for place, (shape, some) in enumerate(zip(plan.shapes(), picks, strict=True)):
        if shape is not None and some is not None:
            try:
                codec.check_stored(shape)
            except Damaged as error:
                raise _corruption(plan, place, error) from None
            yield from ((place, piece) for piece in codec.pieces(shape, some))


def _corruption(plan: ColumnPlan, place: int, error: Damaged) -> CorruptionError:
    file = plan.chunks[plan.owners[place]].file
    column: Column = file.column()
    return column.corruption(file.entry, plan.rows.item(place), error)


def _in_groups(
    pieces: Iterable[_Wanted], codec: TiledCodec, max_bytes: int
) -> Iterator[list[_Wanted]]:
    group: list[_Wanted] = []
    size = 0
    for wanted in pieces:
        group.append(wanted)
        size += math.prod(wanted[1].shape) * codec.bytes_per_element
        if size >= max_bytes or len(group) == _FETCH_TILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stretch(piece: Piece) -> tuple[int, int]:
    """The start and end of what a piece takes on its tile's first axis."""
    first = piece.source[0]
    return (first.start, first.stop) if isinstance(first, slice) else (first[0], first[-1] + 1)


def _taken(tile: Array, piece: Piece, is_cut: bool) -> Array:
    """`is_cut`: whether `tile` holds only the piece's stretch."""
    first, *others = piece.source
    if is_cut:
        first = slice(None, None, first.step) if isinstance(first, slice) else first - first[0]
    tile = tile[first]
    if all([type(picks) is slice for picks in others]):
        return tile[(slice(None), *others)]
    for axis, picks in enumerate(others, 1):
        tile = tile[(*[slice(None)] * axis, picks)]
    return tile


def _plan_for(plan: ColumnPlan, wanted: Sequence[_Wanted], opened: Opened) -> ColumnPlan:
    places = np.array([place for place, _ in wanted], np.int64)
    rows = (plan.rows[places] << TILE_BITS) + np.array([p.number for _, p in wanted], np.int64)
    of_chunks = [chunk.file.column().tiles for chunk in plan.chunks]
    columns = list(dict.fromkeys(of_chunks))
    chunks: tuple[Chunk, ...] = ()
    owners = np.empty(len(rows), np.int32)
    for column in columns:
        own: Any = slice(None)
        if len(columns) > 1:
            own = np.array([other is column for other in of_chunks])[plan.owners[places]]
        found, their_owners = _located(column, rows[own], plan, places[own], opened)
        chunks, owners[own] = chunks + found, their_owners + len(chunks)
    tiles = ColumnPlan(columns, chunks, owners, rows)
    for at, (shape, (_, piece)) in enumerate(zip(tiles.shapes(), wanted, strict=True)):
        if shape != piece.shape:
            raise _corruption(tiles, at, Damaged(f"a tile has shape {shape}, not {piece.shape}"))
    codec = _codec(plan).tiles
    if codec.is_c_order:  # Then only the blocks under a piece's stretch are needed.
        tiles.excerpts = [_excerpt(piece, codec.item_size) for _, piece in wanted]
    return tiles


def _excerpt(piece: Piece, item_size: int) -> Excerpt:
    (start, stop), inner = _stretch(piece), piece.shape[1:]
    step = math.prod(inner) * item_size
    return Excerpt(np.array([[start * step, stop * step]]), (int(stop - start), *inner), None)


def _located(
    column: Column, rows: Array, plan: ColumnPlan, places: Array, opened: Opened
) -> tuple[tuple[Chunk, ...], Array]:
    """The chunks and owners of some tiles. `places` has each one's sample in `plan`."""
    owners = np.empty(len(rows), np.int32)
    chunks, missing = kernels.locate(opened.get(column) or column.chunks, rows, owners)
    if not missing:
        return chunks, owners
    lacking = np.unique(rows[owners < 0], return_index=True)
    starts = np.unique(lacking[0] >> TILE_BITS, return_index=True)[1]
    samples = plan.take(places[owners < 0][lacking[1][starts]])
    tables = [
        (table or ChunkIndex(), row << TILE_BITS, tiles)
        for table, row, tiles in zip(
            tile_tables(samples),
            samples.rows.tolist(),
            np.split(lacking[0], starts[1:]),
            strict=True,
        )
    ]
    column.trees.load_pages([(table, tiles - first) for table, first, tiles in tables])
    unopened: list[ChunkPlace] = [
        place for table, first, tiles in tables for place in column.places(tiles, table, first)
    ]
    fresh = map(column.keep, open_chunks(unopened, lambda _: False))
    return kernels.locate(sorted([*chunks, *fresh], key=_START), rows, owners)[0], owners

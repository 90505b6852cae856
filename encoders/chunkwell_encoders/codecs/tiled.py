"""Samples that are stored as tiles.

The tiles are the rows of a chunk table of their own, in C order. The sample is that table's root.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, Form, ShapePattern, check_shape, fixed
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.parts import Cropped, Part, Picks, Region
from chunkwell_encoders.limits import MAX_TILES

_SLAB_BYTES = 32 << 20


class Piece(NamedTuple):
    """What a region takes from one tile."""

    number: int
    shape: Shape
    """The tile's."""
    source: tuple[slice | Array, ...]
    """On each axis of the tile."""
    target: tuple[slice, ...]
    """Where that goes in the region."""


class TiledCodec(Codec):
    """Decodes a sample to the table of its tiles, and knows which tile holds what.

    Args:
        tiles: the codec of a tile.
        tile: a tile's sizes.
        spare_axis: where a sample may have one more axis than `tile`: "channels" are last and stay
            whole, and "instances" are first and each have their own tiles.
        pattern: the shape that the column declares.
    """

    def __init__(
        self,
        tiles: Codec,
        tile: Shape,
        spare_axis: Literal["channels", "instances"] | None,
        pattern: ShapePattern,
    ) -> None:
        self.tiles, self._tile, self._spare_axis, self._pattern = tiles, tile, spare_axis, pattern
        self.fixed_shape, self.slow = fixed(pattern), tiles.slow
        self.bytes_per_element = tiles.bytes_per_element or tiles.item_size

    def check_rank(self, rank: int | None) -> None:
        """Raises `Refused` unless the tile suits samples of this rank. None is the declared one."""
        rank = len(self._pattern) if rank is None and self._pattern is not None else rank
        if self._spare_axis == "channels" and len(self._tile) != 2:
            raise Refused(f"an image's tile is (height, width), found {self._tile}")
        if rank is not None and rank - len(self._tile) not in (0, bool(self._spare_axis)):
            raise Refused(f"tile {self._tile} has {len(self._tile)} axes, but the shape has {rank}")

    def tile_of(self, shape: Shape) -> Shape:
        """With a size for every axis of a sample."""
        if len(shape) == len(self._tile):
            return self._tile
        return (
            (1, *self._tile) if self._spare_axis == "instances" else (*self._tile, shape[-1] or 1)
        )

    def grid_of(self, shape: Shape) -> Shape:
        """The tiles along each axis. An empty sample has one tile, which holds its dtype."""
        if 0 in shape:
            return (1,) * len(shape)
        return tuple(
            -(-size // side) for size, side in zip(shape, self.tile_of(shape), strict=True)
        )

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        raise NotImplementedError("a tiled sample is written from `split`")

    def check_stored(self, shape: Shape) -> None:
        """Raises `Damaged` for a shape that could not have been written."""
        try:
            self._check(shape)
        except Refused as error:
            raise Damaged(str(error)) from None

    def _check(self, shape: Shape) -> None:
        check_shape(shape, self._pattern, 0)
        self.check_rank(len(shape))
        if (count := math.prod(self.grid_of(shape))) > MAX_TILES:
            raise Refused(f"{count:,} tiles are more than the limit of {MAX_TILES:,} a sample")

    def decode(self, data: Buffer, shape: Shape) -> ChunkIndex:
        self.check_stored(shape)
        table = ChunkIndex.decode(data)
        if table.rows != math.prod(self.grid_of(shape)):
            raise Damaged(f"{table.rows} tiles do not make a sample of shape {shape}")
        return table

    def split(self, value: Any) -> tuple[Shape, Iterator[tuple[bytes, Shape]]]:
        """A value's shape, and its tiles as samples. An array-like is read a slab at a time."""
        is_sliceable = all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__"))
        source = value if is_sliceable and len(value.shape) else self.tiles.whole_array(value)
        shape = given = tuple(map(int, source.shape))
        self.check_rank(len(shape))
        if self._spare_axis == "channels":  # The column's mode decides those.
            shape = (*shape[:2], *self.tiles.encode(source[:1, :1])[1][2:])
        self._check(shape)
        if 0 in given:
            return shape, map(self.tiles.encode, [source[(slice(None),) * len(given)]])
        return shape, map(self.tiles.encode, _tiles_of(source, given, self.tile_of(given)))

    def picks_for(self, shape: Shape, part: Part | None) -> list[Picks]:
        """What to read of each axis for a part."""
        picks: list[Picks] = list(map(range, shape))
        if isinstance(part, Region):
            picks[: len(part.picks)] = part.picks
        elif isinstance(part, Cropped) and part.indices is not None:
            picks[0] = part.indices
        if isinstance(part, Cropped):
            inside = part.window.inside(shape[part.axis :])
            picks[part.axis : part.axis + len(inside)] = inside
        return picks

    def pieces(self, shape: Shape, picks: Sequence[Picks]) -> Iterator[Piece]:
        """In the order of their tiles. An empty region takes nothing from the first tile."""
        tile = self.tile_of(shape)
        if not all(map(len, picks)):
            first = shape if 0 in shape else tuple(map(min, shape, tile))
            yield Piece(0, first, (slice(0, 0),) * len(shape), ())
            return
        grid = self.grid_of(shape)
        axes = [
            _on_axis(picks[axis], shape[axis], tile[axis], math.prod(grid[axis + 1 :]))
            for axis in range(len(shape))
        ]
        for combination in product(*axes):
            numbers, sizes, source, target = zip(*combination, strict=True)
            yield Piece(sum(numbers), sizes, source, target)

    def finish(self, region: Array, part: Part | None, form: Form) -> Any:
        """What was asked for, from the region that was read for it."""
        if isinstance(part, Cropped):
            return self.tiles.crop(region, part._replace(window=part.window.from_inside()))
        if form == "value":
            return region
        return self.pil_of(region) if form == "pil" else self.tiles.raw_of(region)

    def pil_of(self, value: Array) -> Any:
        return self.tiles.pil_of(value)

    def stack(self, values: list[Array]) -> Array:
        if values:
            return self.tiles.stack(values)
        return self.tiles.stack([]).reshape(0, *(self.fixed_shape or ()))


def _on_axis(
    picks: Picks, size: int, side: int, stride: int
) -> list[tuple[int, int, slice | Array, slice]]:
    """For each tile under the picks: its share of a tile's number, its size, source and target."""
    found, done = [], 0
    while done < len(picks):
        place = int(picks[done]) // side
        start = place * side
        source: slice | Array
        if isinstance(picks, range):
            own = range(picks[done], min(start + side, picks.stop), picks.step)
            source, count = slice(own.start - start, own[-1] + 1 - start, own.step), len(own)
        else:
            source = picks[done : picks.searchsorted(start + side)] - start
            count = len(source)
        found.append((place * stride, min(side, size - start), source, slice(done, done + count)))
        done += count
    return found


def _tiles_of(source: Any, shape: Shape, tile: Shape) -> Iterator[Any]:
    """A file's own chunks seldom match ours, so a read for each tile would decode them often."""
    slab, room = list(map(min, tile, shape)), _SLAB_BYTES // getattr(source.dtype, "itemsize", 8)
    for axis in reversed(range(len(shape))):
        slab[axis] = min(slab[axis] * max(room // math.prod(slab), 1), shape[axis])
        if slab[axis] < shape[axis]:
            break
    for outer in _boxes(shape, slab):
        block, expected = source[outer], tuple(span.stop - span.start for span in outer)
        if not hasattr(block, "__dlpack__"):  # Such as dask's, which is not computed yet.
            block = np.asanyarray(block)
        if block.shape != expected:
            raise Refused(f"a slice of the value has shape {block.shape}, expected {expected}")
        yield from (block[inner] for inner in _boxes(expected, tile))


def _boxes(shape: Shape, box: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    return product(
        *(
            [slice(start, min(start + side, size)) for start in range(0, size, side)]
            for size, side in zip(shape, box, strict=True)
        )
    )

"""Samples that are stored as tiles.

The tiles are the rows of a chunk table of their own, in C order. The sample is that table's root.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any, Literal, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, Form, ShapePattern, check_shape, fixed
from chunkwell_encoders.codecs.casting import is_torch_tensor
from chunkwell_encoders.codecs.tensor import empty_list_as_array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.parts import Cropped, Part, Picks, Region
from chunkwell_encoders.limits import MAX_TILES

_SLAB_BYTES = 32 << 20


class TileBatch(NamedTuple):
    """A batch of tiles, and the box that a region takes from each."""

    numbers: Array
    """Each tile's row in the sample's table of tiles."""
    boxes: Array
    """int64 of shape (tiles, axes, 5). On each axis: the tile's size; the start, step and count of
    what is taken; and where that starts in the region."""
    are_last: bool
    """Whether this batch completes the region."""

    def spans(self, item_size: int) -> Array:
        """Returns each tile's byte range from the first element taken to the last, in C order."""
        sizes, starts, steps, counts, _ = self.boxes.T
        spans = np.zeros((2, len(self.numbers)), np.int64)
        for size, ends in zip(
            sizes, np.stack([starts, starts + (counts - 1) * steps], 1), strict=True
        ):
            spans = spans * size + ends
        spans[1] += 1
        return np.ascontiguousarray(spans.T * (counts.all(0) * item_size)[:, None])


class Cover(NamedTuple):
    """The tiles that a part of a sample touches, and the region that is assembled from them."""

    segments: list[list[tuple[int, ...]]]
    """For each axis, one segment for each tile that is touched along it: what this position adds to
    a tile's number, then the five numbers of `TileBatch.boxes` for this axis."""
    shape: Shape
    """The region's shape. Where an axis has an array of picks, the region includes every index from
    the first pick to the last within each tile."""
    places: dict[int, Array]
    """For each axis on which the region has unwanted indices, the positions of the picks in it."""

    def pieces(self, most: int) -> Iterator[TileBatch]:
        """Yields the tiles in order, up to `most` at a time."""
        counts = tuple(map(len, self.segments))
        table = np.array([segment for axis in self.segments for segment in axis], np.int64)
        total = math.prod(counts)
        for first in range(0, total, most):
            along = _combinations(counts, first, min(first + most, total))
            yield TileBatch(
                table[:, 0].take(along).sum(1), table[:, 1:].take(along, 0), first + most >= total
            )


def _combinations(counts: Shape, start: int, stop: int) -> Array:
    """Returns items `start` to `stop` of the Cartesian product of the axes' segments.

    Each row has one segment for each axis, as an index into all the axes' segments concatenated.
    """
    along = np.array(np.unravel_index(np.arange(start, stop), counts))
    found: Array = along.T + list(accumulate(counts[:-1], initial=0))
    return found


class TiledCodec(Codec):
    """Decodes a sample to the table of its tiles, and maps parts of the sample to tiles.

    Args:
        tiles: the codec of a tile.
        tile: a tile's sizes.
        spare_axis: lets a sample have one more axis than `tile`. A "channels" axis is last and is
            not divided. An "instances" axis is first, and each index on it has its own tiles.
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
        """Raises `Refused` unless the tile suits samples of this rank (None: the declared rank)."""
        rank = len(self._pattern) if rank is None and self._pattern is not None else rank
        if self._spare_axis == "channels" and len(self._tile) != 2:
            raise Refused(f"an image's tile is (height, width), found {self._tile}")
        if rank is not None and rank - len(self._tile) not in (0, bool(self._spare_axis)):
            raise Refused(f"tile {self._tile} has {len(self._tile)} axes, but the shape has {rank}")

    def _layout(self, shape: Shape) -> tuple[Shape, Shape]:
        """Returns a tile's size and the number of tiles, on every axis of a sample.

        An empty sample has one tile, which records its dtype.
        """
        self.check_rank(len(shape))
        tile = self._tile
        if len(shape) > len(tile):
            tile = (1, *tile) if self._spare_axis == "instances" else (*tile, shape[-1] or 1)
        grid = tuple([-(-size // side) for size, side in zip(shape, tile, strict=True)])
        if math.prod(grid) > MAX_TILES:
            raise Refused(f"{math.prod(grid):,} tiles are more than the limit of {MAX_TILES:,}")
        return tile, (1,) * len(shape) if 0 in shape else grid

    def _stored_layout(self, shape: Shape) -> tuple[Shape, Shape]:
        try:
            return self._layout(shape)
        except Refused as error:
            raise Damaged(str(error)) from None

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        raise NotImplementedError("a tiled sample is written from `split`")

    def decode(self, data: Buffer, shape: Shape) -> ChunkIndex:
        table, (_, grid) = ChunkIndex.decode(data), self._stored_layout(shape)
        if table.rows != math.prod(grid):
            raise Damaged(f"{table.rows} tiles do not make a sample of shape {shape}")
        return table

    def split(self, value: Any) -> tuple[Shape, Iterator[tuple[Buffer, Shape]]]:
        """Returns a value's shape, and its tiles as samples. An array-like is read in slabs."""
        is_sliceable = all(hasattr(value, name) for name in ("shape", "dtype", "__getitem__"))
        if (source := empty_list_as_array(value, self._pattern)) is None:
            is_sliceable = is_sliceable and value.shape and not is_torch_tensor(value)
            source = value if is_sliceable else self.tiles.whole_array(value)
        shape = given = tuple(map(int, source.shape))
        tile, _ = self._layout(given)
        if self._spare_axis == "channels":  # The column's mode may change the number of channels.
            shape = (*shape[:2], *self.tiles.encode(source[:1, :1])[1][2:])
        check_shape(shape, self._pattern, 0)
        if 0 in given:
            return shape, map(self.tiles.encode, [source[(slice(None),) * len(given)]])
        return shape, map(self.tiles.encode, _tiles_of(source, given, tile))

    def cover(self, shape: Shape, part: Part | None) -> Cover:
        """Finds the tiles that a part touches. Raises `Damaged` if `shape` does not suit the tile.

        An empty part gets an empty box of the first tile.
        """
        (tile, grid), picks = self._stored_layout(shape), _picks_for(shape, part)
        if not all(map(len, picks)):
            first = shape if 0 in shape else map(min, shape, tile)
            return Cover([[(0, size, 0, 1, 0, 0)] for size in first], tuple(map(len, picks)), {})
        segments, sizes, places = [], [], {}
        for axis, (own, size, side) in enumerate(zip(picks, shape, tile, strict=True)):
            stride, runs, done = math.prod(grid[axis + 1 :]), _by_tile(own, side), 0
            segments.append(found := list[tuple[int, ...]]())
            for run in runs:
                number, start = divmod(run.start, side)
                extent = min(side, size - number * side)
                found.append((number * stride, extent, start, run.step, len(run), done))
                done += len(run)
            sizes.append(done)
            if done > len(own):
                places[axis] = np.concatenate(runs).searchsorted(own)
        return Cover(segments, tuple(sizes), places)

    def finish(self, region: Array, cover: Cover, part: Part | None, form: Form) -> Any:
        """Turns the region that was read for `cover` into the requested part and form."""
        for axis, places in cover.places.items():
            region = region.take(places, axis)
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


def _picks_for(shape: Shape, part: Part | None) -> list[Picks]:
    """Returns the indices that a part needs on every axis of a sample."""
    picks: list[Picks] = list(map(range, shape))
    if isinstance(part, Region):
        picks[: len(part.picks)] = part.picks
    elif isinstance(part, Cropped):
        inside = part.window.inside(shape[part.axis :])
        picks[0] = picks[0] if part.indices is None else part.indices
        picks[part.axis : part.axis + len(inside)] = inside
    return picks


def _by_tile(picks: Picks, side: int) -> list[range]:
    """For each tile that has any of the picks, returns a range that includes those picks."""
    runs, done = [], 0
    while done < len(picks):
        first = int(picks[done])
        end = first - first % side + side
        if isinstance(picks, range):
            runs.append(range(first, min(end, picks.stop), picks.step))
            done += len(runs[-1])
        else:
            done = int(picks.searchsorted(end))
            runs.append(range(first, picks[done - 1] + 1))
    return runs


def _tiles_of(source: Any, shape: Shape, tile: Shape) -> Iterator[Any]:
    """Yields an array-like's tiles in C order, reading about `_SLAB_BYTES` of it at a time.

    A source file's own chunks seldom match our tiles, so reading tile by tile would decode each
    chunk many times.
    """
    slab, room = list(map(min, tile, shape)), _SLAB_BYTES // getattr(source.dtype, "itemsize", 8)
    for axis in reversed(range(len(shape))):
        slab[axis] = min(slab[axis] * max(room // math.prod(slab), 1), shape[axis])
        if slab[axis] < shape[axis]:
            break
    for outer in _boxes(shape, slab):
        block = np.asanyarray(source[outer])
        expected = tuple(span.stop - span.start for span in outer)
        if block.shape != expected:
            raise Refused(f"a slice of the value has shape {block.shape}, expected {expected}")
        yield from (block[inner] for inner in _boxes(expected, tile))


def _boxes(shape: Shape, box: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """Yields the slices that divide `shape` into boxes of size `box`, in C order."""
    return product(
        *(
            [slice(start, min(start + side, size)) for start in range(0, size, side)]
            for size, side in zip(shape, box, strict=True)
        )
    )

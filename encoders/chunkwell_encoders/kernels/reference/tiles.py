"""Assembles a region from boxes of its tiles."""

import math

import numpy as np

from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.format.parts import paste_box
from chunkwell_encoders.kernels.reference.chunk import Chunk


def gather_boxes(
    chunks: tuple[Chunk, ...], owners: Array, rows: Array, boxes: Array, out: Array, /
) -> None:
    """Copies a box of each sample, a tensor in C order, into contiguous `out`.

    `boxes` is laid out as `Pieces.boxes`. No block before a box's first element or after its last
    is read.
    """
    for owner, row, box in zip(owners.tolist(), rows.tolist(), boxes.tolist(), strict=True):
        chunk, shape = chunks[owner], tuple(size for size, *_ in box)
        start, end = chunk.find_span(row, None)
        if chunk.shape(row) != shape or end - start != math.prod(shape) * out.itemsize:
            raise Damaged("a tile is not of its recorded shape")
        if all(count for _, _, _, count, _ in box):
            corners = [(first, first + (count - 1) * step) for _, first, step, count, _ in box]
            first, last = np.ravel_multi_index(corners, shape).tolist()
            data = chunk.read(start + first * out.itemsize, start + (last + 1) * out.itemsize)
            tile = np.empty(shape, out.dtype)
            tile.reshape(-1)[first : last + 1] = np.frombuffer(data, out.dtype)
            paste_box(tile, box, out)

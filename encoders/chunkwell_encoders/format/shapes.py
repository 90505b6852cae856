"""The shape encoder: each sample's shape, and which samples are None."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import groupby

import numpy as np

from chunkwell_encoders.base import Damaged, Shape
from chunkwell_encoders.format.integers import Unpacker, offsets, pack
from chunkwell_encoders.limits import MAX_CHUNK_ROWS, MAX_RANK, MAX_ROWS


def encode_shapes(shapes: Iterable[Shape | None]) -> bytes:
    counts, ranks, present = [], [], []
    axes: list[int] = []
    for shape, run in groupby(shapes):
        counts.append(len(list(run)))
        present.append(shape is not None)
        ranks.append(len(shape or ()))
        axes.extend(shape or ())
    return pack(counts) + pack(np.array(present)) + pack(ranks) + pack(axes)


class Shapes:
    """A run-length table of shapes. Neighbours of equal shape share one entry."""

    __slots__ = ("_axes", "_axis_offsets", "_present", "_rows", "common")

    def __init__(self, source: Unpacker, rows: int) -> None:
        counts = source.take_within(1, MAX_CHUNK_ROWS)
        self._rows = offsets(counts)
        if self._rows[-1] != rows:
            raise Damaged(f"the footer has shapes for {self._rows[-1]} of {rows} samples")
        self._present = source.take_within(0, 1, len(counts))
        self._axis_offsets = offsets(source.take_within(0, MAX_RANK, len(counts)))
        self._axes = source.take_within(0, MAX_ROWS, self._axis_offsets[-1])
        self.common = tuple(self._axes) if len(counts) == 1 and self._present[0] else None
        """The shape of every sample, where the table is a single run."""

    def lookup(self, row: int) -> Shape | None:
        """A sample's shape, or None for a sample that is None."""
        if self.common is not None:
            return self.common
        run = bisect_right(self._rows, row) - 1
        if not self._present[run]:
            return None
        return tuple(self._axes[self._axis_offsets[run] : self._axis_offsets[run + 1]])

"""Reads part of a divided sample, touching only the blocks that hold it."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format.chunk import Chunk


class Pieces:
    """The stretches between one sample's cuts. An undivided sample is a single piece.

    Any pieces, joined in order, decode as a sample with just their elements.
    """

    def __init__(self, chunk: Chunk, row: int, length: int) -> None:
        start, end = chunk.footer.positions.locate(row)
        places, firsts, self._lows, self._highs = chunk.footer.cuts.within(start, end)
        if len(firsts) and firsts[-1] >= length:
            raise Damaged("a sample is cut beyond its last element")
        self._chunk = chunk
        self._places = np.append(places if len(places) else start, end)
        self._firsts = np.append(firsts if len(firsts) else 0, length)

    def with_elements(self, wanted: Array) -> tuple[Buffer, int, Array]:
        """The pieces that hold some elements, their length, and where the elements are in them."""
        owners = self._firsts.searchsorted(wanted, "right") - 1
        chosen, place = np.unique(owners, return_inverse=True)
        lengths = np.diff(self._firsts)[chosen]
        within = (lengths.cumsum() - lengths)[place] + wanted - self._firsts[owners]
        return self._join(chosen), int(lengths.sum()), within

    def with_times(self, low: int, high: int) -> tuple[Buffer, int]:
        """The pieces that can hold a time from `low` to `high` inclusive, and their length.

        Where none can, it is the first: a piece also says which fields its events have.
        """
        chosen = np.flatnonzero((self._lows <= high) & (self._highs >= low))
        chosen = chosen if len(chosen) else np.zeros(1, np.int64)
        return self._join(chosen), int(np.diff(self._firsts)[chosen].sum())

    def _join(self, chosen: Array) -> Buffer:
        parts = [
            self._chunk.read(int(self._places[run[0]]), int(self._places[run[-1] + 1]))
            for run in np.split(chosen, np.flatnonzero(np.diff(chosen) != 1) + 1)
            if len(run)
        ]
        return parts[0] if len(parts) == 1 else bytearray().join(parts)

"""Arithmetic on spans of rows, each given by a start and a length."""

from typing import NamedTuple

import numpy as np

from chunkwell.read.chunks import Column
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex


def each_number(starts: Array, lengths: Array) -> Array:
    """All the numbers of some spans, in turn."""
    numbers: Array = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return numbers + np.arange(len(numbers))


class Pieces(NamedTuple):
    """Spans of a column's stored rows, cut so that each lies in one chunk."""

    spans: Array
    """The span that each piece comes from."""
    offsets: Array
    """Of each piece, in its span."""
    lengths: Array
    chunks: Array
    """The place of each piece's chunk, in the list of the column's."""


def chunk_list(column: Column) -> ChunkIndex:
    return ChunkIndex(column.trees.chunks(column.stored.table))


def cut_at_chunks(chunks: ChunkIndex, starts: Array, lengths: Array) -> Pieces:
    bounds, ends = np.array(chunks.starts), starts + lengths
    firsts = bounds.searchsorted(starts, "right") - 1
    counts = bounds.searchsorted(ends) - firsts
    spans, places = np.arange(len(starts)).repeat(counts), each_number(firsts, counts)
    lows = np.maximum(starts[spans], bounds[places])
    highs = np.minimum(ends[spans], bounds[places + 1])
    return Pieces(spans, lows - starts[spans], highs - lows, places)

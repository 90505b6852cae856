"""Arithmetic on spans of rows, each given by a start and a length."""

from typing import NamedTuple

import numpy as np

from chunkwell.read.chunks import OpenColumn
from chunkwell.versions.row_ids import Alignment
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.samples import expand_spans


def positions_in(rows: Alignment, spans: Array) -> Array:
    """Returns the position of every row in the spans that the boolean mask `spans` selects."""
    return expand_spans(rows.positions[spans], rows.lengths[spans])


class Pieces(NamedTuple):
    """Spans of a column's stored rows, cut so that each lies in one chunk."""

    spans: Array
    """The index of the span that each piece comes from."""
    offsets: Array
    """The offset of each piece within its span."""
    lengths: Array
    chunks: Array
    """The index of each piece's chunk in the column's list of chunks."""


def chunk_list(column: OpenColumn) -> ChunkIndex:
    return ChunkIndex(column.trees.chunks(column.stored.table))


def cut_at_chunks(chunks: ChunkIndex, starts: Array, lengths: Array) -> Pieces:
    """Splits spans of stored rows at chunk boundaries, keeping their order."""
    bounds, ends = np.array(chunks.starts), starts + lengths
    firsts = bounds.searchsorted(starts, "right") - 1
    counts = bounds.searchsorted(ends) - firsts
    spans, places = np.arange(len(starts)).repeat(counts), expand_spans(firsts, counts)
    lows = np.maximum(starts[spans], bounds[places])
    highs = np.minimum(ends[spans], bounds[places + 1])
    return Pieces(spans, lows - starts[spans], highs - lows, places)

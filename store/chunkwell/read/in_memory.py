"""Wraps values in in-memory chunks, so that they go through the same read path as stored ones."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from chunkwell.read.chunks import ChunkFile, OpenColumn
from chunkwell.read.column_plan import ColumnPlan
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.samples import NO_SAMPLE, Samples
from chunkwell_encoders.kernels import Chunk, Footer
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_NO_FILE = Entry("", 0, 0, 1, 0, 0, "", 0)


def plan_of_values(column: OpenColumn, values: Array | Sequence[Any]) -> ColumnPlan:
    """Returns a fetched plan that reads back `values`. For a plain column they may be one array."""
    starts = range(0, len(values), MAX_CHUNK_ROWS)
    chunks = [_chunk_of(column, values[at : at + MAX_CHUNK_ROWS], at) for at in starts]
    rows = np.arange(len(values))
    return ColumnPlan((column,), tuple(chunks), (rows // MAX_CHUNK_ROWS).astype(np.int32), rows)


def _chunk_of(column: OpenColumn, values: Array | Sequence[Any], start: int) -> Chunk:
    codec = column.codec
    if column.is_plain and isinstance(values, np.ndarray):
        data = values.tobytes()
        footer = _even_footer(values.shape, values.dtype, codec)
    else:
        samples = [NO_SAMPLE if value is None else codec.sample_of(value) for value in values]
        built = build_chunk(Samples.of(samples), codec, None)
        data, footer = bytes(built.body), Footer(built.footer, built.checksum)
    return Chunk(footer, start, ChunkFile(column, _NO_FILE, data, 0), (), data)


@lru_cache(32)
def _even_footer(shape: Shape, dtype: Any, codec: Codec) -> Footer:
    """Returns a footer for the rows of any array of this shape and dtype.

    Its block checksums are those of zeros. They are never checked, as the chunk is given already
    decoded.
    """
    built = build_chunk(Samples.stacked(np.zeros(shape, dtype)), codec, None)
    return Footer(built.footer, built.checksum)

"""Writes a chunk's footer: its tables and checksums. The kernels read it."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell_encoders.base import FORMAT_VERSION, Array, Cut, checksum
from chunkwell_encoders.format.integers import pack, runs

SPAN_BLOCKS = 32
"""The number of blocks that one span checksum covers. It can stand in for their own checksums."""
MAGIC = b"CWCH"
TRAILER = struct.Struct("<QQ4sI")
"""The footer's offset, the size of its tables, `MAGIC` and the format version."""


def encode_positions(sizes: Array, direct: bool = False) -> bytes:
    """Encodes sample sizes as runs, or as bounds if the runs are short or the chunk is direct."""
    counts, run_sizes = runs(sizes)
    if len(counts) > 1 and (direct or 4 * len(counts) > len(sizes)):
        return pack([]) + pack(np.append(0, sizes.cumsum()))
    return pack(counts) + pack(run_sizes)


def encode_shapes(shapes: Array) -> bytes:
    """Encodes a table of shapes, as `Samples` has it, in runs."""
    counts, ranks, *axes = runs(*shapes)
    listed: Any = np.stack(axes, 1)[np.arange(len(axes)) < ranks[:, None]] if axes else []
    return pack(counts) + pack(ranks >= 0) + pack(np.maximum(ranks, 0)) + pack(listed)


def encode_blocks(sizes: Array, stored_sizes: Array, codecs: Array) -> bytes:
    return b"".join(map(pack, runs(sizes, stored_sizes, codecs)))


def encode_cuts(cuts: Sequence[Cut]) -> bytes:
    return b"".join(map(pack, np.array(cuts, np.int64).reshape(-1, 4).T))


def encode_footer(tables: bytes, checksums: bytes, body_size: int) -> tuple[bytes, int]:
    """Returns the footer and its checksum. `checksums` covers the blocks, then any spans."""
    content = tables + checksums + TRAILER.pack(body_size, len(tables), MAGIC, FORMAT_VERSION)
    digest = checksum(content)
    return content + digest.to_bytes(8, "little"), digest

"""The checksums of a chunk's blocks, for its footer, or of samples."""

from collections.abc import Iterable
from itertools import chain, repeat

import numpy as np

from chunkwell_encoders.base import Array, Buffer, checksum


def checksum_blocks(data: Buffer, sizes: Array, seeds: Iterable[int] = (), /) -> bytes:
    """Returns 8 bytes per block. Blocks lie back to back from offset 0, with int64 `sizes`.

    `seeds` is uint64. A block beyond its end has the seed 0.
    """
    view, digests, start = memoryview(data), [], 0
    for size, seed in zip(sizes.tolist(), chain(map(int, seeds), repeat(0)), strict=False):
        if not 0 <= size <= len(view) - start:
            raise ValueError("a block lies outside the data")
        digests.append(checksum(view[start : start + size], seed))
        start += size
    return np.array(digests, "<u8").tobytes()

"""The checksums of a chunk's blocks, for its footer."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer, checksum


def checksum_blocks(data: Buffer, sizes: Array) -> bytes:
    """Eight bytes for each block. Blocks lie end to end from the start, and `sizes` is int64."""
    view, digests, start = memoryview(data), [], 0
    for size in sizes.tolist():
        if not 0 <= size <= len(view) - start:
            raise ValueError("a block lies outside the data")
        digests.append(checksum(view[start : start + size]))
        start += size
    return np.array(digests, "<u8").tobytes()

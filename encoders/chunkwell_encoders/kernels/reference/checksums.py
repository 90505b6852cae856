"""The checksums of a chunk's blocks, for its footer."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer, checksum


def checksum_blocks(data: Buffer, sizes: Array) -> bytes:
    """Returns 8 bytes per block. Blocks lie back to back from offset 0, with int64 `sizes`."""
    view, digests, start = memoryview(data), [], 0
    for size in sizes.tolist():
        if not 0 <= size <= len(view) - start:
            raise ValueError("a block lies outside the data")
        digests.append(checksum(view[start : start + size]))
        start += size
    return np.array(digests, "<u8").tobytes()

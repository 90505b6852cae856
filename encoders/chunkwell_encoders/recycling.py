"""Large arrays whose memory is reused after they are freed.

The usual allocator returns large blocks to the system. The page faults of allocating them again
cost several times as much as decoding a mask or events into them.
"""

import math
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.kernels import new_memory

_RECYCLED_SIZES = range(16 << 10, 28 << 20)


def recycled_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but reuses freed memory if the size is in `_RECYCLED_SIZES`."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, new_memory(size) if size in _RECYCLED_SIZES else None)

"""Large arrays whose memory is used again once they are dropped.

The allocator gives such memory back to the system, and faulting it in again costs several times
what it takes to decode a mask or events into it.
"""

import math
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.kernels import new_memory

_RECYCLED_SIZES = range(16 << 10, 28 << 20)


def recycled_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """As `np.empty`."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, new_memory(size) if size in _RECYCLED_SIZES else None)

"""Arrays whose memory is reused after they are freed.

The usual allocator returns freed memory to the system. The page faults of allocating it again
cost several times as much as decoding a mask or events into it.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.kernels import new_memory

_POOLED_SIZES = range(256 << 10, 28 << 20)
# A batch has many arrays of these sizes. The heap packs them a quarter tighter than the pool would.
_HEAP_SIZES = range(16 << 10, _POOLED_SIZES.start)


def recycled_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but reuses freed memory for arrays of 16 KiB to 28 MiB."""
    size = math.prod(shape) * dtype.itemsize
    if size in _HEAP_SIZES:
        _keep_freed_heap()
    return np.ndarray(shape, dtype, new_memory(size) if size in _POOLED_SIZES else None)


@cache
def _keep_freed_heap() -> None:
    """Has glibc keep up to 32 MiB of freed heap, as it does once any array of 16 MiB is dropped.

    It keeps twice the size of the largest mapped block that has been freed: see "dynamic mmap
    threshold" in mallopt(3). The block is never touched, so it takes no memory.
    """
    np.empty(16 << 20, np.uint8)

"""Arrays whose memory is reused after they are freed.

The usual allocator returns freed memory to the system. The page faults of allocating it again
cost several times as much as decoding a mask or events into it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Shape

NewArray: TypeAlias = Callable[[Shape, np.dtype[Any]], Array]
"""Allocates like `np.empty`. A caller passes one to choose where a result is written."""


def recycled_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but under glibc an array of up to 31 MiB reuses freed memory."""
    _keep_freed_heap()
    return np.empty(shape, dtype)


@cache
def _keep_freed_heap() -> None:
    """Has glibc keep up to 62 MiB of freed heap, as it does once any array of 31 MiB is dropped.

    It keeps twice the size of the largest mapped block under 32 MiB that has been freed: see
    "dynamic mmap threshold" in mallopt(3). The block is never touched, so it takes no memory.
    """
    np.ndarray(31 << 20, np.uint8)  # Not `np.empty`, whose arrays the tests fill.

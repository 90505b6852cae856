"""Fills the arrays that the product leaves uninitialised, so that a slot never written shows.

Memory that is used again often holds the right value from an earlier read. For the bytes objects
and scratch memory of the kernels, PYTHONMALLOC=debug does the same.
"""

import sys
from functools import wraps

import numpy as np

from chunkwell.stream.memory import BatchMemory

BYTE = 0xA5
_LARGEST = 32 << 20  # Tests of limits allocate gigabytes that they never touch.


def _poisoning(allocate):
    @wraps(allocate)
    def poisoned(*arguments, **options):
        array = allocate(*arguments, **options)
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("chunkwell")
        if is_ours and not array.dtype.hasobject and 0 < array.nbytes <= _LARGEST:
            array.ravel("K").view(np.uint8).fill(BYTE)
        return array

    return poisoned


def install():
    np.empty, np.empty_like = _poisoning(np.empty), _poisoning(np.empty_like)
    BatchMemory.array = _poisoning(BatchMemory.array)

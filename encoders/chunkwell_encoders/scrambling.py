"""Random bits as a pure function of a key and a number."""

import numpy as np

from chunkwell_encoders.base import Array

_U = np.uint64


def scramble(key: int | Array, values: Array) -> Array:
    """Returns 64 random bits for each value `n`: output `n` of SplitMix64 seeded with `key`."""
    bits = values.astype(_U) * _U(0x9E3779B97F4A7C15) + _U(key)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> _U(shift)
        bits *= _U(factor)
    bits ^= bits >> _U(31)
    return bits

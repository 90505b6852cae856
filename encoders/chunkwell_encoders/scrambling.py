"""Random bits and random permutations, as pure functions of a key and a number."""

from typing import Any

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


def feistel(positions: Array, length: Any, side: Any, keys: Array) -> Array:
    """Maps positions to rows by a Feistel network over a square of `side` by `side` cells.

    `length`, `side` and each round's key are either scalars, or arrays with a value per position.
    """
    left = (right := positions.astype(_U)) // side
    right -= left * side
    for key in keys:
        mixed = left + ((scramble(key, right) >> _U(32)) * side >> _U(32))
        # This is `mixed % side`: if mixed < side, the unsigned difference wraps to a huge number.
        left, right = right, np.minimum(mixed, mixed - side)
    rows: Array = (left * side + right).astype(np.int64)
    # The square is a little larger than the range: follow each cycle until it is back inside.
    if len(outside := np.flatnonzero(rows >= length)):
        if keys.ndim > 1:
            length, side, keys = length[outside], side[outside], keys[:, outside]
        rows[outside] = feistel(rows[outside], length, side, keys)
    return rows

"""Randomness as pure functions of a key and a position, the same on every NumPy version."""

import math

import numpy as np

from chunkwell_encoders.base import Array, checksum

_TABLE_UP_TO = 1 << 14
_ROUNDS = 6
_U = np.uint64


def derive_key(*parts: int | str) -> int:
    """Unrelated keys for any two lists of parts: (seed 1, epoch 0) is not (seed 0, epoch 1)."""
    return checksum(" ".join(map(str, parts)).encode())


def scramble(key: int, values: Array) -> Array:
    """64 random bits for each value: the SplitMix64 generator's output at that step."""
    bits = values.astype(_U) * _U(0x9E3779B97F4A7C15) + _U(key)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> _U(shift)
        bits *= _U(factor)
    bits ^= bits >> _U(31)
    return bits


def uniform(key: int, values: Array) -> Array:
    """A number in [0, 1) for each value."""
    fractions: Array = (scramble(key, values) >> _U(11)) * 2.0**-53
    return fractions


def shuffled(key: int, length: int) -> Array:
    """A whole permutation, for a length that fits in memory."""
    return np.argsort(scramble(key, np.arange(length)))  # No ties: `scramble` is one to one.


class Permutation:
    """A random order of `range(length)`, looked up at any position in constant memory."""

    def __init__(self, key: int, length: int) -> None:
        self._length = length
        # A Feistel network mixes poorly on few values, where a table is cheap anyway.
        self._table = shuffled(key, length) if length <= _TABLE_UP_TO else None
        self._side = math.isqrt(max(length - 1, 0)) + 1
        self._keys = [derive_key(key, number) for number in range(_ROUNDS)]

    def __call__(self, positions: Array) -> Array:
        if self._table is not None:
            return self._table[positions]
        rows = self._permute_square(positions)
        # The square is a little larger than the range: follow each cycle until it is back inside.
        while len(outside := np.flatnonzero(rows >= self._length)):
            rows[outside] = self._permute_square(rows[outside])
        return rows

    def _permute_square(self, values: Array) -> Array:
        side = _U(self._side)
        left = (right := values.astype(_U)) // side
        right -= left * side
        for key in self._keys:
            mixed = left + ((scramble(key, right) >> _U(32)) * side >> _U(32))
            # Modulo `side`: below it, the difference wraps round to a huge number.
            left, right = right, np.minimum(mixed, mixed - side)
        rows: Array = (left * side + right).astype(np.int64)
        return rows

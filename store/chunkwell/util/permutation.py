"""Randomness as pure functions of a key and a position, the same on every NumPy version."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.scrambling import scramble

_TABLE_UP_TO = 1 << 14
_ROUNDS = 6
_U = np.uint64


def derive_key(*parts: int | str) -> int:
    """Unrelated keys for any two lists of parts: (seed 1, epoch 0) is not (seed 0, epoch 1)."""
    return checksum(" ".join(map(str, parts)).encode())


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
        self._side, self._keys = _side_of(length), _round_keys(key)

    def __call__(self, positions: Array) -> Array:
        if self._table is not None:
            return self._table[positions]
        return _feistel(positions, self._length, _U(self._side), self._keys)


class Permutations:
    """A `Permutation` for each of many groups, looked up together. Each is made on first use.

    It holds 2 bytes for each member of a small group.
    """

    def __init__(self, key_of: Callable[[int], int], lengths: Array) -> None:
        self._key_of, self._lengths = key_of, lengths
        self._is_small, self._is_made = lengths <= _TABLE_UP_TO, np.zeros(len(lengths), bool)
        in_table = np.where(self._is_small, lengths, 0)
        self._table = np.empty(in_table.sum(), np.int16)
        # A small group's start in the table, and a large group's number among the large ones.
        self._places = np.where(
            self._is_small, in_table.cumsum() - in_table, (~self._is_small).cumsum() - 1
        )
        self._sides = np.empty(np.count_nonzero(~self._is_small), _U)
        self._keys = np.empty((_ROUNDS, len(self._sides)), _U)

    def __call__(self, groups: Array, positions: Array) -> Array:
        for group in np.unique(groups[~self._is_made[groups]]).tolist():
            self._make(group)
        rows, small, places = np.empty_like(positions), self._is_small[groups], self._places[groups]
        rows[small] = self._table[places[small] + positions[small]]
        if (large := ~small).any():
            lengths, at = self._lengths[groups[large]], places[large]
            rows[large] = _feistel(positions[large], lengths, self._sides[at], self._keys[:, at])
        return rows

    def _make(self, group: int) -> None:
        key, length, place = self._key_of(group), int(self._lengths[group]), self._places[group]
        if self._is_small[group]:
            self._table[place : place + length] = shuffled(key, length)
        else:
            self._sides[place], self._keys[:, place] = _side_of(length), _round_keys(key)
        self._is_made[group] = True


def _side_of(length: int) -> int:
    return math.isqrt(max(length - 1, 0)) + 1


def _round_keys(key: int) -> Array:
    return np.array([derive_key(key, number) for number in range(_ROUNDS)], _U)


def _feistel(positions: Array, length: Any, side: Any, keys: Array) -> Array:
    """Permutes a square of this side. Lengths, sides and each round's keys are one, or one each."""
    left = (right := positions.astype(_U)) // side
    right -= left * side
    for key in keys:
        mixed = left + ((scramble(key, right) >> _U(32)) * side >> _U(32))
        # Modulo `side`: below it, the difference wraps round to a huge number.
        left, right = right, np.minimum(mixed, mixed - side)
    rows: Array = (left * side + right).astype(np.int64)
    # The square is a little larger than the range: follow each cycle until it is back inside.
    if len(outside := np.flatnonzero(rows >= length)):
        if keys.ndim > 1:
            length, side, keys = length[outside], side[outside], keys[:, outside]
        rows[outside] = _feistel(rows[outside], length, side, keys)
    return rows

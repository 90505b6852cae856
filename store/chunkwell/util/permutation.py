"""Randomness as pure functions of a key and a position, the same on every NumPy version."""

import math
from collections.abc import Callable

import numpy as np

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.scrambling import feistel, scramble

_MAX_TABLE_LENGTH = 1 << 14
_ROUNDS = 6
_U = np.uint64


def derive_key(*parts: int | str) -> int:
    """Hashes the parts into a key, so that (seed 1, epoch 0) is unrelated to (seed 0, epoch 1)."""
    return checksum(" ".join(map(str, parts)).encode())


def uniform(key: int, values: Array) -> Array:
    """Returns a pseudo-random number in [0, 1) for each value."""
    fractions: Array = (scramble(key, values) >> _U(11)) * 2.0**-53
    return fractions


def shuffled(key: int, length: int) -> Array:
    """Returns a whole permutation of `range(length)` as an array."""
    return np.argsort(scramble(key, np.arange(length)))  # No ties: `scramble` is one to one.


class Permutation:
    """A random order of `range(length)`, looked up at any position in constant memory."""

    def __init__(self, key: int, length: int) -> None:
        self._length = length
        # A Feistel network mixes poorly on few values, where a table is cheap anyway.
        self._table = shuffled(key, length) if length <= _MAX_TABLE_LENGTH else None
        self._side, self._keys = _side_of(length), _round_keys(key)

    def __call__(self, positions: Array) -> Array:
        if self._table is not None:
            return self._table[positions]
        positions = np.ascontiguousarray(positions, np.int64)
        kernels.permute(
            positions, self._length, self._side, self._keys, rows := np.empty_like(positions)
        )
        return rows


class Permutations:
    """A `Permutation` for each of many groups, looked up together. Each is made on first use.

    Small groups share a lookup table, which takes 2 bytes per member.
    """

    def __init__(self, key_of: Callable[[int], int], lengths: Array) -> None:
        self._key_of, self._lengths = key_of, lengths
        self._is_small, self._is_made = lengths <= _MAX_TABLE_LENGTH, np.zeros(len(lengths), bool)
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
            rows[large] = feistel(positions[large], lengths, self._sides[at], self._keys[:, at])
        return rows

    def _make(self, group: int) -> None:
        key, length, place = self._key_of(group), int(self._lengths[group]), self._places[group]
        if self._is_small[group]:
            self._table[place : place + length] = shuffled(key, length)
        else:
            self._sides[place], self._keys[:, place] = _side_of(length), _round_keys(key)
        self._is_made[group] = True


def dealt(key: int, groups: Array, draws: Array, sizes: Array) -> Array:
    """Returns the member that each group gives as its `draws`th, from a deck of `sizes[group]`.

    A deck gives all of its members once, and is then shuffled again.
    """
    lengths = sizes[groups]
    passes, places = np.divmod(draws, lengths)
    of_pass = scramble(scramble(key, groups), passes)
    keys = scramble(of_pass, np.arange(_ROUNDS)[:, None])
    # A Feistel network mixes poorly on few values, so a small deck is walked in a larger square.
    sides = np.maximum(np.sqrt(lengths - 1).astype(_U) + _U(1), _U(3))
    return feistel(places, lengths, sides, keys)


def _side_of(length: int) -> int:
    """Returns the side of the smallest square that has at least `length` cells."""
    return math.isqrt(max(length - 1, 0)) + 1


def _round_keys(key: int) -> Array:
    return np.array([derive_key(key, number) for number in range(_ROUNDS)], _U)

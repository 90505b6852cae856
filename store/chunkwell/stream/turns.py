"""Interleaves groups at random over an epoch, each with a fixed number of turns."""

from functools import lru_cache, partial

import numpy as np

from chunkwell.util.permutation import Permutation, derive_key, uniform
from chunkwell_encoders.base import Array

_BLOCK_POSITIONS = 1 << 14


class Turns:
    """Gives each position of an epoch a group, and the number of that group's earlier positions.

    The epoch is cut into blocks that share out each quota evenly, and each block is shuffled.
    """

    def __init__(self, key: int, quotas: Array) -> None:
        self._key, self._quotas, self._length = key, quotas, int(quotas.sum())
        self._blocks = max(self._length // max(_BLOCK_POSITIONS, 4 * len(quotas)), 1)
        self._phases = uniform(derive_key(key, "phases"), np.arange(len(quotas)))
        self._block = lru_cache(2)(partial(_shuffled_block, key))

    def _before(self, block: int) -> Array:
        """Returns each group's number of positions in the blocks before this one."""
        spread = np.floor(self._quotas * (block / self._blocks) + self._phases)
        found: Array = np.minimum(spread.astype(np.int64), self._quotas)
        return found

    def __call__(self, positions: Array) -> tuple[Array, Array]:
        groups, draws = np.empty_like(positions), np.empty_like(positions)
        left = np.arange(len(positions))
        while len(left):
            # Rounding moves a block's start by less than the number of groups, so this is near.
            first = positions.item(left[0])
            block = first * self._blocks // self._length
            block += int(first >= self._before(block + 1).sum())
            block -= int(first < self._before(block).sum())
            before = self._before(block)
            of_block, earlier = self._block(block, (self._before(block + 1) - before).tobytes())
            places = positions[left] - before.sum()
            is_inside = (places >= 0) & (places < len(of_block))
            places, inside, left = places[is_inside], left[is_inside], left[~is_inside]
            groups[inside] = of_block[places]
            draws[inside] = before[groups[inside]] + earlier[places]
        return groups, draws


def _shuffled_block(key: int, block: int, counts: bytes) -> tuple[Array, Array]:
    """Returns the group at each place of a block, and how often it has come earlier there."""
    sizes = np.frombuffer(counts, np.int64)
    places = np.arange(sizes.sum())
    in_order = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes)
    groups = in_order[Permutation(derive_key(key, block), len(places))(places)]
    earlier = np.empty_like(places)
    earlier[groups.argsort(kind="stable")] = places - (sizes.cumsum() - sizes).repeat(sizes)
    return groups, earlier

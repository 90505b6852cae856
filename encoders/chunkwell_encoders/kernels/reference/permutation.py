"""Looks up positions in a pseudo-random permutation, in constant memory."""

import numpy as np

from chunkwell_encoders.base import Array
from chunkwell_encoders.scrambling import feistel


def permute(positions: Array, length: int, side: int, keys: Array, rows: Array, /) -> None:
    """Writes `feistel`'s result to `rows`. Both arrays are int64, and the keys are uint64.

    Raises ValueError unless each position is in `range(length)`, and `length <= side**2 < 2**64`.
    """
    fits = 0 < side < 2**32 and length <= side**2 and positions.size == rows.size
    if not (fits and ((positions >= 0) & (positions < length)).all()):
        raise ValueError("a position lies outside the permutation")
    rows.reshape(-1)[:] = feistel(positions.reshape(-1), length, np.uint64(side), keys)

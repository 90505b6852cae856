import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from both_kernels import agreed, compiled
from chunkwell_encoders.kernels import reference

KEYS = st.lists(st.integers(0, 2**64 - 1), min_size=6, max_size=6)


def permuted(kernels, positions, length, keys, side=None):
    rows = np.empty(len(positions), np.int64)
    side = math.isqrt(length - 1) + 1 if side is None else side
    kernels.permute(np.array(positions, np.int64), length, side, np.array(keys, np.uint64), rows)
    return rows.tolist()


@given(st.integers(1, 500), KEYS)
def test_every_row_comes_once(length, keys):
    assert sorted(agreed(permuted, range(length), length, keys)) == list(range(length))


@given(st.integers(1, 2**63 - 1), st.lists(st.integers(0, 2**63)), KEYS)
def test_any_positions_of_any_length_give_distinct_rows_in_range(length, numbers, keys):
    positions = list({number % length for number in numbers})
    rows = agreed(permuted, positions, length, keys)
    assert len({row for row in rows if 0 <= row < length}) == len(positions)


@pytest.mark.parametrize(("position", "side"), [(10, 4), (-1, 4), (0, 3), (0, 0), (0, 2**32)])
def test_a_position_or_length_outside_the_square_is_refused(position, side):
    for kernels in filter(None, (reference, compiled)):
        with pytest.raises(ValueError, match="outside the permutation"):
            permuted(kernels, [1, position], 10, [1] * 6, side)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkwell.read.bin_packing import place_whole
from chunkwell_encoders.base import checksum
from chunkwell_encoders.scrambling import scramble


def loads(sizes, length):
    order, starts = place_whole(np.array(sizes, np.int32), length)
    assert sorted(order.tolist()) == list(range(len(sizes))) and starts[-1] == len(sizes)
    return np.add.reduceat(np.array(sizes, int)[order], starts[:-1])


def drawn(least, most, count):
    return (scramble(1, np.arange(count)) % np.uint64(most - least + 1)).astype(np.int32) + least


@given(st.lists(st.integers(1, 30), max_size=80), st.integers(30, 70))
def test_each_document_is_in_one_row_that_holds_it(sizes, length):
    found = loads(sizes, length)
    assert (found <= length).all() and (2 * found <= length).sum() < 2


@pytest.mark.parametrize(
    ("least", "most", "length"),
    [(20, 1000, 1024), (20, 2000, 2048), (200, 400, 1024), (100, 200, 1024), (1500, 3500, 8192)],
)
def test_padding_is_under_a_hundredth(least, most, length):
    found = loads(drawn(least, most, 150_000), length)
    assert found.max() == length and found.mean() > 0.99 * length


def test_the_placement_that_saved_states_depend_on_stays_the_same():
    placed = [
        place_whole(drawn(*sizes, 3000), 1024) for sizes in [(20, 1000), (200, 400), (90, 200)]
    ]
    assert (
        checksum(b"".join(array.tobytes() for pair in placed for array in pair))
        == 7892963103022250418
    )

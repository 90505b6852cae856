import tracemalloc

import numpy as np
import pytest

from chunkwell.util.permutation import Permutation, Permutations, derive_key


@pytest.mark.parametrize("length", [0, 1, 2, 16_384, 16_385, 40_000, 99_991])
def test_every_row_comes_once(length):
    rows = Permutation(derive_key(1), length)(np.arange(length))
    assert np.array_equal(np.sort(rows), np.arange(length))


def test_saved_states_can_rely_on_these_orders():
    assert Permutation(derive_key("shuffle", 0, 0), 8)(np.arange(8)).tolist() == [
        3,
        2,
        5,
        6,
        1,
        4,
        0,
        7,
    ]
    assert Permutation(derive_key("shuffle", 0, 0), 10**9)(np.arange(3)).tolist() == [
        413339102,
        669345346,
        93699607,
    ]


@pytest.mark.parametrize("stride", [1, 317])
def test_neighbours_land_independently(stride):
    length = 317**2
    rows = Permutation(derive_key(2), length)(np.arange(length))
    for cell in rows * 10 // length, rows % 10:
        pairs = np.bincount(cell[stride:] * 10 + cell[:-stride])
        assert ((pairs - pairs.mean()) ** 2 / pairs.mean()).sum() < 150  # Chi-squared, 99 cells.


def test_a_billion_rows_take_constant_memory():
    tracemalloc.start()
    rows = Permutation(derive_key(3), 10**9)(np.arange(10**9 - 4096, 10**9))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(rows.tolist())) == 4096 and rows.min() >= 0 and rows.max() < 10**9
    assert peak < 1_000_000


def test_many_groups_are_each_made_once_and_shuffled_as_alone():
    lengths, made = np.array([3, 16_384, 16_385, 70_000, 0] + [5] * 3000), []
    together = Permutations(lambda group: made.append(group) or group + 7, lengths)
    groups = np.repeat(np.arange(len(lengths)), lengths)
    positions = np.concatenate(list(map(np.arange, lengths)))
    found = np.empty_like(positions)
    for some in np.array_split(np.random.default_rng(0).permutation(len(groups)), 20):
        found[some] = together(groups[some], positions[some])
    alone = [Permutation(n + 7, size)(np.arange(size)) for n, size in enumerate(lengths.tolist())]
    assert np.array_equal(found, np.concatenate(alone))
    assert sorted(made) == np.flatnonzero(lengths).tolist()

import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import similar_groups, stored
from chunkwell.analysis import similar
from support import peak_below

RNG = np.random.default_rng(0)


@pytest.fixture
def small_panels(monkeypatch):
    monkeypatch.setattr(similar, "_BLOCK_ROWS", 17)
    monkeypatch.setattr(similar, "_PANEL_BYTES", 900)
    monkeypatch.setattr(similar, "_LINKED_AT_ONCE", 5)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
def test_groups_are_those_of_all_pairs(new_path, dtype):
    vectors = list(RNG.integers(-99, 99, (200, 5)))
    vectors[20:60] = [None, np.zeros(5)] * 20
    ds = stored(new_path(), x=(cw.Tensor(dtype, (5,), nullable=True), vectors))
    for threshold in 0.98, 0.9, 0.5, -1:
        assert ds.duplicates("x", threshold) == similar_groups(vectors, threshold)
    assert ds.select(slice(None, None, -2)).duplicates("x", 0.9) == similar_groups(
        vectors[::-2], 0.9
    )
    assert ds.select([]).duplicates("x", 0.9) == ds.select([20]).duplicates("x", 0.9) == []


@pytest.mark.usefixtures("small_panels")
def test_a_chain_is_one_group(new_path):
    angles = RNG.permutation(150) * 0.01
    vectors = [*np.stack([np.cos(angles), np.sin(angles)], 1) * 1e30, [np.nan, 1], [-1, 0]]
    ds = stored(new_path(), x=(cw.Tensor("float32", (2,)), vectors))
    assert ds.duplicates("x", np.cos(0.015)) == [list(range(150))]


def test_a_pair_at_the_threshold_is_linked_and_one_just_below_is_not(new_path):
    vectors = RNG.standard_normal((40, 768), np.float32)
    every = np.concatenate([vectors, 4 * vectors, vectors + 0.003 * vectors[::-1]])
    ds = stored(new_path(), x=(cw.Tensor("float32", (768,)), every))
    assert ds.duplicates("x", 1) == [[row, row + 40] for row in range(40)]


def test_one_large_group_takes_little_memory(new_path):
    ds = stored(new_path(), x=(cw.Tensor("float32", (4,)), np.ones((8000, 4))))
    with peak_below(80 << 20):
        assert ds.duplicates("x", 0.9) == [list(range(8000))]


@pytest.mark.parametrize("threshold", [95, np.nan, "0.9", True])
def test_a_bad_threshold_is_refused(new_path, threshold):
    with pytest.raises(cw.UsageError, match="threshold is a cosine similarity"):
        stored(new_path(), x=(cw.Tensor("float32", (1,)), [[1]])).duplicates("x", threshold)

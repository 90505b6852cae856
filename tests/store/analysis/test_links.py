import numpy as np
import pytest

from analysis_oracles import connected, equal_groups
from chunkwell.analysis.links import Links


@pytest.mark.parametrize("seed", range(20))
def test_sets_are_the_connected_rows(seed):
    rng, links = np.random.default_rng(seed), Links(90)
    batches = [rng.integers(0, 90, (2, rng.integers(40))) for _ in range(3)]
    for rows, others in batches:
        links.join(rows, others)
    assert equal_groups(links.all_leaders().tolist()) == connected(90, np.concatenate(batches, 1).T)


def test_a_long_chain_and_a_wide_star_end_at_their_first_rows():
    links, rows = Links(count := 400_000), np.arange(1, count // 2)
    links.join(rows, rows - 1)
    links.join(np.full(len(rows), count - 1), rows - 1 + count // 2)
    assert np.array_equal(links.all_leaders(), np.repeat([0, count // 2], count // 2))

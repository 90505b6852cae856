from itertools import product

import numpy as np
import pytest

from chunkwell.analysis.balancing import deal_groups, deal_rows

NONE = np.zeros(0, np.int64)


def targets_of(shares, count):
    return np.diff(np.round(np.cumsum(shares) * count).astype(int), prepend=0)


@pytest.mark.parametrize("seed", range(30))
def test_each_class_is_within_a_row_of_its_share(seed):
    rng = np.random.default_rng(seed)
    classes = np.unique(rng.zipf(1.3, count := rng.integers(20, 900)), return_inverse=True)[1]
    targets = targets_of(rng.dirichlet([5] * rng.integers(2, 6)), count)
    found = np.zeros((classes.max() + 1, len(targets)))
    np.add.at(found, (classes, deal_rows(classes, targets, seed)), 1)
    assert found.sum(0).tolist() == targets.tolist()
    assert np.abs(found - np.bincount(classes)[:, None] * targets / count).max() <= 1


@pytest.mark.parametrize(
    ("count", "shares"), [(3, [0.8, 0.1, 0.1]), (9, [0.6, 0.2, 0.2]), (15, [0.8, 0.2])]
)
@pytest.mark.parametrize("seed", range(6))
def test_few_groups_get_the_best_sizes_that_there_are(seed, count, shares):
    sizes = np.random.default_rng(seed).integers(1, 300, count)
    targets, every = (
        targets_of(shares, sizes.sum()),
        np.array([*product(range(len(shares)), repeat=count)]),
    )
    possible = np.stack([(every == part) @ sizes for part in range(len(shares))], 1)
    best = ((possible[possible.all(1)] - targets) ** 2).sum(1).min()
    found = np.bincount(deal_groups(sizes, NONE, NONE, targets, seed), sizes)
    assert found.all() and ((found - targets) ** 2).sum() == best


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("large", [[], [3000], [2500, 2000, 400]])
def test_many_groups_get_exact_sizes(seed, large):
    sizes = np.append(np.random.default_rng(seed).geometric(0.3, 900), large).astype(int)
    targets = targets_of([0.7, 0.2, 0.1], sizes.sum())
    parts = deal_groups(sizes, NONE, NONE, targets, seed)
    assert np.bincount(parts, sizes).tolist() == targets.tolist()
    assert (parts != deal_groups(sizes, NONE, NONE, targets, seed + 99)).mean() > 0.2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("most_rows", [1, 5])
def test_rows_with_several_classes_are_balanced(seed, most_rows):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, most_rows + 1, 1500)
    rows, classes = np.nonzero(rng.random((sizes.sum(), 40)) < 0.5 / np.arange(1, 41) ** 1.2)
    owners, targets = np.arange(1500).repeat(sizes)[rows], targets_of([0.8, 0.2], sizes.sum())
    parts = deal_groups(sizes, owners, classes, targets, seed)
    assert np.bincount(parts, sizes).tolist() == targets.tolist()
    assert np.abs(np.bincount(classes, parts[owners]) - 0.2 * np.bincount(classes)).max() < 3


def test_many_small_classes_all_reach_the_largest_part():
    rows = np.arange(24_000)
    parts = deal_groups(np.full(12_000, 2), rows // 2, rows // 4, np.array([19_200, 4800]), 0)
    assert parts.sum() == 2400 and parts.reshape(-1, 2).min(1).sum() == 0

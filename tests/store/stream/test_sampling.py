from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch

import chunkwell as cw
from chunkwell.samplers import Balanced, Bucketed, Mix, WithReplacement
from support import chunk_files, flat, flip, ids, write

LABELS = np.repeat([0, 1, 2], [170, 25, 5])
LENGTHS = np.arange(200) * 37 % 200


def make(path):
    schema = {"id": cw.Tensor("int64", ()), "y": cw.Label(list("abcd")), "x": cw.Tensor("int8")}
    columns = {"id": range(200), "y": LABELS, "x": [np.ones(length) for length in LENGTHS]}
    return write(path, schema, columns)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    whole = make(tmp_path_factory.mktemp("sampling") / "ds")
    return cw.concat([whole.select(slice(0, 190)), whole.select(slice(190, None))])


def draw(ds, sampler, **options):
    return np.array(flat(ds.stream(10, sampler=sampler, columns="id", **options)))


def test_draws_follow_the_weights(ds):
    assert 100 < len(set(draw(ds, WithReplacement()))) < 150
    weights = np.zeros(200)
    weights[[0, 7, 198]] = 1, 3, 4
    counts = Counter(draw(ds, WithReplacement(weights, num_samples=8000)).tolist())
    assert counts == pytest.approx({0: 1000, 7: 3000, 198: 4000}, abs=150)


def test_classes_get_their_exact_shares(ds):
    rows = draw(ds, Balanced("y", num_samples=300))
    assert np.bincount(LABELS[rows]).tolist() == [100, 100, 100]
    assert np.bincount(rows)[195:].tolist() == [20] * 5 and np.bincount(rows)[:170].max() == 1
    assert len(set(LABELS[rows[:20]])) == 3
    for given in {"a": 1, "c": 3}, [0.25, 0, 0.75, 0]:
        assert np.bincount(LABELS[draw(ds, Balanced("y", given))]).tolist() == [50, 0, 150]


def test_a_mix_weighs_datasets_whatever_their_sizes(ds):
    rows = draw(ds, Mix([0.6, 0.4]))
    assert np.bincount(rows)[190:].tolist() == [8] * 10
    assert len(set(rows[rows < 190])) == 120


def test_buckets_hold_similar_lengths_and_need_no_decoding(new_path):
    ds = make(new_path())
    flip(chunk_files(ds, "x")[0], 100)
    stream = ds.stream(10, sampler=Bucketed("x"), columns="id")
    batches = ids(stream)
    assert (
        sorted(sorted(LENGTHS[batch]) for batch in batches)
        == np.arange(200).reshape(20, 10).tolist()
    )
    assert batches != ids(stream)


def test_a_users_sampler_is_followed_and_sharded(ds):
    assert draw(ds, [5, -1, 5]).tolist() == [5, 199, 5]
    shares = [draw(ds, torch.utils.data.RandomSampler(ds), rank=r, world_size=2) for r in (0, 1)]
    assert sorted(np.concatenate(shares)) == list(range(200))


@pytest.mark.parametrize(
    "sampler",
    [
        WithReplacement(LENGTHS),
        Balanced("y"),
        Mix([1, 2]),
        Bucketed("x", pool=4),
        torch.utils.data.WeightedRandomSampler(LENGTHS, 200),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_every_sampler_resumes_exactly_at_another_batch_size(ds, sampler):
    unbroken, saved, resumed = (ds.stream(size, sampler=sampler) for size in (10, 10, 7))
    head = flat(islice(saved, 6))
    resumed.load_state_dict(saved.state_dict())
    first = flat(unbroken)
    assert head + flat(resumed) == first != flat(unbroken)


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        (WithReplacement([1, 2]), "each of 200 rows"),
        (WithReplacement(-LENGTHS), "none negative"),
        (WithReplacement([-0.5, *LENGTHS[1:]]), "none negative"),
        (WithReplacement(0 * LENGTHS), "not all zero"),
        (Balanced("x"), "one class per row"),
        (Balanced("y", {"d": 1}), "'d' has a weight, but no rows"),
        (Mix([1]), "each of 2 datasets"),
        (iter([1]), "with a length"),
        ([200], "out of range"),
    ],
)
def test_a_bad_sampler_is_refused(ds, sampler, cause):
    with pytest.raises(cw.ChunkwellError, match=cause):
        draw(ds, sampler)


def test_a_users_sampler_resumes_exactly_or_is_refused(ds):
    def stream():
        generator = torch.Generator().manual_seed(1)
        return ds.stream(10, sampler=torch.utils.data.RandomSampler(ds, generator=generator))

    saved, resumed, other = stream(), stream(), ds.stream(10, sampler=range(200))
    flat(saved)
    head = flat(islice(saved, 3))
    for loader in resumed, other:
        loader.load_state_dict(saved.state_dict())
    assert sorted(head + flat(resumed)) == list(range(200))
    with pytest.raises(ValueError, match="other rows"):
        flat(other)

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


def assert_dealt_in_turn(rows, members):
    """Each pass over a group gives all of its rows once."""
    own = rows[np.isin(rows, members)].tolist()
    for start in range(0, len(own), len(members)):
        assert len({*(some := own[start : start + len(members)])}) == len(some)
    return own


@pytest.mark.parametrize("length", [1, 7, 200, 333, 40_000])
@pytest.mark.parametrize("kind", ["mix", "balanced"])
def test_a_row_repeats_only_once_the_rest_of_its_group_is_used(ds, kind, length):
    sampler = Mix([0.7, 0.3], length) if kind == "mix" else Balanced("y", [1, 2, 4, 0], length)
    groups = np.repeat([0, 1], [190, 10]) if kind == "mix" else LABELS
    shares = np.array([0.7, 0.3] if kind == "mix" else [1 / 7, 2 / 7, 4 / 7])

    def stream():
        return ds.stream(max(length // 3, 1), sampler=sampler, columns="id", seed=5)

    unbroken, epochs = stream(), min(max(2000 // length, 3), 300)
    by_epoch = np.array([flat(unbroken) for _ in range(epochs)])
    for group, share in enumerate(shares):
        own = assert_dealt_in_turn(by_epoch.ravel(), members := np.flatnonzero(groups == group))
        assert (abs((groups[by_epoch] == group).sum(1) - share * length) < 1).all()
        if len(own) > 5 * len(members):
            assert own[len(members) : 5 * len(members)] != 4 * own[: len(members)]
    late, resumed = stream(), stream()
    late.set_epoch(epochs - 2)
    head = flat(islice(late, 1))
    resumed.load_state_dict(late.state_dict())
    rest = flat(resumed) if length > 1 else []
    assert [head + rest, flat(resumed)] == by_epoch[-2:].tolist()


@pytest.mark.parametrize("options", [{"drop_last": True}, {"uneven": "drop"}])
def test_no_row_is_dealt_to_the_part_of_an_epoch_that_is_dropped(ds, options):
    def on_ranks(size):
        settings = {"sampler": Mix([9, 1], 29), "columns": "id", "world_size": 3, **options}
        return [ds.stream(size, rank=rank, **settings) for rank in range(3)]

    def epoch_of(streams):
        return [row for step in zip(*map(ids, streams), strict=True) for b in step for row in b]

    streams = on_ranks(4)
    epochs = [epoch_of(streams) for _ in range(20)]
    for members in np.arange(190), np.arange(190, 200):
        assert len(assert_dealt_in_turn(np.concatenate(epochs), members)) > 2 * len(members)
    next(iter(saved := on_ranks(4)[0]))
    for resumed in (streams := on_ranks(2)):
        resumed.load_state_dict(saved.state_dict())
    assert epoch_of(streams) == epochs[0][12:]


@pytest.mark.parametrize("first", [65_530, 10**12])
def test_a_mix_goes_on_in_turn_at_any_epoch(ds, first):
    stream = ds.stream(9, sampler=Mix([0.61, 0.39], 9), columns="id")
    stream.set_epoch(first)
    rows = np.concatenate([flat(stream) for _ in range(12)])
    own = rows[rows >= 190].tolist()
    assert len(own) > 30
    assert any(
        len({*own[:cut]}) == cut and all(len({*own[at : at + 10]}) == 10 for at in (cut, cut + 10))
        for cut in range(10)
    )


def test_groups_are_mixed_throughout_a_long_epoch_on_every_rank(ds):
    sampler = Balanced("y", num_samples=60_000)
    whole = draw(ds, sampler)
    shares = [draw(ds, sampler, rank=rank, world_size=3).reshape(-1, 10) for rank in range(3)]
    assert np.stack(shares, 1).ravel().tolist() == whole.tolist()
    counts = [np.bincount(some) for some in LABELS[whole].reshape(100, 600)]
    assert 150 < np.min(counts) < 190 < 210 < np.max(counts) < 250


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

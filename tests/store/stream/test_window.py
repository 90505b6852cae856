from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from chunkwell.read import cache
from chunkwell.stream.order import Leg
from chunkwell.stream.sharding import Sharding
from chunkwell.stream.window import WindowShuffle
from chunkwell.torch import Loader
from support import assert_same, flat, ids, noise, numbered, our_threads

SMALL = st.integers(1, 4)


@given(
    length=st.integers(1, 3000),
    window=st.integers(1, 700),
    plan=st.lists(st.tuples(SMALL, SMALL, SMALL, st.integers(1, 60)), min_size=1, max_size=4),
)
def test_every_row_comes_once_however_the_consumers_change(length, window, plan):
    legs, position, seen = [], 0, []
    for number, (batch, ranks, workers, steps) in enumerate(plan, 1):
        if position < length:
            legs.append(Leg(position, batch, ranks, workers))
            rows_at = WindowShuffle(length, window).epoch(0, 0, legs)
            shardings = [
                Sharding(length, batch, rank, ranks, "exact", False) for rank in range(ranks)
            ]
            for sharding in shardings:
                taken = sharding.steps(rows_at, 0, legs[-1].start)
                for step in islice(taken, steps if number < len(plan) else None):
                    seen, position = [*seen, *step.rows.tolist()], step.end
    assert sorted(seen) == list(range(length))


def entropy(batches, rows_per_class):
    shares = [np.unique(np.array(b) // rows_per_class, return_counts=True)[1] / 64 for b in batches]
    return np.mean([-(share * np.log(share)).sum() for share in shares])


@pytest.mark.parametrize("classes", [10, 1000])
def test_class_sorted_rows_are_nearly_as_mixed_as_by_a_full_shuffle(new_path, classes):
    ds, size = numbered(new_path(), 128_000), 128_000 // classes
    full = entropy(ids(ds.stream(64, "full")), size)
    stream = ds.stream(64, "window", window_bytes=700_000, rank=1, world_size=2)
    batches = ids(stream)
    assert min(entropy(batches, size), entropy(batches[-100:], size)) >= 0.9 * full
    assert batches != ids(stream)


@pytest.fixture
def remote(bucket):
    schema = {"x": cw.Tensor("uint8", (3000,)), "id": cw.Tensor("int64", ())}
    return bucket.write(schema, {"x": noise(4000, 3000), "id": range(4000)}, chunk_size="1MB")


def test_each_byte_is_fetched_about_once_over_ranks_and_workers(bucket, remote):
    with bucket.requests() as made:
        ranks = [Loader(bucket.open(), 16, 2, True, rank=rank, world_size=2) for rank in (0, 1)]
        batches = [batch for loader in ranks for batch in loader]
    assert sorted(flat(batches)) == list(range(4000))
    assert_same(np.concatenate([batch["x"] for batch in batches]), noise(4000, 3000)[flat(batches)])
    assert sum(request.size for request in made) <= 1.15 * 4000 * 3008
    assert len(made) < 700


def test_resuming_is_exact_also_on_a_local_copy(bucket, remote, new_path):
    options = {"shuffle": True, "columns": "id"}
    unbroken, saved = remote.stream(50, **options), remote.stream(50, **options)
    head = ids(islice(saved, 30))
    assert not our_threads()
    expected = ids(unbroken) + ids(unbroken)
    for ds in remote, cw.copy(remote, new_path()):
        resumed = ds.stream(50, **options)
        resumed.load_state_dict(saved.state_dict())
        assert head + ids(resumed) + ids(resumed) == expected
    wider = Loader(remote, 20, 3, shuffle=True)
    wider.load_state_dict(saved.state_dict())
    assert sorted([number for batch in head for number in batch] + flat(wider)) == list(range(4000))


@pytest.mark.parametrize(
    ("width", "ids_stay_cached", "window_bytes", "order", "first_rows"),
    [
        (3000, True, 1, "window 1", [4043, 2168, 2248, 315]),
        (3000, True, 3000000, "window 472", [1560, 3066, 61, 2238]),
        (200, False, 600000, "window 952, runs of at least 75", [1687, 4142, 2654, 2663]),
        (200, False, 2000000, "window 3174, runs of at least 75", [95, 3179, 1479, 1596]),
        (200, False, 30000, "window 47, runs of at least 47", [3700, 2642, 4043, 1022]),
        (10000, False, 3000000, "window 143", [3582, 3048, 251, 2354]),
    ],
)
def test_a_seed_gives_the_order_that_release_0_2_0_gave(
    bucket, monkeypatch, width, ids_stay_cached, window_bytes, order, first_rows
):
    schema = {"x": cw.Tensor("uint8", (width,)), "id": cw.Tensor("int64", ())}
    ds = bucket.write(schema, {"x": noise(4160, width), "id": range(4160)})
    if not ids_stay_cached:
        monkeypatch.setattr(cache.open_chunks, "limit", 60_000)
    stream = ds.stream(4, "window", window_bytes=window_bytes)
    assert (stream.state_dict()["order"], flat(islice(stream, 1))) == (order, first_rows)

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from chunkwell.samplers import Sequential
from recordings import recording, recordings, sliding
from support import assert_same, flat, write

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=9)
SCHEMA = {"take": cw.Text(), "step": cw.Tensor("int64", ())}


def takes(path, lengths):
    """The takes' rows are interleaved."""
    pairs = sorted((step, take) for take, length in enumerate(lengths) for step in range(length))
    return write(path, SCHEMA, [{"take": str(take), "step": step} for step, take in pairs])


def followed(batches):
    """Each batch's (take, step) pairs, once every slot is seen to go on or to start afresh."""
    seen, before = [], []
    for batch in batches:
        now = list(zip(map(int, batch["take"]), batch["step"].tolist(), strict=True))
        assert batch["is_first"].tolist() == [step == 0 for _, step in now]
        for slot, (take, step) in enumerate(now):
            assert step == 0 or before[slot] == (take, step - 1)
        seen.append(before := now)
    return seen


@given(LENGTHS, st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_slots_follow_recordings_and_every_row_comes_once(new_path, lengths, size, ranks, shuffle):
    ds = takes(new_path(), lengths)
    every = Counter((take, step) for take, length in enumerate(lengths) for step in range(length))
    for uneven in "exact", "pad", "drop":
        if uneven == "drop" and len(lengths) < ranks:
            continue
        options = {"sampler": Sequential(column="take"), "world_size": ranks, "uneven": uneven}
        streams = [ds.stream(size, shuffle, rank=rank, **options) for rank in range(ranks)]
        for _ in range(2):
            counts = list(map(len, streams))
            seen = list(map(followed, streams))
            assert list(map(len, seen)) == counts and len({*counts}) == 1
            found = Counter(pair for batches in seen for batch in batches for pair in batch)
            assert {"exact": found == every, "pad": found >= every, "drop": found <= every}[uneven]


@given(LENGTHS, st.integers(1, 3), st.integers(1, 2), st.integers(0, 9), st.data())
def test_a_state_from_any_rank_resumes_every_rank(new_path, lengths, size, ranks, stop, data):
    ds = takes(new_path(), lengths)
    options = {"sampler": Sequential(column="take"), "world_size": ranks}
    options["uneven"] = data.draw(st.sampled_from(["pad", "exact"]))
    stopped = ds.stream(size, True, rank=ranks - 1, **options)
    stop %= len(stopped)
    for _ in zip(range(stop), stopped, strict=False):
        pass
    for rank in range(ranks):
        whole, resumed = (ds.stream(size, True, rank=rank, **options) for _ in range(2))
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        assert_same([list(resumed), list(resumed)], [list(whole)[stop:], list(whole)])


def test_shuffling_orders_recordings_by_seed_and_epoch(new_path):
    ds = takes(new_path(), [2] * 12)
    plain, shuffled = (ds.stream(2, one, sampler=Sequential("take")) for one in (False, True))
    assert followed(plain) == followed(plain) != (first := followed(shuffled)) != followed(shuffled)
    assert first == followed(ds.stream(2, True, sampler=Sequential("take")))
    assert first != followed(ds.stream(2, True, seed=1, sampler=Sequential("take")))


def test_drop_last_keeps_batches_full(new_path):
    ds, options = takes(new_path(), [4, 2, 1]), {"sampler": Sequential("take"), "drop_last": True}
    assert followed(ds.stream(2, **options)) == [
        [(0, 0), (1, 0)],
        [(0, 1), (1, 1)],
        [(0, 2), (2, 0)],
    ]
    with pytest.raises(cw.UsageError, match="3 recordings cannot fill batches of 4"):
        list(ds.stream(4, **options))


def test_windows_come_in_time_order_whatever_the_views_order(new_path):
    rows = [recording(0, 900, 30_000), recording(1, 900, 20_000)]
    view = recordings(new_path(), rows).windows("events", "10ms").select([4, 2, 0, 3, 1])
    batches, expected = list(view.stream(2, sampler=Sequential())), sliding(rows, 10_000, 10_000)
    assert_same(
        [batch["events"] for batch in batches],
        [[expected[n]["events"] for n in step] for step in ([0, 3], [1, 4], [2])],
    )
    assert_same(
        [batch["is_first"] for batch in batches],
        [np.array(firsts) for firsts in ([True] * 2, [False] * 2, [False])],
    )


def test_recordings_of_two_datasets_are_told_apart(new_path):
    views = [recordings(new_path(), [recording(n, 99)]).windows("events", "50ms") for n in (0, 1)]
    batches = list(cw.concat(views).stream(2, sampler=Sequential()))
    assert [batch["name"] for batch in batches] == [["take 0", "take 1"]] * 2


def test_a_transform_sees_is_first_and_a_crop_stays_put_through_a_recording(new_path):
    rows = [{"take": str(n // 3), "image": np.arange(900).reshape(30, 30)} for n in range(12)]
    schema = {"take": cw.Text(), "image": cw.Mask("int64")}
    options = {"sampler": Sequential("take"), "crop": cw.crops.Patch(1)}
    stream = write(new_path(), schema, rows).stream(
        1, transform=lambda row: (row["is_first"], row["image"].item()), **options
    )
    firsts, corners = np.array(list(stream)).reshape(4, 3, 2).transpose(2, 0, 1)
    assert firsts.tolist() == [[1, 0, 0]] * 4
    assert (corners == corners[:, :1]).all() and len({*corners[:, 0]}) == 4


def test_what_would_mix_recordings_is_refused(new_path):
    ds = takes(new_path(), [3, 3])
    with pytest.raises(cw.UsageError, match="name the column"):
        ds.stream(2, sampler=Sequential())
    with pytest.raises(cw.UsageError, match="other slots"):
        ds.stream(2, sampler=Sequential("take"), on_error="skip")
    next(iter(stopped := ds.stream(2, sampler=Sequential("take"))))
    with pytest.raises(cw.UsageError, match="same slots"):
        (other := ds.stream(1, sampler=Sequential("take"))).load_state_dict(stopped.state_dict())
        list(other)
    ds.rename_column("step", "is_first")
    with pytest.raises(cw.UsageError, match="a column of that name"):
        ds.stream(2, sampler=Sequential("take"))


@pytest.mark.parametrize(
    ("kind", "keys", "order"),
    [
        (cw.Tensor("int64", ()), [7, 2, 7, 5], [1, 3, 0, 2]),
        (cw.Text(), ["b", "a", "b", "a\0"], [0, 2, 1, 3]),
    ],
    ids=["numbers rise", "texts come as first seen"],
)
def test_the_order_of_recordings_of_one_slot(new_path, kind, keys, order):
    schema = {"take": kind, "id": cw.Tensor("int64", ())}
    ds = write(new_path(), schema, {"take": keys, "id": range(4)})
    assert flat(ds.stream(1, sampler=Sequential("take"))) == order


def test_a_state_does_not_resume_by_another_column(new_path):
    ds = takes(new_path(), [3, 3, 3])
    next(iter(stopped := ds.stream(2, sampler=Sequential("take"))))
    with pytest.raises(cw.ChunkwellError, match="sequential by take"):
        ds.stream(2, sampler=Sequential("step")).load_state_dict(stopped.state_dict())

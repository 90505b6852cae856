import json
import threading
import time
from itertools import islice

import numpy as np
import pytest

import chunkwell as cw
from support import as_batch, assert_same, flat, ids, numbered, our_threads, write


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered") / "ds", 50, chunk_size=40)


def test_the_order_is_a_function_of_seed_and_epoch(ds):
    stream = ds.stream(8, shuffle=True, seed=1)
    epochs = [flat(stream) for _ in range(3)]
    assert len(stream) == 7 and all(sorted(epoch) == list(range(50)) for epoch in epochs)
    assert epochs[0] != epochs[1] != epochs[2]
    again = ds.stream(3, shuffle=True, seed=1, threads=2)
    again.set_epoch(2)
    assert flat(again) == epochs[2]
    assert flat(ds.stream(8, shuffle=True, seed=2)) not in epochs


def test_a_break_ends_the_epoch_and_an_unused_iter_changes_nothing(ds):
    reference, stream = ds.stream(8, shuffle=True), ds.stream(8, shuffle=True, threads=2)
    first, second = ids(reference), ids(reference)
    iter(stream)
    for batch in stream:
        assert batch["id"].tolist() == first[0] and our_threads()
        break
    assert not our_threads()
    assert ids(stream) == second


def test_an_older_loop_cannot_go_on_unnoticed(ds):
    stream = ds.stream(8, threads=1)
    older = iter(stream)
    next(older)
    assert flat(stream) == list(range(50))
    with pytest.raises(cw.ChunkwellError, match="newer loop"):
        next(older)


def test_an_empty_dataset_gives_no_batches(new_path):
    stream = numbered(new_path(), 0).stream(4, shuffle=True)
    assert (len(stream), list(stream)) == (0, [])


def test_class_sorted_rows_are_mixed_to_the_end(new_path):
    labels = np.array(ids(numbered(new_path(), 64_000).stream(64, shuffle=True))) // 640
    classes = [len(set(batch)) for batch in labels.tolist()]
    uniform = 100 * (1 - 0.99**64)
    assert abs(np.mean(classes) - uniform) < 0.5 and abs(np.mean(classes[-100:]) - uniform) < 1


def test_saving_and_restoring_after_every_batch_gives_the_unbroken_order(ds):
    unbroken = ds.stream(8, shuffle=True, seed=5)
    state, pieces = unbroken.state_dict(), []
    for _ in range(16):
        stream = ds.stream(8, shuffle=True, threads=2)
        stream.load_state_dict(json.loads(json.dumps(state)))
        assert stream.state_dict() == state
        pieces += ids(islice(stream, 1))
        state = stream.state_dict()
    assert pieces == (ids(unbroken) + ids(unbroken) + ids(unbroken))[:16]


def test_resuming_on_another_world_size_keeps_the_global_batches(ds):
    def ranks(world):
        return [ds.stream(12 // world, True, rank=r, world_size=world) for r in range(world)]

    whole, before, after = ids(ranks(1)[0]), ranks(4), ranks(2)
    for stream in before:
        list(islice(stream, 2))
        assert stream.state_dict() == before[0].state_dict()
    for stream in after:
        stream.load_state_dict(before[0].state_dict())
    assert [a + b for a, b in zip(*map(ids, after), strict=True)] == whole[2:]


def test_resuming_reads_nothing_that_it_skips(ds):
    seen = []
    stream = ds.stream(10, transform=lambda row: seen.append(int(row["id"])) or row)
    list(islice(stream, 4))
    stream.load_state_dict(stream.state_dict())
    assert flat(stream) == list(range(40, 50)) and seen == list(range(50))


@pytest.mark.parametrize("taken", [3, 7])
def test_a_loop_that_sets_epochs_does_not_wind_loaded_state_back(ds, taken):
    reference, saved, resumed = (ds.stream(8, shuffle=True) for _ in range(3))
    expected = ids(reference) + ids(reference)
    list(islice(saved, taken))
    resumed.load_state_dict(saved.state_dict())
    found = []
    for epoch in range(2):
        resumed.set_epoch(epoch)
        found += ids(resumed)
    assert found == expected[taken:]


def test_state_from_elsewhere_is_refused_with_the_reason(new_path):
    ds, other = numbered(new_path(), 9), numbered(new_path(), 9)
    next(iter(saved := ds.select([0, 1]).stream(1, shuffle=True)))
    state = saved.state_dict()
    streams = {
        "another dataset": other.select([0, 1]).stream(1, shuffle=True),
        "other rows": ds.select([0, 2]).stream(1, shuffle=True),
        "order 'full'": ds.select([0, 1]).stream(1),
    }
    with ds.writer() as writer:
        writer.append({"id": 9})
    streams["version 1, .* version 2"] = ds.select([0, 2]).stream(1, shuffle=True)
    for reason, stream in streams.items():
        with pytest.raises(ValueError, match=reason):
            stream.load_state_dict(state)


def test_evaluating_11_rows_on_four_ranks_counts_each_once(mixed, rows):
    for size in 1, 2, 8:
        shares = [
            list(mixed.select(range(11)).stream(size, rank=r, world_size=4)) for r in range(4)
        ]
        assert len(set(map(len, shares))) == 1
        assert sorted(number for share in shares for number in flat(share)) == list(range(11))
        for batch in shares[3]:
            assert_same(batch, as_batch([rows[number] for number in batch["id"]]))


def test_prefetch_stops_at_its_bound_in_bytes(ds):
    made = []

    def grow(row):
        made.append(row)
        return {"id": row["id"], "big": np.zeros(1_000_000, np.uint8)}

    batches = iter(ds.stream(1, transform=grow, threads=8, prefetch_bytes=1))
    next(batches)
    time.sleep(0.3)
    assert len(made) <= 10  # One for each thread, the one delivered and the one due; not 17.
    assert flat(batches) == list(range(1, 50))


def test_a_stuck_transform_meets_the_deadline(ds):
    release = threading.Event()
    with pytest.raises(TimeoutError, match="took over"):
        list(ds.stream(4, transform=lambda row: release.wait(30), timeout=0.2))
    release.set()
    for thread in our_threads():
        thread.join(30)


def test_stats_show_who_waited_for_whom(ds):
    stream = ds.stream(25, transform=lambda row: time.sleep(0.002) or row)
    for _ in stream:
        time.sleep(0.02)
    assert (stream.stats.batches, stream.stats.rows) == (2, 50)
    assert stream.stats.wait_seconds >= 0.1 and stream.stats.work_seconds >= 0.04


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"shuffle": "yes"},
        {"seed": -1},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"uneven": "fill"},
        {"columns": ["nope"]},
        {"pad": ["nope"]},
        {"decode": {"id": "pil"}},
        {"clips": {"id": 2}},
        {"transform": 3},
        {"sampler": [0], "shuffle": True},
        {"prefetch_bytes": "lots"},
    ],
    ids=str,
)
def test_bad_options_fail_at_the_start(new_path, options):
    with pytest.raises(cw.ChunkwellError):
        write(new_path(), {"id": cw.Tensor("int64", ())}, []).stream(**options)


def test_a_later_epoch_can_be_chosen_after_a_state_is_loaded(ds):
    saved, resumed = ds.stream(8), ds.stream(8)
    next(iter(saved))
    resumed.load_state_dict(saved.state_dict())
    resumed.set_epoch(1)
    assert flat(resumed) == list(range(50))

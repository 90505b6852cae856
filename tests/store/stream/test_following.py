"""Streams and loaders on a dataset that changes."""

import pickle

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.torch import Loader
from support import events, flat, ids, numbered, write


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path / "ds", 20)


def grown(ds, count=7):
    """Another handle, after appends, edits, a compaction and a new column."""
    with (other := cw.open(ds._table.location)).writer() as writer:
        first = int(other["id"][-1]) + 1
        writer.extend({"id": range(first, first + count)})
        writer.delete([1, 2]), writer.update(3, {"id": -first})
    other.compact(), other.add_column(f"new{first}", cw.Text(nullable=True))
    return other


def epoch_of(ds, number, **options):
    (stream := ds.stream(4, **options)).set_epoch(number)
    return ids(stream)


MAKERS = {
    "stream": lambda ds, **options: ds.stream(4, **options),
    "workers": lambda ds, **options: Loader(ds, 4, 1, persistent_workers=True, **options),
}
VIEWS = {
    "dataset": lambda ds: ds,
    "columns": lambda ds: ds.select(columns="id"),
    "query": lambda ds: ds.query("id % 3 != 0"),
    "concat": lambda ds: cw.concat([ds, ds.query("id > 9")]),
}
FIXED = {
    "split": lambda ds: ds.split(0.8, 0.2)[0],
    "slice": lambda ds: ds.select(slice(-3)),
    "numbers": lambda ds: ds.select(list(range(12))),
}


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("view", VIEWS)
def test_each_epoch_begins_on_the_newest_version(ds, maker, view):
    with MAKERS[maker](VIEWS[view](ds), shuffle=True, follow=True) as stream:
        for epoch in range(3):
            newest, found = VIEWS[view](grown(ds)), []
            for batch in stream:
                found.append(batch["id"].tolist())
                if len(found) == 1:
                    grown(ds)
            assert found == epoch_of(newest, epoch, shuffle=True) and len(stream) == len(found)
            assert list(batch) == (newest if view == "dataset" else ds).columns
    assert ds.version == 1


@pytest.mark.parametrize("view", VIEWS | FIXED)
@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"shuffle": "window"}])
@pytest.mark.parametrize("steps", [0, 2, None])
def test_a_state_finishes_its_epoch_on_its_own_version(ds, view, order, steps):
    make = (VIEWS | FIXED)[view]
    whole, stream = epoch_of(make(ds), 0, **order), make(ds).stream(4, **order)
    done = [batch for _, batch in zip(range(len(whole))[:steps], stream, strict=False)]
    newer = make(grown(ds))
    (resumed := newer.stream(4, **order)).load_state_dict(stream.state_dict())
    if steps == 2:
        assert len(resumed) == len(whole)
        (again := newer.stream(4, **order)).load_state_dict(resumed.state_dict())
        assert ids(resumed) == ids(again) == whole[len(done) :]
    assert len(resumed) == len(newer.stream(4))
    found = ids(resumed)
    assert sorted(number for batch in found for number in batch) == sorted(newer["id"][:])
    assert order.get("shuffle") == "window" or found == epoch_of(newer, int(steps != 0), **order)


def saved_mid_epoch(ds, **options):
    first = next(iter(stream := ds.stream(4, **options)))["id"].tolist()
    return first, stream.state_dict()


@pytest.mark.parametrize("follow", [False, True])
def test_a_loaders_dataset_is_what_it_gives(ds, follow):
    first, state = saved_mid_epoch(ds)
    loader = Loader(ds, 4, 1, persistent_workers=True, follow=follow)
    assert loader.dataset is ds
    grown(ds), ds.refresh(), loader.dataset.refresh()
    assert flat(loader) == loader.dataset["id"][:].tolist()
    assert loader.dataset.version == (ds.version if follow else 1)
    loader.load_state_dict(state)
    assert len(loader.dataset) == 20 and first + flat(loader) == list(range(20))
    grown(ds)
    for one in loader, pickle.loads(pickle.dumps(loader)):
        assert flat(one) == one.dataset["id"][:].tolist() and len(one.dataset) == 20 + 10 * follow
        one.close()


def test_leaving_the_saved_epoch_leaves_its_version(ds):
    _, state = saved_mid_epoch(ds)
    stream = (newer := grown(ds)).stream(4)
    for leave in lambda: next(iter(stream)), lambda: stream.set_epoch(1):
        stream.load_state_dict(state), leave()
        assert flat(stream) == newer["id"][:].tolist()


def test_a_state_says_what_it_lacks(ds):
    _, middle = saved_mid_epoch(ds)
    _, filtered = saved_mid_epoch(ds.filter(lambda row: True))
    list(stream := ds.stream(4))
    newer = grown(ds)
    with pytest.raises(KeyError, match=r"finished on version 1: .*'new20'"):
        newer.stream(4, columns="new20").load_state_dict(middle)
    with pytest.raises(cw.UsageError, match=r"cw.open\(..., version=\)"):
        newer.filter(lambda row: True).stream(4).load_state_dict(filtered)
    newer.gc(grace=0)
    with pytest.raises(cw.DatasetNotFoundError, match=r"version 1.*gc\(\) removed it"):
        (resumed := newer.stream(4)).load_state_dict(middle)
    resumed.load_state_dict(stream.state_dict())
    assert resumed.epoch == 1 and flat(resumed) == newer["id"][:].tolist()


def test_samplers_and_windows_are_made_again(new_path):
    schema = {"e": cw.Events((34, 34, 2)), "id": cw.Tensor("int64", ())}
    ds = write(new_path(), schema, [{"e": events(99), "id": 0}])
    options = {"columns": "id", "sampler": cw.samplers.Balanced("id"), "follow": True}
    stream = ds.windows("e", "100ms").stream(1, **options)
    assert flat(stream) == [0, 0]
    state = stream.state_dict()
    with ds.writer() as writer:
        writer.extend([{"e": events(99), "id": 1}] * 3)
    (resumed := ds.windows("e", "100ms").stream(1, **options)).load_state_dict(state)
    assert sorted(found := flat(stream)) == [0] * 4 + [1] * 4 and flat(resumed) == found


def test_a_mount_of_a_bucket_is_followed(bucket, new_path):
    ds = bucket.write({"id": cw.Tensor("int64", ())}, {"id": np.arange(9)})
    stream = cw.mount(bucket.url, new_path(), storage_options=bucket.options).stream(
        4, shuffle=True, follow=True, columns=["id", "_id"]
    )
    for _ in range(2):
        with ds.writer() as writer:
            writer.append({"id": len(ds)})
        pairs = [pair for batch in stream for pair in zip(batch["id"], batch["_id"], strict=True)]
        assert sorted(pairs) == list(enumerate(ds.ids))


def test_what_cannot_follow_is_refused(ds):
    for view in FIXED.values():
        with pytest.raises(cw.UsageError, match="fixed rows"):
            view(ds).query("id > 0").stream(follow=True)
    for sampler in range(20), cw.samplers.WithReplacement(np.ones(20)):
        with pytest.raises(cw.UsageError, match="row numbers of one version"):
            ds.stream(sampler=sampler, follow=True)
    with pytest.raises(cw.UsageError, match=r"torch\.distributed"):
        list(ds.stream(follow=True, rank=0, world_size=2))


def test_a_part_that_was_opened_at_a_version_stays_there(ds):
    frozen = cw.open(ds._table.location, 1).query("id < 5")
    stream = pickle.loads(pickle.dumps(cw.concat([frozen, ds]).stream(4, follow=True)))
    newer = grown(ds)
    assert flat(stream) == [*range(5), *newer["id"][:].tolist()]


def test_a_count_of_batches_cannot_resume_a_loader_that_follows(ds):
    from accelerate import skip_first_batches

    with pytest.raises(cw.UsageError, match="load_state_dict"):
        list(skip_first_batches(Loader(ds, 4, follow=True), 2))

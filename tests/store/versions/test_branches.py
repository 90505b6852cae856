import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import chunkwell as cw
from chunkwell.storage.local import LocalStorage
from chunkwell.versions import log
from support import flat, flip, numbered


def append(ds, *numbers):
    with ds.writer() as writer:
        writer.extend({"id": list(numbers)})
    return ds


def ids(ds):
    return flat(ds.stream())


def test_a_branch_copies_nothing_and_keeps_to_itself(new_path):
    ds = numbered(path := new_path(), 2)
    chunks = set(path.glob("chunks/*"))
    mine = ds.branch("mine")
    assert set(path.glob("chunks/*")) == chunks and mine.version == ds.version == 2
    append(mine, 5).tag("five"), append(ds, 6)
    assert ids(cw.open(path)) == ids(cw.open(path, branch="main")) == [0, 1, 6]
    for same in (
        cw.open(path, branch="mine"),
        cw.open(path, "five"),
        pickle.loads(pickle.dumps(mine)),
    ):
        assert ids(same.refresh()) == [0, 1, 5] and "(branch mine)" in repr(same)
    assert [(v.version, v.tags) for v in mine.history()] == [
        (0, ()),
        (1, ()),
        (2, ()),
        (3, ("five",)),
    ]
    assert ds.history()[-1].tags == () and ids(cw.open(path, 0, branch="mine")) == []
    assert ids(append(cw.open(path, 0).branch("early"), 7).branch("later")) == [7]
    assert ds.branches() == ["main", "early", "later", "mine"] and cw.open(path).version == 3
    copied = cw.copy(mine, new_path())
    assert ids(append(copied, 8)) == [0, 1, 5, 8] and copied.branches() == ["main"]


def test_mistakes_are_named(new_path):
    ds = numbered(path := new_path(), 1)
    append(mine := ds.branch("mine"), 1).tag("t")
    for call, cause in [
        (lambda: ds.branch("mine"), "a branch 'mine' already"),
        (lambda: ds.branch("main"), "a branch 'main' already"),
        (lambda: ds.branch("a/b"), "letters, digits"),
        (lambda: ds.tag("t"), "version 3 of branch 'mine'"),
        (lambda: cw.open(path, branch="yours"), "no branch 'yours'"),
        (lambda: cw.open(new_path(), branch="mine"), "no dataset"),
        (lambda: cw.open(path, "t", branch="main"), "not in the history"),
        (lambda: ds.delete_branch("main"), "cannot be deleted"),
        (lambda: ds.delete_branch("mine"), "force=True"),
    ]:
        with pytest.raises(cw.ChunkwellError, match=cause):
            call()
    (writer := mine.writer()).append({"id": 2})
    ds.delete_branch("mine", force=True), ds.branch("mine"), ds.untag("t"), ds.gc(grace=0)
    for call in writer.commit, mine.refresh:
        with pytest.raises(cw.DatasetNotFoundError, match="branch was deleted"):
            call()


def test_of_racing_calls_one_gets_the_name(new_path):
    numbered(path := new_path(), 1)
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(cw.open(path).branch, "mine") for _ in range(6)]
    assert [type(call.exception()) for call in calls].count(cw.ConflictError) == 5


def test_gc_frees_a_deleted_branch_after_its_grace(new_path):
    ds = numbered(path := new_path(), 2)
    kept = set(path.glob("chunks/*"))
    reader = pickle.dumps(append(append(ds.branch("mine"), 2), 3))
    ds.delete_branch("mine", force=True)
    ds.gc(grace="1h")
    assert ids(pickle.loads(reader)) == [0, 1, 2, 3]
    time.sleep(0.2)
    for file in path.rglob("*"):
        os.utime(file, (time.time() - 60,) * 2)
    ds.gc(grace=0.1)
    assert set(path.glob("chunks/*")) == kept and not list(path.glob("logs/*"))


def test_merged_branches_pin_nothing_once_they_are_deleted(new_path):
    ds = numbered(path := new_path(), 1)
    for number in range(1, 4):
        append(ds.branch("work"), number), ds.merge_branch("work"), ds.delete_branch("work")
    ds.branch("next"), ds.gc(grace=0)
    assert ids(ds) == [0, 1, 2, 3] and len(ds.history()) == 1 and not list(path.glob("logs/*"))


@pytest.mark.parametrize("pin", ["branch", "save"])
def test_a_version_that_is_pinned_while_gc_runs_stays(new_path, monkeypatch, pin):
    ds = numbered(path := new_path(), 2)
    ds.branch("first"), ds.delete_branch("first"), ds.add_column("id", cw.Text(), str, replace=True)

    def pin_just_before(storage, key, *rest, replace=LocalStorage.replace, **options):
        if key == "versions/1.json" and not list(path.glob("*/late")):
            getattr(cw.open(path, 1), pin)("late")
        replace(storage, key, *rest, **options)

    monkeypatch.setattr(LocalStorage, "replace", pin_just_before)
    assert ds.gc(grace=0).versions == [0, 2]
    assert ids(cw.open(path, branch="late") if pin == "branch" else ds.view("late")) == [0, 1]


def test_gc_sweeps_nothing_while_another_has_a_branchs_start_in_hand(new_path):
    ds = numbered(path := new_path(), 2)
    ds.branch("late"), ds.add_column("id", cw.Text(), str, replace=True)
    manifest = (file := path / "versions/2.json").read_bytes()
    file.write_bytes(log.tombstone(ds._table.manifest, 2))
    with pytest.raises(cw.ConflictError, match="another gc"):
        ds.gc(grace=0)
    file.write_bytes(manifest)
    assert ids(cw.open(path, branch="late")) == [0, 1]


def test_gc_refuses_when_it_cannot_tell_what_a_branch_needs(new_path):
    mine = append(append(numbered(path := new_path(), 1).branch("mine"), 1), 2)
    flip(next(path.glob("logs/*-4.json")), 50)
    with pytest.raises(cw.CorruptionError, match=r"logs/.*-4\.json"):
        cw.open(path).gc(grace=0)
    (older := cw.open(path, 3, branch="mine")).restore(3)
    older.gc(grace=0)
    assert ids(mine.refresh()) == [0, 1]
    flip(path / "branches/mine", 50)
    with pytest.raises(cw.CorruptionError, match="branches/mine"):
        cw.open(path).gc(grace=0)


def test_branches_and_views_work_on_every_cloud(cloud, new_path):
    ds = cloud.write({"id": cw.Tensor("int64", ())}, {"id": [0, 1]})
    append(mine := ds.branch("mine"), 2).select([2, 0]).save("v")
    append(ds, 3).merge_branch("mine")
    ds.gc(grace=0)
    assert ids(cloud.open()) == [0, 1, 3, 2] and ds.diff(mine).added.tolist() == [2]
    assert (ds.branches(), ds.views()) == (["main", "mine"], ["v"])
    options = {"cache_dir": new_path(), "storage_options": cloud.options}
    for offline in False, True:
        with cloud.requests() as made:
            on_main, on_mine = (
                cw.mount(cloud.url, **options, branch=b, offline=offline) for b in (None, "mine")
            )
            assert list(map(ids, [on_main, on_mine, on_main.view("v")])) == [
                [0, 1, 3, 2],
                [0, 1, 2],
                [2, 0],
            ]
    assert not made

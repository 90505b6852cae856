import pickle

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, events, flat, flip, numbered, write


def test_a_saved_view_outlives_every_change(new_path):
    ds = numbered(path := new_path(), 30, chunk_size=32)
    ds.select([20, 3, 3, 9]).save("some")
    ds.save("all")
    version = ds.refresh().version
    ds.select(slice(2)).save("third")
    assert ds.refresh().version == version
    with ds.writer() as writer:
        writer.append({"id": 30}), writer.delete([0, 3]), writer.update(9, {"id": -1})
    ds.compact()
    ds = cw.create(path, {"other": cw.Text()}, overwrite=True)
    ds.gc(grace=0)
    assert ds.views() == ["all", "some", "third"] and flat(ds.view("all").stream()) == [*range(30)]
    view = pickle.loads(pickle.dumps(ds.view("some")))
    assert flat(view.stream()) == view.indices.tolist() == [20, 3, 3, 9]
    for name in ds.views():
        ds.delete_view(name)
    ds.gc(grace=0)
    assert not [*path.glob("chunks/*"), *path.glob("rows/*")]


def test_any_view_comes_back_and_resumes_its_stream(new_path):
    segment = np.dtype([("start", "i8"), ("end", "i8"), ("what", "U4")])
    schema = {"id": cw.Tensor("int64", ()), "e": cw.Events((34, 34, 2)), "s": cw.Records(segment)}
    rows = [{"id": n, "e": events(50, seed=n), "s": [(10, 90_000, f"g{n}")]} for n in range(6)]
    ds = write(new_path(), schema, rows)
    with (mine := ds.branch("mine")).writer() as writer:
        writer.delete(0), writer.update(2, {"id": 22})
    mix = cw.concat([ds.split(0.5, 0.5)[0], mine.select([1, 0])]).select(columns=["s", "id"])
    windows = cw.concat([mine, ds]).windows("e", "30ms", segments="s")
    for view in mix, windows, windows.select([9, 2]).select(columns=["e", "what"]), ds.select([]):
        view.save("v", replace=True)
        ds.gc(grace=0)
        assert_same(list(ds.view("v")), list(view))
        state = view.stream(1, shuffle=True).state_dict()
        ds.view("v").stream(1, shuffle=True).load_state_dict(state)
    mix.save("mix")
    ds.delete_branch("mine", force=True), ds.delete_view("v"), ds.gc(grace=0)
    assert set(flat(ds.view("mix").stream(sampler=cw.samplers.Mix([0, 1])))) == {1, 22}


def test_what_cannot_be_saved_or_opened_says_why(new_path):
    ds = numbered(path := new_path(), 3)
    ds.select([1]).save("v")
    with pytest.raises(cw.ConflictError, match="replace=True"):
        ds.save("v")
    with pytest.raises(cw.UsageError, match="letters, digits"):
        ds.save("../up")
    with pytest.raises(cw.UsageError, match="joins several"):
        cw.concat([ds, cw.copy(ds, new_path())]).save("w")
    for call in ds.view, ds.delete_view:
        with pytest.raises(cw.DatasetNotFoundError, match="no saved view 'w'"):
            call("w")
    expired = cw.open(path, 0)
    ds.gc(grace=0)
    for name in "v", "w":
        with pytest.raises(cw.DatasetNotFoundError, match="no longer has version 0"):
            expired.save(name, replace=True)
    assert ds.views() == ["v"] and flat(ds.view("v").stream()) == [1]
    for file in *path.glob("rows/*"), path / "views/v":
        flip(file, 40)
        with pytest.raises(cw.CorruptionError, match=f"{file.name} is damaged"):
            ds.view("v")

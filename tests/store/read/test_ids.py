import json
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

import chunkwell as cw
from chunkwell.torch import Loader
from chunkwell.versions import id_map
from support import events, numbered, write


def edit(ds, delete=(), append=()):
    with ds.writer() as writer:
        writer.delete(list(delete))
        writer.extend({"id": list(append)})


@pytest.mark.parametrize("seed", range(6))
def test_an_id_stays_with_its_row_and_goes_to_no_other(new_path, monkeypatch, seed):
    if seed % 2:  # Even these few ids then go through the direct table.
        monkeypatch.setattr(id_map, "_IDS_AT_ONCE", 7)
    rng, known, fresh = random.Random(seed), {}, iter(range(40, 10**6))
    handles = [numbered(new_path(), 40)]
    for step in range(45):
        ds = rng.choice(handles).refresh()
        action = rng.choice(["edit"] * 4 + ["compact", "compact", "restore", "branch", "merge"])
        if action == "edit":
            edit(ds, rng.sample(range(len(ds)), len(ds) // 3), [next(fresh) for _ in range(20)])
        elif action == "compact":
            ds.compact()
        elif action == "restore":
            ds.restore(rng.choice(ds.history()).version)
        elif action == "branch":
            handles.append(rng.choice([ds.branch(f"b{step}"), cw.copy(ds, new_path())]))
        else:
            side = ds.branch(name := f"m{step}")
            edit(side, range(min(len(side), 2)), [next(fresh)]), edit(ds, (), [next(fresh)])
            ds.merge_branch(name)
        values, ids = ds["id"][:].tolist(), ds.ids
        for value, one in zip(values, ids.tolist(), strict=True):
            assert known.setdefault(value, one) == one
        assert len({*known.values()}) == len(known) and ids.dtype == np.int64
        assert ds.select(ids=ids[::-1])["id"][:].tolist() == values[::-1]
        for value in list(known.keys() - {*values})[:5]:
            with pytest.raises(IndexError, match=str(known[value])):
                ds.select(ids=[known[value]])


@pytest.mark.parametrize("origins", [0, 1, 5])
def test_many_ids_are_found_as_a_few_are(new_path, origins):
    ds, rng = numbered(new_path(), 50_000), np.random.default_rng(origins)
    every = [ds.ids]
    for turn in range(1, origins + 1):
        edit(ds, rng.integers(0, len(ds), 900), range(50_000 * turn, 50_000 * turn + 9000))
        every.append(ds.ids[-9000:])
        if turn < origins:
            ds.compact()
    every = np.concatenate(every)
    near = np.concatenate([every[:9] + 1, -every[:9], 2 * every[-1:] - every[-2:-1]])
    asked = rng.permutation(np.concatenate([every, near, rng.integers(0, 1 << 63, 999), [0, 7]]))
    rows = {one: row for row, one in enumerate(ds.ids.tolist())}
    expected = [rows.get(one, -1) for one in asked.tolist()]
    assert ds._table.ids.rows_of(asked[:999]).tolist() == expected[:999]
    assert ds._table.ids.rows_of(asked).tolist() == expected


def test_every_reader_gives_the_ids_when_asked(tmp_path):
    edit(ds := numbered(tmp_path / "ds", 9), [0, 4])
    ids = ds.ids[[5, 1, 2]].tolist()
    view, asked = ds.select([5, 1, 2]), ["id", "_id"]
    chosen = view.select(columns=asked)
    chosen.save("kept"), chosen.export(tmp_path / "rows.jsonl")
    chosen.export(tmp_path / "rows.parquet"), chosen.verify()
    found = [
        view.ids,
        view["_id"][:],
        [view["_id"][row] for row in range(3)],
        [row["_id"] for row in chosen],
        next(iter(view.stream(columns=asked)))["_id"],
        next(iter(Loader(view, 3, 1, columns=asked)))["_id"],
        next(iter(torch.utils.data.DataLoader(chosen, 3)))["_id"],
        view.to_arrow(asked)["_id"].to_numpy(),
        view.to_pandas(asked)["_id"],
        chosen.arrow_dataset().to_table()["_id"].to_numpy(),
        pickle.loads(pickle.dumps(chosen))[:]["_id"],
        cw.open(tmp_path / "ds").view("kept")[:]["_id"],
        cw.concat([chosen.select([0]), chosen.select([1, 2])])[:]["_id"],
        [json.loads(line)["_id"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()],
        pd.read_parquet(tmp_path / "rows.parquet")["_id"],
    ]
    assert [np.asarray(one).tolist() for one in found] == [ids] * len(found)
    assert ds.query(f"_id IN ({ids[0]}, {ids[1]})")["id"][:].tolist() == [2, 7]
    assert view.filter(lambda row: row["_id"] == ids[1], "_id")["id"][:].tolist() == [2]
    assert "_id" not in view and list(view[0]) == view.to_arrow().column_names == ["id"]


def test_a_window_has_its_source_rows_id(new_path):
    ds = write(new_path(), {"e": cw.Events((34, 34, 2))}, [{"e": events(99)}] * 3)
    windows = ds.select([2, 0]).windows("e", "100ms")
    expected = ds.ids[[2, 2, 0, 0]].tolist()
    assert next(iter(windows.stream(columns=["e", "_id"])))["_id"].tolist() == expected
    assert windows.ids.tolist() == [windows["_id"][row] for row in range(4)] == expected
    assert windows.select(ids=ds.ids[[0, 2]])["source_row"][:].tolist() == [1, 1, 0, 0]


def test_a_stored_column_keeps_the_name(new_path):
    ds = write(new_path(), {"_id": cw.Text(), "n": cw.Json()}, [{"_id": "a", "n": 1}])
    assert next(iter(ds.stream(columns="_id")))["_id"] == ds.to_arrow()["_id"].to_pylist() == ["a"]
    with ds.writer() as writer:
        writer.merge({"_id": ["a"], "n": [2]}, on="_id")
    assert ds.select(ids=ds.ids)[0] == {"_id": "a", "n": 2}
    with pytest.raises(KeyError):
        ds.select(columns="n").to_pandas(["_id"])


def test_ids_come_in_any_container(new_path):
    ds = numbered(new_path(), 5)
    ids = ds.ids[[3]]
    forms = [ids.tolist(), ids[0], {*ids}, iter(ids), torch.from_numpy(ids), ids.astype(np.uint64)]
    forms += [pd.Series(ids, dtype=kind) for kind in ("Int64", object)]
    forms += [ds.select([3]).to_arrow("_id")["_id"], ds.select([3])["_id"]]
    assert [ds.select(ids=form)["id"][:].tolist() for form in forms] == [[3]] * len(forms)
    assert len(ds.select(ids=[])) == len(ds.select([]).select(ids=[])) == 0


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda ids: ids.astype(float), "floats"),
        (lambda ids: ids.astype(float).astype(np.int64), "rounded"),
        (lambda ids: [0, 1], "0 is not an id"),
        (lambda ids: [ids[0], None], "none missing"),
        (lambda ids: ids.astype(str), "text"),
        (lambda ids: ids > 0, "integers"),
        (lambda ids: ids[:2] + 1, "no row with the ids"),
    ],
)
def test_what_is_no_id_selects_no_row(new_path, spoil, cause):
    ds = numbered(new_path(), 50)
    with pytest.raises(IndexError, match=cause):
        ds.select(ids=spoil(ds.ids))


def test_a_warmed_mount_has_its_ids_offline(bucket, new_path):
    ds = bucket.write({"id": cw.Tensor("int64", ())}, {"id": np.arange(99)})
    edit(ds, range(0, 99, 2)), ds.compact()
    options = {"storage_options": bucket.options, "cache_dir": new_path()}
    cw.mount(bucket.url, **options).warm()
    assert cw.mount(bucket.url, offline=True, **options).ids.tolist() == ds.ids.tolist()

"""A column that is added while others change the rows."""

import random
import time

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.curation import checkpoints, new_column
from support import assert_same, files_under, write

NUMBER, MAYBE = cw.Tensor("int64", ()), cw.Tensor("int64", (), nullable=True)


@pytest.fixture
def ds(tmp_path):
    rows = {"id": np.arange(60), "x": np.arange(60)}
    return write(tmp_path / "ds", {"id": NUMBER, "x": NUMBER}, rows, chunk_size=64)


def append(ds, numbers):
    with ds.writer() as writer:
        writer.extend({"id": list(numbers), "x": list(numbers)})


def meddle(ds, rng, fresh):
    action = rng.choice(["append", "update", "delete", "compact", "restore", "gc"])
    if action == "append":
        append(ds, [next(fresh) for _ in range(rng.choice([1, 30]))])
    elif action == "compact":
        ds.compact()
    elif action == "gc":
        ds.gc(grace=0)
    elif action == "restore":
        ds.restore(rng.choice([one.version for one in ds.history() if one.rows]))
    else:
        with ds.writer() as writer:
            rows = rng.sample(range(len(ds)), len(ds) // 8)
            for row in rows:
                writer.update(row, {"x": next(fresh)}) if action == "update" else writer.delete(row)


KINDS = [
    (NUMBER, lambda x: np.array(2 * x)),
    (cw.Text(), lambda x: "x" * (x % 9)),
    (cw.Tensor("int32", tile=(2,)), lambda x: np.full(3, x, np.int32)),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_function_gives_every_row_its_value_whatever_others_do(ds, seed):
    rng, fresh, theirs = random.Random(seed), iter(range(100, 10**6)), cw.open(ds._table.location)
    (kind, value), computed, turns = KINDS[seed % 3], [], iter(range(14))

    def compute(batch):
        if next(turns, None) is not None:
            meddle(theirs, rng, fresh)
        computed.extend(batch["x"].tolist())
        return list(map(value, batch["x"].tolist()))

    ds.add_column("y", kind, compute, "x", batch_size=9)
    ds.gc(grace=0), (ds := theirs.refresh()).verify()
    assert_same([row["y"] for row in ds], list(map(value, ds["x"][:].tolist())))
    assert len(ds.history()) == 1 and len(computed) < 1.25 * len({*computed})


def test_no_finished_row_is_computed_again(ds):
    theirs, seen = cw.open(ds._table.location), []

    def compute(row):
        seen.append(int(row["x"]))
        if row["id"] == 59:
            append(theirs, range(60, 70))
            with theirs.writer() as writer:
                writer.delete(range(0, 20, 2)), writer.update(5, {"x": 500})
            theirs.compact(), theirs.gc(grace=0)
        return row["x"]

    ds.add_column("y", NUMBER, compute, workers=1)
    assert sorted(seen) == [*range(70), 500] and ds["y"][:].tolist() == ds["x"][:].tolist()


@pytest.mark.parametrize("values", [None, range(60)])
def test_given_values_keep_their_rows_and_newer_rows_get_none(ds, values):
    with (theirs := cw.open(ds._table.location)).writer() as writer:
        writer.delete(range(50))
    append(theirs, [60]), theirs.compact()
    with pytest.raises(cw.ConflictError, match="no value was given"):
        ds.add_column("y", NUMBER, values=range(60))
    ds.add_column("y", MAYBE, values=values)
    assert ds["y"][:] == [*(range(50, 60) if values else [None] * 10), None]


def test_a_column_with_no_values_must_be_nullable(ds):
    with pytest.raises(cw.UsageError, match="nullable=True"):
        ds.add_column("y", NUMBER)


@pytest.mark.parametrize("kind", [MAYBE, NUMBER])
def test_an_appender_that_outruns_the_function_does_not_keep_it_running(ds, monkeypatch, kind):
    monkeypatch.setattr(new_column, "_LONG_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(new_column, "_SHORT_WAIT_SECONDS", 0.01)
    theirs = cw.open(ds._table.location)

    def compute(batch):
        time.sleep(0.06), append(theirs, range(len(theirs), len(theirs) + 90))
        return batch["x"]

    if kind.nullable:
        with pytest.warns(UserWarning, match="the last 180 have None"):
            ds.add_column("y", kind, compute, batch_size=60)
        assert ds["y"][:] == [*range(150), *[None] * 180]
    else:
        with pytest.raises(cw.ConflictError, match="faster"):
            ds.add_column("y", kind, compute, batch_size=60)


def test_a_quick_failure_leaves_no_file(ds, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 60)
    before = files_under(tmp_path)
    with pytest.raises(ZeroDivisionError):
        ds.add_column("y", NUMBER, lambda row: 1 // int(row["x"] - 40))
    assert files_under(tmp_path) == before


def test_one_bulk_append_is_caught_up_with(ds, monkeypatch):
    monkeypatch.setattr(new_column, "_LONG_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(new_column, "_SHORT_WAIT_SECONDS", 0.01)

    def compute(batch):
        time.sleep(0.06)
        if batch["id"][0] == 0:
            append(cw.open(ds._table.location), range(60, 200))
        return batch["x"]

    ds.add_column("y", MAYBE, compute, batch_size=60)
    assert ds["y"][:] == list(range(200))


@pytest.mark.parametrize("columns", [None, "id"])
def test_a_replacement_undoes_no_update(ds, columns):
    def compute(batch):
        with cw.open(ds._table.location).writer() as writer:
            writer.update(3, {"x": 777})
        return batch["id"]

    with pytest.raises(cw.ConflictError, match="updated 'x'"):
        ds.add_column("x", NUMBER, compute, columns, batch_size=60, replace=True)


def test_a_handle_whose_version_was_collected_adds_what_needs_none_of_it(ds):
    with ds.writer() as writer:
        writer.delete(0)
    stale = [cw.open(ds._table.location) for _ in range(3)]
    assert [len(one.ids) for one in stale] == [59] * 3
    ds.compact(), ds.gc(grace=0)
    stale[0].add_column("a", MAYBE), stale[1].add_column("b", NUMBER, lambda row: row["x"])
    with pytest.raises(cw.ConflictError, match=r"gc\(\) has removed version 2"):
        stale[2].add_column("c", NUMBER, values=range(59))
    assert ds.refresh()[0] == {"id": 1, "x": 1, "a": None, "b": 1}

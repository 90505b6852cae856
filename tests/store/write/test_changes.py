from contextlib import nullcontext
from functools import partial

import pytest

import chunkwell as cw
from chunkwell.schema import column_from_json, column_to_json
from chunkwell.versions import log
from support import SCHEMA, numbered, write


def test_racing_appends_and_attrs_both_land(new_path):
    numbered(path := new_path(), 1)
    with cw.open(path).writer() as slow:
        slow.append({"id": 2})
        slow.attrs["slow"] = 1
        with cw.open(path).writer() as fast:
            fast.append({"id": 1})
            fast.attrs["fast"] = 2
    ds = cw.open(path)
    assert (ds[:]["id"].tolist(), ds.attrs) == ([0, 1, 2], {"fast": 2, "slow": 1})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda writer, value: writer.attrs.update(key=value), r"attrs\['key'\]"),
        (lambda writer, value: writer.add_labels("x", value), "label names"),
    ],
)
def test_changes_that_collide_are_refused(new_path, change, cause):
    ds = cw.create(new_path(), {"x": cw.Label([])})
    with pytest.raises(cw.ConflictError, match=cause), ds.writer() as slow:
        change(slow, "slow")
        with ds.writer() as fast:
            change(fast, "fast")
    assert ds.refresh().version == 1


def test_a_writer_that_stays_open_never_overwrites_anothers_attribute(new_path):
    ds = numbered(new_path(), 0)
    with pytest.raises(cw.ConflictError, match="theirs"), ds.writer() as staying:
        with ds.writer() as other:
            other.attrs["theirs"] = 1
        for count in 1, 2:
            staying.attrs["ours"] = count
            staying.commit()
        staying.attrs["theirs"] = 2
    assert ds.refresh().attrs == {"theirs": 1, "ours": 2}


def test_an_appender_outlives_added_and_dropped_columns(new_path):
    ds = write(path := new_path(), {"id": cw.Json(), "old": cw.Text()}, [{"id": 0, "old": ""}])
    kinds = [*SCHEMA.values(), cw.Tensor("uint8", tile=(4, 4))]
    job = ds.write_job()
    fragment = job.write([{"id": "job", "old": "x"}])
    with ds.writer() as writer:
        for number, kind in enumerate(kinds, 1):
            writer.append({"id": number, "old": "x"})
            nullable = column_from_json(column_to_json(kind) | {"nullable": True})
            cw.open(path).add_column(f"new {number}", nullable)
            if number == 2:
                cw.open(path).drop_column("old")
            writer.commit()
    job.commit([fragment]), ds.verify()
    found = ds[:]
    assert found.pop("id") == [*range(len(kinds) + 1), "job"]
    assert list(found.values()) == [[None] * (len(kinds) + 2)] * len(kinds)


def replace_x(kind):
    return lambda ds: (ds.drop_column("x"), ds.add_column("x", kind))


@pytest.mark.parametrize(
    ("change", "value", "outcome"),
    [
        (replace_x(cw.Text(nullable=True)), "kept", [None, "kept"]),
        (replace_x(cw.Json(nullable=True)), None, [None, None]),
        (replace_x(cw.Json(nullable=True)), "lost", "replaced by one of another kind"),
        (lambda ds: ds.add_column("y", cw.Text(), str), None, "nullable=True"),
        (
            lambda ds: cw.create(ds._table.location, {"y": cw.Text(nullable=True)}, overwrite=True),
            None,
            "all its columns",
        ),
    ],
)
def test_an_appender_never_loses_a_value_in_silence(new_path, change, value, outcome):
    ds = write(path := new_path(), {"id": cw.Json(), "x": cw.Text(nullable=True)}, [{"id": 0}])
    (writer := ds.writer()).append({"id": 1, "x": value})
    change(cw.open(path))
    if isinstance(outcome, str):
        with pytest.raises(cw.ConflictError, match=outcome):
            writer.commit()
    else:
        writer.commit()
        assert ds["x"][:] == outcome


def test_a_commit_survives_the_collection_of_the_version_that_it_read(new_path, monkeypatch):
    ds, read_newest = numbered(path := new_path(), 0), log.read_newest
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": number} for number in range(32))

    def then_upkeep(*arguments):
        monkeypatch.undo()
        found = read_newest(*arguments)
        (other := cw.open(path)).compact(), other.gc(grace=0)
        return found

    with cw.open(path).writer() as writer:
        writer.append({"id": 32})
        monkeypatch.setattr(log, "read_newest", then_upkeep)
    assert cw.open(path)["id"][:].tolist() == list(range(33))


@pytest.mark.parametrize("columns", [["x", "y", "z"], ["x"]])
def test_an_import_that_is_resumed_keeps_what_others_did_to_the_columns(new_path, columns):
    path, happened = new_path(), set()

    def row(number):
        if number in (1500, 3000) and number not in happened:
            happened.add(number)
            if number == 3000:
                raise KeyboardInterrupt
            ds = cw.open(path)
            ds.add_column("z", cw.Text(nullable=True)) if "z" in columns else ds.drop_column("y")
        return {"x": number, "y": number}

    schema = dict.fromkeys("xy", cw.Json())
    run = partial(cw.ingest, range(4000), path, row, schema=schema, commit_every=100, workers=1)
    with pytest.raises(KeyboardInterrupt):
        run()
    with nullcontext() if "y" in columns else pytest.raises(cw.DatasetExistsError, match="'y'"):
        assert run()["x"][:] == list(range(4000))
    assert cw.open(path).columns == columns

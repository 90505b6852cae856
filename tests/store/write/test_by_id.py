import numpy as np
import pandas as pd
import pytest

import chunkwell as cw
from support import events, write

NUMBER = cw.Tensor("int64", ())


@pytest.fixture
def ds(tmp_path):
    rows = {"id": np.arange(10), "pred": np.full(10, -1)}
    return write(tmp_path / "ds", {"id": NUMBER, "pred": NUMBER}, rows, chunk_size=24)


def other(ds):
    return cw.open(ds._table.location)


def delete(ds, *values):
    with ds.writer() as writer:
        writer.delete(ds.query(f"id IN {[*values]}"))


def predictions(view, key="_id"):
    return view.to_pandas([key, "id"]).rename(columns={"id": "pred"})


def predicted(ds):
    rows = ds.refresh().query("pred != -1")[:]
    assert rows["pred"].tolist() == rows["id"].tolist()
    return rows["id"].tolist()


@pytest.mark.parametrize("is_stale", [False, True])
@pytest.mark.parametrize("compacts", [False, True])
def test_predictions_reach_their_own_rows(ds, compacts, is_stale):
    frame, gone = predictions(ds.select([7, 3, 5])), ds.ids[5]
    delete(theirs := other(ds), 0, 5)
    with theirs.writer() as writer:
        writer.append({"id": 10, "pred": -1})
    frame = pd.concat([frame, predictions(theirs.select([-1]))])
    if compacts:
        theirs.compact()
    warns = pytest.warns(UserWarning, match=f"1 of the rows no longer exist.*{gone}$")
    with (ds if is_stale else theirs).writer() as writer, warns:
        assert writer.merge(frame, on="_id") == (3, 0, 1)
    assert predicted(ds) == [3, 7, 10]


def test_a_view_is_deleted_by_id(ds):
    view, gone = ds.select([2, 4, 6, 6]), ds.ids[4]
    delete(ds, 0, 4), ds.compact()
    with ds.writer() as writer, pytest.warns(UserWarning, match=f"not deleted.*{gone}$"):
        writer.delete(view)
    assert ds["id"][:].tolist() == [1, 3, 5, 7, 8, 9]


@pytest.mark.parametrize("key", ["_id", "id"])
def test_a_writer_goes_on_through_compactions(ds, key):
    with ds.writer() as writer:
        for value in 7, 8, 7:
            row = ds.refresh().query(f"id = {value}")
            writer.merge({key: row[key][:], "pred": [value]}, on=key)
            writer.delete(ds.select([0]))
            delete(theirs := other(ds), *ds["id"][:2].tolist()), theirs.compact()
            writer.commit()
    assert predicted(ds) == [7, 8] and ds["id"][:].tolist() == [6, 7, 8, 9]


@pytest.mark.parametrize("compacts", [False, True])
@pytest.mark.parametrize("change", ["updated", "deleted"])
def test_an_edit_by_id_still_notices_another_writers(ds, change, compacts):
    (writer := ds.writer()).merge(predictions(ds.select([6])), on="_id")
    with (theirs := other(ds)).writer() as first:
        first.delete(0)
        first.update(6, {"pred": 99}) if change == "updated" else first.delete(6)
    if compacts:
        theirs.compact()
    if change == "deleted":
        writer.merge(predictions(ds.select([7])), on="_id")
        with pytest.warns(UserWarning, match=f"not updated.*{ds.ids[6]}$"):
            writer.close()
        assert predicted(ds) == [7]
        return
    with pytest.raises(cw.ConflictError, match=change) as raised:
        writer.commit()
    assert "row 6" in str(raised.value) or str(ds.ids[6]) in str(raised.value)


def test_a_frame_may_be_a_view_and_skips_what_this_writer_deleted(ds):
    ds.add_column("truth", NUMBER, values=np.arange(10))
    frame = {"_id": ds["_id"], "pred": ds["truth"]}
    with ds.writer() as writer, pytest.warns(UserWarning, match="8 of"):
        writer.delete(slice(8))
        assert writer.merge(frame, on="_id") == (2, 0, 8)
    assert predicted(ds) == [8, 9]


def test_what_names_no_row_is_refused(ds, tmp_path):
    takes = write(tmp_path / "takes", {"e": cw.Events((34, 34, 2))}, [{"e": events(99)}])
    frame = predictions(ds)
    with ds.writer() as writer, takes.writer() as of_takes:
        calls = {
            "floats": lambda: writer.merge(frame.astype(float), on="_id"),
            "twice": lambda: writer.merge(pd.concat([frame, frame]), on="_id"),
            "not an id": lambda: writer.merge(frame.assign(_id=range(10)), on="_id"),
            "cannot insert": lambda: writer.merge(frame, on="_id", insert=True),
            "another dataset": lambda: writer.delete(takes),
            "window cannot": lambda: of_takes.delete(takes.windows("e", "9ms")),
        }
        for cause, call in calls.items():
            with pytest.raises(cw.ChunkwellError, match=cause):
                call()
    assert (ds.refresh().version, takes.refresh().version) == (1, 1)


def appended(ds, value):
    with ds.writer() as writer:
        writer.append({"id": value, "pred": -1})
    return ds


def restored(ds):
    frame = predictions(appended(ds, 10), "_index")
    ds.restore(1), appended(ds, 11)
    return frame


def from_a_branch(ds):
    frame = predictions(appended(ds.branch("side"), 10), "_index")
    appended(ds, 11)
    return frame


def from_a_merged_branch(ds):
    frame = from_a_branch(ds)
    ds.merge_branch("side"), ds.delete_branch("side")
    return frame


def from_a_deleted_branch(ds):
    delete(side := ds.branch("side"), 0)
    frame = predictions(side, "_index")
    ds.delete_branch("side", force=True)
    return frame


def of_two_versions(ds):
    old = before_a_delete(ds)
    return predictions(ds.select([0]), "_index").combine_first(old)


def before_a_delete(ds):
    frame = predictions(ds.select([3, 5]), "_index")
    delete(ds, 0)
    return frame


def before_a_compaction(ds):
    frame = before_a_delete(ds)
    ds.compact()
    return frame


def from_a_later_version(ds):
    delete(theirs := other(ds), 0)
    return predictions(theirs, "_index")


STALE = [restored, from_a_branch, from_a_merged_branch, before_a_delete, before_a_compaction]


@pytest.mark.parametrize("form", [lambda frame: frame, dict])
@pytest.mark.parametrize(
    "stale", [*STALE, from_a_later_version, from_a_deleted_branch, of_two_versions]
)
def test_row_numbers_of_another_version_are_refused(ds, stale, form):
    frame = form(stale(ds))
    with ds.writer() as writer, pytest.raises(cw.UsageError, match="on='_id'"):
        writer.merge(frame, on="_index")


def test_row_numbers_that_are_known_to_fit_are_taken(ds, tmp_path):
    for handle in cw.copy(ds, tmp_path / "copy"), appended(ds.branch("side"), 10), ds:
        with handle.writer() as writer:
            writer.merge({"_index": [2], "pred": [2]}, on="_index")
        assert predicted(handle) == [2]
    delete(ds, 0)
    frame = predictions(ds.query("id > 7"), "_index")
    ds.compact(), appended(ds, 10)
    with ds.writer() as writer:
        writer.merge(frame[::-1], on="_index")
    assert predicted(ds) == [2, 8, 9]


def test_a_key_that_moves_to_another_row_is_a_conflict_across_a_compaction(ds):
    (writer := ds.writer()).merge({"id": [3], "pred": [3]}, on="id")
    with (theirs := other(ds)).writer() as first:
        first.update(3, {"id": 99}), first.update(4, {"id": 3}), first.delete(0)
    theirs.compact()
    with pytest.raises(cw.ConflictError, match="key"):
        writer.commit()


def test_an_editor_outlives_the_versions_that_it_has_seen(tmp_path):
    rows = {"id": np.arange(200), "pred": np.full(200, -1)}
    ds = write(tmp_path / "ds", {"id": NUMBER, "pred": NUMBER}, rows)
    with ds.writer() as writer:
        for value in 199, 198, 197:
            with (theirs := other(ds)).writer() as first:
                first.delete(slice(0, 60, 2))
            theirs.compact(), theirs.gc(grace=0)
            writer.append({"id": -value, "pred": -1})
            if value != 198:
                writer.merge(predictions(theirs.query(f"id = {value}")), on="_id")
            writer.commit()
    assert predicted(ds) == [197, 199] and ds["id"][-3:].tolist() == [-199, -198, -197]

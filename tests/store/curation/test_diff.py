import pytest

import chunkwell as cw
from chunkwell.versions import row_ids
from support import chunk_files, flip, numbered


def rows_of(diff):
    return [diff.added.tolist(), diff.deleted.tolist(), diff.updated.tolist()]


@pytest.fixture
def ds(new_path, monkeypatch):
    monkeypatch.setattr(row_ids, "_RUNS_IN_MANIFEST", 1)
    (ds := numbered(new_path(), 10, chunk_size=16)).tag("v1")
    with ds.writer() as writer:
        writer.delete([0, 4]), writer.extend({"id": [10, 11]})
        writer.update(6, {"id": 60}), writer.update(7, {"id": 7})
    return ds


def test_rows_are_followed_through_compaction_and_restores(ds):
    ds.compact(), ds.gc(grace=0)
    assert rows_of(ds.diff("v1")) == rows_of(ds.diff(1)) == [[8, 9], [0, 4], [4]]
    assert ds.diff(1).updated_from.tolist() == [6]
    assert repr(ds.diff(1)) == "2 rows added: 8, 9\n2 rows deleted: 0, 4\n1 row updated in 'id': 4"
    ds.restore("v1")
    assert rows_of(ds.diff(3)) == [[0, 4], [8, 9], [6]] and not ds.diff("v1")
    emptied = cw.create(ds._table.storage.name, ds.schema, overwrite=True)
    assert rows_of(emptied.diff(ds)) == [[], [*range(10)], []]


def test_columns_and_attrs_are_listed(ds):
    for name in "abc":
        ds.add_column(name, cw.Text(), lambda row: "")
    before = ds.version
    ds.rename_column("id", "n"), ds.drop_column("a")
    ds.add_column("b", cw.Text(), values=["x", *[""] * 9], replace=True)
    ds.add_column("d", cw.Json(), values=range(10))
    with ds.writer() as writer:
        writer.attrs["k"] = 1
    found = ds.diff(before)
    assert (found.added_columns, found.dropped_columns) == (["d"], ["a"])
    assert (found.renamed_columns, found.changed_kinds, found.attrs) == ({"id": "n"}, [], ["k"])
    assert rows_of(found) == [[], [], [0]]
    ds.add_column("c", cw.Bytes(), values=[b""] * 10, replace=True)
    assert ds.diff(before).updated_columns["c"].tolist() == [*range(10)]


def test_chunks_that_both_share_are_not_read(ds):
    chunk_files(ds, "id")[0].unlink()
    assert rows_of(ds.diff("v1")) == [[8, 9], [0, 4], [4]]


def test_a_damaged_record_of_rows_is_reported_and_blocks_nothing(ds, tmp_path):
    ds.compact()
    flip(next(tmp_path.glob("*/rows/*")), 3)
    for call in ds.verify, lambda: ds.diff(1):
        with pytest.raises(cw.CorruptionError, match="rows/"):
            call()
    with ds.writer() as writer:
        writer.delete(0)
    with pytest.warns(UserWarning, match="no longer be diffed"):
        ds.compact()
    ds.verify()


def test_what_cannot_be_compared_says_why(ds, new_path):
    ds.branch("v1")
    for other, cause in (
        ("v1", "both a tag"),
        ("v2", "no tag or branch"),
        (numbered(new_path(), 1), "one dataset"),
    ):
        with pytest.raises(cw.ChunkwellError, match=cause):
            ds.diff(other)

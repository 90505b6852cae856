from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import chunkwell as cw
from support import chunk_files, peak_below, write

SCHEMA = {
    "id": cw.Tensor("int64", ()),
    "name": cw.Text(),
    "label": cw.Label(["cat", "dog"]),
    "info": cw.Json(nullable=True),
}


@pytest.fixture
def ds(new_path):
    rows = [{"id": n, "name": "abcdef"[n], "label": "cat", "info": [n]} for n in range(6)]
    with (ds := write(new_path(), SCHEMA, rows, chunk_size=16)).writer() as writer:
        writer.delete(1)
    return ds


def content(ds):
    return [f"{row['id']}{row['name']}{row['label']}" for row in ds.refresh()]


FORMS = {
    "dict": dict,
    "rows": lambda columns: pd.DataFrame(columns).to_dict("records"),
    "pandas": lambda columns: pd.DataFrame(columns, index=[7, 7, 3]),
    "indexed": lambda columns: pd.DataFrame(columns).set_index("id"),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", [*FORMS, "dataset"])
def test_matching_rows_are_updated_and_the_others_appended(ds, new_path, form):
    columns = {"label": ["dog", "dog", "cat"], "id": [4, 1, 0], "name": ["E", "B", "A"]}
    schema = {**{name: SCHEMA[name] for name in columns}, "label": cw.Label(["dog", "cat"])}
    frame = write(new_path(), schema, columns) if form == "dataset" else FORMS[form](columns)
    before = chunk_files(ds, "info")
    with ds.writer() as writer, pytest.warns(UserWarning, match="1 of .* 3 rows .* id = 1;"):
        assert writer.merge(frame, on="id") == (2, 0, 1)
    assert content(ds) == ["0A0", "2c0", "3d0", "4E1", "5f0"] and chunk_files(ds, "info") == before
    with ds.writer() as writer:
        assert writer.merge(frame, on="id", insert=True) == (2, 1, 0)
    assert content(ds)[4:] == ["5f0", "1B1"] and ds["info"][3:] == [[4], [5], None]


def test_a_key_may_be_several_columns_or_the_rows_number(ds):
    with ds.writer() as writer:
        writer.merge({"name": ["c"], "label": ["cat"], "id": [20]}, on=["name", "label"])
        writer.merge(ds.select([4, 0]).to_pandas(["_index"]).assign(label=1), on="_index")
        assert writer.merge([], on="id") == (0, 0, 0)
    assert content(ds) == ["0a1", "20c0", "3d0", "4e0", "5f1"]


@pytest.mark.parametrize(
    ("frame", "on", "cause"),
    [
        ({"id": [0, 2, 0], "name": list("xyz")}, "id", "id = 0 twice: in rows 0 and 2"),
        ({"label": ["cat"], "name": ["x"]}, "label", "more than once: in rows 0 and 1"),
        ({"id": [0], "nmae": ["x"]}, "id", "'nmae' is not one of"),
        ({"name": ["x"]}, "id", "lacks the key"),
        ({"id": [0]}, "key", "key"),
        ({"id": [0, 2], "name": ["x"]}, "id", "different lengths"),
        ({"id": ["0"], "name": ["x"]}, "id", "expected numbers"),
        ({"info": [None], "name": ["x"]}, "info", "no key"),
        ({"id": [0, 2], "name": ["x", "y"], "label": [1, "cow"]}, "id", "row 1: 'cow'"),
        ({"id": [0, 9], "name": ["x", "y"]}, "id", "not nullable"),
        ({"id": [0, 8, 9], "name": list("xyz"), "label": [1, 1, 2]}, "id", "index 2"),
        ({"_index": [1, 1], "name": ["x", "y"]}, "_index", "twice"),
        ({"_index": [1], "name": ["x"]}, "_index", "another version"),
        (pd.DataFrame({"id": [0], "info": ["plain"]}), "id", "read as JSON"),
        ({"_row": [0], "name": ["x"]}, "_row", "on='_id'"),
        ({"id": [0]}, None, "on= names"),
        ({"id": np.array([2.0**53]), "name": ["x"]}, "id", "rounded"),
        ({"id": pd.Series([0, 2]), "name": pd.Series(["x", "y"])[::-1]}, "id", "different indexes"),
        ({"id": [0, 8, 9], "name": ["x", "y", 3], "label": [0] * 3}, "id", "row 2: .*in the frame"),
        (pl.Series([0]), "id", "a frame is"),
        (5, "id", "a frame is"),
    ],
)
def test_a_refused_frame_leaves_nothing_behind(ds, frame, on, cause):
    with ds.writer() as writer, pytest.raises(cw.ChunkwellError, match=cause):
        writer.merge(frame, on=on, insert=True)
    assert ds.refresh().version == 2


def test_a_writer_sees_its_own_changes(ds):
    def upsert(number, name):
        return writer.merge([{"id": number, "name": name, "label": 1}], on="id", insert=True)

    with ds.writer() as writer:
        writer.delete(0), writer.update(1, {"id": 7})
        assert [upsert(0, "A"), upsert(7, "G"), upsert(2, "C")] == [(0, 1, 0), (1, 0, 0), (0, 1, 0)]
        with pytest.raises(cw.SchemaError, match="commit before"):
            upsert(0, "again")
        with ds.writer() as other:
            other.append({"id": 9, "name": "j", "label": 0})
        writer.commit()
        with ds.writer() as other:
            other.append({"id": 10, "name": "k", "label": 0})
        assert [upsert(0, "again"), upsert(9, "J")] == [(1, 0, 0)] * 2
    assert content(ds) == ["7G1", "3d0", "4e0", "5f0", "9J1", "0again1", "2C1", "10k0"]


def test_racing_writers_cannot_both_insert_a_key(ds):
    first, second = ds.writer(), ds.writer()
    for writer in first, second:
        writer.merge([{"id": 8, "name": "i", "label": 0}], on="id", insert=True)
    first.close()
    with pytest.raises(cw.ConflictError, match="a key that is merged"):
        second.close()
    assert content(ds)[4:] == ["5f0", "8i0"]


def test_frames_as_other_tools_leave_them(ds):
    frame = (
        ds.query("id >= 4").to_pandas(["_row", "_index", "info", "name"]).astype({"info": object})
    )
    frame.at[1, "info"] = {"edited": True}
    with ds.writer() as writer:
        writer.merge(frame.assign(name=["E", "F"]).set_index(["_index", "name"]), on="_index")
        writer.merge(pd.DataFrame({"id": [Decimal(2)], "label": [1.0]}), on=pd.Index(["id"]))
    assert content(ds) == ["0a0", "2c1", "3d0", "4E0", "5F0"]
    assert ds["info"][3:] == [[4], {"edited": True}]
    with ds.writer() as writer, pytest.warns(UserWarning, match="as a string"):
        writer.merge(ds.to_arrow(["id", "info"]).to_pydict(), on="id")


def test_many_inserting_merges_share_chunks_and_know_each_others_keys(tmp_path):
    ds = cw.create(
        tmp_path / "ds", {"key": cw.Text(), "n": cw.Tensor("int64", ())}, chunk_size=4096
    )
    with ds.writer() as writer:
        for n in range(0, 2000, 10):
            writer.append({"key": f"single {n}", "n": -1})
            frame = {"key": [f"k{at}" for at in range(n, n + 10)], "n": range(n, n + 10)}
            assert writer.merge(frame, on="key", insert=True).inserted == 10
        writer.extend({"key": [f"late {n}" for n in range(2000)], "n": [-1] * 2000})
        for key in "k0", "single 1990", "late 0", "late 1999":
            with pytest.raises(cw.SchemaError, match=f"appended the key key = '{key}'"):
                writer.merge({"key": ["new", key], "n": [0, 0]}, on="key", insert=True)
    assert ds.query("n >= 0")["key"][:] == [f"k{n}" for n in range(2000)]
    assert len(list((tmp_path / "ds/chunks").iterdir())) < 25


def test_row_numbers_are_taken_from_any_container_but_never_from_under_a_mask(new_path):
    ds = write(new_path(), {"x": cw.Tensor("int64", ())}, {"x": [0, 0, 0]})
    with ds.writer() as writer:
        with pytest.raises(cw.SchemaError, match="none missing"):
            writer.merge({"_index": np.ma.array([2, 0], mask=[0, 1]), "x": [7, 8]}, on="_index")
        writer.merge({"_index": pd.Series([2], dtype=object), "x": [7]}, on="_index")
        writer.merge({"_index": pa.array([1, 2]), "x": pa.array([5, 6])}, on="_index")
    assert ds["x"][:].tolist() == [0, 5, 6]


def test_large_new_values_are_not_copied_to_wait_for_the_commit(new_path):
    values = [bytes([n]) * (1 << 20) for n in range(200)]
    ds = write(new_path(), {"k": cw.Json(), "x": cw.Bytes()}, {"k": range(200), "x": values})
    with peak_below(150 << 20), ds.writer() as writer:
        writer.merge({"k": range(100), "x": values[100:]}, on="k")
        for row in range(100, 200):
            writer.update(row, {"x": values[row - 100]})
    assert ds["x"][:] == values[100:] + values[:100]

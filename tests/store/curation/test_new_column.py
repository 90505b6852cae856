import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import chunkwell as cw
from support import assert_same, chunk_files, label_names, numbered, peak_below, write

FLOAT, VECTOR = cw.Tensor("float32", ()), cw.Tensor("float32", (2,))
LIVE = [1, 2, 5, 6, 8]


@pytest.fixture
def ds(new_path):
    with (ds := numbered(new_path(), 10, chunk_size=24)).writer() as writer:
        writer.delete([0, 3, 4, 7, 9])
    return ds


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        iter,
        lambda values: torch.tensor(values, requires_grad=True),
        pd.Series,
        pl.Series,
        pa.array,
    ],
)
def test_values_go_to_their_rows_and_no_other_column_moves(ds, form):
    before, scalars, vectors = (
        chunk_files(ds, "id"),
        [n / 2 for n in LIVE],
        [[n + 0.0, 0.5] for n in LIVE],
    )
    ds.add_column("s", FLOAT, values=form(scalars))
    ds.add_column("v", VECTOR, values=form(vectors))
    assert (ds["s"][:].tolist(), ds["v"][:].tolist()) == (scalars, vectors)
    assert chunk_files(ds, "id") == before
    ds.verify()


def test_gaps_stay_gaps_and_labels_go_by_name(ds, new_path):
    gappy = [1, None, 3, 4, 5]
    for values in (
        pd.Series(gappy),
        pd.Series(gappy, dtype="Int8"),
        pa.array(gappy),
        np.ma.masked_equal([1, 0, 3, 4, 5], 0),
    ):
        ds.add_column("n", cw.Tensor("int8", (), nullable=True), values=values, replace=True)
        assert [value if value is None else int(value) for value in ds["n"]] == gappy
    pairs = pa.array([[2**62 + 1, 1], None] + [[0, 0]] * 3, pa.list_(pa.int64(), 2))
    ds.add_column("big", cw.Tensor("int64", (2,), nullable=True), values=pairs)
    assert ds[0]["big"].tolist() == [2**62 + 1, 1] and ds[1]["big"] is None
    other = write(new_path(), {"x": cw.Label(["b", "a"])}, {"x": list("aabab")})
    for values in other["x"], pd.Series(list("aabab"), dtype="category"), np.array(list("aabab")):
        ds.add_column("label", cw.Label(["a", "b"]), values=values, replace=True)
        assert label_names(ds) == list("aabab")


@pytest.mark.parametrize("workers", [None, 3])
def test_a_function_gets_whole_batches(ds, workers):
    seen, buffer = [], threading.local()

    def embed(batch):
        seen.append((batch["id"].tolist(), threading.current_thread() is threading.main_thread()))
        out = vars(buffer).setdefault("out", np.zeros((2, 2), np.float32))[: len(batch["id"])]
        out[:] = batch["id"][:, None]
        return out

    ds.add_column("v", VECTOR, embed, batch_size=2, workers=workers)
    assert sorted(seen) == [(rows, not workers) for rows in ([1, 2], [5, 6], [8])]
    assert ds["v"][:].tolist() == [[n, n] for n in LIVE]


def test_a_replaced_column_keeps_its_place_and_loses_no_update(ds):
    ds.add_column("x", FLOAT, values=LIVE)
    stale = cw.open(ds._table.storage.name)
    (writer := ds.writer()).update(0, {"id": 0})
    ds.add_column("id", ds.schema["id"], lambda row: -row["id"], replace=True)
    assert ds.columns == ["id", "x"] and ds["id"][:].tolist() == [-n for n in LIVE]
    for call in writer.commit, lambda: stale.add_column("id", FLOAT, values=LIVE, replace=True):
        with pytest.raises(cw.ConflictError):
            call()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"values": np.zeros(4)}, "4 values, but there are 5 rows"),
        ({"values": [0] * 10}, "10 values"),
        ({"values": iter([0] * 4)}, "4 values"),
        ({"values": iter(int, 1)}, "over 5 values"),
        ({"values": "12345"}, "a value for each row"),
        ({"values": np.array([0, 0, 1e300, 0, 0])}, "row 2: .*overflow"),
        ({"values": pd.Series(range(5))[::-1]}, "sort_index"),
        (
            {"fn": lambda batch: [0, 0], "batch_size": 2},
            "2 values for a batch of 1 rows, from row 4",
        ),
        ({"fn": lambda batch: 0.5, "batch_size": 2}, "a value for each row"),
        ({"fn": lambda batch: int("x"), "batch_size": 2}, "rows 0 to 1"),
        ({"fn": lambda batch: pd.Series(batch["id"])[::-1], "batch_size": 5}, "sort_index"),
        ({"fn": len, "columns": ["nope"]}, "nope"),
        ({"fn": len, "values": LIVE}, "either"),
        ({"fn": LIVE}, "either"),
        ({"values": LIVE, "name": "id"}, "replace=True"),
    ],
)
def test_a_refusal_changes_nothing(ds, tmp_path, arguments, cause):
    files = set(tmp_path.glob("*/chunks/*"))
    with pytest.raises(ValueError, match=cause):
        ds.add_column(**{"name": "x", "kind": FLOAT, **arguments})
    assert ds.refresh().version == 2 and set(tmp_path.glob("*/chunks/*")) == files


def test_an_array_larger_than_memory_goes_in_parts(new_path):
    ds, values = (
        numbered(new_path(), 400),
        np.broadcast_to(np.arange(400.0)[:, None], (400, 1 << 17)),
    )
    with peak_below(120 << 20):
        ds.add_column("x", cw.Tensor("float32", (1 << 17,), compression="lz4"), values=values)
    assert_same(ds[399]["x"], np.full(1 << 17, 399, np.float32))

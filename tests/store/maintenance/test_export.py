import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import chunkwell as cw
from chunkwell.interchange import arrow_scan
from chunkwell.maintenance import export
from support import assert_same, peak_below, write


def test_vectors_go_to_parquet_in_bounded_memory(tmp_path, new_path, monkeypatch):
    monkeypatch.setattr(export, "_ROW_GROUP_BYTES", 1 << 20)
    monkeypatch.setattr(arrow_scan, "FETCH_BYTES", 1 << 20)
    vectors = np.random.default_rng(0).random((5000, 768), np.float32)
    ds = write(new_path(), {"x": cw.Tensor("float32", (768,))}, {"x": vectors})
    ds.select([0]).export(tmp_path / "first.parquet")  # Imports what it needs.
    with peak_below(vectors.nbytes // 2):
        ds.export(tmp_path / "a.parquet")
    assert pq.ParquetFile(tmp_path / "a.parquet").num_row_groups > 10
    assert_same(cw.ingest(tmp_path / "a.parquet", new_path())["x"][:], vectors)


def test_text_that_is_not_utf_8_is_exported_exactly_or_named(tmp_path, new_path):
    names = ["a.jpg", "caf\udce9\u2028.jpg"]
    schema = {"path": cw.Text(), "label": cw.Label(names), "json": cw.Json()}
    ds = write(new_path(), schema, dict.fromkeys(schema, names))
    for name, cause in ("path", "'path', row 1"), ("label", "'label' has the class"):
        with pytest.raises(cw.UsageError, match=f"{cause}.*not UTF-8"):
            ds.select(columns=[name]).export(tmp_path / "a.parquet")
    ds.select(columns=["json"]).export(tmp_path / "a.parquet")
    assert list(map(json.loads, pq.read_table(tmp_path / "a.parquet")[0].to_pylist())) == names
    ds.export(tmp_path / "a.jsonl")
    lines = (tmp_path / "a.jsonl").read_text("ascii").splitlines()
    assert list(map(json.loads, lines)) == [dict.fromkeys(schema, name) for name in names]

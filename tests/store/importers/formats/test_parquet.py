import base64
import datetime
import decimal
import io
import json
import uuid

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import chunkwell as cw
from support import DATA, assert_same, encoded, imported, label_names, lay_out, needs_data, noise

DUCKDB = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}

BEYOND_DUCKDB = ("byte_stream_split_extended.gzip.parquet", "map_no_value.parquet")


def parquet(columns, features=None, **options):
    about = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=about), file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.fixture
def load(new_path):
    return lambda files, **options: imported(lay_out(new_path(), files), new_path(), **options)


def agrees(ours, theirs):
    """Whether a value is DuckDB's, given that times, decimals and nested bytes are text here."""
    ours = ours.tolist() if isinstance(ours, np.ndarray) else ours
    if isinstance(theirs, dict) and isinstance(ours, list):
        theirs = [list(pair) for pair in theirs.items()]
    if isinstance(theirs, dict):
        return list(ours) == list(theirs) and all(map(agrees, ours.values(), theirs.values()))
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    if isinstance(ours, str) and (isinstance(theirs, datetime.datetime) or "+00:00" in ours):
        return np.datetime64(ours.removesuffix("+00:00"), "us") == np.datetime64(theirs)
    if isinstance(ours, str) and not isinstance(theirs, str):
        return {bytes: base64.b64decode, decimal.Decimal: decimal.Decimal}[type(theirs)](
            ours
        ) == theirs
    return ours == theirs or (ours != ours and theirs != theirs)


@needs_data
@pytest.mark.parametrize("name", sorted(file.name for file in DATA.glob("parquet/testing/*")))
def test_files_of_many_writers_give_what_duckdb_reads(new_path, name):
    path = DATA / "parquet/testing" / name
    if not pq.ParquetFile(path).metadata.num_row_groups or "key_value" in name:
        with pytest.raises(cw.InputError, match="no rows"):
            cw.ingest(path, new_path())
        return
    if name in BEYOND_DUCKDB:
        for ours, theirs in zip(
            cw.ingest(path, new_path()), pq.read_table(path).to_pylist(), strict=True
        ):
            assert agrees(ours, json.loads(json.dumps(theirs)) if "map" in name else theirs)
        return
    ds, table = cw.ingest(path, new_path()), duckdb.connect(config=DUCKDB).read_parquet(str(path))
    assert list(ds.schema) == table.columns
    for ours, theirs in zip(ds, table.fetchall(), strict=True):
        for column, value in zip(table.columns, theirs, strict=True):
            assert agrees(ours[column], value), (column, ours[column], value)


@pytest.mark.parametrize(
    ("kind", "count", "text", "nested"),
    [
        (pa.timestamp("ns"), 1, "1970-01-01 00:00:00.000000001", "1970-01-01T00:00:00.000000001"),
        (pa.timestamp("ms", "UTC"), 0, "1970-01-01 00:00:00.000Z", "1970-01-01T00:00:00+00:00"),
        (
            pa.timestamp("ms", "+01:00"),
            5,
            "1970-01-01 01:00:00.005+0100",
            "1970-01-01T01:00:00.005000+01:00",
        ),
        (pa.timestamp("us"), 2**62, "148108-07-06 14:00:27.387904", "148108-07-06T14:00:27.387904"),
        (
            pa.timestamp("us", "Europe/Paris"),
            2**62,
            "148108-07-06 14:00:27.387904Z",
            "148108-07-06T14:00:27.387904+00:00",
        ),
        (pa.date32(), 2**30, "2941775-04-07", "2941775-04-07"),
        (pa.date32(), -800_000, "-0221-09-04", "-0221-09-04"),
        (pa.date32(), -719_162, "0001-01-01", "0001-01-01"),
        (pa.time64("us"), 86_400 * 10**6, "24:00:00.000000", "24:00:00"),
        (pa.time32("ms"), 1500, "00:00:01.500", "00:00:01.500000"),
        (pa.duration("ms"), 7, "7", "7"),
    ],
    ids=str,
)
def test_times_of_any_range_and_unit(load, kind, count, text, nested):
    times = pa.array([count, None], kind)
    inside = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 2, 2], times)], ["at"])
    ds, _ = load({"a.parquet": parquet({"t": times, "s": inside})})
    assert ds[:] == {"t": [text, None], "s": [{"at": [nested, None]}, {"at": []}]}


def test_sparks_times_keep_nanoseconds_or_a_far_year(load):
    for times, text in [
        (pa.array([1], pa.timestamp("ns")), "1970-01-01 00:00:00.000000001"),
        (pa.array([datetime.datetime(9999, 12, 31)]), "9999-12-31 00:00:00.000000"),
    ]:
        file = parquet({"t": times}, use_deprecated_int96_timestamps=True, store_schema=False)
        assert load({"a.parquet": file})[0][0]["t"] == text


def test_other_types(load):
    one = uuid.UUID(int=1)
    columns = {
        "id": pa.array([one.bytes], pa.uuid()),
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(noise(1, 2, 3)),
        "map": pa.array([[(1, decimal.Decimal("1.50"))]], pa.map_(pa.int8(), pa.decimal128(5, 2))),
    }
    expected = {"id": str(one), "grid": noise(1, 2, 3)[0], "map": [[1, "1.50"]]}
    assert_same(load({"a.parquet": parquet(columns)})[0][0], expected)


def test_partitions_are_duckdbs_and_working_folders_are_passed_over(tmp_path, new_path):
    table = pa.table(
        {
            "n": [0, 1, 2],
            "year": [2024, -1, None],
            "id": ["01", "2", "3"],
            "at": ["a/b c", None, "é=%"],
        }
    )
    options = {
        "format": "parquet",
        "partitioning": ["year", "id", "at"],
        "partitioning_flavor": "hive",
    }
    pa.dataset.write_dataset(table, root := tmp_path / "in", **options)
    query = f"SELECT * FROM '{root}/*/*/*/*.parquet' ORDER BY n"
    expected = duckdb.connect(config=DUCKDB).sql(query).to_arrow_table().to_pylist()
    lay_out(root, {"_temporary/0/a.parquet": parquet({"n": [9]}), "_SUCCESS": b""})
    ds, said = imported(root, new_path())
    assert sorted(ds, key=lambda row: row["n"]) == expected == table.to_pylist()
    assert "_temporary/0/a.parquet" in said


def test_hugging_faces_images_and_class_names(load):
    def classes(*names):
        label = {"_type": "ClassLabel", "names": names}
        lists = {"tags": {"_type": "List", "feature": label}, "images": [{"_type": "Image"}]}
        return {
            "label": label,
            **lists,
            "objects": {"kind": {"_type": "Sequence", "feature": label}},
        }

    pictures = [noise(4, 5, 3), noise(7, 2)]
    cells = [{"bytes": encoded(pixels, "bmp"), "path": None} for pixels in pictures]
    columns = {"label": [1, -1], "tags": [[0, 1], []], "images": [cells, []]}
    files = {
        "test-0.parquet": parquet(columns, classes("dog", "cat")),
        "train-0.parquet": parquet(columns, classes("ant", "dog")),
    }
    ds, _ = load(files)
    assert label_names(ds) == ["cat", None, "dog", None] and ds["split"][1:3] == ["test", "train"]
    assert ds.schema["tags"] == cw.Labels(["dog", "cat", "ant"]) and ds[2]["tags"].tolist() == [
        2,
        0,
    ]
    assert_same(ds["images"][:2], [pictures, []])
    assert "objects/kind" in ds.attrs["class_names"]
    assert label_names(load(files, label="label")[0]) == label_names(ds)
    ds, said = load({"a.parquet": parquet({"tags": [[1, -100]]}, classes("a", "b"))})
    assert_same(ds[0]["tags"], np.array([1, -100]))
    assert ds.attrs["class_names"]["tags"] == ["a", "b"] and "no class" in said


def test_what_only_other_writers_know(tmp_path, new_path):
    query = "SELECT 'infinity'::TIMESTAMP t, '-infinity'::DATE d, INTERVAL '1 month 2 seconds' i"
    (tmp_path / "in/k=NULL").mkdir(parents=True)
    duckdb.connect(config=DUCKDB).sql(query).write_parquet(f"{tmp_path}/in/k=NULL/a.parquet")
    ds = cw.ingest(lay_out(tmp_path / "in", {"k=3/a.csv": "t,d,i\nx,,"}), new_path())
    interval = {"months": 1, "days": 0, "milliseconds": 2000}
    assert ds[1] == {"k": None, "t": "infinity", "d": "-infinity", "i": interval}
    assert ds[0]["k"] == 3
    pd.DataFrame({"x": [0, 0]}, pd.RangeIndex(10, 14, 2, name="id")).to_parquet(tmp_path / "a.pq")
    assert cw.ingest(tmp_path / "a.pq", new_path())["id"][:].tolist() == [10, 12]

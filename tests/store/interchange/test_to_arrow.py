import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as pads
import pytest

import chunkwell as cw
from support import assert_same, chunk_files, events, noise, run_script, write

BIG = 2**62 + 1
# Each kind's settings, a value, and what Arrow gives for it.
KINDS = {
    "int": (cw.Tensor, ("int64", ()), BIG, BIG),
    "uint": (cw.Tensor, ("uint64", ()), 2**64 - 1, 2**64 - 1),
    "bool": (cw.Tensor, ("bool", ()), True, True),
    "half": (cw.Tensor, ("float16", ()), 1.5, 1.5),
    "brain": (cw.Tensor, ("bfloat16", (2,)), [1.5, 2], [1.5, 2]),
    "complex": (cw.Tensor, ("complex64", ()), 1 + 2j, {"real": 1, "imag": 2}),
    "vector": (cw.Tensor, ("int16", (None,)), [1, 2, 3], [1, 2, 3]),
    "no vector": (cw.Tensor, ("int16", (0,)), [], []),
    "any scalar": (cw.Tensor, ("float32",), 0.5, 0.5),
    "any vector": (cw.Tensor, ("uint8",), [4], [4]),
    "matrix": (cw.Tensor, ("uint8",), noise(2, 3), {"count": 2, "shape": [2, 3]}),
    "label": (cw.Label, (["a", "b"],), 1, "b"),
    "labels": (cw.Labels, ({90: "cup", 3: "hat"},), [3, 90, 3], ["hat", "cup", "hat"]),
    "boxes": (cw.Boxes, (), [[1, 2, 3, 4]] * 2, [[1, 2, 3, 4]] * 2),
    "points": (cw.Keypoints, (2,), [[[1, 2, 0], [3, 4, 2]]], [[[1, 2, 0], [3, 4, 2]]]),
    "text": (cw.Text, (), "é\0", "é\0"),
    "bytes": (cw.Bytes, (), b"\xff", b"\xff"),
    "json": (cw.Json, (), {"a": [float("inf"), 10**30]}, f'{{"a":[Infinity,{10**30}]}}'),
    "grey": (cw.Image, (), noise(2, 5), {"width": 5, "height": 2, "channels": 1}),
    "video": (
        cw.Video,
        (),
        noise(4, 2, 5, 3),
        {"count": 4, "width": 5, "height": 2, "channels": 3},
    ),
    "map": (
        cw.Mask,
        ("uint8",),
        noise(2, 5),
        {"count": 1, "width": 5, "height": 2, "shape": [2, 5]},
    ),
    "events": (cw.Events, ((34, 34, 2),), events(7), {"count": 7}),
    "records": (cw.Records, ([("t", "i8")],), [(1,), (2,)], {"count": 2}),
    "pictures": (cw.ImageList, (), [], {"bytes": 0}),
}
EXPECTED = {name: expected for name, (*_, expected) in KINDS.items()}


def every_kind(path, nullable):
    """With `nullable`, its second row is all None."""
    schema = {name: kind(*given, nullable=nullable) for name, (kind, given, *_) in KINDS.items()}
    row = {name: value for name, (_, _, value, _) in KINDS.items()}
    return write(path, schema, [row, {} if nullable else row, row], chunk_size=30)


@pytest.mark.parametrize("nullable", [False, True])
def test_every_kind_has_its_arrow_form(new_path, nullable):
    ds = every_kind(new_path(), nullable)
    (table := ds.to_arrow()).validate(full=True)
    assert table.to_pylist() == [EXPECTED, dict.fromkeys(KINDS) if nullable else EXPECTED, EXPECTED]
    assert ds.select([]).to_arrow().schema == table.schema
    assert ds.arrow_dataset().to_table().equals(ds.to_arrow([*KINDS, "_row"]))
    missing = " AND ".join(f'"{name}" IS NULL' for name in KINDS)
    assert ds.query(missing).indices.tolist() == [1] * nullable


def test_tiled_samples_and_undecodable_text(new_path, caplog):
    schema = {"ct": cw.Tensor("uint8", tile=(2, 2)), "path": cw.Text()}
    ds = write(new_path(), schema, [{"ct": noise(5, 3), "path": "a\udc80"}])
    (found,) = ds.to_arrow().to_pylist()
    assert found["ct"] == {"count": 5, "shape": [5, 3]} and found["path"].strip("\ufffd") == "a"
    assert "lone surrogates" in caplog.text


def test_pandas_keeps_gaps_and_gives_back_what_it_took(new_path):
    ds = every_kind(new_path(), True)
    frame = ds.to_pandas()
    assert list(frame) == ds.columns and frame.iloc[1].isna().all() and frame.iloc[0].notna().all()
    assert (frame["int"][0], frame["label"][2], frame["grey"][0]["width"]) == (BIG, "b", 5)
    assert frame["boxes"][2] == EXPECTED["boxes"]
    light = [name for name, value in EXPECTED.items() if not isinstance(value, dict)]
    table = ds.to_arrow(names := ["_index", *(light := [*light, "complex"])])
    through_pandas = ds.to_pandas(names)
    for frame in table, through_pandas, pa.table(through_pandas):
        other = write(new_path(), ds.schema, [{}] * 3)
        with other.writer() as writer:
            writer.merge(frame, on="_index")
        assert_same(list(other.select(columns=light)), list(ds.select(columns=light)))
    with other.writer() as writer, pytest.raises(cw.SchemaError, match="only its sizes"):
        writer.merge(ds.to_pandas(["_index", "grey"]), on="_index")
    assert len(ds.select([]).to_pandas()) == 0


def test_nan_is_no_gap_and_a_frame_can_be_edited(new_path):
    schema = {"x": cw.Tensor("float64", (), nullable=True), "n": cw.Tensor("int8", ())}
    frame = write(new_path(), schema, {"x": [np.nan, None], "n": [1, 2]}).to_pandas()
    assert frame["x"][1] is pd.NA and np.isnan(frame["x"][0])
    frame.loc[0, ["n", "x"]] = 5
    assert frame["n"].tolist() == [5, 2]


@pytest.fixture
def lazy(new_path):
    """Its column `never` cannot be read."""
    schema = {
        "n": cw.Tensor("int64", ()),
        "never": cw.Text(),
        "a b": cw.Label(["x", "y"]),
        "j": cw.Json(),
    }
    rows = [{"n": n, "never": "", "a b": n % 2, "j": [n]} for n in range(50)]
    for file in chunk_files(write(path := new_path(), schema, rows, chunk_size=64), "never"):
        file.unlink()
    return cw.open(path).select(range(49, 9, -1)).arrow_dataset()


def test_duckdb_and_polars_read_only_what_they_name(lazy):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("t", lazy)
        found = connection.sql("""SELECT _row, j FROM t WHERE n < 14 AND "a b" = 'y' ORDER BY 1""")
        assert found.fetchall() == [(36, "[13]"), (38, "[11]")]
        assert connection.sql("SELECT count(*) FROM t").fetchall() == [(40,)]
    scan = pl.scan_pyarrow_dataset(lazy).filter(pl.col("n") > 46, pl.col("a b") == "y")
    assert [json.loads(text) for text in scan.select("j").collect()["j"]] == [[49], [47]]


def test_it_acts_as_any_arrow_dataset(lazy):
    odd = pickle.loads(pickle.dumps(lazy.filter(pc.field("a b") == "y")))
    assert (lazy.count_rows(), odd.count_rows(pc.field("n") < 20)) == (40, 5)
    assert odd.head(2, ["n"])["n"].to_pylist() == [49, 47]
    assert lazy.take([3], columns={"twice": pc.field("n") * 2}).to_pylist() == [{"twice": 92}]
    with pytest.raises(cw.CorruptionError, match="never"):
        lazy.to_table()
    with pytest.raises((OSError, pa.ArrowException), match="pass its scanner"):
        pads.Scanner.from_dataset(lazy).to_table()


def test_a_scanner_gives_what_arrows_own_does(new_path, tmp_path):
    ds = write(new_path(), {"n": cw.Tensor("int64", ())}, {"n": np.arange(200_000)})
    options = {"columns": ["n"], "filter": pc.bit_wise_and(pc.field("n"), 3) > 0}
    ours = ds.arrow_dataset().scanner(**options)
    theirs = pads.dataset(ds.to_arrow()).scanner(**options)
    assert ours.to_table() == pa.table(ours) == theirs.to_table()
    for count in 0, 5, 100_000, 999_999:
        assert ours.head(count) == theirs.to_table().slice(0, count)
    for rows in [], [149_999, 0, 70_000, 0], pa.array([3]):
        assert ours.take(rows) == theirs.to_table().take(pa.array(rows, pa.int64()))
    for row in -1, 150_000:
        with pytest.raises(IndexError):
            ours.take([row])
    pads.write_dataset(ours.to_reader(), tmp_path / "out", format="parquet")
    assert pads.dataset(tmp_path / "out").to_table().sort_by("n") == theirs.to_table()


@pytest.mark.parametrize(
    "read",
    [
        "next(lazy.to_batches())['n'].to_pylist()[:2]",
        "polars.scan_pyarrow_dataset(lazy).head(2).collect()['n'].to_list()",
        "duckdb.sql('SELECT n FROM lazy WHERE n < 999999 LIMIT 2').fetchnumpy()['n'].tolist()",
    ],
)
def test_a_process_exits_cleanly_after_a_scan_that_stopped_early(tmp_path, read):
    schema = {"n": cw.Tensor("int64", ()), "text": cw.Text()}
    write(tmp_path / "ds", schema, {"n": np.arange(600_000), "text": ["a"] * 600_000})
    code = f"""
        import duckdb, polars, chunkwell as cw
        lazy = cw.open("ds").arrow_dataset()
        print({read})
    """
    assert run_script(tmp_path, code, timeout=60) == "[0, 1]\n"

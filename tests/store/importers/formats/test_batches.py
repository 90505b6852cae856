"""Tables that are read by the batch give what reading them row by row does."""

import json
import random
import re
import sys

import datasets
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkwell as cw
from chunkwell.importers import encoding, ledger
from chunkwell.importers.formats import csv_dialect, csv_types, json_records, parquet, spool, tables
from support import SOAK, assert_same, lay_out, peak_below

SEEDS = range(2000 if SOAK else 120)
CELLS = [
    lambda rng: str(rng.randint(-999, 999)),
    lambda rng: str(rng.randint(0, 2**62)),
    lambda rng: repr(rng.uniform(-2000, 2000)),
    lambda rng: f"{rng.uniform(1, 999):.3f}",
    lambda rng: f"{rng.uniform(0, 99):.2f}".replace(".", ","),
    lambda rng: rng.choice(["1", "2.5", "3e4", "-0.25"]),
    lambda rng: rng.choice(["true", "False"]),
    lambda rng: f"2024-03-{rng.randint(1, 28):02}",
    lambda rng: f"{rng.randint(1, 28)}/3/2024",
    lambda rng: rng.choice(["ant", "a b", "né", 'say "x"', "a,b;c", "two\nlines", "nan bread"]),
    lambda rng: "",
]
ODD_CELLS = [
    "",
    " ",
    "NA",
    "null",
    "#DIV/0!",
    "?",
    "007",
    " 5 ",
    "-0",
    ".5",
    "1,234",
    "inf",
    "9" * 25,
]
ODD_CELLS += ["Total", "\xa0x", "0x1F", "+5", "1e400", "5.", "-", "12 kg", "c0"]
ODD_LINES = [
    "",
    "  ",
    "{d}{d}",
    "Total{d}1{d}",
    "x",
    '5" disk{d}1{d}2',
    "{header}",
    "{d}" * 7 + "1",
]


def csv_text(rng):
    delimiter, makers = rng.choice(",,;\t"), rng.choices(CELLS, k=rng.randint(1, 4))
    quoted = [rng.choice([0, 0, 0.5, 1]) for _ in makers]
    odd = [rng.choices(ODD_CELLS, k=rng.choice([0, 0, 1, 2])) for _ in makers]
    names = [f"c{n}" if n or rng.random() < 0.9 else "" for n in range(len(makers))]
    lines, odd_share = [header := delimiter.join(names)], rng.choice([0.005, 0.1])
    for _ in range(rng.randint(40, 160)):
        cells = []
        for make, share, others in zip(makers, quoted, odd, strict=True):
            cell = rng.choice(others) if others and rng.random() < odd_share else make(rng)
            needs_quotes = rng.random() < share or {delimiter, '"', "\n"} & {*cell}
            cells.append('"{}"'.format(cell.replace('"', '""')) if needs_quotes else cell)
        lines.append(delimiter.join(cells))
    for line in rng.choices(ODD_LINES, k=rng.choice([0, 0, 2])):
        lines.insert(rng.randint(1, len(lines)), line.format(d=delimiter, header=header))
    return rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])


FIELDS = [
    lambda rng: rng.randint(-9, 9),
    lambda rng: rng.random(),
    lambda rng: float(rng.randint(0, 3)),
    lambda rng: rng.random() < 0.5,
    lambda rng: rng.choice(["", "é\n", '"a": 1.0', "x"]),
    lambda rng: f"2024-03-{rng.randint(1, 28):02}",
    lambda rng: list(range(rng.randint(0, 3))),
    lambda rng: [rng.random() for _ in range(rng.randint(0, 2))],
    lambda rng: {"a": rng.random()},
]
ODD_FIELDS = [
    None,
    1,
    1.0,
    2**63,
    2**53 + 1,
    -0.0,
    float("nan"),
    "\udce9",
    [],
    [None],
    [1, 0.5],
    [[1]],
]
ODD_RECORDS = [
    "",
    "[1]",
    "{",
    '{"a": 1, "a": 2}',
    '{"a": 1}{"a": 1}',
    '{"": 1}',
    "{}",
    '{"a": Inf}',
]


def jsonl_text(rng):
    makers = dict(zip(["a", "é", "c"], rng.choices(FIELDS, k=3), strict=True))
    rows = [{name: make(rng) for name, make in makers.items()} for _ in range(rng.randint(20, 90))]
    for value in rng.choices(ODD_FIELDS, k=rng.choice([0, 1, 3])):
        rng.choice(rows)[rng.choice([*makers, "late"])] = value
    rng.choice(rows).pop(rng.choice(["a", "nothing"]), None)
    lines = [json.dumps(row) for row in rows]
    for line in rng.choices(ODD_RECORDS, k=rng.choice([0, 0, 1])):
        lines.insert(rng.randint(0, len(lines)), line)
    return rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])


def imported(source, path, **options):
    """The schema, the rows and the sorted lines of the report, or else the error."""
    report = []
    try:
        ds = cw.ingest(source, path, report=report.append, **options)
    except cw.InputError as error:
        return str(error)
    return [repr(ds.schema), list(ds), sorted(report)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_text_in_blocks_reads_as_it_does_line_by_line(tmp_path, monkeypatch, suffix, seed):
    rng, source = random.Random(seed), tmp_path / f"table.{suffix}"
    source.write_bytes((csv_text if suffix == "csv" else jsonl_text)(rng).encode())
    options = {"skip_bad": rng.random() < 0.8}
    if suffix == "csv":
        options |= rng.choice([{}, {}, {"missing": ["?", "007", "5"]}, {"decimal": ","}])
    monkeypatch.setattr(json_records, "_MOST_CELLS_A_FIELD", 0)
    expected = imported(source, tmp_path / "by lines", **options)
    monkeypatch.undo()
    for module in csv_dialect, json_records:
        monkeypatch.setattr(module, "_LEAST_FOR_ARROW", 0)
        monkeypatch.setattr(module, "_BLOCK_CHARACTERS", rng.choice([300, 99_999]))
    monkeypatch.setattr(csv_dialect, "_LEAST_STRETCH", 2)
    monkeypatch.setattr(encoding, "_LEAST_BATCH_ROWS", 2)
    monkeypatch.setattr(csv_types, "_FIRST_CELLS", 9)
    monkeypatch.setattr(json_records, "_BLOCKS_TO_PAUSE", 0)
    monkeypatch.setattr(tables, "_LEAST_SPOOLED_BYTES", rng.choice([0, 1 << 30]))
    assert_same(imported(source, tmp_path / "in blocks", **options), expected)
    if not isinstance(expected, str):  # Each way recognises the rows that the other imported.
        assert cw.ingest(source, tmp_path / "by lines", **options).version == 1


def table(count, first=0):
    numbers = np.arange(first, first + count)
    return pa.table(
        {
            "n": numbers,
            "gappy": pa.array(numbers / 4, mask=numbers % 7 == 3),
            "word": [f"é{n}" for n in numbers],
            "ids": [list(range(n % 3)) for n in numbers],
        }
    )


def saved(table, form, folder):
    if form == "parquet":
        pq.write_table(table, folder / "t.parquet", row_group_size=1000)
    elif form == "jsonl":
        (folder / "t.jsonl").write_text("".join(json.dumps(r) + "\n" for r in table.to_pylist()))
    elif form == "csv":
        table.to_pandas().to_csv(folder / "t.csv", index=False)
    elif form == "dataset":
        with (ds := cw.create(folder / "t", SCHEMA, overwrite=True)).writer() as writer:
            writer.extend(table)
        return ds
    elif form == "pandas":
        return table.to_pandas().astype({"gappy": "Float64"})
    return datasets.Dataset(table) if form == "hugging face" else folder / f"t.{form}"


SCHEMA = {
    "n": cw.Tensor("int64", ()),
    "gappy": cw.Tensor("float64", (), nullable=True),
    "word": cw.Text(),
    "ids": cw.Tensor("int64", (None,)),
}
NAMES = {"parquet": "row 4999", "jsonl": "line 5000", "csv": "line 5001"}
FORMS = pytest.mark.parametrize("form", [*NAMES, "pandas", "hugging face", "dataset"])


def assert_holds(ds, table, form):
    names = ["n", "gappy", "word", *["ids"] * (form != "csv")]
    assert ds.to_arrow(names).to_pylist() == table.select(names).to_pylist()


@FORMS
def test_a_refused_value_is_named_and_can_be_skipped_or_mended(tmp_path, monkeypatch, form):
    monkeypatch.setattr(ledger, "_PART_ENTRIES", 999)
    good, options = table(9000), {"schema": {"n": cw.Tensor("int16", ())}}
    bad = good.set_column(0, "n", [np.where(np.arange(9000) == 4999, 10**6, np.arange(9000))])
    source, name = saved(bad, form, tmp_path), NAMES.get(form, "item 4999 of 9000")
    with pytest.raises(cw.InputError, match=f"{name}: column 'n': 1000000 .* 4,999 inputs before"):
        cw.ingest(source, tmp_path / "mended", **options)
    assert_holds(cw.open(tmp_path / "mended"), good[:4999], form)
    skipping = cw.ingest(source, tmp_path / "skipping", skip_bad=True, commit_every=2000, **options)
    assert [one.rows for one in skipping.history()] == [0, 2000, 4000, 5999, 7999, 8999]
    if form != "dataset":
        source = saved(good, form, tmp_path)
        assert_holds(cw.ingest(source, tmp_path / "mended", **options), good, form)
        expected = pa.concat_tables([good[:4999], good[5000:], good[4999:5000]])
        assert_holds(cw.ingest(source, tmp_path / "skipping", **options), expected, form)


@pytest.mark.parametrize("form", NAMES)
def test_rows_are_recognised_wherever_they_have_moved(tmp_path, form):
    rng, old = np.random.default_rng(0), pa.concat_tables([table(3000)] * 2)
    cw.ingest(saved(old, form, tmp_path), tmp_path / "ds")
    more = pa.concat_tables([old, table(50, 2990)])
    source = saved(more.take(rng.permutation(len(more))), form, tmp_path)
    with pytest.raises(cw.DatasetExistsError):
        cw.ingest(source, tmp_path / "ds")
    ds = cw.ingest(source, tmp_path / "ds", if_exists="append")
    assert_holds(ds.query("_row < 6000"), old, form)
    assert_holds(ds.query("_row >= 6000 ORDER BY n"), more[6000:], form)
    with pytest.raises(cw.DatasetExistsError, match=r"changed \(t\.\w+, (row|line)"):
        cw.ingest(saved(table(9000, 1), form, tmp_path), tmp_path / "ds", if_exists="append")


def test_a_full_temporary_folder_only_costs_another_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115
    source = saved(table(20_000), "csv", tmp_path)
    assert_holds(cw.ingest(source, tmp_path / "ds"), table(20_000), "csv")


def test_parquet_is_read_twice_only_for_what_its_footer_leaves_open(tmp_path, monkeypatch):
    asked, read = [], parquet._read
    monkeypatch.setattr(parquet, "_read", lambda *given: asked.append(given[2]) or read(*given))
    ds = cw.ingest(saved(table(3000), "parquet", tmp_path), tmp_path / "ds")
    assert ds.schema == SCHEMA and asked == [["ids"], list(SCHEMA)]
    lists = {
        "ragged": pa.array([[1], [2, 3]] * 50, pa.list_(pa.int16())),
        "fixed": pa.array([[1.5, 2]] * 100, pa.list_(pa.float32(), 2)),
        "even": [[1], [2, 3, 4]] * 50,
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((100, 2, 3), "u1")),
    }
    pq.write_table(pa.table(lists), tmp_path / "lists.parquet")
    assert [*cw.ingest(tmp_path / "lists.parquet", tmp_path / "lists").schema.values()] == [
        cw.Tensor("int16", (None,)),
        cw.Tensor("float32", (2,)),
        cw.Tensor("int64", (None,)),
        cw.Tensor("uint8", (2, 3)),
    ]
    assert asked[2] == ["even", "tensor"]
    pq.write_table(table(3000), tmp_path / "bare.parquet", write_statistics=False)
    assert cw.ingest(tmp_path / "bare.parquet", tmp_path / "bare").schema == SCHEMA


def test_the_rows_before_a_damaged_page_are_kept(tmp_path):
    source = tmp_path / "t.parquet"
    pq.write_table(table(3000), source, row_group_size=1024, write_page_checksum=True)
    place = pq.read_metadata(source).row_group(2).column(1).data_page_offset + 99
    (data := bytearray(source.read_bytes()))[place] ^= 1
    source.write_bytes(data)
    with pytest.raises(cw.InputError, match="from row 2048 on"):
        cw.ingest(source, tmp_path / "ds")
    assert_holds(cw.ingest(source, tmp_path / "ds", skip_bad=True), table(2048), "parquet")


@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_a_stacked_array_is_not_held_whole(tmp_path, suffix):
    array, source = np.arange(40 << 20, dtype=">i4").reshape(-1, 512), tmp_path / f"a.{suffix}"
    if suffix == "npy":
        np.save(source, array)
    else:
        with h5py.File(source, "w") as file:
            file["array"] = array
    with peak_below(array.nbytes * 2 // 3):
        ds = cw.ingest(source, tmp_path / "ds", stacked=True)
    assert_same(ds["array"][:], array.astype("i4"))


def test_a_frame_gives_the_same_with_and_without_a_function(tmp_path):
    count = 5000
    frame = (
        table(count)
        .to_pandas()
        .assign(
            when=pd.date_range("2024-01-01", periods=count, freq="s"),
            fine=pd.date_range("2024-01-01", periods=count, freq="ms"),
            kind=pd.Categorical(["b", None, "a", "b"] * (count // 4)),
            small=pd.array([1, None] * (count // 2), "Int8"),
            mixed=[1, "a", None, 2.5] * (count // 4),
            floats=pd.array([[0.5], []] * (count // 2), pd.ArrowDtype(pa.list_(pa.float32()))),
        )
    )
    for source in frame, datasets.Dataset.from_pandas(frame.drop(columns="mixed")):
        name = re.sub(r"\W", "", str(type(source)))
        by_rows = cw.ingest(source, tmp_path / f"rows {name}", lambda row: row)
        by_columns = cw.ingest(source, tmp_path / f"columns {name}")
        assert by_columns.schema == by_rows.schema
        assert_same(by_columns[:], by_rows[:])


@pytest.mark.parametrize("count", [20, 3000])
def test_a_field_that_is_left_out_is_not_taken_for_a_null(tmp_path, count):
    records = [{"a": 1}, {"a": 2, "year": 2023}, {"a": 3, "year": None}] * count
    text = "".join(json.dumps(record) + "\n" for record in records)
    lay_out(tmp_path, {"parts/year=2024/a.jsonl": text, "a.jsonl": text})
    ds = cw.ingest(tmp_path / "parts", tmp_path / "ds")
    assert ds["year"][:] == [2024, 2023, None] * count
    with pytest.raises(cw.InputError, match="line 1: column 'year': no value"):
        cw.ingest(tmp_path / "a.jsonl", tmp_path / "strict", schema={"year": cw.Json()})


def test_a_frame_keeps_its_dtypes_without_arrow(tmp_path, monkeypatch):
    numbers = {dtype: pd.array([1, None] * 50, dtype) for dtype in ("Int8", "Float32")}
    frame = pd.DataFrame(numbers | {"Int16": pd.Categorical(np.ones(100, np.int16))})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    ds = cw.ingest(frame, tmp_path / "ds")
    assert [kind.dtype for kind in ds.schema.values()] == ["int8", "float32", "int16"]
    assert ds["Int8"][:] == [1, None] * 50


def test_large_objects_in_a_frame_are_not_encoded_all_at_once(tmp_path):
    values = [np.full(100_000, 7, np.float32)] * 1000
    with peak_below(150 << 20):
        ds = cw.ingest(pd.DataFrame({"x": values}), tmp_path / "ds")
    assert_same(list(ds["x"]), values)


@pytest.mark.parametrize("repeats", [True, False])
def test_parquet_batches_are_bounded_however_the_bytes_are_spread(tmp_path, repeats):
    texts = ["a" * 4000, "z"] * 20_000 if repeats else [None] * 90_000
    texts += [] if repeats else [f"{n}" * 40_000 for n in range(400)]
    pq.write_table(pa.table({"x": texts}), tmp_path / "t.parquet", 99_999 if repeats else 100)
    batches = list(parquet._read(pq.ParquetFile(tmp_path / "t.parquet"), 1 << 16, ["x"]))
    assert max(batch.nbytes for batch in batches) < 20 << 20 and len(batches) < 20
    assert pa.Table.from_batches(batches)["x"].to_pylist() == texts


def test_a_parquet_file_is_not_held_whole(tmp_path):
    numbers = np.random.default_rng(0).random(12 << 20)
    pq.write_table(pa.table({"x": numbers}), tmp_path / "t.parquet", 1 << 18)
    with peak_below(numbers.nbytes * 3 // 4):
        ds = cw.ingest(tmp_path / "t.parquet", tmp_path / "ds")
    assert_same(ds["x"][:], numbers)

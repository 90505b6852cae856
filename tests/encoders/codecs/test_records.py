import pickle

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, chunk_files, events, flip, imported, write

DTYPE = np.dtype([("t", "<i8"), ("name", "<U4"), ("at", "<f4", (2,)), ("seen", "?")])
KIND = cw.Records(DTYPE)
VALUE = np.array([(5, "a", [1, 2], True), (-3, "猫", [0.5, np.nan], False)], DTYPE)


def test_every_way_to_write_records_gives_the_same(column):
    other = np.dtype([("seen", "u1"), ("at", ">f8", (2,)), ("name", "U9"), ("t", "i2")], align=True)
    reordered = np.zeros(2, other)
    for name in DTYPE.names:
        reordered[name] = VALUE[name]
    fields = {name: VALUE[name].tolist() for name in DTYPE.names}
    dicts = [dict(zip(DTYPE.names, record, strict=True)) for record in VALUE.tolist()]
    given = [VALUE, np.repeat(VALUE, 2)[::2], reordered, fields, VALUE.tolist(), dicts, list(VALUE)]
    assert_same(column(KIND, *given)[:], [VALUE] * len(given))


def test_no_records_differ_from_none(column):
    stored = column(cw.Records(DTYPE, nullable=True, compression="zstd"), [], None, VALUE[:0])
    assert_same(stored[:], [VALUE[:0], None, VALUE[:0]])
    assert [stored.shape(row) for row in range(3)] == [(0,), None, (0,)]


def test_a_value_can_be_changed_without_changing_the_next_read(column):
    stored = column(KIND, VALUE)
    stored[0]["t"], stored[:][0]["t"] = 0, 0
    assert_same(stored[0], VALUE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": [1.5, 2]}, "field 't'.*1.5"),
        ({"t": [1, 2, 3]}, r"shape \(2,\), not \(3,\)"),
        ({"name": ["a", "too long"]}, "'too long' does not fit"),
        ({"name": ["a", "b\0"]}, "does not fit"),
        ({"name": ["a", 7]}, "expected str"),
        ({"at": [1, 2]}, "field 'at' has shape"),
        ({"seen": [0, 2]}, "field 'seen'"),
        ({"more": [1, 2]}, "'more' would be lost"),
    ],
)
def test_a_value_that_would_change_is_refused(column, change, message):
    with pytest.raises(cw.SchemaError, match=message):
        column(KIND, {name: VALUE[name] for name in DTYPE.names} | change)


@pytest.mark.parametrize(
    "value", [np.zeros((2, 4)), "text", [(1, "a")], VALUE[["t", "name"]], VALUE[None], VALUE[0]]
)
def test_what_is_not_a_list_of_records_is_refused(column, value):
    with pytest.raises(cw.SchemaError, match="column 'x'"):
        column(KIND, value)


def test_the_time_is_t_unless_another_or_none_is_named(new_path):
    kinds = {
        cw.Records({"t": "i4", "v": "f4"}): "t",
        cw.Records([("t", "f4")]): None,
        cw.Records([("t", "i4")], time=None): None,
        cw.Records([("t", "i4"), ("at", ">u8")], time="at"): "at",
    }
    for kind, time in kinds.items():
        assert kind.time == time and pickle.loads(pickle.dumps(kind)) == kind == eval(f"cw.{kind}")
        assert write(new_path(), {"x": kind}, []).schema == {"x": kind}


@pytest.mark.parametrize(
    ("dtype", "time", "message"),
    [
        ("int64", None, "takes fields"),
        ("nonsense", None, "not a NumPy dtype"),
        ([("a", object)], None, "field 'a' is object"),
        ([("a", str)], None, "text of a length"),
        ([("a", [("b", "i4")])], None, "field 'a'"),
        ([("a", "f4", (1 << 20,))], None, "over the limit"),
        ([("t", "f8")], "t", "integer field"),
        ([("t", "i8")], "ts", "found 'ts'"),
    ],
)
def test_a_bad_kind_is_named(dtype, time, message):
    with pytest.raises(cw.SchemaError, match=message):
        cw.Records(dtype, time)


def test_parts_of_many_records_read_only_their_blocks(new_path):
    many = np.zeros(20_000, DTYPE)
    many["t"] = np.arange(20_000) // 3
    many["t"][100] = 6000
    ds = write(new_path(), {"x": KIND}, [{"x": many}])
    flip(chunk_files(ds, "x")[0], many.nbytes // 2)
    assert_same(ds["x"].window(0, 5990, 6010), many[(many["t"] >= 5990) & (many["t"] < 6010)])
    assert_same(ds["x"][0, 10:2000:7], many[10:2000:7])
    with pytest.raises(cw.CorruptionError):
        ds["x"].window(0, 3300, 3400)


def test_an_import_tells_boxes_from_events(new_path):
    boxes = np.ones(2, [("t", "i8"), ("x", "f4"), ("w", "f4")])
    ds = cw.ingest([{"boxes": boxes, "events": events(3)}], new_path())
    assert ds.schema["boxes"] == cw.Records(boxes.dtype)
    assert_same(ds[0], {"boxes": boxes, "events": events(3)})
    with pytest.raises(cw.InputError, match="records differ"):
        cw.ingest([{"boxes": boxes}, {"boxes": boxes[["x", "w"]]}], new_path())


def test_an_import_says_where_field_names_need_a_schema(new_path):
    segments = np.array([(0, 9)], [("start", "i8"), ("end", "i8")])
    ds, said = imported([{"x": segments}], new_path())
    assert ds[0]["x"] == [[0, 9]] and "without their field names" in said
    ds, said = imported(
        [{"x": segments, "n": 1}], new_path(), schema={"x": cw.Records(segments.dtype)}
    )
    assert_same(ds[0]["x"], segments)
    assert "field names" not in said


def test_an_exported_folder_comes_back_through_its_table(tmp_path, new_path):
    schema = {"events": cw.Events((34, 34, 2)), "x": cw.Records([("start", "i8"), ("end", "i8")])}
    ds = write(new_path(), schema, [{"events": events(999), "x": [(0, 9), (20, 30)]}])
    ds.export(tmp_path / "out")
    found = cw.ingest(tmp_path / "out/rows.jsonl", new_path(), media=list(schema), schema=schema)
    assert_same(list(found), list(ds))

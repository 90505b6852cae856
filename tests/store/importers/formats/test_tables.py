import csv
import io
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import assert_same, encoded, lay_out, noise

CLEAN = 'id,name,mass,day\n007,"Ann, A\nB",1234.5,2024-03-25\n010,,NA,2024-01-02\n'
ROWS = [
    {"id": "007", "name": "Ann, A\nB", "mass": np.array(1234.5), "day": "2024-03-25"},
    {"id": "010", "name": None, "mass": None, "day": "2024-01-02"},
]


@pytest.fixture
def load(tmp_path, new_path):
    def ingest(text, /, name="table.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cw.ingest(tmp_path / name, new_path(), **options)

    return ingest


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("y\n", "y\r\n").replace("5\n", "5\r\n"),
        "Field notes\nMade: today,by us\n,,,\n\n" + CLEAN + ",,,\n\n",
        'sep=;\nid;name;mass;day;\n007;"Ann, A\nB";1.234,5;25.03.2024;\n010;#N/A;n/a;02.01.2024;\n',
        'id\tname\tmass\tday\n007\t"Ann, A\nB"\t1,234.5\t3/25/2024\n010\t\t\t1/2/2024',
        'id, name, mass, day\n007, "Ann, A\nB", 1234.5 ,25 Mar 2024\n010,,NULL,"January 2, 2024"\n',
    ],
    ids=["clean", "bom and crlf", "title", "european", "tabs", "typed"],
)
def test_csv_as_people_save_it(load, text):
    assert_same(list(load(text)), ROWS)


@pytest.mark.parametrize(
    ("text", "cause", "cure", "value"),
    [
        ("a;b\n1,234;x\n", "line 2: 1,234 .*--decimal", {"decimal": ","}, 1.234),
        ("a,b\n01/02/2024,x\n", "line 2: 01/02/2024 .*--dates", {"dates": "dmy"}, "2024-02-01"),
        ("a,b,c\nx,1,y\nTotal,1,\n", "line 3: .* totals", {"skip_bad": True}, "x"),
        ("a,b\nx,y\nx,y\nx,red, white, blue\n", "line 4: it has 4", {"skip_bad": True}, "x"),
        ('a,b\n1.250,"1,2"\n', "line 2: 1,2 .*--decimal", {"decimal": "."}, 1.25),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", "--header-line", {"header_line": 0}, 5.1),
        ("a.jpg,0\nb.jpg,1\n", "--header-line", {"header_line": 0}, "a.jpg"),
        ("size,n\nL,\n38,3\n40,4", "units.*--header-line", {"header_line": 1, "text": "size"}, "L"),
        ("1,2\n3,4\n", "--header-line", {"header_line": 0}, 1),
        ("a,b\né,x\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, "é"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: it has 3 cells", {"skip_bad": True}, 1),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(load, text, cause, cure, value):
    with pytest.raises(cw.InputError, match=cause):
        load(text)
    assert next(iter(load(text, **cure)[0].values())) == value


def test_a_type_that_changes_on_row_100_000_loses_nothing(load):
    numbers = [{"a": n, "b": n} for n in range(100_000)]
    last = {"a": "many", "b": 0.5, "c": [1, "x"]}
    ds = load("\n".join(map(json.dumps, [*numbers, last])), "rows.jsonl")
    assert_same([ds[7], ds[-1]], [{"a": 7, "b": 7, "c": None}, last])
    ds = load("a,b\n" + "".join(f"{n},{n}\n" for n in range(100_000)) + "many,0.5", text="a")
    assert ds[[7, -1]]["a"] == ["7", "many"] and ds[[7, -1]]["b"].tolist() == [7, 0.5]


def test_nullable_integers_above_2_to_the_53_keep_every_digit(load):
    big = 2**53 + 1
    pq.write_table(pa.table({"n": [big, None], "k": [1, 2]}), file := io.BytesIO())
    sources = {
        "a.csv": f"n,k\n{big},1\n,2\n",
        "a.jsonl": f'\ufeff{{"n": {big}}}\r\n\r\n{{"n": null}}\r\n',
        "a.parquet": file.getvalue(),
    }
    for name, content in sources.items():
        assert_same(load(content, name)["n"][:], [np.array(big), None])


def test_file_names_load_as_media_and_labels_join(load, tmp_path):
    (tmp_path / "pictures").mkdir()
    for number in 0, 1:
        (tmp_path / f"pictures/{number}.PNG").write_bytes(encoded(noise(3, 3, seed=number)))
        np.save(tmp_path / f"{number}.npy", np.ones((number + 1, 2), "f2"))
    text = "file,x,pet,a,b\npictures\\1.png,1.npy,dog,0,1\n0.PNG,0.npy,cat,1,1\n"
    ds = load(text, media=["file", "x"], labels=["a", "b"], label="pet")
    first = {"file": noise(3, 3, seed=1), "x": np.ones((2, 2), "f2"), "pet": 1}
    assert_same(ds[0], {**first, "labels": np.array([0, 1])})
    with pytest.raises(cw.InputError, match=r"line 2: no file is named '9\.png'"):
        load("file,a\n9.png,1", media="file")


def test_petastorms_arrays_and_images_decode_without_its_pickle(load):
    np.save(plain := io.BytesIO(), noise(2, 3))
    np.savez_compressed(packed := io.BytesIO(), arr=noise(4))
    columns = {
        "a": [plain.getvalue()],
        "z": [packed.getvalue()],
        "image": [encoded(noise(4, 4, 3))],
    }
    columns |= {"list": pa.array([[1.5]], pa.list_(pa.float32())), "nested": [{"k": [None, 1]}]}
    table = pa.table(columns, metadata={"dataset-toolkit.unischema.v1": b"cno_such_module\nx\n."})
    pq.write_table(table, file := io.BytesIO())
    expected = {"a": noise(2, 3), "z": noise(4), "image": noise(4, 4, 3)}
    expected |= {"list": np.array([1.5], "f4"), "nested": {"k": [None, 1]}}
    assert_same(load(file.getvalue(), "part.parquet")[0], expected)


def test_ids_that_look_like_numbers_stay_text(load):
    assert load("a,b\n12e345,1")[0]["a"] == "12e345"


def test_a_word_that_folds_to_inf_is_text(tmp_path):
    (tmp_path / "a.csv").write_text("n,word\n1,İnf\n2,3\n")
    assert cw.ingest(tmp_path / "a.csv", tmp_path / "ds")["word"][:] == ["İnf", "3"]


def test_a_file_of_the_same_name_in_another_folder_is_not_taken(load, tmp_path):
    (tmp_path / "dog").mkdir()
    (tmp_path / "dog/1.png").write_bytes(encoded(noise(2, 2)))
    assert list(load("f,y,z\ndog/1.png,1,2", media="f", columns="y").schema) == ["f", "y"]
    with pytest.raises(cw.InputError, match="another folder"):
        load("f,y\ncat/1.png,1", media="f")


def test_resuming_notices_a_changed_table_and_takes_a_mended_one(tmp_path):
    def ingest(text):
        (tmp_path / "a.csv").write_text(text)
        return cw.ingest(tmp_path / "a.csv", tmp_path / "ds")

    with pytest.raises(cw.InputError):
        ingest("a,b\nx,1\ny,1,5\nz,3")
    with pytest.raises(cw.DatasetExistsError):
        ingest("a,b\nnew,0\nx,1\nz,3")
    assert ingest("a,b\nx,1\ny,1.5\nz,3")["b"][:].tolist() == [1, 1.5, 3]


@given(st.lists(st.text(' a1,;"\n\r\t', max_size=5), min_size=1, max_size=4))
def test_quoted_text_is_kept_to_the_letter(tmp_path_factory, texts):
    rows = [(n, text, text) for n, text in enumerate(["word", *texts, "null"])]
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    root = lay_out(tmp_path_factory.mktemp("csv"), {"a.csv": "n,a,b\n" + file.getvalue()})
    ds = cw.ingest(root / "a.csv", root / "ds", delimiter=",")
    assert ds["a"][:] == ds["b"][:] == ["word", *texts, "null"]


def test_null_is_a_word_among_words_and_no_value_among_numbers(load):
    text = "word,country,n,day\nnull,NA,NA,null\neins,DE,2,2024-01-30\n,N/A,null,NA\n"
    expected = {"word": ["null", "eins", None], "country": ["NA", "DE", "N/A"]}
    assert load(text)[:] == expected | {"n": [None, 2, None], "day": [None, "2024-01-30", None]}
    assert load(text, missing=["na", "2"])[:]["country"] == [None, "DE", "N/A"]
    assert load(text, schema={"n": cw.Text()})["n"][:] == ["NA", "2", "null"]
    assert load('"w","n"\n"a",1\nNA,2\n"NA",3\n"b",4')["w"][:] == ["a", None, "NA", "b"]


@pytest.mark.parametrize("units", [",kg,m/s", "-,[kg],(m/s)", ",%,", ",-,-"])
def test_a_row_of_units_is_no_record(load, units, caplog):
    ds = load(f"name,mass,speed\n{units}\nAnn,1.5,2\nBob,2,3\n")
    assert_same(
        ds[:], {"name": ["Ann", "Bob"], "mass": np.array([1.5, 2]), "speed": np.array([2, 3])}
    )
    assert "row of units" in caplog.text


def test_a_row_that_may_be_units_is_asked_about(load):
    text = "name,mass,speed\ntext,stones,knots\nAnn,1.5,2\n"
    with pytest.raises(cw.InputError, match=r"line 2: .*units.*--header-line 1"):
        load(text)
    assert load(text, skip_bad=True)["mass"][:].tolist() == [1.5]
    assert load(text, header_line=1)["mass"][:] == ["stones", "1.5"]
    assert load("name,seat\nAnn,A1\nBob,12\nCy,7")["seat"][:] == ["A1", "12", "7"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"a": 1}\n{"a": {"b": 1, "b": 2}}', "duplicate key 'b'.*a.jsonl, line 2"),
        ("a.json", '[{"a": 1e999}]', "too large.*a.json"),
        ("a.jsonl", '{"value": 1}\n2', "not an object.*a.jsonl"),
        ("a.json", '{"data": [{"a": 1}, {"a": 2}]}', "one row.*a.json"),
        ("a.json", '[{"a": 1}, null]', "one row.*a.json"),
        ("a.jsonl", '{"a": 1}\n{"": 1, "unnamed": 2}', "line 2: it has both"),
    ],
)
def test_ambiguous_json_is_reported(load, caplog, name, text, cause):
    load(text, name, skip_bad=True)
    assert re.search(cause, caplog.text)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("#DIV/0!", None),
        ("#REF!", None),
        ("\uff11\uff12", 12),
        ("\u22125", -5),
        ("+5", 5),
        ("7\u200b", 7),
    ],
)
def test_a_stray_cell_reads_as_what_it_means(load, cell, value):
    assert list(load(f"a,b\n1,x\n{cell},y\n3,z")["a"]) == [1, value, 3]


@pytest.mark.parametrize("cell", ["about 2", "02", "O5", "1O", "?", "-", "10\xb2", "<0.1", '"2,5"'])
@pytest.mark.parametrize("place", [0, 2])
def test_any_other_stray_cell_stops_the_import_there(load, cell, place):
    cells = ["1.5", "2.25", "3.5"]
    cells.insert(place, cell)
    text, written = "a,b\n" + "".join(f"{one},1\n" for one in cells), cell.strip('"')
    with pytest.raises(cw.InputError, match=f"line {place + 2}: a is .*--missing.*--text a"):
        load(text)
    assert load(text, skip_bad=True)["a"][:].tolist() == [1.5, 2.25, 3.5]
    assert load(text, missing=[written])["a"][place] is None
    assert load(text, text="a")["a"][place] == written
    assert load(text, columns="b").columns == ["b"]


@pytest.mark.parametrize(
    "cells",
    ["12 007 5 6", "+4930123456 5 6", "a 1 b 2", "1 2 3 4 5 6 7 X X X", "1 2 3 4 5 6 x y z"],
)
def test_numbers_among_identifiers_or_many_words_are_text(load, cells):
    assert load("a,b\n" + "".join(f"{c},1\n" for c in cells.split()))["a"][:] == cells.split()


def test_a_year_of_two_digits_is_not_guessed(load):
    with pytest.raises(cw.InputError, match="line 2: 25-Mar-65 does not say its century"):
        load(text := "day,n\n25-Mar-65,1")
    assert [load(text, dates=how)["day"][0] for how in ("text", "dmy")] == [
        "25-Mar-65",
        "2065-03-25",
    ]


def test_quotes_in_a_file_of_tabs(load):
    for texts in ['"Hi" she said', "plain"], ['"open', "plain", "end"], ['5" nail', 'a "b"']:
        text = "n\ttext\n" + "".join(f"{n}\t{one}\n" for n, one in enumerate(texts))
        assert load(text, "a.tsv")["text"][:] == texts
    with pytest.raises(cw.InputError, match=r"line 2: .*--no-quotes"):
        load(text := 'n\ttext\n1\t"open\n2\tplain\n3\tshut"\n', "a.tsv")
    assert load(text, "a.tsv", quotes=False)["text"][:] == ['"open', "plain", 'shut"']
    assert load(text, "a.tsv", quotes=True)["text"][:] == ["open\n2\tplain\n3\tshut"]


def test_a_stray_quote_in_a_file_of_one_column(load):
    with pytest.raises(cw.InputError, match="--no-quotes"):
        load('text\n"I said\nplain\nshe said"\nlast\n', "a.tsv")


def test_json_does_not_lose_a_list_to_a_duplicate_key(load):
    with pytest.raises(cw.InputError, match="key 'rows' twice"):
        load('{"rows": [1], "rows": [2]}', "a.json")


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "x,y\n1,2", "b.csv": "x,z\n1,2"},
        {"a.csv": "x,y\n1,2", "b.csv": "x\n1"},
        {"data/a.csv": "x,y\n1,2", "meta/b.jsonl": '{"x": 1, "task": "lift"}'},
        {"a.jsonl": '{"y": 2}\n{"v": 1}', "b.jsonl": '{"x": 1}\n{"z": 1}'},
        {"train/a.csv": "x,y\n1,2", "test/b.csv": "x,z\n1,2"},
    ],
)
def test_tables_with_different_columns_are_named(tmp_path, new_path, files):
    root = lay_out(tmp_path / "in", files)
    with pytest.raises(cw.InputError, match="different columns") as raised:
        cw.ingest(root, new_path())
    assert all(name in str(raised.value) for name in files)
    assert [y for y in cw.ingest(root, new_path(), columns=["x", "y"])["y"] if y] == [2]
    with pytest.raises(cw.InputError, match=r"b\.\w+ has none of the --columns"):
        cw.ingest(root, new_path(), columns="y")


def test_a_split_without_labels_and_optional_fields_are_one_table(tmp_path, new_path):
    splits = lay_out(tmp_path / "a", {"train.csv": "y,x\n1,2", "test.csv": "x\n3"})
    assert list(cw.ingest(splits, new_path())["y"]) == [None, 1]
    lines = lay_out(
        tmp_path / "b", {"a.jsonl": '{"x": 1}\n{"x": 2, "y": 3}', "b.jsonl": '{"x": 4}'}
    )
    assert list(cw.ingest(lines, new_path())["y"]) == [None, 3, None]


@pytest.mark.parametrize(
    ("log", "reader"),
    [
        ("_delta_log/0.json", "deltalake"),
        (".hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "PyIceberg"),
    ],
)
def test_a_table_with_a_log_of_deletions_is_refused(tmp_path, new_path, log, reader):
    pq.write_table(pa.table({"n": [1]}), file := io.BytesIO())
    root = lay_out(tmp_path / "in", {"t/k=1/a.parquet": file.getvalue(), f"t/{log}": "{}"})
    for include in (), ["*.parquet"]:
        with pytest.raises(cw.InputError, match=f"t is .* table.*read it with {reader}"):
            cw.ingest(root, new_path(), include=include)


def test_a_partition_of_a_delta_table_is_refused(tmp_path, new_path):
    root = lay_out(tmp_path / "in", {"k=1/a.csv": "n\n1", "_delta_log/0.json": "{}"})
    with pytest.raises(cw.InputError, match="Delta"):
        cw.ingest(root / "k=1", new_path())


def test_years_and_even_steps_may_name_columns(load):
    for header in "n,2019,2024", "n,400,410,420":
        assert load(header + "\nx" + ",7" * header.count(",")).columns == header.split(",")


def test_lists_of_integers_are_a_ragged_tensor(load, new_path):
    rows = [
        {"ids": [5, 6, 7], "flags": [True], "mixed": [1]},
        {"ids": [], "flags": [], "mixed": [0.5]},
    ]
    text = "\n".join(map(json.dumps, rows))
    for ds in load(text, "a.jsonl"), cw.ingest(rows, new_path()), cw.ingest(iter(rows), new_path()):
        assert ds.schema == {
            "ids": cw.Tensor("int64", (None,)),
            "flags": cw.Json(),
            "mixed": cw.Json(),
        }
        assert_same(ds["ids"][:], [np.array([5, 6, 7]), np.zeros(0, np.int64)])
    as_json = cw.ingest(rows, new_path(), schema={"ids": cw.Json()})
    assert cw.ingest(as_json, new_path())["ids"][:] == [[5, 6, 7], []]


def test_tables_as_pandas_and_r_write_them(load, caplog):
    assert load(",a\n0,x\n1,y")["a"][:] == ["x", "y"]
    assert load('x\n1\n""\n3')["x"][:] == [1, None, 3]
    ds = load('"n","name","version"\n"1","Ann Lee","1.10"\n"2",NA,"1.1"\n"3","Bo Yu","2"')
    assert ds["name"][:] == ["Ann Lee", None, "Bo Yu"] and ds["version"][:].tolist() == [
        1.1,
        1.1,
        2,
    ]
    assert load('n,version\n1,"1.10"\n2,"1.1"')["version"][:] == ["1.10", "1.1"]
    assert len(load("a,b\n1,2\n,\n3,4")) == 2 and "empty cells is not a record" in caplog.text

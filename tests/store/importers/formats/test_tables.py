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
    def ingest(text, name="table.csv", **options):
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
    last = {"a": "many", "b": 0.5, "c": [1]}
    ds = load("\n".join(map(json.dumps, [*numbers, last])), "rows.jsonl")
    assert_same([ds[7], ds[-1]], [{"a": 7, "b": 7, "c": None}, last])
    ds = load("a,b\n" + "".join(f"{n},{n}\n" for n in range(100_000)) + "many,0.5")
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


def test_a_cell_that_turns_numbers_into_text_is_named(load, caplog):
    assert load("a,b\n1,x\nabout 2,y")["a"][:] == ["1", "about 2"]
    assert "'about 2': table.csv, line 3" in caplog.text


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

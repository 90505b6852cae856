import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.cli.main import main
from support import assert_same, chunk_files, encoded, flip, noise, numbered, run_script, write


@pytest.fixture
def run(capsys):
    def command(*arguments, code=0):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert caught.value.code == code, output
        return output.err if code else output.out

    return command


def test_import_info_copy_and_verify(run, tmp_path):
    for name, width in ("a/1", 3), ("b\x1b[2J/1", 5), ("b\x1b[2J/x", 4):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"in/{name}.png").write_bytes(encoded(noise(2, width)))
    assert "Found 3 images in 2 classes" in run("import", tmp_path / "in", tmp_path / "ds")
    run("copy", tmp_path / "ds", tmp_path / "copy")
    assert "intact" in run("verify", tmp_path / "copy")
    assert "a: 1, b\\x1b[2J: 2" in run("info", tmp_path / "copy")
    columns = json.loads(run("info", tmp_path / "copy", "--json"))["columns"]
    assert columns["image"]["shapes"] == [{"min": [2, 3], "max": [2, 5]}]
    flip(chunk_files(cw.open(tmp_path / "copy"), "path")[0], 1)
    assert "column 'path', rows 0 to 2" in run("verify", tmp_path / "copy", code=1)


def test_describe_prints_every_column(run, tmp_path):
    schema = {"deep": cw.Image(), "n": cw.Tensor("int16", ()), "label": cw.Label(["a", "b\x1b"])}
    pictures = noise(2, 2), noise(2, 2, dtype=np.uint16)
    rows = [{"deep": pictures[n % 2], "n": n, "label": int(n > 0)} for n in [0, 1, 1, 3, 3, 3, 3]]
    write(tmp_path / "ds", schema, rows)
    lines = [" ".join(line.split()) for line in run("describe", tmp_path / "ds").splitlines()]
    assert lines[0] == "7 rows" and "pictures of uint16 and uint8" in lines[2]
    assert lines[4:7] == [
        "n: 7 values, 0 missing",
        "mean std min 25% 50% 75% max",
        "int16 2 1.195 0 1 3 3 3 ▂▄ █",
    ]
    assert lines[-2:] == ["b\\x1b 6 " + "█" * 16, "a 1 ███"]
    sampled = run("describe", tmp_path / "ds", "--columns", "n", "--sample", 3)
    assert sampled.startswith("3 of 7 rows\n\nn: 3 values") and "label" not in sampled


def test_a_users_mistake_gets_a_message(run, tmp_path):
    numbered(ds := tmp_path / "ds", 2)
    for arguments, cause in [
        (["info", tmp_path / "no"], "no dataset"),
        (["import", tmp_path / "no", tmp_path / "out"], "does not exist"),
        (["show", ds, "--rows", "5", "-o", tmp_path / "a.png"], "out of range"),
        (["export", ds, tmp_path], "exists"),
        (["export", ds, tmp_path / "a.xls"], "format"),
    ]:
        assert cause in run(*arguments, code=1)
    assert "Usage" in run("import", "--kind", "sound", code=2)


def test_exports_hold_every_value(run, mixed, rows, tmp_path):
    for name in "files", "a.jsonl", "a.parquet":
        run("export", mixed._table.storage.name, tmp_path / name)
    listed = json.loads((tmp_path / "files/rows.jsonl").read_text().splitlines()[7])
    inline = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[7])
    packed = pq.read_table(tmp_path / "a.parquet").to_pylist()[7]
    assert listed["json"] == inline["json"] == json.loads(packed["json"]) == rows[7]["json"]
    assert listed["label"] == inline["label"] == packed["label"] == "class 7"
    assert inline["masks"] == rows[7]["masks"].tolist()
    for file in tmp_path / "files" / listed["ragged/rows"], io.BytesIO(packed["ragged/rows"]):
        assert_same(np.load(file), rows[7]["ragged/rows"])
    for file in tmp_path / "files" / listed["image"], io.BytesIO(packed["image"]):
        assert_same(np.array(Image.open(file)), rows[7]["image"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nullable_integers_above_2_to_the_53_go_out_and_in(run, tmp_path, name):
    values = [np.array(2**53 + 1), None]
    write(tmp_path / "ds", {"n": cw.Tensor("int64", (), nullable=True)}, {"n": values})
    run("export", tmp_path / "ds", tmp_path / name)
    assert_same(cw.ingest(tmp_path / name, tmp_path / "back")["n"][:], values)


def test_a_columns_name_is_never_a_path(run, tmp_path):
    write(tmp_path / "ds", {"../../x": cw.Bytes()}, {"../../x": [b"a"]})
    run("export", tmp_path / "ds", tmp_path / "deep/out")
    assert [file.parents[1].name for file in tmp_path.rglob("*.bin")] == ["out"]


def test_the_sheet_shows_masks_and_boxes_over_the_photo(run, tmp_path, mixed):
    mask = np.zeros((1, 64, 64), bool)
    mask[0, :16] = True
    schema = {"image": cw.Image(), "masks": cw.Mask(), "boxes": cw.Boxes()}
    row = {"image": np.full((64, 64), 100, np.uint8), "masks": mask, "boxes": [[8, 40, 16, 16]]}
    write(tmp_path / "ds", schema, [row])
    run("show", tmp_path / "ds", "-o", tmp_path / "sheet.png")
    photo = np.array(Image.open(tmp_path / "sheet.png"))[8:, 8:]
    assert (
        (photo[120, 120] == 100).all()
        and np.ptp(photo[20, 120]) > 30
        and np.ptp(photo[160, 60]) > 90
    )
    run("show", mixed._table.storage.name, "-o", tmp_path / "every kind.png")


def test_a_notebook_table_has_thumbnails_and_escapes_text(new_path):
    schema = {"<b>": cw.Text(), "image": cw.Image(), "y": cw.Label(["<i>"])}
    page = write(
        new_path(), schema, [{"<b>": "<script>", "image": noise(4, 4), "y": 0}]
    )._repr_html_()
    assert "data:image/png" in page and "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<b>", "<i>"))


def test_history_and_upkeep(run, tmp_path):
    with numbered(path := tmp_path / "ds", 3).writer() as writer:
        run("tag", path, "whole")
        writer.delete(0)
        writer.commit("drop one")
    assert "2 rows  drop one" in run("log", path) and "3 rows [whole]" in run("log", path)
    run("compact", path)
    assert "Would remove 2 versions" in run("gc", path, "--grace", "0", "--dry-run")
    run("restore", path, "whole")
    assert "Removed 3 versions" in run("gc", path, "--grace", "0")
    assert cw.open(path)["id"][:].tolist() == [0, 1, 2]


def test_queries_views_and_branches(run, tmp_path):
    schema = {"n": cw.Tensor("float32", ()), "label": cw.Label(["a\x1b", "b"]), "image": cw.Image()}
    rows = [{"n": n or np.nan, "label": n % 2, "image": noise(2, 3)} for n in range(30)]
    write(ds := tmp_path / "ds", schema, rows)
    assert run("query", ds, "n = 2").splitlines() == [
        "_index  n  label  image",
        "2       2  a\\x1b  width=3 height=2 channels=1",
        "1 of 30 rows",
    ]
    assert run("query", ds, "true").endswith("30 of 30 rows; 20 are shown\n")
    assert run("query", ds, "n < 5", "--save", "few") == "4 of 30 rows, saved as few\n"
    listed = run("query", ds, "label = 'b'", "--view", "few", "--json", "--columns", "n")
    assert list(map(json.loads, listed.splitlines())) == [
        {"_index": 1, "n": 1},
        {"_index": 3, "n": 3},
    ]
    assert '"n": "NaN"' in run("query", ds, "LIMIT 1", "--json")
    assert '"label": string' in run("query", ds, "lable", code=1)
    assert run("views", ds).startswith("few: View of") and "4 rows" in run(
        "info", ds, "--view", "few"
    )
    run("views", ds, "--delete", "few"), run("branch", ds, "mine")
    with cw.open(ds, branch="mine").writer() as writer:
        writer.update(3, {"label": 0})
    run("tag", ds, "fixed", "--branch", "mine")
    assert run("diff", ds, "main", "--branch", "mine") == "1 row updated in 'label': 3\n"
    assert json.loads(run("diff", ds, "fixed", "--json"))["updated_columns"] == {"label": [3]}
    assert "--force" in run("branch", ds, "mine", "--delete", code=1)
    assert "not in the history" in run("restore", ds, "fixed", code=1)
    assert "1 row updated" in run("merge", ds, "mine") and "nothing new" in run("merge", ds, "mine")
    run("branch", ds, "mine", "--delete")
    assert (run("branch", ds), run("views", ds), cw.open(ds)[3]["label"]) == ("main\n", "", 0)


def test_a_query_starts_without_pandas(tmp_path):
    write(tmp_path / "ds", {"word": cw.Text()}, {"word": ["one", "two"]})
    code = """
        import atexit, sys
        from chunkwell.cli.main import main
        atexit.register(lambda: print("pandas" in sys.modules))
        main()
    """
    output = run_script(tmp_path, code, "query", "ds", "upper(word) = 'TWO'")
    assert output.split() == ["_index", "word", "1", "two", "1", "of", "2", "rows", "False"]

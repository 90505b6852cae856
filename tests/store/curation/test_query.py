import os
import pickle
import sys

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.curation import query
from support import (
    chunk_files,
    events,
    flip,
    noise,
    numbered,
    our_threads,
    peak_below,
    run_script,
    write,
)

SCHEMA = {
    "id": cw.Tensor("int64", ()),
    "score": cw.Tensor("float32", (), nullable=True),
    "label": cw.Label(["cat", "dog", "it's"]),
    "labels": cw.Labels({3: "hat", 90: "cup"}),
    "boxes": cw.Boxes(),
    "info": cw.Json(),
    "image": cw.Image(),
    "masks": cw.Mask(),
}


def row(n):
    return {
        "id": n,
        "score": None if n % 7 == 0 else n % 5 / 4,
        "label": n % 3,
        "labels": [3, 90, 90][: n % 4],
        "boxes": np.full((n % 4, 4), n),
        "info": {"site": "ab"[n % 2], "n": n},
        "image": noise(2 + n % 3, 1 + n % 6, 3),
        "masks": np.ones((n % 4, 2, 3), bool),
    }


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write(
        tmp_path_factory.mktemp("query") / "ds", SCHEMA, map(row, range(60)), chunk_size=200
    )


def ids(view):
    return view["id"][:].tolist()


@pytest.mark.parametrize(
    ("text", "keeps"),
    [
        ("label = 'dog' AND len(labels) > 1", lambda n: n % 3 == 1 and n % 4 > 1),
        ("WHERE LABEL IN ('cat', 'it''s');", lambda n: n % 3 != 1),
        ("score IS NULL -- a remark", lambda n: n % 7 == 0),
        ("NOT score < 0.5", lambda n: n % 7 and n % 5 >= 2),
        ("'cup' IN labels", lambda n: n % 4 > 1),
        ("info.site = 'a' AND (info->>'n')::INT < 9", lambda n: n % 2 == 0 and n < 9),
        ("image.width > ds.image.height", lambda n: 1 + n % 6 > 2 + n % 3),
        ("masks.count = 3 AND len(masks) = boxes.count", lambda n: n % 4 == 3),
        ("boxes[2][3] > 50", lambda n: n % 4 > 1 and n > 50),
        ("id > (SELECT avg(id) FROM ds)", lambda n: n >= 30),
        ("EXISTS (FROM ds AS d WHERE d.id = 2 * ds.id) LIMIT 4", lambda n: n < 4),
        ("QUALIFY row_number() OVER (PARTITION BY label ORDER BY -id) = 1", lambda n: n >= 57),
        ("_row % 20 = 1", lambda n: n % 20 == 1),
        ("id IN (9, 3, 50, 7, 30, 1, 12) LIMIT 3", lambda n: n in (1, 3, 7)),
        ("COLUMNS('^id') = 4", lambda n: n == 4),
        ("/* first */ -- few\n ORDER BY _index LIMIT 2", lambda n: n < 2),
        ("label.upper() = 'DOG' AND ds::VARCHAR LIKE '%hat%'", lambda n: n % 3 == 1 and n % 4),
        ("false", lambda n: False),
    ],
)
def test_a_query_gives_the_rows_that_python_picks(ds, text, keeps):
    view, expected = ds.query(text), list(filter(keeps, range(60)))
    assert ids(view) == view.indices.tolist() == expected and view.columns == list(SCHEMA)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("j.c > 0", [0, 1, 2]),
        ("j.c > 0.5 OR j.c = 0", [1, 2]),
        ("j['c'] < 0.5 AND (j->'c') > 0", [0]),
        ("j.n - 10 < 0", [0]),
        ("ORDER BY j.n DESC", [2, 1, 0, 3]),
        (f"j.n = {2**62 + 1}", [2]),
        (f"j.n = {2**62}", []),
        ("j.n = (SELECT max(d.j.n) FROM ds d)", [2]),
        ("j.s LIKE 'n%' OR j.s = 'south'", [0, 1]),
        ("len(j.tags) = 2 AND 'b' IN j.tags AND j.tags[0] = 'a'", [1]),
        ("j.inner.ok AND (j.inner->>'ok') = 'true'", [2]),
        ("j.mixed IS NOT NULL AND TRY_CAST(j.mixed AS DOUBLE) > 1", [0]),
        ("j.n IS NULL AND json_type(j) = 'OBJECT'", [3]),
        ("j.none % 2 = 1 OR j.none = 'x' OR j.none LIKE 'n%'", []),
        ("j.none IS NULL ORDER BY j.none", [0, 1, 2, 3]),
    ],
)
def test_json_fields_compare_as_what_they_hold(new_path, text, expected):
    rows = [
        {"c": 0.4, "n": 9, "s": "north", "tags": [], "mixed": 1.5},
        {"c": 0.54, "n": 10, "s": "south", "tags": ["a", "b"], "mixed": "x"},
        {"c": 100, "n": 2**62 + 1, "inner": {"ok": True}},
        {"n": None, "none": None},
    ]
    ds = write(new_path(), {"j": cw.Json()}, {"j": rows})
    assert ds.query(text).indices.tolist() == expected
    with pytest.raises(cw.UsageError, match="several types"):
        ds.query("j.mixed > 1")


def test_ties_go_by_row(ds):
    by_score = sorted((n for n in range(60) if n % 7), key=lambda n: -(n % 5))
    assert ids(ds.query("ORDER BY score DESC LIMIT 15 OFFSET 2")) == by_score[2:17]


def test_views_old_versions_and_windows_can_be_queried(new_path):
    ds = numbered(path := new_path(), 10)
    with ds.writer() as writer:
        writer.delete([0, 4])
    view = ds.select([7, 5, 3, 1]).query("id > 2 AND _row > 0")
    assert (ids(view), view.indices.tolist()) == ([7, 5], [5, 3])
    assert ids(pickle.loads(pickle.dumps(view))) == [7, 5]
    assert ids(cw.concat([cw.open(path, 1), ds]).query("id % 4 = 0")) == [0, 4, 8, 8]
    assert len(numbered(new_path(), 0).query("id > 0")) == 0
    windows = write(new_path(), {"e": cw.Events((34, 34, 2))}, [{"e": events(900)}]).windows(
        "e", "20ms"
    )
    busy = [n for n, window in enumerate(windows) if len(window["e"]) > 60 and n > 1]
    found = windows.query("e.count > 60 AND _row > 1")
    assert busy and found["window_start"][:].tolist() == windows["window_start"][busy].tolist()


def test_any_name_can_be_queried(new_path):
    names = [
        "a b",
        'q"uote',
        "it's",
        "select",
        "order",
        "a.b",
        "文字",
        "x",
        "X",
        "ds",
        "_row",
        "count",
    ]
    schema = dict.fromkeys([*names, "nul\0"], cw.Tensor("int8", ()))
    ds = write(new_path(), schema, {n: np.arange(14) == at for at, n in enumerate(schema)})
    for at, name in enumerate(names):
        quoted = name.replace('"', '""')
        assert ds.query(f'"{quoted}" = 1').indices.tolist() == [at]
    assert ds.query("x = 1 OR X = 1 OR ds.count = 1 ORDER BY X DESC").indices.tolist() == [8, 7, 11]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lable = 'dog'", "lable"),
        ("label = = 3", "syntax error"),
        ("image > 3", "STRUCT"),
        ("image.depth > 3", "depth"),
        ("", "what follows WHERE"),
        ("SELECT * FROM ds", "what follows WHERE"),
        ("true; SELECT 1", "one condition"),
        ("true; COPY ds TO 'out.csv'", "one condition"),
        ("true; INSTALL httpfs", "one condition"),
        ("true UNION SELECT 999", "one condition"),
        ("ORDER BY unnest(labels)", "one value"),
        ("true GROUP BY ALL", "not groups"),
        ("id IN (FROM read_csv('in.csv'))", "disabled"),
        ("id IN (FROM 'in.csv')", "disabled"),
        ("id IN (SELECT 1 FROM view)", "view"),
        ("id = $1", "param"),
        ("id = 1\0 OR true", "NUL"),
        ("abs(" * 5000 + "1" + ")" * 5000, "deep|depth|syntax|memory"),
    ],
    ids=lambda text: text[:30].replace("\0", ""),
)
def test_a_mistake_gives_the_cause_and_the_columns(ds, tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("n\n1\n")
    with pytest.raises(cw.UsageError, match=f"(?s)failed: .*({cause}).*The columns") as caught:
        ds.query(text)
    assert all(f'"{name}": ' in str(caught.value) for name in SCHEMA)
    assert os.listdir() == ["in.csv"]


def test_only_named_columns_are_read_and_damage_keeps_its_type(new_path):
    ds = write(path := new_path(), SCHEMA, map(row, range(9)))
    chunk_files(ds, "info")[0].unlink()
    flip(chunk_files(ds, "image")[0], 5)
    assert ids(cw.open(path).query("image.width = 6 AND label = 'it''s'")) == [5]
    with pytest.raises(cw.CorruptionError, match="column 'info'"):
        cw.open(path).query("info IS NULL")


def test_from_a_bucket_a_photo_costs_only_its_footer(bucket):
    rows = [{"id": n, "image": noise(200, 200 + n, 3)} for n in range(30)]
    ds = bucket.write({name: SCHEMA[name] for name in rows[0]}, rows, chunk_size="1MB")
    with bucket.requests() as made:
        assert ds.query("image.width > 227").indices.tolist() == [28, 29]
    assert sum(request.size for request in made) < 10_000


def test_memory_is_bounded_by_a_batch(new_path):
    ds = write(new_path(), {"text": cw.Text()}, ({"text": f"{n:100000}"} for n in range(2000)))
    with peak_below(80 << 20):
        assert ds.query("trim(text) = '1999'").indices.tolist() == [1999]


def test_a_query_that_stops_early_leaves_no_thread(new_path):
    before = our_threads()
    assert ids(numbered(new_path(), 700_000).query("id > 3 LIMIT 2")) == [4, 5]
    assert set(our_threads()) <= set(before)


def test_a_query_past_its_memory_runs_again_with_more(ds, monkeypatch, caplog):
    monkeypatch.setattr(query, "_databases", {})
    monkeypatch.setattr(query, "_MEMORY", "8MiB")
    assert ids(ds.query("id = (SELECT list(range) FROM range(3000000))[8]")) == [7]
    assert "runs again" in caplog.text


def test_ctrl_c_and_a_fork_are_survived(tmp_path):
    numbered(tmp_path / "ds", 100_000)
    code = """
        import os, signal, threading, chunkwell as cw
        ds = cw.open("ds")
        ds.query("id = 1")
        if not (child := os.fork()):
            os._exit(len(ds.query("id < 7")))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            ds.query("id = (SELECT max(hash(a.id, b.id)) FROM ds a, ds b)")
        except KeyboardInterrupt:
            print(len(ds.query("id < 3")))
    """
    assert run_script(tmp_path, code, timeout=60).split() == ["7", "3"]


def test_a_missing_extra_gives_the_command(ds, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r'pip install "chunkwell\[query\]"'):
        ds.query("true")

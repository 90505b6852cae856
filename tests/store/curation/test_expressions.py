"""Queries mean what they do in Python and NumPy, or are refused."""

import operator

import duckdb
import numpy as np
import pytest

import chunkwell as cw
from chunkwell.curation.statement import Statement
from support import write


def documents(path, values):
    return write(path, {"j": cw.Json()}, {"j": values})


def rows(ds, text):
    return ds.query(text).indices.tolist()


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    values = [
        {
            "objects": [{"score": 0.3, "area": 9, "tags": ["a"]}, {"score": 0.2, "area": 1200}],
            "p": 0.4,
            "gps": {"lat": 1},
            "age": 3,
            "name": "Straße",
            "pair": ["x", 5],
            "by": {"cat": 0.4, "dog": 7},
            "Key": 1,
            "key": 2,
            'a/b~"c"': -7,
            "day": "2020-03-01",
        },
        {"objects": [{"score": 0.6, "area": 50}], "p": 3, "gps": None, "age": None, "name": ""},
        {"objects": [], "p": -2.5, "age": "?", "name": "5", "by": {"cat": 10}, "pair": ["y", 40]},
        None,
    ]
    schema = {"j": cw.Json(), "pet": cw.Label(["cat", "dog"]), "text": cw.Text()}
    columns = {"j": values, "pet": ["cat", "dog", "cat", "cat"], "text": ['{"p": 0.4}'] * 4}
    return write(tmp_path_factory.mktemp("scenes") / "ds", schema, columns)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("len([o FOR o IN j.objects IF o.score > 0]) > 0", [0, 1]),
        ("list_max([o.area FOR o IN j.objects]) > 100", [0]),
        ("list_sum([1 FOR o IN j.objects IF o.area > 60]) = 0", [1, 2]),
        ("list_bool_and([o.score > 0.25 FOR o IN j.objects])", [1, 2]),
        ("len(list_filter(j.objects, lambda j, i: j.area > 10 AND i = 2))", [0]),
        ("len([o FOR o IN j.objects IF o.tags[0] = 'a']) = 1", [0]),
        ("list_reduce([o.area FOR o IN j.objects] || [0], lambda a, b: a + b) = 1209", [0]),
        ("EXISTS (SELECT 1 FROM unnest(j.objects) t(o) WHERE o.score > 0)", [0, 1]),
        ("EXISTS (FROM unnest(j.objects) o WHERE o.score > 0.5)", [1]),
        ("(SELECT max(o.area) FROM (SELECT unnest(j.objects) AS o)) > 100", [0]),
        ("_row IN (SELECT _row FROM (SELECT _row, j AS m FROM ds) WHERE m.p > 0)", [0, 1]),
        ("_row IN (WITH w(n, m) AS (SELECT _row, j FROM ds) SELECT n FROM w WHERE w.m.p < 0)", [2]),
        ("_row IN (SELECT _row FROM (FROM ds) d WHERE d.j.gps IS NOT NULL)", [0]),
        ("j.p IN (SELECT j.p FROM ds WHERE _row = 0 UNION SELECT 3)", [0, 1]),
        ("j.p >= ALL (SELECT p FROM (SELECT j.p FROM ds) WHERE p IS NOT NULL)", [1]),
        ("_row = (SELECT _row FROM (SELECT _row, -j.p AS j FROM ds ORDER BY j LIMIT 1))", [1]),
        ("QUALIFY rank() OVER (ORDER BY j.by.cat) = 2", [2]),
        ("list_max(j->'$.objects[*].area') = 1200 AND (j->'$.gps.lat') = 1", [0]),
        ("(j->'/pair/1') > 9", [2]),
        ("j.objects[-1].area = 50 OR j.pair[1] > 9 AND j.pair[0] = 'y'", [1, 2]),
        ("j.objects[_row].area = 9", [0]),
        ("j.objects.count = 1", [1]),
        ("j.by[pet] > 0 AND (j.by->pet) < 1", [0]),
        ("'dog' IN j.by AND len(j.by) = 2", [0]),
        ("j.Key = 1 AND j.key = 2", [0]),
        ("""j['a/b~"c"'] % 3 = 2 AND j['a/b~"c"'] // 2 = -4""", [0]),
        ("round(j.p) = -2 AND j.p::INT = -2 AND (j.p * 0.7)::INT = -1", [2]),
        ("j.name.upper() = 'STRASSE' AND j.name[-2:] = 'ße'", [0]),
        ("j.name", [0, 2]),
        ("(j->>'p') > 0 AND (j->>'p') != 0 AND j LIKE '%lat%' AND j.p::LONG = 0", [0]),
        ("(j.name, j.p) IN (SELECT j.name, max(j.p) FROM ds GROUP BY j.name)", [0, 1, 2]),
        ("j.p > (SELECT approx_quantile(j.p, 0.5) FROM ds)", [1]),
        ("_row IN (SELECT a._row FROM ds a JOIN ds b ON a.j.p = b._row AND b.j IS NULL)", [1]),
        ("'' IN j.name AND '' NOT IN j.objects[0].tags", [0]),
        ("NOT j.objects", [2]),
        ("j.day::DATE > '2020-01-01'", [0]),
        ("j.gps IS NULL", [1, 2, 3]),
        ("j.age IS NULL", [1, 3]),
        ("j IS NULL", [3]),
        ("j.objects[9] IS NULL AND j.objects IS NOT NULL", [0, 1, 2]),
        ("(SELECT count(j.gps) FROM ds) = _row", [1]),
        ("j.age::VARCHAR IN ('?', '3') AND TRY_CAST(j.age AS INT) IS NULL", [2]),
        ("json_exists(j, '$.never') OR (text->'p')::DOUBLE > 0 AND j::VARCHAR LIKE '%lat%'", [0]),
    ],
)
def test_json_means_what_it_does_in_python(scenes, text, expected):
    assert rows(scenes, text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("j.name = 5", "mixed with another type"),
        ("j.p = '3'", "mixed with another type"),
        ("j.p IN ('3', '4')", "mixed with another type"),
        ("j.p = ANY (SELECT '3')", "mixed with another type|Cannot compare"),
        ("'9' IN [o.area FOR o IN j.objects]", "mixed with another type"),
        ("coalesce(j.p, '3') = 3", "mixed with another type"),
        ("j.age > 1", "j.age holds values of several types, numbers and text"),
        ("5 IN j.pair", "several types"),
        ("j.gps = j.by", "j.gps holds objects"),
        ("ORDER BY j.objects", r"j.objects\[...\] holds objects"),
        ("len([c FOR c IN j.name])", "holds text, where a list is needed"),
        ("j.name[0] = 'S'", "cannot be indexed"),
        ("[o.area FOR o IN j.objects][1] = 9", "list_extract"),
        ("j.p ^ 2 > 1", "xor"),
        ("log(j.p) > 1", "log10"),
        ("-j.p ** 2 = -9", "pow"),
        ("j->>'/gps/latt' = '1'", "the nearest is 'lat'"),
        ("json_array_length(j, 'objcets') = 1", "the nearest is 'objects'"),
        ("json_value(j, 'p') > 0", "cast it"),
        ("(text->'p') > 0", "cast it"),
        ("EXISTS (FROM json_each(j.by) WHERE value > 0)", "cast it"),
        ("COLUMNS('^j') = '1'", "no JSON column"),
        ("j.nmae = 'x'", "no row has a field 'nmae' in j; the nearest is 'name'"),
        ("j.P IS NULL", "no row has a field 'P' in j; the nearest is 'p'"),
        ("j.gsp.lat > 0", "field 'gsp' in j; the nearest is 'gps'"),
        ("j.gps->>'lta' = '1'", "field 'lta' in j.gps; the nearest is 'lat'"),
        ("len([o FOR o IN j.objects IF o.scroe > 0])", "the nearest is 'score'"),
        ("j.objetcs[0].area > 0", "the nearest is 'objects'"),
        ("j.p" + " % 7" * 40, "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_what_has_no_such_meaning_is_refused(scenes, text, cause):
    with pytest.raises(cw.UsageError, match=f"(?s)failed: .*({cause})"):
        scenes.query(text)


def test_a_field_must_be_in_the_dataset_but_need_not_be_in_a_view(new_path):
    ds = documents(new_path(), [{"a": 1}, {"b": 1}, {"gone": 1}])
    with ds.writer() as writer:
        writer.delete(2)
    for view in ds.select([1]), cw.concat([documents(new_path(), [{}]), ds.select([1])]):
        assert len(view.query("j.a > 0")) == 0 and len(view.query("j.a IS NULL")) == len(view)
        with pytest.raises(cw.UsageError, match="no row has a field 'gone'"):
            view.query("j.gone = 1")
    assert rows(documents(new_path(), []), "j.a > 0") == []


def test_large_integers_are_exact_or_refused(new_path):
    big = 2**62 + 1
    ds = documents(
        new_path(), [{"n": big, "f": 2.0**62, "both": big, "huge": 10**30}, {"both": 0.5}]
    )
    assert (rows(ds, f"j.n = {big} AND j.n > 0.5"), rows(ds, f"j.n = {big - 1}")) == ([0], [])
    assert rows(ds, f"j.huge::HUGEINT = {10**30}") == [0]
    for text in "j.n = j.f", f"j.f < {big}", "j.both > 0", "j.huge > 0":
        with pytest.raises(cw.UsageError, match="exactly"):
            ds.query(text)


SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SIGNS |= {"=": operator.eq, "!=": operator.ne}


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "json"])
def test_nan_compares_as_in_numpy(new_path, kind):
    x, y = (grid.ravel() for grid in np.meshgrid(*[[np.nan, 0.5, 1, -np.inf, np.inf]] * 2))
    scalar = cw.Json() if kind == "json" else cw.Tensor(kind, ())
    schema = {"x": scalar, "y": scalar, "v": cw.Json() if kind == "json" else cw.Tensor(kind, (1,))}
    ds = write(new_path(), schema, {"x": x.tolist(), "y": y.tolist(), "v": x[:, None].tolist()})
    cases = {"isnan(x)": np.isnan(x), "x BETWEEN 0 AND y": (x >= 0) & (x <= y)}
    for sign, compare in SIGNS.items():
        cases[f"x {sign} y"], cases[f"0.5 {sign} x"] = compare(x, y), compare(0.5, x)
        cases[f"'é' != '' AND NOT /* not */ (x {sign} 0.5)"] = ~compare(x, 0.5)
    with np.errstate(invalid="ignore"):
        cases |= {"NOT NOT x > 0.5": x > 0.5, "x - y > 0": x - y > 0}
    cases |= {"len([e FOR e IN v IF e > 0.5])": x > 0.5, "x = (SELECT max(x) FROM ds)": x == np.inf}
    cases |= {"x > ALL (SELECT 0.5)": x > 0.5, "x > ANY (SELECT 0.5)": x > 0.5}
    for text, expected in cases.items():
        assert rows(ds, text) == np.flatnonzero(expected).tolist(), text
    for key in "2", "z", "x":
        top = (
            f"_row IN (SELECT _row FROM (SELECT _row, x AS z FROM ds ORDER BY {key} DESC LIMIT 5))"
        )
        assert rows(ds, top) == np.flatnonzero(x == np.inf).tolist()
    for text in (
        "x IN (SELECT y FROM ds)",
        "_row IN (SELECT a._row FROM ds a JOIN ds b ON a.x = b.y)",
    ):
        assert rows(ds, text) == np.flatnonzero(~np.isnan(x)).tolist()
    assert rows(ds, "ORDER BY x DESC") == np.argsort(-x, kind="stable").tolist()
    assert rows(ds, "QUALIFY row_number() OVER (ORDER BY x DESC, _row) = 1") == [4]


@pytest.mark.parametrize("kind", ["float32", "float64", "json"])
def test_a_float_that_is_written_in_full_finds_its_row(new_path, kind):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=24) * 10.0 ** rng.choice([-9, -3, 0, 0, 0, 4, 20], 24)).astype(
        kind.replace("json", "float64")
    )
    column = cw.Json() if kind == "json" else cw.Tensor(kind, ())
    schema = {"x": column, "v": cw.Json() if kind == "json" else cw.Tensor(kind, (1,))}
    ds = write(new_path(), schema, {"x": values.tolist(), "v": values[:, None].tolist()})
    for spell in str, lambda value: repr(float(value)), "{:.17e}".format, "{:.28f}".format:
        texts = list(map(spell, values))
        tests = "x = {0} AND x >= {0} AND {0} IN v AND v = [{0}] AND list_has_any(v, [{0}])"
        each = " OR ".join(f"_row = {n} AND {tests.format(t)}" for n, t in enumerate(texts))
        listed, table = ", ".join(texts), "), (".join(texts)
        for text in each, f"x IN ({listed})", f"x IN [{listed}]", f"x IN (VALUES ({table}))":
            assert rows(ds, text) == list(range(24)), text


@pytest.mark.parametrize(
    "text",
    [
        "pet = 'dgo'",
        "'Dog' != ds.pet",
        "pet IN ('cat', 'dgo')",
        "pet NOT IN ['dgo']",
        "pet = ANY (['dgo'])",
        "CASE pet WHEN 'dgo' THEN 1 END",
        "'dgo' IN pets",
        "coalesce(pet, 'none') IN ('dgo', 'none')",
        "pet IN (VALUES ('dgo'))",
        "QUALIFY lead(pet) OVER (ORDER BY _row) = 'dgo'",
        "pets[1] = 'dgo'",
        "pets.list_has_any(['dgo'])",
        "len([p FOR p IN pets IF p = 'dgo'])",
        "EXISTS (FROM (SELECT pet AS kind FROM ds) WHERE kind = 'dgo')",
    ],
)
def test_a_class_that_does_not_exist_is_an_error_that_offers_the_nearest(new_path, text):
    schema = {"pet": cw.Label(["cat", "dog"]), "pets": cw.Labels({3: "cat", 9: "dog"})}
    ds = write(new_path(), schema, {"pet": ["cat", "dog"], "pets": [["cat"], ["dog"]]})
    with pytest.raises(cw.UsageError, match=r"has no class '\w+'; the nearest is 'dog'"):
        ds.query(text)
    assert rows(ds, text.replace("dgo", "dog").replace("Dog", "dog"))
    assert rows(
        ds, "pet LIKE 'd%' AND 'do' IN pet AND len([pet FOR pet IN ['x'] IF pet = 'x'])"
    ) == [1]


@pytest.mark.parametrize("commit_every", [None, 1])
def test_a_deleted_row_decides_no_type(new_path, commit_every):
    ds = cw.create(new_path(), {"x": cw.Tensor("float32"), "j": cw.Json()})
    with ds.writer(commit_every) as writer:
        writer.extend({"x": [0.25, [[1, 2]], 0.75], "j": [1, "one", 2]})
    with ds.writer() as writer:
        writer.delete(1)
    assert rows(ds, "x > 0.5 AND j > 1") == [1]
    assert ds.to_arrow()["x"].to_pylist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(j->>'flag') AND j.flag::VARCHAR", [0, 2]),
        ("string_split(j->>'flag', 'r')[1] = 't'", [0, 2]),
        ("j.flag IN (WITH t AS (SELECT j.flag FROM ds WHERE n = 1) SELECT * FROM t)", [1]),
        ("n = (SELECT n.max() FILTER (WHERE n < 2) FROM ds)", [1]),
        ("n IN (SELECT n FROM ds JOIN (VALUES ('a')) t(pet) USING (pet) WHERE pet = 'a')", [0, 2]),
        ("n IN (SELECT n FROM (SELECT n, random() AS z FROM ds ORDER BY z LIMIT 3))", [0, 1, 2]),
        ("greatest(*COLUMNS(['n'])) > 1", [2]),
        ("n IN (SELECT n FROM (SELECT * EXCLUDE (j) REPLACE (n + 2 AS n) FROM ds))", [2]),
        ("'0' IN (pet, n::VARCHAR)", [0]),
    ],
)
def test_the_rest_of_sql_keeps_its_meaning(new_path, text, expected):
    schema = {"n": cw.Tensor("int64", ()), "pet": cw.Label(["a", "b"]), "j": cw.Json()}
    flags = [{"flag": flag} for flag in (True, False, True)]
    ds = write(new_path(), schema, {"n": range(3), "pet": [0, 1, 0], "j": flags})
    assert rows(ds, text) == expected


@pytest.mark.parametrize("condition", ["a.x = b.x", "a.j.k = b.x AND b.x >= 0", "a.j.k = b.j.k"])
def test_a_join_is_not_tried_on_every_pair_of_rows(new_path, monkeypatch, condition):
    def explaining(statement, survey, sql=Statement.sql):
        text = sql(statement, survey)
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            columns = ", ".join(
                f'{types.get(name, "range")} AS "{name}"' for name in statement.columns
            )
            database.execute(f"CREATE TABLE ds AS SELECT {columns} FROM range(1000)")
            plans.append(str(database.execute(f"EXPLAIN {text}").fetchall()))
        return text

    plans, types = [], {"x": "range::DOUBLE", "j": "to_json({'k': range})"}
    schema = {"x": cw.Tensor("float64", ()), "j": cw.Json()}
    ds = write(new_path(), schema, {"x": [0, 1], "j": [{"k": 1}, {"k": 0}]})
    monkeypatch.setattr(Statement, "sql", explaining)
    for join in f"LEFT JOIN ds b ON {condition}", f"JOIN ds b ON true WHERE {condition}":
        assert rows(ds, f"_row < (SELECT count(b.x) FROM ds a {join})") == [0, 1]
    assert not [plan for plan in plans if plan.upper().replace(" ", "_").count("HASH_JOIN") < 1]

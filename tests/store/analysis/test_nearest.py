import pickle

import ml_dtypes
import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import assert_nearest, distances, stored
from chunkwell.analysis import nearest
from support import chunk_files, flip, our_threads

METRICS = pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(nearest, "_BLOCK_BYTES", 4000)
    monkeypatch.setattr(nearest, "_NUMBERS_AT_ONCE", 300)


@pytest.fixture
def ds(new_path):
    points = [[1, 0], [0, 1], [3, 4], [0, 2], [-1, 0]]
    return stored(new_path(), x=(cw.Tensor("float32", (2,)), points), n=(cw.Text(), [*"abcde"]))


def check(view, vectors, query, k, metric):
    found = view.nearest("x", query, k, metric)
    places = {index: row for row, index in enumerate(view.indices.tolist())}
    rows = [places[index] for index in found.indices.tolist()]
    assert_nearest(rows, found["distance"][:].tolist(), distances(vectors, query, metric), k)
    return rows


@METRICS
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int64"])
def test_it_finds_what_float64_does(new_path, dtype, metric):
    vectors = (RNG.standard_normal((500, 16)) * 30).clip(-128, 127)
    vectors = vectors.astype(getattr(ml_dtypes, dtype, dtype))
    ds = stored(new_path(), x=(cw.Tensor(dtype, (16,)), vectors))
    for k in 1, 10, 100, 999:
        check(ds, vectors, vectors[k % 500] if k % 2 else RNG.standard_normal(16), k, metric)
    check(ds.select(slice(None, None, -3)), vectors[::-3], vectors[0], 10, metric)


@METRICS
@pytest.mark.parametrize(
    ("dtype", "offset", "scale"),
    [
        ("float32", 1000, 1e-3),
        ("float32", 0, 1e30),
        ("float32", 0, 1e-30),
        ("float16", 0, 1e-6),
        ("float16", 40_000, 100),
        ("float64", 1, 1e-5),
        ("float64", 0, 1e100),
    ],
)
def test_rounding_in_float32_decides_nothing(new_path, dtype, offset, scale, metric):
    vectors = (offset + scale * RNG.standard_normal((400, 8))).astype(dtype)
    check(stored(new_path(), x=(cw.Tensor(dtype, (8,)), vectors)), vectors, vectors[77], 5, metric)


@METRICS
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_with_no_usable_vector_are_left_out(new_path, dtype, metric):
    bad = [None, [], [0, 0], [np.nan, 1], [np.inf, np.inf], [-np.inf, 1], [-0.0, 0]]
    vectors = [*(bad * 50)[:300], [-9, -9], [-7, -9], *bad]
    ds = stored(new_path(), x=(cw.Tensor(dtype, nullable=True), vectors))
    assert check(ds, vectors, [1, 1], 1, metric) == [301]
    assert check(ds, vectors, [1, 1], 9, metric) == [301, 300]
    for none in ds.select(slice(1)), ds.select(slice(6)), ds.select([]):
        assert none.nearest("x", [1, 1], metric=metric)[:]["distance"].tolist() == []


@METRICS
def test_equal_vectors_keep_their_order(new_path, metric):
    vectors = np.tile(RNG.standard_normal((3, 33), np.float32), (200, 1))
    ds = stored(new_path(), x=(cw.Tensor("float32", (33,)), vectors))
    found = ds.nearest("x", vectors[1:2], 150, metric)
    assert found.indices.tolist() == list(range(1, 450, 3))
    assert metric == "dot" or not found["distance"][:].any()


def test_different_vectors_at_one_distance_keep_their_order(new_path):
    grid = np.indices((8, 8, 8)).reshape(3, -1).T[1:]
    found = stored(new_path(), x=(cw.Tensor("int8", (3,)), grid)).nearest("x", [0, 0, 0], 999, "l2")
    assert found.indices.tolist() == (grid**2).sum(1).argsort(kind="stable").tolist()


def test_the_view_is_like_any_other(ds, new_path):
    found = ds.nearest("x", [0, 1], 3, "l2")
    found.save("near")
    with (copy := cw.create(new_path(), found.schema)).writer() as writer:
        writer.extend(found)
    for one in found, pickle.loads(pickle.dumps(found)), ds.view("near"), copy:
        assert one.columns == ["x", "n", "distance"] and one["n"][:] == ["b", "d", "a"]
        assert [row["distance"] for row in one] == [one[n]["distance"] for n in range(3)]
        assert next(iter(one.stream(2)))["distance"].tolist() == [0, 1]
    assert cw.concat([found, copy]).select([4, 0])["distance"][:].tolist() == [1, 0]
    again = found.nearest("x", [1, 0], 2, "dot")
    assert (again["n"][:], again["distance"][:].tolist()) == (["a", "b"], [-1, 0])
    with ds.writer() as writer:
        writer.delete(found)
    assert ds["n"][:] == ["c", "e"]


def test_a_stream_follows_it(ds):
    stream = ds.nearest("x", [-1, 0], 2).stream(2, follow=True)
    with ds.writer() as writer:
        writer.append({"x": [-5, 1], "n": "f"})
    assert [batch["n"] for batch in stream] == [["e", "f"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", [1, 2, 3]), "has 3 numbers, but those of column 'x' have 2"),
        (("x", [[1, 2], [3, 4]]), r"one vector at a time, found shape \(2, 2\)"),
        (("x", "cats"), "vector of real numbers"),
        (("x", None), "vector of real numbers"),
        (("x", [np.nan, 1]), "has NaN"),
        (("x", [0, 0]), "is zero"),
        (("x", [1, 1], 0), "k is a whole number"),
        (("x", [1, 1], 1, "L1"), "metric is one of"),
        (("n", np.ones((2, 2))), r"column 'n' is Text\(\)"),
    ],
)
def test_bad_arguments(ds, arguments, message):
    with pytest.raises(cw.UsageError, match=message):
        ds.nearest(*arguments)


def test_bad_columns(ds, new_path):
    assert ds.nearest("x", [0, 0], 1, "l2")["n"][:] == ["a"]
    with pytest.raises(KeyError, match="no column 'x'"):
        ds.select(columns="n").nearest("x", [1, 1])
    ds.rename_column("n", "distance")
    with pytest.raises(cw.UsageError, match="adds the column 'distance'"):
        ds.nearest("x", [1, 1])
    assert ds.select(columns="x").nearest("x", [0, 1], 1)[0]["distance"] == 0
    uneven = stored(new_path(), x=(cw.Tensor("int8"), [[1, 2]] * 300 + [[1, 2, 3]]))
    with pytest.raises(cw.UsageError, match=r"row 300 has shape \(3,\), not a vector of 2"):
        uneven.nearest("x", [1, 1])
    with pytest.raises(cw.UsageError, match=r"row 0 has shape \(1, 2\), which is not a vector"):
        stored(new_path(), x=(cw.Tensor("int8"), [[[1, 2]]])).nearest("x", [1, 1])


def test_damage_is_raised_and_leaves_no_thread(new_path):
    ds = stored(path := new_path(), x=(cw.Tensor("float32", (8,)), RNG.random((900, 8))))
    flip(chunk_files(ds, "x")[3], 100)
    with pytest.raises(cw.CorruptionError):
        cw.open(path).nearest("x", np.ones(8))
    assert not our_threads()

import pickle
from collections import Counter

import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import stored
from support import numbered

CLASSES = np.random.default_rng(0).permutation([0] * 150 + [1] * 40 + [2] * 10).tolist()
SCENES = np.random.default_rng(1).integers(0, 60, 200).tolist()
NAMES = [str(number) for number in range(60)]
KINDS = pytest.mark.parametrize(
    ("kind", "value"),
    [
        (cw.Label(NAMES), int),
        (cw.Labels(NAMES), lambda key: [key, key]),
        (cw.Tensor("int64", ()), lambda key: 2**62 + key),
        (cw.Tensor("float16"), float),
        (cw.Text(), str),
    ],
)


def rows_of(parts, count):
    rows = [part.indices.tolist() for part in parts]
    assert sorted(row for own in rows for row in own) == list(range(count))
    assert all(own == sorted(own) for own in rows)
    return rows


def keys_of(parts, keys):
    return [Counter(keys[row] for row in own) for own in rows_of(parts, len(keys))]


@KINDS
def test_stratified(new_path, kind, value):
    ds = stored(new_path(), x=(kind, list(map(value, CLASSES))))
    parts = ds.split(0.7, 0, 0.2, 0.1, stratify="x")
    assert keys_of(parts, CLASSES) == [
        {0: 105, 1: 28, 2: 7},
        {},
        {0: 30, 1: 8, 2: 2},
        {0: 15, 1: 4, 2: 1},
    ]
    assert rows_of(parts, 200) == rows_of(ds.split(140, 0, 40, 20, stratify="x"), 200)
    assert rows_of(parts, 200) != rows_of(ds.split(0.7, 0, 0.2, 0.1, stratify="x", seed=1), 200)


@KINDS
def test_grouped_and_both(new_path, kind, value):
    ds = stored(new_path(), x=(kind, list(map(value, SCENES))), y=(cw.Label(NAMES), CLASSES))
    for options in {}, {"stratify": "y"}:
        train, test = keys_of(parts := ds.split(0.8, 0.2, groups="x", **options), SCENES)
        assert not train.keys() & test.keys() and list(map(len, parts)) == [160, 40]
    assert keys_of(parts, CLASSES)[1] == {0: 30, 1: 8, 2: 2}


def test_a_seed_gives_the_same_split_everywhere(new_path):
    ds = stored(new_path(), x=(cw.Label(NAMES), SCENES), y=(cw.Label(NAMES), CLASSES))
    ways = {"stratify": "y"}, {"groups": "x"}, {"stratify": "y", "groups": "x"}
    found = [ds.split(0.97, 0.03, seed=3, **options)[1].indices.tolist() for options in ways]
    assert found == [
        [8, 50, 110, 126, 135, 182],
        [0, 110, 119, 132, 143, 183],
        [17, 23, 53, 98, 161, 183],
    ]


def test_none_is_a_class_and_no_group(new_path):
    values = [None, np.nan, 0.0, -0.0] * 10
    ds = stored(new_path(), x=(cw.Tensor("float32", (), nullable=True), values))
    assert keys_of(ds.split(0.8, 0.2, stratify="x"), [0, 0, 1, 1] * 10)[1] == {0: 4, 1: 4}
    assert keys_of(ds.split(0.8, 0.2, groups="x"), [0, 0, 1, 1] * 10)[1] == {0: 8}


def test_measures_are_stratified_by_range(new_path):
    scores = np.random.default_rng(0).permutation(320)
    ds = stored(new_path(), x=(cw.Tensor("float32", ()), scores / 7))
    tests = [ds.split(0.8, 0.2, stratify="x", seed=seed) for seed in (0, 1)]
    assert keys_of(tests[0], scores // 10)[1] == dict.fromkeys(range(32), 2)
    assert rows_of(tests[0], 320) != rows_of(tests[1], 320)


def test_links_are_chained(new_path):
    people = [[0], [0, 1], [1], [], [2], [], [], [3]]
    ds = stored(new_path(), x=(cw.Labels(NAMES), people))
    assert rows_of(ds.split(5, 3, groups=["x", [2, 3], np.array([3, 7]), []]), 8)[0] == [
        0,
        1,
        2,
        3,
        7,
    ]


def test_duplicates_are_found_again_in_another_view_or_version(new_path):
    ds = stored(new_path(), x=(cw.Label(NAMES), SCENES))
    groups = ds.duplicates("x")
    with ds.writer() as writer:
        writer.delete(range(0, 200, 3))
    for view in ds, ds.select([*range(100, 0, -1), 5, 5]):
        train, test = view.split(0.5, 0.5, groups=groups)
        assert not {*train["x"][:]} & {*test["x"][:]} and abs(len(train) - len(test)) < 2
    with pytest.raises(cw.UsageError, match="groups are of other rows"):
        numbered(new_path(), 200).split(0.5, 0.5, groups=groups)


def test_duplicate_episodes_keep_their_steps_together(new_path):
    ds = stored(new_path(), x=(cw.Tensor("int8", (None,)), [[key] * 3 for key in SCENES]))
    train, test = ds.steps({"x": 0}).split(0.5, 0.5, groups=["source_row", ds.duplicates("x")])
    assert not {*train["x"][:]} & {*test["x"][:]} and len(train) == 300
    with pytest.raises(cw.UsageError, match="groups are of other rows"):
        ds.pack("x", 4).split(0.5, 0.5, groups=ds.duplicates("x"))


def test_a_class_that_a_part_lacks_is_logged(new_path, caplog):
    ds = stored(new_path(), x=(cw.Text(), ["a"] * 10 + ["b"] * 40))
    ds.split(0.8, 0.2, stratify="x", groups=[range(5)])
    assert not caplog.text
    ds.split(0.8, 0.2, stratify="x", groups=[range(10)])
    assert "part 1 has no row of 1 of the classes" in caplog.text


def test_a_far_miss_is_logged_and_no_part_is_empty(new_path, caplog):
    ds = stored(new_path(), x=(cw.Text(), ["a"] * 60 + ["b"] * 40))
    assert list(map(len, ds.split(0.9, 0.1, groups="x"))) == [60, 40]
    assert "[60, 40] rows in place of [90, 10]" in caplog.text
    with pytest.raises(cw.UsageError, match="only 2 groups, too few for 3 parts"):
        ds.split(0.8, 0.1, 0.1, groups="x")
    assert list(map(len, ds.select([]).split(0.5, 0.5, stratify="x", groups="x"))) == [0, 0]


def test_a_stream_of_a_part_resumes_after_an_append(new_path):
    ds = stored(new_path(), x=(cw.Label(NAMES), SCENES), y=(cw.Label(NAMES), CLASSES))
    before, _ = ds.split(0.8, 0.2, stratify="y", groups="x")
    next(iter(stream := pickle.loads(pickle.dumps(before.stream(100)))))
    with ds.writer() as writer:
        writer.append({"x": 1, "y": 1})
    resumed = ds.split(0.8, 0.2, stratify="y", groups="x")[0].stream(100)
    resumed.load_state_dict(stream.state_dict())
    assert [batch["x"].tolist() for batch in resumed] == [before["x"][100:].tolist()]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stratify": "z"}, KeyError, "no column 'z'"),
        ({"groups": "z"}, KeyError, "no column 'z'"),
        ({"stratify": [0, 1]}, cw.UsageError, "name of one column"),
        ({"stratify": "x"}, cw.UsageError, "goes by labels, scalars or text"),
        ({"groups": np.array([0, 1])}, cw.UsageError, "lists of row numbers"),
        ({"groups": [[0.5]]}, cw.UsageError, "lists of row numbers"),
        ({"groups": [[0, 2]]}, IndexError, "has row 2, but there are 2 rows"),
        ({"groups": [[-1]]}, IndexError, "has row -1"),
    ],
)
def test_bad_options(new_path, options, error, message):
    with pytest.raises(error, match=message):
        stored(new_path(), x=(cw.Tensor("int8", (2,)), np.eye(2))).split(1, 1, **options)

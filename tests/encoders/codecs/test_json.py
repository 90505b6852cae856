import collections
import datetime
import enum
import gc
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import DATA, assert_same, needs_data

TEXT = st.text(st.characters(codec=None, exclude_categories=()))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


@given(values=st.lists(VALUES, max_size=5))
def test_any_value_comes_back(column, values):
    assert_same(column(cw.Json(), *values)[:], values)


@pytest.mark.parametrize(
    "value",
    [
        [True, 1, 1.0],
        {"loss": float("nan"), "bounds": [float("-inf"), float("inf"), -0.0]},
        [2**64, -(2**63) - 1, 10**400],
        [{"a": 1}, {"b": 2}],
        None,
        " starts with a space",
        "\ud83d\ude00 and \udc80",
    ],
)
def test_awkward_values_come_back(column, value):
    assert_same(column(cw.Json(), value)[0], value)


def test_documented_conversions(column):
    colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    given = {
        "numpy": [np.int32(3), np.bool_(True), np.float32(0.5), np.float64(2), np.str_("s")],
        "array": np.arange(4).reshape(2, 2).T,
        "tuple": (1, (2,)),
        "dates": [datetime.datetime(2020, 1, 2, 3, 4), np.datetime64("2020-01-02")],
        "others": [collections.OrderedDict(b=1, a=2), colour.RED],
    }
    expected = {
        "numpy": [3, True, 0.5, 2.0, "s"],
        "array": [[0, 2], [1, 3]],
        "tuple": [1, [2]],
        "dates": ["2020-01-02T03:04:00", "2020-01-02"],
        "others": [{"b": 1, "a": 2}, "red"],
    }
    assert_same(column(cw.Json(), given)[0], expected)


@pytest.mark.parametrize("bad", [{1}, b"x", 1j, {1: "a"}, uuid.UUID(int=1), np.array([1j])])
def test_anything_else_is_refused_with_its_path(column, bad):
    with pytest.raises(cw.SchemaError, match=r"at value\['a'\]\[1\]"):
        column(cw.Json(), {"a": [0, bad]})


def test_limits(column):
    nested = float("nan")
    for _ in range(254):
        nested = [nested]
    assert repr(column(cw.Json(), nested)[0]) == repr(nested)
    cycle = []
    cycle.append(cycle)
    for bad in [nested], cycle, 10**4300:
        with pytest.raises(cw.SchemaError, match=r"254 deep|4,300 digits"):
            column(cw.Json(), bad)


@needs_data
def test_real_documents_come_back(column):
    files = [*DATA.glob("json/jsontestsuite/*.json"), *DATA.glob("coco/*/annotations/*.json")]
    values = [json.loads(file.read_bytes()) for file in files]
    values += map(json.loads, (DATA / "json/gsm8k/test.jsonl").read_bytes().splitlines())
    assert len(files) > 50
    assert_same(column(cw.Json(), *values)[:], values)


@pytest.mark.parametrize("collecting", [False, True])
def test_a_batch_leaves_the_garbage_collector_as_it_was(column, collecting):
    values = [{"a": [1]}, 10**30, float("inf")]
    stored = column(cw.Json(), *values)
    (gc.enable if collecting else gc.disable)()
    try:
        assert (stored[:1], stored[:], gc.isenabled()) == (values[:1], values, collecting)
    finally:
        gc.enable()
    assert stored.raw(2) == b"Infinity"


def test_no_other_thread_sees_the_collector_paused(column):
    stored = column(cw.Json(), *({"n": [n] * 50} for n in range(2000)))
    with ThreadPoolExecutor(1) as pool:
        reading, seen = pool.submit(lambda: [len(stored[:]) for _ in range(40)]), {gc.isenabled()}
        while not reading.done():
            seen.add(gc.isenabled())
    assert (seen, reading.result()) == ({True}, [2000] * 40)


@pytest.mark.parametrize("depth", [255, 1100, 200_000])
def test_tuples_nested_too_deep_are_refused(column, depth):
    value = 1
    for _ in range(depth):
        value = (value,)
    with pytest.raises(cw.SchemaError, match="254 deep"):
        column(cw.Json(), value)

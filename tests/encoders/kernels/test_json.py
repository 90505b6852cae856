from collections import OrderedDict
from enum import IntEnum

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import agreed

ODD = [np.float64(1), IntEnum("Odd", "a").a, OrderedDict(), b"", {1}, np.str_("a")]
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = st.recursive(
    LEAVES | st.sampled_from(ODD),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.text(max_size=2) | st.just(1), inner, max_size=3)
    ),
)
ENTRY = ["0123456789abcdef" * 2, 1, 9, 3, 100, 60, "f" * 16]
FIELDS = st.sampled_from([-1, 0, 9, 13, 100, 2**62, 2**62 + 1, 2**64, True, 1.0, None, "F" * 16])


def is_plain(kernels, value):
    return kernels.is_plain_json(value)


@settings(max_examples=300)
@given(VALUES)
def test_both_call_the_same_values_plain(value):
    assert agreed(is_plain, value) in (True, False)
    assert not agreed(is_plain, [value, {"a": float("nan")}])


@pytest.mark.parametrize("value", [*ODD, float("inf"), {1: 2}], ids=repr)
def test_what_orjson_would_change_is_not_plain(value):
    assert not agreed(is_plain, {"a": [value]})


def test_plain_values_are_as_deep_as_orjson_writes():
    value = 1.5
    for _ in range(254):
        value = [value]
    assert agreed(is_plain, value) and orjson.loads(orjson.dumps(value)) == value
    assert not agreed(is_plain, [value])


@settings(max_examples=300)
@given(st.integers(0, 7), FIELDS)
def test_both_accept_the_same_entries(place, field):
    assert agreed(lambda kernels: kernels.are_entries([ENTRY]))
    changed = [*ENTRY[:place], field, *ENTRY[place + 1 :]]
    accepted = agreed(lambda kernels: kernels.are_entries([ENTRY, changed]))
    assert not accepted or (type(field) is int and 0 <= field <= 2**62)

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.display import values
from chunkwell.display.rows import Row
from chunkwell.display.values import facts_of, short_text
from chunkwell.read.column_view import view_of_column
from support import noise


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        (cw.Tensor("float32", ()), np.float32(0.1), "0.1"),
        (cw.Tensor("uint64", (2,)), [2**64 - 1, 0], "[18446744073709551615, 0]"),
        (cw.Tensor("bool", ()), True, "True"),
        (cw.Tensor("int8"), np.zeros((7, 7), np.int8), "int8 (7, 7)"),
        (cw.Json(), {"é": [None, True]}, '{"é": [null, true]}'),
        (cw.Json(), None, "null"),
        (cw.Text(nullable=True), None, None),
        (cw.Text(), "a\n" + "b" * 99, "a " + "b" * 35 + "..."),
        (cw.Text(), "a" + " " * 900 + "b", "a..."),
        (cw.Json(), {"a" * 25: 2.05e-10, "b": 1}, '{"' + "a" * 25 + '":...'),
        (cw.Image(), noise(4, 6), "6 × 4"),
        (cw.Label(["a", "b"]), "b", "b"),
    ],
)
def test_a_cell_says_its_value(column, kind, value, text):
    assert short_text(Row(view_of_column(column(kind, value)), 0), "x", 40) == text


def test_a_tensors_range_is_exact_and_counts_what_is_not_finite(column):
    stored = column(cw.Tensor("float32"), np.float32([[0.1, np.nan], [np.inf, -3]]))
    assert dict(facts_of(Row(view_of_column(stored), 0), "x")["facts"]) == {
        "shape": "(2, 2)",
        "range": "-3.0 to 0.1",
        "mean": "-1.45",
        "NaN or infinite": "2",
    }
    stored = column(cw.Tensor("int64"), [2**62 + 1, -5])
    assert ("range", f"-5 to {2**62 + 1}") in facts_of(Row(view_of_column(stored), 0), "x")["facts"]


def test_a_range_of_part_of_a_tensor_says_which(column, monkeypatch):
    monkeypatch.setattr(values, "MEASURED_ELEMENTS", 40)
    stored = column(cw.Tensor("int64"), np.arange(160).reshape(8, 4, 5))
    facts = dict(facts_of(Row(view_of_column(stored), 0), "x")["facts"])
    assert (facts["range"], facts["measured on"]) == ("60 to 99", "[3:5, 0:4, 0:5]")


@pytest.mark.parametrize("size", [0, 1500])
def test_bytes_say_how_many_they_are(column, size):
    stored = column(cw.Bytes(), bytes(size))
    assert facts_of(Row(view_of_column(stored), 0), "x")["facts"] == [("bytes", f"{size:,}")]

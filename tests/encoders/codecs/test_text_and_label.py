import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, write


def test_lists_of_uneven_length_before_a_text_column(new_path):
    rows = [{"list": np.arange(size), "text": f"{size}\0\udcff"} for size in (2, 0, 5)]
    ds = write(new_path(), {"list": cw.Tensor("int64", (None,)), "text": cw.Text()}, rows)
    assert_same(list(ds), rows)


def test_bytes_come_back_as_bytes(column):
    large = bytes(range(256)) * 40_000
    stored = column(cw.Bytes(), b"", bytearray(b"a\0"), memoryview(b"abcd")[::2], large)
    assert_same(stored[:], [b"", b"a\0", b"ac", large])


def test_a_str_is_always_a_label_name(column):
    labels = column(cw.Label(["1", "0"]), "0", 0, np.uint8(1), np.array(1), np.str_("1"))
    assert_same(labels[:], np.array([1, 0, 1, 1, 0]))
    assert_same(labels[0], 1)
    assert labels.kind.names == ["1", "0"]


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (cw.Text(), b"x", "expected a str"),
        (cw.Bytes(), "x", "expected bytes"),
        (cw.Label(["a"]), "b", "add_labels"),
        (cw.Label(["a"]), -1, "outside 0 to 0"),
        (cw.Label(["a"]), 0.5, "name or index"),
    ],
)
def test_another_type_is_refused(column, kind, value, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(kind, value)


def test_label_names_cannot_be_changed_behind_the_stored_indices(column):
    kind = column(cw.Label(["b", "a"]), "a").kind
    with pytest.raises(ValueError, match="add_labels"):
        kind.names.sort()
    assert kind.names == ["b", "a"] and hash(kind) == hash(cw.Label(("b", "a")))

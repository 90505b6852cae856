from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import torch

import chunkwell as cw
from support import assert_same, run_script

collate = partial(cw.collate, tensors=False)
Pair = namedtuple("Pair", "x y")


def test_dtypes_are_kept_and_the_rest_passes_through():
    rows = [
        {"a": np.float16(n), "n": n, "s": "t", "none": None, "json": {"k": n}, "big": 2**70}
        for n in (1, 2)
    ]
    expected = {"a": np.array([1, 2], np.float16), "n": np.array([1, 2]), "s": ["t", "t"]}
    expected |= {"none": [None, None], "json": [{"k": 1}, {"k": 2}], "big": [2**70] * 2}
    assert_same(collate(rows), expected)


def test_dicts_and_tuples_recurse():
    rows = [Pair(torch.full((2,), n), {"box": np.ones(n), "id": n}) for n in (1, 2)]
    batch = cw.collate(rows, ragged=["box"])
    assert torch.equal(batch.x, torch.tensor([[1, 1], [2, 2]]))
    assert_same(batch.y, {"box": [np.ones(1), np.ones(2)], "id": np.array([1, 2])})
    assert isinstance(batch.y["box"][0], torch.Tensor)


def test_unequal_shapes_raise_unless_named():
    rows = [{"t": {"m": np.full(shape, 7, np.int8)}} for shape in [(1, 2), (2, 1)]]
    with pytest.raises(ValueError, match=r"'t/m' has shapes \(1, 2\) and \(2, 1\).*ragged="):
        collate(rows)
    assert_same(
        collate(rows, pad={"t/m": -1})["t"],
        {
            "m": np.array([[[7, 7], [-1, -1]], [[7, -1], [7, -1]]], np.int8),
            "m_lengths": np.array([1, 2]),
            "m_shapes": np.array([[1, 2], [2, 1]]),
        },
    )
    with pytest.raises(ValueError, match="300 does not fit"):
        collate(rows, pad={"m": 300})
    with pytest.raises(ValueError, match="names 'typo'"):
        collate(rows, ragged=["m", "typo"])


def test_no_key_is_dropped():
    with pytest.raises(ValueError, match="different keys"):
        collate([{"a": 1}, {"a": 1, "b": 2}])


def test_json_passes_through_a_transform_under_any_name(mixed, rows):
    def transform(row):
        json = {"id": row["json"]["id"]}
        return {"json": json, "meta": row["json"], "maybe": row["maybe"], "y": {"n": row["label"]}}

    (batch,) = mixed.select([1, 5]).stream(2, transform=transform)
    expected = {"json": [{"id": 1}, {"id": 5}], "meta": [rows[1]["json"], rows[5]["json"]]}
    expected |= {"maybe": [rows[1]["maybe"], rows[5]["maybe"]], "y": {"n": np.array([1, 5])}}
    assert_same(batch, expected)


def test_padding_without_a_transform(mixed, rows):
    options = {"columns": ["ragged/rows", "maybe"], "pad": ["ragged/rows", "maybe"]}
    (batch,) = mixed.select([2, 0]).stream(2, time_first="ragged/rows", **options)
    assert_same(batch["ragged/rows"][:, 0], rows[2]["ragged/rows"])
    assert not batch["ragged/rows"][:, 1].any()
    assert batch["ragged/rows_lengths"].tolist() == [3, 0]
    assert batch["maybe_lengths"].tolist() == [2, 0]


def test_a_batchs_type_does_not_depend_on_the_rows_drawn(mixed):
    (batch,) = mixed.select([1, 2], "maybe").stream(2, transform=lambda r: {"maybe": -r["maybe"]})
    assert isinstance(batch["maybe"], list)
    assert_same(collate([{"k": [5]}, {"k": []}], pad="k")["k"], np.array([[5], [0]]))


def test_a_field_of_events_becomes_a_tensor():
    field = np.ones(3, [("t", "i8"), ("x", "i4")])["t"]
    assert cw.collate([{"t": field}], ragged="t")["t"][0].tolist() == [1, 1, 1]


def test_the_result_does_not_depend_on_what_was_imported(tmp_path):
    code = """
        import sys, chunkwell as cw
        print(type(cw.collate([1], tensors=False)).__name__, "torch" in sys.modules)
        print(type(cw.collate([1])).__name__)
    """
    assert run_script(tmp_path, code).split() == ["ndarray", "False", "Tensor"]

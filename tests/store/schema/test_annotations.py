import dataclasses
import pickle
from dataclasses import replace

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, write

PETS = cw.Labels({7: "cat", 3: "dog"}, "int16")
KINDS = [cw.Boxes("xyxy"), cw.Keypoints(3, [[0, 2]], nullable=True), PETS, cw.Labels(["a"])]


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_each_is_a_tensor_that_is_stored_with_its_meaning(new_path, kind):
    ds = write(new_path(), {"x": kind}, [{"x": []}])
    assert isinstance(ds.schema["x"], cw.Tensor)
    assert ds[0]["x"].shape == (0, *kind.shape[1:]) and ds[0]["x"].dtype == kind.dtype
    copies = pickle.loads(pickle.dumps(kind)), eval(f"cw.{kind!r}"), dataclasses.replace(kind)
    assert {ds.schema["x"], cw.ingest(ds, new_path()).schema["x"], *copies} == {kind}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cw.Boxes("yxyx"), "format is one of"),
        (lambda: cw.Keypoints(0), "count of at least 1"),
        (lambda: cw.Keypoints(3, [0, 1]), "pairs as in"),
        (lambda: cw.Keypoints(3, [(0, 3)]), "keypoint 3 is outside 0 to 2"),
        (lambda: cw.Keypoints(3, [(0, 1), (1, 2)]), "keypoint 1 is in flip_pairs twice"),
        (lambda: cw.Labels("cat"), "a list of str"),
        (lambda: cw.Labels({"cat": 1}), "maps ids to str"),
        (lambda: cw.Labels({1: "cat", 2: "cat"}), "'cat' is given twice"),
        (lambda: cw.Labels({300: "cat"}, "uint8"), "300 does not fit uint8"),
        (lambda: cw.Labels(["cat"], "float32"), "an integer"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(cw.SchemaError, match=message):
        make()


def test_labels_are_given_by_name_or_id(column):
    stored = column(PETS, ["dog", 7], np.array(["cat"]), np.array([3.0]))
    assert_same(stored[:], [np.array(ids, np.int16) for ids in ([3, 7], [7], [3])])
    assert stored.kind.names == {7: "cat", 3: "dog"}
    with pytest.raises(cw.UsageError, match="read-only"):
        stored.kind.names[1] = "fox"


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        (PETS, ["fox"], "'fox' is not one of the 2"),
        (PETS, [4], "class id 4"),
        (PETS, "cat", "a list of classes"),
        (cw.Boxes(), [1, 2, 3, 4], r"expected shape \(None, 4\)"),
        (cw.Keypoints(2), np.zeros((1, 2, 2)), r"expected shape \(None, 2, 3\)"),
    ],
)
def test_bad_values_are_refused(column, kind, value, message):
    with pytest.raises(cw.SchemaError, match=f"column 'x'.*{message}"):
        column(kind, value)


def test_labels_are_added_and_copied_by_name(new_path):
    source = write(new_path(), {"x": PETS}, {"x": [["cat", "dog"]]})
    for kind, names, ids in [
        (cw.Labels(["dog"]), ["dog", "cat"], [1, 0]),
        (cw.Labels({7: "dog"}), {7: "dog", 8: "cat"}, [8, 7]),
    ]:
        with cw.create(path := new_path(), {"x": kind}).writer() as writer:
            writer.add_labels("x", ["cat", "dog"])
            writer.extend(source)
        assert (cw.open(path).schema["x"].names, cw.open(path)[0]["x"].tolist()) == (names, ids)


def test_copied_boxes_take_the_format_of_their_new_column(new_path):
    source = write(new_path(), {"x": cw.Boxes("xywh")}, {"x": [[[10, 20, 4, 6]]]})
    for box_format, expected in ("xyxy", [10, 20, 14, 26]), ("cxcywh", [12, 23, 4, 6]):
        assert write(new_path(), {"x": cw.Boxes(box_format)}, source)[0]["x"].tolist() == [expected]


def test_a_concat_keeps_only_a_meaning_that_is_true_of_all_its_rows(new_path):
    def joined(*kinds):
        return cw.concat([write(new_path(), {"x": kind}, [{"x": []}]) for kind in kinds]).schema[
            "x"
        ]

    plain = cw.Tensor("float32", (None, 4))
    assert joined(cw.Boxes(), plain) == joined(plain, cw.Boxes()) == plain
    assert joined(PETS, cw.Labels({3: "dog", 1: "fox"}, "int16")).names == {**PETS.names, 1: "fox"}
    for kinds in [
        (cw.Boxes(), cw.Boxes("xyxy")),
        (cw.Labels(["a", "b"]), cw.Labels(["b", "a"])),
        (cw.Labels(["a"]), cw.Labels({1: "a"})),
    ]:
        with pytest.raises(cw.SchemaError, match="column 'x' differs"):
            joined(*kinds)


def test_keypoints_remember_whether_their_pairs_were_stated(column):
    kinds = [cw.Keypoints(2), cw.Keypoints(2, []), cw.Keypoints(2, [(0, 1)])]
    assert len({*kinds}) == 3 and cw.Keypoints(2, None) == kinds[0]
    assert cw.Keypoints(1) == cw.Keypoints(1, [])
    assert [*map(repr, kinds[:2])] == ["Keypoints(2)", "Keypoints(2, flip_pairs=())"]
    for kind in kinds:
        assert pickle.loads(pickle.dumps(kind)) == replace(kind) == column(kind).kind == kind

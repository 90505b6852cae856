import numpy as np
import pytest

import chunkwell as cw
from chunkwell.display.annotations import classes_of
from chunkwell.display.raster import rasterised
from chunkwell.display.rows import Row
from chunkwell.display.scenes import Framing, scenes_of
from chunkwell.display.values import short_text
from chunkwell.read.views import view_of
from support import write

BLACK = np.zeros((100, 100, 3), np.uint8)
PETS = cw.Labels({3: "cat", 9: "dog"})


@pytest.fixture
def row_of(new_path):
    def row(**columns):
        schema = {"image": cw.Image(), **{name: kind for name, (kind, _) in columns.items()}}
        values = {"image": BLACK, **{name: value for name, (_, value) in columns.items()}}
        return Row(view_of(write(new_path(), schema, [values])), 0)

    return row


@pytest.fixture
def drawn(row_of):
    def draw(**columns):
        (scene,) = scenes_of(row_of(**columns), "image", Framing(200))
        return np.asarray(rasterised(scene, 200)).any(2)

    return draw


def test_boxes_of_any_name_and_format_are_drawn_in_one_place(drawn):
    outline = np.zeros((200, 200), bool)
    outline[40:161, 20:81] = True
    outline[41:160, 21:80] = False
    for name, kind, box in [
        ("a", cw.Boxes("xywh"), [10, 20, 30, 60]),
        ("a", cw.Boxes("xyxy"), [10, 20, 40, 80]),
        ("a", cw.Boxes("cxcywh"), [25, 50, 30, 60]),
    ]:
        assert (drawn(**{name: (kind, [box, [np.nan] * 4])}) == outline).all()
    assert not drawn(boxes=(cw.Tensor("float32", (None, 4)), [[10, 20, 30, 60]])).any()


def test_a_box_is_captioned_with_its_class(drawn, row_of):
    boxes = cw.Boxes(), [[10, 20, 30, 60]]
    cat, dog = (drawn(a=boxes, b=(PETS, [number])) ^ drawn(a=boxes) for number in (3, 9))
    assert cat[40:55, 20:50].sum() == cat.sum() > 50 and (cat != dog).any()
    assert short_text(row_of(a=(PETS, [9, 3, 9])), "a", 60) == "dog x2, cat"


def test_only_visible_keypoints_are_drawn(drawn):
    found = drawn(a=(cw.Keypoints(3), [[[10, 20, 2], [50, 50, 0], [np.nan, 5, 1]]]))
    assert found[40, 20] and found[36:45, 16:25].sum() == found.sum()


@pytest.mark.parametrize(
    ("objects", "labels", "pairs"),
    [
        ("boxes pred_boxes", "labels", ["labels", None]),
        ("boxes pred_boxes", "pred_labels", [None, "pred_labels"]),
        ("pred_boxes boxes", "pred_labels category_ids", ["pred_labels", "category_ids"]),
        ("boxes instance_masks pred_masks", "labels", ["labels", "labels", None]),
        ("objects", "kinds", ["kinds"]),
    ],
)
def test_objects_never_take_the_labels_of_other_objects(objects, labels, pairs):
    schema = {name: cw.Mask() if "mask" in name else cw.Boxes() for name in objects.split()}
    row = dict.fromkeys(labels.split(), np.array([3]))
    found = [classes_of(name, 1, schema | dict.fromkeys(row, PETS), row) for name in schema]
    assert [one and one.column for one in found] == pairs


def test_255_is_void_only_beside_other_classes(drawn):
    mask = np.zeros((100, 100), np.uint8)
    mask[:50] = 255
    assert drawn(a=(cw.Mask("uint8"), mask))[[10, 190], 0].tolist() == [True, False]
    mask[50:] = 1
    assert drawn(a=(cw.Mask("uint8"), mask))[[10, 190], 0].tolist() == [False, True]

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.display.annotations import classes_of
from chunkwell.display.captions import text_of
from chunkwell.display.pictures import picture_of

BLACK = np.zeros((100, 100, 3), np.uint8)
PETS = cw.Labels({3: "cat", 9: "dog"})


def drawn(**columns):
    schema = {"image": cw.Image(), **{name: kind for name, (kind, _) in columns.items()}}
    row = {"image": BLACK, **{name: np.array(value) for name, (_, value) in columns.items()}}
    return np.asarray(picture_of(schema, row, 200)).any(2)


def test_boxes_of_any_name_and_format_are_drawn_in_one_place():
    outline = np.zeros((200, 200), bool)
    outline[40:161, 20:81] = True
    outline[41:160, 21:80] = False
    for name, kind, box in [
        ("a", cw.Boxes("xywh"), [10, 20, 30, 60]),
        ("a", cw.Boxes("xyxy"), [10, 20, 40, 80]),
        ("a", cw.Boxes("cxcywh"), [25, 50, 30, 60]),
        ("bbox", cw.Tensor("float32"), [10, 20, 30, 60]),
    ]:
        assert (drawn(**{name: (kind, [box, [np.nan] * 4])}) == outline).all()


def test_a_box_is_captioned_with_its_class():
    boxes = cw.Boxes(), [[10, 20, 30, 60]]
    cat, dog = (drawn(a=boxes, b=(PETS, [number])) ^ drawn(a=boxes) for number in (3, 9))
    assert cat[40:55, 20:50].sum() == cat.sum() > 50 and (cat != dog).any()
    assert text_of(PETS, np.array([9, 3, 9]), 60) == "dog x2, cat"


def test_only_visible_keypoints_are_drawn():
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


def test_255_is_void_only_beside_other_classes():
    mask = np.zeros((100, 100), np.uint8)
    mask[:50] = 255
    assert drawn(a=(cw.Mask("uint8"), mask))[[10, 190], 0].tolist() == [True, False]
    mask[50:] = 1
    assert drawn(a=(cw.Mask("uint8"), mask))[[10, 190], 0].tolist() == [False, True]

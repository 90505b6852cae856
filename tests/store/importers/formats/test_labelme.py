import base64
import json

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, turned

PIXELS = noise(30, 40, 3)


def shape(label, kind, points, **rest):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **rest}


def document(*shapes, **rest):
    sizes = {"imageHeight": 30, "imageWidth": 40}
    return json.dumps(
        {"shapes": shapes, "imagePath": "..\\old.png", "imageData": None, **sizes, **rest}
    )


def test_shapes_become_masks_boxes_and_labels(tmp_path, new_path):
    patch = base64.b64encode(encoded(np.eye(2, 3, dtype=np.uint8))).decode()
    text = document(
        shape("dog", "rectangle", [[5, 4], [2, 1]], group_id=7, flags={"hidden": True}),
        shape("cat", "polygon", [[10, 10], [13, 10], [13, 13]]),
        shape("dog", "rectangle", [[8, 1], [9, 2]], group_id=7),
        shape("cat", "mask", [[20, 5], [22, 6]], mask=patch),
        shape("ball", "circle", [[30, 20], [33, 24]]),
    )
    root = lay_out(
        tmp_path / "in", {"a.json": text, "a.png": encoded(PIXELS), "b.png": encoded(PIXELS)}
    )
    ds = cw.ingest(root, new_path())
    expected = np.zeros((3, 30, 40), bool)
    expected[0, 1:5, 2:6] = expected[0, 1:3, 8:10] = expected[2, [5, 6], [20, 21]] = True
    expected[1, 10:14, 10:14] = np.triu(np.ones((4, 4)))
    assert_same((row := ds[0])["masks"][:3], expected)
    distances = np.hypot(*(np.indices((30, 40)) - np.reshape([20, 30], (2, 1, 1))))
    assert row["masks"][3][distances < 4.5].all() and not row["masks"][3][distances > 6].any()
    assert row["boxes"].tolist() == [
        [2, 1, 9, 4],
        [10, 10, 13, 13],
        [20, 5, 23, 7],
        [25, 15, 35, 25],
    ]
    assert [ds.schema["labels"].names[n] for n in row["labels"]] == ["dog", "cat", "cat", "ball"]
    assert row["metadata"]["shapes"] == json.loads(text)["shapes"]
    assert row["metadata"]["annotations"][0]["flags"] == {"hidden": True} and not len(
        ds[1]["boxes"]
    )


def test_one_file_finds_its_photo(tmp_path, new_path):
    files = {"a.json": document(), "a.png": encoded(PIXELS), "b.png": encoded(noise(3, 3))}
    ds = cw.ingest(lay_out(tmp_path / "in", files) / "a.json", new_path())
    assert_same(ds["image"][:], [PIXELS])


def test_a_photo_may_be_inside_its_file_and_is_turned_as_labelme_shows_it(tmp_path, new_path):
    inside = base64.b64encode(turned(PIXELS, 3)).decode()
    text = document(shape("cat", "point", [[1, 1]]), imageData=inside)
    row = cw.ingest(lay_out(tmp_path / "in", {"a.json": text}), new_path())[0]
    assert_same(row["image"], np.rot90(PIXELS, 2).copy())
    assert "imageData" not in row["metadata"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (document(shape("cat", "blob", [[1, 1]])), "unknown type 'blob'"),
        (document(shape("cat", "circle", [[1, 1]])), "do not make a circle"),
        (document(shape("", "point", [[1, 1]])), "has no label"),
        (document(shape("cat", "point", [[1e12, 1]])), "far outside"),
        (document(imageWidth=50), "annotations say 50x30"),
        (document()[:-9], "not JSON"),
    ],
)
def test_a_bad_file_costs_only_its_photo(tmp_path, new_path, text, cause):
    files = {
        "a.json": document(),
        "b.json": text,
        "a.png": encoded(PIXELS),
        "b.png": encoded(PIXELS),
    }
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    assert ds["path"][:] == ["a.png"] and cause in said

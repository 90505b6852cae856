import json

import numpy as np
import pytest
from pycocotools.coco import COCO

import chunkwell as cw
from support import DATA, assert_same, encoded, lay_out, needs_data, noise, peak_below, write

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@needs_data
@pytest.mark.parametrize("name", ["instances", "person_keypoints", "captions"])
def test_a_view_of_real_files_goes_back_as_it_came(tmp_path, new_path, name):
    source, path = COCO(), DATA / f"coco/tiny_coco/annotations/{name}_train2017.json"
    source.dataset = json.loads(path.read_text())
    if name == "captions":
        del source.dataset["categories"]  # With them pycocotools cannot load it.
    source.createIndex()
    view = cw.ingest(path, new_path(), images=DATA / "coco/tiny_coco").select(slice(None, None, -2))
    view.export(tmp_path / "out.json", format="coco")
    out = COCO(tmp_path / "out.json")
    assert out.dataset["images"] == source.dataset["images"][::-2]
    assert out.cats == source.cats and out.dataset["info"] == source.dataset["info"]
    assert sorted(out.anns) == sorted(source.getAnnIds(list(out.imgs)))
    for number, ours in out.anns.items():
        theirs = source.anns[number]
        assert ours | {"segmentation": 0} == theirs | {"segmentation": 0}
        assert name == "captions" or (out.annToMask(ours) == source.annToMask(theirs)).all()


@pytest.fixture
def two_splits(tmp_path, new_path):
    boxes = {5: [0.1, 0, 2, 2], 6: [3, 3, 1, 1]}
    document = {
        "images": [{"id": "7", "file_name": "../../a.png"}],
        "annotations": [
            {"id": n, "image_id": 7, "category_id": 2, "bbox": box, "iscrowd": str(n - 5)}
            for n, box in boxes.items()
        ],
        "categories": [{"id": 2, "name": "cat", "supercategory": "pet"}, {"id": 4, "name": "dog"}],
    }
    for n, split in enumerate(["train", "val"]):
        files = {"a.json": json.dumps(document), "a.png": encoded(noise(5, 6, 3, seed=n))}
        lay_out(tmp_path / "in" / split, files)
    return cw.ingest(tmp_path / "in", new_path())


def test_repeated_ids_are_renumbered_and_a_folder_imports_again(two_splits, tmp_path, new_path):
    with pytest.warns(UserWarning, match="1 images and 2 annotations have new ids"):
        two_splits.export(tmp_path / "out", "coco")
    out = COCO(tmp_path / "out/annotations.json")
    assert {n: (a["image_id"], a["iscrowd"]) for n, a in out.anns.items()} == {
        5: (7, 0),
        6: (7, 1),
        7: (8, 0),
        8: (8, 1),
    }
    assert [image["split"] for image in out.imgs.values()] == ["train", "val"]
    again = cw.ingest(tmp_path / "out", new_path())
    for name in "image", "boxes", "labels":
        assert_same(again[name][:], two_splits[name][:])


def test_edits_are_exported_and_a_crowd_flag_follows_its_box(two_splits, tmp_path):
    with two_splits.writer() as writer:
        boxes = [[3, 3, 1, 1], [0, 0, 4, 2], [1, 1, 1, 1]]
        writer.update(0, {"boxes": boxes, "labels": [4, 2, 2], "masks": np.zeros((3, 5, 6), bool)})
    two_splits.select([0]).export(tmp_path / "out.json", "coco")
    found = [
        (a["id"], a["category_id"], a["iscrowd"], a["bbox"], a["area"])
        for a in COCO(tmp_path / "out.json").anns.values()
    ]
    assert found == [(6, 4, 1, boxes[0], 1), (7, 2, 0, boxes[1], 8), (8, 2, 0, boxes[2], 1)]
    with two_splits.writer() as writer:
        writer.update(0, {"boxes": [[3, 3, 2, 1], *boxes[1:]]})
    with pytest.raises(cw.UsageError, match=r"row 0.*could be the crowd at \[3, 3, 1, 1\]"):
        two_splits.export(tmp_path / "moved.json", "coco")


def test_any_dataset_with_boxes_and_labels(tmp_path, new_path):
    schema = {
        "photo": cw.Image(),
        "b": cw.Boxes("xyxy"),
        "y": cw.Labels(["a", "b"]),
        "n": cw.Json(),
    }
    row = {"photo": noise(5, 6), "b": [[1, 2, 4, 4]], "y": ["b"], "n": 1}
    ds = write(new_path(), schema, [row, row | {"y": []}])
    with pytest.warns(UserWarning, match=r"columns \['n'\]"):
        ds.select([0]).export(tmp_path / "out.json", "coco")
    out = COCO(tmp_path / "out.json")
    assert (out.anns[1]["bbox"], out.cats[out.anns[1]["category_id"]]["name"]) == (
        [1, 2, 3, 2],
        "b",
    )
    assert (out.imgs[1]["height"], out.imgs[1]["width"]) == (5, 6)
    for columns, cause in (["photo", "b", "y"], "row 1 has 0 labels"), (["photo", "b"], "needs"):
        with pytest.raises(cw.UsageError, match=cause):
            ds.select(columns=columns).export(tmp_path / "bad.json", "coco")
    assert [path.name for path in tmp_path.glob("*.json*")] == ["out.json"]


def test_annotations_are_not_held(tmp_path, new_path):
    schema = {"boxes": cw.Boxes(), "labels": cw.Labels(["a"]), "metadata": cw.Json()}
    row = {
        "boxes": [[0, 0, 1, 1]],
        "labels": [0],
        "metadata": {"annotations": [{"x": "?" * 40_000}]},
    }
    ds = write(new_path(), schema, [row] * 1000)
    with peak_below(20_000_000):
        ds.export(tmp_path / "out.json", "coco")
    assert [len(a["x"]) for a in COCO(tmp_path / "out.json").anns.values()] == [40_000] * 1000

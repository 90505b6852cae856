import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, turned, write

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PIXELS, SQUARE = noise(6, 8, 3), np.zeros((6, 8), bool)
SQUARE[1:3, 1:4] = True
CORNERS = [[1, 1], [4, 1], [4, 3], [1, 3]]
FLAT = [number for corner in CORNERS for number in corner]
PACKED = coco_masks.encode(np.asfortranarray(SQUARE, np.uint8))["counts"]
OBJECT = {"id": 1, "image_id": 1, "category_id": 3, "bbox": [1, 1, 3, 2], "segmentation": [FLAT]}


def document(*objects, images=({},), categories=None):
    images = [
        {"id": n, "file_name": "a.png", "height": 6, "width": 8} | i
        for n, i in enumerate(images, 1)
    ]
    listed = [{"id": n, "name": name} for n, name in (categories or {3: "cat"}).items()]
    return json.dumps(
        {"images": images, "annotations": [OBJECT | o for o in objects], "categories": listed}
    )


@pytest.fixture
def load(new_path):
    def ingest(text, files=None, **options):
        files = {"a.png": encoded(PIXELS)} if files is None else files
        return imported(lay_out(new_path(), {"notes.json": text, **files}), new_path(), **options)

    return ingest


@pytest.mark.parametrize(
    "segmentation",
    [
        FLAT,
        CORNERS,
        [CORNERS],
        [[[corner] for corner in CORNERS]],
        [[FLAT]],
        [{"x": x, "y": y} for x, y in CORNERS],
        [[{"x": x, "y": y} for x, y in CORNERS]],
        [list(map(str, FLAT))],
        list(map(str, FLAT)),
        json.dumps([FLAT]),
        ",".join(map(str, FLAT)),
        [" ".join(map(str, FLAT))],
        [FLAT + FLAT[:2], []],
        {"size": ["6", "8"], "counts": PACKED.decode()},
        {"size": [6, 8], "counts": str(PACKED)},
        [{"size": [6, 8], "counts": [7, 2, 4, 2, 4, 2, 27]}],
        {"size": [6, 8], "counts": "7 2 4 2 4 2 27"},
    ],
    ids=str,
)
def test_every_spelling_of_a_segmentation(load, segmentation):
    assert_same(load(document({"segmentation": segmentation}))[0][0]["masks"], SQUARE[None])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"segmentation": [FLAT[:-1]]}, "7 numbers"),
        ({"segmentation": [[1e9] * 6]}, "far outside"),
        ({"segmentation": {"size": [6, 8], "counts": [0, 47]}}, "do not add up"),
        ({"segmentation": 7}, "polygons or runs"),
        ({"bbox": [1, 2, "wide", 4]}, "'wide'"),
        ({"bbox": [1, 2, 3]}, "3 numbers"),
        ({"category_id": None}, "no category_id"),
        ({"image_id": 9}, "image 9: it has 1 annotations"),
    ],
)
def test_a_bad_annotation_is_one_bad_input(load, change, cause):
    with pytest.raises(cw.InputError, match=cause):
        load(document(change))
    assert "1 skipped" in load(document(change), skip_bad=True)[1]


def test_numbers_saved_as_text(load):
    texts = {"image_id": "1", "category_id": "3", "bbox": ["1", "1.0", "3", "2"]}
    images = [{"id": 1.0, "height": "6", "width": "8.0"}]
    ds, _ = load(document(texts, {"bbox": "[1, 1, 3, 2]"}, images=images, categories={"3": "cat"}))
    expected, _ = load(document({}, {}))
    assert ds.schema == expected.schema
    assert_same(*({n: d[0][n] for n in ("masks", "boxes", "labels")} for d in (ds, expected)))
    ds, _ = load(document({"category_id": "b"}, categories={"a": "ant", "b": "bee"}))
    assert ds.schema["labels"].names[ds[0]["labels"][0]] == "bee"


@pytest.mark.parametrize("shown", [False, True])
def test_photos_are_turned_as_their_annotations_were_drawn(load, shown):
    stored = np.rot90(PIXELS) if shown else PIXELS
    files = {"a.png": turned(stored, 6), "b.png": turned(PIXELS, 3), "c.png": encoded(PIXELS)}
    ds, said = load(document({}, images=[{"file_name": name} for name in files]), files)
    half_turned = np.rot90(PIXELS, 2).copy() if shown else PIXELS
    assert_same(ds["image"][:], [PIXELS, half_turned, PIXELS])
    assert ds["image"].raw(0) == files["a.png"] and "(see --upright): b.png" in said
    told, _ = load(document(images=[{"file_name": "b.png"}]), files, upright=True)
    assert_same(told[0]["image"], np.rot90(PIXELS, 2).copy())
    with pytest.raises(cw.InputError, match="is 8x6, but its annotations say 9x6"):
        load(document(images=[{"width": 9}]))


@pytest.mark.parametrize("name", ["..\\tool\\4\\a.png", "/home/x/up/a.png", "https://x/y/a.png"])
def test_paths_from_another_machine(load, name):
    ds, said = load(document(images=[{"file_name": name}]), {"images/a.png": encoded(PIXELS)})
    assert_same(ds[0]["image"], PIXELS)
    assert "by name alone" in said and ds[0]["metadata"]["file_name"] == name


def test_a_missing_photo_is_not_replaced_by_another_images(load):
    images = [{"file_name": "day/a.png"}, {"file_name": "night/a.png"}]
    with pytest.raises(cw.InputError, match=r"night/a\.png.*another folder"):
        load(document(images=images), {"day/a.png": encoded(PIXELS), "b.png": b""})


@pytest.mark.parametrize(
    ("notes", "photo"),
    [
        ("{}/_annotations.coco.json", "{}/a.png"),
        ("annotations/instances_{}2017.json", "{}2017/a.png"),
        ("{}/annotations/labels.json", "{}/images/a.png"),
    ],
)
def test_a_root_of_splits_has_one_numbering(tmp_path, new_path, notes, photo):
    root, path, pictures = tmp_path / "in", new_path(), [PIXELS, noise(6, 8, 3, seed=1)]
    classes = {"train": {3: "cat", 4: "dog"}, "valid": {1: "cat", 3: "eel", 8: "fox"}}
    for (split, names), pixels in zip(classes.items(), pictures, strict=True):
        text = document(*({"category_id": n} for n in names), categories=names)
        lay_out(root, {notes.format(split): text, photo.format(split): encoded(pixels)})
        if split == "valid" or notes.startswith("{}"):  # One file's name alone makes no split.
            grown = cw.ingest(root, path, if_exists="append")
    for ds in cw.ingest(root, new_path()), grown:
        assert_same(ds["image"][:], pictures)
        assert ds["split"][:] == ["train", "val"]
        assert ds.schema["labels"].names == {3: "cat", 4: "dog", 8: "fox", 9: "eel"}
        assert [labels.tolist() for labels in ds["labels"]] == [[3, 4], [3, 9, 8]]
        assert {c["id"]: c["name"] for c in ds.attrs["categories"]} == ds.schema["labels"].names


def test_changed_annotations_are_noticed(tmp_path, new_path):
    root = lay_out(tmp_path / "in", {"a.json": document({}), "a.png": encoded(PIXELS)})
    cw.ingest(root, path := new_path())
    for text in document({"bbox": [0, 0, 1, 1]}), document({}, categories={3: "dog"}), document():
        with pytest.raises(cw.DatasetExistsError, match=r"a\.png"):
            cw.ingest(lay_out(root, {"a.json": text}), path, if_exists="append")


def test_panoptic_segments(load):
    ids, text = np.zeros((6, 8, 3), np.uint8), json.loads(document())
    ids[SQUARE], ids[5] = (1, 2, 3), (9, 0, 0)
    segments = [{"id": n, "category_id": 3, "bbox": [0, 0, 1, 1]} for n in (9, 0x030201)]
    text["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}]
    files = {"photos/a.png": encoded(PIXELS), "notes/a.png": encoded(ids)}
    row = load(json.dumps(text), files)[0][0]
    assert_same([row["image"], row["masks"]], [PIXELS, np.array([ids[..., 0] == 9, SQUARE])])
    assert row["metadata"]["annotations"] == segments
    del segments[0]
    with pytest.raises(cw.InputError, match="segment 9 is in only one"):
        load(json.dumps(text), files)
    del segments[0]["id"]
    with pytest.raises(cw.InputError, match="is in only one"):
        load(json.dumps(text), files)


def test_photos_do_not_go_in_without_annotations_that_are_cut_short(load):
    with pytest.raises(cw.InputError, match=r"notes\.json: it is not JSON"):
        load(document({})[:-9], {f"{n}.png": encoded(PIXELS) for n in range(9)})


def test_a_photo_is_not_taken_from_elsewhere_where_its_own_folder_is_here(load):
    files = {"cam1/a.png": encoded(PIXELS), "cam2/b.png": encoded(PIXELS)}
    with pytest.raises(cw.InputError, match="another folder"):
        load(document(images=[{"file_name": "cam2/a.png"}]), files)


def test_ids_that_only_look_like_numbers_stay_as_they_are(load, tmp_path):
    ids = ["1_11", "11_1", "0111"]
    ds, _ = load(document({"image_id": "11_1"}, images=[{"id": one} for one in ids]))
    assert [len(labels) for labels in ds["labels"]] == [0, 1, 0]
    ds.export(tmp_path / "out.json", "coco")
    assert [one["id"] for one in json.loads((tmp_path / "out.json").read_text())["images"]] == ids


@pytest.mark.parametrize(
    ("names", "pairs"),
    [
        (["nose", "left_eye", "right_eye"], [(1, 2)]),
        (["R_Eye", "L_Eye", "leg"], [(1, 0)]),
        (["LEye", "REye", "lefthip", "RIGHTHIP"], [(0, 1), (2, 3)]),
        (["ear.l", "paw 1 L", "paw 1 R", "ear.r"], [(0, 3), (1, 2)]),
        (["left_eye", "right_eye", "left_ear"], None),
        (["leye", "reye"], None),
        (["1", "2"], None),
    ],
)
def test_keypoints_are_paired_only_where_every_side_has_a_partner(tmp_path, names, pairs):
    note = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [note | {"keypoints": [1, 1, 2] * len(names)}],
        "categories": [{"id": 1, "name": "cat", "keypoints": names}],
    }
    lay_out(tmp_path / "in", {"a.png": encoded(noise(4, 4)), "a.json": json.dumps(document)})
    kind = cw.ingest(tmp_path / "in", tmp_path / "ds").schema["keypoints"]
    assert kind == cw.Keypoints(len(names), pairs, nullable=True)


def test_an_append_must_have_the_same_pairs_of_keypoints(tmp_path):
    def source(name, pairs):
        return write(tmp_path / name, {"x": cw.Keypoints(4, pairs)}, [{"x": noise(1, 4, 3)}])

    cw.ingest(source("first", [(0, 1)]), tmp_path / "ds")
    for name, pairs in {"other": [(2, 3)], "none": []}.items():
        with pytest.raises(cw.DatasetExistsError, match="flip_pairs"):
            cw.ingest(source(name, pairs), tmp_path / "ds", if_exists="append")
    cw.ingest(source("same", [(1, 0)]), tmp_path / "ds", if_exists="append")


def test_a_rotation_that_nothing_settles_is_asked_about(load):
    files = {"a.png": turned(PIXELS, 3)}
    with pytest.raises(cw.InputError, match="--upright or --no-upright"):
        load(document({}), files)
    assert_same(load(document({}), files, upright=False)[0][0]["image"], PIXELS)


@pytest.mark.parametrize(
    ("place", "photo", "name"),
    [
        ("notes.json", "a.png", "a.png"),
        ("notes.json", "JPEGImages/a.png", "JPEGImages/a.png"),
        ("notes.json", "data/a.png", "a.png"),
        ("annotations/instances_val2017.json", "val2017/a.png", "a.png"),
    ],
)
def test_a_file_that_is_the_source_finds_the_photos_near_it(
    tmp_path, new_path, monkeypatch, place, photo, name
):
    files = {place: document({}, images=[{"file_name": name}]), photo: encoded(PIXELS)}
    others = {"train2017/a.png": encoded(noise(6, 8, 3, seed=1))} if "2017" in place else {}
    source = lay_out(tmp_path / "in", files | others) / place
    monkeypatch.chdir(source.parent)
    for path in source, source.name:
        assert_same(cw.ingest(path, new_path())[0]["image"], PIXELS)


def test_an_export_keeps_an_area_until_its_mask_is_edited(load, tmp_path, new_path):
    ds, _ = load(document({"area": 5.5}, {"id": 2, "area": 5.75}, {"id": 3, "area": 6}))
    (masks := ds[0]["masks"])[1:, 1, 1] = False
    with ds.writer() as writer:
        writer.update(0, {"masks": masks})
    ds.export(tmp_path / "out", "coco")
    found = json.loads((tmp_path / "out/annotations.json").read_text())
    assert [one["area"] for one in found["annotations"]] == [5.5, 5, 5]
    assert_same(cw.ingest(tmp_path / "out/annotations.json", new_path())[0]["masks"], masks)


def test_a_photo_in_two_splits_is_a_bad_input(tmp_path, new_path):
    files = {f"annotations/{split}.json": document({}) for split in ("train", "val")}
    with pytest.raises(cw.InputError, match="in two splits"):
        cw.ingest(lay_out(tmp_path / "in", files | {"images/a.png": encoded(PIXELS)}), new_path())

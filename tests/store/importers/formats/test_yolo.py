import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, turned

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PIXELS = noise(10, 20, 3)
PHOTO, BOX = encoded(PIXELS), np.float32([[10, 2.5, 5, 5]])


@pytest.fixture
def load(new_path):
    return lambda files, **options: imported(lay_out(new_path(), files), new_path(), **options)


@pytest.mark.parametrize(
    "line",
    [
        "1 0.5 0.25 0.25 0.5",
        "\ufeff\r\n1.0\t.5  .25 2.5e-1 .5 \r\n\r\n",
        "1,0.5,0.25,0.25,0.5",
        "1 0,5 0,25 0,25 0,5",
    ],
)
@pytest.mark.parametrize(
    "files",
    [
        {"images/val/a.png": PHOTO, "labels/val/a.txt": 0, "data.yaml": "names: {0: no, 1: on}"},
        {"valid/images/a.png": PHOTO, "valid/labels/a.txt": 0, "data.yaml": "names: [no, on]"},
        {"obj/a.PNG": PHOTO, "obj/a.txt": 0, "obj.names": "no\non\n", "val.txt": "data/obj/a.PNG"},
    ],
)
def test_layouts_and_spellings(load, files, line):
    ds, said = load({name: data or line for name, data in files.items()})
    assert ds.schema["labels"].names == {0: "no", 1: "on"} and "Passed over" not in said
    assert (ds[0]["labels"].tolist(), ds[0]["split"]) == ([1], "val")
    assert_same([ds[0]["image"], ds[0]["boxes"]], [PIXELS, BOX])
    assert ds.schema["boxes"] == cw.Boxes("cxcywh")


def test_boxes_are_on_the_photo_as_it_is_shown(load):
    row = load({"a.png": turned(np.rot90(PIXELS), 6), "a.txt": "0 .5 .25 .25 .5 .9"})[0][0]
    assert_same([row["image"], row["boxes"]], [PIXELS, BOX])
    assert row["metadata"]["annotations"] == [{"score": 0.9}]


def test_polygons_and_keypoints(load):
    row = load({"a.png": PHOTO, "a.txt": "0 .1 .1 .5 .1 .5 .5 .1 .5"})[0][0]
    assert row["masks"].sum() == row["masks"][0, 1:5, 2:10].sum() == 32
    assert row["boxes"].tolist() == [[6, 3, 8, 4]]
    about = "names: [a]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]"
    ds, _ = load({"a.png": PHOTO, "a.txt": "0 .5 .25 .25 .5 .1 .2 2 0 0 0", "d.yaml": about})
    assert ds[0]["keypoints"].tolist() == [[[2, 2, 2], [0, 0, 0]]]
    assert ds.schema["keypoints"] == cw.Keypoints(2, [(0, 1)])


def test_keypoints_have_the_pairs_that_flip_idx_states(load):
    def pairs(line):
        files = {"a.png": PHOTO, "a.txt": "0 .5 .25 .25 .5 .1 .2 2 0 0 0"}
        return load({**files, "d.yaml": f"names: [a]\nkpt_shape: [2, 3]\n{line}"})[0]

    assert pairs("").schema["keypoints"] == cw.Keypoints(2)
    assert pairs("flip_idx: [0, 1]").schema["keypoints"] == cw.Keypoints(2, [])
    for wrong in "[0]", "[1, 1]":
        with pytest.raises(cw.InputError, match="mirror image of each of the 2 keypoints"):
            pairs(f"flip_idx: {wrong}")


def test_every_photo_and_label_file_is_accounted_for(load):
    lines = {
        "a": "0 .5 .5 1 1",
        "b": "",
        "c": "7 .5 .5 1 1",
        "d": "0 10 5 4 4",
        "e": "0 .5 .5",
        "g": "",
    }
    files = {f"labels/{name}.txt": line for name, line in lines.items()}
    files |= {f"images/{name}.png": PHOTO for name in "abcdef"} | {"classes.txt": "ant"}
    ds, said = load(files, skip_bad=True)
    assert (
        ds["path"][:] == ["a.png", "b.png", "f.png"]
        and "Of 7 inputs, 3 imported, 4 skipped" in said
    )
    for part in (
        "class 7",
        "fractions",
        "e.txt, line 1",
        "g.txt: it has no image",
        "objects: images/f",
    ):
        assert part in said


def test_captions_beside_photos_are_not_labels(load):
    ds, said = load({"a.png": PHOTO, "a.txt": "2 cats on a mat"})
    assert list(ds.schema) == ["image", "path"] and "a.txt" in said


@pytest.mark.parametrize("name", ["license_plate", "readme", "train", "labels"])
def test_a_photo_may_have_any_name(load, name):
    ds, _ = load({f"images/{name}.png": PHOTO, f"labels/{name}.txt": "0 .5 .25 .25 .5"})
    assert_same(ds[0]["boxes"], BOX)
    assert ds.schema["labels"].names == {0: "0"} and "split" not in ds


@pytest.mark.parametrize("config", ["names: [cat]", "nc: 1", "train: images"])
@pytest.mark.parametrize(
    ("points", "width"), [(".5 .5 -1 -1 .5 -.1", 2), (".5 .5 2 -1 -1 0 .5 -.1 2", 3)]
)
def test_a_negative_coordinate_hides_its_keypoint(load, config, points, width):
    files = {
        "a.png": PHOTO,
        "a.txt": f"0 .5 .5 .4 .4 {points}",
        "model.yaml": "nc: 80\nbackbone: []",
    }
    ds, _ = load(files | {"data.yaml": f"{config}\nkpt_shape: [3, {width}]"})
    assert ds[0]["keypoints"].tolist() == [[[10, 5, 2], [0, 0, 0], [0, 0, 0]]]
    assert ds[0]["boxes"].tolist() == [[10, 5, 8, 4]]


def test_classes_without_names_are_counted_by_nc_or_named_by_a_list(load):
    files = {"a.png": PHOTO, "a.txt": "1 .5 .5 .4 .4", "data.yaml": "nc: 3"}
    for more, names in ({}, "012"), ({"classes.txt": "a\nb\nc"}, "abc"):
        assert dict(load(files | more)[0].schema["labels"].names) == dict(enumerate(names))


def test_lines_that_could_be_poses_are_not_taken_for_polygons(load):
    files = {"a.png": PHOTO, "a.txt": "0 .7 .7 .2 .2 .65 .65 .75 .75"}
    with pytest.raises(cw.InputError, match="poses or polygons"):
        load(files)
    assert "masks" in load(files | {"data.yaml": "nc: 1"})[0]

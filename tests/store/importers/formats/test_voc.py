import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, turned

PIXELS = noise(10, 20, 3)


def xml(*names, file="stale.png", size=(20, 10)):
    box = "<bndbox><ymax> 4 </ymax><xmin>1</xmin><ymin>2.5</ymin><xmax>3</xmax></bndbox>"
    part = "<part><name>head</name><bndbox><xmin>9</xmin></bndbox></part>"
    objects = "".join(
        f"<object>{part}<name>{n}</name><difficult>1</difficult>{box}</object>" for n in names
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{file}</filename>{sides}{objects}</annotation>"


def test_a_devkit(tmp_path, new_path):
    files = {
        "Annotations/a.xml": xml("dog", "cat &amp; co"),
        "Annotations/b.xml": xml(size=(0, 0)),
        "Annotations/other.xml": xml("dog", file="c.png"),
        "JPEGImages/a.png": encoded(PIXELS),
        "JPEGImages/b.png": encoded(PIXELS),
        "JPEGImages/c.png": turned(np.rot90(PIXELS), 6),
        "SegmentationClass/a.png": encoded(noise(10, 20)),
        "ImageSets/Main/train.txt": "a\nb\n",
        "ImageSets/Main/val.txt": "c\n",
        "ImageSets/Main/trainval.txt": "a\nb\nc\n",
    }
    root = lay_out(tmp_path / "VOC", files)
    ds, said = imported(root, path := new_path())
    assert ds.schema["labels"].names == ["cat & co", "dog"] and ds.schema["boxes"] == cw.Boxes(
        "xyxy"
    )
    assert [labels.tolist() for labels in ds["labels"]] == [[1, 0], [], [1]]
    assert ds[0]["boxes"].tolist() == [[1, 2.5, 3, 4]] * 2 and ds["split"][:] == [
        "train",
        "train",
        "val",
    ]
    assert_same(ds["image"][:], [PIXELS] * 3)
    assert (
        ds[2]["metadata"]["annotations"][0]["difficult"] == 1 and "SegmentationClass/a.png" in said
    )
    masked = cw.ingest(root, new_path(), kind="voc", masks=root / "SegmentationClass")
    assert_same(masked["mask"][:], [noise(10, 20), None, None])
    lay_out(root, {"Annotations/0.xml": xml("ant", "dog"), "JPEGImages/0.png": encoded(PIXELS)})
    assert cw.ingest(root, path, if_exists="append")[3]["labels"].tolist() == [2, 1]


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (xml("dog")[:-5], "not XML"),
        (xml(""), "no name"),
        (xml("dog").replace("2.5", "top"), "ymin should be a number"),
        (xml("dog", size=(40, 20)), "annotations say 40x20"),
        ("<annotation>" + "<a>" * 99 + "</a>" * 99 + "</annotation>", "nested"),
        (f'<!DOCTYPE a [<!ENTITY e0 "ha">{ENTITIES}]><annotation>&e9;</annotation>', "not XML"),
    ],
    ids=range(6),
)
def test_a_photo_with_a_bad_file_is_skipped_not_left_bare(tmp_path, new_path, text, cause):
    files = {"a.xml": xml("dog"), "b.xml": text, "a.png": encoded(PIXELS), "b.png": encoded(PIXELS)}
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    assert ds["path"][:] == ["a.png"] and cause in said


def test_no_photo_stands_in_for_that_of_another_split(tmp_path, new_path):
    files = {"train/1.xml": xml("dog"), "val/2.xml": xml("dog")}
    files |= dict.fromkeys(["train/1.png", "train/2.png"], encoded(PIXELS))
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    assert [labels.tolist() for labels in ds["labels"]] == [
        [0],
        [],
    ] and "val/2.xml: no image" in said


def test_pascal_vocs_own_boxes_count_from_one(tmp_path, new_path):
    def boxes(source, change=str, **options):
        text = change(xml("cat").replace("<size>", f"<source>{source}</source><size>"))
        root = lay_out(new_path(), {"a.xml": text, "a.png": encoded(PIXELS)})
        return cw.ingest(root, new_path(), **options)[0]["boxes"].tolist()

    own, other = "<annotation>PASCAL VOC2007</annotation>", "<database>Unknown</database>"
    assert boxes(own) == boxes("<database>The VOC2012 Database</database>") == [[0, 1.5, 3, 4]]
    assert boxes(other) == boxes(own, first_pixel=0) == [[1, 2.5, 3, 4]]
    assert boxes(other, first_pixel=1) == [[0, 1.5, 3, 4]]
    with pytest.raises(cw.InputError, match="--first-pixel"):
        boxes(own, lambda text: text.replace("<xmin>1", "<xmin>0"))


def test_a_photo_in_two_splits_and_a_mask_of_another_size_are_bad_inputs(tmp_path, new_path):
    files = {f"Annotations/{n}.xml": xml("cat") for n in "abc"}
    files |= {f"JPEGImages/{n}.png": encoded(PIXELS) for n in "abc"}
    files |= {"ImageSets/Main/train.txt": "a\nb\nc", "ImageSets/Main/val.txt": "b"}
    masks = lay_out(
        tmp_path / "masks", {"a.png": encoded(noise(10, 20)), "c.png": encoded(noise(5, 10))}
    )
    ds, said = imported(
        lay_out(tmp_path / "in", files), new_path(), kind="voc", masks=masks, skip_bad=True
    )
    assert ds["path"][:] == ["a.png"]
    assert "b.png: it is in two splits" in said and "c.png: its mask has shape (5, 10)" in said

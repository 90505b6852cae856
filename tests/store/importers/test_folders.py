import json

import pytest

import chunkwell as cw
from support import assert_same, encoded, imported, label_names, lay_out, noise


def photos(folders):
    return {f"{f}/{'abcdefgh'[n]}.png": encoded(noise(2, 2, seed=n)) for n, f in enumerate(folders)}


@pytest.mark.parametrize(
    ("folders", "labels", "splits"),
    [
        ("ant bee", "ant bee", None),
        ("bus test train truck van", "bus test train truck van", None),
        ("test train", None, "test train"),
        ("Testing/bee Training/ant valid/ant", "bee ant ant", "test train val"),
        ("data/train/bus data/train/train data/val/bus", "bus train bus", "train train val"),
        ("train/ant train/bee", "ant bee", "train train"),
        ("ant/train ant/val bee/train", "ant ant bee", "train val train"),
        ("extra/ant train/ant val/bee", "ant ant bee", "extra train val"),
        ("images/train2017 images/val2017", None, "train val"),
        ("train/images val/images", None, "train val"),
        ("train/ant/images train/bee/images val/images", "ant bee -", "train train val"),
        ("car test train", "car test train", None),
        ("dev/ant train/ant train/bee", "ant ant bee", "dev train train"),
        ("seg_test/seg_test/sea seg_train/seg_train/sky", "sea sky", "test train"),
        ("ant/part1 ant/part2 bee/part1 bee/part2", "ant ant bee bee", None),
        ("ant ant/more bee", "ant ant bee", None),
        ("site1/ant site1/bee site2/ant", "ant bee ant", None),
    ],
)
def test_classes_and_splits(tmp_path, new_path, folders, labels, splits):
    ds = cw.ingest(lay_out(tmp_path / "in", photos(folders.split())), new_path())
    assert (" ".join(name or "-" for name in label_names(ds)) if "label" in ds else None) == labels
    assert (" ".join(ds["split"]) if "split" in ds else None) == splits


def test_many_inner_folders_are_not_taken_for_the_classes(tmp_path, new_path):
    folders = [f"{pet}/{view}" for pet in ("cat", "dog") for view in ("back", "front", "side")]
    with pytest.raises(cw.InputError, match="--label-level 1 for cat, dog"):
        cw.ingest(lay_out(tmp_path / "in", photos(folders)), new_path())


def test_where_two_levels_could_be_the_classes_it_asks(tmp_path, new_path):
    root = lay_out(tmp_path / "in", photos(["cat/in", "cat/out", "dog/in", "dog/out"]))
    with pytest.raises(cw.InputError, match="--label-level 1 for cat, dog; 2 for in, out"):
        cw.ingest(root, new_path())
    assert (
        label_names(cw.ingest(root, path := new_path(), label_level=1)) == ["cat"] * 2 + ["dog"] * 2
    )
    assert cw.ingest(root, path).version == 1
    assert label_names(cw.ingest(root, new_path(), label_level=2)) == ["in", "out"] * 2
    with pytest.raises(cw.InputError, match="too deep"):
        cw.ingest(root, new_path(), label_level=3)


def test_a_class_has_one_number_in_every_split(tmp_path, new_path):
    root = lay_out(tmp_path / "in", photos(["train/ant", "train/bee", "train/cat"]))
    cw.ingest(root, path := new_path())
    lay_out(root, photos(["val/ant", "val/cat"]) | {"val/bee": None, "val/docs/a.txt": "?"})
    assert cw.ingest(root / "val", new_path())["label"][:].tolist() == [0, 2]
    for ds in cw.ingest(root, new_path()), cw.ingest(root, path, if_exists="append"):
        assert ds["label"][:].tolist() == [0, 1, 2, 0, 2] and ds["split"][2:4] == ["train", "val"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_metadata_names_the_files_of_its_own_folder(tmp_path, new_path, suffix):
    def table(*rows):
        if suffix == "csv":
            return "file_name,text\n" + "\n".join(map(",".join, rows))
        return "\n".join(json.dumps({"file_name": name, "text": text}) for name, text in rows)

    pictures = {split: noise(2, 2, seed=n) for n, split in enumerate(["test", "train"])}
    root = tmp_path / "in"
    for split, pixels in pictures.items():
        lay_out(
            root / split, {"1.png": encoded(pixels), f"metadata.{suffix}": table(("1.png", split))}
        )
    for column, options in ("image", {}), ("file_name", {"media": "file_name"}):
        ds = cw.ingest(root, new_path(), **options)
        assert_same(ds[column][:], list(pictures.values()))
        assert ds["text"][:] == ds["split"][:] == list(pictures)
    lay_out(
        root,
        {"test/2.png": encoded(noise(3, 3)), f"train/metadata.{suffix}": table(("2.png", "x"))},
    )
    with pytest.raises(cw.InputError, match=r"train/metadata.*another folder"):
        cw.ingest(root, new_path(), media="file_name")
    ds, said = imported(root, new_path())
    assert ds["text"][:] == ["test", None, None] and "record names the file: test/2.png" in said
    assert f"for no file that is imported): train/metadata.{suffix}, line" in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file_name,text\na.png,x\na.png,y", "two records"),
        ("name,text\na.png,x", "no field file_name"),
        ("file_name,text\nb.png,x", "for no file"),
    ],
)
def test_metadata_that_cannot_be_joined_is_said(tmp_path, new_path, text, cause):
    files = photos(["ant", "bee"]) | {"ant/metadata.csv": text.encode("cp1252")}
    ds, said = imported(lay_out(tmp_path / "in", files), new_path())
    assert list(ds.schema) == ["image", "label", "path"] and cause in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [("file_name,text\na.png,\xe9", "--encoding"), ("file_name,n\nb,1\na.png,1,2\nc,3", "line 3")],
)
def test_metadata_that_cannot_be_read_stops_the_import(tmp_path, new_path, text, cause):
    files = photos(["ant", "bee"]) | {"ant/metadata.csv": text.encode("cp1252")}
    with pytest.raises(cw.InputError, match=cause):
        cw.ingest(lay_out(tmp_path / "in", files), new_path())

import json
import shutil
import struct
import zipfile

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
from pycocotools import mask as coco_masks

import chunkwell as cw
from support import assert_same, encoded, lay_out, noise, run_script

PICTURES = [noise(4, 6, 3, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar", "bucket"])
def test_class_folders_with_the_usual_clutter(tmp_path, new_path, packing, request):
    names = ["cat/2.png", "cat/10.PNG", "dog/1.png"]
    files = {f"pets/{name}": encoded(pixels) for name, pixels in zip(names, PICTURES, strict=True)}
    clutter = ["pets/.DS_Store", "__MACOSX/pets/cat/._2.png", "README.md", "pets/cat/Thumbs.db"]
    source, options = lay_out(tmp_path / "in", files | dict.fromkeys(clutter, b"?")), None
    if packing:
        source = shutil.make_archive(tmp_path / "a", packing.replace("bucket", "zip"), source)
    if packing == "bucket":
        import s3fs

        bucket = request.getfixturevalue("bucket")
        s3fs.S3FileSystem(**bucket.options).put_file(source, f"{bucket.url}.zip")
        source, options = f"{bucket.url}.zip", bucket.options
    ds = cw.ingest(source, new_path(), source_options=options)
    assert_same(ds[:], {"image": PICTURES, "label": np.array([0, 0, 1]), "path": names})
    assert ds.schema["label"].names == ["cat", "dog"]


def test_member_names_are_only_names_and_expansion_is_bounded(tmp_path, new_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../outside.png", encoded(PICTURES[0]))
    assert_same(cw.ingest(tmp_path / "a.zip", new_path())[0]["image"], PICTURES[0])
    assert not list(tmp_path.parent.glob("outside.png"))
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.png", bytes(270_000_000))
    with pytest.raises(cw.InputError, match="expands to over"):
        cw.ingest(tmp_path / "b.zip", new_path())


def test_masks_are_matched_by_name(tmp_path, new_path):
    masks = [noise(4, 6, seed=seed) for seed in range(2)]
    files = {f"photos/{c}/1.jpg": encoded(PICTURES[0], "jpeg") for c in "ab"}
    lay_out(
        tmp_path, files | {f"masks/{c}/1.png": encoded(m) for c, m in zip("ab", masks, strict=True)}
    )
    assert_same(
        cw.ingest(tmp_path / "photos", new_path(), masks=tmp_path / "masks")["mask"][:], masks
    )


def test_masks_may_share_an_archive_with_their_photos(tmp_path, new_path):
    files = {"1.jpg": encoded(PICTURES[0], "jpeg"), "1.png": encoded(noise(4, 6))}
    archive = shutil.make_archive(tmp_path / "a", "zip", lay_out(tmp_path / "in", files))
    assert_same(cw.ingest(archive, new_path(), masks=archive)["mask"][:], [noise(4, 6)])


def test_frames_come_in_natural_order(tmp_path, new_path):
    numbered = dict(zip((1, 2, 10), map(encoded, PICTURES), strict=True))
    videos = ["run/v1", "sit/v2"]
    lay_out(tmp_path / "in", {f"{v}/{n}.png": data for v in videos for n, data in numbered.items()})
    expected = {"video": [np.array(PICTURES)] * 2, "label": np.array([0, 1]), "path": videos}
    assert_same(cw.ingest(tmp_path / "in", new_path())[:], expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_masks_in_every_form(tmp_path, new_path):
    mask, square = noise(40, 60) > 200, np.zeros((40, 60), bool)
    mask[:, 10:50], square[1:3, 1:4] = True, True
    packed = coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    forms = [[[1, 1, 4, 1, 4, 3, 1, 3], [0, 0, 9, 9]], {"counts": packed}, {"counts": [0, 2400]}]
    notes = [
        {"image_id": 1, "category_id": n, "bbox": [1, 1, 3, 2], "segmentation": form}
        for n, form in enumerate(forms)
    ]
    for form in forms[1:]:
        form["size"] = [40, 60]
    images = [{"id": n, "file_name": "a.png", "height": 40, "width": 60} for n in (1, 2)]

    def ingest():
        text = "\ufeff" + json.dumps({"images": images, "annotations": notes}, indent=1)
        files = {"notes.json": text.replace("\n", "\r\n").encode(), "a.png": encoded(noise(40, 60))}
        return cw.ingest(lay_out(tmp_path / "in", files), new_path())

    expected = [np.array([square, mask, np.ones_like(mask)]), np.zeros((0, 40, 60), bool)]
    assert_same(ingest()["masks"][:], expected)
    forms[2]["counts"] = [0, 2399]
    with pytest.raises(cw.InputError, match=r"a\.png: the runs"):
        ingest()


def test_arrays_keep_their_values_as_shapes_and_types_vary(tmp_path, new_path):
    (root := tmp_path / "in").mkdir()
    np.savez(root / "1.npz", x=np.ones((2, 3), "u1"), name="one")
    scipy.io.savemat(root / "2.mat", {"x": np.full((5, 3), 0.5), "name": "two"})
    with h5py.File(root / "3.h5", "w") as file:
        file["x"], file["name"], file["group/y"] = np.zeros((0, 3)), "three", 7
    (root / "4.npy").write_bytes(b"broken")
    ds = cw.ingest(root, new_path(), exclude="4.*")
    assert_same(ds["x"][:], [np.ones((2, 3)), np.full((5, 3), 0.5), np.zeros((0, 3))])
    assert (ds["name"][:], ds["group/y"][:]) == (["one", "two", "three"], [None, None, 7])
    np.savez(tmp_path / "all.npz", x=noise(5, 2), y=np.arange(5))
    stacked = cw.ingest(tmp_path / "all.npz", new_path(), stacked=True)
    assert_same(stacked[:], {"x": noise(5, 2), "y": np.arange(5)})


def test_a_pickled_array_is_not_loaded(tmp_path, new_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(cw.InputError, match=r"a\.npy.*pickle"):
        cw.ingest(tmp_path / "a.npy", new_path())


AEDAT_3 = struct.pack("<HHIIIIII", 1, 0, 8, 4, 1, 2, 2, 1) + struct.pack(
    "<4I", 5 << 17 | 6 << 2 | 3, 7, 0, 8
)
RECORDINGS = {
    "a.bin": (bytes([0, 240, 0, 0, 0, 5, 6, 128, 1, 0]), [(8192 + 256, 5, 6, 1)]),
    "a.dat": (b"% Date\n\x0c\x08" + struct.pack("<2I", 9, 1 << 28 | 6 << 14 | 5), [(9, 5, 6, 1)]),
    "first.dat": (
        b"% Version 1\n\0\x08" + struct.pack("<2I", 9, 1 << 17 | 239 << 9 | 303),
        [(9, 303, 239, 1)],
    ),
    "dvs.aedat": (
        b"#!AER-DAT2.0\r\n" + struct.pack(">4I", 5 << 8 | 13, 2**32 - 1, 0, 3),
        [(2**32 - 1, 121, 122, 0), (2**32 + 3, 127, 127, 1)],
    ),
    "davis.aedat": (
        b"#!AER-DAT2.0\n# AEChip: x.DAVIS240C\n"
        + struct.pack(">4I", 1 << 31, 1, 1 << 22 | 5 << 11, 2),
        [(2, 237, 178, 1)],
    ),
    "three.aedat": (b"#!AER-DAT3.1\r\n#!END-HEADER\r\n" + AEDAT_3, [(2**31 + 7, 5, 6, 1)]),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_event_formats_that_we_read_ourselves(tmp_path, new_path, name):
    data, expected = RECORDINGS[name]
    assert (
        cw.ingest(lay_out(tmp_path, {name: data}) / name, new_path())[0]["events"].tolist()
        == expected
    )
    with pytest.raises(cw.InputError, match=f"{name}: it is cut short"):
        cw.ingest(lay_out(tmp_path, {name: data[:-1]}) / name, new_path())


def test_mixed_files_need_a_choice(tmp_path, new_path):
    root = lay_out(tmp_path / "in", {"a.png": encoded(PICTURES[0]), "a.csv": b"a\n1"})
    with pytest.raises(cw.InputError, match=r"both images and table.*--kind"):
        cw.ingest(root, new_path())
    assert cw.ingest(root, new_path(), kind="table")[0] == {"a": 1}


def test_a_tar_of_dotted_names_and_links_imports_as_its_folder_does(tmp_path, new_path):
    root = lay_out(tmp_path / "in", {f"cat.{n}.png": encoded(PICTURES[n]) for n in range(2)})
    (root / "cat.2.png").hardlink_to(root / "cat.0.png")
    (root / "cat.3.png").symlink_to("cat.1.png")
    for source in root, shutil.make_archive(tmp_path / "a", "tar", root):
        assert_same(cw.ingest(source, new_path())["image"][:], PICTURES[:2] * 2)


def test_coco_classes_with_no_name_or_a_shared_one(tmp_path, new_path):
    (tmp_path / "a.png").write_bytes(encoded(noise(9, 9, 3)))
    document = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "category_id": n, "bbox": [0, 0, 1, 1]} for n in (9, 2)],
        "categories": [{"id": 2, "name": "mouse"}, {"id": 0, "name": "mouse"}, {"id": 5}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(document))
    ds = cw.ingest(tmp_path, new_path())
    assert ds.schema["labels"].names == {2: "mouse (2)", 0: "mouse (0)", 5: "5", 9: "9"}
    assert ds[0]["labels"].tolist() == [9, 2] and "keypoints" not in ds


def test_hdf5_compressed_with_blosc(tmp_path):
    x = np.arange(4096, dtype="u2") % 640
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events/x", data=x, **hdf5plugin.Blosc("zstd"))
    code = """
        import sys, chunkwell as cw
        sys.modules["hdf5plugin"] = None
        try:
            cw.ingest("a.h5", "without")
        except ImportError as error:
            print(error)
        del sys.modules["hdf5plugin"]
        cw.ingest("a.h5", "out")
    """
    assert "chunkwell[arrays]" in run_script(tmp_path, code)
    assert_same(cw.open(tmp_path / "out")[0]["events/x"], x)


def test_an_hdf5_file_of_recordings(tmp_path, new_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for n, name in enumerate(["up/1", "down/1"]):
            file[name] = np.array(
                [(n, 2, 0.5, 1)], [("x", "u2"), ("y", "u2"), ("ts", "f4"), ("p", "i1")]
            )
    with pytest.raises(cw.InputError, match="--time-unit"):
        cw.ingest(tmp_path / "a.h5", new_path())
    ds = cw.ingest(tmp_path / "a.h5", new_path(), time_unit="s")
    assert ds["path"][:] == ["down/1", "up/1"] and ds.schema["label"].names == ["down", "up"]
    assert ds[0]["events"].tolist() == [(500_000, 1, 2, 1)]

"""Every real file imports to what an established reader returns."""

import csv
import hashlib
import json

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image, ImageSequence

import chunkwell as cw
from support import DATA, assert_same, event_digest, expected_files, needs_data

pytestmark = [needs_data, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.mark.parametrize("name", expected_files("coco/tiny_coco/annotations"))
def test_coco(new_path, name):
    ds = cw.ingest(DATA / name, new_path(), images=DATA / "coco/tiny_coco/train2017")
    facts, found = expected_files(name)[name], {}
    source = json.loads((DATA / name).read_bytes())
    notes = [note for metadata in ds["metadata"] for note in metadata["annotations"]]
    bare = [{k: v for k, v in n.items() if k != "segmentation"} for n in source["annotations"]]
    assert sorted(notes, key=lambda n: n["id"]) == sorted(bare, key=lambda n: n["id"])
    for number, row in enumerate(ds):
        photo = DATA / "coco/tiny_coco/train2017" / row["metadata"]["file_name"]
        assert ds["image"].raw(number) == photo.read_bytes()
        instances = [note for note in row["metadata"]["annotations"] if "bbox" in note]
        assert row["labels"].tolist() == [note["category_id"] for note in instances]
        assert_same(row["boxes"], np.array([n["bbox"] for n in instances], "f4").reshape(-1, 4))
        for note, mask in zip(instances, row["masks"], strict=True):
            found[str(note["id"])] = [mask.sum(), hashlib.sha256(mask).hexdigest()[:16]]
    assert len(ds) == 50 and found == facts.get("masks", found if "keypoints" in name else {})


@pytest.mark.parametrize("folder", ["images", "events/nmnist"])
def test_folders_of_classes(new_path, folder):
    ds, files = cw.ingest(DATA / folder, new_path()), expected_files(folder + "/")
    assert len(ds) == len(files)
    for number, row in enumerate(ds.select(columns=["path", "label"])):
        facts = files[f"{folder}/{row['path']}"]
        assert ds.schema["label"].names[row["label"]] == row["path"].split("/")[0]
        if folder == "images":
            assert hashlib.sha256(ds["image"].raw(number)).hexdigest() == facts["sha256"]
        else:
            assert event_digest(ds["events"][number]) == facts["txyp_sha256"]


def test_voc_masks_beside_their_photos(new_path):
    ds = cw.ingest(DATA / "voc", new_path(), masks=DATA / "voc")
    digests = [hashlib.sha256(mask).hexdigest() for mask in ds["mask"]]
    names = [f"voc/refinenet/{path[:-3]}png" for path in ds["path"]]
    assert len(ds) == 4 and digests == [expected_files(n)[n]["pixels_sha256"] for n in names]


@pytest.mark.parametrize("name", [n for n in expected_files("events/") if "/nmnist/" not in n])
def test_event_files(new_path, name):
    facts, events = expected_files(name)[name], cw.ingest(DATA / name, new_path())[0]["events"]
    if name.endswith(".mat"):
        train = scipy.io.loadmat(DATA / name)["spiketrain"]
        signs = train[events["y"] * 10 + events["x"], np.arange(facts["events"]["n_events"])]
        assert (signs == 2 * events["p"] - 1).all()
        assert np.abs(events["t"] - train[100] * 1e6).max() <= 0.5
    else:
        if "dvs128" in name:  # Its reader, tonic, exchanges the axes and inverts nothing.
            events["x"], events["y"], events["p"] = (
                127 - events["y"],
                127 - events["x"],
                1 - events["p"],
            )
            assert np.std(events["x"]) > 1.5 * np.std(events["y"])  # The walker is tall and thin.
        assert len(events) == facts["n_events"]
        assert not len(events) or event_digest(events) == facts["txyp_sha256"]


def test_prophesee_files_have_the_sensor_that_their_plug_in_names(new_path):
    with pytest.raises(cw.InputError, match=r"states 640x480; .* states 1280x720"):
        cw.ingest(DATA / "events/prophesee", new_path())


@pytest.mark.parametrize("name", expected_files("mat/"))
def test_matlab_files(new_path, name):
    facts = expected_files(name)[name]
    if "teststruct_" in name or "testfile2" in name:
        with pytest.raises(cw.InputError, match=f"variable '{min(facts['variables'])}'.*complex"):
            cw.ingest(DATA / name, new_path())
        return
    row = cw.ingest(DATA / name, new_path())[0]
    assert row.keys() - {"path"} == facts["variables"].keys()
    for variable, about in facts["variables"].items():
        value, kind = row[variable], about["matlab_class"]
        if kind in ("cell", "struct"):
            assert isinstance(value, list | dict)
            for struct in [value] if isinstance(value, dict) else value:
                assert "members" not in about or sorted(struct) == sorted(about["members"])
        elif facts["mat_version"] != "7.3":
            expected = scipy.io.loadmat(DATA / name)[variable]
            expected = expected.toarray() if hasattr(expected, "toarray") else expected
            np.testing.assert_array_equal(value, expected)
            assert kind != "double" or value.dtype in (np.float64, np.complex128)
        else:
            with h5py.File(DATA / name) as file:
                stored = file[variable][()]
            if kind == "char":
                assert value == "".join(map(chr, stored.flat))
            else:
                assert_same(value, np.zeros(stored) if about["empty"] else stored.T.copy())


def test_matlab_cells_and_structs(new_path):
    row = cw.ingest(DATA / "mat/scipy/testcellnest_6.1_SOL2.mat", new_path())[0]
    assert row["testcellnest"] == [1, [2, 3, [4, 5]]]
    row = cw.ingest(DATA / "mat/scipy/teststructarr_7.4_GLNX86.mat", new_path())[0]
    assert row["teststructarr"] == [{"one": 1, "two": 2}, {"one": "number 1", "two": "number 2"}]


def test_json_documents(new_path):
    ds = cw.ingest(DATA / "json/jsontestsuite", new_path())
    assert len(ds) == len(expected_files("json/jsontestsuite"))
    for row in ds:
        document = json.loads((DATA / "json/jsontestsuite" / row["path"]).read_bytes())
        assert_same(row["value"], document)
    lines = (DATA / "json/gsm8k/test.jsonl").read_bytes().splitlines()
    assert list(cw.ingest(DATA / "json/gsm8k", new_path())) == list(map(json.loads, lines))


@pytest.mark.parametrize("name", expected_files("json/penguins", "json/raccoon"))
def test_csv_files(new_path, name):
    ds = cw.ingest(DATA / name, new_path(), missing="NA")
    assert list(ds.schema) == expected_files(name)[name]["columns"]
    with open(DATA / name, newline="") as file:
        for row, cells in zip(ds, csv.DictReader(file), strict=True):
            for field, cell in cells.items():
                value = row[field]
                assert value == (
                    None if cell == "NA" else cell if type(value) is str else float(cell)
                )


@needs_data
def test_coco_keypoints(new_path):
    root = DATA / "coco/tiny_coco"
    ds = cw.ingest(root / "annotations/person_keypoints_train2017.json", new_path(), images=root)
    assert ds.schema["keypoints"] == cw.Keypoints(
        17, [(n, n + 1) for n in range(1, 17, 2)], nullable=True
    )
    assert ds.schema["labels"] == cw.Labels({1: "person"}, "int32")
    for row in ds.select(columns=["keypoints", "metadata"]):
        expected = [note["keypoints"] for note in row["metadata"]["annotations"]]
        assert row["keypoints"].reshape(-1, 51).tolist() == expected


def formats(*prefixes):
    return expected_files(*prefixes, listing="expected-formats.json")


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array)).hexdigest()


@pytest.mark.parametrize("name", formats("tiff/"))
def test_geotiffs(new_path, name):
    image, facts = cw.ingest(DATA / name, new_path())[0]["image"], formats(name)[name]
    assert [list(image.shape), image.dtype, digest(image)] == [
        facts[k] for k in ("shape", "dtype", "sha256")
    ]


def test_every_page_of_a_tiff(new_path):
    path = DATA / "images/variants/multipage.tiff"
    expected = [np.array(page.convert("RGB")) for page in ImageSequence.Iterator(Image.open(path))]
    assert_same(cw.ingest(path, new_path())[0]["pages"], expected)


@pytest.mark.parametrize("name", formats("webdataset/"))
def test_shards(new_path, name):
    facts = formats(name)[name]
    ds = cw.ingest(DATA / "webdataset", new_path(), include=name.split("/")[1])
    assert ds["__key__"][:3] == facts["first_keys"] and list(ds.schema)[1:] == facts["fields"]
    alone = {row["__key__"]: row for row in cw.ingest(DATA / name, new_path())}
    assert len(ds) == len(alone) == facts["rows"]
    assert_same([alone[key] for key in ds["__key__"]], list(ds))


def test_petastorm(new_path):
    rows = sorted(cw.ingest(DATA / "parquet/petastorm", new_path()), key=lambda row: row["id"])
    facts = formats("parquet/")["parquet/petastorm"]
    for column in "image_png", "matrix":
        assert digest([row[column] for row in rows]) == facts[f"{column}_by_id_sha256"]


def test_davis_and_hdf5_recordings(new_path):
    (davis, of_davis), (table, of_table) = formats("events/").items()
    assert event_digest(cw.ingest(DATA / davis, new_path())[0]["events"]) == of_davis["txyp_sha256"]
    ds = cw.ingest(DATA / table, new_path(), time_unit="s")
    assert {row["path"]: len(row["events"]) for row in ds} == of_table["recordings"]
    with h5py.File(DATA / table) as file:
        for row in ds:
            stored = file[row["path"]][()]
            assert all((row["events"][name] == stored[name]).all() for name in "xyp")
            assert np.abs(row["events"]["t"] - stored["ts"].astype(float) * 1e6).max() <= 0.5


def test_pascal_voc(new_path):
    ds = cw.ingest(DATA / "voc_xml/BCCD", new_path())
    names = ds.schema["labels"].names
    found = [[[names[n], *box] for n, box in zip(r["labels"], r["boxes"], strict=True)] for r in ds]
    assert found == [facts["objects"] for facts in formats("voc_xml/").values()]


def test_yolo(new_path):
    ds, expected = cw.ingest(DATA / "yolo/coco8", new_path()), formats("yolo/")
    assert [f"yolo/coco8/labels/{path[:-3]}txt" for path in ds["path"]] == list(expected)
    for row, facts in zip(ds, expected.values(), strict=True):
        objects, size = np.array(facts["objects"]), row["image"].shape[1::-1]
        assert row["labels"].tolist() == objects[:, 0].tolist() and row["path"].startswith(
            row["split"]
        )
        np.testing.assert_allclose(row["boxes"], objects[:, 1:] * (size * 2), rtol=1e-6)


def test_panoptic_segments_are_the_masks_of_the_same_photos_as_runs(new_path):
    root = DATA / "coco/panoptic"
    panoptic = cw.ingest(root / "panoptic_examples.json", new_path(), images=root / "input_images")
    folders = {"images": root / "input_images", "masks": root / "panoptic_examples"}
    assert_same(cw.ingest(root / "panoptic_examples.json", new_path(), **folders)[:], panoptic[:])
    runs = cw.ingest(root, new_path(), exclude="panoptic_examples*")
    assert [len(m) for m in panoptic["masks"]] == formats("coco/")[
        "coco/panoptic/panoptic_examples.json"
    ]["segments"]
    for name in "masks", "boxes", "labels":
        assert_same(panoptic[name][:], runs[name][:])

"""The labelled event datasets, in files built from their published descriptions."""

import gzip
import io
import json

import h5py
import hdf5plugin
import numpy as np
import pytest

import chunkwell as cw
from chunkwell.cli.main import main
from recordings import aedat3, cut
from support import (
    DATA,
    assert_same,
    events,
    imported,
    label_names,
    lay_out,
    needs_data,
    peak_below,
    tar_of,
)

GESTURES = events(50_000, (128, 128, 2), 9_000_000)
CARS = events(70_000, (304, 240, 2))
LABELS = "class,startTime_usec,endTime_usec\r\n1,1000,4000000\r\n11,5000000,8000000\r\n"
BOX_FIELDS = [("x", "f4"), ("y", "f4"), ("w", "f4"), ("h", "f4"), ("class_id", "u1")]


def dat(source, header="% Version 2\n% Height 240\n% Width 304\n"):
    words = source["p"] << 28 | source["y"] << 14 | source["x"]
    return header.encode() + b"\x00\x08" + np.stack([source["t"], words], 1).astype("<u4").tobytes()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def hdf5(arrays, **options):
    with h5py.File(file := io.BytesIO(), "w") as root:
        for name, array in arrays.items():
            root.create_dataset(name, data=array, **(options if np.ndim(array) else {}))
    return file.getvalue()


DVS_GESTURE = {
    "DvsGesture/user01_led.aedat": aedat3(GESTURES),
    "DvsGesture/user01_led_labels.csv": LABELS,
    "DvsGesture/user24_lab.aedat": aedat3(GESTURES[::2]),
    "DvsGesture/user24_lab_labels.csv": "class,startTime_usec,endTime_usec\n2,0,50000\n",
    "DvsGesture/trials_to_train.txt": "user01_led.aedat\n\n",
    "DvsGesture/trials_to_test.txt": "user24_lab.aedat\r\n",
    "DvsGesture/gesture_mapping.csv": "action,label\nhand_clapping,1\nwave,2\nother,11\n",
}


@pytest.mark.parametrize("is_packed", [False, True])
def test_dvs_gesture_is_one_command(tmp_path, is_packed):
    source = lay_out(tmp_path / "in", DVS_GESTURE)
    if is_packed:
        members = [(name, (source / name).read_bytes()) for name in DVS_GESTURE]
        (source := tmp_path / "DvsGesture.tar.gz").write_bytes(tar_of(members, "w:gz"))
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(source), str(tmp_path / "ds")])
    ds = cw.open(tmp_path / "ds")
    assert ds.schema["events"] == cw.Events((128, 128, 2))
    assert_same(ds["events"][:], [GESTURES, GESTURES[::2].copy()])
    assert ds["split"][:] == ["train", "test"]
    view, names = ds.windows("events", segments="gestures"), ds.attrs["class_names"]["label"]
    assert [names[n] for n in view["label"][:]] == ["hand_clapping", "other", "wave"]
    assert_same(view[1]["events"], cut(GESTURES, 5_000_000, 8_000_000))


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff" + LABELS.upper() + "\r\n,,\r\n",
        LABELS.replace(",", ";"),
        "Trial 1\n\n" + LABELS.replace(",", "\t"),
        "end, start, label\n4000000, 1000, 1\n8e6, 5000000.0, 11\n",
    ],
)
def test_labels_as_people_save_them_beside_one_file(tmp_path, new_path, labels):
    root = lay_out(tmp_path / "in", {"a.aedat": aedat3(GESTURES[:99]), "a_labels.csv": labels})
    found = cw.ingest(root / "a.aedat", new_path())[0]["gestures"]
    assert found.tolist() == [(1000, 4_000_000, 1), (5_000_000, 8_000_000, 11)]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS + "3,9,8\n", "line 4: the segment ends at 8, before it starts at 9"),
        (LABELS + "3,,8\n", "line 4: startTime_usec is empty"),
        (LABELS + "3,0.5,8\n", "0.5, not a whole number"),
        (LABELS + "wave,1,8\n", "line 4: class is 'wave'"),
        (LABELS.replace("usec", "sec"), "needs the columns"),
        (LABELS.replace("class", "kind"), "needs the columns.*found ..kind., .startTime_usec"),
    ],
)
def test_bad_labels_are_named_and_cost_only_their_recording(tmp_path, new_path, labels, message):
    root = lay_out(tmp_path / "in", {**DVS_GESTURE, "DvsGesture/user24_lab_labels.csv": labels})
    with pytest.raises(cw.InputError, match=f"user24_lab_labels.csv.*{message}"):
        cw.ingest(root, new_path())
    ds, said = imported(root, new_path(), skip_bad=True)
    assert_same(ds["events"][:], [GESTURES])
    assert "user24_lab" in said


def test_labels_that_are_missing_or_change_are_said(tmp_path):
    root = lay_out(tmp_path / "in", DVS_GESTURE)
    (root / "DvsGesture/user24_lab_labels.csv").rename(root / "DvsGesture/stray_labels.csv")
    ds, said = imported(root, tmp_path / "ds")
    assert ds[1]["gestures"] is None and "no file of labels" in said and "stray_labels.csv" in said
    lay_out(root, {"DvsGesture/user01_led_labels.csv": LABELS.replace("11,", "7,")})
    with pytest.raises(cw.ChunkwellError, match="user01_led"):
        cw.ingest(root, tmp_path / "ds")


@pytest.mark.parametrize("rows", ["wave,inf\n", "wave,1\nclap,1\n", "wave,-1\n", "wave,1,2\n"])
def test_class_names_that_cannot_be_numbered_are_reported(tmp_path, new_path, rows):
    files = {**DVS_GESTURE, "DvsGesture/gesture_mapping.csv": "action,label\n" + rows}
    ds, said = imported(lay_out(tmp_path / "in", files), new_path())
    assert ds[1]["gestures"].tolist() == [(0, 50_000, 2)]
    assert "class_names" not in ds.attrs and "gesture_mapping.csv" in said


def test_gen1_and_1mpx_boxes_share_a_column_under_the_newer_names(tmp_path, new_path):
    old = [("ts", "u8"), *BOX_FIELDS, ("confidence", "f4"), ("track_id", "u4")]
    new = np.dtype([("t", "i8"), *BOX_FIELDS, ("track_id", "u4"), ("class_confidence", "f4")], True)
    files = {
        "train/a_td.dat": dat(CARS),
        "train/a_bbox.npy": npy(np.array([(99_999, -2, 3, 40, 50, 1, 0.5, 7)] * 2, old)),
        "val/b_td.dat": dat(CARS[:9]),
        "val/b_bbox.npy": npy(np.array([(5, 1, 2, 3, 4, 0, 8, 0.25)], new)),
        "val/c_td.dat": dat(CARS[:0]),
        "val/c_bbox.npy": npy(np.zeros(0, new)),
        "label_map_dictionary.json": json.dumps({"0": "car", "1": "pedestrian"}),
    }
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert ds.schema["events"] == cw.Events((304, 240, 2)) and "label" not in ds
    assert ds["split"][:] == ["train", "val", "val"]
    assert list(ds.attrs["class_names"]["class_id"]) == ["car", "pedestrian"]
    first, second = ds.windows("events", "50ms", ending_at="boxes")
    assert_same(first["events"], cut(CARS, 50_000, 100_000))
    assert first["boxes"].dtype.names[-2:] == ("class_confidence", "track_id")
    assert first["boxes"].tolist() == [(49_999, -2, 3, 40, 50, 1, 0.5, 7)] * 2
    assert second["boxes"].tolist() == [(49_999, 1, 2, 3, 4, 0, 0.25, 8)]


@pytest.mark.parametrize("boxes", [b"text", npy(np.zeros((2, 4))), npy(np.array([None]))])
def test_a_bad_file_of_boxes_is_named(tmp_path, new_path, boxes):
    with pytest.raises(cw.InputError, match=r"a_bbox\.npy is not"):
        cw.ingest(
            lay_out(tmp_path / "in", {"a_td.dat": dat(CARS), "a_bbox.npy": boxes}), new_path()
        )


def test_events_outside_the_sensor_are_an_error_or_dropped_and_counted(tmp_path, capsys):
    (strays := CARS.copy())["x"][[40_000, 69_999]] = 304, 5000
    source, path = str(lay_out(tmp_path / "in", {"a.dat": dat(strays)})), str(tmp_path / "ds")
    with pytest.raises(cw.InputError, match=r"a\.dat: event 40000 has x=304.*--drop-outside"):
        cw.ingest(source, tmp_path / "refused")
    with pytest.raises(SystemExit, match="0"):
        main(["import", source, path, "--drop-outside"])
    assert "Dropped 2 events outside the sensor: a.dat" in "".join(capsys.readouterr())
    assert_same(cw.open(path)["events"][:], [np.delete(CARS, [40_000, 69_999])])


def test_a_long_file_is_read_in_packets(tmp_path, new_path):
    root = lay_out(tmp_path / "in", {"a.dat": dat(source := events(6_000_000, (304, 240, 2)))})
    with peak_below(6 * len(source)):
        ds = cw.ingest(root, new_path())
    assert_same(ds[0]["events"], source)


def test_a_clock_that_wraps_between_packets_goes_on(tmp_path, new_path):
    (source := CARS.copy())["t"] = 2**32 + 10 * (np.arange(len(CARS)) - 32_768)
    assert_same(
        cw.ingest(lay_out(tmp_path, {"a.dat": dat(source)}), new_path())[0]["events"], source
    )


@needs_data
def test_a_chip_is_named_where_the_header_does_not(tmp_path, new_path):
    real = DATA / "events/aedat2_davis/IMU_translBoxes.aedat"
    root = lay_out(tmp_path / "in", {"a.aedat": real.read_bytes().replace(b"AEChip", b"Camera")})
    with pytest.raises(cw.InputError, match="name it with --chip: dvs128, davis240"):
        cw.ingest(root, new_path())
    expected = cw.ingest(real, new_path())
    named = cw.ingest(root, new_path(), chip="DAVIS240")
    assert named.schema == expected.schema
    assert_same(named["events"][:], expected["events"][:])
    with pytest.raises(cw.ChunkwellError, match="dvs128"):
        cw.ingest(root, new_path(), chip="retina")


def heidelberg(times, units, labels, speakers=()):
    with h5py.File(file := io.BytesIO(), "w") as root:
        for name, values, dtype in ("times", times, "f2"), ("units", units, "u2"):
            ragged = root.create_dataset(f"spikes/{name}", len(values), h5py.vlen_dtype(dtype))
            for row, own in enumerate(values):
                ragged[row] = np.array(own, dtype)
        root["labels"], root["extra/keys"] = np.array(labels, "u2"), [b"zero", b"one", b"null"]
        if speakers:
            root["extra/speaker"], root["extra/meta_info/age"] = speakers, [25, 31]
    return file.getvalue()


@pytest.mark.parametrize("is_shd", [True, False], ids=["SHD", "SSC"])
def test_the_heidelberg_datasets_are_one_command(tmp_path, new_path, is_shd):
    train = heidelberg([[0.25, 0.5], []], [[699, 0], []], [2, 0], [1, 0] * is_shd)
    test = heidelberg([[0.125]], [[5]], [1], [1] * is_shd)
    files = {"x_train.h5.gz": gzip.compress(train), "x_test.h5.gz": gzip.compress(test)}
    root = lay_out(tmp_path / "in", files if is_shd else {"x_train.h5": train, "x_test.h5": test})
    ds = cw.ingest(root, new_path())
    assert ds.schema["events"] == cw.Events((700, 1, 1))
    assert [one.tolist() for one in ds["events"]] == [
        [(125_000, 5)],
        [(250_000, 699), (500_000, 0)],
        [],
    ]
    assert label_names(ds) == ["one", "null", "zero"]
    assert ds["split"][:] == ["test", "train", "train"]
    assert ("speaker" in ds) == is_shd
    if is_shd:
        assert ds["speaker"][:].tolist() == [1, 1, 0] and list(ds.attrs["speakers"]["age"]) == [
            25,
            31,
        ]


def test_dsec_is_one_command_and_its_times_are_those_of_its_labels(tmp_path, new_path):
    source, offset = events(90_000, (640, 480, 2)), 49_599_300_165
    arrays = {f"events/{n}": source[n].astype(d) for n, d in zip("txyp", "IHHB", strict=True)}
    arrays |= {"t_offset": offset, "ms_to_idx": source["t"].searchsorted(np.arange(300) * 1000)}
    tracks = np.array([(offset + 200_000, 1, 2, 3, 4, 2)], [("t", "u8"), *BOX_FIELDS])
    files = {
        "train/zurich_00_a/events/left/events.h5": hdf5(arrays, **hdf5plugin.Blosc("zstd")),
        "train/zurich_00_a/events/left/rectify_map.h5": hdf5({"rectify_map": np.zeros((4, 6, 2))}),
        "train/zurich_00_a/events/right/events.h5": hdf5(arrays),
        "train/zurich_00_a/object_detections/left/tracks.npy": npy(tracks),
    }
    ds, said = imported(lay_out(tmp_path / "in", files), new_path())
    source["t"] += offset
    assert_same(ds["events"][:], [source, source])
    assert ds.schema["events"] == cw.Events((640, 480, 2)) and "rectify_map.h5" in said
    (window,) = ds.windows("events", "50ms", ending_at="boxes")
    assert_same(window["events"], cut(source, offset + 150_001, offset + 200_001))
    assert ds.attrs["class_names"]["class_id"][window["boxes"]["class_id"][0]] == "car"


def dsec_sequence(number, events_in, tracks_in=None):
    arrays = {f"events/{name}": np.array([number], "u2") for name in "txy"}
    arrays |= {"events/p": [True], "t_offset": 0, "ms_to_idx": [0]}
    files = {f"{events_in}/events/left/events.h5": hdf5(arrays)}
    tracks = np.array([(number, 1, 2, 3, 4, 2)], [("t", "u8"), *BOX_FIELDS])
    return files | (
        {f"{tracks_in}/object_detections/left/tracks.npy": npy(tracks)} if tracks_in else {}
    )


@pytest.mark.parametrize(
    "places",
    [
        [("a", "a"), ("b", "b"), ("c",)],
        [("dsec/test/a",), ("dsec/train/b", "dsec/train/b"), ("dsec/train/c", "dsec/train/c")],
        [("train_events/a", "train_labels/a"), ("train_events/b",), ("train_events/c", "x/y/c")],
        [("monday/a", "monday/a"), ("sunday/a",), ("tuesday/a", "tuesday/a")],
    ],
)
def test_each_dsec_sequence_gets_its_own_boxes(tmp_path, new_path, places):
    for number, own in enumerate(places):
        root = lay_out(tmp_path / "in", dsec_sequence(number, *own))
    found = {
        row["events"]["t"][0]: None if row["boxes"] is None else row["boxes"]["t"][0]
        for row in cw.ingest(root, new_path())
    }
    assert found == {number: number if own[1:] else None for number, own in enumerate(places)}


def test_class_folders_stay_beside_labels_and_other_tables(tmp_path, new_path):
    files = dict.fromkeys(["cat/a.aedat", "cat/b.aedat", "dog/c.aedat"], aedat3(GESTURES[:9]))
    files |= {"cat/a_labels.csv": LABELS, "dog/c_labels.csv": "lighting,quality\nled,5\n"}
    ds, said = imported(lay_out(tmp_path / "in", files), new_path())
    assert label_names(ds) == ["cat", "cat", "dog"] and "dog/c_labels.csv" in said
    assert ds[0]["gestures"]["label"].tolist() == [1, 11] and ds["gestures"][1:] == [None, None]


def test_labels_that_a_pattern_leaves_out_are_said(tmp_path, new_path):
    ds, said = imported(lay_out(tmp_path / "in", DVS_GESTURE), new_path(), include=["*.aedat"])
    assert "gestures" not in ds and "leave out 5 files: 3 .csv, 2 .txt" in said


def test_a_download_beside_its_unpacked_file_is_not_imported_twice(tmp_path, new_path):
    file = heidelberg([[0.125]], [[5]], [1])
    root = lay_out(tmp_path / "in", {"shd_test.h5": file, "shd_test.h5.gz": gzip.compress(file)})
    ds, said = imported(root, new_path())
    assert label_names(ds) == ["one"] and "packed copy of a file beside it): shd_test.h5.gz" in said


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_long_members_of_a_tar_are_read_side_by_side(tmp_path, new_path, mode):
    long = [events(300_000, (304, 240, 2), seed=seed) for seed in range(3)]
    members = [(f"{number}.dat", dat(one)) for number, one in enumerate(long)]
    (source := tmp_path / ("in.tar" + ".gz" * (mode != "w"))).write_bytes(tar_of(members, mode))
    assert_same(cw.ingest(source, new_path(), workers=2)["events"][:], long)

import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from support import assert_same, encoded, events, noise, write

PHOTOS = [encoded(noise(6, 8, 3, seed=seed), "jpeg") for seed in range(3)]
SOURCE = {"image": cw.Image(), "y": cw.Label(["cat", "unused", "dog"])}
TARGET = {"y": cw.Label(["dog", "bird", "cat"]), "image": cw.Image("RGB", nullable=True)}


def by_job(path, source):
    job = cw.create(path, TARGET).write_job()
    job.commit([job.write(source)])


WAYS = {
    "dataset": lambda path, ds: write(path, TARGET, ds),
    "view": lambda path, ds: write(path, TARGET, cw.concat([ds.select([0]), ds.select([1, 2])])),
    "columns": lambda path, ds: write(path, TARGET, {name: ds[name] for name in SOURCE}),
    "more columns": lambda path, ds: write(path, {**TARGET, "z": cw.Text(nullable=True)}, ds),
    "job": by_job,
    "ingest": lambda path, ds: cw.ingest(ds, path, schema=TARGET),
    "ingest without a schema": lambda path, ds: cw.ingest(ds, path),
}


@pytest.fixture
def source(new_path):
    return write(new_path(), SOURCE, {"image": PHOTOS, "y": ["cat", "cat", "dog"]})


@pytest.mark.parametrize("way", WAYS)
def test_labels_carry_over_by_name_and_files_byte_for_byte(new_path, source, way):
    WAYS[way](path := new_path(), source)
    ds = cw.open(path)
    assert [ds.schema["y"].names[index] for index in ds["y"]] == ["cat", "cat", "dog"]
    assert [ds["image"].raw(row) for row in range(3)] == PHOTOS
    assert_same(ds["image"][:], source["image"][:])


def test_a_class_that_the_target_lacks_is_named_and_nothing_is_added(new_path, source):
    with (ds := cw.create(new_path(), {"pet": cw.Label(["cat"])})).writer() as writer:
        with pytest.raises(cw.SchemaError, match=r"row 2: 'dog' is not one .*add_labels"):
            writer.extend({"pet": source["y"]})
        writer.add_labels("pet", ["fox", "dog"])
        writer.extend({"pet": source["y"]})
    assert ds["pet"][:].tolist() == [0, 0, 2]


def test_missing_labels_stay_missing_and_a_number_column_gets_the_index(new_path):
    source = write(new_path(), {"y": cw.Label(list("ab"), nullable=True)}, {"y": ["b", None]})
    assert write(new_path(), {"y": cw.Label(list("ba"), nullable=True)}, source)["y"][:] == [
        0,
        None,
    ]
    assert write(new_path(), {"y": cw.Tensor("int8", ())}, source.select([0]))["y"][0] == 1
    with pytest.raises(cw.SchemaError, match=r"row 1.*nullable"):
        write(new_path(), {"y": cw.Label(list("ba"))}, source)


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("turn", [3, 6])
@pytest.mark.parametrize("file_format", ["jpeg", "png", "tiff", "webp"])
def test_a_photo_stays_turned_as_it_was(new_path, file_format, turn, upright):
    exif = Image.Exif()
    exif[274] = turn
    photo = encoded(noise(6, 8, 3), file_format, exif=exif)
    source = write(new_path(), {"x": cw.Image(upright=upright)}, {"x": [photo]})
    ds = write(new_path(), {"x": cw.Image("RGB", upright=not upright)}, source)
    assert ds["x"].raw(0) == photo
    assert_same(ds[0], source[0])


def test_frames_keep_their_files_and_other_pictures_their_pixels(new_path):
    pictures = [noise(4, 4, 1), noise(4, 4, 5), np.ones((2, 3), np.float32)]
    rows = {"video": [PHOTOS, PHOTOS[:1], []], "image": pictures}
    source = write(new_path(), {"video": cw.Video(), "image": cw.Image()}, rows)
    target = {"video": cw.Video(nullable=True), "image": cw.Image(nullable=True)}
    ds = write(new_path(), target, source)
    assert [ds["video"].raw(row) for row in range(3)] == rows["video"]
    assert_same(list(ds), list(source))


def test_pixels_go_over_where_the_file_does_not_fit(new_path):
    source = write(new_path(), {"x": cw.Image("L")}, {"x": PHOTOS})
    assert_same(list(write(new_path(), {"x": cw.Image(shape=(6, 8))}, source)), list(source))


@pytest.mark.parametrize("target", [None, "L", "RGB", "RGBA"])
@pytest.mark.parametrize("mode", [None, "L", "RGB", "RGBA"])
def test_a_file_never_brings_back_what_the_sources_mode_took_away(new_path, mode, target):
    files = [encoded(noise(6, 8, *axes), "png") for axes in [(), (3,), (4,)]]
    source = write(new_path(), {"x": cw.Image(mode)}, {"x": files})
    ds, as_read = (write(new_path(), {"x": cw.Image(target)}, s) for s in (source, list(source)))
    assert_same(list(ds), list(as_read))
    kept = [mode in (None, target, own) for own in ("L", "RGB", "RGBA")]
    assert [ds["x"].raw(row) == files[row] for row in range(3)] == kept


def test_a_json_null_is_a_missing_value_in_other_kinds(new_path):
    source = write(new_path(), {"x": cw.Json()}, {"x": ["a", None]})
    for ds in (
        write(new_path(), {"x": cw.Text(nullable=True)}, source),
        cw.ingest(source, new_path()),
    ):
        assert ds["x"][:] == ["a", None]


def test_event_times_are_not_read_in_the_targets_unit(new_path):
    source = write(new_path(), {"x": cw.Events((34, 34, 2))}, {"x": [events(50)]})
    assert_same(write(new_path(), {"x": cw.Events((64, 64, 2), "ms")}, source)[0]["x"], events(50))


def test_an_import_of_a_dataset_goes_on_in_the_kinds_that_are_there(new_path, source):
    labels = source.select(columns="y")
    cw.ingest(labels, path := new_path(), dict)  # Plain numbers, as the first release stored.
    assert_same(cw.ingest(labels, path)["y"][:], np.array([0, 0, 2]))

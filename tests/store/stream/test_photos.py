"""What the stages leave for a GPU's decoder. Pillow does here what the GPU is told to."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.stream.batch_builder import BatchBuilder
from chunkwell.stream.deferred import Photos
from chunkwell.stream.pipeline import Role
from chunkwell.stream.threads import on_threads
from chunkwell.transforms import Normalize
from photo_files import CROPS, photo_dataset, photo_files
from support import assert_same, write

DECODER = SimpleNamespace(decodes_photos=lambda: True)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return photo_dataset(tmp_path_factory.mktemp("photos") / "ds")


def deferred(ds, size, **options):
    stream = ds.stream(size, **options)
    pipeline = stream._pipeline
    recipe = pipeline.blueprint.recipe(pipeline.reading.view, DECODER)
    builder = BatchBuilder(recipe, 0, pipeline.blueprint.skips_errors)

    def produce(steps):
        return on_threads(pipeline, stream._thread_options, steps, builder=builder)

    return list(pipeline.loop(Role.of(0, 1), produce, stream.stats))


def carried_out(work):
    result = np.zeros(work.shape, np.uint8)
    result[work.cropped_places] = work.cropped
    for file, (y, x, h, w), window in zip(work.files, work.regions, work.windows, strict=True):
        whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
        assert 0 <= y < y + h <= whole.shape[0] and 0 <= x < x + w <= whole.shape[1]
        pixels = whole[y : y + h, x : x + w].ravel()
        place, corner, down, across, height, width, top, left, bottom, right, flipped = window
        rows, columns = np.mgrid[:height, :width]
        inside = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
        starts = (corner + rows * down + columns * across)[inside]
        assert starts.min() >= 0
        crop = np.full((height, width, 3), work.fill, np.uint8)
        crop[inside] = pixels[starts[:, None] + np.arange(3)]
        resized = Image.fromarray(crop).resize(work.shape[2:0:-1], Image.Resampling.BILINEAR)
        result[place] = np.asarray(resized)[:, :: -1 if flipped else 1]
    return result


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("crop", CROPS)
def test_the_tables_give_the_crops_of_the_cpu(photos, crop, threads):
    (ds, plain), options = photos, {"crop": CROPS[crop], "shuffle": True, "threads": threads}
    (batch,), (expected,) = deferred(ds, 99, **options), ds.stream(99, **options)
    views = [(batch[v], expected[v]) for v in "ab"] if crop == "views" else [(batch, expected)]
    for found, wanted in views:
        work = found.pop("image")
        assert sorted(batch["id"][work.windows[:, 0]]) == list(range(plain))
        errors = abs(carried_out(work).astype(int) - wanted.pop("image")).mean((1, 2, 3))
        assert errors.max() < 1 and not errors[work.cropped_places].any()
    assert_same(batch, expected)


@pytest.mark.parametrize(
    ("options", "is_left"),
    [
        ({"transform": Normalize(0.5, 0.2)}, True),
        ({"transform": {"id": int}}, True),
        ({"transform": {"image": np.flipud}}, False),
        ({"transform": {"image": [np.flipud, Normalize(0.5, 0.2)]}}, False),
        ({"transform": dict}, False),
        ({"collate_fn": lambda rows: cw.collate(rows, ragged="boxes", tensors=False)}, False),
        ({"ragged": "image"}, False),
        ({"pad": "image"}, False),
        ({"decode": {"image": "pil"}}, False),
    ],
)
def test_only_pixels_that_no_other_code_sees_are_left(photos, options, is_left):
    (batch,) = deferred(photos[0], 99, crop=CROPS["centre"], **options)
    assert isinstance(getattr(batch["image"], "values", batch["image"]), Photos) == is_left


def test_a_damaged_file_raises_or_is_skipped_as_without_a_gpu(new_path):
    files = photo_files()[0][8:11]
    table = files[1].index(b"\xff\xc4") + 5
    files[1] = files[1][:table] + b"\x03" + files[1][table + 1 :]
    ds = write(new_path(), {"image": cw.Image("RGB")}, {"image": files})
    with pytest.raises(cw.CorruptionError) as expected:
        list(ds.stream(3, crop=CROPS["centre"]))
    with pytest.raises(cw.CorruptionError) as found:
        deferred(ds, 3, crop=CROPS["centre"])
    assert str(found.value) == str(expected.value)
    (batch,) = deferred(ds, 3, crop=CROPS["centre"], on_error="skip")
    assert [file.tobytes() for file in batch["image"].files] == files[::2]

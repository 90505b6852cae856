"""Photos that a GPU decodes. These tests need the `cuda` extra, and a GPU with JPEG decoders."""

import io

import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.torch import Loader
from chunkwell.torch.device import nvjpeg
from chunkwell.transforms import Normalize
from devices import GPU, on_host
from photo_files import CROPS, photo_dataset, photo_files, picture
from support import DATA, assert_same, encoded, needs_data, write

pytestmark = GPU


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return photo_dataset(tmp_path_factory.mktemp("photos") / "ds")


def decoded(ds, size, workers=0, **options):
    return on_host(
        list(Loader(ds, size, workers, device="cuda", gpu_decode=True, **options)), "cuda"
    )


def errors(found, expected):
    return abs(found.astype(int) - expected).mean((1, 2, 3))


@pytest.mark.parametrize("crop", CROPS)
def test_crops_are_those_of_the_cpu(photos, crop):
    (ds, plain), options = photos, {"crop": CROPS[crop], "shuffle": True}
    (batch,), (expected,) = decoded(ds, 99, **options), ds.stream(99, **options)
    views = [(batch[v], expected[v]) for v in "ab"] if crop == "views" else [(batch, expected)]
    for found, wanted in views:
        each = errors(found.pop("image"), wanted.pop("image"))
        assert 0 < each.max() < 3 and not each[batch["id"] >= plain].any()
    assert_same(batch, expected)


def test_pixels_do_not_depend_on_how_rows_are_grouped(photos, monkeypatch):
    def pixels(size, workers=0, **options):
        batches = decoded(photos[0], size, workers, crop=CROPS["random"], shuffle=True, **options)
        return np.concatenate([batch["image"] for batch in batches])

    expected = pixels(99, threads=0)
    monkeypatch.setattr("chunkwell.torch.device.photos._BYTES_AT_ONCE", 30_000)
    for found in pixels(1), pixels(5, 2), pixels(99, threads=7):
        assert_same(found, expected)
    normalize = Normalize((0.4, 0.5, 0.6), 0.25, channels_first=True, dtype="bfloat16")
    assert_same(pixels(7, transform=normalize), np.stack([normalize(one) for one in expected]))


@needs_data
def test_real_photos_are_within_three_levels_of_pillow(new_path):
    ds = cw.ingest(DATA / "coco/tiny_coco", new_path()).select(None, ["image"])
    (batch,), expected = decoded(ds, 99, crop=cw.crops.RandomResized(224)), []
    for row, ((y, x), (h, w)) in enumerate(
        zip(batch["crop_origin"], batch["crop_shape"], strict=True)
    ):
        image = Image.open(io.BytesIO(ds["image"].raw(row))).crop((x, y, x + w, y + h))
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))
        expected.append(pixels[:, :: -1 if batch["crop_flipped"][row] else 1])
    assert errors(batch["image"], np.array(expected)).max() < 3


@pytest.mark.parametrize("size", [(32, 32), (33, 8192), (8192, 35), (3000, 4000), (40, 9000)])
def test_the_smallest_and_largest_photos(new_path, size):
    files = [encoded(picture(*size, 0), "jpeg", subsampling=n) for n in (0, 2)]
    ds = write(new_path(), {"image": cw.Image()}, {"image": files * 5})
    for crop in cw.crops.RandomResized(64), cw.crops.Patch(32), cw.crops.Letterbox(64):
        (batch,), (expected,) = decoded(ds, 10, crop=crop), ds.stream(10, crop=crop)
        assert errors(batch["image"], expected["image"]).max() < 3


def test_a_damaged_file_raises_or_is_skipped_as_on_the_cpu(new_path):
    files, crop = photo_files()[0][8:11], CROPS["centre"]
    table = files[1].index(b"\xff\xc4") + 5
    files[1] = files[1][:table] + b"\x03" + files[1][table + 1 :]
    ds = write(new_path(), {"image": cw.Image("RGB")}, {"image": files})
    with pytest.raises(cw.CorruptionError, match="row 1"):
        decoded(ds, 3, crop=crop)
    (batch,) = decoded(ds, 3, crop=crop, on_error="skip")
    (expected,) = ds.stream(3, crop=crop, on_error="skip")
    assert errors(batch["image"], expected["image"]).max() < 3


def test_a_file_that_the_decoder_refuses_goes_to_the_cpu_alone(photos, monkeypatch, caplog):
    (ds, _), decode, crop = photos, nvjpeg.Decoder.decode, CROPS["random"]
    (before,), refused = decoded(ds, 99, crop=crop), ds["image"].raw(5)

    def spoiled(decoder, files, *rest):
        decode(decoder, [0 * one if one.tobytes() == refused else one for one in files], *rest)

    monkeypatch.setattr(nvjpeg.Decoder, "decode", spoiled)
    (found,) = decoded(ds, 99, crop=crop)
    each = errors(found["image"], before["image"])
    assert np.flatnonzero(each).tolist() == [5] and each[5] < 3
    assert caplog.text.count("a photo is decoded on the CPU") == 1


def test_by_default_the_gpu_decodes_unless_told_not_to(photos):
    ds, options = photos[0], {"crop": CROPS["random"], "device": "cuda"}
    assert_same(
        on_host(list(Loader(ds, 7, **options)), "cuda"), decoded(ds, 7, crop=options["crop"])
    )
    on_cpu = on_host(list(Loader(ds, 7, gpu_decode=False, **options)), "cuda")
    assert_same(on_cpu, list(ds.stream(7, crop=options["crop"])))

"""Several crops of one decode, and the options that reach into their views."""

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.crops import Center, Letterbox, Patch, RandomResized
from chunkwell.stream.stages import read
from chunkwell.transforms import Normalize
from chunkwell_encoders import kernels
from chunkwell_encoders.codecs import pixels
from crop_oracles import assert_like_pillows, by_formula, clipped_corners, rows_of
from support import assert_same, encoded, noise, turned, write

OBJECTS = ["masks", "boxes", "labels"]
CROPS = {
    "a": RandomResized(24, instances=OBJECTS),
    "b": RandomResized(24, instances=OBJECTS),
    "box": Letterbox((20, 50), instances=OBJECTS),
    "patch": Patch(100, instances=OBJECTS),
}
GEOMETRY = ["crop_origin", "crop_shape", "crop_flipped"]


def smooth(height, width, seed):
    y, x = np.ogrid[:height, :width]
    return np.stack(
        [128 + 99 * np.sin(y / (9 + n) + seed) * np.cos(x / 14) for n in range(3)], 2
    ).astype("u1")


@pytest.fixture
def ds(new_path):
    schema = {
        "image": cw.Image("RGB"),
        "masks": cw.Mask(),
        "boxes": cw.Boxes("xywh"),
        "labels": cw.Labels(["cat", "dog"]),
        "n": cw.Tensor("int64", ()),
    }
    rows = []
    for n in range(20):
        file = turned(smooth(100, 90 + n, n), 1 + n % 8, "png" if n % 5 == 4 else "jpeg")
        masks = np.zeros((2, *((90 + n, 100) if n % 8 > 3 else (100, 90 + n))), bool)
        masks[0, 5:20, 5:25] = masks[1, 60:85, 50:80] = True
        boxes = [[5, 5, 20, 15], [50, 60, 30, 25]]
        rows.append({"image": file, "masks": masks, "boxes": boxes, "labels": [0, 1], "n": n})
    return write(new_path(), schema, rows)


@pytest.mark.parametrize("threads", [0, 3])
def test_each_view_has_its_own_geometry_with_its_columns_in_step(ds, threads):
    for batch in ds.stream(8, True, crop=CROPS, threads=threads):
        assert list(batch) == ["n", *CROPS]
        assert (batch["a"]["crop_origin"] != batch["b"]["crop_origin"]).any()
        for view, crop in CROPS.items():
            assert list(batch[view]) == ["image", *OBJECTS, "crop_kept", *GEOMETRY]
            assert batch[view]["image"].shape == (len(batch["n"]), *crop.size, 3)
            for row, n in zip(rows_of([batch[view]]), batch["n"], strict=True):
                source, kept = ds[n], row["crop_kept"]
                assert_like_pillows(row["image"], source["image"], row)
                assert_same(row["masks"], by_formula(source["masks"], row, crop.size)[kept])
                corners = clipped_corners(source["boxes"], row, crop.size)
                assert (
                    kept.tolist()
                    == np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1)).tolist()
                )
                np.testing.assert_allclose(row["boxes"][:, :2], corners[kept, :2], atol=1e-3)
                assert row["labels"].tolist() == kept.tolist()


def test_each_file_is_decoded_once(ds, monkeypatch):
    calls = []
    for holder, name in (kernels, "jpeg_region"), (pixels, "read"):
        real = getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *given, real=real: calls.append(1) or real(*given))
    list(ds.stream(8, crop=CROPS))
    assert len(calls) == len(ds)


def test_views_depend_on_their_names_and_not_on_threads_or_on_each_other(ds):
    whole = list(ds.stream(8, True, crop=CROPS, threads=0))
    assert_same(list(ds.stream(8, True, crop=CROPS, threads=5)), whole)
    for alone, batch in zip(ds.stream(8, True, crop={"b": CROPS["b"]}), whole, strict=True):
        assert_same(alone["b"]["crop_origin"], batch["b"]["crop_origin"])


def test_transforms_and_options_name_a_column_in_every_view_or_by_its_path(ds):
    crops, normalize = {name: CROPS[name] for name in "ab"}, Normalize(0.5, 0.25, True)
    (plain,) = ds.stream(crop=crops)
    (batch,) = ds.stream(crop=crops, transform={"image": normalize, "b/labels": len}, pad="a/boxes")
    for view in crops:
        assert_same(batch[view]["image"], np.stack([*map(normalize, plain[view]["image"])]))
    assert batch["b"]["labels"].tolist() == [*map(len, plain["b"]["labels"])]
    assert batch["a"]["boxes_lengths"].tolist() == [*map(len, plain["a"]["boxes"])]
    assert_same(batch["b"]["boxes"], plain["b"]["boxes"])

    (pairs,) = ds.stream(crop=crops, transform=lambda row: (row["a"]["image"], row["b"]["image"]))
    assert_same(pairs, (plain["a"]["image"], plain["b"]["image"]))
    (same,) = ds.stream(crop=crops, transform=lambda row: row, ragged=OBJECTS)
    assert_same(same, plain)


@pytest.mark.parametrize(
    "kind", [cw.Image(), cw.Image(tile=(8, 8)), cw.Video(), cw.Tensor("uint8", tile=(8, 8, 3))]
)
def test_views_of_any_kind_share_no_memory(new_path, kind):
    value = noise(*(4,) * isinstance(kind, cw.Video), 16, 16, 3)
    ds = write(new_path(), {"x": kind}, [{"x": value}] * 2)
    crops = {
        "a": Center(16, columns="x"),
        "b": Center(16, columns="x"),
        "c": Center(8, columns="x"),
    }

    def clear_first(row):
        row["a"]["x"][:] = 0
        return row

    (batch,) = ds.stream(crop=crops, transform=clear_first)
    assert_same(
        [batch[view]["x"][1] for view in crops], [0 * value, value, value[..., 4:12, 4:12, :]]
    )


@pytest.mark.parametrize(
    ("crop", "message"),
    [
        ({"n": Center(4)}, "so is the column 'n'"),
        ({"a/b": Center(4)}, 'text with no "/"'),
        ({0: Center(4)}, 'text with no "/"'),
        ([Center(4)], "or a dict"),
    ],
)
def test_bad_views_are_refused(ds, crop, message):
    with pytest.raises(cw.UsageError, match=message):
        ds.stream(crop=crop)


def test_a_row_that_cannot_be_cropped_is_left_out_of_every_view(new_path):
    schema = {"image": cw.Image("L"), "mask": cw.Mask("uint8"), "n": cw.Tensor("int64", ())}
    rows = [
        {"image": encoded(np.full((9, 9), n, "u1")), "mask": np.full((9, 9 + (n == 3)), n), "n": n}
        for n in range(7)
    ]
    crops = {"a": Center(4), "b": RandomResized(600)}
    (batch,) = write(new_path(), schema, rows).stream(crop=crops, on_error="skip")
    found = [batch[view][name][:, 0, 0].tolist() for view in crops for name in ("image", "mask")]
    assert [batch["n"].tolist(), *found] == [[0, 1, 2, 4, 5, 6]] * 5


def test_collate_fn_gets_a_generator_for_its_batch(ds):
    def draws(seed=0, **options):
        def collate(rows, rng):
            return rng.random(), rows[0]

        options |= {"collate_fn": collate, "transform": lambda _, rng: rng.random()}
        stream = ds.stream(6, seed=seed, columns="n", **options)
        return [number for _ in range(2) for pair in stream for number in pair]

    assert draws(threads=0) == draws(threads=3)
    assert len({*draws(), *draws(1)}) == 32


def test_a_view_that_keeps_all_objects_has_all_their_labels(ds):
    (batch,) = ds.stream(20, crop={"few": Patch(9, instances=OBJECTS), "all": Center(9)})
    assert [labels.tolist() for labels in batch["all"]["labels"]] == [[0, 1]] * 20
    assert_same(batch["few"]["labels"], batch["few"]["crop_kept"])
    with pytest.raises(cw.UsageError, match="names 'all'"):
        ds.stream(crop={"all": Center(9)}, ragged="all")


def test_views_are_the_same_in_a_portion_of_any_size(ds, monkeypatch):
    views = {"a": RandomResized(8), "b": Center(8, resize=9)}
    expected = list(ds.stream(20, crop=views))
    monkeypatch.setattr(read, "_MOST_BYTES_TOGETHER", 1)
    assert_same(list(ds.stream(20, crop=views)), expected)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"crop": Center(4)},
        {"crop": {"a": Center(4)}},
        {"pad": "image"},
        {"transform": Normalize(0.5, 0.5)},
    ],
)
def test_pictures_of_different_depths_share_no_array(new_path, threads, options):
    rows = [{"image": np.full((5, 5), np.iinfo(dtype).max, dtype)} for dtype in ("u1", "u2")]
    ds = write(new_path(), {"image": cw.Image()}, rows)
    with pytest.raises(cw.UsageError, match="uint16 and uint8"):
        list(ds.stream(2, threads=threads, **options))
    assert len(list(ds.stream(1, threads=threads, **options))) == 2
    (batch,) = ds.stream(2, threads=threads, crop=Center(4), ragged="image")
    assert [image.max() for image in batch["image"]] == [255, 65_535]
    (batch,) = ds.stream(2, crop=Center(4), transform={"image": lambda x: x / x.max()})
    assert_same(batch["image"], np.ones((2, 4, 4)))


@pytest.mark.parametrize(("batch_size", "threads"), [(2, 2), (8, 8), (8, 3)])
def test_a_skipped_row_gives_up_its_turn_with_the_global_generators(new_path, batch_size, threads):
    sides = [400 if n % 2 == 0 else 1 for n in range(16)]  # The rows that fail are the quick ones.
    rows = [{"image": noise(side, 400), "mask": np.ones((400, 400), bool)} for side in sides]
    ds = write(new_path(), {"image": cw.Image(), "mask": cw.Mask()}, rows)
    options = {"crop": Center(300, resize=900), "on_error": "skip", "timeout": 30}
    np.random.seed(0)
    batches = ds.stream(
        batch_size, transform=lambda _: np.random.rand(), threads=threads, **options
    )
    assert_same(np.concatenate(list(batches)), np.random.RandomState(0).rand(8))

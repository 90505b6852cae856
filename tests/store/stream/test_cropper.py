"""Crops of whole rows, against Pillow and the formula for masks."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.crops import Center, Letterbox, Patch, RandomResized
from crop_oracles import assert_like_pillows, by_formula, clipped_corners, moved, pillows, rows_of
from support import DATA, assert_same, encoded, events, needs_data, noise, peak_below, write

CROPS = [
    RandomResized((40, 56)),
    RandomResized(130, scale=(0.5, 1)),
    Center((33, 20), resize=40),
    Center(100),
    Letterbox((48, 64)),
    Letterbox(200),
    Patch((30, 100)),
]
OBJECTS = ["boxes", "masks", "labels"]


def photo(height, width, seed=0):
    small = Image.fromarray(noise(height // 9 + 2, width // 9 + 2, 3, seed=seed))
    return np.asarray(small.resize((width, height)))


def scene(number):
    rng = np.random.default_rng(number)
    (height, width), count = rng.integers(20, 150, 2), number % 4
    boxes = np.hstack(
        [rng.integers(0, [width - 9, height - 9], (count, 2)), np.full((count, 2), 9)]
    )
    masks = np.zeros((count, height, width), bool)
    for mask, (x, y, *_) in zip(masks, boxes, strict=True):
        mask[y : y + 9, x : x + 9] = True
    points = np.dstack([rng.random((count, 3, 2)) * [width, height], np.full((count, 3), 2)])
    points[:1, 2] = 0
    return {
        "id": number,
        "image": photo(height, width, number),
        "classes": photo(height, width, number)[..., 0] // 64,
        "masks": masks,
        "boxes": boxes,
        "points": points,
        "labels": np.arange(count),
        "notes": [f"object {place}" for place in range(count)],
    }


@pytest.fixture(scope="module", params=[None, (32, 48)], ids=["whole", "tiled"])
def scenes(request, tmp_path_factory):
    schema = {
        "id": cw.Tensor("int64", ()),
        "image": cw.Image("RGB", tile=request.param),
        "classes": cw.Mask("uint8", tile=request.param),
        "masks": cw.Mask(tile=request.param),
        "boxes": cw.Boxes(),
        "points": cw.Keypoints(3, [(0, 2)]),
        "labels": cw.Labels(["a", "b", "c"]),
        "notes": cw.Json(),
    }
    return write(tmp_path_factory.mktemp("scenes") / "ds", schema, map(scene, range(16)))


def assert_boxes(found, corners):
    assert found.dtype == np.float32
    xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    np.testing.assert_allclose(found, xywh, atol=1e-3)


@pytest.mark.parametrize("crop", CROPS, ids=repr)
def test_one_geometry_applies_to_every_column(scenes, crop):
    batches, size = list(scenes.stream(5, shuffle=True, crop=crop)), crop.size
    assert batches[0]["image"].shape == (5, *size, 3) and batches[0]["classes"].shape == (5, *size)
    assert {type(batches[0][name]) for name in [*OBJECTS, "points"]} == {list}
    for row in rows_of(batches):
        source = scenes[int(row["id"])]
        assert_like_pillows(row["image"], source["image"], row)
        for name in "masks", "classes":
            assert_same(row[name], by_formula(source[name], row, size))
        assert_boxes(row["boxes"], clipped_corners(source["boxes"], row, size))
        assert_same(row["labels"], source["labels"])
        for found, given in zip(row["points"], source["points"], strict=True):
            for point, (x, y, visibility) in zip(
                found[:: -1 if row["crop_flipped"] else 1], given, strict=True
            ):
                x, y = moved(x, y, row, size) if visibility else (0, 0)
                is_inside = 0 <= x <= size[1] and 0 <= y <= size[0]
                np.testing.assert_allclose(point, [x, y, visibility * is_inside], atol=1e-3)


@pytest.mark.parametrize("instances", [[*OBJECTS, "points", "notes"], ["masks", "labels", "notes"]])
def test_an_object_left_empty_goes_from_every_named_column(scenes, instances):
    everything = rows_of(scenes.stream(4, crop=RandomResized(30, scale=(0.1, 0.4))))
    crop, dropped = RandomResized(30, scale=(0.1, 0.4), instances=instances), 0
    cropped = rows_of(scenes.stream(4, columns=["image", *instances], crop=crop))
    for row, whole in zip(cropped, everything, strict=True):
        left = (whole["boxes"][:, 2:] > 0).all(1)
        left = left if "boxes" in instances else whole["masks"].any((1, 2))
        dropped += (~left).sum()
        assert row["notes"] == [f"object {label}" for label in row["labels"]]
        assert_same(row["crop_kept"], np.flatnonzero(left))
        assert "crop_kept" not in whole
        for name in instances[:-1]:
            assert_same(row[name], whole[name][left])
    assert 0 < dropped < 24


@pytest.mark.parametrize("transform", [None, dict, lambda row: {"crop_kept": row["crop_kept"]}])
def test_the_objects_kept_are_a_list_with_any_transform(new_path, transform):
    inside, outside = [4, 4, 2, 2], [0, 0, 1, 1]
    columns = {"image": [noise(10, 10)] * 3, "boxes": [[outside, inside, inside], [], None]}
    ds = write(new_path(), {"image": cw.Image(), "boxes": cw.Boxes(nullable=True)}, columns)
    (batch,) = ds.stream(crop=Center(4, instances="boxes"), transform=transform)
    assert_same(batch["crop_kept"], [np.array(kept, np.int64) for kept in ([1, 2], [], [])])
    (batch,) = ds.select([0, 1]).stream(crop=Center(4, instances="boxes"), pad="boxes")
    assert batch["crop_kept"].tolist() == [[1, 2], [-1, -1]]


def faces(path, **pairs):
    schema = {"image": cw.Image(), "eyes": cw.Keypoints(2, **pairs)}
    return write(path, schema, [{"image": noise(9, 9), "eyes": [[[6, 4, 2], [3, 4, 2]]]}] * 40)


def left_eyes_on_the_right(ds, **options):
    (batch,) = ds.stream(crop=RandomResized(9, (1, 1), (1, 1), **options))
    return [bool(eyes[0, 0, 0] > eyes[0, 1, 0]) for eyes in batch["eyes"]], batch["crop_flipped"]


def test_keypoints_are_flipped_only_once_their_pairs_are_stated(new_path):
    unknown, paired = faces(new_path()), faces(new_path(), flip_pairs=[(0, 1)])
    unpaired = faces(new_path(), flip_pairs=[])
    mixed = [cw.concat([known, unknown]).select(slice(0, 80, 2)) for known in (paired, unpaired)]
    assert type(RandomResized(9).flip) is float
    for ds in unknown, faces(new_path(), flip_pairs=None), *mixed:
        for options in {}, {"flip": 0}:
            upright, flipped = left_eyes_on_the_right(ds, **options)
            assert all(upright) and not flipped.any()
        for chance in 0.5, 1:
            with pytest.raises(cw.UsageError, match="left and right in column 'eyes'"):
                left_eyes_on_the_right(ds, flip=chance)
    assert left_eyes_on_the_right(unknown, columns="image")[1].any()
    upright, flipped = left_eyes_on_the_right(paired)
    assert all(upright) and 10 < flipped.sum() < 30
    upright, same = left_eyes_on_the_right(unpaired, flip=0.5)
    assert upright == (~flipped).tolist() and (same == flipped).all()
    unknown.add_column("stated", paired.schema["eyes"], values=unknown["eyes"])
    unknown.drop_column("eyes"), unknown.rename_column("stated", "eyes")
    assert left_eyes_on_the_right(unknown)[1].tolist() == flipped.tolist()


@pytest.mark.parametrize(
    ("box_format", "given", "expected"),
    [
        ("xywh", [0, 30, 40, 20], [0, 10, 20, 20]),
        ("xyxy", [0, 30, 40, 50], [0, 10, 20, 30]),
        ("cxcywh", [20, 40, 40, 20], [10, 20, 20, 20]),
    ],
)
def test_a_box_keeps_its_format(new_path, box_format, given, expected):
    row = {"image": noise(100, 100), "boxes": [given, [np.nan] * 4]}
    ds = write(new_path(), {"image": cw.Image(), "boxes": cw.Boxes(box_format)}, [row])
    (batch,) = ds.stream(crop=Center(60, instances="boxes"))
    assert_same(batch["boxes"], [np.array([expected], np.float32)])


def test_a_crop_depends_only_on_seed_epoch_and_position(scenes):
    def stream(batch_size, **options):
        return scenes.stream(
            batch_size,
            True,
            crop=RandomResized(16, instances=[*OBJECTS, "points", "notes"]),
            **options,
        )

    plain = stream(16, threads=0)
    first, second = list(rows_of(plain)), list(rows_of(plain))
    assert_same(list(rows_of(stream(3, threads=3))), first)
    assert_same(list(rows_of(pickle.loads(pickle.dumps(stream(5))))), first)
    ranks = [list(rows_of(stream(8, rank=rank, world_size=2))) for rank in range(2)]
    assert_same(ranks[0] + ranks[1], first)
    next(iter(stopped := stream(4)))
    (resumed := stream(4, seed=9)).load_state_dict(stopped.state_dict())
    assert_same([*rows_of(resumed), *rows_of(resumed)], first[4:] + second)

    def origins(**options):
        in_order = scenes.stream(16, crop=Patch(5), **options)
        return [batch["crop_origin"].tobytes() for _ in range(2) for batch in in_order]

    assert len({*origins(), *origins(seed=1)}) == 4


def test_a_transform_is_handed_the_cropped_row(scenes):
    crop = RandomResized(16, columns="image")
    (plain,) = scenes.stream(16, crop=crop)
    assert_same(plain["masks"], scenes["masks"][:])
    (batch,) = scenes.stream(16, crop=crop, transform=lambda row: (row["image"], row["crop_shape"]))
    assert_same(batch, (plain["image"], plain["crop_shape"]))
    (batch,) = scenes.stream(16, crop=crop, decode={"image": "pil"}, pad="boxes")
    assert_same(np.stack(batch["image"]), plain["image"])
    assert batch["image"][0].mode == "RGB" and batch["boxes"].shape == (16, 3, 4)


@pytest.mark.parametrize("subsampling", [0, 2])
@pytest.mark.parametrize("turn", range(1, 9))
def test_a_jpeg_with_any_exif_rotation_at_any_reduction(new_path, turn, subsampling):
    (exif := Image.Exif())[274] = turn
    file = encoded(photo(403, 595), "jpeg", exif=exif, subsampling=subsampling)
    ds = write(new_path(), {"image": cw.Image()}, {"image": [file] * 3})
    upright = ds[0]["image"]
    for size in 9, 30, 70, 250:
        for crop in RandomResized(size, scale=(0.3, 1)), Letterbox((size, size + 7)):
            for row in rows_of(ds.stream(crop=crop)):
                assert_like_pillows(row["image"], upright, row)
    for row in rows_of(ds.stream(crop=Patch((50, 420)))):
        assert_same(row["image"], pillows(upright, row, (50, 420)))


@pytest.mark.parametrize("mode", [None, "RGB", "L", "RGBA"])
def test_grey_tiny_and_unusual_photos(new_path, mode):
    grey = Image.fromarray(photo(90, 70)).convert("L")
    files = [
        encoded(grey, "jpeg"),
        encoded(grey),
        encoded(photo(90, 70), "jpeg", progressive=True),
        encoded(Image.fromarray(photo(90, 70)).convert("CMYK"), "jpeg"),
        encoded(photo(7, 5), "jpeg"),
        encoded(photo(1, 1), "jpeg"),
        encoded(photo(2, 300)),
    ]
    ds = write(new_path(), {"image": cw.Image(mode)}, {"image": files})
    for crop in CROPS:
        for batch_size in 1, 9:
            found = rows_of(ds.stream(batch_size, crop=crop))
            for row, pixels in zip(found, ds["image"], strict=True):
                is_widened = mode is None and pixels.ndim == 2
                assert_like_pillows(
                    row["image"], np.dstack([pixels] * 3) if is_widened else pixels, row
                )


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int64", "float64", "bfloat16", "bool"])
@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW"])
def test_a_named_tensor_is_resized_channel_by_channel(new_path, dtype, layout):
    kind = cw.Tensor(dtype)
    planes = np.stack([photo(40, 50, seed)[..., 0] for seed in range(6)])
    planes = planes > 127 if dtype == "bool" else planes
    value = {"HW": planes[0], "HWC": planes.transpose(1, 2, 0), "CHW": planes}[layout]
    ds = write(new_path(), {"x": kind}, {"x": [value] * 4})
    for row in rows_of(ds.stream(crop=RandomResized(24, columns="x"))):
        assert row["x"].dtype == dtype
        found = {"HW": row["x"][None], "HWC": np.moveaxis(row["x"], -1, 0), "CHW": row["x"]}[layout]
        assert len(found) == (1 if layout == "HW" else 6)
        for channel, plane in zip(found, planes, strict=False):
            expected = pillows(plane.astype(np.float32), row, (24, 24))
            np.testing.assert_allclose(
                channel.astype(float), expected, atol=0.51 if dtype == "bool" else 1.01
            )


@pytest.mark.parametrize("file_format", ["png", "jpeg"])
def test_video_masks_and_events_share_a_crop_and_a_clip(new_path, file_format):
    schema = {
        "video": cw.Video(format=file_format),
        "masks": cw.Mask("uint8"),
        "events": cw.Events((90, 60, 2)),
    }
    frames, recording = (
        np.stack([photo(60, 90, seed) for seed in range(9)]),
        events(999, (90, 60, 2)),
    )
    given = {"video": frames, "masks": frames[..., 0] // 128, "events": recording}
    ds = write(new_path(), schema, [given] * 6)
    clips = dict.fromkeys(["video", "masks"], cw.Clip(3, 2, start=1))
    (batch,) = ds.stream(crop=RandomResized((20, 30)), clips=clips)
    assert batch["video"].shape == (6, 3, 20, 30, 3) and batch["masks"].shape == (6, 3, 20, 30)
    for row in rows_of([batch]):
        for found, frame in zip(row["video"], ds["video"][0, 1:6:2], strict=True):
            assert_like_pillows(found, frame, row)
        assert_same(row["masks"], by_formula(given["masks"][1:6:2], row, (20, 30)))
        places = np.array([moved(x + 0.5, y + 0.5, row, (20, 30)) for _, x, y, _ in recording])
        inside = ((places > 0) & (places < [30, 20])).all(1)
        assert row["events"][["t", "p"]].tolist() == recording[inside][["t", "p"]].tolist()
        middles = np.stack([row["events"]["x"], row["events"]["y"]], 1) + 0.5
        assert np.abs(middles - places[inside]).max() <= 0.5 + 1e-9
    for row in rows_of(ds.stream(crop=Patch((4, 8, 8), columns="video"))):
        t, y, x = row["crop_origin"]
        assert_same(row["video"], ds["video"][0, t : t + 4, y : y + 8, x : x + 8])


@pytest.mark.parametrize("tile", [None, (8, 16, 16)])
@pytest.mark.parametrize("size", [(10, 20, 30), (80, 20, 99)])
def test_a_patch_of_volumes_is_their_slice_padded_with_the_fill(new_path, tile, size):
    ct = noise(70, 60, 50, dtype=np.int16)
    seg = np.fromfunction(lambda z, y, x: (z // 9 + y // 20 + x // 30) % 3, ct.shape).astype("u1")
    schema = {
        "ct": cw.Tensor("int16", tile=tile),
        "seg": cw.Mask("uint8", tile=tile),
        "both": cw.Tensor("int16", tile=tile and (1, *tile)),
    }
    ds = write(new_path(), schema, [{"ct": ct, "seg": seg, "both": np.stack([ct, -ct])}] * 5)
    (batch,) = ds.stream(crop=Patch(size, columns=list(schema), fill={"ct": -1000, "seg": 255}))
    assert batch["seg"].shape == (5, *size) and batch["both"].shape == (5, 2, *size)
    for row in rows_of([batch]):
        assert_same(row["ct"], by_formula(ct, row, size, -1000))
        assert_same(row["seg"], by_formula(seg, row, size, 255))
        assert_same(row["both"], by_formula(np.stack([ct, -ct]), row, size))


def test_no_full_size_mask_or_canvas_is_made(new_path):
    masks = np.zeros((3, 4000, 5000), bool)
    masks[1, 1000:3000, 2000:] = True
    ds = write(new_path(), {"masks": cw.Mask()}, [{"masks": masks}])
    thin = write(new_path(), {"image": cw.Image()}, [{"image": np.full((2, 20_000), 255, "u1")}])
    with peak_below(8 << 20):
        (row,) = rows_of(ds.stream(crop=RandomResized(64), threads=0))
        (boxed,) = rows_of(thin.stream(crop=Letterbox(641), threads=0))
    assert_same(row["masks"], by_formula(masks, row, (64, 64)))
    assert boxed["image"].any(1).nonzero()[0].tolist() == [320]


def test_complex_numbers_are_cut_and_never_resized(new_path):
    ds = write(new_path(), {"x": cw.Tensor("complex64")}, [{"x": np.full((9, 9), 1j)}])
    assert next(iter(ds.stream(crop=Patch(1, columns="x"))))["x"].tolist() == [[[1j]]]
    with pytest.raises(cw.UsageError, match="'x' is complex"):
        ds.stream(crop=Letterbox(4, columns="x"))


def test_none_stays_none(new_path):
    schema = {"image": cw.Image(nullable=True), "boxes": cw.Boxes(nullable=True)}
    ds = write(new_path(), schema, [{}, {"image": noise(9, 9)}])
    (batch,) = ds.stream(crop=Center(5, instances="boxes"))
    assert_same(batch["image"], [None, noise(9, 9)[2:7, 2:7]])
    assert batch["boxes"] == [None] * 2 and batch["crop_shape"].tolist() == [[0, 0], [5, 5]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": 224}, "cw.crops.Center"),
        ({"crop": Center(9), "columns": ["id", "notes"]}, r"nothing to crop .*\['id', 'notes'\]"),
        ({"crop": Center(9), "columns": "boxes"}, "nothing to crop"),
        ({"crop": Center(9, columns="photo")}, "no column 'photo'"),
        ({"crop": Center(9, instances=["boxes", "label"])}, "no column 'label'"),
        ({"crop": Center(9, fill={"labels": 1})}, "no column 'labels'"),
        ({"crop": Center(9, fill={"image": 256})}, "'image' 256: 256 does not fit"),
        ({"crop": Center(9, fill={"image": 1.5})}, "not a whole number"),
        ({"crop": Center(9, columns="notes")}, "'notes' is Json"),
        ({"crop": Patch((9, 9, 9), columns="image")}, "'image' is Image"),
        ({"crop": Patch((9, 9, 9))}, "'classes', row 0 .* fewer than the crop's 3 axes"),
        ({"crop": Center(9, instances="labels")}, "needs a Boxes or Mask"),
        ({"crop": Center(9, instances=["boxes", "id"])}, "'id', but .* lists no objects"),
        ({"crop": Center(9, instances="classes")}, "'classes', row 0 .* no axis of objects"),
        ({"crop": Center(9), "decode": {"image": "bytes"}}, "'image' cannot be both cropped"),
        ({"crop": Center(1 << 20)}, "'image'.* more than the limit"),
    ],
)
def test_a_crop_that_cannot_apply_is_refused_before_any_work(scenes, options, message):
    with pytest.raises(cw.ChunkwellError, match=message):
        scenes.stream(**options)


@pytest.mark.parametrize("place", [3, 70])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": []}, r"row \d+: .*differ in length: .*'masks': 1, 'boxes': 0"),
        (
            {"masks": np.ones((1, 9, 8), bool)},
            r"'image' measures \(8, 9\) and column 'masks' \(9, 8\)",
        ),
    ],
)
def test_a_row_that_does_not_fit_is_named_or_skipped(new_path, place, change, message):
    good = {"image": noise(8, 9), "masks": np.ones((1, 8, 9), bool), "boxes": [[0, 0, 9, 8]]}
    schema = {"image": cw.Image(), "masks": cw.Mask(), "boxes": cw.Boxes()}
    sound = write(new_path(), schema, [good] * 80)
    ds = write(new_path(), schema, [good] * place + [good | change] + [good] * (79 - place))
    crop = Patch(4, instances=["masks", "boxes"])
    with pytest.raises(cw.UsageError, match=message) as caught:
        stream = ds.stream(crop=crop)
        assert place > 64, "the first rows are checked at once"
        list(stream)
    assert f"row {place}" in str(caught.value)
    stream, expected = ds.stream(crop=crop, on_error="skip"), list(rows_of(sound.stream(crop=crop)))
    assert_same(list(rows_of(stream)), expected[:place] + expected[place + 1 :])
    assert [skip.row for skip in stream.stats.skipped_rows] == [place]


def test_boxes_in_a_plain_tensor_are_not_passed_over_in_silence(new_path):
    schema = {"image": cw.Image(), "bbox": cw.Tensor("float32", (None, 4))}
    ds = write(new_path(), schema, [{"image": noise(9, 9), "bbox": [[1, 2, 3, 4]]}])
    with pytest.raises(cw.UsageError, match="'bbox' is a plain Tensor"):
        ds.stream(crop=Center(5))
    (batch,) = ds.stream(crop=Center(5, columns="image"))
    assert batch["bbox"][0].tolist() == [[1, 2, 3, 4]]
    for crop in Center(5, columns=["image", "bbox"]), Center(5, instances="bbox"):
        with pytest.raises(cw.UsageError, match=r"cw\.Boxes"):
            ds.stream(crop=crop)


def test_a_column_that_would_be_left_behind_stops_the_stream(new_path):
    schema = {
        "video": cw.Video(),
        "boxes": cw.Boxes(),
        "points": cw.Keypoints(1),
        "depth": cw.Tensor("uint8"),
    }
    row = {
        "video": noise(3, 8, 9, 1),
        "boxes": [[0, 0, 1, 1]],
        "points": [[[0, 0, 2]]],
        "depth": noise(8, 9),
    }
    ds = write(new_path(), schema, [row])
    for crop, name in [
        (Center(4), "depth"),
        (Patch((2, 4, 4)), "boxes"),
        (Center(4, columns="video", instances="boxes"), "points"),
    ]:
        with pytest.raises(cw.UsageError, match=f"column '{name}'.*(columns|instances)="):
            ds.stream(crop=crop)
    (batch,) = ds.stream(crop=Center(4, columns="video", instances=["boxes", "points"]))
    assert_same(batch["depth"][0], row["depth"])
    schema = {"image": cw.Image(), "others": cw.ImageList()}
    ds = write(new_path(), schema, [{"image": noise(8, 9), "others": [noise(8, 9)]}])
    with pytest.raises(cw.UsageError, match=r"column 'others'.*columns="):
        ds.stream(crop=Center(4))


@pytest.mark.parametrize(
    ("kind", "lengths", "boxes", "stops", "stops_with_columns"),
    [
        (cw.Tensor("int8"), [1, 2], [1, 2], True, True),
        (cw.Tensor("int8", nullable=True), [1, None, 2], [1, 3, 2], True, True),
        (cw.Json(), [1, 2], [1, 2], True, True),
        (cw.Tensor("int8"), [2, 2], [2, 2], True, False),
        (cw.Labels(["a"]), [0, 0], [0, 0], True, True),
        (cw.Tensor("int8", (2,)), [2, 2], [2, 2], False, False),
        (cw.Labels(["a"]), [1, 1], [1, 2], False, False),
    ],
)
def test_any_column_of_objects_must_be_among_the_instances(
    new_path, kind, lengths, boxes, stops, stops_with_columns
):
    columns = {
        "image": [noise(8, 8)] * len(boxes),
        "boxes": [np.ones((count, 4)) for count in boxes],
        "crowd": [None if count is None else np.zeros(count, "i1") for count in lengths],
    }
    ds = write(new_path(), {"image": cw.Image(), "boxes": cw.Boxes(), "crowd": kind}, columns)
    for named, is_refused in (None, stops), ("image", stops_with_columns):
        with pytest.raises(cw.UsageError, match="'crowd'") if is_refused else nullcontext():
            (batch,) = ds.stream(crop=Center(2, columns=named, instances="boxes"))
            assert list(map(len, batch["crowd"])) == lengths


@pytest.mark.parametrize("shapes", [[(10, 20, 20), (30, 20, 20)], [(30, 20, 20), (10, 20, 20)]])
def test_a_tensor_is_cut_on_the_same_axes_in_every_row(new_path, shapes):
    ds = write(new_path(), {"x": cw.Tensor("uint8")}, {"x": [noise(*shape) for shape in shapes]})
    (batch,) = ds.stream(crop=Center(4, columns="x"), ragged="x")
    assert_same(batch["x"], [value[:, 8:12, 8:12] for value in ds["x"]])


@pytest.mark.parametrize(
    "kind", [cw.Mask(), cw.Mask(shape=(None,) * 3), cw.Mask(shape=(None,) * 3, tile=(4, 4))]
)
def test_masks_given_as_an_empty_list(new_path, kind):
    ds = write(
        new_path(), {"image": cw.Image(), "masks": kind}, [{"image": noise(9, 9), "masks": []}]
    )
    for instances in (), "masks":
        (batch,) = ds.stream(crop=RandomResized((4, 5), instances=instances))
        assert_same(batch["masks"], [np.zeros((0, 4, 5), bool)])


def test_a_picture_of_other_channels_is_named_or_skipped(new_path):
    ds = write(new_path(), {"image": cw.Image()}, {"image": [noise(9, 9, n) for n in (3, 1, 4)]})
    with pytest.raises(cw.UsageError, match=r"'image', row 2 .*mode=.RGB"):
        ds.stream(crop=Center(4))
    (batch,) = ds.stream(crop=Center(4), on_error="skip")
    assert batch["image"].shape == (2, 4, 4, 3)
    (batch,) = ds.stream(crop=Center(4), ragged="image")
    assert [pixels.shape[2] for pixels in batch["image"]] == [3, 3, 4]


@pytest.mark.parametrize("tile", [None, (500, 500)])
def test_a_batch_is_not_held_at_full_size(new_path, tile):
    kind = cw.Image(format="raw", compression="lz4", tile=tile)
    ds = write(new_path(), {"image": kind}, [{"image": np.full((2000, 2000), 9, "u1")}])
    with peak_below(40 << 20):
        (batch,) = ds.select([0] * 30).stream(crop=Letterbox(8), threads=0)
    assert_same(batch["image"], np.full((30, 8, 8), 9, "u1"))


def test_an_ingested_copy_is_cropped_as_its_source_is(scenes, new_path):
    crop = RandomResized(16, instances=[*OBJECTS, "points", "notes"])
    assert_same(
        list(cw.ingest(scenes, new_path()).stream(crop=crop)), list(scenes.stream(crop=crop))
    )
    recordings = write(new_path(), {"events": cw.Events((99, 99, 2))}, {"events": [events(9)]})
    assert cw.ingest(recordings, new_path()).schema == recordings.schema


@needs_data
@pytest.mark.parametrize(
    "crop",
    [
        RandomResized(224, instances=OBJECTS),
        RandomResized(64, instances=OBJECTS),
        Center(224, resize=256, instances=OBJECTS),
        Center(120, resize=120, instances=OBJECTS),
        Letterbox(320, instances=OBJECTS),
    ],
    ids=repr,
)
def test_a_real_coco_import(new_path, crop):
    ds = cw.ingest(DATA / "coco/tiny_coco", new_path())
    assert any(not len(labels) for labels in ds["labels"])
    for row, source in zip(rows_of(ds.stream(16, crop=crop)), ds, strict=True):
        corners = clipped_corners(source["boxes"], row, crop.size)
        left = (corners[:, 2:] > corners[:, :2]).all(1)
        assert_like_pillows(row["image"], source["image"], row)
        assert_same(row["masks"], by_formula(source["masks"][left], row, crop.size))
        assert_boxes(row["boxes"], corners[left])
        assert_same(row["labels"], source["labels"][left])


@needs_data
def test_real_photos_with_an_exif_rotation(new_path):
    ds = cw.ingest(DATA / "images/exif_orientation", new_path())
    for crop in RandomResized(224), Center(100, resize=110), Letterbox(64):
        for row, pixels in zip(rows_of(ds.stream(crop=crop)), ds["image"], strict=True):
            assert_like_pillows(row["image"], pixels, row)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("shape", [(65, 260), (70, 260), (260, 67, 3), (197, 197)])
def test_a_photo_that_is_decoded_small_does_not_reach_into_its_padding(
    new_path, shape, orientation
):
    (exif := Image.Exif())[0x112] = orientation
    file = encoded(np.full(shape, 200, np.uint8), "jpeg", exif=exif)
    ds = write(new_path(), {"image": cw.Image()}, [{"image": file}])
    for crop in Letterbox(8), Center(8, resize=6):
        (row,) = rows_of(ds.stream(crop=crop))
        expected = pillows(ds[0]["image"], row, (8, 8))
        assert np.abs(row["image"].astype(int) - expected).max() <= 3

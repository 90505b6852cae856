import numpy as np
import pytest

import chunkwell as cw
from chunkwell.browser.wire import scene_json
from chunkwell.display import masks, rows, scenes
from chunkwell.display.layers import main_column
from chunkwell.display.layouts import has_picture, layout_of
from chunkwell.display.raster import rasterised
from chunkwell.display.rows import Row
from chunkwell.display.scenes import Framing, scenes_of
from chunkwell.read.views import view_of
from media_files import video
from support import events, noise, peak_below, turned, write

PETS = cw.Labels({3: "cat", 9: "dog"})
PHOTO = cw.Image(), noise(40, 60, 3)


@pytest.fixture
def row(new_path):
    def make(**columns):
        schema = {name: kind for name, (kind, _) in columns.items()}
        ds = write(new_path(), schema, [{name: value for name, (_, value) in columns.items()}])
        return Row(view_of(ds), 0)

    return make


def scene_of(row, side=4096, **framing):
    (scene,) = scenes_of(row, main_column(row), Framing(side, **framing))
    return scene


def stack():
    found = np.zeros((3, 40, 60), bool)
    found[0, 10:14, 20:24], found[1, 4:30, 8:40], found[2, 32:, 50:] = True, True, True
    return found


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize("side", [60, 30])
def test_small_instances_lie_on_large_ones_at_any_size(row, monkeypatch, tile, side):
    monkeypatch.setattr(masks, "_ELEMENTS_AT_ONCE", 2 * 40 * 60)
    scene = scene_of(
        row(image=PHOTO, masks=(cw.Mask(tile=tile), stack()), labels=(PETS, [9, 3, 9])), side
    )
    expected = np.zeros((40, 60), int)
    for number in 1, 2, 0:
        expected[stack()[number]] = number + 1
    ((_, flat, classes),) = scene.masks
    assert (flat.numbers == (expected if side == 60 else expected[1::2, 1::2])).all()
    assert classes.names == ["dog", "cat", "dog"]
    assert scene_json(scene, True, 9)["names"][0]["tags"] == [
        ["dog", 9, 20, 10],
        ["cat", 3, 8, 4],
        ["dog", 9, 50, 32],
    ]
    assert set(np.unique((flat.colours(classes)[flat.numbers == 2] - 1) // 2)) == {3}


def test_a_turned_photo_is_shown_as_it_is_read(row):
    one = row(image=(cw.Image(), turned(noise(40, 60, 3), 6, "jpeg")))
    assert (scene_of(one).pixels == one.value("image")).all()
    assert scene_of(one, 30).pixels.shape == (30, 20, 3)


def test_255_is_void_unless_it_is_the_only_class(row):
    classes = np.zeros((40, 60), np.uint8)
    classes[:5] = 255
    assert (
        scene_of(row(image=PHOTO, seg=(cw.Mask("uint8"), classes))).masks[0][1].numbers == classes
    ).all()
    classes[9] = 7
    found = scene_of(row(image=PHOTO, seg=(cw.Mask("uint8"), classes))).masks[0][1].numbers
    assert (found == np.where(classes == 7, 7, 0)).all()


def test_each_set_of_boxes_takes_its_own_labels_and_bad_ones_are_counted(row):
    boxes = cw.Boxes("cxcywh"), [[10, 20, 4, 6], [np.nan, 1, 1, 1], [5, 5, -2, 1]]
    one = row(
        image=PHOTO,
        boxes=boxes,
        pred_boxes=boxes,
        other_boxes=boxes,
        pred_labels=(PETS, [9] * 3),
        labels=(PETS, [3] * 3),
        points=(cw.Keypoints(2), [[[1, 2, 2], [3, 4, 0]]]),
    )
    found = scene_json(scene_of(one), True, 9)
    assert [layer.get("boxes") or layer["points"] for layer in found["layers"]] == [
        *([[0, colour, 8, 17, 12, 23]] for colour in (3, 9, 1)),
        [[0, 1, 1, 2]],
    ]
    assert [(one["layers"], one["tags"][0][0]) for one in found["names"]] == [
        (["boxes"], "cat"),
        (["pred_boxes"], "dog"),
    ]
    assert found["notes"][:2] == [
        "points: no classes, as it has 1 and labels has 3",
        "boxes: 2 of negative size or not finite",
    ]


def test_boxes_outside_the_picture_take_no_name_and_no_place_in_the_limit(row):
    boxes = [[-9, -9, 2, 2], [70, 5, 2, 2], [-1, 5, 3, 3], [9, 9, 1, 1]]
    one = row(image=PHOTO, boxes=(cw.Boxes(), boxes), labels=(PETS, [3, 3, 9, 3]))
    found = scene_json(scene_of(one), True, 1)
    assert found["layers"][0]["boxes"] == [[2, 9, -1, 5, 2, 8]]
    assert found["names"][0]["tags"] == [["dog", 9, -1, 5]]
    assert found["notes"] == ["boxes: 2 outside the picture", "boxes: 1 past the first 1 objects"]


def test_boxes_of_a_missing_picture_go_on_no_other(row):
    boxes = cw.Boxes(), [[1, 2, 3, 4]]
    for one in [
        row(image=(cw.Image(nullable=True), None), small=PHOTO, boxes=boxes),
        row(pictures=(cw.ImageList(), [PHOTO[1]]), boxes=boxes),
        row(ct=(cw.Tensor("uint8"), noise(9, 9, 9)), boxes=boxes),
    ]:
        assert not scene_of(one).objects and scene_of(one).notes[0].startswith("boxes: not drawn")
    assert scene_of(row(clip=(cw.Tensor("uint8"), noise(8, 9, 9, 3)), boxes=boxes)).objects


def test_each_frame_of_a_video_file_has_the_boxes_of_its_time(row):
    fields = [(name, "i8") for name in ("t", *"xywh")]
    boxes = cw.Records(fields), np.array([(0, 1, 1, 2, 2), (80_000, 9, 9, 2, 2)], fields)
    found = scenes_of(
        row(video=(cw.VideoFile(), video()), boxes=boxes), "video", Framing(99, [0] * 4, None, 4)
    )
    assert [scene.objects[0].coordinates[0, 0] for scene in found] == [1, 1, 9, 9]
    assert scene_of(row(video=(cw.Video(), noise(2, 9, 9)), boxes=boxes)).notes == [
        "boxes: only the latest"
    ]


def test_a_volume_of_three_slices_is_told_from_colour_by_its_mask(row):
    volume = noise(9, 9, 3)
    scene = scene_of(
        row(ct=(cw.Tensor("uint8"), volume), seg=(cw.Mask("uint8"), volume % 3)), levels=(0, 255)
    )
    assert abs(scene.pixels - volume[..., 1:2].astype(int)).max() <= 1
    assert (scene.masks[0][1].numbers == volume[..., 1] % 3).all()
    assert (scene_of(row(x=(cw.Tensor("uint8"), volume)), levels=(9, 99)).pixels == volume).all()


def test_a_thumbnail_decodes_little_of_a_list_a_long_mask_or_a_large_tensor(row):
    flat = np.zeros((500, 500), np.uint8)
    for one, limit in [
        (row(x=(cw.ImageList(), [flat] * 40)), 2 << 20),
        (row(x=(cw.Video(), [flat] * 40), mask=(cw.Mask(), [flat > 0] * 40)), 2 << 20),
        (row(x=(cw.Tensor("float32"), np.zeros((1000, 1000), np.float32))), 10 << 20),
    ]:
        with peak_below(limit):
            assert scene_of(one, 64).pixels.shape == (64, 64, 3)


def test_layers_that_do_not_fit_are_not_drawn(row):
    one = row(
        image=PHOTO,
        small=(cw.Image(), noise(20, 30)),
        masks=(cw.Mask(), np.ones((1, 60, 40), bool)),
        boxes=(cw.Boxes(), [[1, 2, 3, 4]]),
    )
    main, (small,) = scene_of(one), scenes_of(one, "small", Framing(99))
    assert not main.masks and main.notes == [
        "masks: not drawn, as shape (1, 60, 40) does not fit this picture"
    ]
    assert len(main.objects) == 1 and not small.objects


@pytest.mark.parametrize("tile", [None, (8, 8, 8)])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_volume_and_its_mask_are_sliced_alike(row, monkeypatch, tile, depth):
    monkeypatch.setattr(rows, "_WHOLE_BYTES", 0 if tile else 1 << 20)
    volume = noise(10, 12, 14).astype(np.int16)
    one = row(
        ct=(cw.Tensor("int16", tile=tile), volume), seg=(cw.Mask("uint8", tile=tile), volume % 3)
    )
    found = scenes_of(one, "ct", Framing(99, [7] * 3, depth, 16, (0, 255)))
    assert len(found) == volume.shape[depth] - 7
    for index, scene in enumerate(found, 7):
        assert abs(scene.pixels[..., 1] - volume.take(index, depth)).max() <= 1
        assert (scene.masks[0][1].numbers == volume.take(index, depth) % 3).all()


@pytest.mark.parametrize("axes", ["thw", "tnhw", "nthw", "hw"])
def test_a_frame_has_its_own_masks(row, axes):
    frames, moving = noise(5, 16, 24, 3), noise(5, 16, 24) > 128
    mask = {"thw": moving, "tnhw": moving[:, None], "nthw": moving[None], "hw": moving[0]}[axes]
    one = row(video=(cw.Video(), frames), mask=(cw.Mask(), mask))
    for index, scene in enumerate(scenes_of(one, "video", Framing(99, [2, 0, 0, 0], None, 2)), 2):
        assert (scene.pixels == frames[index]).all()
        assert (scene.masks[0][1].numbers == moving[index if "t" in axes else 0]).all()


def test_which_tensors_are_pictures(row):
    shapes = [
        (),
        (100,),
        (100, 4),
        (0, 9, 9),
        (9, 9),
        (9, 9, 3),
        (3, 9, 9),
        (2, 9, 9, 9),
        (9, 9, 9, 20),
    ]
    one = row(**{str(shape): (cw.Tensor("uint8"), noise(*shape)) for shape in shapes})
    assert [shape for shape in shapes if has_picture(one, str(shape))] == shapes[4:]
    (planar,) = scenes_of(one, "(3, 9, 9)", Framing(99))
    assert (planar.pixels == noise(3, 9, 9).transpose(1, 2, 0)).all()


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "complex64"])
def test_values_that_are_not_finite_leave_the_rest_visible(row, dtype):
    values = np.tile([2.0, 4, np.nan, np.inf, 3, 3, 3, 3], (8, 1))
    assert scene_of(row(x=(cw.Tensor(dtype), values))).pixels[0, :5, 0].tolist() == [
        0,
        255,
        0,
        255,
        127,
    ]


def test_of_a_huge_picture_only_a_region_is_read(row, monkeypatch):
    monkeypatch.setattr(scenes, "_WHOLE_PIXELS", 10_000)
    monkeypatch.setattr(scenes, "_REGION_SIDES", (20, 50))
    picture = noise(1000, 2000)
    one = row(image=(cw.Image(tile=(100, 100), format="raw"), picture))
    assert (scene_of(one, 64).pixels[..., 0] == picture[490:510, 990:1010]).all()
    with peak_below(picture.size // 4):
        scene = scene_of(one, at=[100, 5000])
    assert (scene.pixels[..., 0] == picture[100:150, 1950:]).all()
    assert scene.window.origin == (100, 1950) and scene.notes == ["50 × 50 of 2,000 × 1,000 pixels"]


def test_a_long_recording_shows_its_start_with_the_boxes_of_that_time(row, monkeypatch):
    monkeypatch.setattr(scenes, "_EVENTS_SUMMED", (10, 10))
    recording, fields = events(1000), [(name, "i8") for name in ("t", *"xywh", "class_id")]
    boxes = np.array([(0, 1, 2, 3, 4, 5), (200_000, 9, 9, 1, 1, 6)], fields)
    one = row(events=(cw.Events((34, 34, 2)), recording), boxes=(cw.Records(fields), boxes))
    scene = scene_of(one)
    assert set(map(tuple, np.argwhere(scene.pixels.any(2)))) == set(
        recording[:10][["y", "x"]].tolist()
    )
    assert scene.notes == ["first 10 of 1,000 events"]
    assert scene.objects[0].coordinates.tolist() == [[1, 2, 4, 6]]
    assert scene_of(one, times=(199_000, 1001)).objects[0].classes.names == ["6"]


def test_a_value_past_the_limit_is_refused_before_it_is_decoded(row, monkeypatch):
    monkeypatch.setattr(rows, "_MOST_BYTES", 1000)
    with pytest.raises(cw.UsageError, match=r"'x' would take .* over the limit"):
        scene_of(row(x=(cw.Tensor("uint8"), noise(90, 90))))


@pytest.mark.parametrize(
    ("kind", "value", "grey", "notes"),
    [
        (cw.Image(), np.uint16(65535), 255, []),
        (cw.Image(), np.uint16(32896), 128, []),
        (cw.Image(), np.uint16(0), 0, []),
        (cw.Image(), np.uint16(2056), 128, ["4,095 is drawn as white"]),
        (cw.Image(), np.True_, 255, []),
        (cw.Tensor("bool"), np.True_, 255, []),
        (cw.Tensor("uint16"), np.uint16(65535), 255, []),
        (cw.Tensor("float32"), np.float32(0.5), 127, []),
        (cw.Tensor("int16"), np.int16(-9), 0, []),
    ],
)
def test_a_picture_of_one_value_has_its_brightness(row, kind, value, grey, notes):
    scene = scene_of(row(x=(kind, np.full((9, 9), value))))
    assert (np.unique(scene.pixels).tolist(), scene.notes) == ([grey], notes)


@pytest.mark.parametrize(
    ("kind", "channels", "white"),
    [
        (cw.Image(), 4, np.uint8(255)),
        (cw.Image(), 2, np.uint8(255)),
        (cw.Image(format="raw"), 4, np.uint16(65535)),
        (cw.Tensor("uint8"), 4, np.uint8(255)),
        (cw.ImageList(), 4, np.uint8(255)),
        (cw.Video(), 4, np.uint8(255)),
    ],
)
def test_a_black_shape_on_a_clear_ground_keeps_its_outline(row, kind, channels, white):
    (picture := np.zeros((32, 32, channels), white.dtype))[8:24, 8:24, -1] = white
    one = row(x=(kind, [picture] if isinstance(kind, cw.ImageList | cw.Video) else picture))
    assert ((scene := scene_of(one)).pixels[..., 3] == picture[..., -1].astype(bool) * 255).all()
    assert not scene.pixels[..., :3].any() and not scene.notes
    assert (np.asarray(rasterised(scene, 32)).any(2) == (picture[..., -1] == 0)).all()
    assert scene_of(one, 16).pixels[[0, 8], [0, 8], 3].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (cw.Image(format="raw"), np.uint16([255, 255, 255, 4000])),
        (cw.Image(format="raw"), np.uint16([255, 900])),
        (cw.Image(format="raw"), np.float32([5, -25])),
        (cw.Image(format="raw"), np.int16([9, 9, 9, 3000])),
        (cw.Tensor("uint8"), np.uint8([255, 255, 255, 0])),
    ],
)
def test_a_last_band_of_measurements_does_not_hide_the_others(row, kind, values):
    scene = scene_of(row(x=(kind, np.tile(values, (9, 9, 1)))))
    assert scene.pixels.shape == (9, 9, 3) and (scene.pixels == 255).all()
    assert scene.notes[0] == f"{len(values) - 1} of {len(values)} channels"


def test_255_is_a_class_in_every_slice_and_region(row, monkeypatch):
    monkeypatch.setattr(scenes, "_WHOLE_PIXELS", 1000)
    monkeypatch.setattr(scenes, "_REGION_SIDES", (20, 20))
    (classes := np.zeros((8, 20, 20), np.uint8))[:, :5] = 255
    classes[3, 9] = 7
    found = scenes_of(row(seg=(cw.Mask("uint8"), classes)), "seg", Framing(99, [0] * 3, None, 8))
    assert (np.stack([scene.masks[0][1].numbers for scene in found]) == classes).all()
    wide = row(seg=(cw.Mask("uint8", tile=(20, 20)), np.hstack(classes)))
    for at in 2, 3:
        assert (scene_of(wide, at=[0, 20 * at]).masks[0][1].numbers == classes[at]).all()


@pytest.mark.parametrize(
    "shape",
    [
        (12, 14, 4),
        (3, 12, 14),
        (4, 12, 14),
        (5, 12, 14, 1),
        (1, 12, 14, 3),
        (2, 9, 10, 11),
        (9, 10, 11, 2),
    ],
)
def test_a_tensor_is_stepped_along_any_axis_from_its_middle(row, shape):
    values = noise(*shape).astype(np.int16)
    one = row(x=(cw.Tensor("int16"), values))
    usual = layout_of(one, "x")
    assert (-1 if usual.depth is None else usual.depth) in usual.choices
    for axis in [axis for axis, side in enumerate(shape) if side > 1]:
        layout = layout_of(one, "x", axis)
        assert layout.depth == axis and axis in layout.choices
        middle = [slice(None) if n in layout.plane else side // 2 for n, side in enumerate(shape)]
        shown = scene_of(one, depth=axis, levels=(0, 255)).pixels
        assert abs(shown - values[(*middle, None)]).max() <= 1


def test_the_bands_of_an_image_and_the_planes_of_a_mask_are_stepped_through(row):
    bands = noise(9, 9, 5)
    found = scenes_of(row(x=(cw.Image(format="raw"), bands)), "x", Framing(99, [0, 0, 1], 2, 9))
    assert (np.stack([scene.pixels[..., 0] for scene in found], 2) == bands[..., 1:]).all()
    volume = noise(24, 40, 60) > 99
    alone = row(m=(cw.Mask(), volume), other=(cw.Tensor("float32"), [1, 2]))
    over = row(image=PHOTO, m=(cw.Mask(), volume))
    named = row(m=(cw.Mask(), volume), labels=(PETS, [3] * 24))
    assert (scene_of(alone).masks[0][1].numbers == volume[12]).all()
    for scene in scene_of(alone, depth=-1), scene_of(over), scene_of(named):
        assert scene.masks[0][1].instances == 24
    for axis, side in enumerate(volume.shape):
        (scene,) = scenes_of(over, "m", Framing(99, None, axis))
        assert (scene.masks[0][1].numbers == volume.take(side // 2, axis)).all()

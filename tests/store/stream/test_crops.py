"""The windows that each crop chooses."""

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.crops import Center, Letterbox, Patch, RandomResized
from support import write


def windows(new_path, crop, frame, count=1):
    ds = write(new_path(), {"x": cw.Mask()}, {"x": [np.zeros(frame, bool)]})
    batch = next(iter(ds.select([0] * count).stream(count, crop=crop)))
    return batch["crop_origin"], batch["crop_shape"], batch["crop_flipped"]


@pytest.mark.parametrize(
    ("crop", "frame", "origin", "shape"),
    [
        (Center(224, resize=256), (480, 640), [30, 110], [420, 420]),
        (Center((20, 40), resize=(30, 80)), (300, 400), [50, 100], [200, 200]),
        (Center(100), (480, 641), [190, 270], [100, 100]),
        (Center(100), (80, 120), [-10, 10], [100, 100]),
        (Letterbox(320), (480, 640), [-80, 0], [640, 640]),
        (Letterbox((100, 400)), (50, 50), [0, -75], [50, 200]),
        (Patch((8, 9, 10)), (8, 5, 10), [0, 0, 0], [8, 9, 10]),
        (RandomResized(9, scale=(1, 1), flip=0), (30, 900), [0, 430], [30, 40]),
    ],
)
def test_a_fixed_window(new_path, crop, frame, origin, shape):
    found = windows(new_path, crop, frame)
    assert [values.tolist() for values in found] == [[origin], [shape], [False]]
    assert [values.dtype for values in found] == [np.int64, np.int64, bool]


def test_random_regions_cover_the_areas_ratios_and_places_asked_for(new_path):
    crop = RandomResized(4, scale=(0.1, 0.4), ratio=(0.5, 2), flip=0.25)
    origin, shape, flipped = windows(new_path, crop, (1000, 1000), 3000)
    assert (origin >= 0).all() and (origin + shape <= 1000).all()
    shares = [0, 0.25, 0.5, 0.75, 1]
    uniform = [
        (shape.prod(1) / 1e6 - 0.1) / 0.3,
        np.log2(shape[:, 1] / shape[:, 0]) / 2 + 0.5,
        *(origin / (1000 - shape)).T,
    ]
    np.testing.assert_allclose(np.quantile(uniform, shares, 1).T, [shares] * 4, atol=0.04)
    assert np.abs(np.corrcoef([*uniform, flipped]) - np.eye(5)).max() < 0.07
    assert flipped.mean() == pytest.approx(0.25, abs=0.03)


def test_a_patch_reaches_every_place(new_path):
    origin, _, _ = windows(new_path, Patch((2, 3, 4)), (4, 4, 7), 400)
    assert {*map(tuple, origin.tolist())} == {*np.ndindex(3, 2, 4)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Center(0), "size is a number or"),
        (lambda: Center(22.4), "size is a number or"),
        (lambda: Center("224"), "size is a number or"),
        (lambda: Letterbox((3, 4, 5)), r"\(height, width\)"),
        (lambda: Patch(()), "a size for each axis"),
        (lambda: Center(9, resize=-1), "resize is"),
        (lambda: RandomResized(9, scale=(0.5, 0.1)), "scale is"),
        (lambda: RandomResized(9, scale=0.5), "scale is"),
        (lambda: RandomResized(9, ratio=(0, 1)), "ratio is"),
        (lambda: RandomResized(9, flip=float("nan")), "flip is"),
        (lambda: Patch(9, columns=5), "columns is a list"),
        (lambda: Patch(9, fill=255), "fill is by column"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(cw.UsageError, match=message):
        make()

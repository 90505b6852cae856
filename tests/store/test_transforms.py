import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.transforms import Normalize
from support import assert_same, encoded, noise, write

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def by_formula(value, mean=MEAN, std=STD):
    return (value / (255 if value.dtype == np.uint8 else 1) - np.array(mean)) / np.array(std)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("shape", [(5, 7, 3), (2, 5, 7, 3), (0, 7, 3), (500, 400, 3)])
@pytest.mark.parametrize("source", ["uint8", "int16", "float32", "float64"])
@pytest.mark.parametrize(
    ("dtype", "error"),
    [("float32", 1e-6), ("float64", 1e-12), ("float16", 1e-3), ("bfloat16", 1e-2)],
)
def test_it_follows_its_formula(channels_first, shape, source, dtype, error):
    value = noise(*shape).astype(source)
    found, expected = Normalize(MEAN, STD, channels_first, dtype)(value), by_formula(value)
    expected = np.moveaxis(expected, -1, -3) if channels_first else expected
    assert (found.dtype.name, found.shape, found.flags.c_contiguous) == (
        dtype,
        expected.shape,
        True,
    )
    np.testing.assert_allclose(found.astype(float), expected, error, error)


def test_scalars_vectors_grey_pictures_and_large_means():
    assert_same(Normalize(1, 2)(np.array(5)), np.array(2, "f4"))
    assert_same(Normalize([1, 2], 2)([[3, 2]]), np.array([[1, 0]], "f4"))
    assert_same(Normalize(2**40, 1)([2**40 + 1]), np.ones(1, "f4"))
    grey = Image.fromarray(np.full((2, 3), 255, "u1"))
    assert_same(Normalize(0.5, 0.5, channels_first=True)(grey), np.ones((1, 2, 3), "f4"))


@pytest.mark.parametrize(
    ("arguments", "value", "message"),
    [
        ((0, 0), 1, "above 0"),
        ((np.nan, 1), 1, "mean is a number"),
        ((MEAN, (1, 2)), 1, "mean has 3 numbers, but std has 2"),
        ((0, 1, False, "int32"), 1, "dtype is one of"),
        ((MEAN, STD), noise(3, 8, 8), r"a last axis of 3, found shape \(3, 8, 8\)"),
        ((MEAN, STD, True), noise(8, 3), r"needs \(H, W, 3\)"),
        ((0, 1, True), noise(8), r"needs \(H, W, 1\)"),
        ((0, 1), "text", "real numbers"),
    ],
)
def test_what_does_not_fit_is_named(arguments, value, message):
    with pytest.raises(cw.UsageError, match=message):
        Normalize(*arguments)(value)


def unchanged(value):
    return value


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("nullable", [False, True])
@pytest.mark.parametrize("before", [[], [unchanged], [{"image": unchanged}], [{"n": unchanged}]])
def test_a_batch_has_what_each_value_gives(new_path, threads, nullable, before):
    schema = {"image": cw.Image("RGB", nullable=nullable), "n": cw.Tensor("int64", ())}
    files = [encoded(noise(90 + n, 120, 3, seed=n), "jpeg") for n in range(30)]
    files[7] = None if nullable else files[7]
    ds = write(new_path(), schema, {"image": files, "n": range(30)})
    normalize, options = Normalize(MEAN, STD, True), {"crop": cw.crops.RandomResized(96)}
    found = list(ds.stream(16, True, transform=[*before, normalize], threads=threads, **options))
    for batch, plain in zip(found, ds.stream(16, True, **options), strict=True):
        expected = [None if one is None else normalize(one) for one in plain["image"]]
        assert_same(batch, plain | {"image": expected if nullable else np.stack(expected)})


def test_a_row_that_does_not_fit_is_named_or_skipped(new_path):
    values = [np.full((2, 3 + (n == 4)), n, "f4") for n in range(6)]
    ds = write(
        new_path(), {"x": cw.Tensor("float32"), "n": cw.Json()}, {"x": values, "n": range(6)}
    )
    transform = {"x": Normalize((0, 0, 0), 1)}
    with pytest.raises(cw.UsageError, match=r"row 4.*a last axis of 3"):
        list(ds.stream(transform=transform))
    (batch,) = ds.stream(transform=transform, on_error="skip")
    assert_same(batch, {"x": np.stack(values[:4] + values[5:]), "n": [0, 1, 2, 3, 5]})
    with pytest.raises(cw.UsageError, match="name the column"):
        ds.stream(transform=Normalize(0, 1))


def test_a_subclass_is_called_as_it_is_written(new_path):
    class Doubled(Normalize):
        def __call__(self, value):
            return 2 * super().__call__(value)

    ds = write(new_path(), {"x": cw.Tensor("int64", ())}, {"x": [1, 2]})
    assert next(iter(ds.stream(transform={"x": Doubled(0, 1)})))["x"].tolist() == [2, 4]

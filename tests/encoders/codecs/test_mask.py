import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import chunkwell as cw
from support import DATA, assert_same, encoded, expected_files, noise


@pytest.mark.parametrize("counts", [(2, 0), (0, 2)])
def test_empty_stacks_keep_their_shape_and_dtype(column, counts):
    masks = [np.ones((count, 8, 8), bool) for count in counts]
    assert_same(column(cw.Mask(), *masks)[:], masks)


@given(
    lengths=st.lists(st.integers(0, 40) | st.integers(0, 3000), max_size=60),
    margin=st.sampled_from([0, 600_000]),
    dtype=st.sampled_from(["bool", "uint8", "int32"]),
)
def test_any_runs_come_back(column, lengths, margin, dtype):
    values = np.arange(1, len(lengths) + 1) % (2 if dtype == "bool" else 5)
    runs = values.astype(dtype).repeat(lengths)
    masks = [np.pad(runs, pad) for pad in [(0, margin), (margin, 0)]]
    stored = column(cw.Mask(dtype), *masks)[:]
    assert_same(stored, masks)
    assert stored[0].flags.writeable


def test_noise_and_any_rank_or_order_come_back(column):
    masks = [noise(3, 5, 7) > 128, np.array(True), np.asfortranarray(np.tri(90, 70, dtype=bool))]
    assert_same(column(cw.Mask(), *masks)[:], masks)
    assert_same(column(cw.Mask("uint16"), noise(9, 9, dtype=np.uint16))[0], noise(9, 9, dtype="u2"))


def test_a_palette_png_gives_ids_as_a_mask_and_colours_as_an_image(column):
    ids, palette = np.array([[0, 1, 255]], np.uint8), noise(256, 3)
    image = Image.fromarray(ids)
    image.putpalette(palette.tobytes())
    for value in encoded(image), Image.open(io.BytesIO(encoded(image))):
        assert_same(column(cw.Mask("uint8"), value)[0], ids)
        assert_same(column(cw.Image(), value)[0], palette[ids])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array([[0, 255]], np.uint8), r"mask > 0"),
        (np.array([[0.5]]), "whole number"),
        (encoded(noise(4, 4), "jpeg"), "lossy"),
        (encoded(noise(4, 4, 3)), "one channel"),
    ],
    ids=range(4),
)
def test_nothing_is_thresholded(column, value, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(cw.Mask(), value)


@pytest.mark.parametrize("name", [name for name in expected_files("voc/") if name.endswith("png")])
def test_real_class_maps_come_back(column, name):
    mask = column(cw.Mask("uint8"), DATA / name)[0]
    assert hashlib.sha256(mask).hexdigest() == expected_files(name)[name]["pixels_sha256"]

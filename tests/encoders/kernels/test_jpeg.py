import io
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from both_kernels import agreed, compiled, exactly_sized, mutated
from chunkwell_encoders.kernels import linking, reference
from support import encoded, noise

SHAPE = (77, 101)
PIXELS = noise(*SHAPE, 3)
FILES = [
    *(encoded(PIXELS, "jpeg", subsampling=number) for number in range(3)),
    encoded(PIXELS, "jpeg", progressive=True),
    encoded(PIXELS, "jpeg", restart_marker_blocks=3),
    encoded(PIXELS, "jpeg", restart_marker_rows=1),
    encoded(PIXELS[..., 0], "jpeg"),
]


@pytest.fixture(autouse=True)
def linked():
    if not (compiled and linking.link_jpeg()):
        assert not os.environ.get("CI"), "Pillow's libjpeg must be found in CI"
        pytest.skip("the kernels cannot use Pillow's libjpeg here")


@settings(max_examples=400)
@given(st.sampled_from(FILES), st.sampled_from([1, 2, 4, 8]), st.data())
def test_a_region_has_the_pixels_of_a_whole_decode(file, shrink, data):
    rows, columns = (-(-side // shrink) for side in SHAPE)
    top, left = data.draw(st.integers(0, rows - 1)), data.draw(st.integers(0, columns - 1))
    size = data.draw(st.integers(1, rows - top)), data.draw(st.integers(1, columns - left))
    wanted = (*SHAPE, 3), shrink, (top, left, *size)
    found = agreed(lambda kernels: kernels.jpeg_region(exactly_sized(file), *wanted))
    assert len(found) == size[0] * size[1] * 3
    if shrink == 1:
        whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
        assert found == whole[top:, left:][: size[0], : size[1]].tobytes()


@pytest.mark.parametrize(
    ("file", "shape"),
    [
        (FILES[0], (*SHAPE, 1)),
        (FILES[0], (77, 100, 3)),
        (FILES[0][:2000], (*SHAPE, 3)),
        (encoded(Image.fromarray(PIXELS).convert("CMYK"), "jpeg"), (*SHAPE, 3)),
        (b"\xff\xd8\xff", (*SHAPE, 3)),
    ],
    ids=["colour as grey", "another size", "cut short", "CMYK", "no header"],
)
def test_an_odd_file_is_left_to_the_whole_decoder(file, shape):
    assert agreed(lambda kernels: kernels.jpeg_region(file, shape, 1, (70, 0, 7, 9))) is None


@settings(max_examples=300)
@given(
    st.sampled_from(FILES),
    st.lists(st.tuples(st.integers(2, 900), st.integers(0, 255)), max_size=3),
)
def test_a_damaged_file_gives_a_region_or_none(file, changes):
    wanted = mutated(file, changes), (*SHAPE, 3), 1, (30, 40, 20, 20)
    found, expected = compiled.jpeg_region(*wanted), reference.jpeg_region(*wanted)
    assert found is None or len(found) == 1200
    assert changes or found == expected


@pytest.mark.parametrize(
    ("shrink", "region"),
    [
        *((shrink, (0, 0, 2, 2)) for shrink in (0, 3, 16)),
        *((1, region) for region in [(-1, 0, 2, 2), (0, 0, 0, 2), (0, 0, 2, 0), (0, 100, 2, 2)]),
        (2, (38, 0, 2, 2)),
    ],
)
def test_a_region_outside_the_picture_or_an_odd_scale_gives_none(shrink, region):
    assert compiled.jpeg_region(FILES[0], (*SHAPE, 3), shrink, region) is None


def test_a_region_may_be_as_wide_as_a_very_wide_picture():
    file = encoded(noise(2, 60_000, 3), "jpeg")
    found = compiled.jpeg_region(file, (2, 60_000, 3), 1, (0, 0, 2, 60_000))
    assert found == Image.open(io.BytesIO(file)).tobytes()


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("width", [1, 2, 61])
def test_a_region_with_a_fourth_byte_packs_to_the_same_pixels(file, flipped, width):
    def packed(kernels):
        wide = kernels.jpeg_region(file, (*SHAPE, 4), 1, (3, 40, 5, width))
        kernels.pack_rgb(
            np.frombuffer(wide, "u1"), width, flipped, out := np.empty(15 * width, "u1")
        )
        return out.tobytes()

    expected = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))[3:8, 40 : 40 + width]
    assert agreed(packed) == expected[:, :: -1 if flipped else 1].tobytes()


@pytest.mark.parametrize(("width", "size"), [(0, 18), (4, 18), (3, 17)])
def test_packing_refuses_sizes_that_do_not_agree(width, size):
    with pytest.raises(ValueError, match="do not agree"):
        compiled.pack_rgb(bytes(24), width, False, bytearray(size))

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from both_kernels import agreed, exactly_sized, mutated
from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs import pixels, png
from support import assert_same, encoded, noise

LAYOUTS = [((), "u1"), ((2,), "u1"), ((3,), "u1"), ((4,), "u1"), ((), "u2")]


def by_pillow(file, mode=None):
    return pixels.from_pil(Image.open(io.BytesIO(file)), mode, orient=False)


def file_of(header, lines):
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(lines)), (b"IEND", b"")
    return png.START + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks
    )


@pytest.mark.parametrize(("channels", "dtype"), LAYOUTS)
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (130, 301)])
def test_we_and_pillow_read_each_others_files(channels, dtype, size):
    value = (noise(*size, *channels).astype(dtype) * (199 if dtype == "u2" else 1))[::-1]
    assert_same(by_pillow(png.write(value)), value)
    for file in png.write(value), encoded(value):
        assert_same(png.read(file), value)
    for mode in ("L", "LA", "RGB", "RGBA") if dtype == "u1" else ():
        assert_same(pixels.read(file, mode), by_pillow(file, mode))


@given(
    st.integers(1, 4), st.integers(1, 40), st.lists(st.integers(0, 5), min_size=1), st.booleans()
)
def test_every_filter_is_undone_as_pillow_does(step, width, filters, has_ties):
    lines = noise(len(filters), 1 + width * step, seed=width) % (3 if has_ties else 255)
    lines[:, 0] = filters

    def undone(kernels):
        out = np.empty((len(filters), width, step), np.uint8)
        return kernels.unfilter_png(exactly_sized(lines.tobytes()), step, out) and out.tobytes()

    assert bool(agreed(undone)) == (5 not in filters)


@pytest.mark.parametrize(
    ("size", "step", "shape"), [(9, 1, (2, 4)), (10, 3, (2, 4)), (12, 5, (2, 5))]
)
def test_sizes_that_do_not_agree_are_refused(size, step, shape):
    assert not agreed(
        lambda kernels: kernels.unfilter_png(bytes(size), step, np.empty(shape, "u1"))
    )


def test_other_layouts_are_left_to_pillow():
    image = Image.fromarray(noise(9, 9, 3))
    for file in [
        encoded(image.convert("P")),
        encoded(image.convert("1")),
        encoded(image, transparency=(1, 2, 3)),
        encoded(image, save_all=True, append_images=[image.rotate(90)]),
        file_of(struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 1), b"\0\7"),
    ]:
        assert png.read(file) is None
        assert_same(pixels.read(file, None), by_pillow(file))


def test_a_file_does_not_inflate_past_its_size():
    assert png.read(file_of(struct.pack(">IIBB3x", 2, 2, 8, 0), bytes(1 << 24))) is None
    with pytest.raises(Refused):
        pixels.read(file_of(struct.pack(">IIBB3x", 1 << 20, 1 << 20, 8, 0), b""), None)


@given(
    st.lists(st.tuples(st.integers(8, 400), st.integers(0, 255)), max_size=2), st.integers(9, 900)
)
def test_a_damaged_file_gives_its_pixels_or_none(changes, length):
    value = noise(9, 12, 3)
    found = png.read(bytes(mutated(encoded(value), changes))[:length])
    assert found is None or (found == value).all()

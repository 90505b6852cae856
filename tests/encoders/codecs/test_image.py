import hashlib
import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import chunkwell as cw
from support import DATA, assert_same, encoded, expected_files, noise, turned


def png_16_bit(pixels):
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in (b"IHDR" + header, b"IDAT" + lines, b"IEND")
    )


def test_files_of_several_modes_take_the_declared_one_or_keep_their_own(column):
    originals = [noise(4, 5, 3), noise(4, 5), noise(4, 5, 4)]
    files = [encoded(pixels) for pixels in originals]
    assert_same(column(cw.Image(), *files)[:], originals)
    for mode in "RGB", "L", "LA", "RGBA":
        expected = [np.array(Image.fromarray(pixels).convert(mode)) for pixels in originals]
        for values in files, originals, map(Image.fromarray, originals):
            stored = column(cw.Image(mode), *values)
            assert_same(stored[:], expected)
            assert stored.shape(1) == expected[1].shape


@pytest.mark.parametrize("file_format", ["png", "raw"])
@pytest.mark.parametrize(
    "pixels",
    [
        np.array([[0, 256, 65535]], np.uint16),
        np.array([[0.1, np.nan, 1e30]], np.float32),
        noise(3, 4, 3, dtype=np.uint16),
        noise(3, 4, 1),
        noise(3, 4, 7),
        noise(0, 4, 3),
        np.eye(3, dtype=bool),
        np.asfortranarray(noise(3, 4, 3)),
    ],
)
def test_arrays_come_back_exactly(column, pixels, file_format):
    stored = column(cw.Image(format=file_format), pixels)
    assert_same(stored[0], pixels)
    assert stored[0].flags.writeable


@pytest.mark.parametrize("file_format", ["jpeg", "png", "tiff", "webp"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_pixels_and_shape_agree_under_exif_rotation(column, file_format, turn):
    file = turned(noise(2, 4, 3), turn, file_format)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    as_stored = np.array(Image.open(io.BytesIO(turned(noise(2, 4, 3), 1, file_format))))
    assert upright.shape == ((4, 2, 3) if turn > 4 else (2, 4, 3))
    for kind, expected in (cw.Image(), upright), (cw.Image(upright=False), as_stored):
        stored = column(kind, file, Image.open(io.BytesIO(file)))
        assert_same(stored[0], expected)
        assert_same(
            stored[1], upright if file_format == "tiff" else expected
        )  # Pillow turns TIFFs.
        assert stored.shape(0) == expected.shape


def test_a_jpeg_is_stored_byte_for_byte(column, tmp_path):
    file = encoded(noise(16, 16, 3), "jpeg")
    (path := tmp_path / "a.jpg").write_bytes(file)
    stored = column(cw.Image("RGB", (16, 16, 3)), path, str(path), file)
    assert [stored.raw(row) for row in range(3)] == [file] * 3
    assert_same(stored[:], np.array([Image.open(path)] * 3))


@pytest.mark.parametrize("own", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_any_jpeg_decodes_as_in_pillow(column, own, mode):
    file = encoded(Image.fromarray(noise(16, 24, 3)).convert(own), "jpeg")
    image = Image.open(io.BytesIO(file))
    expected = (image.convert("RGB") if own == "CMYK" else image).convert(mode)
    assert_same(column(cw.Image(mode), file)[0], np.array(expected))


def test_a_lossy_format_is_used_only_when_asked_for(column):
    assert column(cw.Image(), noise(8, 8, 3)).raw(0).startswith(b"\x89PNG")
    assert column(cw.Image(format="jpeg"), noise(8, 8, 3)).raw(0).startswith(b"\xff\xd8")


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float32"])
def test_a_compressed_big_endian_tiff_keeps_its_numbers(column, dtype):
    pixels = (np.arange(30).reshape(5, 6) * 77 - 300).astype(dtype)
    tifffile.imwrite(file := io.BytesIO(), pixels, byteorder=">", compression="zlib")
    for value in file.getvalue(), Image.open(io.BytesIO(file.getvalue())):
        assert column(cw.Image(), value)[0].tolist() == pixels.tolist()


def test_rotations_that_older_versions_of_pillow_get_wrong(column):
    image = Image.fromarray(noise(9, 14, 3)).convert("YCbCr")
    tiffs = [encoded(image, "tiff", compression="tiff_lzw", tiffinfo={274: n}) for n in (1, 6)]
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    for plain, rotated in tiffs, [encoded(image, "jpeg"), encoded(image, "jpeg", xmp=xmp)]:
        stored = column(cw.Image(), plain, rotated)
        assert_same(stored[1], np.rot90(stored[0], -1))


def test_16_bit_colour_is_never_cut(column):
    arrays = [noise(5, 6, channels, dtype=np.uint16) for channels in (2, 3, 4)]
    files = [png_16_bit(pixels) for pixels in arrays]
    for options in {}, {"byteorder": ">"}, {"compression": "zlib"}:
        tifffile.imwrite(file := io.BytesIO(), arrays[1], photometric="rgb", **options)
        files.append(file.getvalue())
    assert_same(column(cw.Image(), *files)[:], arrays + [arrays[1]] * 3)
    for value in *files, arrays[1], encoded(arrays[0][..., 0].copy()):
        with pytest.raises(cw.SchemaError, match=r"more than 8 bits|does not fit uint8"):
            column(cw.Image("RGB"), value)
    with pytest.raises(cw.SchemaError, match="Pillow would cut"):
        column(cw.Image(), Image.open(io.BytesIO(files[1])))
    with pytest.raises(cw.SchemaError, match="16-bit colour PPM"):
        column(cw.Image(), b"P6 1 1 65535\n" + bytes(6))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (encoded(noise(64, 64, 3), "jpeg")[:-300], "cannot be decoded"),
        (encoded(noise(64, 64, 3))[:-300], "cannot be decoded"),
        (b"<html>", "not an image"),
        (b"", "not an image"),
        ("nowhere.jpg", "nowhere.jpg: cannot read"),
        (noise(3, 8, 8), "channels last"),
        (noise(8), "shape"),
    ],
    ids=range(7),
)
def test_what_would_not_come_back_is_refused(column, value, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(cw.Image("RGB"), value)


@pytest.mark.parametrize("name", expected_files("images/", "voc/"))
def test_real_images_come_back(column, name):
    facts, path = expected_files(name)[name], DATA / name
    stored = column(cw.Image(), path)
    assert stored.raw(0) == path.read_bytes()
    assert stored.shape(0) == stored[0].shape
    image = ImageOps.exif_transpose(Image.open(path))
    if facts.get("png_bit_depth") == 16 and facts["png_colour_type"]:
        digest = hashlib.sha256(stored[0].tobytes()).hexdigest()
        assert digest == facts["cross_check"]["pixels_sha256"]
    elif image.mode == "P":
        colours = image.convert("RGBA" if "transparency" in image.info else "RGB")
        assert_same(stored[0], np.array(colours))
    else:
        np.testing.assert_array_equal(stored[0], np.array(image))
        assert stored[0].dtype == np.dtype(facts["dtype"]).newbyteorder("=")


@pytest.mark.parametrize("kind", [cw.Image(), cw.Mask("int64")])
def test_a_tiff_that_pillow_would_misread_is_refused(column, kind):
    four_bands = noise(4, 5, 4), {"photometric": "rgb", "extrasamples": [0]}
    for pixels, options in four_bands, (np.int8([[-1]]), {}), (np.uint32([[2**31]]), {}):
        tifffile.imwrite(file := io.BytesIO(), pixels, **options)
        with pytest.raises(cw.SchemaError, match="would misread"):
            column(kind, file.getvalue())

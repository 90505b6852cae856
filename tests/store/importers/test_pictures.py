import io
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, tar_of, turned

JPEG = encoded(noise(128, 128, 3), "jpeg")
HALF = JPEG[: len(JPEG) // 2] + b"\xff\xd9"


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_lost_data_is_reported(tmp_path, new_path, mode, options):
    whole = encoded(Image.fromarray(noise(128, 128, 3)).convert(mode), "jpeg", **options)
    middle = len(whole) * 9 // 10
    files = {
        "cut.jpg": whole[:middle] + b"\xff\xd9",
        "gap.jpg": whole[: len(whole) // 2] + whole[middle:],
        "repeat.jpg": whole[:-2] + whole[-400:],
        "whole.jpg": whole,
    }
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    assert ds["path"][:] == ["whole.jpg"] and said.count("the JPEG is damaged") == 3


def test_the_quirks_of_cameras_are_not_damage(tmp_path, new_path):
    table = JPEG.index(b"\xff\xdb")
    files = {
        "gap.jpg": JPEG[:table] + b"0123456789ab" + JPEG[table:],
        "padded.jpg": JPEG[:-2] + bytes(100) + b"\xff\xd9",
        "trailer.jpg": JPEG + b"a short video",
        "whole.jpg": JPEG,
    }
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert_same(ds["image"][:], [ds["image"][3]] * 4)


@pytest.mark.parametrize("layout", ["frames", "coco", "media", "shard", "python"])
def test_every_importer_checks_its_jpegs(tmp_path, new_path, layout):
    coco = json.dumps({"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": []})
    files, options = {
        "frames": ({"a.jpg": HALF}, {"kind": "frames"}),
        "coco": ({"a.jpg": HALF, "a.json": coco}, {}),
        "media": ({"a.jpg": HALF, "a.csv": "f\na.jpg"}, {"media": "f"}),
        "shard": ({"a.tar": tar_of([("a.jpg", HALF)])}, {}),
        "python": ({"a.jpg": HALF}, {"schema": {"x": cw.Image()}}),
    }[layout]
    root = lay_out(tmp_path / "in", files)
    with pytest.raises(cw.InputError, match="JPEG is damaged"):
        cw.ingest([{"x": root / "a.jpg"}] if layout == "python" else root, new_path(), **options)


def test_avif_and_jpeg_2000_keep_their_pixels_and_rotation(tmp_path, new_path):
    deep = noise(16, 24, 3, dtype=np.uint16)
    files = {
        "1.jp2": imagecodecs.jpeg2k_encode(deep, level=0),
        "2.j2k": encoded(noise(16, 24), "jpeg2000", no_jp2=True),
        "3.avif": turned(noise(16, 24, 3), 6, "avif"),
        "4.avif": encoded(noise(16, 24, 3), "avif")[:-50],
    }
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    upright = np.rot90(imagecodecs.avif_decode(files["3.avif"]), -1)
    assert_same(ds["image"][:], [deep, noise(16, 24), upright])
    assert "4.avif: the image cannot be decoded" in said


def ramp(bits, top=1.0):
    """Black, a third of `top`, and `top`, as fractions of white."""
    levels = np.rint(np.array([0, 1 / 3, 1]) * top * (2**bits - 1))
    return np.tile(levels.astype("u1" if bits == 8 else "u2")[:, None], (8, 4, 3))


def of_every_depth(top):
    def tiff(pixels, **options):
        tifffile.imwrite(file := io.BytesIO(), pixels, metadata=None, **options)
        return file.getvalue()

    files = {
        f"{n}.avif": imagecodecs.avif_encode(ramp(n, top), 100, bitspersample=n)
        for n in (8, 10, 12)
    }
    files |= {
        f"{n}.jp2": imagecodecs.jpeg2k_encode(ramp(n, top), 0, bitspersample=n) for n in (8, 12, 16)
    }
    files |= {f"{n}.png": imagecodecs.png_encode(ramp(n, top)) for n in (8, 16)}
    return files | {
        "16.tif": tiff(ramp(16, top)),
        "planes.tif": tiff(
            ramp(16, top).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        ),
    }


@pytest.mark.parametrize(("mode", "dtype"), [("RGB", np.uint8), (None, np.uint16)])
@pytest.mark.parametrize("top", [1, 1 / 300])
def test_white_has_one_value_whatever_the_depth(tmp_path, new_path, mode, dtype, top):
    ds = cw.ingest(lay_out(tmp_path / "in", of_every_depth(top)), new_path(), mode=mode)
    for row in ds:
        assert row["image"].dtype == dtype, row["path"]
        found = row["image"] / np.iinfo(dtype).max
        assert np.allclose(found, ramp(16, top) / 65535, 0, 0 if top == 1 else 1 / 255), row["path"]


@pytest.mark.parametrize(("mode", "bits"), [("L", 8), (None, 16)])
def test_files_that_a_table_names_have_one_white_too(tmp_path, new_path, mode, bits):
    tifffile.imwrite(
        twelve := io.BytesIO(), ramp(12)[..., 0].copy(), bitspersample=12, metadata=None
    )
    files = {n: of_every_depth(1)[n] for n in ("10.avif", "8.png")} | {"a.tif": twelve.getvalue()}
    root = lay_out(tmp_path / "in", files | {"a.csv": "\n".join(["f", *files])})
    for found in cw.ingest(root, new_path(), media="f", mode=mode)["f"]:
        assert_same(np.atleast_3d(found)[..., 0].copy(), ramp(bits)[..., 0].copy())


def test_an_append_keeps_to_the_white_of_its_column(tmp_path, new_path):
    files = of_every_depth(1)
    deep, plain = (lay_out(tmp_path / n, {n: files[n]}) for n in ("10.avif", "8.png"))
    cw.ingest(deep, path := new_path())
    assert_same(cw.ingest(plain, path, if_exists="append")["image"][:], [ramp(16)] * 2)
    cw.ingest(plain, path := new_path())
    with pytest.raises(cw.DatasetExistsError, match="white would differ"):
        cw.ingest(deep, path, if_exists="append")


def test_measurements_in_jpeg_2000_are_not_scaled(tmp_path, new_path):
    file = imagecodecs.jpeg2k_encode(ramp(15)[..., 0], 0, bitspersample=15)
    box, at = (
        b"\0\0\0\x18uuid" + bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"),
        file.index(b"jp2c") - 4,
    )
    root = lay_out(tmp_path / "in", {"a.jp2": file[:at] + box + file[at:]})
    assert_same(cw.ingest(root, new_path())[0]["image"], ramp(15)[..., 0].copy())
    with pytest.raises(cw.InputError, match="more than 8 bits"):
        cw.ingest(root, new_path(), mode="L")


@pytest.mark.parametrize("bits", [8, 10])
def test_an_animated_avif_reads_as_its_first_frame(tmp_path, new_path, bits):
    file = imagecodecs.avif_encode(np.stack([ramp(bits), ramp(bits) * 0]), 100, bitspersample=bits)
    ds, said = imported(lay_out(tmp_path / "in", {"a.avif": file}), new_path())
    assert_same(ds[0]["image"], ramp(8 if bits == 8 else 16))
    assert "first frame" in said


def test_a_mask_of_another_size_is_a_bad_input(tmp_path, new_path):
    photos = lay_out(tmp_path / "in", {f"{n}.png": encoded(noise(4, 6, 3)) for n in "ab"})
    masks = lay_out(
        tmp_path / "masks", {"a.png": encoded(noise(4, 6)), "b.png": encoded(noise(6, 4))}
    )
    ds, said = imported(photos, new_path(), masks=masks, skip_bad=True)
    assert (
        ds["path"][:] == ["a.png"]
        and "b.png: the image is 6x4, but its annotations say 4x6" in said
    )


def test_an_animation_is_said_to_read_as_its_first_frame(tmp_path, new_path):
    gif = encoded(noise(4, 4), "gif", save_all=True, append_images=[Image.new("L", (4, 4))])
    ds, said = imported(lay_out(tmp_path / "in", {"a.gif": gif}), new_path())
    assert ds["image"].raw(0) == gif and "first frame" in said and "a.gif" in said

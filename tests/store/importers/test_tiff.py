import io
import itertools
import sys

import imagecodecs  # noqa: F401
import numpy as np
import pytest
import tifffile

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise


def tiff(*arrays, **options):
    settings = {
        name: options.pop(name) for name in ("byteorder", "bigtiff", "imagej") if name in options
    }
    with tifffile.TiffWriter(file := io.BytesIO(), **settings) as writer:
        for array in arrays:
            writer.write(array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "f2", "f4", "f8"]
)
def test_every_band_dtype_and_byte_order(tmp_path, new_path, dtype):
    layouts = [("minisblack", ()), ("minisblack", (0,)), ("minisblack", (2,)), ("rgb", ())]
    layouts += [("rgb", (0,)), ("rgb", (1,)), ("rgb", (2,)), ("minisblack", (0,) * 4)]
    files, expected = {}, []
    for (photometric, extras), planar, order, compression in itertools.product(
        layouts, (False, True), "<>", (None, "lzw")
    ):
        bands = len(extras) + (3 if photometric == "rgb" else 1)
        bits = noise(6, 8, bands * np.dtype(dtype).itemsize, seed=len(files))
        pixels = np.nan_to_num(bits.view(dtype)).squeeze()
        planar = planar and bands > 1
        files[f"{len(files)}.tif"] = tiff(
            np.moveaxis(pixels, -1, 0) if planar else pixels,
            photometric=photometric,
            extrasamples=extras,
            planarconfig="separate" if planar else "contig" if bands > 1 else None,
            byteorder=order,
            compression=compression,
        )
        expected.append(pixels)
    assert_same(cw.ingest(lay_out(tmp_path / "in", files), new_path())["image"][:], expected)


def test_stacks_are_tensors_however_their_pages_were_written(tmp_path, new_path):
    stack = noise(5, 6, 8, dtype=np.uint16)
    files = {
        "1.tif": tiff(stack, photometric="minisblack"),
        "2.tif": tiff(*stack, byteorder=">"),
        "3.tif": tiff(*stack, metadata=None, bigtiff=True),
        "4.tif": tiff(stack, imagej=True, truncate=True),
        "5.tif": tiff(stack, volumetric=True, tile=(16, 16, 16), photometric="minisblack"),
    }
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert_same(ds["image"][:], np.array([stack] * 5))
    masks = lay_out(tmp_path / "masks", dict.fromkeys(files, files["1.tif"]))
    assert_same(cw.ingest(tmp_path / "in", new_path(), masks=masks)["mask"][0], stack.astype("i4"))


def test_pages_of_several_sizes_or_beside_photos_get_a_column(tmp_path, new_path):
    pages = [noise(4, 6, 3), noise(9, 5), noise(2, 2, dtype=np.int8)]
    files = {"1.png": encoded(pages[0]), "2.tif": tiff(*pages), "3.tif": tiff(*pages[::-1])}
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert_same(ds["image"][:], [pages[0], pages[0], pages[2]])
    assert_same(ds["pages"][:], [None, pages, pages[::-1]])


def test_a_plain_tiff_with_overviews_is_stored_as_it_is_and_needs_no_extra(
    tmp_path, new_path, monkeypatch
):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(noise(8, 8, 3))
        writer.write(noise(4, 4, 3), subfiletype=1)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    ds = cw.ingest(lay_out(tmp_path / "in", {"a.tif": file.getvalue()}), new_path())
    assert ds["image"].raw(0) == file.getvalue() and list(ds.schema) == ["image", "path"]


def test_a_mode_takes_the_colours_of_four_bands(tmp_path, new_path):
    pixels = noise(6, 8, 4)
    files = {
        "1.tif": tiff(pixels, photometric="rgb", extrasamples=[0]),
        "2.tif": tiff(
            np.moveaxis(pixels, -1, 0), photometric="rgb", extrasamples=[0], planarconfig="separate"
        ),
    }
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path(), mode="RGB")
    assert_same(ds["image"][:], [pixels[..., :3].copy()] * 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stack_that_was_cut_short_is_reported(tmp_path, new_path):
    whole = tiff(*noise(5, 20, 20), metadata=None)
    files = {f"{length}.tif": whole[:length] for length in range(100, len(whole) - 20, 97)}
    ds, said = imported(
        lay_out(tmp_path / "in", files | {"whole.tif": whole}), new_path(), skip_bad=True
    )
    assert ds["path"][:] == ["whole.tif"] and f"{len(files)} skipped" in said


def test_data_keeps_its_numbers_and_a_scan_its_look(tmp_path, new_path):
    ids, flags = noise(6, 8) % 4, noise(6, 8) > 200
    palette = np.arange(768, dtype=np.uint16).reshape(3, 256) << 6
    files = {
        "1.tif": tiff(flags),
        "2.tif": tiff(ids, photometric="miniswhite"),
        "3.tif": tiff(ids, imagej=True, colormap=palette),
        "4.tif": tiff(flags, metadata=None),
    }
    ds = cw.ingest(lay_out(tmp_path / "in", files), new_path())
    assert_same(ds["image"][:], [flags, ids, ids, ~flags])
    photos = lay_out(tmp_path / "photos", {f"{n}.png": encoded(ids) for n in range(1, 5)})
    masks = cw.ingest(photos, new_path(), masks=tmp_path / "in")["mask"][:]
    assert_same(masks, [array.astype(np.int32) for array in (flags, ids, ids, flags)])


def test_what_pillow_cannot_decode(tmp_path, new_path):
    arrays = [noise(16, 16, 3), noise(6, 8, 4, dtype=np.uint16)]
    files = {
        "1.tif": tiff(arrays[0], compression="webp", compressionargs={"lossless": True}),
        "2.tif": tiff(arrays[1], photometric="separated"),
    }
    assert_same(cw.ingest(lay_out(tmp_path / "in", files), new_path())["image"][:], arrays)

import json

import imagecodecs
import numpy as np
import pytest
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


def test_avif_and_jpeg_2000_keep_their_depth_and_rotation(tmp_path, new_path):
    deep = noise(16, 24, 3, dtype=np.uint16)
    files = {
        "1.jp2": imagecodecs.jpeg2k_encode(deep, level=0),
        "2.j2k": encoded(noise(16, 24), "jpeg2000", no_jp2=True),
        "3.avif": imagecodecs.avif_encode(deep >> 6, level=100, bitspersample=10),
        "4.avif": turned(noise(16, 24, 3), 6, "avif"),
        "5.avif": encoded(noise(16, 24, 3), "avif")[:-50],
    }
    ds, said = imported(lay_out(tmp_path / "in", files), new_path(), skip_bad=True)
    upright = np.rot90(imagecodecs.avif_decode(files["4.avif"]), -1)
    assert_same(ds["image"][:], [deep, noise(16, 24), deep >> 6, upright])
    assert "5.avif: the image cannot be decoded" in said


def test_an_animation_is_said_to_read_as_its_first_frame(tmp_path, new_path):
    gif = encoded(noise(4, 4), "gif", save_all=True, append_images=[Image.new("L", (4, 4))])
    ds, said = imported(lay_out(tmp_path / "in", {"a.gif": gif}), new_path())
    assert ds["image"].raw(0) == gif and "first frame" in said and "a.gif" in said

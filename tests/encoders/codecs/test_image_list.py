import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.codecs.image import ImageCodec
from chunkwell_encoders.codecs.image_list import ImageListCodec
from support import assert_same, encoded, noise, write

PICTURES = [noise(4, 5, 3), noise(2, 9), noise(3, 3, 1), noise(2, 2, 7, dtype=np.uint16)]


def test_pictures_of_any_sizes_come_back_on_every_path(new_path, tmp_path):
    values = [[encoded(PICTURES[0]), Image.fromarray(PICTURES[1]), *PICTURES[2:]], [], None]
    ds = write(new_path(), {"x": cw.ImageList(nullable=True)}, {"x": values})
    expected = [PICTURES, [], None]
    for copy in ds, cw.ingest(ds, new_path()):
        assert_same(copy[:]["x"], expected)
    assert_same([row["x"] for row in ds], expected)
    assert_same(next(iter(ds.stream(3, transform=dict)))["x"], expected)
    assert ds["x"].raw(0)[0] == values[0][0] and "4 pictures" in ds._repr_html_()
    ds.verify()
    ds.export(tmp_path / "files")
    assert (tmp_path / "files/0-x/00000000/000000.png").read_bytes() == values[0][0]


@pytest.mark.parametrize("value", [PICTURES[0], encoded(PICTURES[0]), 3, [b"?"]], ids=range(4))
def test_what_is_not_a_list_of_pictures_is_refused(column, value):
    with pytest.raises(cw.SchemaError, match=r"list of pictures|picture 0"):
        column(cw.ImageList(), value)


def test_a_sample_cut_anywhere_inside_a_picture_is_damage():
    codec = ImageListCodec(ImageCodec(None, None, True, "png", 95))
    data, _ = codec.encode(PICTURES[:1])
    for length in range(1, len(data)):
        with pytest.raises(Damaged):
            codec.decode(data[:length], ())

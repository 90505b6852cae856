import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from support import assert_same, encoded, noise


def test_frames_are_taken_as_images_are(column, tmp_path):
    video = noise(4, 9, 9, 3)
    (tmp_path / "0.png").write_bytes(encoded(video[0]))
    frames = [tmp_path / "0.png", encoded(video[1]), Image.fromarray(video[2]), video[3]]
    stored = column(cw.Video("RGB"), frames, video, iter(video), [])
    assert_same(stored[:], [video, video, video, np.zeros((0, 0, 0, 3), np.uint8)])
    assert stored.raw(0)[1] == frames[1]


def test_grey_frames_get_a_channel_axis(column):
    video = noise(3, 4, 5, dtype=np.uint16)
    stored = column(cw.Video(), video)
    assert_same(stored[0], video[..., None])
    assert_same(stored[0, 1:1], video[1:1, ..., None])


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([noise(4, 4, 3), noise(4, 5, 3)], "frame 1 has shape"),
        ([noise(4, 4, 3), b"no"], "frame 1: not an image"),
        (
            [np.full((1, 1), 2**60 + 1), np.ones((1, 1), "f4")],
            "frame 1 is float32, frame 0 is int64",
        ),
        (
            [encoded(noise(4, 4, dtype=np.uint16)), noise(4, 4)],
            "frame 1 is uint8, frame 0 is uint16",
        ),
        ("clip.mp4", "sequence of frames"),
    ],
)
def test_a_bad_frame_is_named(column, value, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(cw.Video(), value)

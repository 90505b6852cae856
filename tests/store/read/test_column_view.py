import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, chunk_files, flip, noise, write

PARTS = [
    np.s_[3,],
    np.s_[-1, 2],
    np.s_[5:30,],
    np.s_[::-7, 1:3],
    np.s_[9:9,],
    np.s_[[30, 0, 30],],
    np.s_[[1, 2], [3, 4]],
    np.s_[..., 0],
    np.s_[None, 2],
    np.s_[np.arange(40) % 9 == 0,],
]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (cw.Tensor("uint16"), noise(40, 5, dtype=np.uint16)),
        (cw.Tensor("uint8", (40, 20_000), compression="lz4"), noise(40, 20_000) // 255),
        (cw.Mask(), noise(40, 6, 6) > 9),
        (cw.Image(), noise(40, 6, 3)),
        (cw.Video(), noise(40, 6, 6, 3)),
    ],
    ids=["tensor", "divided", "mask", "image", "video"],
)
def test_a_part_is_what_numpy_would_give(column, kind, value):
    stored = column(kind, np.zeros_like(value), value)
    for part in PARTS:
        assert_same(stored[(1, *part)], np.array(value[part]))
    assert_same(list(stored[[1, 1], 2:4]), [value[2:4]] * 2)
    with pytest.raises(IndexError, match=r"column 'x', row 1 has shape \(40,"):
        stored[1, 40]


@pytest.mark.parametrize("kind", [cw.Tensor("uint8"), cw.Video()])
def test_a_part_reads_only_its_own_blocks(new_path, kind):
    value = noise(100, 60, 60, 3)
    ds = write(new_path(), {"x": kind}, [{"x": value}])
    flip(chunk_files(ds, "x")[0], value.nbytes // 2)
    assert_same(ds["x"][0, 10:20], value[10:20])
    assert_same(ds["x"][0, ::99], value[::99])
    with pytest.raises(cw.CorruptionError, match="column 'x', row 0"):
        ds["x"][0, 40:60]


def test_shapes_need_no_sample_bytes(new_path):
    ds = write(new_path(), {"x": cw.Image(nullable=True)}, [{"x": noise(30, 20, 3)}, {}])
    flip(chunk_files(ds, "x")[0], 5)
    assert [ds["x"].shape(row) for row in (0, -1)] == [(30, 20, 3), None]


def test_a_sample_without_axes_has_no_parts(mixed):
    with pytest.raises(IndexError, match="no axes"):
        mixed["json"][1, 2]

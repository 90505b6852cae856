import numpy as np
import pytest

import chunkwell as cw
from support import write


@pytest.mark.parametrize("tile", [None, (4,)])
@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (cw.Clip(3, 2, start="center"), [[7, 9, 11], [0, 2], []]),
        (cw.Clip(3, start=0), [[0, 1, 2], [0, 1, 2], []]),
        (cw.Clip(3, 4, start=2), [[2, 6, 10], [2], []]),
        (cw.Clip(3, start=18), [[18, 19], [], []]),
    ],
)
def test_a_clip_starts_where_it_is_told_to(new_path, tile, clip, expected):
    ds = write(
        new_path(), {"x": cw.Tensor("int8", tile=tile)}, {"x": [*map(np.arange, (20, 4, 0))]}
    )
    (batch,) = ds.stream(clips={"x": clip}, ragged="x")
    assert [values.tolist() for values in batch["x"]] == expected


@pytest.mark.parametrize("start", ["middle", -1, 0.5, None])
def test_a_bad_start_is_refused(start):
    with pytest.raises(cw.UsageError, match="a clip's start"):
        cw.Clip(3, start=start)

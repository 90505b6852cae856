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


@pytest.mark.parametrize("start", ["random", "center"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_clips_of_equally_long_samples_start_together(request, new_path, start, is_remote):
    lengths = [60, 31, 20, 1] * 50
    columns = {"seen": [*map(np.arange, lengths)], "done": [*map(np.arange, lengths)]}
    columns |= {"other": [np.arange(90)] * 200, "fixed": columns["seen"]}
    place = request.getfixturevalue("bucket") if is_remote else None
    path, options = (place.url, {"storage_options": place.options}) if place else (new_path(), {})
    ds = write(path, dict.fromkeys(columns, cw.Tensor("int8")), columns, **options)
    clips = {"seen": cw.Clip(2, start=start), "done": cw.Clip(16, 2, start)}
    clips |= {"other": cw.Clip(2, start=start), "fixed": cw.Clip(50, start=1)}
    (batch,) = ds.stream(200, clips=clips, ragged=list(clips))
    for length, seen, done, fixed in zip(
        lengths, batch["seen"], batch["done"], batch["fixed"], strict=True
    ):
        steps, first = np.arange(length), seen[0]
        assert 0 <= first <= max(length - 31, 0)
        assert seen.tolist() == steps[first:][:2].tolist()
        assert done.tolist() == steps[first::2][:16].tolist()
        assert fixed.tolist() == steps[1:51].tolist()
    firsts = [{int(clip[0]) for clip in batch[name][::4]} for name in ("seen", "other")]
    assert (
        firsts == [{14}, {44}] if start == "center" else len(firsts[0]) > 15 and max(firsts[1]) > 60
    )

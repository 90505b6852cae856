import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import assert_describes, stored
from chunkwell.analysis import describing
from media_files import sound, video


@pytest.fixture
def ds(new_path):
    vectors = np.random.default_rng(0).integers(-9, 9, (3000, 3))
    columns = {
        "x": (cw.Tensor("float32", (3,)), vectors),
        "n": (cw.Text(), list(map(str, vectors[:, 0]))),
    }
    return stored(new_path(), **columns)


def findings(view, **options):
    return (
        view.nearest("x", [1, 2, 3], **options)["distance"][:].tolist(),
        view.duplicates("x", **options),
        view.duplicates("x", 0.9999, **options),
        view.split(0.5, 0.5, groups="n", **options)[0].indices.tolist(),
        view.describe("x", **options).quantile(0.3).tolist(),
    )


def test_a_bucket_gives_the_same(ds, bucket):
    remote = cw.copy(ds, bucket.url, storage_options=bucket.options)
    for rows in slice(None), slice(None, None, -7):
        assert findings(remote.select(rows)) == findings(ds.select(rows))


def test_progress_shows_when_asked(ds, capsys):
    findings(ds)
    assert not capsys.readouterr().err
    findings(ds, progress=True)
    assert "3000/3000" in (shown := capsys.readouterr().err) and "4.50M/4.50M" in shown


def test_a_query_comes_before_or_after(ds):
    some = ds.query("n = '4'")
    assert_describes(some.describe("x"), some["x"][:])
    found = some.nearest("x", [-9, 0, 0], 50, "l2")
    assert set(found["n"][:]) == {"4"}
    within = found.query("distance < 14").to_arrow("distance")["distance"].to_pylist()
    assert within and within == [one for one in found["distance"][:] if one < 14]


def test_sounds_give_their_channels_and_durations(new_path):
    stereo, mono = (
        np.random.default_rng(0).random((800, 2), np.float32),
        np.random.default_rng(0).random((300, 1), np.float32),
    )
    found = stored(
        new_path(), x=(cw.Audio(nullable=True), [(stereo, 8000), None, (mono, 1000)])
    ).describe("x")
    assert_describes(found, np.concatenate([stereo, mono.repeat(2, 1)]))
    assert_describes(found.sizes["duration"], [100_000, 300_000])


@pytest.mark.parametrize("is_video", [True, False])
def test_a_long_file_and_its_windows_are_described_in_parts(new_path, monkeypatch, is_video):
    monkeypatch.setattr(describing, "_PART_NUMBERS", 30_000)
    ds = stored(new_path(), x=(cw.VideoFile(), [video()]) if is_video else (cw.Audio(), [sound()]))
    for view in ds, ds.windows("x", "1s" if is_video else "4s", "500ms").select([1]):
        value = view[0]["x"]
        assert value.size > 30_000
        assert_describes(view.describe("x"), value.reshape(-1, value.shape[-1]))

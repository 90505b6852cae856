"""Windows cost the same wherever they lie, and decoders that go on give the same values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read.parts import playbacks
from chunkwell_encoders.media import paused, sound_decoding, video_index
from media_files import aac, heard, played, sound, soundtrack, video
from support import assert_same, run_script, write

SOUNDS = {
    "slow MP3": lambda: sound("slow MP3", 700_000),
    "MP3": lambda: sound("MP3", 700_000),
    "Vorbis": lambda: sound("Vorbis", 700_000),
    "AAC": lambda: aac("ipod", 700_000),
    "AAC in a transport stream": lambda: aac("mpegts", 700_000),
    "AAC with noise bands": lambda: aac("ipod", 700_000, has_noise_bands=True),
}


def stored(path, name):
    """A view of short windows, and the values of the whole file."""
    if name not in SOUNDS:
        file = video(name, 240)
        ds = write(path, {"x": cw.VideoFile()}, [{"x": file}])
        return ds, ds.windows("x", "120ms"), played(file)[0]
    file = SOUNDS[name]()
    ds = write(path, {"x": cw.Audio()}, [{"x": file}])
    return ds, ds.windows("x", "200ms"), soundtrack(file) if "AAC" in name else heard(file)


VIDEOS = ["transport stream", "MPEG-2", "Windows Media", "baseline", "B-frames"]


@pytest.mark.parametrize("name", [*SOUNDS, *VIDEOS])
def test_an_ordered_epoch_decodes_little_more_than_the_file(new_path, monkeypatch, name):
    _, windows, whole = stored(new_path(), name)
    work = []

    def count(module, function, size):
        plain = getattr(module, function)

        def counted(*arguments):
            work.append(size(found := plain(*arguments)))
            return found

        monkeypatch.setattr(module, function, counted)

    count(sound_decoding, "read", len)
    count(sound_decoding, "samples_of", len)
    count(video_index, "padded_packet", lambda _: 1)
    found = np.concatenate([row["x"] for row in windows])
    assert_same(found, whole[: len(found)])
    assert 0.98 * len(whole) < len(found) <= sum(work) < 1.6 * len(whole)


def test_a_sound_that_is_decoded_from_its_start_is_fetched_once(new_path):
    ds, _, whole = stored(new_path(), "AAC with noise bands")
    index, fetched = playbacks(ds["x"]._plan(0))[0].index, 0
    for start in range(0, len(whole), 9000):
        fetched += np.diff(index.for_read().spans(range(start, start + 99))).sum()
        assert_same(ds["x"][0, start : start + 99], whole[start : start + 99])
    assert index._is_chained and 0.9 < fetched / len(ds["x"].raw(0)) < 1


@pytest.mark.parametrize("has_noise_bands", [False, True])
@pytest.mark.parametrize("count", [3000, 50_000, 300_000])
@pytest.mark.parametrize("muxer", ["ipod", "adts", "matroska", "mpegts"])
def test_a_stored_sound_does_not_depend_on_what_ffmpeg_trims(
    new_path, monkeypatch, muxer, count, has_noise_bands
):
    file = aac(muxer, count, has_noise_bands)
    ds = write(new_path(), {"x": cw.Audio()}, [{"x": file}])
    plain = sound_decoding.demuxed_frames
    monkeypatch.setattr(sound_decoding, "demuxed_frames", lambda *given: list(plain(*given))[2:-2])
    assert_same(ds["x"][0], soundtrack(file))


@pytest.mark.parametrize("name", [*list(SOUNDS)[:-1], *VIDEOS])
def test_a_late_part_fetches_only_what_is_near_it(new_path, name):
    ds, _, whole = stored(new_path(), name)
    part = range(at := len(whole) * 4 // 5, at + 3)
    spans = playbacks(ds["x"]._plan(0))[0].index.spans(part)
    assert 0 < np.diff(spans).sum() < len(ds["x"].raw(0)) / 5
    assert_same(ds["x"][0, at : at + 3], whole[at : at + 3])


@pytest.mark.parametrize(
    "name", ["slow MP3", "AAC with noise bands", "transport stream", "baseline"]
)
def test_threads_that_read_in_any_order_get_their_own_windows(new_path, monkeypatch, name):
    monkeypatch.setattr(paused, "_MAX_DECODERS", 3)
    ds, windows, whole = stored(new_path(), name)
    times, rng = ds["x"].times(0), np.random.default_rng(0)
    order = np.clip(np.arange(150) // 2 + rng.integers(-2, 3, 150), 0, len(windows) - 1)
    with ThreadPoolExecutor(4) as pool:
        for row in pool.map(windows.__getitem__, order.tolist()):
            assert_same(
                row["x"],
                whole[slice(*times.searchsorted([row["window_start"], row["window_end"]]))],
            )
            row["x"][:] = 0
    assert len(paused._paused) <= 3


def test_a_program_that_ends_in_mid_file_ends_quietly(tmp_path):
    stored(tmp_path / "ds", "slow MP3")
    code = """
        import os, chunkwell as cw
        os.dup2(1, 2)
        ds = cw.open("ds")
        print(len(ds["x"][0, 99_000:99_005]))
        import soundfile
        soundfile.keep = ds
    """
    assert run_script(tmp_path, code) == "5\n"

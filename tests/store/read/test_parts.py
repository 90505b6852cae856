"""Video and sound files, through windows, crops, streams, buckets and upkeep."""

import pickle

import numpy as np
import pytest
import torch

import chunkwell as cw
from chunkwell.cli.main import main
from chunkwell.torch import Loader
from media_files import heard, played, sound, video
from support import assert_same, chunk_files, events, flip, peak_below, write

SCHEMA = {"video": cw.VideoFile(), "audio": cw.Audio(nullable=True)}
NAMES = ["B-frames", "variable rate", "transport stream"]


@pytest.fixture
def ds(new_path):
    sounds = [sound(), None, sound("MP3")]
    return write(new_path(), SCHEMA, {"video": list(map(video, NAMES)), "audio": sounds})


@pytest.fixture
def as_frames(new_path):
    """The same, stored as frames, for which crops and clips are tested elsewhere."""
    frames = [played(video(name))[0] for name in NAMES]
    return write(new_path(), {"video": cw.Video(format="raw")}, {"video": frames})


@pytest.mark.parametrize(
    "options",
    [
        {"clips": {"video": cw.Clip(5, stride=3)}},
        {"clips": {"video": 4}, "crop": cw.crops.RandomResized(20, flip=0.5)},
        {"crop": cw.crops.Letterbox(32)},
        {"crop": cw.crops.Patch((45, 16, 16))},
        {"crop": cw.crops.Patch((5, 16, 16))},
    ],
)
def test_clips_and_crops_are_those_of_frames(ds, as_frames, options):
    ours, theirs = (one.stream(2, columns=["video"], **options) for one in (ds, as_frames))
    assert_same(list(ours), list(theirs))


def test_windows_cut_both_by_time(ds):
    windows = pickle.loads(pickle.dumps(ds.windows("video", "310ms", "400ms")))
    assert np.bincount(windows["source_row"][:]).tolist() == [4, 8, 4]
    for number, row in enumerate(windows):
        source, start, end = (
            int(row[name]) for name in ("source_row", "window_start", "window_end")
        )
        inside = (start <= (times := ds["video"].times(source))) & (times < end)
        assert_same(row["video"], frames := ds[source]["video"][inside])
        assert_same(windows["video"].times(number), times[inside] - start)
        assert_same(windows["video"][number, 1::2], frames[1::2])
        assert_same(ds["video"].window(source, start, end), frames)
        if rate := ds["audio"].rate(source):
            assert_same(
                windows[number]["audio"],
                ds[source]["audio"][start * rate // 10**6 : end * rate // 10**6],
            )
    assert windows.query("video.count = 8 AND audio.count = 2480").indices.tolist() == [0] * 4
    halves = windows.select([1]).windows("audio", "155ms")
    assert_same(np.concatenate(halves["video"][:]), windows[1]["video"])
    assert halves["video"].times(1).tolist() == [5000, 45_000, 85_000, 125_000]
    (batch,) = windows.select([1, 2]).stream(
        clips={"video": cw.Clip(2, start=3)}, crop=cw.crops.Center(48)
    )
    assert_same(batch["video"], ds[0]["video"][[[13, 14], [23, 24]], :, 8:56].copy())
    assert len(ds.windows("audio", "1s")) == 27 + 4


def test_windows_of_events_cut_the_files_beside_them(new_path):
    recording = events(3000, duration=1_500_000)
    recording["t"] += 100_000
    row = {"events": recording, "video": video(), "audio": sound()}
    ds = write(new_path(), {"events": cw.Events((34, 34, 2)), **SCHEMA}, [row])
    windows, first = ds.windows("events", "400ms"), int(recording["t"][0])
    frames, times, samples = played(video())[0], np.arange(40) * 40_000, heard(sound())
    assert windows["window_start"][:].tolist() == [first, first + 400_000, first + 800_000]
    for window in windows:
        start, end = int(window["window_start"]), int(window["window_end"])
        inside = (start <= recording["t"]) & (recording["t"] < end)
        assert_same(window["events"]["t"], recording["t"][inside] - start)
        assert_same(window["video"], frames[(start <= times) & (times < end)])
        assert_same(window["audio"], samples[-(-start // 125) : -(-end // 125)])


def test_files_are_copied_and_exported_as_they_are(ds, new_path, tmp_path):
    nullable = {"video": cw.VideoFile(nullable=True), "audio": cw.Audio(nullable=True)}
    for copy in write(new_path(), nullable, ds), cw.ingest(ds, new_path()):
        assert [copy["video"].raw(row) for row in range(3)] == list(map(video, NAMES))
    ds.export(out := tmp_path / "out")
    files = {file.name[-5:]: file.read_bytes() for file in out.glob("*/*")}
    expected = dict(zip(["0.mp4", "1.mkv", "02.ts"], map(video, NAMES), strict=True))
    assert files == expected | {"0.wav": sound(), "2.mp3": sound("MP3")}
    windows = ds.windows("audio", "2s")
    pieces = write(new_path(), {"audio": cw.Audio()}, windows.select(columns=["audio"]))
    assert_same(pieces[-1]["audio"], heard(sound("MP3"))[88_200:176_400])
    with pytest.raises(cw.UsageError, match="no file"):
        windows.export(tmp_path / "windows")


def test_they_are_shown_and_queried(ds, tmp_path):
    assert ds.query("video.duration = 1600000 AND audio.channels = 2").indices.tolist() == [2]
    page = ds._repr_html_()
    assert (
        page.count("<img") == 5 and "40 frames of 64 × 48" in page and "27.50 s at 8,000 Hz" in page
    )
    with pytest.raises(SystemExit, match="0"):
        main(["show", ds._table.storage.name, "-o", str(tmp_path / "sheet.png")])
    (batch,) = ds.select([0]).stream(decode={"video": "pil"})
    assert_same(np.asarray(batch["video"][0][7]), ds["video"][0, 7])
    with pytest.raises(cw.UsageError, match="for Audio columns"):
        ds["video"].rate(0)


def test_threads_and_forked_workers_give_the_same_batches(ds):
    many = ds.select([0, 1, 2] * 8, ["video"])
    options = {"shuffle": True, "clips": {"video": 8}, "crop": cw.crops.RandomResized(24)}
    expected = [batch["video"] for batch in many.stream(4, threads=4, **options)]
    loader = Loader(many, 4, num_workers=2, multiprocessing_context="fork", timeout=60, **options)
    assert_same(torch.cat([batch["video"] for batch in loader]), np.concatenate(expected))


def test_from_a_bucket_a_part_costs_only_its_own_bytes(bucket, new_path):
    file = video(count=1200, size=(96, 128))
    ds = bucket.write(SCHEMA, [{"video": file, "audio": sound("floats")}])
    reads = {
        "slices": lambda: (ds["video"][0, 700:716], ds["audio"][0, 100_000:101_000]),
        "stream": lambda: list(
            ds.stream(columns=["video"], clips={"video": cw.Clip(16, start=700)})
        ),
        "windows": lambda: list(ds.windows("audio", "10ms").select([0])),
    }
    for name, read in reads.items():
        ds.close()
        with bucket.requests() as made:
            read()
        assert sum(request.size for request in made) < min(len(file) / 4, 100_000), name
    assert_same(reads["slices"]()[0], played(file)[0][700:716])
    options = {"cache_dir": new_path(), "storage_options": bucket.options}
    cw.mount(bucket.url, **options).warm()
    assert_same(
        cw.mount(bucket.url, **options, offline=True)["video"][0, 700:716], reads["slices"]()[0]
    )


def test_a_video_too_long_for_memory_is_read_and_verified_in_parts(new_path, monkeypatch):
    ds = write(
        path := new_path(),
        {"video": cw.VideoFile()},
        [{"video": video(count=1200, size=(96, 128))}],
    )
    monkeypatch.setattr("chunkwell.maintenance.verify._LARGE_BYTES", 1 << 19)
    with peak_below(12 << 20):
        ds.verify()
    with monkeypatch.context() as patch:
        patch.setattr("chunkwell.read.values.MAX_SAMPLE_BYTES", 1 << 20)
        with pytest.raises(cw.UsageError, match="take parts"):
            ds[0]
        assert len(ds["video"][0, :3]) == 3
    for position in 100_000, 20:
        flip(chunk_files(ds, "video")[0], position)
        with pytest.raises(cw.CorruptionError, match="column 'video', row 0"):
            cw.open(path).verify()
    with pytest.raises(cw.CorruptionError, match="column 'video', row 0"):
        cw.open(path)["video"][0, -1]

import shutil
import sys

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkwell as cw
from chunkwell.torch import Loader
from chunkwell_encoders.media.wav import as_wav
from media_files import aac, sound, soundtrack, video
from support import (
    DATA,
    assert_same,
    encoded,
    imported,
    label_names,
    lay_out,
    needs_data,
    noise,
    tar_of,
)


def files_of(ds, name):
    return [ds[name].raw(row) for row in range(len(ds))]


@needs_data
def test_a_folder_of_real_videos_takes_their_room_and_streams(tmp_path):
    shutil.copytree(DATA / "video", tmp_path / "in/space")
    lay_out(tmp_path / "in", {"made/a.MKV": video("variable rate")})
    ds = cw.ingest(tmp_path / "in", tmp_path / "ds")
    sizes = [
        sum(f.stat().st_size for f in (tmp_path / n).rglob("*") if f.is_file())
        for n in ("in", "ds")
    ]
    assert sizes[1] < 1.01 * sizes[0] and label_names(ds) == ["made", "space", "space"]
    options = {"clips": {"video": 16}, "crop": cw.crops.RandomResized(32), "timeout": 60}
    (batch,), (expected,) = Loader(ds, 3, num_workers=2, **options), ds.stream(3, **options)
    assert (
        batch["video"].shape == (3, 16, 32, 32, 3)
        and (batch["video"].numpy() == expected["video"]).all()
    )


@pytest.mark.parametrize(
    ("name", "suffix", "file"), [("video", "mp4", video), ("audio", "wav", sound)]
)
def test_a_bad_file_is_named_and_the_others_go_in(tmp_path, name, suffix, file):
    files = {f"train/cat/a.{suffix}": file(), f"test/dog/cut.{suffix}": file()[:-999]}
    files |= {f"test/dog/b.{suffix}": file(), "train/cat/cover.png": encoded(noise(2, 2))}
    with pytest.raises(cw.InputError, match=rf"dog/cut\.{suffix}: .*cut short"):
        cw.ingest(source := lay_out(tmp_path / "in", files), tmp_path / "ds")
    ds, said = imported(source, tmp_path / "ds", skip_bad=True)
    assert files_of(ds, name) == [file()] * 2 and label_names(ds) == ["dog", "cat"]
    assert f"cut.{suffix}" in said and "cover.png" in said and ds["split"][:] == ["test", "train"]


def sources(root):
    rows = {
        "clip": [video(), video("VP9"), video()[:999]],
        "voice": [sound("MP3"), sound("Opus"), sound()],
    }
    members = [
        (f"{n}.{suffix}", rows[name][n])
        for n in range(3)
        for name, suffix in (("clip", "mp4"), ("voice", "wav"))
    ]
    files = {f"files/{name}": data for name, data in members}
    files["files/list.csv"] = "clip,voice\n" + "".join(f"{n}.mp4,{n}.wav\n" for n in range(3))
    lay_out(root, files | {"shard.tar": tar_of(members)})
    voices = [{"bytes": data, "path": "a"} for data in rows["voice"]]
    pq.write_table(pa.table({"clip": rows["clip"], "voice": voices}), root / "table.parquet")
    return rows


@pytest.mark.parametrize("source", ["shard.tar", "table.parquet", "files/list.csv"])
def test_files_inside_shards_and_tables(tmp_path, source):
    rows, settings = sources(tmp_path), {"media": ["clip", "voice"]} if "csv" in source else {}
    ds, said = imported(tmp_path / source, tmp_path / "ds", skip_bad=True, **settings)
    clip, voice = ds.columns[-2:]
    assert (ds.schema[clip], ds.schema[voice]) == (
        cw.VideoFile(),
        cw.Audio(),
    ) and "cut short" in said
    assert (files_of(ds, clip), files_of(ds, voice)) == (rows["clip"][:2], rows["voice"][:2])
    ds.export(tmp_path / "out.parquet")
    assert (
        files_of(again := cw.ingest(tmp_path / "out.parquet", tmp_path / "again"), clip)
        == rows["clip"][:2]
    )
    assert again.schema == ds.schema


def test_hugging_faces_audio_is_stored_as_its_file(tmp_path):
    table = datasets.Dataset.from_dict({"a": [{"bytes": sound(), "path": None}]})
    ds = cw.ingest(table.cast_column("a", datasets.Audio()), tmp_path / "ds")
    assert ds.schema == {"a": cw.Audio()} and ds["a"].raw(0) == sound()


def test_a_missing_extra_gives_the_command(tmp_path, monkeypatch):
    rows = sources(tmp_path)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match=r'pip install "chunkwell\[video\]"'):
        cw.ingest(tmp_path / "files", tmp_path / "no", kind="videos", skip_bad=True)
    ds, said = imported(tmp_path / "shard.tar", tmp_path / "ds")
    assert ds["mp4"][:] == rows["clip"] and 'pip install "chunkwell[video]"' in said


def test_videos_beside_as_many_sounds_need_a_choice(tmp_path):
    with pytest.raises(cw.InputError, match="both videos and audio"):
        cw.ingest(lay_out(tmp_path / "in", {"a.mp4": video(), "a.wav": sound()}), tmp_path / "ds")


def test_aac_and_the_sound_of_videos_import_as_sounds(tmp_path, new_path):
    files = {"a.m4a": aac(count=9000), "b.aac": aac("adts", 9000)}
    ds = cw.ingest(lay_out(tmp_path / "sounds", files), new_path())
    assert_same(ds["audio"][:], list(map(soundtrack, files.values())))
    root = lay_out(tmp_path / "videos", {"a.mp4": (file := aac("mp4", 9000, delay=0))})
    assert_same(cw.ingest(root, new_path(), kind="audio")[0]["audio"], soundtrack(file))
    pq.write_table(pa.table({"x": [aac("mp4", 9000)], "y": [file]}), tmp_path / "a.parquet")
    assert cw.ingest(tmp_path / "a.parquet", new_path()).schema == {
        "x": cw.Audio(),
        "y": cw.VideoFile(),
    }


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_column_that_was_cast_to_one_rate_has_it(tmp_path, new_path, is_saved):
    def tone(rate):
        return np.sin(np.arange(rate) * 2 * np.pi * 440 / rate).astype("f4")[:, None] / 2

    files = [as_wav(tone(16_000), 16_000), as_wav(tone(44_100) * [1.5, 0.5], 44_100)]
    source = datasets.Dataset.from_dict({"audio": [{"bytes": f, "path": None} for f in files]})
    source = source.cast_column("audio", datasets.Audio(16_000, num_channels=1))
    if is_saved:
        pq.write_table(source.data.table, source := tmp_path / "a.parquet")
    ds = cw.ingest(source, new_path())
    assert ds["audio"].raw(0) == files[0] and ds["audio"].rate(1) == 16_000
    assert np.allclose(ds[1]["audio"][200:-200], tone(16_000)[200:-200], atol=1e-4)

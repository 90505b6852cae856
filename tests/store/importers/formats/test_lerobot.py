import io
import json
import pickle
import shutil
from functools import partial

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkwell as cw
from chunkwell.importers import shared_files
from chunkwell.importers.files import File
from chunkwell.importers.formats import lerobot_steps
from chunkwell_encoders.media import video_cutting
from lerobot_files import (
    TASKS,
    TOP,
    WRIST,
    depth_codes,
    encoded_video,
    identity_of,
    lerobot_folder,
    picture,
    state_of,
)
from support import assert_same, imported, lay_out

VERSIONS = pytest.mark.parametrize("version", ["v2.1", "v3.0"])
DATA, EPISODES = "data/chunk-000/file-000.parquet", "meta/episodes/chunk-000/file-000.parquet"
VIDEO = f"videos/{TOP}/chunk-000/file-000.mp4"
quick_folder = partial(lerobot_folder, cameras=[TOP], codec="H.264")


def frames_in(source, camera=TOP):
    """A plain decode of all the camera's files."""
    frames = []
    for path in sorted(p for p in source.rglob("*.mp4") if camera in p.parts):
        with av.open(path) as file:
            frames += [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    return np.stack(frames)


def assert_episodes(ds, source, lengths, camera=TOP, number=0):
    expected = np.split(frames_in(source, camera), np.cumsum(lengths)[:-1])
    assert len(ds) == len(lengths)
    for episode, length in enumerate(lengths):
        assert_same(frames := ds[camera][episode], expected[episode])
        assert_same(ds[camera][episode, length - 1 :], expected[episode][-1:])
        assert list(map(identity_of, frames)) == [(episode, n, number) for n in range(length)]


def packets_in(file):
    with av.open(io.BytesIO(file)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def edit_info(source, **changes):
    path = source / "meta/info.json"
    info = json.loads(path.read_text())
    features = info["features"] | changes.pop("features", {})
    path.write_text(json.dumps(info | changes | {"features": features}))


def edit_table(path, changes):
    """Sets columns, each to values or to a function of its old ones."""
    table = pq.read_table(path)
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    for name, new in changes.items():
        columns[name] = new(columns[name].to_numpy()) if callable(new) else new
    pq.write_table(pa.table(columns), path)


@VERSIONS
def test_each_episode_is_a_row_of_its_own_steps(tmp_path, version):
    lengths = (5, 8, 1, 4, 7)
    source = lerobot_folder(tmp_path / "in", version, lengths, images=["view"], episodes_per_file=2)
    ds, said = imported(source, tmp_path / "ds", workers=3)
    assert dict(ds.schema) == {
        "episode_index": cw.Tensor("int64", ()),
        "task": cw.Text(),
        TOP: cw.VideoFile(),
        WRIST: cw.VideoFile(),
        "view": cw.Video(),
        "observation.state": cw.Tensor("float32", (None, 3)),
        "action": cw.Tensor("float32", (None, 3)),
        "next.done": cw.Tensor("bool", (None,)),
        "timestamp": cw.Tensor("float32", (None,)),
    }
    assert "5 episodes of 25 steps" in said and "Note" not in said and "Passed" not in said
    assert_episodes(ds, source, lengths)
    assert_episodes(ds, source, lengths, WRIST, 1)
    for episode, (row, length) in enumerate(zip(ds, lengths, strict=True)):
        assert (row["episode_index"], row["task"]) == (episode, TASKS[episode % 3])
        assert_same(row["observation.state"], state_of(episode, length))
        assert_same(row["action"], -state_of(episode, length))
        assert_same(row["timestamp"], (np.arange(length) / 30).astype("f4"))
        assert row["next.done"].tolist() == [False] * (length - 1) + [True]
        assert_same(row["view"], np.stack([picture(episode, step) for step in range(length)]))
    stored = pq.read_table(min(source.glob("data/*/*")))["view"].to_pylist()
    assert ds["view"].raw(0) == [cell["bytes"] for cell in stored[:5]]
    files = sorted(p for p in source.rglob("*.mp4") if TOP in p.parts)
    assert [packet for n in range(5) for packet in packets_in(ds[TOP].raw(n))] == [
        packet for file in files for packet in packets_in(file.read_bytes())
    ]
    assert ds[TOP].raw(4) == files[-1].read_bytes()
    assert ds[TOP].times(1)[:3].tolist() == [0, 33_333, 66_667]
    assert (ds.attrs["fps"], ds.attrs["robot_type"]) == (30, "so100")
    assert ds.attrs["features"]["action"]["names"] == ["shoulder", "elbow", "gripper"]


@pytest.mark.parametrize(
    ("codec", "fps", "one_stream"),
    [
        ("AV1", 15, True),
        ("AV1, long groups", 30, True),
        ("B-frames", 30, False),
        ("B-frames", 30000 / 1001, True),
        ("open groups", 30, True),
        ("HEVC", 29.97, True),
    ],
)
def test_packets_are_copied_wherever_an_episode_starts_and_ends(tmp_path, codec, fps, one_stream):
    lengths = (7, 4, 3, 9, 13, 5, 6) + (1,) * 14 * one_stream
    options = {"codec": codec, "fps": fps, "one_stream": one_stream}
    source = quick_folder(tmp_path / "in", lengths=lengths, **options)
    ds, said = imported(source, tmp_path / "ds")
    assert_episodes(ds, source, lengths)
    own = {*packets_in((source / VIDEO).read_bytes())}
    assert all(own.issuperset(packets_in(ds[TOP].raw(n))) for n in range(len(ds)))
    assert "Note" not in said


@pytest.mark.parametrize("codec", ["intra refresh", "one key frame"])
def test_what_cannot_be_copied_keeps_its_pixels(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(video_cutting, "_MOST_HIDDEN", 20)
    lengths = (3,) * 20
    source = quick_folder(tmp_path / "in", lengths=lengths, codec=codec, one_stream=True)
    ds, said = imported(source, tmp_path / "ds", workers=2)
    assert_episodes(ds, source, lengths)
    assert "encoded losslessly: episode" in said


def test_files_are_read_and_decoded_once_for_all_their_episodes(tmp_path, monkeypatch):
    calls = []

    def count(module, name):
        own = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(name) or own(*given))

    count(lerobot_steps, "opened_parquet")
    count(video_cutting, "packets_of")
    count(video_cutting, "decoded")
    monkeypatch.setattr(video_cutting, "_MOST_HIDDEN", 0)
    source = quick_folder(
        tmp_path / "in", lengths=(2,) * 30, codec="one key frame", one_stream=True
    )
    assert len(cw.ingest(source, tmp_path / "ds", workers=1)) == 30
    assert sorted(calls) == ["decoded", "opened_parquet", "opened_parquet", "packets_of"]


def test_a_step_gets_the_frame_at_its_time(tmp_path):
    source = quick_folder(tmp_path / "in", lengths=(6, 6, 6))
    frames = np.array([0, 1, 2, 3, 4, 5, 0, 2, 2, 3, 5, 5, 0, 1, 2, 3, 4, 5])
    edit_table(source / DATA, {"timestamp": (frames / 30).round(3)})
    edit_table(source / EPISODES, {f"videos/{TOP}/from_timestamp": lambda old: old.astype("f4")})
    ds, said = imported(source, tmp_path / "ds")
    expected = frames_in(source)[frames + np.repeat([0, 6, 12], 6)]
    assert_same(np.concatenate([ds[TOP][n] for n in range(3)]), expected)
    assert "losslessly: episode 1\n" in said and "get the nearest" in said
    assert "belong to no step: episode 1 (2)" in said and "timestamp is float64" in said


def test_frames_after_the_last_step_are_dropped(tmp_path):
    source = quick_folder(tmp_path / "in", "v2.1", [6])
    longer = encoded_video((picture(0, step) for step in range(9)), "B-frames")
    next(source.rglob("*.mp4")).write_bytes(longer)
    ds, said = imported(source, tmp_path / "ds")
    assert_same(ds[TOP][0], frames_in(source)[:6])
    assert "Dropped 3 frames" in said and "losslessly" not in said


def test_sound_stays_in_a_whole_file_and_is_noted_where_one_is_cut(tmp_path):
    source = quick_folder(tmp_path / "in", "v2.1", [6, 4])
    with (
        av.open(io.BytesIO(video_of(range(6)))) as mute,
        av.open(file := io.BytesIO(), "w", "mp4") as out,
    ):
        frames, sound = out.add_stream_from_template(mute.streams[0]), out.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 1600), "f4"), "fltp", "mono")
        silence.sample_rate = 8000
        for packet in list(mute.demux())[:-1]:
            packet.stream = frames
            out.mux(packet)
        out.mux(sound.encode(silence) + sound.encode(None))
    for path in source.rglob("*.mp4"):
        path.write_bytes(file.getvalue())
    ds, said = imported(source, tmp_path / "ds")
    assert ds[TOP].raw(0) == file.getvalue() and f"the sound of {TOP} is left out" in said
    assert_same(ds[TOP][1], frames_in(source)[:4])


def test_depth_keeps_its_twelve_bits(tmp_path):
    ds, said = imported(quick_folder(tmp_path / "in", codec="depth"), tmp_path / "ds")
    assert_same(ds[TOP][1][..., 0], np.stack([depth_codes(picture(1, n)) for n in range(8)]))
    assert "depth codes" in said


def test_other_features_and_facts_are_kept(tmp_path):
    source = lerobot_folder(tmp_path / "in", lengths=(2, 3), cameras=(), task_of=lambda e, n: e * n)
    grids, words = np.arange(20).reshape(5, 2, 2), list("abcde")
    events = [[{"role": "user", "content": word}] for word in words]
    new = {"grid": grids.tolist(), "task": words, "events": events, "one": [[0.5]] * 5}
    edit_table(source / DATA, new | {"stray": words, "frame_index": lambda old: old + 9})
    pq.write_table(pq.read_table(source / DATA).take([2, 0, 3, 1, 4]), source / DATA)
    edit_table(source / EPISODES, {"success": [True, False], "stats/action/min": [0, 0]})
    tasks = pq.read_table(source / "meta/tasks.parquet")
    pq.write_table(
        tasks.rename_columns(["task_index", "__index_level_0__"]), source / "meta/tasks.parquet"
    )
    stated = {"grid": "int64", "task": "string", "events": "language", "one": "float64"}
    features = {n: {"dtype": d, "shape": [2, 2] if n == "grid" else [1]} for n, d in stated.items()}
    lay_out(source, {"images/view/episode_000000/frame_000000.png": b""})
    edit_info(source, features=features, splits={"train": "0:1", "test": "1:2"})
    ds, said = imported(source, tmp_path / "ds")
    row = ds[1]
    assert_same(row["grid"], grids[2:])
    assert_same(row["one"], np.full(3, 0.5))
    assert (row["task"], row["step_tasks"]) == (TASKS[0], list(TASKS))
    assert (row["step_task"], row["events"]) == (words[2:], events[2:])
    assert (row["metadata"], ds["split"][:]) == ({"success": False}, ["train", "test"])
    assert "['stray']" in said and "frame_index is not a plain count" in said
    assert ds.attrs["tasks"]["1"] == TASKS[1] and "copies of pictures): images/\n" in said


def test_columns_are_chosen_so_that_a_camera_need_not_be_there(tmp_path):
    shutil.rmtree((source := quick_folder(tmp_path / "in")) / "videos")
    ds = cw.ingest(source, tmp_path / "ds", columns=["action", "index"])
    assert list(ds.schema) == ["episode_index", "task", "action", "index"]
    assert ds["index"][2].tolist() == [13, 14, 15]
    with pytest.raises(cw.InputError, match="no feature 'act'"):
        cw.ingest(source, tmp_path / "other", columns=["act"])


def video_of(numbers):
    return encoded_video((picture(1, number) for number in numbers), "H.264", numbers=numbers)


def garbled(path):
    file = path.read_bytes()
    packet = packets_in(file)[-1]
    path.write_bytes(file.replace(packet, packet[:5] + bytes(len(packet) - 5)))


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
FAULTS = {
    "missing video": ("mp4", lambda path: path.unlink(), "it is missing"),
    "missing steps": ("parquet", lambda path: path.unlink(), "it is missing"),
    "video pointer": ("mp4", lambda path: path.write_bytes(LFS), "Git LFS pointer"),
    "steps pointer": ("parquet", lambda path: path.write_bytes(LFS), "Git LFS pointer"),
    "short video": ("mp4", lambda p: p.write_bytes(video_of(range(7))), "no frame for step 7 of 8"),
    "lost frame": ("mp4", lambda p: p.write_bytes(video_of([0, 1, 2, *range(4, 9)])), "step 3 of"),
    "garbled frame": ("mp4", garbled, "frame at 0.233 s does not decode"),
    "cut video": ("mp4", lambda path: path.write_bytes(path.read_bytes()[:-99]), "cut short"),
    "no video": ("mp4", lambda path: path.write_bytes(b"words" * 99), "Invalid data"),
    "cut steps": ("parquet", lambda path: path.write_bytes(path.read_bytes()[:-9]), "be read"),
    "few steps": ("parquet", lambda p: pq.write_table(pq.read_table(p)[:6], p), "6 steps .* is 8"),
    "no task": ("parquet", lambda p: edit_table(p, {"task_index": [7] * 8}), "task_index 7"),
    "no value": ("parquet", lambda p: edit_table(p, {"next.done": [None] * 8}), "no value for"),
    "ragged": ("parquet", lambda p: edit_table(p, {"action": [[1], [1, 2]] * 4}), "in shape"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_episode_is_named_and_goes_in_once_it_is_mended(tmp_path, fault):
    (suffix, spoil, reason), source = FAULTS[fault], quick_folder(tmp_path / "in", "v2.1")
    whole = (path := next(source.rglob(f"episode_000001.{suffix}"))).read_bytes()
    spoil(path)
    with pytest.raises(cw.InputError, match=f"episode 1: {path.relative_to(source)}: .*{reason}"):
        cw.ingest(source, tmp_path / "ds")
    ds, said = imported(source, tmp_path / "ds", skip_bad=True)
    assert ds["episode_index"][:].tolist() == [0, 2] and "1 imported before, 1 skipped" in said
    path.write_bytes(whole)
    assert cw.ingest(source, tmp_path / "ds")["episode_index"][:].tolist() == [0, 2, 1]


def test_an_episode_never_takes_the_next_ones_frames(tmp_path):
    source = quick_folder(tmp_path / "in")
    edit_table(source / EPISODES, {f"videos/{TOP}/to_timestamp": np.array([5, 12, 16]) / 30})
    ds, said = imported(source, tmp_path / "ds", skip_bad=True)
    assert f"episode 1: {VIDEO}: it has no frame for step 7 of 8" in said
    assert identity_of(ds[TOP][1][0]) == (2, 0, 0)
    assert "2 imported before, 1 skipped" in imported(source, tmp_path / "ds")[1]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"codebase_version": "v1.6"}, "format v1.6, and only v2.0, v2.1, v3.0"),
        ({"codebase_version": "v3.1"}, "format v3.1"),
        ({"storage_format": "lance"}, "stored as lance"),
        ({"fps": 0}, "its fps is 0"),
        ({"features": {"x": {"shape": [1]}}}, "info.json: it has no 'dtype'"),
        ({"data_path": "data/../../file-{file_index}.parquet"}, "leads outside"),
        ({"video_path": "/{video_key}.mp4"}, "leads outside"),
        ({"video_path": "{video_key.__class__}"}, "cannot be filled in"),
        ({"video_path": None}, "cannot be filled in"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(tmp_path, changes, reason):
    edit_info(source := quick_folder(tmp_path / "in"), **changes)
    with pytest.raises(cw.InputError, match=reason):
        cw.ingest(source, tmp_path / "ds", skip_bad=True)


def test_an_import_goes_on_as_its_source_grows_and_takes_other_sources(tmp_path):
    cw.ingest(quick_folder(tmp_path / "in", lengths=(5, 8)), tmp_path / "ds")
    source = quick_folder(tmp_path / "in", lengths=(5, 8, 3))
    ds, said = imported(source, tmp_path / "ds")
    assert "1 imported, 2 imported before" in said
    assert_episodes(ds, source, (5, 8, 3))
    other = quick_folder(tmp_path / "other", lengths=(2, 2))
    assert len(cw.ingest(other, tmp_path / "ds", if_exists="append")) == 5
    with pytest.raises(cw.InputError, match="2 LeRobot datasets"):
        cw.ingest(tmp_path, tmp_path / "both")
    cw.ingest(source, tmp_path / "again")
    edit_table(source / DATA, {"next.done": lambda old: ~old})
    with pytest.raises(cw.DatasetExistsError, match="has changed"):
        cw.ingest(source, tmp_path / "again")


def test_the_steps_alone_are_a_table(tmp_path):
    source = lerobot_folder(tmp_path / "in", cameras=())
    assert len(cw.ingest(source, tmp_path / "ds", include="data")) == 16


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_large_videos_are_mapped_from_a_folder_or_an_archive(tmp_path, monkeypatch, packing):
    monkeypatch.setattr(shared_files, "_MAPPED_ABOVE", 0)
    source = quick_folder(tmp_path / "in/outer")
    packed = shutil.make_archive(tmp_path / "all", packing, source.parent) if packing else source
    assert_episodes(cw.ingest(packed, tmp_path / "ds"), source, (5, 8, 3))


def test_shared_files_are_loaded_again_in_another_process():
    (files := shared_files.SharedFiles(repr)).get(file := File.named("a"))
    assert pickle.loads(pickle.dumps(files)).get(file) == repr(file)

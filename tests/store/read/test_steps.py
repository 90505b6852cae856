import pickle

import numpy as np
import pytest

import chunkwell as cw
from media_files import played, video
from sequence_oracles import at_offsets
from support import assert_same, chunk_files, flip, noise, write

LENGTHS = [5, 0, 1, 7]
OFFSETS = [0, 2, [0], [-1, 0], range(4), [9, -9, 1, 1]]


def films(*size):
    return [noise(count, *size, seed=count) for count in LENGTHS]


def expected(episodes, offsets):
    return [
        dict(zip(["x", "x_is_pad"], at_offsets(episode, step, offsets), strict=True))
        | {"source_row": np.array(number), "step": np.array(step)}
        for number, episode in enumerate(episodes)
        for step in range(len(episode))
    ]


@pytest.mark.parametrize("offsets", OFFSETS)
@pytest.mark.parametrize(
    ("kind", "episodes"),
    [
        (cw.Tensor("uint8"), films()),
        (cw.Tensor("uint8", (None, 2, 3), compression="zstd"), films(2, 3)),
        (cw.Tensor("uint8", tile=(2, 2)), films(3)),
        (cw.Tensor("uint8", (None, None)), [noise(count, count + 1) for count in LENGTHS]),
        (cw.Video(), films(9, 8, 3)),
        (cw.Video(format="raw"), films(1, 1, 1)),
        (cw.ImageList(), films(9, 8, 3)),
        (cw.ImageList(), [[noise(9 + at, 8) for at in range(count)] for count in LENGTHS]),
    ],
)
def test_each_step_has_its_offsets(new_path, kind, episodes, offsets):
    view = write(new_path(), {"x": kind}, {"x": episodes}).steps({"x": offsets})
    rows = expected(episodes, offsets)
    assert_same(list(view), rows)
    assert_same([view[at] for at in range(len(view))], rows)
    assert_same(list(write(new_path(), view.schema, view)), rows)
    assert [view["x"].shape(at) for at in range(len(view))] == [
        getattr(row["x"], "shape", ()) for row in rows
    ]
    assert len(view["x"][[]]) == 0


@pytest.mark.parametrize("offsets", OFFSETS)
def test_the_frames_of_video_files_belong_to_their_steps(new_path, offsets):
    files = [video(name, 14) for name in ("B-frames", "open groups", "VP9")]
    view = write(new_path(), {"x": cw.VideoFile()}, {"x": files}).steps({"x": offsets})
    rows = expected([played(file)[0] for file in files], offsets)
    assert_same(list(view), rows)
    (batch,) = view.stream(9, sampler=(picks := [41, 3, 4, 20, 3, 0, 14, 13, 30]))
    assert_same(batch["x"], np.stack([rows[at]["x"] for at in picks]))
    assert_same(write(new_path(), view.schema, view.select([7]))[0], rows[7])


@pytest.mark.parametrize(
    "kind", [cw.Video(format="raw"), cw.ImageList(format="raw"), cw.Tensor("uint8")]
)
def test_only_the_frames_that_are_asked_for_are_read(new_path, kind):
    ds = write(path := new_path(), {"x": kind}, {"x": [frames := noise(9, 200, 200, 3)]})
    flip(chunk_files(ds, "x")[0], 4 * frames[0].size + 999)
    view = cw.open(path).steps({"x": [-1, 1]})
    assert_same(view[4]["x"], frames[[3, 5]])
    with pytest.raises(cw.CorruptionError, match="'x', row 0"):
        view[3]


def test_stored_files_are_given_as_they_are(new_path):
    ds = write(new_path(), {"x": cw.Video(format="jpeg")}, {"x": films(9, 8, 3)})
    assert ds.steps({"x": [1, 0]})["x"].raw(1) == ds["x"].raw(0)[2:0:-1]
    assert ds.steps({"x": 0})["x"].raw(1) == ds["x"].raw(0)[1]


@pytest.fixture
def robot(new_path):
    schema = {"top": cw.VideoFile(), "wrist": cw.Video(), "depth": cw.Tensor("uint8")}
    columns = {
        "top": [video(count=6)] * 2,
        "wrist": [noise(6, 30, 40, 3, seed=at) for at in range(2)],
        "depth": [noise(6, 48, 64, seed=at) for at in range(2)],
    }
    return write(new_path(), schema | {"task": cw.Text()}, columns | {"task": ["lift", "drop"]})


@pytest.mark.parametrize("offsets", [0, [-2, 0]])
def test_one_crop_gives_each_camera_one_geometry_for_all_its_frames(robot, offsets):
    cameras = ["top", "wrist", "depth"]
    view = robot.steps(dict.fromkeys(cameras, offsets))
    crop = cw.crops.Patch(16, columns=cameras)
    (batch,) = view.stream(12, crop=crop)
    assert batch["task"] == ["lift"] * 6 + ["drop"] * 6
    assert_same(batch["depth_crop_origin"], batch["top_crop_origin"])
    assert batch["wrist_crop_origin"].tolist() != batch["top_crop_origin"].tolist()
    for at, row in enumerate(view):
        for name in cameras:
            y, x = batch[f"{name}_crop_origin"][at]
            frames = row[name] if offsets else row[name][None]
            cut = frames[:, y : y + 16, x : x + 16]
            assert_same(batch[name][at], (cut if offsets else cut[0]).copy())


def test_resized_cameras_are_those_of_stored_frames(robot, new_path):
    view = robot.select(columns=["top", "wrist"]).steps({"top": [-1, 0], "wrist": 0})
    copy, crop = write(new_path(), view.schema, view), cw.crops.RandomResized(20, flip=0.5)
    (batch,) = view.stream(12, crop=crop)
    for name in "top", "wrist":
        (alone,) = copy.stream(12, columns=[name], crop=crop)
        assert_same(batch[name], np.stack(alone[name]))


def test_a_view_of_steps_is_a_view(robot):
    view = robot.select([1, 0]).steps({"top": [0, 1], "wrist": 0, "depth": range(2)})
    view.save("all")
    (some := cw.concat([view.split(0.5, 0.5)[1], view])).save("some")
    for copy, original in (robot.view("all"), view), (robot.view("some"), some):
        assert_same(copy[:], original[:])
        assert_same(pickle.loads(pickle.dumps(original))[:], original[:])
    assert_same(view.ids, robot.ids[[1, 0]].repeat(6))
    batches = list(view.stream(2, columns=["step", "task"], sampler=cw.samplers.Sequential()))
    assert [one["step"].tolist() for one in batches] == [[at, at] for at in range(6)]
    assert [one["is_first"].all() for one in batches] == [True] + [False] * 5


def test_a_stream_follows_new_episodes(new_path):
    ds = write(new_path(), {"x": cw.Tensor("int64")}, {"x": [[1, 2]]})
    stream = ds.steps({"x": 1}).stream(9, follow=True)
    with ds.writer() as writer:
        writer.append({"x": [3, 4, 5]})
    assert [batch["x"].tolist() for batch in stream] == [[2, 2, 4, 5, 5]]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ({}, "one or more columns"),
        (["a"], "one or more columns"),
        *[
            ({"a": bad}, "offsets of column 'a'")
            for bad in ([], 0.5, [0.1], "1", None, {1, 2}, True)
        ],
        ({"a": range(10**12)}, "offsets of column 'a'"),
        ({"text": 0}, "column 'text' is Text"),
        ({"number": 0}, "column 'number' is Tensor"),
        ({"gaps": 0}, "'gaps', row 1 is None"),
        ({"pictures": 0}, "'pictures', row 1 is None"),
        ({"ranks": 0}, r"'ranks', row 1 has shape \(1, 1\) and row 0 \(1,\)"),
        ({"a": 0, "b": 0}, "row 1: column 'a' has length 2 and column 'b' 3"),
        ({"taken": 0}, "adds the column 'taken_is_pad'"),
    ],
)
def test_bad_input_is_refused_when_the_view_is_made(new_path, offsets, message):
    columns = {
        "a": (cw.Tensor("int64"), [[1], [1, 2]]),
        "b": (cw.Video(), [noise(1, 4, 4, 3), noise(3, 4, 4, 3)]),
        "text": (cw.Text(), ["a", "b"]),
        "number": (cw.Tensor("int64", ()), [1, 2]),
        "gaps": (cw.Tensor("int64", nullable=True), [[1], None]),
        "pictures": (cw.ImageList(nullable=True), [[], None]),
        "ranks": (cw.Tensor("int64"), [[1], [[1]]]),
        "taken": (cw.Tensor("int64"), [[1], [1]]),
        "taken_is_pad": (cw.Tensor("bool"), [[True], [True]]),
    }
    ds = write(new_path(), *({name: one[at] for name, one in columns.items()} for at in (0, 1)))
    with pytest.raises(cw.UsageError, match=message):
        ds.steps(offsets)


def test_a_camera_that_repeats_whole_is_logged(robot, caplog):
    assert_same(robot.steps({"top": 0})[7]["wrist"], robot[1]["wrist"])
    assert "all of the video 'wrist'" in caplog.text and "'top'" not in caplog.text


def test_steps_of_one_declared_kind_join_whatever_their_shapes(new_path):
    episodes = [noise(2, size) for size in (5, 5, 6)]
    ds = write(new_path(), {"x": cw.Tensor("uint8", (None, None))}, {"x": episodes})
    even, other = (ds.select(rows).steps({"x": 0}) for rows in ([0, 1], [2]))
    assert_same(next(iter(even.stream(4)))["x"], np.concatenate(episodes[:2]))
    (batch,) = cw.concat([even, other]).stream(6)
    assert_same(batch["x"], [step for episode in episodes for step in episode])

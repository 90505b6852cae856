"""Makes folders in LeRobot's formats 2.1 and 3.0, laid out as its own writer lays them out.

A frame's pixels tell its episode, step and camera, even after lossy coding: see `identity_of`.
The statistics that LeRobot also writes are left out.
"""

import io
import json
import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

TOP, WRIST = "observation.images.top", "observation.images.wrist"
TASKS = ("Pick up the cube", "Öffne die Schublade", "Stack the cups")
_X265 = "log-level=none:pools=none:frame-threads=1"
# An encoder, its options and its pixel format. The first is LeRobot's default.
CODECS = {
    "AV1": ("libsvtav1", {"g": "2", "crf": "30", "preset": "12"}, "yuv420p"),
    "AV1, long groups": ("libsvtav1", {"g": "16", "preset": "8"}, "yuv420p"),
    "H.264": ("libx264", {"g": "2", "crf": "30"}, "yuv420p"),
    "B-frames": ("libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}, "yuv420p"),
    "open groups": ("libx264", {"x264-params": "keyint=12:b-adapt=0:open-gop=1"}, "yuv420p"),
    "intra refresh": ("libx264", {"x264-params": "keyint=10:intra-refresh=1"}, "yuv420p"),
    "one key frame": ("libx264", {"x264-params": "keyint=infinite:scenecut=0"}, "yuv420p"),
    "HEVC": ("libx265", {"x265-params": f"keyint=12:{_X265}"}, "yuv420p"),
    "depth": ("libx265", {"x265-params": f"keyint=2:lossless=1:{_X265}"}, "gray12le"),
}
_PATHS = {
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}
_CHUNK = 1000
_BITS = (14, 14, 4)
"""How many of a frame's 4 x 8 cells spell its episode, its step and its camera."""


def picture(episode, step, camera=0, size=(64, 64)):
    """Light and dark cells that spell the three numbers, under a faint texture that drifts."""
    numbers = zip((episode, step, camera), _BITS, strict=True)
    bits = np.concatenate([number >> np.arange(count) & 1 for number, count in numbers])
    cells = bits.reshape(4, 8).repeat(size[0] // 4, 0).repeat(size[1] // 8, 1)
    texture = (np.arange(size[1])[:, None] + step) * (3, 5, 7) % 32
    return (cells[..., None] * 160 + 32 + texture).astype(np.uint8)


def identity_of(frame):
    """The (episode, step, camera) that a frame was made for."""
    bits = frame.reshape(4, len(frame) // 4, 8, -1).mean((1, 3)).ravel() > 128
    parts = np.split(bits, np.cumsum(_BITS)[:-1])
    return tuple(int(part @ (1 << np.arange(len(part)))) for part in parts)


def state_of(episode, length):
    """An episode's `observation.state`. Its `action` is the negative of that."""
    steps = np.arange(length)
    return np.stack([np.full(length, episode), steps, np.sin(steps + episode)], 1).astype("f4")


def encoded_video(frames, codec="AV1", fps=30, numbers=None):
    """An MP4 of the frames. `numbers` are their places in time, by default 0, 1, 2 and so on."""
    os.environ.setdefault("SVT_LOG", "1")
    encoder, options, pix_fmt = CODECS[codec]
    if encoder == "libx264":
        options = {**options, "x264opts": "asm=0"}  # Its vector code varies from call to call.
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream(encoder, Fraction(fps).limit_denominator(1001), options)
        context = stream.codec_context
        context.pix_fmt, context.thread_count = pix_fmt, 1
        for number, pixels in enumerate(frames):
            if not number:
                context.height, context.width = pixels.shape[:2]
            if codec == "depth":
                frame = av.VideoFrame.from_ndarray(depth_codes(pixels), pix_fmt)
            else:
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = number if numbers is None else numbers[number]
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def depth_codes(pixels):
    return pixels[..., 0].astype(np.uint16) * 16 + pixels[..., 1] % 16


def _joined(videos):
    """One MP4 of the packets of several, as LeRobot joins its episodes."""
    with av.open(file := io.BytesIO(), "w", "mp4") as target:
        stream, start = None, 0
        for video in videos:
            with av.open(io.BytesIO(video)) as source:
                own = source.streams.video[0]
                stream = stream or target.add_stream_from_template(own, opaque=True)
                packets = [packet for packet in source.demux(own) if packet.size]
                shift = start - min(packet.pts for packet in packets)
                start += len(packets) * packets[0].duration
                for packet in packets:
                    packet.pts += shift
                    packet.dts += shift
                    packet.stream = stream
                    target.mux(packet)
    return file.getvalue()


def _png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def _steps(episode, length, first, fps, tasks, images, size):
    steps, state = np.arange(length), state_of(episode, length)
    columns = {
        name: [
            {"bytes": _png(picture(episode, step, number, size)), "path": f"frame_{step:06d}.png"}
            for step in range(length)
        ]
        for number, name in enumerate(images)
    }
    columns["observation.state"] = pa.FixedSizeListArray.from_arrays(state.ravel(), 3)
    columns["action"] = pa.FixedSizeListArray.from_arrays(-state.ravel(), 3)
    columns["next.done"] = steps == length - 1
    columns["timestamp"] = (steps / fps).astype("f4")
    columns |= {"frame_index": steps, "episode_index": np.full(length, episode)}
    return pa.table(columns | {"index": first + steps, "task_index": tasks})


def _features(cameras, images, codec, fps, size):
    def feature(dtype, shape=(1,), names=None):
        return {"dtype": dtype, "shape": shape, "names": names}

    shape, axes = (*size, 1 if codec == "depth" else 3), ["height", "width", "channels"]
    info = {"video.pix_fmt": CODECS[codec][2], "video.fps": fps, "is_depth_map": codec == "depth"}
    features = {name: feature("video", shape, axes) | {"info": info} for name in cameras}
    features |= {name: feature("image", (*size, 3), axes) for name in images}
    joints = feature("float32", (3,), ["shoulder", "elbow", "gripper"])
    features |= {"observation.state": joints, "action": joints, "next.done": feature("bool")}
    counts = dict.fromkeys(
        ["frame_index", "episode_index", "index", "task_index"], feature("int64")
    )
    return features | {"timestamp": feature("float32")} | counts


def lerobot_folder(
    path,
    version="v3.0",
    lengths=(5, 8, 3),
    *,
    cameras=(TOP, WRIST),
    images=(),
    codec="AV1",
    fps=30,
    size=(64, 64),
    episodes_per_file=_CHUNK,
    one_stream=False,
    task_of=lambda episode, step: episode % len(TASKS),
):
    """Writes a dataset whose episodes have these `lengths`, and returns its folder.

    `cameras` are video features, and `images` are pictures in the Parquet files. `size` is a
    multiple of (4, 8). In v3.0 a data file has `episodes_per_file`, and each camera's files have
    one more than the last's. With `one_stream`, a video file is encoded in one go, so that its
    episodes need not start on key frames.
    """
    root, is_packed, (data_path, video_path) = Path(path), version == "v3.0", _PATHS[version]
    firsts = np.cumsum([0, *lengths]).tolist()
    tasks = [[task_of(e, step) for step in range(length)] for e, length in enumerate(lengths)]
    records = [
        {"episode_index": e, "tasks": [TASKS[n] for n in {*tasks[e]}], "length": length}
        for e, length in enumerate(lengths)
    ]

    def place(name):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        return root / name

    def files(template, prefix, count, **fields):
        """Yields each file and its episodes, and notes the file in their records."""
        count = count if is_packed else 1
        for number, first in enumerate(range(0, len(lengths), count)):
            episodes = range(first, min(first + count, len(lengths)))
            where = {"chunk_index": number // _CHUNK, "file_index": number % _CHUNK}
            for e in episodes if is_packed else ():
                records[e] |= {f"{prefix}/{name}": value for name, value in where.items()}
            where |= {"episode_chunk": first // _CHUNK, "episode_index": first}
            yield place(template.format(**where, **fields)), episodes

    for file, episodes in files(data_path, "data", episodes_per_file):
        tables = [_steps(e, lengths[e], firsts[e], fps, tasks[e], images, size) for e in episodes]
        with pq.ParquetWriter(file, tables[0].schema) as writer:
            for table in tables:
                writer.write_table(table)
    for number, name in enumerate(cameras):
        prefix, count = f"videos/{name}", episodes_per_file + number
        for file, episodes in files(video_path, prefix, count, video_key=name):
            videos = [
                encoded_video(
                    (picture(e, step, number, size) for e in run for step in range(lengths[e])),
                    codec,
                    fps,
                )
                for run in ([episodes] if one_stream else [[e] for e in episodes])
            ]
            file.write_bytes(_joined(videos) if len(videos) > 1 else videos[0])
            for e in episodes if is_packed else ():
                for end, step in ("from", firsts[e]), ("to", firsts[e + 1]):
                    records[e][f"{prefix}/{end}_timestamp"] = (step - firsts[episodes[0]]) / fps

    listed = [{"task_index": number, "task": text} for number, text in enumerate(TASKS)]
    if is_packed:
        for e, record in enumerate(records):
            record |= {"dataset_from_index": firsts[e], "dataset_to_index": firsts[e + 1]}
            record |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        for name, rows in ("episodes/chunk-000/file-000", records), ("tasks", listed):
            pq.write_table(pa.Table.from_pylist(rows), place(f"meta/{name}.parquet"))
    else:
        for name, rows in ("episodes", records), ("tasks", listed):
            place(f"meta/{name}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    info = {"codebase_version": version, "robot_type": "so100", "fps": fps, "chunks_size": _CHUNK}
    info |= {"total_episodes": len(lengths), "total_frames": firsts[-1], "total_tasks": len(TASKS)}
    info |= {"splits": {"train": f"0:{len(lengths)}"}, "data_path": data_path}
    info["video_path"] = video_path if cameras else None
    info["features"] = _features(cameras, images, codec, fps, size)
    place("meta/info.json").write_text(json.dumps(info, indent=4))
    return root

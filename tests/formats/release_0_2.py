"""What release_0_2.zip holds, and how it was made. Never make it again: it stands for users' data.

It has each addition that release 0.2 made to format 1, saved stream states, and pickles. A pickle
names its dataset through `/proc/self/cwd`, so it opens whichever copy is in the working folder.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np

import chunkwell as cw
from chunkwell.spikes import Augment, Frames, TimeSurface, VoxelGrid
from formats.version_1 import EVENT, ramp

HERE, URL, SENSOR = "/proc/self/cwd", "memory://release-0.2/dataset", (64, 48, 2)
BOX = [("t", "i8"), ("x", "f4"), ("y", "f4"), ("w", "f4"), ("h", "f4"), ("name", "U3")]
SEGMENT = [("start", "i8"), ("end", "i8"), ("pair", "u1", 2)]
SCHEMA = {
    "n": cw.Tensor("int64", ()),
    "label": cw.Label(["cat", "dog"]),
    "volume": cw.Tensor("int16", tile=(4, 4, 4), compression="lz4"),
    "slide": cw.Image("RGB", tile=(32, 32)),
    "masks": cw.Mask(tile=(32, 32), nullable=True),
    "bfloat16": cw.Tensor("bfloat16", (3,)),
    "boxes": cw.Boxes("xyxy"),
    "keypoints": cw.Keypoints(2, [(0, 1)]),
    "labels": cw.Labels({3: "cat", 9: "dog"}, "uint8"),
    "listed": cw.Labels(["a", "b"]),
    "pages": cw.ImageList(),
    "events": cw.Events(SENSOR),
    "channels": cw.Events((700, 1, 1)),
    "tracks": cw.Records(BOX),
    "segments": cw.Records(SEGMENT),
}
ITEM = {"n": cw.Tensor("int64", ())}
MEDIA = {"video": cw.VideoFile(), "audio": cw.Audio()}
SUBMODULES = "crops", "samplers"
MAIN, RELABELLED = [0, 1, 3, 4, 5, 6], 4
"""Main's rows, and the one whose label was changed on a branch and merged."""


def row(n):
    """As it is appended, and as it reads. Row 1's recording is long, and row 3's is unsorted."""
    events, count = np.zeros(20_000 if n == 1 else 50 + n, EVENT), n % 3
    number = np.arange(len(events))
    events["t"] = 2**40 + (number * 7 % len(events) if n == 3 else number) * (
        500_000 // len(events)
    )
    events["x"], events["y"], events["p"] = (number + n) % 64, number % 48, number % 2
    return {
        "n": np.array(n),
        "label": n % 2,
        "volume": ramp(n, (5, 6, 7), "int16"),
        "slide": ramp(n, (48, 64, 3), "uint8", 9),
        "masks": None if n == 5 else ramp(n, (count, 48, 64), "int64", 100) % 2 == 1,
        "bfloat16": np.array([n, 0.5, -1e30], ml_dtypes.bfloat16),
        "boxes": ramp(n, (count, 4), "float32"),
        "keypoints": ramp(n, (count, 2, 3), "float32"),
        "labels": np.array([9, 3][:count], np.uint8),
        "listed": np.array([1, 0][:count], np.int64),
        "pages": [ramp(n, (2, 3), "uint16"), ramp(n, (1, 2, 3), "uint8")][:count],
        "events": events,
        "channels": np.array([(-5 * k, 699 - k) for k in range(n)], EVENT[:2]),
        "tracks": np.array([(2**40 + 90_000 * k, n, k, 5, 6, "é") for k in range(3)], BOX),
        "segments": np.array([(2**40, 2**40 + 200_000, (n, 7))], SEGMENT),
    }


def main_rows():
    return [{**row(n), "label": 1 if n == RELABELLED else n % 2} for n in MAIN]


def item(n):
    """Item 5 is refused until there is a file called "mended"."""
    return {"n": "bad" if n == 5 and not Path("mended").exists() else n}


def rotated(mp4):
    """Gives the track a display matrix of a quarter turn."""
    at, matrix = mp4.index(b"tkhd") + 44, [0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30]
    return mp4[:at] + np.array(matrix, ">i4").tobytes() + mp4[at + 36 :]


def windows_of(ds):
    return ds.select(columns=["n", "events", "tracks", "segments"]).windows(
        "events", "100ms", segments="segments"
    )


def streams(ds):
    """Streams whose order and draws must stay the same, each with the key that is recorded."""
    crop = cw.crops.RandomResized(16, columns="slide")
    transform = [Augment(SENSOR, flip_x=0.5, shift=3, drop=0.3), {"events": len}]
    sequential = {"sampler": cw.samplers.Sequential(), "transform": transform}
    return {
        "crop": (ds.stream(2, True, columns=["n", "slide"], crop=crop), "crop_origin"),
        "patch": (ds.stream(2, columns="volume", crop=cw.crops.Patch((2, 2, 2))), "volume"),
        "sequential": (windows_of(ds).stream(2, True, seed=5, **sequential), "events"),
        "window": (ds.stream(1, "window", columns="n", window_bytes=300), "n"),
        "long": (cw.concat([ds] * 3000).stream(4500, True, columns="n"), "n"),
    }


def start_of(batches, key):
    return [np.asarray(batch[key]).reshape(-1)[:40].tolist() for batch in batches]


def options():
    return [
        cw.Clip(4, 2, "center"),
        cw.crops.RandomResized(8, instances=["boxes"]),
        cw.crops.Center(8, 9),
        cw.crops.Letterbox(8, fill={"slide": 114}),
        cw.crops.Patch((2, 2, 2)),
        Augment(SENSOR, time_jitter="1ms"),
        Frames(SENSOR, "1ms", max_count=3, downsample=2),
        TimeSurface(SENSOR, "5ms"),
        VoxelGrid(SENSOR, 3, downsample=2),
    ]


def make_datasets():
    from media_files import sound, video

    ds = cw.create(f"{HERE}/dataset", SCHEMA)
    with ds.writer() as writer:
        writer.extend(map(row, range(6)))
    ds.tag("first")
    ds.select([5, 2], ["n", "volume"]).save("picked")
    merged, open_branch = ds.branch("merged"), ds.branch("open")
    with merged.writer() as writer:
        writer.update(RELABELLED, {"label": "dog"})
        writer.append(row(6))
    with open_branch.writer() as writer:
        writer.update(5, {"n": 50})
    open_branch.tag("on-branch")
    with ds.writer() as writer:
        writer.delete(2)
    ds.compact()
    ds.merge_branch("merged")
    ds.delete_branch("merged")
    windows_of(ds).save("windows")
    cw.concat([ds.select([0], "n"), open_branch.select([5], "n")]).save("joined")
    windows_of(ds).select([3, 0]).save("some-windows")
    ds.gc(grace=0)
    with open_branch.branch("nested").writer() as writer:
        writer.delete(0)
    ds.branch("deleted")
    ds.delete_branch("deleted")

    # Enough runs of row ids that they go into a file of their own.
    ids = cw.ingest(range(60), "imported", lambda n: {"n": n})
    ids.tag("all")
    with ids.writer() as writer:
        writer.delete(slice(0, 60, 3))
    ids.compact()

    with suppress(cw.InputError):
        cw.ingest(range(9), "unfinished", item, schema=ITEM, commit_every=2, workers=1)
    cw.ingest(range(9), "skipping", item, schema=ITEM, skip_bad=True)

    files = [
        (video("B-frames", 14), sound("FLAC", 9000)),
        (video("transport stream", 14), sound("WAV", 1000)),
        (video("intra refresh", 14), sound("Vorbis", 80_000)),
        (video("Windows Media", 14), sound("slow MP3", 9000)),
        (rotated(video("B-frames", 14)), sound("floats", 1000)),
    ]
    with cw.create("media", MEDIA).writer() as writer:
        writer.extend(dict(zip(MEDIA, pair, strict=True)) for pair in files)
        # As for a file with no usable key frame, which is read from its start.
        with patch(
            "chunkwell_encoders.media.video_survey._Survey._matching_frames", return_value=[]
        ):
            files.append((video("VP9", 14), sound("WAV", 1000)))
            writer.append(dict(zip(MEDIA, files[-1], strict=True)))
    Path("media-files").write_bytes(pickle.dumps(files))
    return ds


def make_pickles(ds):
    from chunkwell.torch import Loader

    cw.copy(ds, URL)
    cw.mount(URL, f"{HERE}/cache").warm()
    job, modules = ds.write_job(), [cw, cw.crops, cw.samplers, cw.spikes]
    things = {
        "handle": ds,
        "branch": cw.open(f"{HERE}/dataset", branch="open"),
        "offline mount": cw.mount(URL, f"{HERE}/cache", offline=True),
        "query": ds.query("label = 'dog' ORDER BY n DESC"),
        "split": ds.split(2, 4, seed=1)[0],
        "saved view": ds.view("picked"),
        "windows": windows_of(ds),
        "column": ds["volume"],
        "schema": {**SCHEMA, **MEDIA},
        "options": options(),
        "public names": [getattr(m, n) for m in modules for n in m.__all__ if n not in SUBMODULES],
        "diff": ds.diff("first"),
        "job": [job, job.write([row(7)])],
        "loader": Loader(ds, 2, shuffle=True, columns="volume", crop=cw.crops.Patch((2, 2, 2))),
    }
    saved = {"split": things["split"]["n"][:].tolist()}
    saved["loader"] = start_of(pickle.loads(pickle.dumps(things["loader"])), "volume")
    for name, (stream, key) in streams(ds).items():
        batches = start_of(pickle.loads(pickle.dumps(stream)), key)
        list(islice(stream, 1))
        saved[name] = {"batches": batches, "state": stream.state_dict()}
        stream.load_state_dict(stream.state_dict())
        things[name] = stream
    Path("pickles").mkdir()
    for name, thing in things.items():
        Path("pickles", name).write_bytes(pickle.dumps(thing))
    Path("expected.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        make_pickles(make_datasets())
        shutil.make_archive(archive, "zip", scratch)

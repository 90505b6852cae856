"""Whatever x264 writes, in whichever container, reads in every frame, clip and window."""

import io
import random
import re
from fractions import Fraction

import av
import numpy as np
import pytest

import chunkwell as cw
from media_files import remuxed, scene
from support import assert_same, write

MUXERS = "mp4", "mov", "matroska", "flv", "avi", "mpegts", "mpeg", "nut", "h264", "asf"
CONTAINERS = {name: (name, {}) for name in MUXERS}
CONTAINERS["fragmented"] = "mp4", {"movflags": "frag_keyframe+empty_moov+delay_moov"}
CONTAINERS["m2ts"] = "mpegts", {"mpegts_m2ts_mode": "1"}
CHOICES = {
    "bframes": [0, 1, 3, 16],
    "b-pyramid": ["none", "strict", "normal"],
    "b-adapt": [0, 0, 2],
    "keyint": [1, 7, 16, 250],
    "scenecut": [0, 40],
    "ref": [1, 3, 8],
    "open-gop": [0, 0, 1],
    "cabac": [0, 1],
    "weightp": [0, 2],
    "slices": [1, 1, 3],
    "aud": [0, 1],
    "intra-refresh": [0, 0, 0, 1],
}


def without_vui(sps):
    """Drops the part of an SPS that says how far frames are reordered (H.264, 7.3.2.1.1)."""
    raw = sps[1:].replace(b"\0\0\3", b"\0\0")
    bits, at = "".join(f"{byte:08b}" for byte in raw), 24

    def take(count=None):
        nonlocal at
        width = count or 2 * (bits.index("1", at) - at) + 1
        at += width
        return int(bits[at - width : at], 2) - (count is None)

    take()
    if raw[0] >= 100:
        take(7)
    take()
    if take() == 0:
        take()
    take(), take(1), take(), take(), take(3)
    kept = (bits[:at] + "01").ljust((at + 9) // 8 * 8, "0")
    data = int(kept, 2).to_bytes(len(kept) // 8, "big")
    return sps[:1] + re.sub(rb"\0\0(?=[\0-\3])", b"\0\0\3", data)


def h264(container, options, count, first_b, has_vui):
    """A file, and its frames as decoded from the encoder's own packets."""
    coder = av.CodecContext.create("libx264", "w")
    coder.width, coder.height, coder.pix_fmt, coder.time_base = 64, 48, "yuv420p", Fraction(1, 25)
    coder.thread_count = 1
    coder.options = {"x264-params": ":".join(f"{k}={v}" for k, v in options.items())}
    packets = []
    for number, pixels in enumerate(scene(count)):
        frame = av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p")
        frame.pts = number
        if number < first_b and number % options["keyint"]:
            frame.pict_type = av.video.frame.PictureType.P
        packets += coder.encode(frame)
    packets += coder.encode(None)
    decoder = av.CodecContext.create("h264", "r")
    frames = [f.to_ndarray(format="rgb24") for p in [*packets, None] for f in decoder.decode(p)]
    # PyAV 17 writes Matroska only from a stream that has its parameter sets.
    first = "mp4" if container == "matroska" else container
    with av.open(file := io.BytesIO(), "w", *CONTAINERS[first]) as out:
        stream = out.add_mux_stream("h264", 25, width=64, height=48)
        stream.time_base = Fraction(1, 25)
        for old in packets:
            units = [
                unit.rstrip(b"\0") for unit in bytes(old).split(b"\0\0\1") if unit.strip(b"\0")
            ]
            units = [u if has_vui or u[0] & 31 != 7 else without_vui(u) for u in units]
            new = av.Packet(b"".join(b"\0\0\0\1" + unit for unit in units))
            new.pts, new.dts, new.is_keyframe = old.pts, old.dts, old.is_keyframe
            new.time_base, new.duration, new.stream = Fraction(1, 25), 1, stream
            out.mux(new)
    made = file.getvalue()
    return made if first == container else remuxed(made, list, container), np.stack(frames)


def assert_reads_every_way(path, file, frames):
    ds = write(path, {"x": cw.VideoFile()}, [{"x": file}])
    assert_same(ds[0]["x"], frames)
    for start in range(len(frames)):
        for part in slice(start, start + 1), slice(start, start + 9, 2):
            assert_same(ds["x"][0, part], frames[part])
    times = ds["x"].times(0)
    for length, stride in (40_000, 40_000), (120_000, 200_000), (120_000, 80_000):
        for row in ds.windows("x", length, stride):
            is_inside = (times >= row["window_start"]) & (times < row["window_end"])
            assert_same(row["x"], frames[is_inside])


@pytest.mark.parametrize("container", CONTAINERS)
def test_b_frames_that_start_late_and_unannounced(new_path, container):
    options = {"bframes": 3, "b-pyramid": "normal", "b-adapt": 0, "keyint": 15, "scenecut": 0}
    assert_reads_every_way(new_path(), *h264(container, options, 45, 22, has_vui=False))


@pytest.mark.parametrize("seed", range(48))
def test_drawn_options(new_path, seed):
    rng = random.Random(seed)
    options = {name: rng.choice(values) for name, values in CHOICES.items()}
    container, count = [*CONTAINERS][seed % len(CONTAINERS)], rng.choice([3, 20, 36])
    made = h264(container, options, count, rng.choice([0, 12]), has_vui=rng.random() < 0.4)
    assert_reads_every_way(new_path(), *made)

"""Clips of video files and slices of sounds, beside PyAV and soundfile on the same files."""

import itertools
import sys
import time
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image

import chunkwell as cw
from chunkwell_encoders.media import paused
from harness import bytes_in, each, interleave, main, ratios, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from media_files import aac
from servers import Place, Proxy, s3_server
from support import DATA

CLIP, CLIPS = 16, 20


def pan(path, size, frames, key_interval):
    """A camera's path over a COCO photo, with some noise, as x264 encodes it by default."""
    photo = Image.open(min((DATA / "coco/tiny_coco").rglob("*.jpg"))).convert("RGB")
    rng = np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"g": str(key_interval)})
        stream.width, stream.height = size
        for number in range(frames):
            left, top = 60 + 50 * np.sin(number / 40), 40 + 30 * np.cos(number / 55)
            pixels = np.asarray(photo.resize(size, box=(left, top, left + 400, top + 300)))
            pixels = (pixels + rng.integers(-3, 4, pixels.shape, np.int16)).clip(0, 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.astype("u1"), "rgb24")))
        container.mux(stream.encode(None))
    return path


def videos(folder):
    made = {
        "340x256, a key frame every 30": ((340, 256), 300, 30),
        "340x256, a key frame every 250": ((340, 256), 300, 250),
        "1280x720, a key frame every 30": ((1280, 720), 120, 30),
    }
    paths = {name: folder / f"{number}.mp4" for number, name in enumerate(made)}
    found = {n: p if p.exists() else pan(p, *made[n]) for n, p in paths.items()}
    return {"NASA's, 320x180": DATA / "video/nasa_13013.mp4", **found}


def seek_in_pyav(path, ticks, threads, has_tricks):
    """It is given the exact times. The tricks are ours: it skips frames, and keeps its scaler."""
    with av.open(path) as container:
        stream, frames = container.streams.video[0], []
        stream.thread_type, stream.thread_count = "AUTO", threads
        scaler, context = av.video.reformatter.VideoReformatter(), stream.codec_context
        container.seek(ticks[0], stream=stream)
        for packet in container.demux(stream):
            if has_tricks and packet.pts is not None:
                context.skip_frame = "DEFAULT" if packet.pts in ticks else "NONREF"
            for frame in packet.decode():
                if frame.pts in ticks:
                    reformat = partial(scaler.reformat, frame) if has_tricks else frame.reformat
                    frames.append(reformat(format="rgb24", threads=1).to_ndarray())
            if len(frames) == len(ticks):
                return np.stack(frames)


def stored(place, kind, file, **options):
    with cw.create(place, {"x": kind}, **options).writer() as writer:
        writer.append({"x": file})
    return cw.open(place, **options)


def clips(folder):
    for number, (name, path) in enumerate(videos(folder).items()):
        clips_of(name, path, stored(folder / f"clips {number}", cw.VideoFile(), path))
        room = bytes_in(folder / f"clips {number}") / path.stat().st_size
        report(f"{name}: size over the file's", room, note=f"{100 * (room - 1):.2f}% more")


def clips_of(name, path, ds):
    with av.open(path) as container:
        ticks = sorted(packet.pts for packet in container.demux(video=0) if packet.size)
    starts = np.random.default_rng(0).integers(0, len(ticks) - CLIP + 1, CLIPS).tolist()

    def ours(start):
        ds.close()  # As in a dataset too large for its indexes to stay in memory.
        return ds["x"][0, start : start + CLIP]

    readers = {"ours": ours}
    for setup in itertools.product((1, 0), (False, True)):
        readers[setup] = lambda at, setup=setup: seek_in_pyav(path, ticks[at : at + CLIP], *setup)
    assert all(np.array_equal(read(starts[0]), ours(starts[0])) for read in readers.values())
    runs = {
        key: lambda read=read: all(read(at).size for at in starts) for key, read in readers.items()
    }
    times = interleave(runs, rounds=11)
    for has_tricks, peer in (False, "PyAV"), (True, "PyAV with our tricks"):
        for threads, how in (1, "on one thread"), (0, "on its threads"):
            note = f"{each(times['ours'], CLIPS, 'ms')} a clip"
            found = ratios(times[threads, has_tricks], times["ours"])
            report(f"{name}: clips, rate over {peer} {how}", found, at_least=1.5, note=note)


def from_s3(folder):
    (folder / "s3").mkdir()
    with s3_server(folder / "s3") as port, Proxy(port) as proxy:
        for name, path in videos(folder).items():
            place, sizes = Place(proxy), []
            ds = stored(place.url, cw.VideoFile(), path, storage_options=place.options)
            for start in np.random.default_rng(0).integers(0, ds["x"].shape(0)[0] - CLIP, CLIPS):
                ds.close()
                with place.requests() as made:
                    ds["x"][0, start : start + CLIP]
                sizes.append(sum(request.size for request in made))
            size = path.stat().st_size
            note = (
                f"{np.median(sizes) / 1e3:,.0f} kB of {size / 1e3:,.0f} kB, in {len(made)} requests"
            )
            report(
                f"{name}: share of the file fetched for a clip",
                [n / size for n in sizes],
                note=note,
            )


def appending(folder):
    path, numbers = videos(folder)["340x256, a key frame every 30"], itertools.count()
    with av.open(path) as source, av.open(other := folder / "hevc.mp4", "w") as target:
        stream = target.add_stream("libx265", 30, {"x265-params": "keyint=30:log-level=none"})
        stream.width, stream.height = 340, 256
        for number, frame in enumerate(source.decode(video=0)):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), 0
            target.mux(stream.encode(frame))
        target.mux(stream.encode(None))

    def decode(file):
        with av.open(file) as container:
            container.streams.video[0].thread_count = 1
            sum(1 for _ in container.decode(video=0))

    for name, file in ("plain H.264", path), ("HEVC", other):
        times = interleave(
            {
                "ours": lambda file=file: stored(
                    folder / f"new {next(numbers)}", cw.VideoFile(), file
                ),
                "decode": lambda file=file: decode(file),
            }
        )
        work = f"time to store 10 s of {name}, over decoding it once"
        report(work, ratios(times["ours"], times["decode"]), note=each(times["ours"], 1, "ms"))


def sounds(folder):
    samples, rate = soundfile.read(DATA / "audio/bear.mp3", dtype="float32")
    for suffix in "wav", "flac", "mp3":
        with soundfile.SoundFile(path := folder / f"long.{suffix}", "w", rate, 2) as file:
            for _ in range(96):
                file.write(samples)
        column = stored(folder / suffix, cw.Audio(), path)["x"]
        starts = np.random.default_rng(0).integers(0, 95 * len(samples), 20).tolist()
        times = interleave(
            {
                "ours": lambda column=column, starts=starts: [
                    column[0, at : at + rate] for at in starts
                ],
                "peer": lambda path=path, starts=starts: [
                    soundfile.read(path, rate, at, dtype="float32") for at in starts
                ],
            }
        )
        work = f"a second of a 10-minute {suffix.upper()}: rate over soundfile's"
        report(work, ratios(times["peer"], times["ours"]), note=each(times["ours"], 20, "ms"))
    for seconds in 1, 10, 300:
        path = long_sound(folder / f"{seconds}.wav", seconds)
        ours = partial(stored(folder / f"wav {seconds}", cw.Audio(), path).__getitem__, 0)
        contenders = {"ours": ours, "peer": partial(soundfile.read, path, dtype="float32")}
        times = interleave(
            {n: lambda f=f: [len(f()) for _ in range(20)] for n, f in contenders.items()}
        )
        work = f"a whole WAV of {seconds} s: rate over soundfile's"
        report(work, ratios(times["peer"], times["ours"]), note=each(times["ours"], 20, "ms"))


def long_sound(path, seconds, rate=16_000):
    """A real recording, repeated. As AAC, it has no noise bands."""
    samples = np.resize(
        soundfile.read(DATA / "audio/bear.mp3", dtype="float32")[0][:, 0], rate * seconds
    )
    if path.suffix != ".m4a":
        with soundfile.SoundFile(path, "w", rate, 1) as file:
            for second in samples.reshape(seconds, -1):
                file.write(second)
        return path
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate, {"aac_pns": "0"}, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def hiss(path, seconds):
    """AAC with noise bands, which FFmpeg does not use for every sound."""
    path.write_bytes(aac(count=16_000 * seconds, has_noise_bands=True))
    return path


def play(path):
    if path.suffix in (".mp3", ".ogg"):
        return soundfile.read(path, dtype="float32")
    with av.open(path) as container:
        (stream,), scaler = container.streams, av.video.reformatter.VideoReformatter()
        stream.thread_count = 1
        convert = (
            partial(scaler.reformat, format="rgb24", threads=1) if stream.type == "video" else None
        )
        return [(convert(f) if convert else f).to_ndarray() for f in container.decode(stream)]


def windows(folder):
    def stream(key_interval):
        return lambda path, seconds: pan(path, (160, 120), 30 * seconds, key_interval)

    files = {
        "MP3": ("mp3", long_sound),
        "Vorbis": ("ogg", long_sound),
        "AAC": ("m4a", long_sound),
        "AAC with noise bands": ("m4a", hiss),
        "transport stream, key frames 30 apart": ("ts", stream(30)),
        "transport stream, key frames 250 apart": ("ts", stream(250)),
    }
    for name, (suffix, make) in files.items():
        kind = cw.VideoFile() if suffix == "ts" else cw.Audio()
        paths = [make(folder / f"{name} {seconds}.{suffix}", seconds) for seconds in (24, 240)]
        short, long = (stored(p.with_suffix(""), kind, p).windows("x", "1s") for p in paths)
        windows_of(name, short, long, paths[1])


def windows_of(name, short, long, path):
    def at_random(view):
        for number in np.linspace(0, len(view) - 1, 20).astype(int):
            paused._paused.clear()  # As when the next window is from another file.
            view[number]

    runs = {
        "peer": lambda: play(path),
        "stream": lambda: sum(1 for _ in long.stream(32)),
        "rows": lambda: sum(1 for _ in long),
        "short": lambda: at_random(short),
        "long": lambda: at_random(long),
    }
    times = interleave(runs, before=lambda *_: paused._paused.clear(), clock=time.process_time)
    for way in "stream", "rows":
        work = f"{name}: CPU for 4 minutes of windows in order, as {way}, over decoding once"
        report(work, ratios(times[way], times["peer"]), at_most=3, note=each(times[way], 1, "s"))
    work = f"{name}: CPU for a random window of 4 minutes, over one of 24 seconds"
    report(work, ratios(times["long"], times["short"]), note=each(times["long"], 20, "ms"))


if __name__ == "__main__":
    main(clips, from_s3, appending, sounds, windows)

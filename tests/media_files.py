"""Makes video and sound files of many sorts, and decodes them plainly for comparison."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import soundfile

# A container, an encoder, and how each is set up.
VIDEOS = {
    "B-frames": ("mp4", "libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}),
    "open groups": ("mp4", "libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:open-gop=1"}),
    "intra refresh": ("mp4", "libx264", {"x264-params": "keyint=10:intra-refresh=1"}),
    "interlaced": ("mov", "libx264", {"x264-params": "keyint=12:interlaced=1"}),
    "variable rate": ("matroska", "libx264", {"g": "9", "times": "uneven"}),
    "late start": ("mp4", "libx264", {"g": "9", "start": 4321}),
    "trimmed": ("mp4", "libx264", {"g": "9", "start": -120}),
    "fragmented": ("mp4", "libx264", {"g": "9", "muxer": {"movflags": "frag_keyframe+empty_moov"}}),
    "10 bits": ("mp4", "libx264", {"g": "9", "pix_fmt": "yuv420p10le"}),
    "transport stream": (
        "mpegts",
        "libx264",
        {"x264-params": "keyint=12:open-gop=1", "start": 900},
    ),
    "HEVC": ("mp4", "libx265", {"x265-params": "keyint=12:log-level=none:pools=none"}),
    "VP8": ("webm", "libvpx", {"g": "9", "auto-alt-ref": "1"}),
    "VP9": ("webm", "libvpx-vp9", {"g": "9", "cpu-used": "8"}),
    "MPEG-4": ("avi", "mpeg4", {"g": "9", "bf": "2"}),
    "H.264 in AVI": ("avi", "libx264", {"g": "9"}),
    "MPEG-2": ("mpeg", "mpeg2video", {"g": "9", "bf": "2"}),
    "Motion JPEG": ("avi", "mjpeg", {"pix_fmt": "yuvj420p"}),
    "Windows Media": ("asf", "wmv2", {"g": "9"}),
    "baseline": ("mp4", "libx264", {"g": "30", "profile": "baseline", "slices": "2"}),
    "Flash": ("flv", "libx264", {"g": "9"}),
}


def scene(count, height=48, width=64, seed=0):
    """A texture that drifts, so that frames depend on one another and no two are alike."""
    texture = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)
    return (np.roll(texture, (n // 2, n), (0, 1)) // 2 + np.uint8(n % 128) for n in range(count))


@cache
def video(name="B-frames", count=40, size=(48, 64)):
    """Its frames are 40 ms apart, unless its rate is variable."""
    muxer, codec, options = VIDEOS[name]
    options, file = dict(options), io.BytesIO()
    start, is_uneven = options.pop("start", 0), options.pop("times", None)
    if codec == "libx264":
        options["x264opts"] = "asm=0"  # With its vector code, the bytes vary from call to call.
    with av.open(file, "w", muxer, options.pop("muxer", {})) as container:
        pix_fmt = options.pop("pix_fmt", "yuv420p")
        stream = container.add_stream(codec, 25, options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt, context.thread_count = *size, pix_fmt, 1
        if start or is_uneven:
            context.time_base = Fraction(1, 1000)
        for number, pixels in enumerate(scene(count, *size)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = start + 40 * number + (number**2 if is_uneven else 0)
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def remuxed(file, change, muxer="mp4"):
    """With the packets that `change` gives for a list of its own."""
    with av.open(io.BytesIO(file)) as source, av.open(out := io.BytesIO(), "w", muxer) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in change([one for one in source.demux(video=0) if one.size]):
            packet.stream = stream
            target.mux(packet)
    return out.getvalue()


def played(file):
    """The frames that decoding from the start gives, upright, and their times in seconds."""
    with av.open(io.BytesIO(file)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = list(container.decode(video=0))
    pixels = [
        np.rot90(one.to_ndarray(format="rgb24", threads=1), one.rotation // 90) for one in frames
    ]
    return np.stack(pixels), [frame.time for frame in frames]


SOUNDS = {
    "WAV": ("WAV", "PCM_16", 8000, 1),
    "24 bits": ("WAVEX", "PCM_24", 48_000, 3),
    "32 bits": ("WAV", "PCM_32", 22_050, 2),
    "floats": ("RF64", "FLOAT", 44_100, 2),
    "ADPCM": ("WAV", "IMA_ADPCM", 8000, 1),
    "FLAC": ("FLAC", "PCM_16", 44_100, 2),
    "Vorbis": ("OGG", "VORBIS", 44_100, 2),
    "Opus": ("OGG", "OPUS", 48_000, 1),
    "MP3": ("MP3", "MPEG_LAYER_III", 44_100, 2),
    "slow MP3": ("MP3", "MPEG_LAYER_III", 16_000, 1),
}


@cache
def sound(name="WAV", count=220_000):
    file_format, subtype, rate, channels = SOUNDS[name]
    tone = np.sin(np.arange(count)[:, None] ** 1.1 / np.arange(40, 40 + channels)) / 2
    samples = tone + np.random.default_rng(0).normal(0, 0.05, tone.shape)
    with soundfile.SoundFile(
        file := io.BytesIO(), "w", rate, channels, subtype, format=file_format
    ) as out:
        for start in range(0, count, 20_000):
            out.write(samples[start : start + 20_000])
    return file.getvalue()


def heard(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0]


@cache
def aac(muxer="ipod", count=220_000, has_noise_bands=False, delay=None, gap=()):
    """Stereo at 16 kHz. With `delay`, in seconds, it starts that long after a video beside it.

    The packets numbered in `gap` are lost.
    """
    samples = np.ascontiguousarray(heard(sound("floats", count)).T)
    if has_noise_bands:
        samples = np.random.default_rng(0).normal(0, 0.1, samples.shape).astype(np.float32)
    with av.open(file := io.BytesIO(), "w", muxer) as container:
        options = {"aac_pns": str(int(has_noise_bands))}
        bit_rate = 44_000 if has_noise_bands else 64_000  # FFmpeg uses them only at some rates.
        stream = container.add_stream("aac", 16_000, options, layout="stereo", bit_rate=bit_rate)
        if delay is not None:
            pictures = container.add_stream("mpeg4", 25, width=64, height=48)
            for pixels in scene(50):
                container.mux(pictures.encode(av.VideoFrame.from_ndarray(pixels)))
            container.mux(pictures.encode(None))
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate, frame.time_base = 16_000, Fraction(1, 16_000)
        frame.pts = int(16_000 * (delay or 0))
        packets = [*stream.encode(frame), *stream.encode(None)]
        container.mux([packet for number, packet in enumerate(packets) if number not in gap])
    return file.getvalue()


def soundtrack(file):
    with av.open(io.BytesIO(file)) as container:
        return np.concatenate(
            [frame.to_ndarray() for frame in container.decode(audio=0)], 1
        ).T.copy()

"""A column of every kind, whose values are made from a stamp that no other cell has.

A value holds its stamp where it has room, and otherwise depends on it throughout.
"""

import io
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import av
import ml_dtypes
import numpy as np
import soundfile
from PIL import Image

import chunkwell as cw
from media_files import heard, played, scene
from support import encoded, in_planes, turned

CLASSES = [f"class {number}" for number in range(251)]
SENSOR = (40, 30, 2)
DURATION = 400_000
"""About how many microseconds each recording lasts."""
_NOISE = np.random.default_rng(0).integers(0, 2**31, 1 << 17)


@dataclass(frozen=True)
class Cell:
    """What a read must give, and what was appended if that is something else."""

    value: Any
    file: bytes | None = None
    times: np.ndarray | None = None
    """For video and sound files, when each element starts, and then when the last one ends."""

    @property
    def given(self):
        return self.value if self.file is None else self.file


@dataclass(frozen=True)
class Column:
    kind: Any
    make: Callable | None = None
    """From a stamp and the (height, width) of the row's pictures to a value or a `Cell`."""
    weight: int = 1
    """About how many times as slow as a number a value is to write and to check."""
    tags: frozenset = field(default_factory=frozenset)

    def cell(self, stamp, frame):
        if self.kind.nullable and stamp * 2654435761 % 17 < 4:
            return Cell(None)
        made = self.make(stamp, frame)
        return made if isinstance(made, Cell) else Cell(made)

    def has(self, *tags):
        return not self.tags.isdisjoint(tags)

    @property
    def stacked_as(self):
        """The dtype and shape of a row in a batch's array, or None if a batch holds a list."""
        shape = getattr(self.kind, "shape", None)
        if isinstance(self.kind, cw.Label):
            shape = ()
        if self.kind.nullable or shape is None or None in shape:
            return None
        dtype = getattr(self.kind, "dtype", "int64" if shape == () else "uint8")
        return _dtype(dtype), tuple(shape)


def column(kind, make, weight=1, tags=""):
    """Tags: "array" for values with axes, "timed", "endless", "media", "segments", "sensor" for
    events that can be cropped, "file" for what is exported as files, and "picture" for what has
    its row's frame."""
    return Column(kind, make, weight, frozenset(tags.split()))


def _dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def numbers(stamp, shape, dtype, repeats=1):
    """Noise that starts with the stamp. The more `repeats`, the better it compresses."""
    count, dtype = int(np.prod(shape)), _dtype(dtype)
    flat = _NOISE[(stamp * 7919 + np.arange(count) // repeats) % len(_NOISE)] + stamp
    flat[:1] = stamp
    is_exact = dtype.kind in "iu" or dtype.itemsize > 2
    flat = flat % 2 if dtype.kind == "b" else flat if is_exact else flat % 251
    return flat.astype(dtype).reshape(shape)


def size_of(stamp, *sizes):
    """One of the sizes. Stamps that are close often get the same, so that chunks have runs."""
    return sizes[_NOISE.item(stamp // _NOISE.item(stamp >> 9).bit_count() ** 2 % 9973) % len(sizes)]


def tensor(rng, shape, dtypes, sizes=(), weight=1, tags="array", **options):
    dtype, repeats = rng.choice(dtypes.split()), rng.choice([1, 50])

    def make(stamp, _):
        own = size_of(stamp, *sizes) if sizes else shape
        return numbers(stamp, own, dtype, repeats)

    return column(cw.Tensor(dtype, shape, **options), make, weight, tags)


def scalar(rng):
    return tensor(rng, (), "int64 int32 float32 float64 uint8 int16 bfloat16 complex64", tags="")


def label(rng):
    return column(cw.Label(CLASSES), lambda stamp, _: stamp % len(CLASSES))


def vector(rng):
    return tensor(rng, rng.choice([(2,), (3,), (0,), (40,), (2, 2)]), "int32 float32 uint16 bool")


def block(rng):
    shape = rng.choice([(16, 16, 3), (32, 32, 3), (300, 40)])
    return tensor(rng, shape, "uint8 int16 bfloat16", weight=np.prod(shape) // 500)


def ragged(rng):
    lengths = rng.choice([(0, 1, 2, 5), (20, 21, 30), (0, 3, 40, 900)])
    inner = rng.choice([(), (2,)])
    return tensor(rng, (None, *inner), "int32 float64", [(n, *inner) for n in lengths], 2)


def any_rank(rng):
    return tensor(rng, None, "int64 float16", [(), (3,), (2, 0), (2, 3, 4), (70, 9)], 2)


def tiled(rng):
    tile = rng.choice([(4,), (3, 5), (2, 4, 3), (40, 60)])
    shapes = [tuple(max(side * n // 2, 0) for side in tile) for n in (0, 1, 2, 5, 5)]
    if rng.random() < 0.3:
        return tensor(rng, shapes[-1], "int16 float32", (), 40, tile=tile)
    return tensor(rng, None, "uint8 int64 bfloat16", shapes, 40, tile=tile)


def text(rng):
    lengths = rng.choice([(0, 1, 2), (0, 1, 30, 900), (30,)])
    return column(cw.Text(), lambda stamp, _: f"{stamp:07}é" * size_of(stamp, *lengths))


def blob(rng):
    lengths, repeats = rng.choice([(0, 4, 8), (200, 300), (0, 200, 20_000)]), rng.choice([1, 50])

    def make(stamp, _):
        return numbers(stamp, size_of(stamp, *lengths) // 4, "int32", repeats).tobytes()

    return column(cw.Bytes(), make, 2)


def document(rng):
    def make(stamp, _):
        odd = [float("inf"), 2**70] if stamp % 13 == 0 else []  # What orjson cannot keep.
        return {"stamp": stamp, f"key {stamp % 3}": [*odd, *[stamp] * size_of(stamp, 0, 2, 60)]}

    return column(cw.Json(), make, 2)


def pixels(stamp, frame, channels=3):
    """A smooth picture, so that two ways of resizing it nearly agree."""
    y, x = np.indices(frame)
    slopes = [y * 60 // frame[0], x * 60 // frame[1], (y + x) * 60 // sum(frame)]
    picture = (np.stack(slopes, -1) + stamp * np.array([37, 91, 53]) % 190).astype(np.uint8)
    return picture if channels == 3 else picture[..., stamp % 3].copy()


def image(rng):
    mode, form = rng.choice(["RGB", "L"]), rng.choice(["png", "raw", "tiles"])
    options = {"tile": (16, 24)} if form == "tiles" else {"format": form}

    def make(stamp, frame):
        return pixels(stamp, frame, len(mode))

    return column(cw.Image(mode, **options), make, 30, "array file picture")


def photo(rng):
    mode = rng.choice(["RGB", "L"])

    def make(stamp, frame):
        stored = pixels(stamp, frame, len(mode) if stamp % 5 else 1)
        stored = Image.fromarray(stored).convert("CMYK") if stamp % 7 == 0 else stored
        file = encoded(stored, "jpeg", quality=95, subsampling=stamp % 3)
        if stamp % 11 == 0:  # Stray bytes, of which libjpeg warns.
            file = file.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
        return Cell(np.array(Image.open(io.BytesIO(file)).convert(mode)), file)

    return column(cw.Image(mode), make, 20, "array file picture")


def turned_image(rng):
    def make(stamp, frame):
        upright = pixels(stamp, frame)
        return Cell(upright, turned(np.rot90(upright).copy(), 6))

    return column(cw.Image("RGB"), make, 20, "array picture")


def image_list(rng):
    def make(stamp, _):
        return [pixels(stamp + n, (3 + n, 4), 1 + n % 2 * 2) for n in range(stamp % 3)]

    return column(cw.ImageList(), make, 20, "file")


def frames(rng):
    def make(stamp, frame):
        return np.stack([pixels(stamp + n, frame) for n in range(size_of(stamp, 1, 2, 5))])

    kind = cw.Video("RGB", format=rng.choice(["png", "raw"]))
    return column(kind, make, 50, "array file picture")


def mask(rng):
    dtype = rng.choice(["bool", "bool", "uint8", "uint16", "int32", "int64"])
    is_stack = dtype == "bool" or rng.random() < 0.3

    def make(stamp, frame):
        shape = (size_of(stamp, 0, 1, 3, 5), *frame) if is_stack else frame
        runs = size_of(stamp + 999, 1, 37, 37, 700)
        return numbers(stamp, shape, dtype, runs) * numbers(stamp + 1, shape, "bool", 2 * runs - 1)

    kind = cw.Mask(dtype, **rng.choice([{}, {}, {"tile": (16, 24)}]))
    return column(kind, make, 30, "array picture")


def boxes(rng):
    def make(stamp, frame):
        return numbers(stamp, (stamp % 3, 4), "int64").astype(np.float32) % min(frame)

    return column(cw.Boxes("xywh"), make, 2, "array picture")


def keypoints(rng):
    def make(stamp, _):
        return numbers(stamp, (stamp % 3, 2, 3), "int16").astype(np.float32)

    return column(cw.Keypoints(2), make, 2, "array")


def labels(rng):
    def make(stamp, _):
        return numbers(stamp, stamp % 4, "int64") % len(CLASSES)

    return column(cw.Labels(CLASSES), make, 2, "array")


def times(stamp, count, start, is_sorted):
    drawn = numbers(stamp, count, "int64") % DURATION
    if count > 64 and not is_sorted:  # Nearly in order, as from a sensor with several clocks.
        return start + np.sort(drawn) + drawn % size_of(stamp + 999, 300, 30_000)
    return start + (np.sort(drawn) if is_sorted else drawn)


def events(rng):
    names, is_sorted = rng.choice(["txyp"] * 4 + ["txy", "txp", "tx"]), rng.random() < 0.7
    start = rng.choice([0, 0, 0, -DURATION // 2, 2**32 - DURATION // 2])
    sensor = rng.choice([SENSOR, SENSOR, (2**31, 2**30, 5)])
    counts = rng.choice([(0, 1, 40, 300), (0, 70, 3000, 3000), (40, 40, 20_000)])

    def make(stamp, _):
        made = np.zeros(size_of(stamp, *counts), [(n, "i8" if n == "t" else "i4") for n in names])
        made["t"] = times(stamp, len(made), start, is_sorted)
        for offset, name in enumerate(names[1:], 1):
            made[name] = numbers(stamp + offset, len(made), "int64") % sensor["xyp".index(name)]
        return made

    crops = " sensor" * (names == "txyp" and sensor == SENSOR)
    return column(cw.Events(sensor), make, 10 + max(counts) // 400, "array timed" + crops)


def endless_events(rng):
    """Times from all of int64, whose steps may overflow. They are too far apart for `windows`."""

    def make(stamp, _):
        made = np.zeros(size_of(stamp, 0, 32, 99), [("t", "i8"), ("x", "i4")])
        steps = numbers(stamp, len(made), "int64") << size_of(stamp + 999, 0, 24, 31)
        made["t"], made["x"] = 2**63 - 2**33 + steps.cumsum(), stamp % SENSOR[0]
        return made

    return column(cw.Events(SENSOR), make, 10, "array endless")


def records(rng):
    time, is_sorted = rng.choice(["i8", "i8", "f8"]), rng.random() < 0.7  # A float is no time.
    dtype = np.dtype(
        [(field := "t" if time == "i8" else "seconds", time), ("stamp", "i4"), ("pair", "f4", 2)]
    )

    def make(stamp, _):
        made = np.zeros(size_of(stamp, 0, 1, 5, 90), dtype)
        made[field], made["stamp"] = times(stamp, len(made), 0, is_sorted), stamp
        made["pair"] = numbers(stamp, (len(made), 2), "int16")
        return made

    return column(cw.Records(dtype), make, 4, "array" + " timed" * (time == "i8"))


def segments(rng):
    fields = [("start", "i8"), ("end", "i8"), ("owner", "i4"), ("word", "U8"), ("code", "S8")]
    dtype = np.dtype([*fields, ("corner", "f4", 2)])

    def make(stamp, _):
        starts = times(stamp, stamp % 3, -9000, False).tolist()
        rest = stamp, str(stamp), b"%d" % stamp
        return np.array([(t, t + t % 5 * 50_000, *rest, (stamp, t)) for t in starts], dtype)

    return column(cw.Records(dtype), make, 3, "array segments")


@cache
def _video(number):
    muxer, codec, options = random.Random(number).choice(
        [
            ("mp4", "libx264", {"x264-params": "keyint=4:bframes=2:b-adapt=0:scenecut=0"}),
            ("mpegts", "mpeg2video", {"g": "4"}),
        ]
    )
    with av.open(file := io.BytesIO(), "w", muxer) as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width, stream.codec_context.thread_count = 32, 48, 1
        for shift, texture in enumerate(scene(6 + number % 6, 32, 48, number)):
            picture = pixels(number + shift, (32, 48)) + texture // 64
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode(None))
    decoded, _ = played(file.getvalue())
    return Cell(decoded, file.getvalue(), 40_000 * np.arange(len(decoded) + 1))


def video_file(rng):
    return column(cw.VideoFile(), lambda stamp, _: _video(stamp % 251), 250, "array timed media")


def audio(rng):
    def make(stamp, _):
        samples = numbers(stamp, (size_of(stamp, 1, 900, 3300), 1 + stamp % 2), "int16")
        soundfile.write(file := io.BytesIO(), samples, 8000, format=["WAV", "FLAC"][stamp % 3 % 2])
        return Cell(heard(file.getvalue()), file.getvalue(), 125 * np.arange(len(samples) + 1))

    return column(cw.Audio(), make, 60, "array timed media file")


LIGHT_KINDS = [scalar, scalar, label, label, vector, block, ragged, any_rank, text, blob, document]
PICTURES = [image, photo, turned_image, frames, mask, mask, boxes, photo, tiled]
RECORDINGS = [events, endless_events, records, records, segments, video_file, audio]
KINDS = [*LIGHT_KINDS, *PICTURES, *RECORDINGS, tiled, image_list, keypoints, labels]
ID = column(cw.Tensor("int64", ()), lambda stamp, _: np.array(stamp))


def draw_columns(rng):
    """Some of one family, so that crops and windows have several columns to keep in step."""
    family = rng.choice([LIGHT_KINDS, LIGHT_KINDS, PICTURES, RECORDINGS, RECORDINGS, KINDS])
    makers = rng.sample(family, rng.randint(1, 3))
    makers += [] if family is LIGHT_KINDS else rng.sample(KINDS, rng.randint(0, 2))
    if family is RECORDINGS:
        makers += rng.choice([[events], [segments, events], [records]])
    drawn = {"id": ID}
    for number, maker in enumerate(makers):
        one, options = maker(rng), {"nullable": rng.random() < 0.25}
        if rng.random() < 0.6 and not isinstance(one.kind, cw.Events | cw.VideoFile | cw.Audio):
            options["compression"] = rng.choice([None, None, "lz4", "zstd", "blosc", "zlib"])
        kind = replace(one.kind, **options)
        if isinstance(kind, cw.Events) and rng.random() < 1 / 3:
            kind = in_planes(kind)
        drawn[f"{maker.__name__}_{number}"] = replace(one, kind=kind)
    return drawn

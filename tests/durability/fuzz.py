"""Fuzzes one of our parsers: `python fuzz.py TARGET -runs=N`. Checksums are made to fit.

A parser may give a value or raise its own error. Anything else, or over 2 GB, is a finding, and so
is a compiled kernel that disagrees with its reference, whose coverage guides the fuzzer.
SANITIZED_KERNELS names a build of the kernels to use in place of the installed one.
"""

import importlib.util
import io
import json
import math
import os
import struct
import sys
import tempfile
import zlib
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

import atheris
import numpy as np
import simplejpeg

if SANITIZED := os.environ.get("SANITIZED_KERNELS"):
    spec = importlib.util.spec_from_file_location("chunkwell_encoders.kernels._compiled", SANITIZED)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)

with atheris.instrument_imports(include=["chunkwell", "chunkwell_encoders"]):
    import chunkwell as cw
    from chunkwell.importers.formats import coco_masks, event_files
    from chunkwell.importers.formats.csv_dialect import CsvFile
    from chunkwell.importers.plan import Settings
    from chunkwell.importers.sources import File
    from chunkwell.schema import traits_of
    from chunkwell.versions.manifest import Manifest
    from chunkwell_encoders.base import Damaged
    from chunkwell_encoders.codecs import mask, media, video  # noqa: F401
    from chunkwell_encoders.codecs.events import EventsCodec
    from chunkwell_encoders.format.builder import build_chunk
    from chunkwell_encoders.format.chunk_index import ChunkIndex
    from chunkwell_encoders.format.cuts import CutTable, excerpt_for
    from chunkwell_encoders.format.deletions import Deletions
    from chunkwell_encoders.format.parts import Elements, TimeRange
    from chunkwell_encoders.format.samples import Samples
    from chunkwell_encoders.kernels import linking, reference
    from chunkwell_encoders.media.index import HEAD

import media_files
from both_kernels import (
    DAMAGED,
    agreed,
    augmented,
    compiled,
    cropped,
    exactly_sized,
    outcome,
    painted,
    read_every_way,
    sealed,
    unlinked,
    unpacked,
    unpacked_between,
)
from support import SCHEMA, encoded, events, make_row, noise, write

KINDS = {**SCHEMA, "events": cw.Events((34, 34, 2)), "classes": cw.Mask("uint16")}
KINDS["records"] = cw.Records([("t", "u4"), ("name", "S2"), ("xy", "f2", 2)])
ROW = {**make_row(5), "events": events(9), "classes": np.tri(30, dtype="u2")}
ROW["records"] = [(7, b"a", (1, 2))] * 3
ROW["masks"] = np.tri(99, dtype=bool)
CODECS = [traits_of(KINDS[name]).codec for name in KINDS]
MAX_INPUT_BYTES = 16_384
MASK_DTYPES = ["bool", "uint8", "uint16", "int32", "int64"]


def chunk(data):
    if len(data) < 40:
        return
    # The sanitizer sees the bounds of a call to Python, and not those of one into another library.
    with unlinked() if SANITIZED and len(data) % 2 else nullcontext():
        if agreed(read_every_way, *(file := sealed(data))) == DAMAGED:
            return
    footer = reference.Footer(*file[1:])
    if (shape := footer.find_shape(0)) and shape[0]:
        wanted = Elements(np.array([shape[0] - 1, 0]))
        size, listed = footer.find_sample(0)[1], footer.cuts(0)
        cuts = CutTable(listed, size, shape) if listed else None
        for part in wanted, TimeRange(data[0], 99 * data[1]):
            excerpt_for(part, cuts, size, shape)


def chunk_seeds():
    for name, kind in KINDS.items():
        data, shape = traits_of(kind).codec.encode(ROW[name])
        for samples, shapes in (
            ([data, b"", data * 9], [shape, None, shape]),
            ([data] * 2, [shape] * 2),
        ):
            built = build_chunk(
                Samples.of_parts(samples, shapes), CODECS[0], traits_of(kind).compressor
            )
            yield bytes(built.body) + built.footer
    data, shape = traits_of(KINDS["video"]).codec.encode(np.zeros((3, 4, 4), "u1"))
    sizes = [row % 3 for row in range(700)]  # Tables this long are read in place.
    for built in (
        build_chunk(Samples.of_parts([data], [shape]), traits_of(KINDS["video"]).codec, None),
        build_chunk(
            Samples.of_parts(list(map(bytes, sizes)), [(size,) for size in sizes]), CODECS[0], None
        ),
    ):
        yield bytes(built.body) + built.footer


def pieces(data):
    """Unpacks events, then packs and bins whatever came out."""
    if len(data) < 15:
        return
    found = agreed(unpacked, data, data[10] & 3, int.from_bytes(data[:2], "little") % 2000)
    times = struct.unpack_from("<qbb", data, 2)
    agreed(unpacked_between, data, data[10] & 3, 2000, times[0], times[1], 99 * times[2])
    if found == DAMAGED or data[10] & 3 != 3:
        return
    recording = np.frombuffer(found, events(0).dtype)
    fields = [recording[name] for name in "txyp"]
    agreed(lambda kernels: kernels.pack_events(*fields, (2**31, 70_000, 3)))

    def count(kernels):
        own = data[2], 2 ** (data[3] % 64), data[9] % 3 + 1, data[4] + 1
        frames, bins = np.ones(9998, np.uint16), struct.pack("10Q", data[9], *own, 9999, *own)
        scales = 2**32 // (data[6] % 4 + 1), 2**32 // (data[7] % 4 + 1), 2**32 * (data[8] & 1)
        return (
            kernels.count_events(*fields, (34, 34, 2), scales, bins, frames, 9999, data[5] & 1)
            or frames.tobytes()
        )

    agreed(count)
    changes = (
        (data[2] - 128, 0),
        [byte & 1 for byte in data[3:6]],
        data[6] / 64,
        data[7],
        data[8] << 24,
        b"",
    )
    agreed(augmented, recording, (2**31, 70_000, 3), *changes)


def pieces_seeds():
    for is_packed in True, False:
        for names in "tx", "txy", "txp", "txyp":
            for recording in events(70, duration=900), events(40, duration=2**62)[::-1]:
                yield EventsCodec((34, 34, 2), None, is_packed).encode(recording[list(names)])[0]


def runs(data):
    if len(data) < 3:
        return
    dtype = np.dtype(MASK_DTYPES[data[0] % len(MASK_DTYPES)])
    agreed(painted, data[3:], int.from_bytes(data[1:3], "little"), dtype)
    size, window = int.from_bytes(data[1:3], "little"), (data[-1] - 99, data[-2] + 1)
    depth, height = (4, 100) if size == 40_000 else (1, 1)
    axes = (height, *window), (max(size // (depth * height), 1), *window)
    agreed(
        cropped,
        data[3:],
        depth,
        np.arange(-1, depth),
        *axes,
        data[0] > 99,
        (depth + 1, 9, 31),
        dtype,
    )
    flat = np.frombuffer(data, dtype, len(data) // dtype.itemsize).copy()
    agreed(lambda kernels: kernels.find_runs(flat, data[1]))


def runs_seeds():
    for number, dtype in enumerate(MASK_DTYPES):
        data, _ = traits_of(cw.Mask(dtype)).codec.encode(np.tri(4, 10_000, 99, dtype))
        yield struct.pack("<BH", number, 40_000) + data


def sample(data):
    if len(data) < 6:
        return
    shape = tuple(data[2 : 2 + data[1] % 5])
    # A few runs can rightly make a mask of gigabytes, and the sanitizer counts untouched memory.
    if not (SANITIZED and math.prod(shape) > 1 << 22):
        CODECS[data[0] % len(CODECS)].decode(data[6:], shape)


def sample_seeds():
    for number, name in enumerate(KINDS):
        data, shape = CODECS[number].encode(ROW[name])
        yield bytes([number, len(shape), *(*shape, 0, 0, 0, 0)[:4]]) + data


def jpeg(data):
    """Decodes a region of a file, whose size is mostly the one that its header states."""
    if len(data) < 8:
        return
    shrink, channels, file = 1 << data[0] % 4, 1 + data[1] % 4, exactly_sized(data[7:])
    size = data[2], data[3]
    with suppress(ValueError, KeyError):
        size = simplejpeg.decode_jpeg_header(file, strict=False)[:2] if data[6] % 8 else size
    if math.prod(size) > 1 << 18:
        return
    wanted = file, (*size, channels), shrink, (data[2] - 9, data[3] - 9, data[4], data[5])
    found = compiled.jpeg_region(*wanted)
    assert found is None or len(found) == data[4] * data[5] * channels
    # The kernel stops at the region's end, so may not meet damage that the reference refuses.
    if found and min(size) >= 8 * shrink:
        assert reference.jpeg_region(*wanted) in (found, None)


def jpeg_seeds():
    assert linking.link_jpeg()
    pixels = noise(67, 75, 3) // 16
    files = [encoded(pixels, "jpeg", subsampling=number) for number in range(3)]
    files += [
        encoded(pixels, "jpeg", **{name: 1}) for name in ("progressive", "restart_marker_rows")
    ]
    for shrink in range(4):
        yield from (bytes([shrink, 2, 11, 12, 5, 6, 1]) + file for file in files)
        yield bytes([shrink, 0, 9, 9, 8, 9, 1]) + encoded(pixels[..., 0], "jpeg")


def png_lines(data):
    """Undoes the filters of a PNG's lines, then packs the result as pixels of 4 bytes."""
    if len(data) < 4:
        return
    step, width, lines = data[0] % 6, data[1], exactly_sized(data[3:])
    shape = len(lines) // (1 + width * step), width * step

    def exact(*sides):
        return np.frombuffer(exactly_sized(bytes(math.prod(sides))), np.uint8).reshape(sides)

    def unfiltered(kernels):
        if not kernels.unfilter_png(lines, step, pixels := exact(*shape)):
            return None
        if step == 4:
            kernels.pack_rgb(pixels, width, data[2] > 127, pixels := exact(shape[0], width, 3))
        return pixels.tobytes()

    agreed(unfiltered)


def png_lines_seeds():
    for step in range(1, 5):
        for width in 1, 5, 33:
            lines = noise(10, 1 + width * step)
            lines[:, 0] = (np.arange(10) + width) % 5
            yield bytes([step, width, 50 * width % 256]) + lines.tobytes()


def shuffle(data):
    if len(data) < 18:
        return
    length = int.from_bytes(data[:8], "little", signed=True) >> data[8] % 64
    # A side far above the length's root would make the walk back into the range endless.
    side = math.isqrt(max(length, 0)) + data[9] % 4 - 1
    words = np.frombuffer(data[10 : 10 + (len(data) - 10) // 8 * 8], np.int64)
    keys, positions = np.split(words, [data[9] // 4 % 8])
    positions = positions % max(length, 1) if data[9] < 224 else positions

    def permuted(kernels):
        given = (np.frombuffer(exactly_sized(one.tobytes()), np.int64) for one in (positions, keys))
        rows = np.frombuffer(exactly_sized(bytes(positions.nbytes)), np.int64)
        with suppress(ValueError):
            kernels.permute(next(given), length, side, next(given).view(np.uint64), rows)
            return rows.tolist()

    if (rows := agreed(permuted)) is not None:
        assert all(0 <= row < length for row in rows) and len({*rows}) == len({*positions})


def shuffle_seeds():
    for length in 1, 17, 10**6, 2**62:
        yield struct.pack("<qBB", length, 0, 6 * 4 + 2) + noise(15, dtype=np.uint64).tobytes()


@cache
def media_samples():
    """A codec, a sample and its shape, for each way in which an index reaches a file's parts."""
    videos = [media_files.video(name, 14) for name in ("B-frames", "transport stream")]
    sounds = [media_files.sound(name, 20_000) for name in ("WAV", "FLAC", "Vorbis")]
    pairs = [(cw.VideoFile(), one) for one in videos] + [(cw.Audio(), one) for one in sounds]
    return [(traits_of(kind).codec, *traits_of(kind).codec.encode(file)) for kind, file in pairs]


def media_index(data):
    """Puts an index in front of a real file, and reads parts of the file through it."""
    if len(data) < 11:
        return
    codec, true_sample, shape = media_samples()[data[0] % len(media_samples())]
    body, file = zlib.compress(data[11:], 0), true_sample[HEAD.unpack_from(true_sample)[0] :]
    forged = struct.pack("<I", HEAD.size + len(body)) + data[3:11] + body + file
    index = codec.index_type(forged, len(forged), shape)
    picks = np.unique([byte * shape[0] // 256 for byte in data[1:3]])
    for part in Elements(picks), TimeRange(999 * data[1], 999 * (data[1] + data[2])):
        spans, part_shape, playback = codec.excerpt(index, part, None)
        assert all(0 <= start <= end <= len(forged) for start, end in spans.tolist())
        assert len(index.times(playback.picks)) == part_shape[0]
        needed = b"".join(forged[start:end] for start, end in spans.tolist())
        assert codec.decode_part(needed, part_shape, playback).shape == part_shape


def media_index_seeds():
    for number, (_, data, _) in enumerate(media_samples()):
        body = zlib.decompress(data[HEAD.size : HEAD.unpack_from(data)[0]])
        head = bytes([number, 90, 120]) + data[4 : HEAD.size]
        yield head + body
        # Changing bytes seldom gives valid JSON of another type.
        odd = [None, True, -1, 0, 2**63, 0.5, "", "x", [], [1], {"a": 1}]
        text, _, rest = body.partition(b"\n")
        settings = json.loads(text)
        for other in [*odd, *({**settings, key: value} for key in settings for value in odd)]:
            yield head + json.dumps(other, separators=(",", ":")).encode() + b"\n" + rest


def manifest(data):
    try:
        fields = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return
    with suppress(cw.FormatVersionError):
        Manifest.from_fields(fields, "")


def example():
    kinds = {**KINDS, "label": cw.Label(list("abcdef"))}
    return write(tempfile.mkdtemp(dir="."), kinds, [ROW])._table.manifest


def page(data):
    with suppress(Damaged):
        Deletions.union([Deletions.decode(data)]).stored(np.arange(3))
    index = ChunkIndex.decode(data)
    assert all(".." not in entry.key and entry.key.count("/") == 1 for entry in index.entries)


def recording(data):
    if not data.startswith(b"#!AER-DAT4"):  # That one is faery's.
        for suffix in ".bin", ".dat", ".aedat":
            with suppress(cw.InputError):
                list(event_files.read_recording(io.BytesIO(data), suffix).packets(0))


def text(data):
    with suppress(cw.InputError):
        coco_masks.instance_masks([{"counts": data.decode("latin-1")}], (3, 4))
    file = File("a.csv", len(data), lambda _: io.BytesIO(data))
    with suppress(cw.InputError):
        list(CsvFile(file, Settings(None)).records())


PACKET = struct.pack("<HHIIIIII", 1, 0, 8, 4, 0, 1, 1, 1) + bytes(8)
TARGETS = {
    "chunk": (chunk, chunk_seeds),
    "pieces": (pieces, pieces_seeds),
    "runs": (runs, runs_seeds),
    "sample": (sample, sample_seeds),
    "jpeg": (jpeg, jpeg_seeds),
    "png": (png_lines, png_lines_seeds),
    "shuffle": (shuffle, shuffle_seeds),
    "media_index": (media_index, media_index_seeds),
    "manifest": (manifest, lambda: [example().encode()]),
    "page": (page, lambda: [example().columns["id"].table.encode(), Deletions.of([1, 5]).encode()]),
    "recording": (
        recording,
        lambda: [
            b"#!AER-DAT2.0\n# AEChip: Davis346\n" + bytes(16),
            b"#!AER-DAT3.1\r\n#!END-HEADER\r\n" + PACKET,
            b"% Width 9\n% Height 9\n\x0c\x08" + bytes(16),
        ],
    ),
    "text": (text, lambda: [b'title\na;b;c\n1,5;"x\ny";NA\n', b"0g3PP1"]),
}

if __name__ == "__main__":
    assert not SANITIZED or compiled.__file__ == SANITIZED
    parse, seeds = TARGETS[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(dir="."))
    for number, seed in enumerate(seeds()):
        assert len(seed) <= MAX_INPUT_BYTES, "the fuzzer would cut this seed short"
        (corpus / str(number)).write_bytes(seed)

    def test_one(data):
        outcome(parse, data)

    limits = ["-seed=1", "-timeout=20", "-rss_limit_mb=2048", f"-max_len={MAX_INPUT_BYTES}"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *sys.argv[2:]], test_one)
    atheris.Fuzz()

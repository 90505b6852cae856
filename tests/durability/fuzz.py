"""Fuzzes one of our parsers: `python fuzz.py TARGET -runs=N`. Checksums are made to fit.

A parser may give a value or raise its own error. Anything else, or over 2 GB, is a finding.
"""

import io
import json
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

from chunkwell.schema import traits_of

with atheris.instrument_imports(include=["chunkwell", "chunkwell_encoders"]):
    from chunkwell_encoders.format.chunk import Chunk

    import chunkwell as cw
    from chunkwell.importers.formats import coco, event_files
    from chunkwell.importers.formats.csv_dialect import Sheet
    from chunkwell.importers.plan import Settings
    from chunkwell.importers.sources import File
    from chunkwell.versions.manifest import Manifest
    from chunkwell_encoders.base import Damaged, checksum
    from chunkwell_encoders.codecs import (
        mask,  # noqa: F401
        video,  # noqa: F401
    )
    from chunkwell_encoders.format.builder import build_chunk
    from chunkwell_encoders.format.chunk_index import ChunkIndex
    from chunkwell_encoders.format.deletions import Deletions
    from chunkwell_encoders.format.footer import Footer
    from chunkwell_encoders.format.parts import Pieces

from support import SCHEMA, events, make_row, write

KINDS = {**SCHEMA, "events": cw.Events((34, 34, 2)), "classes": cw.Mask("uint16")}
ROW = {**make_row(5), "events": events(9), "classes": np.tri(30, dtype="u2")}
ROW["masks"] = np.tri(99, dtype=bool)
CODECS = [traits_of(KINDS[name]).codec for name in KINDS]


class Fitting:
    """Equal to any checksum."""

    def __getitem__(self, _):
        return self

    def __ne__(self, _):
        return False


def chunk(data):
    if len(data) < 40:
        return
    start = struct.unpack_from("<Q", data, len(data) - 32)[0] % len(data)
    digest = checksum(data[start:-8])
    footer = Footer(data[start:-8] + struct.pack("<Q", digest), digest)
    if footer.blocks.totals()[2] != start:  # The reader checks this against the chunk table.
        return
    opened = Chunk(footer, memoryview(data))
    opened.checksums = Fitting()
    opened.side_by_side()
    for row in {0, footer.positions.rows // 2, footer.positions.rows - 1}:
        footer.extent(0, row)
        shape = footer.shapes.lookup(row)
        opened.sample(row)
        if shape and shape[0]:
            Pieces(opened, row, shape[0]).with_elements(np.array([shape[0] - 1, 0]))


def chunk_seeds():
    for name, kind in KINDS.items():
        data, shape = traits_of(kind).codec.encode(ROW[name])
        built = build_chunk(
            [data, b"", data * 9], [shape, None, shape], CODECS[0], traits_of(kind).compressor
        )
        yield bytes(built.body) + built.footer
    data, shape = traits_of(KINDS["video"]).codec.encode(np.zeros((3, 4, 4), "u1"))
    built = build_chunk([data], [shape], traits_of(KINDS["video"]).codec, None)
    yield bytes(built.body) + built.footer


def sample(data):
    if len(data) >= 6:
        CODECS[data[0] % len(CODECS)].decode(data[6:], tuple(data[2 : 2 + data[1] % 5]))


def sample_seeds():
    for number, name in enumerate(KINDS):
        data, shape = CODECS[number].encode(ROW[name])
        yield bytes([number, len(shape), *(*shape, 0, 0, 0, 0)[:4]]) + data


def manifest(data):
    try:
        fields = dict(json.loads(data))
    except (ValueError, TypeError, RecursionError):
        return
    with suppress(cw.FormatVersionError):
        Manifest.from_fields(fields, "")


def example():
    return write(tempfile.mkdtemp(dir="."), KINDS, [ROW])._table.manifest


def page(data):
    with suppress(Damaged):
        Deletions.union([Deletions.decode(data)]).stored(np.arange(3))
    index = ChunkIndex.decode(data)
    assert all(".." not in entry.key and entry.key.count("/") == 1 for entry in index.entries)


def recording(data):
    if not data.startswith(b"#!AER-DAT4"):  # That one is faery's.
        for suffix in ".bin", ".dat", ".aedat":
            with suppress(cw.InputError):
                event_files.read_recording(data, suffix)


def text(data):
    with suppress(cw.InputError):
        coco._expand(data.decode("latin-1"))
    file = File("a.csv", len(data), lambda _: io.BytesIO(data))
    with suppress(cw.InputError):
        list(Sheet(file, Settings(None)).records())


PACKET = struct.pack("<HHIIIIII", 1, 0, 8, 4, 0, 1, 1, 1) + bytes(8)
TARGETS = {
    "chunk": (chunk, chunk_seeds),
    "sample": (sample, sample_seeds),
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
    parse, seeds = TARGETS[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(dir="."))
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)

    def test_one(data):
        with suppress(Damaged):
            parse(data)

    limits = ["-seed=1", "-timeout=20", "-rss_limit_mb=2048", "-max_len=8192"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *sys.argv[2:]], test_one)
    atheris.Fuzz()

"""What version_1.zip holds, and how it was made. Never make it again: it stands for users' data."""

import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import chunkwell as cw

ROWS, DELETED, UPDATED = 70, [3, 4, 41], 9
ATTRS = {"nan": float("nan"), "名前": [1, 2**70]}
EVENT = [("t", "i8"), ("x", "i4"), ("y", "i4"), ("p", "i4")]
SCHEMA = {
    "direct": cw.Tensor("uint16", (8, 8)),
    "scalar": cw.Tensor("complex64", ()),
    "blosc": cw.Tensor("float32", (None, 64), compression="blosc"),
    "any rank/zlib": cw.Tensor("int64", compression="zlib:9", nullable=True),
    "png": cw.Image(),
    "raw": cw.Image(format="raw"),
    "jpeg": cw.Image("L", (8, 16)),
    "instances": cw.Mask(),
    "classes": cw.Mask("uint16", (None, None)),
    "video": cw.Video("RGB"),
    "events": cw.Events((640, 480, 2)),
    "audio": cw.Events((700, 1, 1), compression=None),
    "json": cw.Json(),
    "текст": cw.Text(compression="zstd"),
    "bytes": cw.Bytes(nullable=True),
    "label": cw.Label(["cat", "dog", "added later"]),
}
STREAMS = {
    "full": {"shuffle": "full"},
    "window": {"shuffle": "window", "window_bytes": 20_000},
    "balanced": {"sampler": cw.samplers.Balanced("label")},
    "bucketed": {"sampler": cw.samplers.Bucketed("bytes", pool=2)},
    "draws": {"sampler": cw.samplers.WithReplacement()},
}


def ramp(n, shape, dtype, step=1):
    return (np.arange(np.prod(shape, dtype=int)) // step + n).astype(dtype).reshape(shape)


def row(n):
    """As it reads. Row 5 has the samples that are large enough to be cut."""
    large = n == 5
    events = np.zeros(40_000 if large else n % 7, EVENT)
    events["t"] = 2**40 + np.arange(len(events)) * (-300 if n % 2 == 0 else 3)
    events["x"], events["y"], events["p"] = 600 - n, n, np.arange(len(events)) % 2
    audio = np.array([(n, 699 - k) for k in range(n % 3)], EVENT[:2])
    return {
        "direct": ramp(n, (8, 8), "uint16"),
        "scalar": np.array(n + 0.5j, np.complex64),
        "blosc": ramp(n, (1100 if large else n % 4, 64), "float32", 500),
        "any rank/zlib": None if n % 4 == 0 else ramp(-n, (9,) * (n % 3), "int64", 40),
        "png": ramp(n, (3, 4, 3), "uint8") if n % 2 else ramp(300 * n, (2, 5), "uint16"),
        "raw": ramp(n, (2, 3), "float16"),
        "jpeg": np.repeat(np.array([[0, 255]], np.uint8), 8, 0).repeat(8, 1),
        "instances": ramp(n, (n % 3, 30, 40), "int64", 1 if n % 5 == 0 else 170) % 2 == 1,
        "classes": ramp(300 + n, (20, 20), "uint16", 1 if n % 9 == 0 else 130),
        "video": ramp(n, (1 + n % 2, 2, 2, 3), "uint8"),
        "events": events,
        "audio": audio,
        "json": {"n": n, "pad": "x" * (n * 9), "odd": [float("inf"), 10**30] if n % 6 else None},
        "текст": f"{n}é\udc80" * (n % 9),
        "bytes": None if n % 5 == 0 else bytes(range(n)) * (n % 4 * 3),
        "label": 2 if n >= 60 else n % 2,
    }


def given(n):
    """As it was appended: the JPEG is a file that is stored on its side."""
    exif = Image.Exif()
    exif[274] = 6
    sideways = Image.fromarray(np.rot90(row(n)["jpeg"]))
    sideways.save(file := io.BytesIO(), "jpeg", quality=100, optimize=True, exif=exif)
    return {**row(n), "jpeg": file.getvalue()}


def make(folder):
    schema = {**SCHEMA, "label": cw.Label(["cat", "dog"]), "dropped": cw.Text(nullable=True)}
    ds = cw.create(folder / "dataset", schema, attrs=ATTRS)
    with ds.writer() as writer:
        writer.extend(map(given, range(60)))
    ds.tag("first-60")
    with ds.writer() as writer:
        writer.add_labels("label", "added later")
        writer.extend(map(given, range(60, ROWS)))
        writer.update(UPDATED, {"json": "updated"})
        writer.delete(DELETED)
    ds.drop_column("dropped")
    ds.add_column("old name", cw.Tensor("int16", ()), lambda row: row["direct"][0, 0], "direct")
    ds.rename_column("old name", "n")
    ds.gc(grace=0)

    # A chunk for each row makes a table of two levels of pages.
    imported = cw.ingest(range(150), folder / "imported", lambda n: {"n": n}, chunk_size=1)
    cw.copy(imported, folder / "copy")
    shutil.rmtree(folder / "imported")

    saved = {}
    for name, options in STREAMS.items():
        stream = ds.stream(8, seed=3, columns=["n"], **options)
        batches = [(batch["n"].tolist(), stream.state_dict()) for batch in stream]
        saved[name] = {"state": batches[2][1], "rest": [rows for rows, _ in batches[3:]]}
    (folder / "streams.json").write_text(json.dumps(saved))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        shutil.make_archive(sys.argv[1], "zip", scratch)

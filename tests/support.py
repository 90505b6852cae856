"""Helpers that the tests share."""

import hashlib
import importlib.util
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import chunkwell as cw
from chunkwell.schema import column_from_json, column_to_json

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("CHUNKWELL_TEST_DATA", ROOT.parent / "shared/data"))
SOAK = bool(os.environ.get("CHUNKWELL_SOAK"))
needs_data = pytest.mark.skipif(not DATA.exists(), reason=f"the real files are not in {DATA}")


def expected_files(*prefixes, listing="expected.json"):
    """What established readers return for the real files, by path."""
    if not DATA.exists():
        return {}
    listed = json.loads((DATA / listing).read_bytes())
    return {name: facts for name, facts in listed.items() if name.startswith(prefixes)}


def assert_same(found, expected):
    """Equal in type, dtype, shape and bits, at every depth."""
    if hasattr(found, "numpy"):
        found = found.numpy()
    if isinstance(expected, np.ndarray):
        assert isinstance(found, np.ndarray)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes(), f"{found} != {expected}"
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list | tuple):
        assert isinstance(found, type(expected)) and len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert (type(found), repr(found)) == (type(expected), repr(expected))


SCHEMA = {
    "id": cw.Tensor("int64", ()),
    "fixed": cw.Tensor("uint16", (10, 8)),
    "ragged/rows": cw.Tensor("float32", (None, 2), compression="lz4"),
    "maybe": cw.Tensor("int32", (2,), nullable=True),
    "image": cw.Image("RGB"),
    "masks": cw.Mask(),
    "video": cw.Video(),
    "json": cw.Json(),
    "текст и 文字": cw.Text(),
    "bytes": cw.Bytes(compression="zstd"),
    "label": cw.Label([f"class {number}" for number in range(1000)]),
}


def make_row(number, size=None):
    """A row that has its number in every column, and whose sizes are uneven."""
    size = number * 7 % 11 if size is None else size
    low, high = number % 256, number // 256 % 256
    bits = np.array([number >> place & 1 for place in range(16)], bool)
    return {
        "id": np.array(number),
        "fixed": np.arange(number, number + 80).astype(np.uint16).reshape(10, 8),
        "ragged/rows": np.full((size, 2), number, np.float32),
        "maybe": None if number % 3 == 0 else np.array([number, size], np.int32),
        "image": np.full((1 + size % 4, 3, 3), (low, high, 9), np.uint8),
        "masks": np.tile(bits, (size % 3, 4, 1)),
        "video": np.full((1 + size % 3, 2, 2, 3), (low, high, 1), np.uint8),
        "json": {"id": number, f"key {number % 4}": [number] * size},
        "текст и 文字": f"{number}é" * size,
        "bytes": str(number).encode() * size,
        "label": number % 1000,
    }


def as_batch(rows, schema=SCHEMA):
    """What a batch of these rows must be, worked out without the product's help."""
    stacked = {"id": (np.int64, ()), "fixed": (np.uint16, (10, 8)), "label": (np.int64, ())}
    batch = {name: [row[name] for row in rows] for name in schema}
    for name in stacked.keys() & batch.keys():
        dtype, shape = stacked[name]
        batch[name] = np.array(batch[name], dtype).reshape(len(rows), *shape)
    return batch


def write(path, schema, rows, **options):
    """A new dataset of these rows, opened afresh."""
    with cw.create(path, schema, **options).writer() as writer:
        writer.extend(rows)
    return cw.open(path, storage_options=options.get("storage_options"))


def numbered(path, count, **options):
    """One column, `id`, that holds each row's number."""
    return write(path, {"id": cw.Tensor("int64", ())}, {"id": np.arange(count)}, **options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [number for batch in ids(batches) for number in batch]


def encoded(image, file_format="png", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def lay_out(root, files):
    """Writes bytes or text under these paths. None makes a folder."""
    for name, data in files.items():
        (root / name if data is None else (root / name).parent).mkdir(parents=True, exist_ok=True)
        if data is not None:
            (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def tar_of(members, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as tar:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def turned(pixels, turn, file_format="png"):
    """An image file of these stored pixels, with an EXIF orientation."""
    (exif := Image.Exif())[274] = turn
    return encoded(pixels, file_format, exif=exif)


def imported(source, path, *fn, **options):
    """The dataset, and all that the import said."""
    said = []
    return cw.ingest(source, path, *fn, report=said.append, **options), "\n".join(said)


def label_names(ds, column="label"):
    return [None if n is None else ds.schema[column].names[n] for n in ds[column]]


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype)


def chunk_files(ds, column):
    """A local column's chunk files in row order."""
    snapshot = ds._table
    entries = snapshot.trees.walk(snapshot.manifest.columns[column].table)
    return [Path(snapshot.location, entry.key) for _, entry in entries if not entry.height]


def events(count, sensor=(34, 34, 2), duration=300_000, seed=0):
    """Random events in time order, in the layout that an Events column gives."""
    rng = np.random.default_rng(seed)
    made = np.empty(count, [("t", "i8"), ("x", "i4"), ("y", "i4"), ("p", "i4")])
    made["t"] = np.sort(rng.integers(0, duration, count))
    for name, size in zip("xyp", sensor, strict=True):
        made[name] = rng.integers(0, size, count)
    return made


def event_digest(recording):
    table = np.stack([recording[name] for name in "txyp"], 1).astype("<i8")
    return hashlib.sha256(table).hexdigest()


def flip(path, position):
    with open(path, "r+b") as file:
        file.seek(position, os.SEEK_SET if position >= 0 else os.SEEK_END)
        byte = file.read(1)
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte[0] ^ 0x10]))


def until(test):
    deadline = time.monotonic() + 30
    while not test():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("chunkwell")]


def start_script(folder, code, *arguments, prefix=(), env=None, **options):
    """Runs code as a user's own file would run, with these helpers importable."""
    script = Path(folder) / f"script_{os.urandom(4).hex()}.py"
    script.write_text(textwrap.dedent(code))
    return subprocess.Popen(
        [*prefix, sys.executable, script, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests"), **(env or {})},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )


def finish(process, timeout=120):
    """A script's output. It must succeed in time."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, f"{output}\n{errors}"
    return output


def run_script(folder, code, *arguments, timeout=120, **options):
    return finish(start_script(folder, code, *arguments, **options), timeout)


def build_kernels(root, flags, output=None):
    """Compiles the kernels of the source under `root`, in place unless `output` is given."""
    spec = importlib.util.spec_from_file_location("hatch_build", ROOT / "hatch_build.py")
    spec.loader.exec_module(build := importlib.util.module_from_spec(spec))
    module = build.compile_kernels(root, output or root / "build", flags)
    return module if output else shutil.copy(module, root / "encoders" / build.KERNELS)


@contextmanager
def peak_below(limit):
    """The block may allocate at most this many bytes at once, through Python or NumPy."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= limit
    finally:
        tracemalloc.stop()


def files_under(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def in_planes(kind):
    """An `Events` kind as release 0.1 stored it, with byte planes and no packing."""
    return column_from_json({k: v for k, v in column_to_json(kind).items() if k != "packed"})

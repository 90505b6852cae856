"""Steps that write rows out as files, which other libraries then read."""

import base64
import io
import json

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import chunkwell as cw
from media_files import heard
from read_model.columns import CLASSES
from read_model.edits import without_files
from read_model.model import small_view, step
from support import assert_same

_PICTURES = cw.Image | cw.Video | cw.ImageList
_FILES = _PICTURES | cw.VideoFile | cw.Audio


def _pixels(file, like):
    if file.startswith(b"\x93NUMPY"):
        return np.load(io.BytesIO(file))
    return np.array(Image.open(io.BytesIO(file)).convert("RGB" if like.ndim == 3 else "L"))


def assert_file_holds(file, column, cell):
    """Checks what `raw` gives. The stored bytes of masks and events are the codecs' own."""
    kind, value = column.kind, cell.value
    if value is None or file == cell.file:
        assert (file is None) == (value is None)
    elif isinstance(kind, cw.Image):
        assert_same(_pixels(file, value), value)
    elif isinstance(kind, _PICTURES):
        assert_same([_pixels(*pair) for pair in zip(file, value, strict=True)], list(value))
    elif isinstance(kind, cw.Audio):
        assert_same(heard(file), value)
    elif isinstance(kind, cw.Json):
        assert json.loads(file) == value
    elif isinstance(kind, cw.Label):
        assert int.from_bytes(file, "little") == value
    elif isinstance(kind, cw.Text | cw.Bytes):
        assert file == (value.encode() if isinstance(value, str) else value)
    elif not isinstance(kind, cw.Mask | cw.Events):
        assert file == value.tobytes()


def _as_json(value):
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: _as_json(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        return np.stack([value.real, value.imag], -1).tolist()
    if isinstance(value, np.ndarray) and value.dtype.kind == "S":
        return [base64.b64encode(item).decode() for item in value.tolist()]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _check_exported(found, column, cell, bytes_of):
    kind, value = column.kind, cell.value
    if value is None:
        assert found is None
    elif isinstance(kind, _FILES | cw.Bytes):
        files = list(map(bytes_of, found)) if isinstance(found, list) else bytes_of(found)
        assert_file_holds(files, column, cell)
    elif isinstance(kind, cw.Label):
        assert found == CLASSES[value]
    elif isinstance(value, np.ndarray) and isinstance(found, str | bytes):
        widened = value.astype(np.float32) if value.dtype.name == "bfloat16" else value
        assert_same(np.load(io.BytesIO(bytes_of(found))), widened)
    elif isinstance(kind, cw.Json) and isinstance(found, str):
        assert json.loads(found) == value
    else:
        assert found == _as_json(value)


@step(3)
def export(history, subject):
    view = small_view(history.rng, subject, without_files(subject))
    view.ds.export(path := history.new_path(history.rng.choice(["", ".jsonl", ".parquet"])))
    if path.suffix == ".parquet":
        rows, bytes_of = pq.ParquetFile(path).read(use_threads=False).to_pylist(), bytes
    elif path.suffix == ".jsonl":
        rows, bytes_of = map(json.loads, path.read_text().splitlines()), base64.b64decode
    else:
        rows = map(json.loads, (path / "rows.jsonl").read_text().splitlines())
        bytes_of = lambda name: (path / name).read_bytes()  # noqa: E731
    for found, row in zip(rows, view.rows, strict=True):
        assert list(found) == list(view.columns)
        for name, column in view.columns.items():
            _check_exported(found[name], column, row.cells[name], bytes_of)

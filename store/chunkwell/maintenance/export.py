"""Writes a dataset out as plain files, JSON Lines, Parquet or COCO."""

import base64
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.maintenance.export_coco import write_coco
from chunkwell.read.batch import Forms
from chunkwell.read.scan import each_row
from chunkwell.read.views import View
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import import_extra
from chunkwell.util.progress import progress_bar
from chunkwell_encoders.codecs.casting import is_bfloat16
from chunkwell_encoders.media.containers import suffix_of

# Extensions by a file's first two bytes.
_SUFFIXES = {b"\xff\xd8": "jpg", b"\x89P": "png", b"II": "tif", b"MM": "tif", b"RI": "webp"}
_SUFFIXES |= {b"BM": "bmp", b"GI": "gif", b"\x93N": "npy"}
_FILE_EXPORTS = ("image", "frames", "file")
_ROW_GROUP_BYTES = 32 << 20

Rows = Iterator[dict[str, Any]]


def export(view: View, place: str, file_format: str | None, progress: bool | None) -> None:
    """Writes to a hidden folder and then renames, so the result appears whole or not at all."""
    if "://" in place:
        raise UsageError("export writes to a local path, not to a URL")
    path = Path(place).expanduser()
    writers: dict[str, Callable[[View, Rows, Path], None]]
    writers = {"files": _write_files, "jsonl": _write_jsonl, "parquet": _write_parquet}
    file_format = file_format or path.suffix.lower().lstrip(".") or "files"
    if file_format not in (*writers, "coco"):
        raise UsageError(f"the format is one of {', '.join(writers)}, coco; found {file_format!r}")
    if path.exists():
        raise UsageError(f"{path} exists; export to a new path")
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    staging.mkdir()
    try:
        if file_format == "coco":
            with_photos = path.suffix.lower() != ".json"
            write_coco(view, staging / "output", with_photos, _image_suffix, progress)
        else:
            writers[file_format](view, _rows(view, progress), staging / "output")
        (staging / "output").rename(path)
    finally:
        shutil.rmtree(staging)


def _rows(view: View, progress: bool | None) -> Rows:
    """Yields rows with images, video and sound as their stored files, and labels as names."""
    forms: Forms = dict.fromkeys(_file_columns(view), "raw")
    classes = {
        name: names for name, kind in view.schema.items() if (names := traits_of(kind).class_names)
    }
    with progress_bar(progress, "export", view.table.length, "row") as bar:
        for row in each_row(view, forms):
            for name, class_names in classes.items():
                if row[name] is not None:
                    row[name] = class_names[row[name]]
            yield row
            bar.update()


def _file_columns(view: View) -> set[str]:
    return {n for n, kind in view.schema.items() if traits_of(kind).export in _FILE_EXPORTS}


def _image_suffix(file: bytes) -> str:
    return _SUFFIXES.get(file[:2], "ppm")


def _suffix(export: str, file: bytes) -> str:
    if export == "file":
        return suffix_of(file) or "bin"
    return _image_suffix(file) if export in _FILE_EXPORTS else "bin"


def _npy(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, array.astype(np.float32) if is_bfloat16(array.dtype) else array)
    return file.getvalue()


def _json_default(value: Any) -> Any:
    """Converts a value that `json.dumps` cannot write by itself."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, complex):
        return [value.real, value.imag]
    return {n: value[n] for n in value.dtype.names} if value.dtype.names else value.tolist()


def _write_jsonl(view: View, rows: Rows, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, default=_json_default) + "\n" for row in rows)


def _write_files(view: View, rows: Rows, root: Path) -> None:
    """Writes arrays and bytes as files in a folder per column, and lists the rows in rows.jsonl."""
    # A column's name can be any text, so it is sanitised and shortened for use as a folder name.
    folders = {
        name: f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:60]}"
        for number, name in enumerate(view.schema)
    }

    def save(stem: str, value: Any, export: str) -> Any:
        """Writes a value to a file if it needs one. Returns the path, or else the value itself."""
        if export == "frames" and isinstance(value, list):
            return [save(f"{stem}/{at:06d}", frame, export) for at, frame in enumerate(value)]
        if isinstance(value, np.ndarray) and value.ndim:
            name, value = f"{stem}.npy", _npy(value)
        elif isinstance(value, bytes):
            name = f"{stem}.{_suffix(export, value)}"
        else:
            return value
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(value)
        return name

    exports = {name: traits_of(kind).export for name, kind in view.schema.items()}
    root.mkdir()
    listed = (
        {
            name: save(f"{folders[name]}/{number:08d}", value, exports[name])
            for name, value in row.items()
        }
        for number, row in enumerate(rows)
    )
    _write_jsonl(view, listed, root / "rows.jsonl")


def _write_parquet(view: View, rows: Rows, path: Path) -> None:
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    layouts = {name: _parquet_layout(arrow, kind) for name, kind in view.schema.items()}
    schema = arrow.schema([(name, arrow_type) for name, (arrow_type, _) in layouts.items()])
    convert = {name: function for name, (_, function) in layouts.items()}
    with parquet.ParquetWriter(path, schema) as writer:
        group, size = [], 0
        for row in rows:
            group.append({n: None if v is None else convert[n](v) for n, v in row.items()})
            for value in group[-1].values():
                parts = value if isinstance(value, list) else [value]
                size += sum(map(_size_in_memory, parts)) + 64  # An allowance for its dict entry.
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(arrow.Table.from_pylist(group, schema))
                group, size = [], 0
        writer.write_table(arrow.Table.from_pylist(group, schema))


def _size_in_memory(value: Any) -> int:
    """Estimates a value's size, allowing 128 bytes for an array's own object."""
    return value.nbytes + 128 if isinstance(value, np.ndarray) else sys.getsizeof(value)


def _parquet_layout(arrow: Any, kind: Column) -> tuple[Any, Callable[[Any], Any]]:
    """Returns a column's Arrow type, and a function that converts its values.

    Numbers and vectors use Parquet's own types. Other arrays become .npy files, as in Petastorm.
    """
    traits, shape = traits_of(kind), getattr(kind, "shape", None)
    native = traits.dtype and not traits.dtype.startswith(("float16", "complex"))
    if native and shape is not None and len(shape) < 2:
        dtype = np.dtype(np.float32 if traits.dtype == "bfloat16" else traits.dtype)
        item = arrow.from_numpy_dtype(dtype)
        if not shape:
            return item, np.ndarray.tolist
        return arrow.list_(item), lambda vector: vector.astype(dtype)
    layouts: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "array": (arrow.large_binary(), _npy),
        "image": (arrow.large_binary(), bytes),
        "file": (arrow.large_binary(), bytes),
        "frames": (arrow.list_(arrow.large_binary()), list),
        "json": (arrow.string(), json.dumps),
        "text": (arrow.string(), str),
        "bytes": (arrow.large_binary(), bytes),
    }
    return layouts[traits.export]

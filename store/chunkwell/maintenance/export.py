"""Writes a dataset out as plain files, JSON Lines, Parquet or COCO."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.interchange.to_files import FILE_EXPORTS, as_json, json_lines, npy_file
from chunkwell.maintenance.export_coco import write_coco
from chunkwell.read.batch import Forms
from chunkwell.read.scan import each_row, small_plans
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell.util.arguments import import_extra
from chunkwell.util.progress import progress_bar
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.media.containers import suffix_of

# Extensions by a file's first two bytes.
_SUFFIXES = {b"\xff\xd8": "jpg", b"\x89P": "png", b"II": "tif", b"MM": "tif", b"RI": "webp"}
_SUFFIXES |= {b"BM": "bmp", b"GI": "gif", b"\x93N": "npy"}
_ROW_GROUP_BYTES = 16 << 20
_JSON_BYTES, _JSON_ROWS = 2 << 20, 1 << 13


def export(view: View, place: str, file_format: str | None, progress: bool | None) -> None:
    """Writes to a hidden folder and then renames, so the result appears whole or not at all."""
    if "://" in place:
        raise UsageError("export writes to a local path, not to a URL")
    path = Path(place).expanduser()
    writers: dict[str, Callable[[View, Path, Any], None]]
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
            with progress_bar(progress, "export", view.table.length, "row") as bar:
                writers[file_format](view, staging / "output", bar)
        (staging / "output").rename(path)
    finally:
        shutil.rmtree(staging)


def _image_suffix(file: bytes) -> str:
    return _SUFFIXES.get(file[:2], "ppm")


def _suffix(export: str, file: bytes) -> str:
    if export == "file":
        return suffix_of(file) or "bin"
    return _image_suffix(file) if export in FILE_EXPORTS else "bin"


def _write_jsonl(view: View, path: Path, bar: Any) -> None:
    with path.open("wb") as file:
        for rows, plan in small_plans(view, _JSON_BYTES, _JSON_ROWS):
            file.write(json_lines(plan, view.schema))
            bar.update(len(rows))


def _write_files(view: View, root: Path, bar: Any) -> None:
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
            name, value = f"{stem}.npy", npy_file(value)
        elif isinstance(value, bytes):
            name = f"{stem}.{_suffix(export, value)}"
        else:
            return value
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(value)
        return name

    traits = {name: traits_of(kind) for name, kind in view.schema.items()}
    forms: Forms = {name: "raw" for name in traits if traits[name].export in FILE_EXPORTS}
    root.mkdir()
    with (root / "rows.jsonl").open("w", encoding="ascii") as listing:
        for number, row in enumerate(each_row(view, forms)):
            for name, value in row.items():
                if (names := traits[name].class_names) and value is not None:
                    value = names[value]
                row[name] = save(f"{folders[name]}/{number:08d}", value, traits[name].export)
            listing.write(as_json(row) + "\n")
            bar.update()


def _write_parquet(view: View, path: Path, bar: Any) -> None:
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    with delaying_forks:
        from chunkwell.interchange.arrow_scan import Scan, chosen_columns
        from chunkwell.interchange.to_arrow import file_column

    scan = Scan(view.table, chosen_columns(view, None), view.names, file_column)
    with parquet.ParquetWriter(path, scan.schema) as writer:
        group, size = [], 0
        for batch in scan.batches():
            group.append(batch)
            bar.update(len(batch))
            if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(arrow.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(arrow.Table.from_batches(group))

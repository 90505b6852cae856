"""What a Parquet column stands for, beyond numbers and text: times, files and JSON."""

import base64
import io
import re
from typing import Any

import numpy as np
import pyarrow as arrow
import pyarrow.compute as pc
from pyarrow import types

from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.media import media_by_content
from chunkwell.importers.report import note
from chunkwell.interchange.from_arrow import arrow_run, is_list, plain_array
from chunkwell.interchange.runs import BYTES, Run
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.media.containers import MEDIA_STARTS

_IMAGE_SIGNATURES = (b"\x89PNG\r\n", b"\xff\xd8\xff")
_MAY_BE_FILE = re.compile(rb"\x89PNG|\x93NUMPY|PK|\xff|" + MEDIA_STARTS, re.DOTALL)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TIME = re.compile(r"(.*?)(\.\d+)?(Z|[-+]\d{4})?")
_FIRST_DAY, _LAST_DAY = -719_161, 2_932_895
"""The dates that lie within Python's years 1 to 9999 in every time zone, in days since 1970."""


def _unwrapped(array: Any) -> Any:
    """Does as `plain_array`, and replaces an extension array (except UUIDs) by its storage."""
    is_uuid = getattr((array := plain_array(array)).type, "extension_name", "") == "arrow.uuid"
    return array.storage if hasattr(array, "storage") and not is_uuid else array


def column_values(
    name: str, array: Any, holds_images: bool, kind: Column | None
) -> Run | list[Any]:
    """Returns a column's values. Numbers and regular lists of them become NumPy values.

    With `holds_images`, bytes are taken for image files even if they are not PNG or JPEG. `kind`
    is the column's, if that is settled.
    """
    run = arrow_run(array) or arrow_run(array := _unwrapped(array))
    if run and (run.kind != BYTES or not (holds_images or _has_files(run))):
        return run
    inner = array.type
    if types.is_temporal(inner):
        if types.is_duration(inner):
            note(f"{name!r} holds durations, as text that counts {inner.unit}", "")
        texts = _times_as_text(array)
        return arrow_run(texts) or texts.to_pylist()
    while is_list(inner):
        inner = inner.value_type
    if types.is_decimal(inner) and kind and traits_of(kind).dtype:
        return list(array.to_pylist())
    if types.is_integer(inner) or types.is_floating(inner) or types.is_boolean(inner):
        dtype = np.dtype(str(inner).replace("halffloat", "f2").replace("float", "f4"))
        return [_array_if_regular(value, dtype) for value in array.to_pylist()]
    return [_decoded(name, value, holds_images) for value in _python_values(array)]


def _has_files(run: Run) -> bool:
    """Whether any of some bytes values is a file that `_decoded` recognises."""
    likely = filter(_MAY_BE_FILE.match, run.samples.split())
    return any(type(_decoded("", one, False)) is not bytes for one in likely)


def _array_if_regular(value: Any, dtype: np.dtype[Any]) -> Any:
    """Converts nested lists to an array, unless they are ragged or contain None."""
    cells = np.array(value, object)
    regular = not any(cell is None or isinstance(cell, list) for cell in cells.flat)
    return np.array(value, dtype) if regular else value


def _split_into_lists(lists: Any, items: Any) -> list[Any]:
    """Splits flattened `items` by the lengths of the Arrow array `lists`. A null list is None."""
    found, start = [], 0
    for length in lists.value_lengths().to_pylist():
        found.append(None if length is None else items[start : start + length])
        start += length or 0
    return found


def _python_values(array: Any) -> list[Any]:
    """Converts an array to JSON's types, except that bytes stay bytes. A map is a list of pairs."""
    kind = (array := _unwrapped(array)).type
    if types.is_map(kind):
        pairs = array.cast(arrow.list_(arrow.struct([kind.key_field, kind.item_field])))
        return [
            items and [list(pair.values()) for pair in items] for items in _python_values(pairs)
        ]
    if is_list(kind):
        return _split_into_lists(array, _python_values(array.flatten()))
    if types.is_struct(kind):
        names = [field.name for field in kind]
        if len({*names}) < len(names):
            raise ValueError(f"a struct has a name twice among {names}")
        rows = zip(array.is_valid().to_pylist(), *map(_python_values, array.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if types.is_temporal(kind) and not types.is_interval(kind):
        texts = _times_as_text(array).to_pylist()
        return [text if types.is_duration(kind) else text and _iso(text) for text in texts]
    if types.is_decimal(kind) or hasattr(kind, "extension_name"):
        return [None if value is None else str(value) for value in array.to_pylist()]
    return list(array.to_pylist())


def _times_as_text(array: Any) -> Any:
    """Formats dates, times and durations, as an Arrow array."""
    kind = array.type
    counts = array.view(f"int{kind.bit_width}")
    if types.is_duration(kind):
        return counts.cast(arrow.string())
    unit: Any = getattr(kind, "unit", "D" if kind.bit_width == 32 else "ms")
    day = 86_400 * _PER_SECOND[unit] if unit != "D" else 1
    first, last = (0, 0) if types.is_time(kind) else (_FIRST_DAY, _LAST_DAY)
    # Arrow formats values outside this range wrongly or not at all, so NumPy formats them, in UTC.
    days = counts.fill_null(0).to_numpy().astype(np.int64) // day
    is_far = (days < first) | (days > last)
    near = pc.if_else(is_far, None, array).cast(arrow.string())
    if not is_far.any():
        return near
    texts = near.to_pylist()
    for place, count in zip(np.flatnonzero(is_far), counts.filter(is_far).to_pylist(), strict=True):
        shown: Any = "D" if types.is_date(kind) else unit
        text: str = np.datetime_as_string(np.datetime64(count, unit), shown)
        text = re.sub(r"^-(\d{3}-)", r"-0\1", text)  # Pads a negative year to four digits.
        # DuckDB and PostgreSQL store infinity as the largest integer.
        if abs(count) == 2 ** (kind.bit_width - 1) - 1:
            texts[place] = "infinity" if count > 0 else "-infinity"
        elif types.is_time(kind):
            texts[place] = f"{count * 24 // day}{text[text.index(':') :]}"
        else:
            texts[place] = text.replace("T", " ") + "Z" * bool(getattr(kind, "tz", None))
    return arrow.array(texts, arrow.string())


def _iso(text: str) -> str:
    """Rewrites Arrow's text as `isoformat` would: a T, 0, 6 or 9 decimals, and a zone as +HH:MM."""
    clock, fraction, zone = _TIME.fullmatch(text.replace(" ", "T")).groups("")  # type: ignore[union-attr]
    digits = fraction[1:].rstrip("0")
    fraction = digits and "." + digits.ljust(6 if len(digits) <= 6 else 9, "0")
    if zone:
        zone = "+00:00" if zone == "Z" else f"{zone[:3]}:{zone[3:]}"
    return clock + fraction + zone


def _file_bytes(value: Any) -> Any:
    """Takes the bytes from Hugging Face's {"bytes", "path"} struct. Other values are unchanged."""
    is_file = isinstance(value, dict) and value.keys() == {"bytes", "path"} and value["bytes"]
    return value["bytes"] if is_file else value


def _decoded(name: str, value: Any, holds_images: bool) -> Any:
    """Recognises bytes as an image, a NumPy file, video or sound. Other values become JSON."""
    if isinstance(value, list) and value:
        files = list(map(_file_bytes, value))
        if all(
            isinstance(f, bytes) and (holds_images or f.startswith(_IMAGE_SIGNATURES))
            for f in files
        ):
            return list(map(ImageFile, files))
    if not isinstance(file := _file_bytes(value), bytes):
        return _as_json(name, value)
    if file.startswith(b"\x93NUMPY"):
        return load_npy(file)
    # This is an .npz file of one array, as Petastorm writes. A zip's first name is at byte 30.
    if file.startswith(b"PK\x03\x04") and file[30:37] == b"arr.npy":
        return np.load(io.BytesIO(file), allow_pickle=False)["arr"]
    if holds_images or file.startswith(_IMAGE_SIGNATURES):
        return ImageFile(file)
    media = media_by_content(file)
    return media(file) if media else bytes(file)


def _as_json(name: str, value: Any) -> Any:
    if isinstance(value, bytes):
        note(f"bytes inside {name!r} become base64 text, since JSON has no bytes", "")
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key: _as_json(name, item) for key, item in value.items()}
    return [_as_json(name, item) for item in value] if isinstance(value, list) else value

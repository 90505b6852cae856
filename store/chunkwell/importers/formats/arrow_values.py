"""Arrow arrays as the values of rows. Never through pandas, whose nullable integers turn float."""

import base64
import io
import re
from typing import Any

import numpy as np

from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.media import media_by_content
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra

_IMAGE_STARTS = (b"\x89PNG\r\n", b"\xff\xd8\xff")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TIME = re.compile(r"(.*?)(\.\d+)?(Z|[-+]\d{4})?")
_FIRST_DAY, _LAST_DAY = -719_161, 2_932_895
"""Within Python's years 1 to 9999 in any time zone, in days since 1970."""


def _arrow() -> Any:
    return import_extra("pyarrow", "parquet")


def _is_list(kind: Any) -> bool:
    types = _arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _plain(array: Any) -> Any:
    """Without a dictionary, and as what an extension type is stored as."""
    if _arrow().types.is_dictionary(array.type):
        return _plain(array.dictionary_decode())
    is_uuid = getattr(array.type, "extension_name", "") == "arrow.uuid"
    return array.storage if hasattr(array, "storage") and not is_uuid else array


def column_values(name: str, array: Any, holds_images: bool) -> list[Any]:
    """`holds_images`: its files are known to be images, whatever their format."""
    types, shape = _arrow().types, getattr(array.type, "shape", None)
    is_tensor = getattr(array.type, "extension_name", "") == "arrow.fixed_shape_tensor"
    if is_tensor and not array.null_count and shape:
        return list(array.to_numpy_ndarray())
    array = _plain(array)
    if types.is_temporal(inner := array.type):
        if types.is_duration(inner):
            note(f"{name!r} holds durations, as text that counts {inner.unit}", "")
        return _times(array, False)
    while _is_list(inner):
        inner = inner.value_type
    if types.is_integer(inner) or types.is_floating(inner) or types.is_boolean(inner):
        if inner == array.type and not array.null_count:
            return list(array.to_numpy(zero_copy_only=False))
        dtype = np.dtype(str(inner).replace("halffloat", "f2").replace("float", "f4"))
        if inner == getattr(array.type, "value_type", None) and not array.flatten().null_count:
            return _grouped(array, array.flatten().to_numpy(zero_copy_only=False))
        return [_numbers(value, dtype) for value in array.to_pylist()]
    return [_decoded(name, value, holds_images) for value in _values(array)]


def _numbers(value: Any, dtype: np.dtype[Any]) -> Any:
    cells = np.array(value, object)
    regular = not any(cell is None or isinstance(cell, list) for cell in cells.flat)
    return np.array(value, dtype) if regular else value


def _grouped(lists: Any, items: Any) -> list[Any]:
    """The items of each of some lists."""
    found, start = [], 0
    for length in lists.value_lengths().to_pylist():
        found.append(None if length is None else items[start : (start := start + length)])
    return found


def _values(array: Any) -> list[Any]:
    """In JSON's types, but for bytes. A map is a list of pairs."""
    arrow, array = _arrow(), _plain(array)
    types, kind = arrow.types, array.type
    if types.is_map(kind):
        pairs = array.cast(arrow.list_(arrow.struct([kind.key_field, kind.item_field])))
        return [items and [list(pair.values()) for pair in items] for items in _values(pairs)]
    if _is_list(kind):
        return _grouped(array, _values(array.flatten()))
    if types.is_struct(kind):
        if len({*(names := [field.name for field in kind])}) < len(names):
            raise ValueError(f"a struct has a name twice among {names}")
        rows = zip(array.is_valid().to_pylist(), *map(_values, array.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if types.is_temporal(kind) and not types.is_interval(kind):
        return _times(array, True)
    if types.is_decimal(kind) or hasattr(kind, "extension_name"):
        return [None if value is None else str(value) for value in array.to_pylist()]
    return list(array.to_pylist())


def _times(array: Any, is_nested: bool) -> list[Any]:
    """As text. Inside JSON it is in Python's ISO form, with a T and no idle digits."""
    arrow, kind = _arrow(), array.type
    types, counts = arrow.types, array.view(f"int{kind.bit_width}").to_pylist()
    if types.is_duration(kind):
        return [None if count is None else str(count) for count in counts]
    unit: Any = getattr(kind, "unit", "D" if kind.bit_width == 32 else "ms")
    day = 86_400 * _PER_SECOND[unit] if unit != "D" else 1
    first, last = (0, 0) if types.is_time(kind) else (_FIRST_DAY, _LAST_DAY)
    # Arrow spells far dates wrongly or not at all. Those are given in UTC.
    is_far = [count is not None and not first <= count // day <= last for count in counts]
    near = arrow.array([None if far else n for n, far in zip(counts, is_far, strict=True)], kind)
    texts = near.cast(arrow.string()).to_pylist()
    for place in np.flatnonzero(is_far):
        shown: Any = "D" if types.is_date(kind) else unit
        text: str = np.datetime_as_string(np.datetime64(counts[place], unit), shown)
        text = re.sub(r"^-(\d{3}-)", r"-0\1", text)
        if abs(counts[place]) == 2 ** (kind.bit_width - 1) - 1:  # DuckDB's and PostgreSQL's.
            texts[place] = "infinity" if counts[place] > 0 else "-infinity"
        elif types.is_time(kind):
            texts[place] = f"{counts[place] * 24 // day}{text[text.index(':') :]}"
        else:
            texts[place] = text.replace("T", " ") + "Z" * bool(getattr(kind, "tz", None))
    return [text and _iso(text) for text in texts] if is_nested else list(texts)


def _iso(text: str) -> str:
    clock, fraction, zone = _TIME.fullmatch(text.replace(" ", "T")).groups("")  # type: ignore[union-attr]
    digits = fraction[1:].rstrip("0")
    fraction = digits and "." + digits.ljust(6 if len(digits) <= 6 else 9, "0")
    return clock + fraction + ("+00:00" if zone == "Z" else zone and f"{zone[:3]}:{zone[3:]}")


def _file_of(value: Any) -> Any:
    """Hugging Face keeps a file as its bytes and its name."""
    is_file = isinstance(value, dict) and value.keys() == {"bytes", "path"} and value["bytes"]
    return value["bytes"] if is_file else value


def _decoded(name: str, value: Any, holds_images: bool) -> Any:
    if isinstance(value, list) and value:
        files = list(map(_file_of, value))
        if all(
            isinstance(f, bytes) and (holds_images or f.startswith(_IMAGE_STARTS)) for f in files
        ):
            return list(map(ImageFile, files))
    if not isinstance(file := _file_of(value), bytes):
        return _as_json(name, value)
    if file.startswith(b"\x93NUMPY"):
        return load_npy(file)
    if file.startswith(b"PK\x03\x04") and file[30:37] == b"arr.npy":
        return np.load(io.BytesIO(file), allow_pickle=False)["arr"]
    if holds_images or file.startswith(_IMAGE_STARTS):
        return ImageFile(file)
    return (media_by_content(file) or bytes)(file)


def _as_json(name: str, value: Any) -> Any:
    if isinstance(value, bytes):
        note(f"bytes inside {name!r} become base64 text, since JSON has no bytes", "")
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key: _as_json(name, item) for key, item in value.items()}
    return [_as_json(name, item) for item in value] if isinstance(value, list) else value

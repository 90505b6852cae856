"""Describes values in text: one line for a table's cell, and details for a row that is open."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from chunkwell.display.annotations import class_names_of, classes_of, one_line
from chunkwell.display.layouts import role_of
from chunkwell.display.pictures import real_values, sound_text
from chunkwell.display.rows import Row
from chunkwell.errors import UsageError
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import size_text
from chunkwell_encoders.base import Array, Shape

_SHORT_TEXT_BYTES, _LISTED_ELEMENTS, _MEASURED_ELEMENTS = 1 << 20, 1000, 1 << 25
_CHARACTERS, _HEX_BYTES, _RECORDS, _LINE_WIDTH = 100_000, 256, 200, 46
_BOX_FIELDS = {"xywh": "xywh", "xyxy": ("x0", "y0", "x1", "y1"), "cxcywh": ("cx", "cy", "w", "h")}
_CHILDREN, _INLINE_CHILDREN, _TREE_CHARACTERS = 200, 20, 10_000


def is_read_for_short_text(kind: Column) -> bool:
    """Whether `short_text` may read the column's values. Other columns need only their shapes."""
    return role_of(kind) in (None, "array")


def short_text(row: Row, name: str, most: int) -> str | None:
    """Describes a value in a line, cutting its content to `most` characters. None gives None."""
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(kind)
    if shape is None:
        return None
    if role == "image":
        return f"{shape[1]:,} × {shape[0]:,}"
    if role == "video":
        return f"{shape[0]:,} frames of {shape[2]:,} × {shape[1]:,}"
    if role == "events":
        return f"{shape[0]:,} events"
    if role == "sound":
        return sound_text(row.column(name), row.number, shape[0])
    if role == "gallery":
        return f"{size_text(row.plan(name).sizes()[0, 0])} of pictures"
    if role == "mask" or (traits.classes is None and traits.dtype and math.prod(shape) > 40):
        return f"{getattr(kind, 'dtype', '')} {shape}"
    if row.size(name) > _SHORT_TEXT_BYTES:
        return f"{shape[0]:,} items" if shape else size_text(row.plan(name).sizes()[0, 0])
    value = row.value(name)
    if traits.export == "json":
        text = json.dumps(value, ensure_ascii=False)
    elif traits.class_names is not None:
        text = traits.class_names[value]
    elif (names := class_names_of(kind, value)) is not None:
        text = ", ".join(one if n == 1 else f"{one} x{n}" for one, n in Counter(names).items())
    elif traits.dtype:
        text = _array_text(value) if value.size else f"{value.dtype} {shape}"
    elif traits.fields is not None:
        text = f"{len(value):,} records"
    else:
        text = f"{len(value):,} bytes" if isinstance(value, bytes) else value
    is_whole = len(text) <= 4 * most
    text = one_line(text[: 4 * most])
    return text if is_whole and len(text) <= most else text[: most - 3] + "..."


def _array_text(values: Array) -> str:
    """Formats an array, with each number as the shortest text that round-trips."""
    return np.array2string(
        values, _LINE_WIDTH, separator=", ", formatter={"all": str}, threshold=_LISTED_ELEMENTS
    )


def facts_of(row: Row, name: str) -> dict[str, Any]:
    """Returns what the page shows of one value, as JSON.

    `facts` holds (name, text) pairs. There may also be a `text`, `code`, `table` or `tree`.
    """
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(kind)
    if shape is None:
        return {"is_none": True}
    if role in ("image", "video", "events", "sound", "gallery"):
        shapes = [("shape", str(shape))] if len(shape) > 1 else []
        return {"facts": [("size", short_text(row, name, 100)), *shapes]}
    if role == "mask":
        return {"facts": [("shape", str(shape)), *_mask_values(row, name, shape)]}
    if traits.spatial == "boxes":
        return _boxes_facts(row, name)
    if traits.dtype and traits.classes is None:
        return _tensor_facts(row, name, shape)
    if traits.fields is not None:
        return _records_facts(row, name, shape[0])
    value = row.value(name)
    if traits.export == "json":
        return {"tree": json_tree(value)}
    if traits.class_names is not None:
        return {"text": traits.class_names[value], "facts": [("index", str(value))]}
    if (names := class_names_of(kind, value)) is not None:
        return _clipped(", ".join(names), [("count", f"{len(names):,}")])
    if isinstance(value, bytes):
        shown = _truncation_facts(len(value), _HEX_BYTES)
        return {
            "code": value[:_HEX_BYTES].hex(" "),
            "facts": [("bytes", f"{len(value):,}"), *shown],
        }
    return _clipped(value, [])


def _truncation_facts(count: int, limit: int) -> list[tuple[str, str]]:
    return [("shown", f"the first {limit}")] if count > limit else []


def _clipped(text: str, facts: list[tuple[str, str]]) -> dict[str, Any]:
    if len(text) > _CHARACTERS:
        facts = [*facts, ("shown", f"the first {_CHARACTERS:,} of {len(text):,} characters")]
    return {"text": text[:_CHARACTERS], "facts": facts}


def _mask_values(row: Row, name: str, shape: Shape) -> list[tuple[str, str]]:
    if getattr(row.schema[name], "dtype", None) == "bool" or math.prod(shape) > _MEASURED_ELEMENTS:
        return []
    found = np.unique(row.value(name)).tolist()
    more = f" and {len(found) - 50:,} more" if len(found) > 50 else ""
    return [("values", ", ".join(map(str, found[:50])) + more)]


def _region_to_measure(shape: Shape) -> list[slice]:
    """Returns a central region of at most `_MEASURED_ELEMENTS` elements.

    With three or more axes the first is shortened first, since a sample can be read in part along
    it.
    """
    lengths = list(shape)
    while math.prod(lengths) > _MEASURED_ELEMENTS:
        axis = 0 if lengths[0] > 1 and len(shape) > 2 else lengths.index(max(lengths))
        lengths[axis] = -(-lengths[axis] // 2)
    starts = [(side - length) // 2 for side, length in zip(shape, lengths, strict=True)]
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]


def _tensor_facts(row: Row, name: str, shape: Shape) -> dict[str, Any]:
    if not shape:
        return {"text": _array_text(row.value(name))}
    facts = [("shape", str(shape))]
    if not math.prod(shape):
        return {"facts": facts}
    values = row.sliced(name, middle := _region_to_measure(shape))
    numbers = values if values.dtype.kind in "biuf" else real_values(values)
    finite = numbers[np.isfinite(numbers)] if numbers.dtype.kind == "f" else numbers
    result: dict[str, Any] = {"facts": facts}
    if finite.size:
        low, high = finite.min(), finite.max()
        with np.errstate(over="ignore"):
            mean = finite.mean(dtype=float)
        label = "magnitudes" if values.dtype.kind == "c" else "range"
        facts += [(label, f"{low!s} to {high!s}"), ("mean", f"{mean:.6g}")]
        result["levels"] = float(low), float(high)
    if finite.size < values.size:
        facts.append(("NaN or infinite", f"{values.size - finite.size:,}"))
    if values.shape != shape:
        facts.append(("measured on", f"[{', '.join(f'{at.start}:{at.stop}' for at in middle)}]"))
    elif len(shape) < 4 or values.size <= _LISTED_ELEMENTS:
        result["code"] = _array_text(values)
    return result


def _boxes_facts(row: Row, name: str) -> dict[str, Any]:
    boxes, schema = row.value(name), row.schema
    labels = {other: row.value(other) for other, kind in schema.items() if traits_of(kind).classes}
    classes = classes_of(name, len(boxes), schema, labels)
    head = ["#", *["class"] * bool(classes), *_BOX_FIELDS[traits_of(schema[name]).box_format]]
    cells = [
        [str(place), *([classes.names[place][:80]] if classes else []), *map(str, box)]
        for place, box in enumerate(boxes[:_RECORDS])
    ]
    shown = _truncation_facts(len(boxes), _RECORDS)
    facts = [("shape", str(boxes.shape)), *shown]
    return {"facts": facts, "table": [head, *cells] if cells else None, "lists_objects": True}


def _records_facts(row: Row, name: str, count: int) -> dict[str, Any]:
    records = row.column(name)[row.number, :_RECORDS]
    cells = [
        [_array_text(np.asarray(one[field])) for field in records.dtype.names] for one in records
    ]
    shown = _truncation_facts(count, _RECORDS)
    return {"facts": [("records", f"{count:,}"), *shown], "table": [records.dtype.names, *cells]}


def json_tree(value: Any, path: Sequence[int] = (), start: int = 0, depth: int = 2) -> Any:
    """Returns one node of a JSON value, with some of its children, for the page's tree.

    `path` has the index of each child on the way to the node, and `start` is the first of its
    children to include. `depth` counts the levels of children left to include. Numbers are sent as
    text, so that JavaScript cannot round them.
    """
    for place in path:
        if not isinstance(value, dict | list) or not 0 <= place < len(value):
            raise UsageError("the JSON value has no such part")
        value = (
            next(islice(value.values(), place, None)) if isinstance(value, dict) else value[place]
        )
    if isinstance(value, str):
        more = max(len(value) - _TREE_CHARACTERS, 0)
        text = json.dumps(value[:_TREE_CHARACTERS], ensure_ascii=False)
        return {"type": "string", "text": text + f" and {more:,} more characters" * bool(more)}
    if not isinstance(value, dict | list):
        is_word = value is None or isinstance(value, bool)
        return {"type": "word" if is_word else "number", "text": json.dumps(value)}
    items: Any = value.items() if isinstance(value, dict) else enumerate(value)
    count = _CHILDREN if depth == 2 or (depth == 1 and len(value) <= _INLINE_CHILDREN) else 0
    return {
        "type": "object" if isinstance(value, dict) else "array",
        "count": len(value),
        "children": [
            (str(key)[:_TREE_CHARACTERS], json_tree(item, depth=depth - 1))
            for key, item in islice(items, start, start + count)
        ],
    }

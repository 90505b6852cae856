"""Values in words: a line for a table's cell, and the facts of one that is opened."""

import json
import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from chunkwell.display.annotations import class_names_of, classes_of
from chunkwell.display.layouts import role_of
from chunkwell.display.pictures import real_values, text_of
from chunkwell.display.rows import Row
from chunkwell.errors import UsageError
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import size_text
from chunkwell_encoders.base import Array, Shape

_BRIEF_BYTES, _LISTED_ELEMENTS, _MEASURED_ELEMENTS = 1 << 20, 1000, 1 << 25
_CHARACTERS, _HEX_BYTES, _RECORDS, _LINE_WIDTH = 100_000, 256, 200, 46
_BOX_FIELDS = {"xywh": "xywh", "xyxy": ("x0", "y0", "x1", "y1"), "cxcywh": ("cx", "cy", "w", "h")}
_CHILDREN, _INLINE_CHILDREN, _TREE_CHARACTERS = 200, 20, 10_000


def is_read_for_brief(name: str, kind: Column) -> bool:
    """The others are described by their shapes."""
    return role_of(name, kind) in (None, "array")


def brief(row: Row, name: str, most: int) -> str | None:
    """A line of up to `most` characters, or None for None."""
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(name, kind)
    if shape is None:
        return None
    if role == "image":
        return f"{shape[1]:,} × {shape[0]:,}"
    if role == "video":
        return f"{shape[0]:,} frames of {shape[2]:,} × {shape[1]:,}"
    if role == "events":
        return f"{shape[0]:,} events"
    if role == "sound":
        rate = row.column(name).rate(row.number) or 1
        return f"{shape[0] / rate:,.2f} s at {rate:,} Hz"
    if role == "gallery":
        return f"{size_text(row.plan(name).sizes()[0, 0])} of pictures"
    if role == "mask" or (traits.classes is None and traits.dtype and math.prod(shape) > 40):
        return f"{getattr(kind, 'dtype', '')} {shape}"
    if row.size(name) > _BRIEF_BYTES:
        return f"{shape[0]:,} items" if shape else size_text(row.plan(name).sizes()[0, 0])
    value = row.value(name)
    if traits.export == "json":
        value = json.dumps(value, ensure_ascii=False)
    elif traits.dtype and traits.classes is None and value.size:
        value = _listed(value)
    return text_of(kind, value, most)


def _listed(values: Array) -> str:
    """Each number as the shortest text that gives it back."""
    return np.array2string(
        values, _LINE_WIDTH, separator=", ", formatter={"all": str}, threshold=_LISTED_ELEMENTS
    )


def facts_of(row: Row, name: str) -> dict[str, Any]:
    """`facts` are pairs of a name and a text. There may also be a `text`, `table` or `tree`."""
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(name, kind)
    if shape is None:
        return {"is_none": True}
    if role in ("image", "video", "events", "sound", "gallery"):
        shapes = [("shape", str(shape))] if len(shape) > 1 else []
        return {"facts": [("size", brief(row, name, 100)), *shapes]}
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
        shown = [("shown", f"the first {_HEX_BYTES}")] * (len(value) > _HEX_BYTES)
        return {
            "code": value[:_HEX_BYTES].hex(" "),
            "facts": [("bytes", f"{len(value):,}"), *shown],
        }
    return _clipped(value, [])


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


def _middle(shape: Shape) -> list[slice]:
    """As much about the middle as is measured. The first axis gives way first: it reads in part."""
    lengths = list(shape)
    while math.prod(lengths) > _MEASURED_ELEMENTS:
        axis = 0 if lengths[0] > 1 and len(shape) > 2 else lengths.index(max(lengths))
        lengths[axis] = -(-lengths[axis] // 2)
    starts = [(side - length) // 2 for side, length in zip(shape, lengths, strict=True)]
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]


def _tensor_facts(row: Row, name: str, shape: Shape) -> dict[str, Any]:
    if not shape:
        return {"text": _listed(row.value(name))}
    facts = [("shape", str(shape))]
    if not math.prod(shape):
        return {"facts": facts}
    values = row.sliced(name, middle := _middle(shape))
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
        result["code"] = _listed(values)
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
    shown = [("shown", f"the first {_RECORDS}")] * (len(boxes) > _RECORDS)
    facts = [("shape", str(boxes.shape)), *shown]
    return {"facts": facts, "table": [head, *cells] if cells else None, "lists_objects": True}


def _records_facts(row: Row, name: str, count: int) -> dict[str, Any]:
    records = row.column(name)[row.number, :_RECORDS]
    cells = [[_listed(np.asarray(one[field])) for field in records.dtype.names] for one in records]
    shown = [("shown", f"the first {_RECORDS}")] * (count > _RECORDS)
    return {"facts": [("records", f"{count:,}"), *shown], "table": [records.dtype.names, *cells]}


def json_tree(value: Any, path: Sequence[int] = (), start: int = 0, depth: int = 2) -> Any:
    """A node with some of its children. Numbers go as text, which no parser can round.

    `path` is the place of each child on the way to the node, and `start` its first child wanted.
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

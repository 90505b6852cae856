"""Describes values in text: one line for a table's cell, and details for a row that is open."""

import json
import math
from collections import Counter
from typing import Any

import numpy as np

from chunkwell.display.annotations import class_names_of
from chunkwell.display.layouts import role_of
from chunkwell.display.listings import MEASURED_ELEMENTS, array_text, json_tree, listing_of
from chunkwell.display.pictures import real_values, sound_text
from chunkwell.display.rows import Row
from chunkwell.display.text import one_line, shortened
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import size_text
from chunkwell_encoders.base import Shape

_SHORT_TEXT_BYTES = 1 << 20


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
        text = array_text(value) if value.size else f"{value.dtype} {shape}"
    elif traits.fields is not None:
        text = f"{len(value):,} records"
    else:
        text = f"{len(value):,} bytes" if isinstance(value, bytes) else value
    return shortened(one_line(shortened(text, 4 * most)), most)


def facts_of(row: Row, name: str) -> dict[str, Any]:
    """Returns what the page shows of one value, as JSON.

    `facts` holds (name, text) pairs. There may also be a `text`, the first page of a `listing`, or
    the top of a `tree`.
    """
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(kind)
    if shape is None:
        return {"is_none": True}
    if role in ("image", "video", "events", "sound", "gallery"):
        shapes = [("shape", str(shape))] if len(shape) > 1 else []
        return {"facts": [("size", short_text(row, name, 100)), *shapes]}
    if traits.export == "json":
        return {"tree": json_tree(row.value(name))}
    if traits.class_names is not None:
        index = row.value(name)
        return {"text": traits.class_names[index], "facts": [("index", str(index))]}
    found: dict[str, Any] = {"facts": []}
    if role == "mask" or traits.spatial == "boxes":
        found["facts"].append(("shape", str(shape)))
    elif traits.classes is not None or traits.fields is not None:
        found["facts"].append(("records" if traits.fields else "count", f"{shape[0]:,}"))
    elif traits.dtype:
        found = _tensor_facts(row, name, shape)
    if listing := listing_of(row, name):
        found["listing"] = listing
        if listing["noun"] == "byte":
            found["facts"].append(("bytes", f"{listing['count']:,}"))
    return found


def _region_to_measure(shape: Shape) -> list[slice]:
    """Returns a central region of at most `MEASURED_ELEMENTS` elements.

    With three or more axes the first is shortened first, since a sample can be read in part along
    it.
    """
    lengths = list(shape)
    while math.prod(lengths) > MEASURED_ELEMENTS:
        axis = 0 if lengths[0] > 1 and len(shape) > 2 else lengths.index(max(lengths))
        lengths[axis] = -(-lengths[axis] // 2)
    starts = [(side - length) // 2 for side, length in zip(shape, lengths, strict=True)]
    return [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]


def _tensor_facts(row: Row, name: str, shape: Shape) -> dict[str, Any]:
    if not shape:
        return {"text": array_text(row.value(name))}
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
    return result

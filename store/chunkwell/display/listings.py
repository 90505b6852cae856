"""Lists all of a value for a row that is open, a page at a time.

A page has its `content`, the item at which it will `stop`, and the `count` of all the items.
"""

import json
import math
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from chunkwell.display.annotations import class_names_of, classes_of, label_columns
from chunkwell.display.layouts import role_of
from chunkwell.display.rows import Row
from chunkwell.errors import UsageError
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Shape

MEASURED_ELEMENTS = 1 << 25
"""The most elements that are read to find a tensor's range or a mask's values."""
# The items on a first page.
_ELEMENTS, _CHARACTERS, _BYTES, _RECORDS, _CHILDREN = 1000, 10_000, 256, 200, 200
_MOST_GROWTH, _RECORDS_BYTES, _INLINE_CHILDREN, _LINE_WIDTH = 32, 16 << 10, 20, 46
_BOX_FIELDS = {"xywh": "xywh", "xyxy": ("x0", "y0", "x1", "y1"), "cxcywh": ("cx", "cy", "w", "h")}


def _stop(start: int, first_page: int, count: int) -> int:
    """Each page doubles what is shown, up to a limit, so that a long value takes few pages."""
    if start > count:
        raise UsageError("the value has no such part")
    return min(start + min(max(start, first_page), _MOST_GROWTH * first_page), count)


def array_text(values: Array) -> str:
    """Formats all of an array, with each number as the shortest text that round-trips."""
    return np.array2string(
        values, _LINE_WIDTH, separator=", ", formatter={"all": str}, threshold=sys.maxsize
    )


def listing_of(row: Row, name: str, start: int = 0) -> dict[str, Any] | None:
    """Returns the page that begins at item `start`, or None if there is nothing to list.

    Its `form` is "text", "code" or "table". A table has a `head`, and lines of cells.
    """
    kind, shape = row.schema[name], row.shape(name)
    traits, role = traits_of(kind), role_of(kind)
    if shape is None or 0 in shape or role not in (None, "array", "mask"):
        return None
    if role == "mask":
        return _mask_values(row, name, shape, start)
    if traits.spatial == "boxes":
        return _boxes(row, name, start)
    if traits.fields is not None:
        return _records(row, name, shape[0], start)
    if traits.dtype and traits.classes is None:
        return _elements(row, name, shape, start) if shape else None
    value = row.value(name)
    if isinstance(value, bytes):
        stop = _stop(start, _BYTES, len(value))
        return _page("code", value[start:stop].hex(" ") + " ", stop, len(value), "byte")
    if (names := class_names_of(kind, value)) is not None:
        return _words(names, start, "label")
    if traits.export != "text":
        return None
    stop = _stop(start, _CHARACTERS, len(value))
    return _page("text", value[start:stop], stop, len(value), "character")


def _page(form: str, content: Any, stop: int, count: int, noun: str) -> dict[str, Any]:
    return {"form": form, "content": content, "stop": stop, "count": count, "noun": noun}


def _words(words: Sequence[Any], start: int, noun: str) -> dict[str, Any]:
    stop = _stop(start, _RECORDS, len(words))
    text = ", " * bool(start) + ", ".join(map(str, words[start:stop]))
    return _page("text", text, stop, len(words), noun)


def _mask_values(row: Row, name: str, shape: Shape, start: int) -> dict[str, Any] | None:
    if getattr(row.schema[name], "dtype", None) == "bool" or math.prod(shape) > MEASURED_ELEMENTS:
        return None
    page = _words(np.unique(row.value(name)).tolist(), start, "value")
    return page if start else page | {"content": f"values: {page['content']}"}


def _elements(row: Row, name: str, shape: Shape, start: int) -> dict[str, Any]:
    """A page is a run along the first axis whose items fit one, under the index that gives it."""
    count = math.prod(shape)
    axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= _ELEMENTS)
    inner = math.prod(shape[axis + 1 :])
    length = max((_stop(start, _ELEMENTS, count) - start) // inner, 1)
    *outer, first = map(int, np.unravel_index(min(start, count - 1) // inner, shape[: axis + 1]))
    last = min(first + length, shape[axis])
    index = [*(slice(at, at + 1) for at in outer), slice(first, last)]
    values = row.sliced(name, [*index, *(slice(0, side) for side in shape[axis + 1 :])])
    text = array_text(values.reshape(values.shape[axis:]))
    if values.size < count:
        text = f"at [{', '.join([*map(str, outer), f'{first}:{last}'])}]\n{text}\n"
    return _page("code", text, start + values.size, count, "number")


def _boxes(row: Row, name: str, start: int) -> dict[str, Any]:
    boxes, schema = row.value(name), row.schema
    classes = classes_of(name, len(boxes), schema, row.readable_values(label_columns(name, schema)))
    stop = _stop(start, _RECORDS, len(boxes))
    lines = [
        [str(place), *([classes.names[place]] if classes else []), *map(str, boxes[place])]
        for place in range(start, stop)
    ]
    head = ["#", *["class"] * bool(classes), *_BOX_FIELDS[traits_of(schema[name]).box_format]]
    return _page("table", lines, stop, len(boxes), "line") | {"head": head, "has_objects": True}


def _records(row: Row, name: str, count: int, start: int) -> dict[str, Any]:
    first_page = min(_RECORDS, max(_RECORDS_BYTES * count // row.size(name), 1))
    records = row.column(name)[row.number, start : (stop := _stop(start, first_page, count))]
    head = records.dtype.names
    lines = [[array_text(np.asarray(one[field])) for field in head] for one in records]
    return _page("table", lines, stop, count, "record") | {"head": head}


def json_tree(value: Any, path: Sequence[int] = (), start: int = 0, depth: int = 2) -> Any:
    """Returns one node of a JSON value, as a page of its children or of its text.

    `path` has the index of each child on the way to the node. `depth` counts the levels of children
    left to include. Numbers are sent as text, so that JavaScript cannot round them.
    """
    for place in path:
        if not isinstance(value, dict | list) or not 0 <= place < len(value):
            raise UsageError("the JSON value has no such part")
        value = (
            next(islice(value.values(), place, None)) if isinstance(value, dict) else value[place]
        )
    if isinstance(value, str):
        stop = _stop(start, _CHARACTERS, len(value))
        text = json.dumps(value[start:stop], ensure_ascii=False)
        text = text[bool(start) : len(text) - (stop < len(value))]  # Only the ends have quotes.
        return _page("string", text, stop, len(value), "character")
    if not isinstance(value, dict | list):
        is_word = value is None or isinstance(value, bool)
        return {"form": "word" if is_word else "number", "content": json.dumps(value)}
    is_listed = depth == 2 or (depth == 1 and len(value) <= _INLINE_CHILDREN)
    stop = _stop(start, _CHILDREN * is_listed, len(value))
    items: Any = value.items() if isinstance(value, dict) else enumerate(value)
    children = [
        (str(key), json_tree(item, depth=depth - 1)) for key, item in islice(items, start, stop)
    ]
    form, noun = ("object", "key") if isinstance(value, dict) else ("array", "item")
    return _page(form, children, stop, len(value), noun)

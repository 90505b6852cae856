"""Checks on JSON values."""

import math
import re
from typing import Any

from chunkwell_encoders.limits import MAX_JSON_DEPTH, MAX_ROWS, MAX_TREE_HEIGHT


def is_plain_json(value: Any, /) -> bool:
    """Whether orjson can write a value exactly: JSON types or tuples, finite, not too deep."""
    waiting = [(value, 0)]
    while waiting:
        value, depth = waiting.pop()
        if type(value) in (dict, list, tuple):
            is_dict = type(value) is dict
            if depth == MAX_JSON_DEPTH or (is_dict and any(type(key) is not str for key in value)):
                return False
            waiting += [(item, depth + 1) for item in (value.values() if is_dict else value)]
        elif type(value) is float:
            if not math.isfinite(value):
                return False
        elif value is not None and type(value) not in (str, int, bool):
            return False
    return True


def are_entries(items: Any, /) -> bool:
    """Whether `items` is a list of valid chunk table entries."""
    return type(items) is list and all(map(_is_entry, items))


def _is_entry(entry: Any) -> bool:
    types = [str, int, int, int, int, int, str]
    if type(entry) is not list or list(map(type, entry)) not in (types, [*types, int]):
        return False
    name, height, rows, chunks, size, footer, digest, tile_bytes = (*entry, 0)[:8]
    # Requiring a hex id also prevents path traversal out of the dataset's folder.
    return bool(
        re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{name} {digest}")
        and 0 <= height <= MAX_TREE_HEIGHT
        and 0 < chunks <= rows <= MAX_ROWS
        and 0 <= footer < size <= MAX_ROWS
        and 0 <= tile_bytes <= MAX_ROWS
    )

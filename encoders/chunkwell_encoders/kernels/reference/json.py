"""Tells whether orjson writes a value exactly."""

import math
from typing import Any

from chunkwell_encoders.limits import MAX_JSON_DEPTH


def is_plain_json(value: Any, /) -> bool:
    """Whether it is made of JSON's own types and tuples, with finite floats, and not too deep."""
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

"""Describes a value in a line of text."""

from collections import Counter
from typing import Any

import numpy as np

from chunkwell.display.annotations import (
    class_names_of,
    one_line,
)
from chunkwell.display.pictures import MediaPreview
from chunkwell.schema import Column, traits_of


def text_of(kind: Column, value: Any, most: int) -> str:
    """Describes a value in one line of at most `most` characters."""
    if isinstance(value, MediaPreview):
        text = value.caption
    elif (class_names := traits_of(kind).class_names) and value is not None:
        text = class_names[value]
    elif (names := class_names_of(kind, value)) is not None:
        text = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items())
    elif isinstance(value, np.ndarray) and value.dtype.names:
        text = f"{len(value):,} {'events' if traits_of(kind).sensor_size else 'records'}"
    elif isinstance(value, np.ndarray):
        text = (
            str(value.tolist())
            if value.size <= 40 and value.size
            else f"{value.dtype} {value.shape}"
        )
    elif traits_of(kind).export == "frames" and value is not None:
        text = f"{len(value):,} pictures"
    else:
        text = f"{len(value):,} bytes" if isinstance(value, bytes) else str(value)
    is_whole = len(text) <= 4 * most
    text = one_line(text[: 4 * most])
    return text if is_whole and len(text) <= most else text[: most - 3] + "..."

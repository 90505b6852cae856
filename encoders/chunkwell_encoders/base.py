"""The types, errors and checksum that every encoder shares."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

Buffer: TypeAlias = bytes | bytearray | memoryview
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]

FORMAT_VERSION = 1

checksum = xxh3_64_intdigest


class Refused(Exception):
    """A value cannot be stored exactly. The message says why."""


class OutOfRange(Refused):
    """A number does not fit the column's dtype."""


class Damaged(Exception):
    """Stored bytes fail their checksum or break the format. The message says how."""


class Cut(NamedTuple):
    """A place where a large sample can be divided, so that a part of it can be read alone."""

    offset: int
    first: int
    """The index, on the sample's first axis, of the element that starts here."""
    low: int = 0
    high: int = 0
    """In a timed sample, `low` and `high` are the extreme times between this cut and the next."""

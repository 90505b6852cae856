"""Values that are files, given as their bytes or their paths."""

import os
from typing import Any

from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs.base import check_size


def read_file(value: Any) -> bytes | None:
    """Returns the contents of a file given as a path or as bytes, or None for any other value."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, str | os.PathLike):
        return None
    try:
        check_size(os.path.getsize(value))
        with open(value, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise Refused(f"cannot read the file: {error}") from error


def with_file_name(value: Any, error: Refused) -> Refused:
    """Returns the error, with the path in front of its message if `value` is a path."""
    return (
        Refused(f"{os.fspath(value)}: {error}") if isinstance(value, str | os.PathLike) else error
    )

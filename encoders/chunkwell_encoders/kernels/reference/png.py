"""Undoes the filters of a PNG's lines."""

import zlib
from contextlib import suppress

import numpy as np

from chunkwell_encoders.base import Array, Buffer
from chunkwell_encoders.forks import imported

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def unfilter_png(data: Buffer, step: int, out: Array, /) -> bool:
    """Fills `out` from inflated PNG lines, with pixels of `step` bytes. Its first axis is lines.

    Returns False unless `step` is from 1 to 4, the sizes agree, and every filter exists.
    """
    size = out[:1].nbytes
    if size and step in _MODES and not size % step and len(data) == out.nbytes + len(out):
        mode, stored = _MODES[step], zlib.compress(data, 0)
        with suppress(ValueError):
            image = imported("PIL.Image").frombytes(
                mode, (size // step, len(out)), stored, "zip", mode
            )
            out.reshape(-1).view(np.uint8)[:] = np.frombuffer(image.tobytes(), np.uint8)
            return True
    return False

"""Finds and paints the runs of masks."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format.planes import from_planes, unzigzag


def find_runs(flat: Array, most: int, /) -> bytes | None:
    """Where each run but the first starts, as int64. None if there are `most` such places or more.

    Boolean runs alternate from False, so the second starts at 0 if the mask starts with True.
    """
    if flat.dtype == bool:
        starts = np.flatnonzero(np.diff(flat.view(np.uint8) != 0, prepend=False))
    else:
        starts = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    return starts.astype(np.int64).tobytes() if len(starts) < most else None


def paint_runs(sample: Buffer, out: Array, /) -> None:
    """Overwrites contiguous `out` with a mask sample that is stored as runs."""
    view, is_bool = memoryview(sample), out.dtype == bool
    width, count, rest = sum(view[:1]), int.from_bytes(view[1:9], "little"), view[9:]
    if not (
        rest and 1 <= width <= 8 and len(rest) == count * (width + out.itemsize * (not is_bool))
    ):
        raise Damaged("its runs are cut short")
    lengths = unzigzag(from_planes(rest[: count * width], count, width))
    lengths[0::2], lengths[1::2] = lengths[0::2].cumsum(), lengths[1::2].cumsum()
    if lengths.view(np.uint64).max() > out.size or lengths.sum() != out.size:
        raise Damaged("its runs do not add up")
    values = (
        np.arange(count) % 2 == 1 if is_bool else np.frombuffer(rest[count * width :], out.dtype)
    )
    out.reshape(-1)[:] = values.repeat(lengths)

"""Finds, paints and crops the runs of masks."""

from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Shape
from chunkwell_encoders.format.parts import CropWindow
from chunkwell_encoders.format.planes import from_planes, unzigzag


def find_runs(flat: Array, most: int, /) -> bytes | None:
    """Returns the start of each run but the first, as int64, or None if there are `most` or more.

    Boolean runs alternate from False, so the second starts at 0 if the mask starts with True.
    """
    if flat.dtype == bool:
        starts = np.flatnonzero(np.diff(flat.view(np.uint8) != 0, prepend=False))
    else:
        starts = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    return starts.astype(np.int64).tobytes() if len(starts) < most else None


def paint_runs(sample: Buffer, out: Array, /) -> None:
    """Overwrites contiguous `out` with a mask sample that is stored as runs."""
    lengths, values = _runs(sample, out.dtype, out.size)
    out.reshape(-1)[:] = values.repeat(lengths)


def crop_runs(
    sample: Buffer,
    depth: int,
    planes: Array,
    rows: Shape,
    columns: Shape,
    flipped: bool,
    out: Array,
    /,
) -> None:
    """Overwrites contiguous `out` with a window on a mask's last two axes, padded with 0.

    The mask has `depth` planes. int64 `planes` gives the mask's plane for each plane of `out`:
    ascending, with -1 for none. `rows` and `columns` are each (axis size, window origin, window
    length). The window is resized to `out` by nearest neighbour.
    """
    (height, width), origin, shape = zip(rows, columns, strict=True)
    lengths, values = _runs(sample, out.dtype, depth * height * width)
    window, ends = CropWindow(origin, shape, out.shape[-2:]), lengths.cumsum()
    y, x = window.sources(0)[:, None], window.sources(1)[:: -1 if flipped else 1]
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    for plane, target in zip(planes, out.reshape(-1, *out.shape[-2:]), strict=True):
        runs = ends.searchsorted((plane * height + y) * width + x, "right")
        target[:] = values.take(runs, mode="clip") * (is_inside & (plane >= 0))


def _runs(sample: Buffer, dtype: np.dtype[Any], size: int) -> tuple[Array, Array]:
    """Returns a sample's run lengths and run values, checking that the lengths add up to `size`."""
    view, is_bool = memoryview(sample), dtype.kind == "b"
    width, count, rest = sum(view[:1]), int.from_bytes(view[1:9], "little"), view[9:]
    if not (
        rest and 1 <= width <= 8 and len(rest) == count * (width + dtype.itemsize * (not is_bool))
    ):
        raise Damaged("its runs are cut short")
    lengths = unzigzag(from_planes(rest[: count * width], count, width))
    lengths[0::2], lengths[1::2] = lengths[0::2].cumsum(), lengths[1::2].cumsum()
    if lengths.view(np.uint64).max() > size or lengths.sum() != size:
        raise Damaged("its runs do not add up")
    values = np.arange(count) % 2 == 1 if is_bool else np.frombuffer(rest[count * width :], dtype)
    return lengths, values

"""Resizes the windows of many photos in one launch. Importing this needs Triton."""

import torch
import triton
import triton.language as tl

OFFSET = 1
"""The column of the offsets in `windows`."""
_PIXELS = 256  # How many of a result's pixels one program makes.


@triton.jit  # type: ignore[untyped-decorator]
def _taps(place: tl.tensor, length: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, ...]:
    """Returns, for outputs on an axis, their centres and first inputs, and the filter's reach."""
    step = length.to(tl.float32) / size
    centre, reach = (place.to(tl.float32) + 0.5) * step - 0.5, tl.maximum(step, 1.0)
    return centre, tl.floor(centre - reach).to(tl.int32) + 1, reach


@triton.jit  # type: ignore[untyped-decorator]
def _weight(source: tl.tensor, centre: tl.tensor, reach: tl.tensor, length: tl.tensor) -> tl.tensor:
    weight = tl.maximum(reach - tl.abs(source.to(tl.float32) - centre), 0.0)
    return tl.where((source >= 0) & (source < length), weight, 0.0)


@triton.jit  # type: ignore[untyped-decorator]
def _resize(
    pixels: tl.tensor,
    windows: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    fill: tl.tensor,
    count: tl.constexpr,
) -> None:
    programs = tl.cdiv(rows * columns, count)
    window = windows + tl.program_id(0) // programs * 11
    result, corner = tl.load(window), pixels + tl.load(window + 1)
    down, across = tl.load(window + 2), tl.load(window + 3).to(tl.int32)
    height, width = tl.load(window + 4).to(tl.int32), tl.load(window + 5).to(tl.int32)
    top, left = tl.load(window + 6).to(tl.int32), tl.load(window + 7).to(tl.int32)
    bottom, right = tl.load(window + 8).to(tl.int32), tl.load(window + 9).to(tl.int32)

    # Past the result's end, its last pixel is made again.
    place = tl.program_id(0) % programs * count + tl.arange(0, count)
    place = tl.minimum(place, rows * columns - 1)
    column = tl.where(tl.load(window + 10) != 0, columns - 1 - place % columns, place % columns)
    y_centre, y, y_reach = _taps(place // columns, height, rows)
    x_centre, x_first, x_reach = _taps(column, width, columns)
    red = tl.zeros((count,), tl.float32)
    green, blue, total = red, red, red
    y_left = 2 * y_reach
    while y_left > 0:
        y_weight, line = _weight(y, y_centre, y_reach, height), corner + y * down
        x, x_left = x_first, 2 * x_reach
        while x_left > 0:
            weight, pixel = y_weight * _weight(x, x_centre, x_reach, width), line + x * across
            is_inside = (y >= top) & (y < bottom) & (x >= left) & (x < right)
            red += weight * tl.load(pixel, is_inside, fill).to(tl.float32)
            green += weight * tl.load(pixel + 1, is_inside, fill).to(tl.float32)
            blue += weight * tl.load(pixel + 2, is_inside, fill).to(tl.float32)
            total, x, x_left = total + weight, x + 1, x_left - 1
        y, y_left = y + 1, y_left - 1
    target = out + (result * rows * columns + place) * 3
    tl.store(target, (red / total + 0.5).to(tl.uint8))
    tl.store(target + 1, (green / total + 0.5).to(tl.uint8))
    tl.store(target + 2, (blue / total + 0.5).to(tl.uint8))


def resize(pixels: torch.Tensor, windows: torch.Tensor, out: torch.Tensor, fill: int) -> None:
    """Fills rows of `out`, which is (N, H, W, 3), bilinearly and with antialiasing.

    `pixels` is flat RGB. `windows` has a row of int64 for each result: its place in `out`; the
    offset in `pixels` of the window's first pixel, and the steps down and across; the window's
    height and width; the top, left, bottom and right of its part that is not `fill`; and whether
    it is mirrored.
    """
    rows, columns = out.shape[1:3]
    grid = (len(windows) * triton.cdiv(rows * columns, _PIXELS),)
    _resize[grid](pixels, windows, out, rows, columns, fill, _PIXELS)

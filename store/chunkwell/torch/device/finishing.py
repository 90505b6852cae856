"""Does a batch's deferred work on its device, in the same way on a GPU and on the CPU."""

import math
from collections.abc import Callable

import numpy as np
import torch

from chunkwell.stream.deferred import Counting, Deferred, Normalising, Photos
from chunkwell.torch.device.uploading import Uploader, torch_dtype

_CELLS_AT_ONCE = 1 << 25
"""Limits the counts that are held as int32, beside frames of another dtype or order."""


def finished(
    work: Deferred, uploader: Uploader, crops_of: Callable[[Photos], torch.Tensor]
) -> torch.Tensor:
    if isinstance(work, Photos):
        return crops_of(work).transpose(0, int(work.is_time_first)).contiguous()
    rows, *rest = work.shape
    shape = (rest[0], rows, *rest[1:]) if work.is_time_first else work.shape
    result = uploader.empty(shape, torch_dtype(work.dtype))
    by_row = result.transpose(0, 1) if work.is_time_first else result
    if isinstance(work, Normalising):
        values = work.values
        given = crops_of(values) if isinstance(values, Photos) else uploader.upload(values)
        _normalise(given, uploader.upload(work.figures), work.channels_first, by_row)
    elif isinstance(work, Counting):
        _count(work, uploader, by_row)
    return result


def _normalise(
    values: torch.Tensor, figures: torch.Tensor, channels_first: bool, out: torch.Tensor
) -> None:
    if values.dtype != torch.uint8:  # torch cannot subtract from every dtype.
        values = values.to(figures.dtype)
    if channels_first:
        values = values.unsqueeze(1) if values.ndim < out.ndim else values.movedim(-1, -3)
        figures = figures[..., None, None]
    wide = out if out.dtype == figures.dtype else out.new_empty(out.shape, dtype=figures.dtype)
    torch.mul(torch.sub(values, figures[0], out=wide), figures[1], out=out)


def _count(work: Counting, uploader: Uploader, out: torch.Tensor) -> None:
    size, bounds = math.prod(work.shape[1:]), np.append(0, work.ends)
    step, lengths = max(_CELLS_AT_ONCE // size, 1), np.diff(bounds)
    cells = uploader.upload(work.cells)
    table = uploader.upload(np.array([np.arange(len(out)) % step * size, lengths], np.int32))
    one = cells.new_ones(())
    for first in range(0, len(out), step):
        own, (offsets, repeats) = out[first : first + step], table[:, first : first + step]
        places = cells[bounds[first] : bounds[first + len(own)]]
        places = offsets.repeat_interleave(repeats, output_size=len(places)).add_(places)
        is_direct = own.dtype == torch.int32 and own.is_contiguous()
        counts = own.zero_() if is_direct else cells.new_zeros(own.shape)
        counts.view(-1).index_add_(0, places, one.expand(len(places)))
        if work.most and work.most < len(places):
            counts.clamp_(max=work.most)
        if not is_direct:
            own.copy_(counts)

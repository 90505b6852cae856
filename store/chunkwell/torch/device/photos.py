"""Decodes and crops photos on a GPU. Importing this needs Triton."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import torch

from chunkwell.stream.deferred import Photos
from chunkwell.torch.device.lanes import Lane, on_lane
from chunkwell.torch.device.nvjpeg import DecoderError
from chunkwell.torch.device.resizing import OFFSET, resize
from chunkwell.torch.device.uploading import Uploader
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.pixels import read

_log = logging.getLogger("chunkwell")
_BYTES_AT_ONCE, _FILES_AT_ONCE = 256 << 20, 256
_SIZE_STEP = 32 << 20  # Sizes are rounded up, so that torch can use the same block again.


@cache
def why_not_on(device: torch.device) -> str:
    """Starts a decoder and the resizing, and returns what failed, or "" if nothing did."""
    try:
        with on_lane(device) as lane:
            assert lane and lane.decoder
            pixel = torch.zeros((1, 1, 1, 3), dtype=torch.uint8, device=device)
            window = torch.tensor([[0, 0, 3, 3, 1, 1, 0, 0, 1, 1, 0]], device=device)
            resize(pixel.view(-1), window, torch.empty_like(pixel), 0)
    except DecoderError as error:
        return f"this GPU has no JPEG decoder, or its driver is older than CUDA 13 ({error})"
    except Exception as error:  # Triton raises many types, as when there is no C compiler.
        return f"{type(error).__name__}: {error}"
    return ""


def cropped(views: Sequence[Photos], lane: Lane, uploader: Uploader) -> list[torch.Tensor]:
    """Decodes one column's files, and returns its views."""
    files, regions = views[0].files, views[0].regions
    results = [uploader.empty(view.shape, torch.uint8) for view in views]
    sizes = 3 * regions[:, 2] * regions[:, 3]
    for some in _groups(sizes):
        offsets = sizes[some].cumsum() - sizes[some]
        size = -(-int(sizes[some].sum()) // _SIZE_STEP) * _SIZE_STEP
        pixels = uploader.empty((size,), torch.uint8)
        lane.wait()  # Queued work may still be using this memory, and the decoder would not wait.
        _decode(files[some], regions[some], pixels, offsets, lane, uploader)
        for view, result in zip(views, results, strict=True):
            windows = view.windows[some].copy()
            windows[:, OFFSET] += offsets
            resize(pixels, uploader.upload(windows), result, view.fill)
        del pixels
    for view, result in zip(views, results, strict=True):
        if len(view.cropped):
            result[uploader.upload(view.cropped_places)] = uploader.upload(view.cropped)
    return results


def _decode(
    files: list[Array],
    regions: Array,
    pixels: torch.Tensor,
    offsets: Array,
    lane: Lane,
    uploader: Uploader,
) -> None:
    """One file that nvJPEG refuses fails them all, so it is found by halves and left to the CPU."""
    decoder, middle = lane.decoder, len(files) // 2
    try:
        decoder.decode(files, regions, pixels.data_ptr() + offsets, lane.stream.cuda_stream)
    except DecoderError as error:
        lane.wait()
        if middle:
            for half in slice(middle), slice(middle, None):
                _decode(files[half], regions[half], pixels, offsets[half], lane, uploader)
            return
        _log.warning("a photo is decoded on the CPU: %s", error)
        top, left, height, width = regions[0]
        region = read(files[0].data, "RGB")[top : top + height, left : left + width]
        pixels[offsets[0] :][: region.size] = uploader.upload(region).reshape(-1)


def _groups(sizes: Array) -> Iterator[slice]:
    first = 0
    while first < len(sizes):
        count = np.searchsorted(sizes[first : first + _FILES_AT_ONCE].cumsum(), _BYTES_AT_ONCE)
        yield slice(first, first := first + max(int(count), 1))

"""Copies arrays to a device, by way of pinned memory."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from chunkwell.stream.memory import LARGE_BYTES
from chunkwell.stream.tensors import as_numpy, to_tensors
from chunkwell_encoders.base import Array, Shape


@cache
def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    found: torch.dtype = to_tensors(np.empty(0, dtype)).dtype
    return found


def pinned_block(device: torch.device, size: int) -> Array:
    """Returns at least `size` bytes: a power of two, since torch takes that much anyway."""
    with torch.cuda.device(device):  # A new thread would start CUDA on the first GPU.
        size = 1 << (size - 1).bit_length()
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()


class Uploader:
    """Starts copies on the current stream.

    If it `waits`, the caller keeps the arrays until that stream is done, so pinned ones are copied
    from where they are.
    """

    def __init__(self, device: torch.device, waits: bool) -> None:
        self.device, self._waits, self._pins = device, waits, device.type == "cuda"

    def empty(self, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def upload(self, array: Array) -> torch.Tensor:
        if not self._pins:
            shared: torch.Tensor = to_tensors(array)
            return shared
        is_large = self._waits and array.nbytes >= LARGE_BYTES and array.flags.c_contiguous
        if not (is_large and (tensor := to_tensors(array)).is_pinned()):
            tensor, staged = self._staging(array.shape, array.dtype)
            staged[...] = array
        on_device: torch.Tensor = tensor.to(self.device, non_blocking=True)
        return on_device

    def upload_together(self, arrays: Sequence[Array]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Sends arrays of one dtype in one copy. Returns that copy, and a view of it for each."""
        if len(arrays) == 1:
            return (whole := self.upload(arrays[0])), [whole]
        shapes, sizes = [array.shape for array in arrays], [array.size for array in arrays]
        tensor, staged = self._staging((sum(sizes),), arrays[0].dtype)
        np.concatenate(arrays, axis=None, out=staged)
        whole = tensor.to(self.device, non_blocking=True)
        if all(shapes) and len({shape[1:] for shape in shapes}) == 1:
            lengths = [shape[0] for shape in shapes]
            return whole, [*whole.view(sum(lengths), *shapes[0][1:]).split_with_sizes(lengths)]
        return whole, [*map(torch.Tensor.view, whole.split_with_sizes(sizes), shapes)]

    def _staging(self, shape: Shape, dtype: np.dtype[Any]) -> tuple[torch.Tensor, Array]:
        """Returns new host memory in both forms. torch keeps it until a copy from it is done."""
        tensor = torch.empty(shape, dtype=torch_dtype(dtype), device="cpu", pin_memory=self._pins)
        return tensor, as_numpy(tensor)

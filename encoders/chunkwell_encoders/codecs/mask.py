"""Masks and class maps, as run lengths in C order."""

import struct
from typing import Any

import numpy as np
from PIL import Image

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer, Damaged, OutOfRange, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import Codec, ShapePattern, checked_count, fixed
from chunkwell_encoders.codecs.image import naming_file, read_file
from chunkwell_encoders.codecs.tensor import TensorCodec, conform
from chunkwell_encoders.format.planes import to_planes, width_of, zigzag
from chunkwell_encoders.recycling import recycled_array

_PLAIN = 0
"""A first byte of 0 marks a mask too noisy for runs. Any other is the width of its run lengths."""
_COUNT = struct.Struct("<Q")


class MaskCodec(Codec):
    slow = True

    def __init__(self, dtype: str, pattern: ShapePattern) -> None:
        self._dtype, self._pattern = np.dtype(dtype), pattern
        self._is_bool = self._dtype.kind == "b"
        self._plain = TensorCodec(dtype, None)
        self.fixed_shape, self.bytes_per_element = fixed(pattern), self._dtype.itemsize

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        try:
            array = self._conform(value)
        except Refused as error:
            raise naming_file(value, error) from error.__cause__
        flat = np.ascontiguousarray(array).reshape(-1)
        plain_size = (flat.size + 7) // 8 if self._is_bool else flat.nbytes
        starts = kernels.find_runs(flat, plain_size // (2 + flat.itemsize))
        if starts is None:
            plain = np.packbits(flat) if self._is_bool else flat
            return bytes([_PLAIN]) + plain.tobytes(), array.shape
        bounds = np.concatenate([[0], np.frombuffer(starts, np.int64), [flat.size]])
        lengths = bounds[1:] - bounds[:-1]
        # A run is usually close in length to the one two before it, a scan line earlier.
        changes = lengths.copy()
        changes[2:] -= lengths[:-2]
        folded = zigzag(changes)
        width = width_of(folded)
        head = bytes([width]) + _COUNT.pack(len(lengths)) + to_planes(folded, width)
        return head if self._is_bool else head + flat[bounds[:-1]].tobytes(), array.shape

    def _conform(self, value: Any) -> Array:
        if (file := read_file(value)) is not None:
            value = pixels.read_ids(file)
        elif isinstance(value, Image.Image):
            value = pixels.ids_from_pil(value)
        try:
            return conform(value, self._dtype, self._pattern)
        except OutOfRange as error:
            if self._is_bool:
                raise Refused(
                    f'{error}; pass `mask > 0`, or declare Mask("uint8") for class ids'
                ) from None
            raise

    def decode(self, data: Buffer, shape: Shape) -> Array:
        view, size = memoryview(data), checked_count(shape, self._dtype.itemsize)
        try:
            if view[0] != _PLAIN:
                mask = recycled_array(shape, self._dtype)
                kernels.paint_runs(view, mask)
                return mask
            if not self._is_bool:
                return self._plain.decode(view[1:], shape)
            if len(view) - 1 != (size + 7) // 8:
                raise ValueError("it has the wrong number of bits")
            bits = np.unpackbits(np.frombuffer(view[1:], np.uint8), count=size)
            return bits.view(bool).reshape(shape)
        except (ValueError, IndexError) as error:
            raise Damaged(f"the bytes do not make a mask of shape {shape}: {error}") from error

    def stack(self, values: list[Array]) -> Array:
        return super().stack(values).astype(self._dtype, copy=False)

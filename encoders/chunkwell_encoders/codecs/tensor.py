"""Arrays of one dtype, stored as little-endian bytes in C order."""

import math
import struct
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Shape
from chunkwell_encoders.codecs.base import Codec, ShapePattern, check_shape, check_size, fixed
from chunkwell_encoders.codecs.casting import as_array, cast, dtype_named, is_bfloat16
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.recycling import recycled_array

_STRETCH_BYTES = 64 << 10
"""The approximate distance between cuts."""
_FLOATS = {"float32": struct.Struct("<f"), "float64": struct.Struct("<d")}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class TensorCodec(Codec):
    divide_above = 256 << 10
    decodes_in_place = True
    takes_runs = True

    def __init__(self, dtype: str, pattern: ShapePattern) -> None:
        self.dtype, self._pattern = dtype_named(dtype), pattern
        # bfloat16 arrays do not support the buffer protocol, so batches are filled as uint16.
        self._batch_dtype = np.dtype(np.uint16) if is_bfloat16(self.dtype) else self.dtype
        self.item_size = self.dtype.itemsize
        self.fixed_shape = fixed(pattern)
        if self.fixed_shape is not None:
            self.plain_size = math.prod(self.fixed_shape) * self.item_size
            check_size(self.plain_size)
        self._plain_integers = range(0)
        if self.fixed_shape == () and self.dtype.kind in "iu":
            self._plain_integers = range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        self._float = _FLOATS.get(dtype) if self.fixed_shape == () else None

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if type(value) is np.ndarray:
            if value.shape == self.fixed_shape and value.dtype == self.dtype:
                return value.tobytes(), value.shape
        elif type(value) is int and value in self._plain_integers:
            return value.to_bytes(self.item_size, "little", signed=value < 0), ()
        elif type(value) is float and self._float and -_FLOAT32_MAX < value < _FLOAT32_MAX:
            return self._float.pack(value), ()
        elif isinstance(value, np.generic) and value.dtype == self.dtype and not self._pattern:
            return value.tobytes(), ()
        array = conform(value, self.dtype, self._pattern)
        return array.tobytes(), array.shape

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        if not isinstance(source, TensorCodec):
            return None
        if self._pattern is not None:
            if (found := samples.pattern()) is None:
                return None
            check_shape(tuple(-1 if n is None else n for n in found), self._pattern, 0)
        check_size(len(samples.data) // source.item_size * self.item_size)
        if source.dtype == self.dtype:
            return samples
        elements = cast(as_array(samples.elements(source.dtype)), self.dtype)
        return samples.with_elements(elements, source.item_size)

    def decode_run(self, samples: Samples) -> list[Any]:
        pattern = samples.pattern()
        if pattern is None or None in pattern[1:] or 0 in pattern[1:]:
            return super().decode_run(samples)
        if (samples.shapes[1 : len(pattern) + 1].prod(0) * self.item_size != samples.sizes).any():
            raise Damaged(f"the bytes of a sample do not make {self.dtype} of its shape")
        elements = samples.elements(self.dtype)
        if not pattern:
            return list(np.nditer(np.require(elements, None, "W"), op_flags=["readwrite"]))
        lines = elements.reshape(-1, *samples.shapes[2 : len(pattern) + 1, 0])
        bounds = [0, *samples.shapes[1].cumsum().tolist()]
        return list(map(lines.__getitem__, map(slice, bounds, bounds[1:])))

    def decode(self, data: Buffer, shape: Shape) -> Array:
        owned = data if type(data) is bytearray else bytearray(data)
        try:
            array: Array = np.ndarray(shape, self.dtype, owned)
        except (TypeError, ValueError) as error:
            raise Damaged(f"{len(data)} bytes do not make {self.dtype} of {shape}") from error
        if array.nbytes != len(owned):
            raise Damaged(f"{len(data)} bytes do not make {self.dtype} of {shape}")
        return array

    def empty_batch(self, count: int) -> Array:
        return recycled_array((count, *(self.fixed_shape or ())), self._batch_dtype)

    def decode_many(self, filled: Array) -> Array:
        return filled if self._batch_dtype is self.dtype else filled.view(self.dtype)

    def stack(self, values: list[Array]) -> Array:
        return super().stack(values).astype(self.dtype, copy=False)

    def whole_array(self, value: Any) -> Array:
        return conform(value, self.dtype, None)

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        element = len(data) // shape[0]
        step = max(1, _STRETCH_BYTES // element)
        return [Cut(first * element, first) for first in range(0, shape[0], step)]


class SequenceCodec(TensorCodec):
    """Writes long, uncompressed sequences of small elements in small blocks.

    A packed row or a step needs only a few elements, but the whole of their blocks is checked.
    """

    divide_above, block_bytes = 32 << 10, 8 << 10

    @staticmethod
    def suits(dtype: str, pattern: ShapePattern) -> bool:
        inner = fixed(pattern[1:]) if pattern and pattern[0] is None else None
        return inner is not None and math.prod(inner) * dtype_named(dtype).itemsize <= 256


class TileCodec(TensorCodec):
    """Writes tiles. Blocks are small, because a patch usually needs only part of each tile."""

    def __init__(self, dtype: str, compression: str | None) -> None:
        super().__init__(dtype, None)
        # The block sizes, in KiB, at which patches read fastest. Blosc has a high cost per block.
        size = 64 if str(compression).lower().startswith("blosc") else 16 if compression else 4
        self.divide_above = self.block_bytes = size << 10

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        return []


def empty_list_as_array(value: Any, pattern: ShapePattern) -> Array | None:
    """Gives `[]`, or an array of it, the column's other axes, such as (0, 4) for no boxes.

    Returns None for any other value, or if the column's first axis cannot be empty.
    """
    is_empty = not value if isinstance(value, list | tuple) else getattr(value, "shape", 0) == (0,)
    if is_empty and pattern and pattern[0] in (None, 0):
        return np.empty([size or 0 for size in pattern])
    return None


def conform(value: Any, dtype: np.dtype[Any], pattern: ShapePattern) -> Array:
    """Converts a value to an array of a column's dtype, and checks its shape."""
    # `as_array` would widen bfloat16, only for `cast` to narrow it again.
    array = value if type(value) is np.ndarray and value.dtype == dtype else as_array(value)
    array = array if (empty := empty_list_as_array(value, pattern)) is None else empty
    check_shape(array.shape, pattern, dtype.itemsize)
    return cast(array, dtype)

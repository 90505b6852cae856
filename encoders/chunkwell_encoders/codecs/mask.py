"""Masks and class maps, as run lengths in C order."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer, Damaged, OutOfRange, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import Codec, ShapePattern, check_shape, checked_count, fixed
from chunkwell_encoders.codecs.cropping import crop_nearest, fill_outside
from chunkwell_encoders.codecs.files import read_file, with_file_name
from chunkwell_encoders.codecs.tensor import TensorCodec, conform
from chunkwell_encoders.format.parts import Cropped, Crops, Part
from chunkwell_encoders.format.planes import to_planes, width_of, zigzag
from chunkwell_encoders.format.samples import Ragged
from chunkwell_encoders.recycling import NewArray, recycled_array

_PLAIN = 0
"""The first byte of a mask that is too noisy for runs. Other values give the run lengths' width."""
_COUNT = struct.Struct("<Q")


class MaskRuns:
    """A boolean mask that is not painted. Its runs lie between `bounds`, and start with False."""

    def __init__(self, shape: Shape, bounds: Array) -> None:
        self.shape, self.bounds = shape, bounds
        self.is_worth_runs = len(bounds) - 2 < (math.prod(shape) + 7) // 8 // 3

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values = np.arange(len(self.bounds) - 1) % 2 == 1
        return np.asarray(values.repeat(np.diff(self.bounds)).reshape(self.shape), dtype)


class MaskCodec(Codec):
    slow = crops_many = True

    def __init__(self, dtype: str, pattern: ShapePattern) -> None:
        self._dtype, self._pattern = np.dtype(dtype), pattern
        self._is_bool = self._dtype.kind == "b"
        self._plain = TensorCodec(dtype, None)
        self.fixed_shape, self.bytes_per_element = fixed(pattern), self._dtype.itemsize

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if type(value) is MaskRuns and self._is_bool and value.is_worth_runs:
            check_shape(value.shape, self._pattern, 1)
            return _encoded_runs(np.diff(value.bounds)), value.shape
        array = self.whole_array(value)
        flat = np.ascontiguousarray(array).reshape(-1)
        plain_size = (flat.size + 7) // 8 if self._is_bool else flat.nbytes
        starts = kernels.find_runs(flat, plain_size // (2 + flat.itemsize))
        if starts is None:
            plain = np.packbits(flat) if self._is_bool else flat
            return bytes([_PLAIN]) + plain.tobytes(), array.shape
        bounds = np.concatenate([[0], np.frombuffer(starts, np.int64), [flat.size]])
        head = _encoded_runs(bounds[1:] - bounds[:-1])
        return head if self._is_bool else head + flat[bounds[:-1]].tobytes(), array.shape

    def whole_array(self, value: Any) -> Array:
        try:
            return self._conform(value)
        except Refused as error:
            raise with_file_name(value, error) from error.__cause__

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

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not isinstance(part, Cropped):
            return super().decode_part(data, shape, part)
        self._crop_into(
            data, shape, part, mask := recycled_array(part.result_shape(shape), self._dtype)
        )
        return mask

    def _crop_into(self, data: Buffer, shape: Shape, part: Cropped, mask: Array) -> None:
        has_runs, window = (
            data and data[0] != _PLAIN and checked_count(shape, mask.itemsize),
            part.window,
        )
        if not (has_runs and len(window.size) > 1):
            whole = self.decode(data, shape)
            mask[...] = self.crop(whole if part.indices is None else whole[part.indices], part)
            return
        rows, columns = zip(shape[-2:], window.origin[-2:], window.shape[-2:], strict=True)
        depth, planes = math.prod(shape[:-2]), _planes(shape, part)
        kernels.crop_runs(data, depth, planes, rows, columns, window.flipped, mask)
        if part.fill:
            fill_outside(mask, shape, part, window.flipped)

    def crop_each(
        self,
        samples: list[Any],
        shapes: Sequence[Any],
        views: Sequence[tuple[Crops, NewArray]],
        new_array: NewArray = np.empty,
    ) -> list[Any]:
        results: list[Any] = []
        for crops, new_batch in views:
            parts = crops.each()
            wanted = [
                part and part.result_shape(one) for part, one in zip(parts, shapes, strict=True)
            ]
            if {*wanted} == {crops.windows.size}:
                masks: Any = new_batch((len(parts), *crops.windows.size), self._dtype)
            else:
                ends = np.cumsum([math.prod(shape or [0]) for shape in wanted], dtype=np.int64)
                flat = Ragged(new_array((int(ends[-1:].sum()),), self._dtype), ends)
                masks = [
                    shape and own.reshape(shape) for own, shape in zip(flat, wanted, strict=True)
                ]
            for at, (data, shape, part) in enumerate(zip(samples, shapes, parts, strict=True)):
                if part:
                    self._crop_into(data, shape, part, masks[at])
                elif shape is not None:
                    masks[at] = self.decode(data, shape)
            results.append(masks)
        return results

    def crop(self, value: Array, part: Cropped) -> Array:
        return crop_nearest(value, part)

    def stack(self, values: list[Array]) -> Array:
        return super().stack(values).astype(self._dtype, copy=False)


def _encoded_runs(lengths: Array) -> bytes:
    # A run is usually close in length to the one two before it, a scan line earlier.
    changes = lengths.copy()
    changes[2:] -= lengths[:-2]
    folded = zigzag(changes)
    width = width_of(folded)
    return bytes([width]) + _COUNT.pack(len(lengths)) + to_planes(folded, width)


def _planes(shape: Shape, part: Cropped) -> Array:
    """For each 2-D plane of a crop, returns its source plane in the mask, or -1 if outside."""
    if part.indices is None and part.axis == len(shape) - 2:
        return np.arange(math.prod(shape[:-2]))
    planes = np.zeros((), np.int64)
    for axis, size in enumerate(shape[:-2]):
        picks = np.arange(size) if axis or part.indices is None else part.indices
        picks = picks if axis < part.axis else part.window.sources(axis - part.axis)
        is_there = (planes[..., None] >= 0) & (picks >= 0) & (picks < size)
        planes = np.where(is_there, planes[..., None] * size + picks, -1)
    return planes.reshape(-1)

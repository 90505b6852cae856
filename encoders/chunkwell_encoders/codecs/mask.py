"""Masks and class maps, as run lengths in C order."""

import struct
from typing import Any

import numpy as np
from PIL import Image

from chunkwell_encoders.base import Array, Buffer, Damaged, OutOfRange, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import Codec, ShapePattern, checked_count, fixed
from chunkwell_encoders.codecs.image import naming_file, read_file
from chunkwell_encoders.codecs.planes import from_planes, to_planes, unzigzag, width_of, zigzag
from chunkwell_encoders.codecs.tensor import TensorCodec, conform
from chunkwell_encoders.recycling import zeroed_bytes

_PLAIN = 0
"""A first byte of 0 marks a mask too noisy for runs. Any other is the width of its run lengths."""
_COUNT = struct.Struct("<Q")
_PAINT_FROM_PIXELS = 1 << 19
_BRUSH = np.void(b"\x01" * 16)


class MaskCodec(Codec):
    slow = True

    def __init__(self, dtype: str, pattern: ShapePattern) -> None:
        self._dtype, self._pattern = np.dtype(dtype), pattern
        self._is_bool = self._dtype.kind == "b"
        self._plain = TensorCodec(dtype, None)
        self.fixed_shape = fixed(pattern)

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        try:
            array = self._conform(value)
        except Refused as error:
            raise naming_file(value, error) from error.__cause__
        flat = array.reshape(-1)
        plain = np.packbits(flat) if self._is_bool else flat
        most_runs = plain.nbytes // (2 + flat.itemsize)
        starts = _bit_changes(plain, most_runs) if self._is_bool else _changes(flat, most_runs)
        if starts is None:
            return bytes([_PLAIN]) + plain.tobytes(), array.shape
        bounds = np.concatenate([[0], starts[starts < flat.size], [flat.size]])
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
                return self._decode_runs(view, size).reshape(shape)
            if not self._is_bool:
                return self._plain.decode(view[1:], shape)
            if len(view) - 1 != (size + 7) // 8:
                raise ValueError("it has the wrong number of bits")
            bits = np.unpackbits(np.frombuffer(view[1:], np.uint8), count=size)
            return bits.view(bool).reshape(shape)
        except (ValueError, IndexError, struct.error) as error:
            raise Damaged(f"the bytes do not make a mask of shape {shape}: {error}") from error

    def _decode_runs(self, view: memoryview, size: int) -> Array:
        width, (count,), rest = view[0], _COUNT.unpack_from(view, 1), view[1 + _COUNT.size :]
        if width > 8 or len(rest) != count * (
            width + (0 if self._is_bool else self._dtype.itemsize)
        ):
            raise ValueError("its runs are cut short")
        lengths = unzigzag(from_planes(rest[: count * width], count, width))
        lengths[0::2].cumsum(out=lengths[0::2])
        lengths[1::2].cumsum(out=lengths[1::2])
        if lengths.view(np.uint64).max() > size or lengths.sum() != size:
            raise ValueError("its runs do not add up")
        if not self._is_bool:
            return np.frombuffer(rest[count * width :], self._dtype).repeat(lengths)
        if size >= _PAINT_FROM_PIXELS and 256 * count < size and 4 * lengths[1::2].sum() < size:
            return _paint(size, lengths.cumsum()[1::2], lengths[1::2])
        values = np.zeros(count, bool)
        values[1::2] = True
        return values.repeat(lengths)

    def stack(self, values: list[Array]) -> Array:
        return super().stack(values).astype(self._dtype, copy=False)


def _changes(flat: Array, most: int) -> Array | None:
    """Where a value differs from the one before. None if there are `most` such places or more."""
    changed = flat[1:] != flat[:-1]
    return changed.nonzero()[0] + 1 if np.count_nonzero(changed) < most else None


def _bit_changes(bits: Array, most: int) -> Array | None:
    """The same for packed bits, eight at a time. Runs alternate from False, so one comes first."""
    changed = bits ^ (bits >> 1)
    changed[1:] ^= bits[:-1] * np.uint8(128)
    places = (changed != 0).nonzero()[0]
    if len(places) >= most:
        return None
    within = np.unpackbits(changed[places]).view(bool).nonzero()[0]
    return places[within >> 3] * 8 + (within & 7) if len(within) < most else None


def _paint(size: int, ends: Array, lengths: Array) -> Array:
    """Sets a few runs in zeroed memory. `repeat` would hold the GIL while it wrote every pixel."""
    mask = zeroed_bytes(size).view(bool)
    width = _BRUSH.itemsize
    short = lengths < width
    mask[_steps_back(ends[short] - 1, lengths[short], 1)] = True
    ends, lengths = ends[~short], lengths[~short]
    strokes = np.ndarray((size - width + 1,), _BRUSH.dtype, mask, strides=(1,))
    strokes[_steps_back(ends - width, lengths // width, width)] = _BRUSH
    strokes[ends - lengths] = _BRUSH
    return mask


def _steps_back(origins: Array, counts: Array, step: int) -> Array:
    """`origin - step * i` for each i below its count."""
    before = counts.cumsum() - counts
    places: Array = (origins + step * before).repeat(counts)
    places -= np.arange(0, step * len(places), step)
    return places

"""What a kind of value must do to be stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.codecs.cropping import crop_bilinear
from chunkwell_encoders.format.parts import Cropped, Elements, Part
from chunkwell_encoders.limits import MAX_BLOCK_BYTES, MAX_RANK, MAX_SAMPLE_BYTES

ShapePattern: TypeAlias = tuple[int | None, ...] | None
Form: TypeAlias = Literal["value", "raw", "pil", "sample", "bytes"]
"""What a sample is read as. "bytes" is as it is stored, and each other is a method of `Codec`."""
MODE_AXES: dict[str, Shape] = {"L": (), "LA": (2,), "RGB": (3,), "RGBA": (4,)}
"""The axes after height and width, for each mode that pictures can be read in."""


class Codec(ABC):
    """Turns a value into a sample (bytes and a shape) and back. Stateless, so threads share one."""

    divide_above = MAX_BLOCK_BYTES
    """Samples over this many bytes are offered to `cuts`."""
    block_bytes = MAX_BLOCK_BYTES
    """The most in each block of such a sample."""
    item_size = 1
    """The width of the numbers in a sample, for compressors that reorder bytes."""
    slow = False
    """Whether decoding is mostly work done without the GIL, so that threads pay."""
    gives_arrays = True
    keeps_samples = False
    """Whether `decode` makes its value in a `bytearray` that it is given, with no copy."""
    is_timed = False
    """Whether a sample's elements have times, so that it takes a `TimeRange` and has cuts."""
    is_indexed = False
    """Whether a sample is a file behind an index, which is read to find its parts."""
    is_packed = False
    """Whether samples are so dense that compressing them must save a quarter to be worth it."""
    bytes_per_element, bytes_per_byte = 0, 1
    """A value takes about the larger of these times its sample's elements and bytes in memory."""
    fixed_shape: Shape | None = None
    """The shape of every value, where the column declares it."""
    plain_size: int | None = None
    """Set where equal samples, joined, make an `empty_batch` whole: the size of each."""

    @abstractmethod
    def encode(self, value: Any) -> tuple[Buffer, Shape]:
        """A copy of the value as a sample. Raises `Refused` if it would not come back exactly."""

    @abstractmethod
    def decode(self, data: Buffer, shape: Shape) -> Any:
        """The value. It may share memory with `data` only if that is a `bytearray`."""

    def encode_many(self, values: Any) -> Array | None:
        """For a plain column, an array with one sample's bytes per row. None: encode one by one."""
        return None

    def encode_each(self, values: list[Any]) -> Iterator[bytes]:
        """Samples of a kind that has no shapes. It stops early if any value needs `encode`."""
        return iter(())

    def empty_batch(self, count: int) -> Array:
        """For a plain column, an array for `count` samples to be copied into as they are."""
        raise NotImplementedError(f"{type(self).__name__} sets no plain_size")

    def decode_many(self, filled: Array) -> Array:
        """The batch in such an array."""
        return filled

    def decode_each(self, samples: list[Any]) -> list[Any]:
        """Several values of a kind that gives no arrays, and so has no shapes. None stays None."""
        return [None if sample is None else self.decode(sample, ()) for sample in samples]

    def stack(self, values: list[Array]) -> Array:
        """A batch of a column with a fixed shape."""
        return np.stack(values) if values else np.empty((0, *(self.fixed_shape or ())), np.uint8)

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        """Where a large sample may be divided on its first axis, starting with `Cut(0, 0)`."""
        return []

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        """Part of a value. A codec overrides this to skip the rest, or to take other parts."""
        if isinstance(part, Cropped):
            if part.indices is None:
                return self.crop(self.decode(data, shape), part)
            return self.crop(self.decode_part(data, shape, Elements(part.indices)), part)
        if not isinstance(part, Elements):
            raise NotImplementedError(f"{type(self).__name__} has no {type(part).__name__}")
        elements: Array = self.decode(data, shape)[part.indices]
        return elements

    def crop(self, value: Array, part: Cropped) -> Array:
        """The window of a value from which any `indices` have been taken."""
        return crop_bilinear(value, part)

    def whole_array(self, value: Any) -> Array:
        """For a kind that can be tiled: a value such as a file or a list, as an array."""
        raise NotImplementedError(f"{type(self).__name__} cannot be tiled")

    def raw_of(self, value: Array) -> Any:
        """For a kind that can be tiled: what `raw` would give, were the value stored whole."""
        return self.raw(*self.encode(value))

    def sample_of(self, value: Any) -> tuple[Buffer, Shape]:
        """A value that this codec decoded, or a part of one, as a sample again."""
        return self.encode(value)

    def sample_of_part(self, value: Array, part: Part | None) -> tuple[Buffer, Shape]:
        """As `sample_of`, for a codec that must know more of a part than its value."""
        return self.sample_of(value)

    def decoder(self, form: Form) -> Callable[[Buffer, Shape], Any]:
        if form == "bytes":
            return lambda data, _: bytes(data)
        return {"value": self.decode, "raw": self.raw, "pil": self.pil, "sample": self.sample}[form]

    def pil(self, data: Buffer, shape: Shape) -> Any:
        return self.pil_of(self.decode(data, shape))

    def pil_of(self, value: Array) -> Any:
        raise Refused("only images and video have a PIL form")

    def sample(self, data: Buffer, shape: Shape) -> tuple[bytes, Shape]:
        """The sample as it is, to be stored again."""
        return bytes(data), shape

    def adopt(self, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        """A sample of a column that reads alike, in the form that this column stores."""
        return data, shape

    def convert(self, source: "Codec", data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        """A sample of any other column, as this one stores it. Raises `Refused` as `encode` does.

        A codec overrides this where the decoded value has lost something, as a label its name.
        """
        return self.encode(source.decode(data, shape))

    def raw(self, data: Buffer, shape: Shape) -> Any:
        """The sample as the user would see it in a file."""
        return bytes(data)


def fixed(pattern: ShapePattern) -> Shape | None:
    if pattern is None or None in pattern:
        return None
    return tuple(size for size in pattern if size is not None)


def check_shape(shape: Shape, pattern: ShapePattern, item_size: int) -> None:
    if pattern is not None and (
        len(shape) != len(pattern)
        or any(want not in (None, size) for size, want in zip(shape, pattern, strict=True))
    ):
        raise Refused(f"expected shape {pattern}, found {shape}")
    if len(shape) > MAX_RANK:
        raise Refused(f"{len(shape)} axes are more than the limit of {MAX_RANK}")
    check_size(math.prod(shape) * item_size)


def check_size(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise Refused(
            f"{size:,} bytes are more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB a sample; "
            "give the column a tile=, or spread the value over several rows"
        )


def checked_count(shape: Shape, item_size: int) -> int:
    """The number of elements in a stored shape, which must be one that could have been written."""
    if math.prod(shape) * item_size > MAX_SAMPLE_BYTES:
        raise Damaged(f"shape {shape} is beyond the size limit of a sample")
    return math.prod(shape)


def describe(value: Any) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"

"""The `Codec` interface that every column kind implements, and checks that codecs share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import Cropped, Crops, Elements, Part
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.limits import MAX_BLOCK_BYTES, MAX_RANK, MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import NewArray

ShapePattern: TypeAlias = tuple[int | None, ...] | None
"""A column's declared shape. An axis of None has any size, and None alone allows any shape."""
Form: TypeAlias = Literal["value", "raw", "pil", "sample", "bytes", "run", "excerpt"]
"""What a sample is read as. "run" is for a whole batch, and "excerpt" is the bytes of an `Excerpt`.
`Codec.decoder` maps the others."""
MODE_AXES: dict[str, Shape] = {"L": (), "LA": (2,), "RGB": (3,), "RGBA": (4,)}
"""The axes after height and width, for each mode that pictures can be read in."""


class Codec(ABC):
    """Turns a value into a sample (bytes and a shape) and back. Stateless, so threads share one."""

    divide_above = MAX_BLOCK_BYTES
    """A sample of more bytes than this is divided into blocks, at any places that `cuts` gives."""
    block_bytes = MAX_BLOCK_BYTES
    """The largest block size for a sample that is divided."""
    item_size = 1
    """The bytes in each number of a sample, for compressors that reorder bytes."""
    slow = False
    """Whether decoding spends most of its time without the GIL, so that threads speed it up."""
    gives_arrays = True
    decodes_in_place = False
    """Whether `decode`, given a `bytearray`, returns a view of it instead of a copy."""
    takes_runs = False
    """Whether arrays and lists of small values are worth packing for `convert_run`."""
    crops_many = False
    """Whether `crop_each` is implemented. A crop of such a kind needs its whole sample."""
    is_timed = False
    """Whether a sample's elements have times, so that it takes a `TimeRange` and has cuts."""
    is_indexed = False
    """Whether a sample is an index followed by a file. The index is read first to locate parts."""
    is_packed = False
    """Whether samples are bit-packed already, so are compressed only if that saves a quarter."""
    bytes_per_element, bytes_per_byte = 0, 1
    """A decoded value's memory is estimated as the larger of `bytes_per_element` times its element
    count and `bytes_per_byte` times its sample's size."""
    fixed_shape: Shape | None = None
    """The shape of every value, where the column declares it."""
    plain_size: int | None = None
    """The size of every sample of a plain column, else None. A column is plain if its samples all
    have one size and can be copied straight into an `empty_batch`."""

    @abstractmethod
    def encode(self, value: Any) -> tuple[Buffer, Shape]:
        """Copies a value into a sample. Raises `Refused` if it would not read back exactly."""

    @abstractmethod
    def decode(self, data: Buffer, shape: Shape) -> Any:
        """Returns the value. It may share memory with `data` only if `data` is a `bytearray`."""

    def convert_run(self, source: "Codec", samples: Samples) -> Samples | None:
        """Does as `convert` for many samples at once, and leaves their Nones as they are.

        Returns None or raises `Refused` if they must be converted one by one.
        """
        return None

    def decode_run(self, samples: Samples) -> list[Any]:
        """Decodes many samples, none of which is None. Values may share their writable data."""
        return [self.decode(data, shape or ()) for data, shape in samples]

    def empty_batch(self, count: int) -> Array:
        """For a plain column, returns an array to copy the bytes of `count` samples into."""
        raise NotImplementedError(f"{type(self).__name__} sets no plain_size")

    def decode_many(self, filled: Array) -> Array:
        """Converts a filled `empty_batch` to the batch of values."""
        return filled

    def decode_each(self, samples: list[Any]) -> list[Any]:
        """Decodes several samples of a kind whose values are not arrays. None stays None."""
        return [None if sample is None else self.decode(sample, ()) for sample in samples]

    def stack(self, values: list[Array]) -> Array:
        """Stacks the values of a column that has a fixed shape into one batch."""
        return np.stack(values) if values else np.empty((0, *(self.fixed_shape or ())), np.uint8)

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        """Returns where a large sample can be divided on its first axis, from offset 0 onwards."""
        return []

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        """Decodes part of a value. Overrides avoid decoding the rest, or accept other parts."""
        if isinstance(part, Cropped):
            if part.indices is None:
                return self.crop(self.decode(data, shape), part)
            return self.crop(self.decode_part(data, shape, Elements(part.indices)), part)
        if not isinstance(part, Elements):
            raise NotImplementedError(f"{type(self).__name__} has no {type(part).__name__}")
        return part.of(self.decode(data, shape))

    def crop_each(
        self,
        samples: list[Any],
        shapes: Sequence[Any],
        views: Sequence[tuple[Crops, NewArray]],
        new_array: NewArray = np.empty,
    ) -> list[Any]:
        """Crops samples once for each view, and returns the results of each view.

        They are one array from the view's allocator, if they are known to be alike, or else a list,
        whose values may lie in memory from `new_array`.
        """
        raise NotImplementedError(f"{type(self).__name__} crops one sample at a time")

    def crop(self, value: Array, part: Cropped) -> Array:
        """Applies `part.window` to a decoded value. `part.indices` must already be applied."""
        cropped: Array = imported("chunkwell_encoders.codecs.cropping").crop_bilinear(value, part)
        return cropped

    def whole_array(self, value: Any) -> Array:
        """For a kind that can be tiled, converts a value such as a file or a list to an array."""
        raise NotImplementedError(f"{type(self).__name__} cannot be tiled")

    def raw_of(self, value: Array) -> Any:
        """For a kind that can be tiled, returns what `raw` would if the value were not tiled."""
        return self.raw(*self.encode(value))

    def sample_of(self, value: Any) -> tuple[Buffer, Shape]:
        """Re-encodes a value, or a part of one, that this codec decoded."""
        return self.encode(value)

    def sample_of_part(self, value: Array, part: Part | None) -> tuple[Buffer, Shape]:
        """Like `sample_of`, for a codec that needs facts from `part`, such as a sound's rate."""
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
        """Returns the sample undecoded, so that it can be stored again."""
        return bytes(data), shape

    def adopt(self, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        """Takes a sample from a column that decodes the same way, re-encoding it only if needed."""
        return data, shape

    def convert(self, source: "Codec", data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        """Converts a sample of any other column to this one. Raises `Refused` as `encode` does.

        A codec overrides this if decoding loses information. For example, a label loses its name.
        """
        return self.encode(source.decode(data, shape))

    def raw(self, data: Buffer, shape: Shape) -> Any:
        """Returns the sample as the contents of a file, without any header that Chunkwell adds."""
        return bytes(data)


def fixed(pattern: ShapePattern) -> Shape | None:
    """Returns the only shape that a pattern allows, or None if it allows several."""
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
            "spread the value over several rows, or for a Tensor, Image or Mask pass tile="
        )


def checked_count(shape: Shape, item_size: int) -> int:
    """Returns the number of elements in a stored shape. Raises `Damaged` if it is too large."""
    if math.prod(shape) * item_size > MAX_SAMPLE_BYTES:
        raise Damaged(f"shape {shape} is beyond the size limit of a sample")
    return math.prod(shape)


def describe(value: Any) -> str:
    is_scalar = isinstance(value, np.ndarray) and not value.ndim
    name = value.dtype if is_scalar else type(value).__name__
    return "None" if value is None else f"a value of type {name}"

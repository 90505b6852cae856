"""Lists of pictures of any sizes, stored as image samples that each follow a header."""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe
from chunkwell_encoders.codecs.image import ImageCodec

_HEADER = struct.Struct("<Qqqq")
"""An image sample's size in bytes, height, width and channels (-1 if it has only two axes)."""


class ImageListCodec(Codec):
    slow = True
    gives_arrays = False
    bytes_per_byte = 10
    divide_above = 0
    header_bytes = _HEADER.size
    """What comes before each picture's image sample."""

    def __init__(self, pictures: ImageCodec) -> None:
        self.pictures = pictures

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        is_one = isinstance(value, str | bytes | os.PathLike) or getattr(value, "ndim", 4) != 4
        if is_one or not isinstance(value, Iterable):
            raise Refused(f"expected a list of pictures, found {describe(value)}")
        parts, size = [], 0
        for number, picture in enumerate(value):
            try:
                data, shape = self.pictures.encode(picture)
                if max(shape) >> 31:
                    raise Refused(f"its shape {shape} has a side of 2**31 or more")
            except Refused as error:
                raise Refused(f"picture {number}: {error}") from error.__cause__
            check_size(size := size + _HEADER.size + len(data))
            parts += [_HEADER.pack(len(data), *(*shape, -1)[:3]), data]
        return b"".join(parts), ()

    def split(self, data: Buffer) -> Iterator[tuple[Buffer, Shape]]:
        """Yields each picture as a sample of the codec `self.pictures`."""
        rest = memoryview(data)
        while len(rest) >= _HEADER.size:
            length, *shape = _HEADER.unpack_from(rest)
            shape = shape[:2] if shape[2] == -1 else shape
            if min(shape) < 0 or (end := _HEADER.size + length) > len(rest):
                break
            yield rest[_HEADER.size : end], tuple(shape)
            rest = rest[end:]
        if rest:
            raise Damaged("the bytes do not make a list of pictures")

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        """Cuts at each picture. In place of times, the cuts hold what `picture_shapes` reads."""
        cuts, offset = [], 0
        for number, (picture, own) in enumerate(self.split(data)):
            cuts.append(Cut(offset, number, own[0] << 32 | own[1], (*own, -1)[2]))
            offset += _HEADER.size + len(picture)
        return cuts

    def decode(self, data: Buffer, shape: Shape) -> list[Array]:
        return [self.pictures.decode(*sample) for sample in self.split(data)]

    def raw(self, data: Buffer, shape: Shape) -> list[bytes]:
        return [self.pictures.raw(*sample) for sample in self.split(data)]

    def pil_of(self, value: Any) -> list[Any]:
        return list(map(self.pictures.pil_of, value))


def picture_shapes(cuts: Array) -> list[Shape]:
    """Returns the shapes of the pictures that begin at some cuts, which are columns of `cuts`."""
    return [
        (sides >> 32, sides & 0xFFFFFFFF, channels)[: 2 + (channels >= 0)]
        for sides, channels in cuts[2:].T.tolist()
    ]

"""Strings and byte strings."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from chunkwell_encoders.base import Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe


class TextCodec(Codec):
    """UTF-8 that keeps lone surrogates, which Python uses for undecodable file names."""

    gives_arrays = False

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if not isinstance(value, str):
            raise Refused(f"expected a str, found {describe(value)}")
        data = value.encode("utf-8", "surrogatepass")
        check_size(len(data))
        return data, ()

    def encode_each(self, values: list[Any]) -> Iterator[bytes]:
        with suppress(TypeError, UnicodeEncodeError):
            yield from map(str.encode, values)

    def decode(self, data: Buffer, shape: Shape) -> str:
        try:
            return str(data, "utf-8", "surrogatepass")
        except UnicodeDecodeError as error:
            raise Damaged(f"the text is not UTF-8: {error}") from error


class BytesCodec(Codec):
    gives_arrays = False

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise Refused(f"expected bytes, found {describe(value)}")
        with memoryview(value) as view:
            check_size(view.nbytes)
        return bytes(value), ()

    def decode(self, data: Buffer, shape: Shape) -> bytes:
        return bytes(data)

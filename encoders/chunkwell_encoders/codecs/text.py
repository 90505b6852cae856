"""Strings and byte strings."""

from typing import Any

import numpy as np

from chunkwell_encoders.base import Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe
from chunkwell_encoders.format.samples import Samples


class TextCodec(Codec):
    """UTF-8 that keeps lone surrogates, which Python uses for undecodable file names."""

    gives_arrays, takes_runs = False, True

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if not isinstance(value, str):
            raise Refused(f"expected a str, found {describe(value)}")
        data = value.encode("utf-8", "surrogatepass")
        check_size(len(data))
        return data, ()

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        check_size(len(samples.data))
        return samples if isinstance(source, TextCodec) else None

    def decode_run(self, samples: Samples) -> list[Any]:
        data = samples.elements(np.uint8)
        if not data.all():
            return super().decode_run(samples)
        return self.decode(np.insert(data, samples.bounds[1:-1], 0).data, ()).split("\0")

    def decode(self, data: Buffer, shape: Shape) -> str:
        try:
            return str(data, "utf-8", "surrogatepass")
        except UnicodeDecodeError as error:
            raise Damaged(f"the text is not UTF-8: {error}") from error


class BytesCodec(Codec):
    gives_arrays, takes_runs = False, True

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise Refused(f"expected bytes, found {describe(value)}")
        with memoryview(value) as view:
            check_size(view.nbytes)
        return bytes(value), ()

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        check_size(len(samples.data))
        return samples if isinstance(source, BytesCodec) else None

    def decode_run(self, samples: Samples) -> list[Any]:
        return samples.split()

    def decode(self, data: Buffer, shape: Shape) -> bytes:
        return bytes(data)

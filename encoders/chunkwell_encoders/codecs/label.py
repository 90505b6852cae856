"""Class labels, stored as 32-bit indices into the column's names."""

import operator
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, describe
from chunkwell_encoders.codecs.casting import as_array, cast
from chunkwell_encoders.codecs.tensor import TensorCodec, conform
from chunkwell_encoders.codecs.text import TextCodec
from chunkwell_encoders.format.samples import Samples


def unknown_name(name: str, names: Sequence[str]) -> Refused:
    known = ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
    return Refused(
        f"{name!r} is not one of the {len(names)} label names ({known}); "
        "add it with writer.add_labels()"
    )


class LabelCodec(Codec):
    item_size = 4
    gives_arrays = False
    fixed_shape = ()
    plain_size = 4
    takes_runs = True

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._indices = {name: index for index, name in enumerate(names)}
        self._count = len(names)

    def add(self, names: list[str]) -> None:
        """Gives each unknown name the next index. Only for a writer's own copy of the codec."""
        for name in names:
            if name not in self._indices:
                self.names.append(name)
                self._indices[name], self._count = self._count, self._count + 1

    def index(self, value: Any) -> int:
        if isinstance(value, str):
            if value not in self._indices:
                raise unknown_name(value, self.names)
            return self._indices[value]
        try:
            index = operator.index(value)
        except TypeError:
            try:  # Any whole number will do: pandas keeps indices as floats if some are missing.
                index = int(conform(value, np.dtype(np.int64), ()))
            except Refused:
                raise Refused(f"expected a label name or index, found {describe(value)}") from None
        if not 0 <= index < self._count:
            raise Refused(f"label index {index} is outside 0 to {self._count - 1}")
        return index

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        return self.index(value).to_bytes(4, "little"), ()

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        value = source.decode(data, shape)
        return self.encode(source.names[value] if isinstance(source, LabelCodec) else value)

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        if isinstance(source, LabelCodec):
            numbers = np.array([self._indices.get(name, -1) for name in source.names])
            indices = numbers[samples.elements("<u4")]
        elif isinstance(source, TextCodec):
            texts = source.decode_run(samples.without_nones())
            found = np.fromiter(map(self._indices.get, texts, repeat(-1)), "<i4", len(texts))
            return Samples.stacked(found).spread(samples.present) if found.min() >= 0 else None
        elif isinstance(source, TensorCodec) and samples.pattern() == ():
            indices = cast(as_array(samples.elements(source.dtype)), np.dtype(np.int64))
        else:
            return None
        if not 0 <= indices.min() <= indices.max() < self._count:
            return None
        return samples.with_elements(indices.astype("<u4"), source.item_size)

    def decode_run(self, samples: Samples) -> list[Any]:
        if (samples.sizes != 4).any():
            return super().decode_run(samples)
        return list(samples.elements("<u4").tolist())

    def decode(self, data: Buffer, shape: Shape) -> int:
        return int.from_bytes(data, "little")

    def empty_batch(self, count: int) -> Array:
        return np.empty(count, np.uint32)

    def decode_many(self, filled: Array) -> Array:
        return filled.astype(np.int64)

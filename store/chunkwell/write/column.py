"""Gathers one column's samples into chunks."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.schema import Column, Label, read_alike, traits_of
from chunkwell.write.copying import TiledValue
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array, Buffer, Refused, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.codecs.label import LabelCodec
from chunkwell_encoders.codecs.labels import LabelsCodec
from chunkwell_encoders.format.builder import (
    BuiltChunk,
    build_chunk,
    build_even_chunk,
    builds_evenly,
)
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.limits import MAX_CHUNK_ROWS, MAX_SAMPLE_BYTES

Sample = tuple[Buffer, Shape | None]


_SMALL_SAMPLE_BYTES = 4 << 10
_LONG_RECORDING_BYTES = 8 << 20


class ColumnWriter:
    """Buffers one column's samples, uploads each full chunk, and lists it in `entries`."""

    def __init__(self, kind: Column, chunk_size: int, uploads: Uploads) -> None:
        self.entries: list[Entry] = []
        self._chunk_size, self._uploads = chunk_size, uploads
        self._start_chunk()
        self.set_kind(kind)

    def set_kind(self, kind: Column) -> None:
        self._kind, self.nullable, self._has_new_labels = kind, kind.nullable, False
        self._compressor = traits_of(kind).compressor
        self._set_codec(traits_of(kind).codec)
        # In an "even" column all samples have one size, so chunks are built from joined bytes.
        self._even = not kind.nullable and builds_evenly(traits_of(kind).codec)

    def _set_codec(self, codec: Codec) -> None:
        self.codec = codec
        encode = self._encoder()
        self.encode: Callable[[Any], Sample] = (
            (lambda value: (b"", None) if value is None else encode(value))
            if self.nullable
            else encode
        )
        self._converter: tuple[Column, Callable[[bytes, Shape], Sample]] | None = None

    def _encoder(self) -> Callable[[Any], Sample]:
        return self.codec.encode

    @property
    def kind(self) -> Column:
        """The column's kind, with any added labels. Rebuilding it takes time for every label."""
        if self._has_new_labels and isinstance(self.codec, LabelCodec | LabelsCodec):
            self.set_kind(replace(self._kind, names=self.codec.names))  # type: ignore[call-arg]
        return self._kind

    def add_labels(self, names: Iterable[str]) -> None:
        """Adds class names to a label column. Raises `SchemaError`, adding none, for a non-str."""
        checked = Label(list(dict.fromkeys(names))).names
        if not self._has_new_labels:  # The kind's own codec is shared with readers.
            self._set_codec(copy.deepcopy(self.codec))
            self._has_new_labels = True
        assert isinstance(self.codec, LabelCodec | LabelsCodec)
        try:
            self.codec.add(list(checked))
        except Refused as error:
            raise SchemaError(str(error)) from None

    def filler(self) -> Sample:
        """Returns the sample for a deleted row: None, or zeros if fixed-size and not nullable."""
        size = None if self.nullable else self.codec.plain_size
        return (b"", None) if size is None else (bytes(size), self.codec.fixed_shape)

    def discard_sample(self, sample: Sample) -> None:
        """Deletes any files that were written in encoding a sample that will not be added."""

    def convert(self, source: Column, sample: tuple[bytes, Shape] | TiledValue) -> Sample:
        """Converts a sample of another column to the form that this column stores."""
        if isinstance(sample, TiledValue):
            return self.encode(sample[(...,)])
        known = self._converter
        if known is None or known[0] is not source:
            known = self._converter = source, self._converter_from(source)
        return known[1](*sample)

    def _converter_from(self, source: Column) -> Callable[[bytes, Shape], Sample]:
        if read_alike(source, self._kind):
            return self.codec.adopt
        theirs, encode = traits_of(source), self.encode
        # `self.encode`, unlike the codec, turns a JSON null into a missing value.
        if theirs.export == "json":
            return lambda data, shape: encode(theirs.codec.decode(data, shape))
        return partial(self.codec.convert, theirs.codec)

    def _start_chunk(self) -> None:
        # Make new lists instead of clearing these, since `mark` may still refer to the old ones.
        self._parts: list[Buffer] = []  # Each holds one sample or several.
        self._sizes: list[int] = []  # One per sample, but unused in an even column.
        self._shapes: list[Shape | None] = []
        self._size = 0

    def add(self, sample: Sample) -> None:
        data, shape = sample
        if self._size + len(data) > self._chunk_size or len(self._shapes) >= MAX_CHUNK_ROWS:
            self.flush()
        self._parts.append(data)
        self._sizes.append(len(data))
        self._shapes.append(shape)
        self._size += len(data)
        if (
            len(data) > _LONG_RECORDING_BYTES
            and self.codec.is_timed
            and len(data) > self._chunk_size
        ):
            # Otherwise this long recording would stay in memory while the next is encoded.
            self.flush()
            self._uploads.wait()

    def try_add_many(self, values: list[Any]) -> bool:
        """Fast path that encodes and adds several small values together. Returns whether it did.

        It adds nothing if they do not all fit in the current chunk, or if any needs `encode`.
        """
        if not self._sizes or self._sizes[-1] > _SMALL_SAMPLE_BYTES:
            return False  # Large values would seldom fit, and so be encoded twice.
        if self.nullable and any([value is None for value in values]):
            return False
        samples, size, limit = [], self._size, min(self._chunk_size, MAX_SAMPLE_BYTES)
        for data in self.codec.encode_each(values):
            if (size := size + len(data)) > limit:
                return False
            samples.append(data)
        if len(samples) < len(values) or len(self._shapes) + len(samples) > MAX_CHUNK_ROWS:
            return False
        # Join the samples while they are still in the processor's cache.
        self._parts.append(b"".join(samples))
        self._sizes.extend(map(len, samples))
        self._shapes += [()] * len(samples)
        self._size = size
        return True

    def add_rows(self, array: Array) -> None:
        """Adds each row of an array of the column's dtype and shape as a sample."""
        shape = array.shape[1:]
        if not self._even:
            for row in range(len(array)):
                self.add((array[row : row + 1].tobytes(), shape))
            return
        capacity = max(min(self._chunk_size // array[:1].nbytes, MAX_CHUNK_ROWS), 1)
        done = 0
        while done < len(array):
            if len(self._shapes) >= capacity:
                self.flush()
            taken = array[done : done + capacity - len(self._shapes)]
            done += len(taken)
            self._parts.append(taken.tobytes())
            self._shapes += [shape] * len(taken)
            self._size += taken.nbytes

    def flush(self) -> None:
        if not self._shapes:
            return
        if self._even:
            data, shape = b"".join(self._parts), self.codec.fixed_shape or ()
            chunk = build_even_chunk(data, len(self._shapes), shape, self._compressor)
        else:
            sizes = np.array(self._sizes, np.int64)
            chunk = build_chunk(self._parts, self._shapes, self.codec, self._compressor, sizes)
        self._upload(chunk, len(self._shapes), self._tile_bytes(self._parts))
        self._start_chunk()

    def _tile_bytes(self, samples: Sequence[Buffer]) -> int:
        return 0

    def _upload(self, chunk: BuiltChunk, rows: int, tile_bytes: int) -> None:
        body, footer, digest = chunk
        entry = Entry(
            self._uploads.new_id(),
            0,
            rows,
            1,
            len(body) + len(footer),
            len(body),
            f"{digest:016x}",
            tile_bytes,
        )
        self._uploads.add(entry.key, [body, footer])
        self.entries.append(entry)

    def mark(self) -> Callable[[], None]:
        """Returns a function that rolls back the samples added after this call."""
        parts, sizes, shapes, size = self._parts, self._sizes, self._shapes, self._size
        entry_count, part_count, rows = len(self.entries), len(parts), len(shapes)

        def roll_back() -> None:
            del self.entries[entry_count:], parts[part_count:], sizes[rows:], shapes[rows:]
            self._parts, self._sizes, self._shapes, self._size = parts, sizes, shapes, size

        return roll_back

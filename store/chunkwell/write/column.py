"""Encodes one column's values, and gathers the samples into chunks."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.interchange.frames import pieces
from chunkwell.interchange.runs import Run, run_of
from chunkwell.read.column_view import ColumnView, view_of_column
from chunkwell.read.runs import table_runs
from chunkwell.schema import Column, Label, read_alike, traits_of
from chunkwell.write.copying import TiledValue, stored_rows
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Buffer, Refused, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.codecs.json import JsonCodec
from chunkwell_encoders.codecs.label import LabelCodec
from chunkwell_encoders.codecs.labels import LabelsCodec
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.samples import NO_SAMPLE, Sample, Samples
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_GROUP_BYTES, _FEW_SAMPLES, _JSON_AT_ONCE = 1 << 20, 8, 512
_LONG_RECORDING_BYTES, _FILLER_BYTES = 8 << 20, 4 << 20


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

    def _set_codec(self, codec: Codec) -> None:
        self.codec = codec
        encode = self._encoder()
        self.encode: Callable[[Any], Sample] = (
            (lambda value: NO_SAMPLE if value is None else encode(value))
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

    def fillers(self, count: int) -> Samples:
        """Returns samples for deleted rows: None, or zeros if fixed-size and not nullable."""
        if self.nullable or self.codec.plain_size is None:
            return Samples(b"", np.zeros(count, np.int64), np.full((1, count), -1))
        item = f"V{self.codec.item_size}"
        return Samples.stacked(np.zeros((count, *(self.codec.fixed_shape or ())), item))

    @property
    def fillers_at_once(self) -> int:
        return max(_FILLER_BYTES // max(self.codec.plain_size or 0, 64), 1)

    def add_fillers(self, count: int) -> None:
        for first in range(0, count, self.fillers_at_once):
            self.add_run(self.fillers(min(self.fillers_at_once, count - first)))

    def discard_sample(self, sample: Sample) -> None:
        """Deletes any files that were written in encoding a sample that will not be added."""

    def encode_all(self, values: Any) -> Iterator[Samples]:
        """Encodes a container that `column_values` has checked. The runs may share its memory.

        If a value is `Refused`, all those before it are yielded first.
        """
        if isinstance(values, ColumnView):
            yield from self._copies(values)
            return
        for piece in pieces(values, self.kind):
            run = piece if isinstance(piece, Run) else self.codec.takes_runs and run_of(piece)
            if run and (samples := self._whole_run(run.kind, run.samples)) is not None:
                yield samples
                continue
            each = piece.values() if isinstance(piece, Run) else piece
            is_whole = type(each) is list and not (self.nullable and type(None) in map(type, each))
            if is_whole and isinstance(self.codec, JsonCodec):
                yield from _json_runs(self.codec, cast(list[Any], each))
            else:
                yield from grouped(map(self.encode, each))

    def _copies(self, source: ColumnView) -> Iterator[Samples]:
        view, kind = view_of_column(source), source.kind
        if traits_of(kind).tile_kind:
            values = (row[source.name] for row in stored_rows(view))
            yield from grouped(self.convert(kind, value) for value in values)
        else:
            for samples in table_runs(view.table, source.name):
                yield from self.convert_all(kind, samples)

    def convert_all(self, source: Column, samples: Samples) -> Iterator[Samples]:
        """Converts the samples of another column, as `encode_all` does values."""
        if (converted := self._whole_run(source, samples)) is not None:
            return iter([converted])
        each = (None if shape is None else (data, shape) for data, shape in samples)
        return grouped(self.convert(source, sample) for sample in each)

    def _whole_run(self, source: Column, samples: Samples) -> Samples | None:
        """Converts samples all at once, or returns None if each needs a look."""
        if samples.present is not None and not (self.nullable and samples.present.any()):
            return samples if self.nullable else None
        if read_alike(source, self._kind) and not self.codec.is_timed:
            return samples
        with suppress(Refused):
            return self.codec.convert_run(traits_of(source).codec, samples)
        return None

    def convert(self, source: Column, sample: tuple[bytes, Shape] | TiledValue | None) -> Sample:
        """Converts a sample of another column to the form that this column stores."""
        if sample is None:
            return self.encode(None)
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
        self._runs: list[Samples] = []
        self._parts: list[Buffer] = []
        """With `_shapes`, the samples that were added one by one after the last of `_runs`."""
        self._shapes: list[Shape | None] = []
        self._size = self.buffered = 0

    def add(self, sample: Sample) -> None:
        data, shape = sample
        if self._size + len(data) > self._chunk_size or self.buffered >= MAX_CHUNK_ROWS:
            self.flush()
        self._parts.append(data)
        self._shapes.append(shape)
        self._size += len(data)
        self.buffered += 1
        if len(data) > _LONG_RECORDING_BYTES:
            self._write_if_long_recording()

    def _write_if_long_recording(self) -> None:
        """Otherwise a long recording would stay in memory while the next is encoded."""
        if self.codec.is_timed and self._size > max(self._chunk_size, _LONG_RECORDING_BYTES):
            self.flush()
            self._uploads.wait()

    def add_run(self, samples: Samples) -> None:
        """Adds samples, into the same chunks as `add` would. It copies any that could change."""
        if len(samples) < _FEW_SAMPLES and len(samples.data) < _GROUP_BYTES:
            for sample in samples:  # A run takes more memory than these would.
                self.add(sample)
            return
        done = 0
        while done < len(samples):
            run = samples.cut(done, done + MAX_CHUNK_ROWS - self.buffered)
            if len(run.data) > (room := self._chunk_size - self._size):
                run = run.cut(0, max(run.count_within(room), 0 if self.buffered else 1))
            if len(run):
                self._end_single_samples()
                self._runs.append(run.owned())
                self._size, self.buffered = self._size + len(run.data), self.buffered + len(run)
            if (done := done + len(run)) < len(samples):
                self.flush()
        self._write_if_long_recording()

    def _end_single_samples(self) -> None:
        if self._shapes:
            self._runs.append(Samples.of_parts(self._parts, self._shapes))
            self._parts, self._shapes = [], []

    def last(self, count: int) -> Samples:
        """Returns the last samples added, of which `count` must still be `buffered`."""
        self._end_single_samples()
        kept: list[Samples] = []
        while count > 0:
            run = self._runs[~len(kept)]
            kept.append(run.cut(max(len(run) - count, 0), len(run)))
            count -= len(run)
        return Samples.join(kept[::-1])

    def flush(self) -> None:
        if not self.buffered:
            return
        samples = self.last(self.buffered)
        body, footer, digest = build_chunk(samples, self.codec, self._compressor)
        size, tile_bytes = len(body) + len(footer), self._tile_bytes(samples)
        key, checksum = self._uploads.new_id(), f"{digest:016x}"
        entry = Entry(key, 0, len(samples), 1, size, len(body), checksum, tile_bytes)
        self._uploads.add(entry.key, [body, footer])
        self.entries.append(entry)
        self._start_chunk()

    def _tile_bytes(self, samples: Samples) -> int:
        return 0

    def mark(self) -> Callable[[], None]:
        """Returns a function that rolls back the samples added after this call."""
        lists: list[Any] = [self.entries, self._runs, self._parts, self._shapes]
        lengths, counts = list(map(len, lists)), (self._size, self.buffered)

        def roll_back() -> None:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            _, self._runs, self._parts, self._shapes = lists
            self._size, self.buffered = counts

        return roll_back


def _json_runs(codec: JsonCodec, values: list[Any]) -> Iterator[Samples]:
    """Encodes a few values at a time, which then stay in the processor's cache."""
    for first in range(0, len(values), _JSON_AT_ONCE):
        some = values[first : first + _JSON_AT_ONCE]
        yield (start := codec.encode_start(some, _GROUP_BYTES))
        if len(start) < len(some):
            yield from grouped(map(codec.encode, some[len(start) :]))


def grouped(samples: Iterable[Sample]) -> Iterator[Samples]:
    """Joins samples into runs of about `_GROUP_BYTES`. Those before a refusal are yielded too."""
    group: list[Sample] = []
    size = 0
    try:
        for sample in samples:
            group.append(sample)
            if (size := size + len(sample[0]) + 16) > _GROUP_BYTES:
                yield Samples.of(group)
                group, size, sample = [], 0, NO_SAMPLE  # Frees a long recording.
    except Refused:
        yield Samples.of(group)
        raise
    yield Samples.of(group)

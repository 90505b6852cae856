"""Turns inputs into samples, on several threads and in order, and takes each row's fingerprint."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby, islice, repeat
from typing import Any, NamedTuple, cast

import numpy as np

from chunkwell.errors import InputError, MissingExtraError, SchemaError
from chunkwell.importers.ledger import UNKNOWN, Entry, digest, origin_digest
from chunkwell.importers.pictures import checked_picture
from chunkwell.importers.plan import ImportPlan, Input, InputBatch, Row, each_input
from chunkwell.importers.report import Remarks
from chunkwell.importers.resampling import CastSound, resampled
from chunkwell.schema import Column, traits_of
from chunkwell.schema.media import Audio
from chunkwell.util.pool import Pool
from chunkwell.versions.lease import Lease
from chunkwell.write.copying import StoredRow
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array, Refused, checksum
from chunkwell_encoders.codecs.casting import as_array, is_torch_tensor
from chunkwell_encoders.codecs.files import read_file
from chunkwell_encoders.format.samples import Sample, Samples, seed_for

_TASK_BYTES, _MAX_TASK_INPUTS, _SLAB_ELEMENTS = 4 << 20, 64, 4 << 20
_LEAST_BATCH_ROWS, _MOST_BATCH_BYTES, _PARTS = 32, 32 << 20, 16
_PICTURE_EXPORTS = ("image", "frames")
LEFT_OUT = 1
"""The fingerprint of an item for which the user's function returned None."""


class Outcome(NamedTuple):
    """The result of making and encoding one input's row."""

    name: str
    entry: Entry
    result: list[Sample] | Exception | None
    """The row's samples, the error that it raised, or None if the function left it out."""
    remarks: Remarks | None

    @property
    def reason(self) -> str:
        error = self.result
        if isinstance(error, SchemaError):  # Its message names a dataset row, not the input.
            prefix = f"column {error.column!r}: " if error.column else ""
            return prefix + (error.reason or str(error))
        is_ours = isinstance(error, InputError | Refused | MissingExtraError)
        return str(error) if is_ours else f"{type(error).__name__}: {error}"

    @property
    def problem(self) -> str:
        return f"{self.name}: {self.reason}"


class BatchOutcome(NamedTuple):
    """The result of encoding a batch in which no input is bad."""

    origin: int
    contents: Array
    """Each row's fingerprint."""
    runs: list[Samples]
    """Each column's samples."""
    batch: InputBatch | None


class Encoder:
    """Makes and fingerprints rows of `schema`. With `checks`, it also looks for damaged images."""

    def __init__(
        self, plan: ImportPlan, schema: Mapping[str, Column], lease: Lease, checks: bool = True
    ) -> None:
        self._checks, self._has_paths = checks, plan.has_paths
        self._unchecked, self._bits = plan.unchecked, plan.bits
        self._left_out = {*plan.unchecked} - schema.keys()
        self.source, self._stamp = digest(plan.source), digest(*plan.stamp)
        self._pictures = {
            name: kind
            for name, kind in schema.items()
            if traits_of(kind).export in _PICTURE_EXPORTS
        }
        self._sounds = [name for name, kind in schema.items() if isinstance(kind, Audio)]
        self.tiled = {name for name, kind in schema.items() if traits_of(kind).tile_kind}
        self._seeds = [(name, digest(name)) for name in schema]
        self._schema = schema
        untiled = {name: kind for name, kind in schema.items() if name not in self.tiled}
        self._dry_writer = RowWriter(lease, untiled, 1, 0)
        self._takes_batches = schema and not (self._pictures or self._sounds or self.tiled)
        self._origin = "", origin_digest("")
        """The last origin and its digest, cached because a table's rows share one origin."""

    def keys_of(self, one: Input | InputBatch) -> tuple[int, int]:
        """Returns the digests of the input's origin and stamp. The second may be `UNKNOWN`."""
        known = self._origin
        if known[0] != one.origin:
            known = self._origin = one.origin, origin_digest(one.origin)
        if isinstance(one, InputBatch) or one.stamp is None or None in one.stamp:
            return known[1], UNKNOWN
        return known[1], digest(self._stamp, one.stamp)

    def outcomes(
        self, encode: Callable[[Row], list[Sample]], inputs: Iterable[Input | InputBatch]
    ) -> Iterator[Outcome | BatchOutcome]:
        """Encodes batches, and each other input's row. An error is in its outcome, not raised."""
        for is_batch, group in groupby(inputs, lambda one: isinstance(one, InputBatch)):
            if not (is_batch and self._takes_batches):
                yield from self.row_outcomes(encode, each_input(group))
                continue
            for batch in group:
                yield from self._batch_outcomes(encode, cast(InputBatch, batch))

    def _batch_outcomes(
        self, encode: Callable[[Row], list[Sample]], batch: InputBatch
    ) -> Iterator[Outcome | BatchOutcome]:
        """Encodes a batch whole, or in parts if it is too large or a value is refused."""
        size = batch.size
        if size < _LEAST_BATCH_ROWS or batch.columns.keys() - self._schema.keys() - self._left_out:
            yield from self.row_outcomes(encode, batch.inputs())
            return
        if (runs := self._runs_of(batch)) is None:
            parts = map(batch.take, np.array_split(np.arange(size), min(_PARTS, size)))
            yield from chain.from_iterable(self._batch_outcomes(encode, part) for part in parts)
            return
        contents = np.zeros(size, np.uint64)
        for (name, seed), samples in zip(self._seeds, runs, strict=True):
            if name not in self._unchecked:
                contents ^= samples.digests(seed)
        contents = np.maximum(contents, np.uint64(LEFT_OUT + 1))
        yield BatchOutcome(origin_digest(batch.origin), contents, runs, batch)

    def _runs_of(self, batch: InputBatch) -> list[Samples] | None:
        runs, room = [], _MOST_BATCH_BYTES
        with suppress(SchemaError):
            for name in self._schema:
                values, parts = batch.columns.get(name, repeat(None, batch.size)), []
                for part in self._dry_writer.encode_all(name, values, range(batch.size)):
                    parts.append(part)
                    if (room := room - len(part.data)) < 0:
                        return None
                runs.append(Samples.join(parts))
            return runs
        return None

    def row_outcomes(
        self, encode: Callable[[Row], list[Sample]], inputs: Iterable[Input]
    ) -> Iterator[Outcome]:
        remarks = Remarks()
        for one in inputs:
            remarks = Remarks() if remarks.has_notes else remarks
            result: list[Sample] | Exception | None
            with remarks:
                remarks.input = one.name
                try:
                    result, content = None, LEFT_OUT
                    if (row := one.make()) is not None:
                        result = encode(row := self._prepared(row))
                        content = self.fingerprint(result, row)
                except Exception as error:
                    result, content = error, UNKNOWN
            origin, stamp = self.keys_of(one)
            entry = origin, self.source, UNKNOWN if content == UNKNOWN else stamp, content
            has_notes = content != UNKNOWN and remarks.has_notes
            yield Outcome(one.name, entry, result, remarks if has_notes else None)

    def dry_run(self, row: Row) -> list[Sample]:
        """Encodes a row for `fingerprint` without writing anything, so it skips tiled values."""
        rest = row
        if self.tiled:
            rest = {name: value for name, value in row.items() if name not in self.tiled}
            rest = StoredRow(row.schema, rest) if isinstance(row, StoredRow) else rest
        samples = zip(self._dry_writer.columns, self._dry_writer.encode_row(rest), strict=True)
        return self.in_order(dict(samples), row)

    def in_order(self, untiled: Mapping[str, Sample | None], row: Row) -> list[Sample]:
        """Returns a sample for each column in schema order, with placeholders for tiled values."""
        tiled = {name: (b"", ()) for name in self.tiled if row.get(name) is not None}
        return [untiled.get(name) or tiled.get(name) or (b"", None) for name in self._schema]

    def _prepared(self, row: Row) -> Row:
        """Returns the row to store. Pictures are checked, and they and sounds may be converted."""
        if not (self._pictures or self._sounds or self._left_out) or isinstance(row, StoredRow):
            return row
        row = {name: value for name, value in row.items() if name not in self._left_out}
        for name in self._sounds:
            if isinstance(row.get(name), CastSound):
                row[name] = resampled(row[name])
        for name, kind in self._pictures.items():
            checked = partial(checked_picture, kind=kind, checks=self._checks, bits=self._bits)
            if traits_of(kind).export == "image" and name in row:
                row[name] = checked(row[name])
            elif isinstance(row.get(name), list | tuple):
                row[name] = list(map(checked, row[name]))
        return row

    def fingerprint(self, samples: Sequence[Sample], row: Row) -> int:
        """Returns a digest of a row's stored values, which is never `UNKNOWN` or `LEFT_OUT`.

        It does not depend on the order of the columns, or on columns that hold None.
        """
        total = 0
        for (name, seed), (data, shape) in zip(self._seeds, samples, strict=True):
            if shape is None or name in self._unchecked:
                continue
            if name in self.tiled:  # Its sample lists chunk names, which differ on every write.
                if not (isinstance(row, StoredRow) and isinstance(row[name], tuple)):
                    total ^= _digest_of_tiled(row[name], seed)
                    continue
                data, shape = row[name]
            if name == "path" and self._has_paths:
                # Only the base name counts: adding files can change which folders are stripped.
                data = bytes(data).rpartition(b"/")[2]
            total ^= checksum(data, seed_for(shape, seed))
        return max(total, LEFT_OUT + 1)


def _digest_of_tiled(value: Any, seed: int) -> int:
    """Returns a digest of a tiled column's value: a file, or an array that is read in slabs."""
    if isinstance(value, bytes | str | os.PathLike):
        return checksum(read_file(value) or b"", seed)
    if is_torch_tensor(value) or not (hasattr(value, "shape") and hasattr(value, "__getitem__")):
        value = as_array(value)
    shape = tuple(map(int, value.shape))
    # Slabs are cut along the outermost axis whose slices each fit within `_SLAB_ELEMENTS`.
    axis = next(n for n in range(len(shape)) if np.prod(shape[n + 1 :]) <= _SLAB_ELEMENTS)
    slice_elements = int(np.prod(shape[axis + 1 :]))
    step = _SLAB_ELEMENTS // max(slice_elements, 1)
    seed = digest(seed, shape)
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            box = (*(slice(n, n + 1) for n in outer), slice(start, start + step))
            seed = checksum(np.asarray(value[box]).tobytes(), seed)
    return seed


def _encoded_bytes(outcome: Outcome | BatchOutcome) -> int:
    if isinstance(outcome, BatchOutcome):
        return _TASK_BYTES
    return sum(len(data) for data, _ in outcome.result) if isinstance(outcome.result, list) else 0


def in_parallel(
    inputs: Iterable[Input | InputBatch],
    work: Callable[[Iterable[Input | InputBatch]], Iterable[Outcome | BatchOutcome]],
    workers: int,
) -> Iterator[Outcome | BatchOutcome]:
    """Runs `work` on groups of inputs in a thread pool, and yields the outcomes in order.

    With fewer than two workers it runs on the caller's thread, and reads no input ahead.
    """
    remaining = iter(inputs)
    if workers < 2:
        yield from work(remaining)
        return
    size = 1
    tasks = iter(lambda: list(islice(remaining, size)), [])  # Each task reads `size` anew.
    pool: Pool[list[Outcome | BatchOutcome]] = Pool("import", workers, 2 * workers)
    with pool:
        for outcomes in pool.map(lambda task: list(work(task)), tasks):
            encoded_bytes = sum(map(_encoded_bytes, outcomes))
            # Later tasks aim at `_TASK_BYTES` each, and at most double in size at each step.
            ideal_size = max(len(outcomes) * _TASK_BYTES // max(encoded_bytes, 1), 1)
            size = min(ideal_size, 2 * size, _MAX_TASK_INPUTS)
            yield from outcomes

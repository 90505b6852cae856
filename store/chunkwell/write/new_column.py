"""Adds or replaces a column, from values or from a function. No other column is rewritten."""

import sys
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import ConflictError, SchemaError
from chunkwell.interchange.frames import (
    as_sequence,
    check_in_row_order,
    column_values,
    warn_of_json_strings,
)
from chunkwell.read.batch import Batch, batch_to_rows, read_batch, read_plan
from chunkwell.read.column_plan import Plan
from chunkwell.read.scan import small_plans
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.schema import Column, checked_schema, column_to_json
from chunkwell.util.failures import error_for_row
from chunkwell.util.machine import usable_cores
from chunkwell.util.pool import Pool
from chunkwell.util.progress import progress_bar
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, new_id
from chunkwell.versions.tree import Trees
from chunkwell.write.columns import check_free, same_column
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.samples import Samples

_FILLER_BYTES, _ROWS_AT_ONCE = 4 << 20, 64


class ValueSource(NamedTuple):
    """Where a column's values come from: `values`, or else `fn` applied to the columns `inputs`."""

    values: Any
    fn: Callable[[dict[str, Any]], Any] | None
    inputs: Sequence[str]
    batch_size: int | None
    workers: int | None


def add_column(
    base: Snapshot,
    name: str,
    kind: Column,
    source: ValueSource,
    replaces: bool,
    progress: bool | None,
) -> Manifest:
    manifest = base.manifest
    checked_schema({name: kind})
    old = manifest.columns.get(name) if replaces else None
    if old is None:
        check_free(manifest, name, kind, "; pass replace=True to replace it")
    with Lease(base.storage.uncached()) as lease:
        writer = RowWriter(lease, {name: kind}, manifest.chunk_size, 0)
        try:
            with progress_bar(progress, name, base.length, "row") as bar:
                _ColumnFiller(base, writer, name).fill(source, bar)
            chunks = writer.finish()[name]
        finally:
            writer.uploads.discard()
        trees = Trees(lease.storage, lease)
        # A replacement of the same kind keeps the id, so that other writers, diffs and merges see
        # it as the same column.
        is_same = old and column_to_json(old.kind) == column_to_json(kind)
        key = old.id if old and is_same else new_id()[:16]
        added = StoredColumn(key, kind, trees.append(ChunkIndex(), chunks))
        trees.sync()

        def is_changed(head: Manifest, used: str) -> bool:
            now, then = same_column(base, head, used), manifest.columns[used]
            is_retyped = used == name and now.kind != then.kind
            return is_retyped or now.table.entries != then.table.entries

        def change(head: Manifest) -> Manifest:
            if old is None:
                check_free(head, name, kind)
            same_rows = (head.layout, head.stored_rows) == (manifest.layout, manifest.stored_rows)
            watched = [*source.inputs, name] if old else source.inputs
            if not same_rows or any(is_changed(head, used) for used in watched):
                raise ConflictError(
                    f"rows were added or changed since version {manifest.version}, from which "
                    f"{name!r} was computed; call refresh() and add it again"
                )
            lease.keep()
            return replace(head, columns={**head.columns, name: added})

        message = f"{'replace' if old else 'add'} column {name}"
        return commit(lease.storage, manifest, change, message)


class _ColumnFiller:
    """Writes a value for each row in turn. Deleted rows keep their place, and get a filler."""

    def __init__(self, base: Snapshot, writer: RowWriter, name: str) -> None:
        self._base, self._writer, self._name = base, writer, name
        self._column = writer.columns[name]
        self._rows = self._stored = 0
        """The numbers of live rows and of stored rows, which include fillers, written so far."""

    def fill(self, source: ValueSource, bar: Any) -> None:
        threads = source.workers or min(usable_cores(), 2 if source.batch_size else 8)
        with Pool[Any]("column", threads, threads if source.batch_size else 2 * threads) as pool:
            if source.fn is None:
                parts = self._from_values(source.values)
            elif source.batch_size is None:
                parts = self._from_rows(source.fn, source.inputs, pool)
            else:
                parts = self._from_batches(source.fn, source, pool)
            for samples in parts:
                self._add(samples)
                bar.update(len(samples))
        self._add_until(self._base.manifest.stored_rows, np.arange(0), Samples.of([]))

    def _add(self, samples: Samples) -> None:
        """Appends the samples of the next live rows, with fillers for deleted rows among them."""
        first, self._rows = self._rows, self._rows + len(samples)
        if self._rows > self._base.length:
            raise self._wrong_length(f"over {self._base.length:,}")
        if (end := self._base.route_one(self._rows - 1)[1] + 1) - self._stored == len(samples):
            self._column.add_run(samples)
            self._stored = end
        else:
            self._add_until(end, self._base.deletions.stored_range(first, self._rows), samples)

    def _add_until(self, end: int, stored: Array, samples: Samples) -> None:
        """Appends up to the stored row `end`: `samples` at the rows `stored`, and else fillers."""
        step = max(_FILLER_BYTES // max(self._column.codec.plain_size or 0, 64), 1)
        for start in range(self._stored, end, step):
            low, high = stored.searchsorted([start, start + step]).tolist()
            fillers = self._column.fillers(min(step, end - start))
            self._column.add_run(fillers.replaced(stored[low:high] - start, samples.cut(low, high)))
        self._stored = end

    def _encoded(self, values: Any, first: int) -> Iterator[Samples]:
        warn_of_json_strings(values, self._name, self._column.kind)
        return self._writer.encode_all(self._name, values, range(first, sys.maxsize))

    def _wrong_length(self, count: object) -> SchemaError:
        return SchemaError(
            f"column {self._name!r} was given {count} values, but there are "
            f"{self._base.length:,} rows"
        )

    def _from_values(self, given: Any) -> Iterator[Samples]:
        check_in_row_order(given)
        values, total = column_values(given, self._name), self._base.length
        if not isinstance(values, Sized):
            values = islice(values, total + 1)
        elif len(values) != total:
            raise self._wrong_length(f"{len(values):,}")
        yield from self._encoded(values, 0)
        if self._rows < total:
            raise self._wrong_length(f"{self._rows:,}")

    def _from_rows(
        self, fn: Callable[..., Any], inputs: Sequence[str], pool: Pool[Any]
    ) -> Iterator[Samples]:
        def compute(task: tuple[range, Plan]) -> Samples:
            (numbers, plan), samples = task, []
            rows = batch_to_rows(self._base, read_plan(plan), len(numbers))
            for number, row in zip(numbers, rows, strict=True):
                try:
                    value = fn(row)
                except Exception as error:
                    raise error_for_row(
                        error, number, f"the function for {self._name!r}"
                    ) from error
                samples.append(self._writer.encode(self._name, value, number))
            return Samples.of(samples)

        return pool.map(compute, small_plans(View(self._base, inputs), max_rows=_ROWS_AT_ONCE))

    def _from_batches(
        self, fn: Callable[..., Any], source: ValueSource, pool: Pool[Any]
    ) -> Iterator[Samples]:
        """Calls `fn` on each batch, and encodes its results.

        Unless `workers` is given, the pool only reads, and `fn` runs on the caller's thread so that
        thread-local state such as `torch.no_grad` applies.
        """
        name, total, size = self._name, self._base.length, source.batch_size or 1

        def read(first: int) -> tuple[range, Batch]:
            rows = range(first, min(first + size, total))
            return rows, read_batch(self._base, np.arange(rows.start, rows.stop), source.inputs)

        def compute(rows: range, batch: Batch) -> Samples:
            try:
                result = fn(batch)
            except Exception as error:
                what = f"the function for {name!r}, on rows {rows[0]} to {rows[-1]},"
                raise error_for_row(error, rows[0], what) from error
            check_in_row_order(result)
            values = as_sequence(column_values(result, name))
            if len(values) != len(rows):
                raise SchemaError(
                    f"the function for {name!r} gave {len(values):,} values for a batch of "
                    f"{len(rows):,} rows, from row {rows[0]}"
                )
            # Copy at once, since a model may reuse its output buffer.
            return Samples.join(list(self._encoded(values, rows[0]))).owned()

        firsts = range(0, total, size)
        if source.workers is not None:
            return pool.map(lambda first: compute(*read(first)), firsts)
        return (compute(*task) for task in pool.map(read, firsts))

"""Runs the function of `add_column` on rows or batches, and encodes its results."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.interchange.frames import (
    as_sequence,
    check_in_row_order,
    column_values,
)
from chunkwell.read.batch import Batch, batch_to_rows, read_batch, read_plan
from chunkwell.read.column_plan import Plan
from chunkwell.read.derived import Selected
from chunkwell.read.ids import ids_of
from chunkwell.read.scan import small_plans
from chunkwell.read.views import View
from chunkwell.stream.batch_builder import BatchBuilder
from chunkwell.stream.collation import Collator
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.recipe import Recipe
from chunkwell.stream.sharding import Step
from chunkwell.util.failures import error_for_row
from chunkwell.util.machine import usable_cores
from chunkwell.util.pool import Pool
from chunkwell.write.new_values import encoded
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples

_ROWS_AT_ONCE, _CROPPED_AT_ONCE, _MOST_THREADS = 64, 8, 8


class ColumnFunction(NamedTuple):
    """The arguments of `Dataset.add_column` that say how values are computed."""

    fn: Callable[[dict[str, Any]], Any]
    columns: Sequence[str] | None
    batch_size: int | None
    workers: int | None
    crop: Crop | Mapping[str, Crop] | None

    def samples(
        self, writer: RowWriter, view: View, rows: range | Array
    ) -> Generator[Samples, None, None]:
        """Computes and encodes the values of some rows, for the writer's one column."""
        is_light = self.batch_size and self.crop is None
        threads = self.workers or min(usable_cores(), 2 if is_light else _MOST_THREADS)
        compute = self._from_batches if self.batch_size else self._from_rows
        with Pool[Any]("column", threads, threads if self.batch_size else 2 * threads) as pool:
            yield from compute(writer, view, rows, pool)

    def _cropper(self, view: View) -> Callable[[range | Array], Any]:
        """Returns what reads some rows cropped: as a batch, or without `batch_size` as a list."""
        collate = None if self.batch_size else list
        builder = BatchBuilder(
            Recipe(*view, None, {}, {}, self.crop, Collator(), collate, False), 0, False
        )

        def read(numbers: range | Array) -> Any:
            # A row's random crop goes by its id, so it is the same whenever the row is computed.
            rows = np.asarray(numbers)
            return builder.make(Step(0, 0, rows, 0, seeds=ids_of(view.table, rows))).batch

        return read

    def _from_rows(
        self, writer: RowWriter, view: View, numbers: range | Array, pool: Pool[Any]
    ) -> Iterator[Samples]:
        (name,), fn = writer.columns, self.fn

        def compute(own: range | Array, rows: list[dict[str, Any]]) -> Samples:
            samples = []
            for number, row in zip(own, rows, strict=True):
                try:
                    value = fn(row)
                except Exception as error:
                    raise error_for_row(error, number, f"the function for {name!r}") from error
                samples.append(writer.encode(name, value, number))
            return Samples.of(samples)

        def compute_planned(task: tuple[range, Plan]) -> Samples:
            places, plan = task
            rows = batch_to_rows(view.table, read_plan(plan), len(places))
            return compute(numbers[places.start : places.stop], rows)

        if self.crop is not None:
            read = self._cropper(view)
            return pool.map(lambda own: compute(own, read(own)), _cut(numbers, _CROPPED_AT_ONCE))
        chosen = View(Selected(view.table, numbers), view.names)
        return pool.map(compute_planned, small_plans(chosen, max_rows=_ROWS_AT_ONCE))

    def _from_batches(
        self, writer: RowWriter, view: View, numbers: range | Array, pool: Pool[Any]
    ) -> Iterator[Samples]:
        """Calls `fn` on each batch, and encodes its results.

        Unless `workers` is given, the pool only reads, and `fn` runs on the caller's thread so that
        thread-local state such as `torch.no_grad` applies.
        """
        (name,), cropper = writer.columns, self.crop is not None and self._cropper(view)

        def read(rows: range | Array) -> tuple[range | Array, Batch]:
            listed = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
            return rows, cropper(listed) if cropper else read_batch(view.table, listed, view.names)

        def compute(rows: range | Array, batch: Batch) -> Samples:
            try:
                result = self.fn(batch)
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
            return Samples.join(list(encoded(writer, values, rows))).owned()

        batches = _cut(numbers, self.batch_size or 1)
        if self.workers is not None:
            return pool.map(lambda rows: compute(*read(rows)), batches)
        return (compute(*task) for task in pool.map(read, batches))


def _cut(numbers: range | Array, size: int) -> Iterator[range | Array]:
    return (numbers[first : first + size] for first in range(0, len(numbers), size))

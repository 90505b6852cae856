"""Encodes the values of a new column, which are given or come from a function."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.interchange.frames import (
    as_sequence,
    check_in_row_order,
    column_values,
    warn_of_json_strings,
)
from chunkwell.read.batch import Batch, batch_to_rows, read_batch, read_plan
from chunkwell.read.column_plan import Plan
from chunkwell.read.derived import Selected
from chunkwell.read.scan import small_plans
from chunkwell.read.views import View
from chunkwell.util.failures import error_for_row
from chunkwell.util.machine import usable_cores
from chunkwell.util.pool import Pool
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples

_ROWS_AT_ONCE = 64


def given_values(writer: RowWriter, given: Any, total: int) -> Generator[Samples, None, None]:
    """Encodes exactly `total` values for the writer's one column, or raises."""
    (name,), done = writer.columns, 0

    def wrong_length(count: str) -> SchemaError:
        return SchemaError(
            f"column {name!r} was given {count} values, but there are {total:,} rows"
        )

    check_in_row_order(given)
    if not isinstance(values := column_values(given, name), Sized):
        values = islice(values, total + 1)
    elif len(values) != total:
        raise wrong_length(f"{len(values):,}")
    for samples in _encoded(writer, values, range(sys.maxsize)):
        if (done := done + len(samples)) > total:
            raise wrong_length(f"over {total:,}")
        yield samples
    if done < total:
        raise wrong_length(f"{done:,}")


def _encoded(writer: RowWriter, values: Any, rows: range | Array) -> Iterator[Samples]:
    ((name, column),) = writer.columns.items()
    warn_of_json_strings(values, name, column.kind)
    return writer.encode_all(name, values, rows)


class ColumnFunction(NamedTuple):
    """The arguments of `Dataset.add_column` that say how values are computed."""

    fn: Callable[[dict[str, Any]], Any]
    columns: Sequence[str] | None
    batch_size: int | None
    workers: int | None

    def samples(
        self, writer: RowWriter, view: View, rows: range | Array
    ) -> Generator[Samples, None, None]:
        """Computes and encodes the values of some rows, for the writer's one column."""
        threads = self.workers or min(usable_cores(), 2 if self.batch_size else 8)
        compute = self._from_batches if self.batch_size else self._from_rows
        with Pool[Any]("column", threads, threads if self.batch_size else 2 * threads) as pool:
            yield from compute(writer, View(Selected(view.table, rows), view.names), rows, pool)

    def _from_rows(
        self, writer: RowWriter, view: View, numbers: range | Array, pool: Pool[Any]
    ) -> Iterator[Samples]:
        (name,), fn = writer.columns, self.fn

        def compute(task: tuple[range, Plan]) -> Samples:
            (places, plan), samples = task, []
            rows = batch_to_rows(view.table, read_plan(plan), len(places))
            for number, row in zip(numbers[places.start : places.stop], rows, strict=True):
                try:
                    value = fn(row)
                except Exception as error:
                    raise error_for_row(error, number, f"the function for {name!r}") from error
                samples.append(writer.encode(name, value, number))
            return Samples.of(samples)

        return pool.map(compute, small_plans(view, max_rows=_ROWS_AT_ONCE))

    def _from_batches(
        self, writer: RowWriter, view: View, numbers: range | Array, pool: Pool[Any]
    ) -> Iterator[Samples]:
        """Calls `fn` on each batch, and encodes its results.

        Unless `workers` is given, the pool only reads, and `fn` runs on the caller's thread so that
        thread-local state such as `torch.no_grad` applies.
        """
        (name,), size = writer.columns, self.batch_size or 1

        def read(first: int) -> tuple[range | Array, Batch]:
            rows = numbers[first : first + size]
            return rows, read_batch(view.table, np.arange(first, first + len(rows)), view.names)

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
            return Samples.join(list(_encoded(writer, values, rows))).owned()

        firsts = range(0, len(numbers), size)
        if self.workers is not None:
            return pool.map(lambda first: compute(*read(first)), firsts)
        return (compute(*task) for task in pool.map(read, firsts))

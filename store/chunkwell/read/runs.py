"""Reads stored samples in runs, undecoded, for copying and comparing."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from chunkwell.read.chunks import OpenColumn
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_rows, plan_stored
from chunkwell.read.scan import FETCH_BYTES, runs_within
from chunkwell.read.tables import Table
from chunkwell.read.values import fetch_values
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.limits import MAX_CHUNK_ROWS


def fetch_run(plan: ColumnPlan) -> Samples:
    return cast(Samples, fetch_values(plan, "run"))


def cuts_of(*plans: ColumnPlan) -> Iterator[tuple[int, int]]:
    """Splits equally long plans into (start, stop) ranges of one row, or within `FETCH_BYTES`."""
    count = len(plans[0].rows)
    if sum(plan.most_bytes() for plan in plans) <= FETCH_BYTES:
        return iter([(0, count)] * bool(count))
    sizes = [plan.decoded_sizes() if plan.excerpts else plan.sizes()[:, 0] for plan in plans]
    return runs_within(np.sum(sizes, 0), FETCH_BYTES, count)


def stored_runs(column: OpenColumn, rows: Array) -> Iterator[Samples]:
    """Yields the samples of some stored rows, in order."""
    step = _rows_to_plan(column.row_bytes)
    for first in range(0, len(rows), step):
        yield from _runs_of(plan_stored(column, rows[first : first + step]))


def table_runs(table: Table, name: str) -> Iterator[Samples]:
    """Yields the samples of all the rows of one column."""
    for rows in row_ranges(table, [name]):
        yield from _runs_of(plan_rows(table, rows, [name])[name])


def row_ranges(table: Table, names: Sequence[str]) -> Iterator[Array]:
    """Yields all the row numbers, as many at a time as are stored in about `FETCH_BYTES`."""
    step, count = _rows_to_plan(table.row_bytes(names)), table.length
    return (np.arange(first, min(first + step, count)) for first in range(0, count, step))


def _rows_to_plan(row_bytes: float) -> int:
    """A plan holds all its chunks open, so it has fewer rows if they are large."""
    return int(min(max(FETCH_BYTES / max(row_bytes, 1), 1), MAX_CHUNK_ROWS))


def _runs_of(plan: ColumnPlan) -> Iterator[Samples]:
    return (fetch_run(plan.cut(*cut)) for cut in cuts_of(plan))

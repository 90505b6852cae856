"""Reads stored samples in runs, undecoded, for copying and comparing."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_rows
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


def table_runs(table: Table, name: str) -> Iterator[Samples]:
    """Yields the samples of all the rows of one column."""
    for rows in row_ranges(table, [name]):
        plan = plan_rows(table, rows, [name])[name]
        yield from (fetch_run(plan.cut(*cut)) for cut in cuts_of(plan))


def row_ranges(table: Table, names: Sequence[str]) -> Iterator[Array]:
    """Yields all the row numbers, as many at a time as are stored in about `FETCH_BYTES`."""
    step = int(min(max(FETCH_BYTES / max(table.row_bytes(names), 1), 1), MAX_CHUNK_ROWS))
    count = table.length
    return (np.arange(first, min(first + step, count)) for first in range(0, count, step))

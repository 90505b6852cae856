"""Goes through one column a block of rows at a time, on every core and in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from chunkwell.read.batch import read_plan
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_rows
from chunkwell.read.scan import fetched_in_parts, runs_within
from chunkwell.read.tables import Table
from chunkwell.read.values import join
from chunkwell.util.machine import usable_cores
from chunkwell.util.pool import Pool
from chunkwell.util.progress import progress_bar
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.codecs.base import Form

_Result = TypeVar("_Result")
BLOCK_BYTES, BLOCK_ROWS = 8 << 20, 1 << 18
_LAYERED_ROWS, _OPEN_CHUNKS = 1 << 14, 1024
_REQUESTS_AT_ONCE = 8
_LONE_ROWS_BYTES = 256 << 20
"""The stored bytes in work at once, of rows that each fill a block. A larger row is read alone."""


def map_blocks(
    table: Table,
    name: str,
    work: Callable[[range, ColumnPlan], _Result],
    progress: bool | None = False,
    *,
    rows: range | None = None,
    max_bytes: int = BLOCK_BYTES,
    max_rows: int = BLOCK_ROWS,
    decodes: bool = True,
) -> Iterator[tuple[range, _Result]]:
    """Calls `work` with each block's rows and unfetched plan. Yields (rows, result) in order.

    A block is one row, or has up to `max_bytes`: decoded, or else as stored.
    """
    rows = range(table.length) if rows is None else rows
    threads = max(usable_cores(), _REQUESTS_AT_ONCE if table.remote else 1)

    def run(own: range, plan: ColumnPlan) -> tuple[range, _Result]:
        return own, work(own, plan)

    def results(pool: Pool[tuple[range, _Result]]) -> Iterator[tuple[range, _Result]]:
        for own, plan in _blocks(table, name, rows, max_bytes, max_rows, decodes):
            size = plan.sizes().item(0) if len(own) == 1 else 0
            yield from pool.submit(run, own, plan, size=size)
        yield from pool.drain()

    with (
        progress_bar(progress, name, len(rows), "row", is_often_quick=True) as bar,
        Pool[Any]("analysis", threads, threads + 2, _LONE_ROWS_BYTES) as pool,
    ):
        for done in results(pool):
            check_cancelled()
            bar.update(len(done[0]))
            yield done


def _blocks(
    table: Table, name: str, rows: range, max_bytes: int, max_rows: int, decodes: bool
) -> Iterator[tuple[range, ColumnPlan]]:
    stored = [one.manifest.columns.get(name) for one in table.snapshots]
    chunks = sum(column.table.chunks for column in stored if column)
    # A plan holds its chunks open, and each row of a sparse view may lie in another.
    step = max(table.length * _OPEN_CHUNKS // max(chunks, 1), _OPEN_CHUNKS)
    step = min(step, _LAYERED_ROWS if table.has_layers else BLOCK_ROWS)
    for first in rows[::step]:
        planned = range(first, min(first + step, rows.stop))
        plan = plan_rows(table, np.arange(first, planned.stop), [name])[name]
        if (column := plan.columns[0]).is_plain:
            count = min(max(max_bytes // (column.codec.plain_size or 1), 1), max_rows)
            cuts = [(at, min(at + count, len(planned))) for at in range(0, len(planned), count)]
        else:
            sizes = plan.decoded_sizes() if decodes or plan.excerpts else plan.sizes()[:, 0]
            cuts = list(runs_within(sizes, max_bytes, max_rows))
        for start, stop in cuts:
            yield planned[start:stop], plan.cut(start, stop)


def downloaded(plan: ColumnPlan) -> Iterator[tuple[int, ColumnPlan]]:
    """Yields parts of a block, each with its first place. Scattered rows download their gaps."""
    for start, _, part in fetched_in_parts({"": plan}, len(plan.rows)):
        yield start, part[""]


def read_block(plan: ColumnPlan, form: Form = "value") -> Any:
    return join([read_plan({"": part}, {"": form})[""] for _, part in downloaded(plan)])

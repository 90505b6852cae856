"""Runs the stages for the rows of one step. Threads and worker processes both use it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import ChunkwellError, CorruptionError, CropError, UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.fetch import Download
from chunkwell.read.plan import open_rows, plan_rows
from chunkwell.stream.clips import depend_on_each_other
from chunkwell.stream.memory import BatchMemory, Ring
from chunkwell.stream.recipe import Recipe
from chunkwell.stream.sharding import Step, Stretch, grouped
from chunkwell.stream.stages.portion import TOP, Portion, Skipped, Waits
from chunkwell.stream.stages.user import IS_FIRST
from chunkwell_encoders.forks import imported

_TEMPLATE_TRIES = 64  # Rows to try as a template for an empty batch.
_NO_WAITS = Waits()


class BuiltBatch(NamedTuple):
    batch: Any
    rows: int
    """How many rows the batch holds, not counting the skipped ones."""
    skipped: list[Skipped]
    end: int
    """The step's `end`: the epoch's position once every rank has taken its batch."""


class BatchBuilder:
    """Turns a step into a batch: `read` its rows, in one portion or more, then `assemble`."""

    def __init__(self, recipe: Recipe, seed: int, skips_errors: bool) -> None:
        self.recipe, self.seed, self._skips_errors = recipe, seed, skips_errors
        self.ring = Ring()

    def check_can_keep_slots(self) -> None:
        """Raises if the stream's columns or options rule out the `Sequential` sampler."""
        if IS_FIRST in self.recipe.names:
            raise UsageError(f"Sequential adds {IS_FIRST!r}, but there is a column of that name")
        if self._skips_errors:
            raise UsageError(
                'with on_error="skip" a bad row would move the others to other slots, so '
                "Sequential cannot take it; leave such rows out with select() or filter()"
            )

    def make(self, step: Step, waits: Waits = _NO_WAITS) -> BuiltBatch:
        """Builds a whole batch on the calling thread, and releases the step's downloaded bytes."""
        memory, size, shares = BatchMemory(step, self.ring), self.recipe.portion_rows, [step]
        if len(step.rows) > size and (
            self.recipe.table.has_windows or not self.recipe.follows_schema
        ):
            shares = [step.cut(first, first + size) for first in range(0, len(step.rows), size)]
        try:
            return self.assemble(step, [p for one in shares for p in self.read(one, memory, waits)])
        finally:
            if step.ticket:
                step.ticket.done()

    def make_each(self, steps: Iterator[Step]) -> Iterator[BuiltBatch]:
        """Builds the batches of local rows on the calling thread, as they are asked for."""
        if not self.recipe.rows_together:
            return map(self.make, steps)
        groups = grouped(steps, self.recipe.rows_together)
        return chain.from_iterable(map(self._make_together, groups))

    def _make_together(self, steps: list[Step]) -> Iterator[BuiltBatch]:
        """Reads the rows of several steps at once, and collates each step's when its turn comes."""
        read = None
        if len(steps) > 1 and steps[0].anchors is None:
            joined = steps[0]._replace(rows=np.concatenate([step.rows for step in steps]))
            with suppress(ChunkwellError):  # The batches before a faulty one must still arrive.
                read = self.read(joined, memory := BatchMemory(joined, self.ring))[0].views[TOP]
                memory.release()
        if read is None:
            yield from map(self.make, steps)
            return
        stop = 0
        for step in steps:
            start, stop = stop, stop + len(step.rows)
            views = {TOP: {name: values[start:stop] for name, values in read.items()}}
            yield self.assemble(step, [Portion(step, self.seed, memory, _NO_WAITS, False, views)])

    def read(self, step: Step, memory: BatchMemory, waits: Waits = _NO_WAITS) -> list[Portion]:
        """Runs the stages on a step or a slice of one. A skipped row may split the portion."""
        portion, count = Portion(step, self.seed, memory, waits, self._skips_errors), len(step.rows)
        try:
            for stage in self.recipe.stages:
                stage(portion)
        except (CorruptionError, CropError) as error:
            if not self._skips_errors:
                raise
            if count < 2:
                portion.views, portion.skipped[0] = {}, Skipped(int(step.rows[0]), str(error))
                return [portion]
        else:
            portion.plan, portion.opened = {}, {}  # A waiting batch must not hold downloaded bytes.
            if portion.skipped:
                portion.drop_skipped()
            return [portion]
        halves = step.cut(0, count // 2), step.cut(count // 2, count)
        waits = waits._replace(reserve=None)
        return [portion for half in halves for portion in self.read(half, memory, waits)]

    def assemble(self, step: Step, portions: Sequence[Portion]) -> BuiltBatch:
        """Collates the portions that `read` returned for a step into its batch."""
        skipped: list[Skipped] = []
        memory = portions[0].memory
        if self._skips_errors:
            skipped = [
                portion.skipped[at] for portion in portions for at in sorted(portion.skipped)
            ]
            portions = [
                portion for portion in portions if len(portion.skipped) < len(portion.step.rows)
            ]
        count = len(step.rows) - len(skipped)
        batch = self.recipe.collate(portions) if count else self._empty_batch(step, skipped)
        memory.release()
        if step.anchors is not None and type(batch) is dict:
            batch.setdefault(IS_FIRST, step.is_first)
        return BuiltBatch(batch, count, skipped, step.end)

    def _empty_batch(self, step: Step, skipped: list[Skipped]) -> Any:
        """Returns a batch of no rows, for a step that has none or whose rows were all skipped.

        Unless the schema gives the batch's structure, this looks through the table for a row that
        works, collates that row, and empties the result.
        """
        recipe, length = self.recipe, self.recipe.table.length
        if recipe.follows_schema:
            none = step._replace(rows=step.rows[:0], ticket=None)
            return recipe.collate(self.read(none, BatchMemory(none, self.ring)))
        for row in np.linspace(0, length - 1, min(length, _TEMPLATE_TRIES)).astype(np.int64):
            anchors = None if step.anchors is None else np.array([step.position])
            trial = step._replace(rows=np.array([row]), ticket=None, anchors=anchors)
            (portion,) = self.read(trial, BatchMemory(trial, self.ring))
            if not portion.skipped:
                return recipe.collate.collator.emptied(recipe.collate([portion]))
            skipped = skipped or [*portion.skipped.values()]
        raise UsageError(f"every row that was tried failed, the first with: {skipped[0].reason}")

    def download_for(self, stretch: Stretch, start: int, stop: int) -> Download:
        """Plans the download for steps `start` to `stop` of a stretch, without running it."""
        recipe, table = self.recipe, self.recipe.table
        rows, positions = stretch.rows_and_positions(start, stop)
        order = rows.argsort()  # Sorted, so that the byte ranges of adjacent rows are merged.
        rows, gap = rows[order], stretch.fetching.gap
        opened = open_rows(table, rows, recipe.names)
        known = plan_rows(table, rows, [*dict.fromkeys([*recipe.measured, *recipe.clips])], opened)
        to_clip = {name: known[name] for name in recipe.clips if _is_measurable(known[name])}
        if len(to_clip) < len(recipe.clips) and depend_on_each_other(recipe.clips):
            to_clip = {}
        draws = recipe.draw.draws(known, to_clip, rows, self.seed, stretch.epoch, positions[order])

        def plans() -> Iterator[ColumnPlan]:
            # One column at a time. For tiny values, the plans of all the columns together would
            # take more memory than the rows do.
            for name in recipe.names:
                whole = known.get(name) or plan_rows(table, rows, [name], opened)[name]
                is_narrowed = _is_measurable(whole)
                for plan in recipe.read.narrowed(name, whole, draws) if is_narrowed else [whole]:
                    tiles = plan.columns[0].tiles and imported("chunkwell.read.tiles")
                    yield tiles.plan_tiles(plan) if tiles else plan

        return Download(plans(), gap if stop - start == len(stretch.positions) else 0)


def _is_measurable(plan: ColumnPlan) -> bool:
    """Whether shapes are known with no read. A time window of an array has to be read first."""
    return plan.excerpts is None or plan.columns[0].codec.is_indexed

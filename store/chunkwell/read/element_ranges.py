"""Reads a range of bytes, or of a tensor's first axis, from each of many samples."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from chunkwell.read.assembled_plan import AssembledPlan
from chunkwell.read.batch import read_plan
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.fetch import fetch
from chunkwell.read.gather import gather
from chunkwell.read.parts import of_parts
from chunkwell.read.scan import FETCH_BYTES, runs_within
from chunkwell.read.values import fetch_values
from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import Excerpt


def of_spans(plan: ColumnPlan, spans: Array) -> ColumnPlan:
    """Narrows a plan of whole samples to a (start, end) of bytes in each, for `read_spans`."""
    return ColumnPlan(plan.columns, plan.chunks, plan.owners, plan.rows, None, lambda: spans)


def read_spans(plan: ColumnPlan) -> list[bytes]:
    try:
        return gather(fetch({"": plan})[""], False)
    except Damaged:  # Excerpts take longer to make, but they recover or name the row.
        owners, rows, spans = plan.spans()
        excerpts = [Excerpt(span, (), None) for span in np.asarray(spans)[:, None]]
        whole = ColumnPlan(plan.columns, plan.chunks, owners, rows, excerpts)
        return list(fetch_values(whole, "excerpt"))


class ElementRanges:
    """A (start, stop) on the first axis of each tensor in a plan of whole samples.

    `element_bytes` is the size of one index of that axis, or a column of one for each sample.
    """

    def __init__(
        self, plan: ColumnPlan, ranges: Array, element_bytes: int | Array, opened: Opened
    ) -> None:
        self._plan, self._ranges, self._opened = plan, ranges, opened
        if plan.columns[0].tiles:
            pairs = zip(ranges.tolist(), plan.shapes(), strict=True)
            self._plan = of_parts(plan, [plan.part_for([range(*own)], s or ()) for own, s in pairs])
        elif type(plan) is not AssembledPlan:
            self._plan = of_spans(plan, ranges * element_bytes)

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        if type(self._plan) is AssembledPlan:
            return self._distinct()[0].sources()
        if self._plan.columns[0].tiles:
            return [(imported("chunkwell.read.tiles").plan_tiles(self._plan), False)]
        return self._plan.sources()

    def read(self) -> list[Any]:
        """Returns the bytes of each range."""
        if type(self._plan) is AssembledPlan:
            return self._of_assembled()
        if self._plan.columns[0].tiles:
            return [one.tobytes() for one in read_plan({"": self._plan}, opened=self._opened)[""]]
        return read_spans(self._plan)

    def _distinct(self) -> tuple[ColumnPlan, Array]:
        """Returns the plan of each row once, and each sample's place in it."""
        _, firsts, places = np.unique(self._plan.rows, return_index=True, return_inverse=True)
        return self._plan.take(firsts), places

    def _of_assembled(self) -> list[Any]:
        """Assembles each row once, however many ranges it has, and few rows at a time."""
        (plan, places), found = self._distinct(), [b""] * len(self._ranges)
        for start, stop in runs_within(plan.decoded_sizes(), FETCH_BYTES, len(places)):
            values = fetch_values(plan.cut(start, stop))
            for at in np.flatnonzero((start <= places) & (places < stop)).tolist():
                found[at] = values[places[at] - start][slice(*self._ranges[at])].tobytes()
        return found

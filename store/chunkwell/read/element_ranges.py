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
        self._opened = opened
        self._is_direct = not (plan.columns[0].tiles or type(plan) is AssembledPlan)
        if self._is_direct:
            self._plan = of_spans(plan, ranges * element_bytes)
        else:
            pairs = zip(ranges.tolist(), plan.shapes(), strict=True)
            parts = [plan.part_for([range(*own)], shape or ()) for own, shape in pairs]
            self._plan = of_parts(plan, parts)

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        if self._plan.columns[0].tiles:
            return [(imported("chunkwell.read.tiles").plan_tiles(self._plan), False)]
        return self._plan.sources()

    def read(self) -> list[Any]:
        """Returns the bytes of each range."""
        if self._is_direct:
            return read_spans(self._plan)
        return [one.tobytes() for one in read_plan({"": self._plan}, opened=self._opened)[""]]

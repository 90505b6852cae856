"""Step three of a read: copies a fetched plan's samples out, checked and decompressed."""

from itertools import islice
from typing import Any

import numpy as np

from chunkwell.read.column_plan import ColumnPlan
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples


def gather_into(plan: ColumnPlan, out: Array) -> Array:
    """Copies equally sized samples side by side into `out`, and returns it."""
    kernels.gather_into(plan.chunks, plan.owners, plan.rows, out)
    return out


def gather_run(plan: ColumnPlan) -> Samples:
    """Copies whole samples into one new buffer."""
    column = plan.columns[0]
    if column.is_plain:
        return Samples.stacked(gather_into(plan, column.codec.empty_batch(len(plan.rows))))
    declared = getattr(column.stored.kind, "shape", None)
    facts = plan.measure(3 + len(declared or ()))
    if (rank := int(facts[2].max(initial=0))) > len(facts) - 3:
        facts = plan.measure(3 + rank)
    data = np.empty(facts[0].sum(), np.uint8)
    kernels.gather_into(plan.chunks, plan.owners, plan.rows, data, True)
    return Samples(data, facts[0], facts[2:])


def gather_boxes(tiles: ColumnPlan, own: slice, boxes: Array, region: Array) -> None:
    """Copies one box from each tile in the slice `own` to its position in `region`."""
    as_bytes = region.view(f"V{region.itemsize}")  # bfloat16 has no buffer protocol.
    kernels.gather_boxes(tiles.chunks, tiles.owners[own], tiles.rows[own], boxes, as_bytes)


def gather(plan: ColumnPlan, writable: bool) -> list[Any]:
    """Returns the bytes of each sample or excerpt, as a bytearray if `writable`, or None."""
    found = kernels.gather(plan.chunks, *plan.spans(), writable)
    if plan.excerpts is None:
        return found
    spans = iter(found)
    return [
        excerpt and _joined(list(islice(spans, len(excerpt.spans)))) for excerpt in plan.excerpts
    ]


def _joined(spans: list[Any]) -> Any:
    return spans[0] if len(spans) == 1 else bytearray().join(spans)

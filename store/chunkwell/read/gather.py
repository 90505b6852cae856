"""Step three of a read: copies a fetched plan's samples out, checked and decompressed."""

from itertools import islice
from typing import Any

from chunkwell.read.column_plan import ColumnPlan
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array


def gather_into(plan: ColumnPlan, out: Array) -> Array:
    """Fills an array with equal samples, side by side."""
    kernels.gather_into(plan.chunks, plan.owners, plan.rows, out)
    return out


def gather_boxes(tiles: ColumnPlan, own: slice, boxes: Array, region: Array) -> None:
    """Copies a box of each of some tensors into its place in a region."""
    as_bytes = region.view(f"V{region.itemsize}")  # bfloat16 gives no buffer.
    kernels.gather_boxes(tiles.chunks, tiles.owners[own], tiles.rows[own], boxes, as_bytes)


def gather(plan: ColumnPlan, writable: bool) -> list[Any]:
    """The bytes of each sample or excerpt, as a bytearray if `writable`. None for None."""
    found = kernels.gather(plan.chunks, *plan.spans(), writable)
    if plan.excerpts is None:
        return found
    spans = iter(found)
    return [
        excerpt and _joined(list(islice(spans, len(excerpt.spans)))) for excerpt in plan.excerpts
    ]


def _joined(spans: list[Any]) -> Any:
    return spans[0] if len(spans) == 1 else bytearray().join(spans)

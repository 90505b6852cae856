"""Links the rows whose vectors point nearly the same way, by comparing every pair.

A *panel* of vectors is held while all the later rows are read past it, so memory does not grow.
"""

import numbers
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.analysis.links import Links
from chunkwell.analysis.numbers import Vectors, directions, product_error
from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.tables import Table
from chunkwell.util.progress import progress_bar
from chunkwell_encoders.base import Array

_PANEL_BYTES, _BLOCK_NUMBERS, _BLOCK_ROWS = 256 << 20, 1 << 21, 2048
_LINKED_AT_ONCE = 256
_TOLERANCE = 2.0**-22
"""More than a similarity changes when its vectors are rounded to float32."""


class _Block(NamedTuple):
    rows: Array
    units: Array
    """Their vectors as float32 of length 1."""


def similar_leaders(table: Table, name: str, threshold: Any, progress: bool | None) -> Array:
    """Returns, for each row, the first row that a chain of similar vectors leads to."""
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (is_number and -1 <= threshold <= 1):
        raise UsageError(f"threshold is a cosine similarity, such as 0.95; found {threshold!r:.80}")
    vectors, count = Vectors(table, name, "duplicates(threshold=)"), table.length
    linker, max_bytes = _Linker(count, float(threshold)), _BLOCK_NUMBERS * vectors.dtype.itemsize

    def read(rows: range, plan: ColumnPlan) -> _Block:
        present, values = vectors.of(partial(read_block, plan), rows)
        units, lengths = directions(values)
        has_direction = ~np.isnan(lengths)
        return _Block(present[has_direction], units.astype(np.float32)[has_direction])

    with progress_bar(progress, name, count**2 // 2, "pair", is_often_quick=True) as bar:
        first = 0
        while first < count:
            panel, held, left = list[_Block](), 0, range(first, count)
            for rows, block in map_blocks(
                table, name, read, rows=left, max_bytes=max_bytes, max_rows=_BLOCK_ROWS
            ):
                pairs = len(rows) * (first - left.start)
                if held < _PANEL_BYTES:
                    panel.append(block)
                    held, first, pairs = (
                        held + block.units.nbytes,
                        rows.stop,
                        pairs + len(rows) ** 2 // 2,
                    )
                for other in panel:
                    linker.compare(block, other)
                bar.update(pairs)
        bar.update(bar.total - bar.n)
    return linker.links.all_leaders()


class _Linker:
    def __init__(self, count: int, threshold: float) -> None:
        self.links, self._threshold = Links(count), threshold - _TOLERANCE
        self._products = np.empty(min(count, _BLOCK_ROWS) ** 2, np.float32)

    def compare(self, block: _Block, other: _Block) -> None:
        shape = len(block.rows), len(other.rows)
        products = self._products[: shape[0] * shape[1]].reshape(shape)
        np.matmul(block.units, other.units.T, products)  # BLAS runs it on every core.
        if block is other:
            np.fill_diagonal(products, -2)
        error = product_error(block.units.shape[1])
        least, sure = self._threshold - error, self._threshold + error
        hits = np.flatnonzero(products.max(1, initial=-2) >= least)
        for start in range(0, len(hits), _LINKED_AT_ONCE):
            own = products[some := hits[start : start + _LINKED_AT_ONCE]]
            # Without this, a large group would have each of its pairs linked again.
            are_apart = self.links.leaders(block.rows[some])[:, None] != self.links.leaders(
                other.rows
            )
            are_near = are_apart & (own >= least)
            if len(doubtful := np.flatnonzero((are_near & (own < sure)).any(0))):
                ours, theirs = (
                    directions(block.units[some])[0],
                    directions(other.units[doubtful])[0],
                )
                are_near[:, doubtful] &= ours @ theirs.T >= self._threshold
            lines, columns = are_near.nonzero()
            self.links.join(block.rows[some[lines]], other.rows[columns])

"""The shuffle for remote data: runs of rows from all over the dataset, mixed a window at a time.

An epoch's sequence is the dataset's runs in random order. Each consumer (a worker of a rank) owns
one stretch of it, its lane, which is cut into windows that are shuffled inside. So each run is
fetched once, by one consumer. When the consumers change mid-epoch, what is left of the old lanes
is joined and dealt out as new ones.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from chunkwell.read import cache
from chunkwell.read.tables import Table
from chunkwell.stream.order import Leg, Order, RowsAt
from chunkwell.util.permutation import Permutation, derive_key
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.builder import TINY_BYTES

# With fewer runs in a window, batches of class-sorted rows lose over a tenth of their entropy.
_LEAST_RUNS = 128
_LEAST_LONG_RUNS = 64  # Even where longer runs would save bytes.
_MAX_WINDOW_ROWS = 1 << 20
# Two windows are held at once: the one in use and the next. The rest is room for uneven ones.
_SHARE_OF_BUDGET = 0.48
_ROW_NUMBER_BYTES = 32  # What the order and the plans hold for each row.
_BLOCK_BYTES, _BLOCKS_A_RUN = 4096, 4


def rows_that_fit(max_bytes: int, row_bytes: float) -> int:
    """The rows to fetch at a time. Where they turn out larger, fewer are fetched."""
    rows = max_bytes * _SHARE_OF_BUDGET / (row_bytes + _ROW_NUMBER_BYTES)
    return int(min(max(rows, 1), _MAX_WINDOW_ROWS))


class WindowShuffle(Order):
    uses_legs = True
    _least_run_rows = 0

    def __init__(self, length: int, window_rows: int, least_run_rows: int = 0) -> None:
        self.length, self._window_rows, self._least_run_rows = length, window_rows, least_run_rows
        self.name = f"window {window_rows}"
        if least_run_rows:
            self.name += f", runs of at least {least_run_rows}"

    @classmethod
    def named(cls, name: str, length: int) -> "WindowShuffle | None":
        match = re.fullmatch(r"window ([1-9][0-9]*)(?:, runs of at least ([1-9][0-9]*))?", name)
        return cls(length, int(match[1]), int(match[2] or 0)) if match else None

    @classmethod
    def fitting(cls, table: Table, names: Sequence[str], max_bytes: int) -> "WindowShuffle":
        """With windows that fit the budget.

        Small values are fetched in blocks, so a run brings about a block too many of each such
        column. Where they are many, runs are made long enough for that to add at most a quarter.
        """
        row_bytes = max(table.typical_row_bytes(names), 1)
        in_blocks = [name for name in names if table.row_bytes([name]) < TINY_BYTES]
        if not table.remote or table.stored_bytes(in_blocks) <= cache.open_chunks.limit // 2:
            in_blocks = []
        least = int(_BLOCKS_A_RUN * _BLOCK_BYTES * len(in_blocks) / row_bytes)
        rows = rows_that_fit(max_bytes, row_bytes * (1 + 1 / _BLOCKS_A_RUN if least > 1 else 1))
        return cls(table.length, rows, min(least, rows) if least > 1 else 0)

    def epoch(self, seed: int, epoch: int, legs: Sequence[Leg]) -> RowsAt:
        key = derive_key("window", seed, epoch)
        return WindowEpoch(key, self.length, self._window_rows, self._least_run_rows, legs)


def _lane_sizes(leg: Leg, stop: int) -> Array:
    """How many of the positions from a leg's start to `stop` each lane takes."""
    steps, rest = divmod(stop - leg.start, leg.batch_size * leg.world_size)
    worker, rank = np.divmod(np.arange(leg.workers * leg.world_size), leg.world_size)
    last = np.clip(rest - rank * leg.batch_size, 0, leg.batch_size)
    whole = (steps - worker + leg.workers - 1) // leg.workers
    sizes: Array = whole * leg.batch_size + last * (worker == steps % leg.workers)
    return sizes


def _divide(values: Array, divisor: int) -> tuple[Array, Array]:
    """As `np.divmod`, in a fifth of its time: NumPy vectorises only the quotient."""
    quotients = values // divisor
    return quotients, values - quotients * divisor


class WindowEpoch:
    """The row at each position of one epoch."""

    def __init__(
        self, key: int, length: int, window_rows: int, least_run_rows: int, legs: Sequence[Leg]
    ) -> None:
        self._length, self._legs = length, list(legs)
        self._sizes = [_lane_sizes(leg, length) for leg in legs]
        self._starts = [sizes.cumsum() - sizes for sizes in self._sizes]
        batch, longest = legs[0].batch_size, max(int(self._sizes[0].max()), 1)
        # Equal windows of whole batches: a short last one would have too few runs.
        windows = -(-longest // (window_rows if least_run_rows else min(window_rows, 4096 * batch)))
        self.window_rows = -(-longest // (windows * batch)) * batch
        long_run = min(least_run_rows, self.window_rows // _LEAST_LONG_RUNS)
        self.run_rows = max(self.window_rows // max(_LEAST_RUNS, batch), long_run, 1)
        self._runs = Permutation(derive_key(key, "runs"), length // self.run_rows)
        self._shift = derive_key(key, "shift") % length
        self._inside = lru_cache(32)(lambda first, size: Permutation(derive_key(key, first), size))

    def _places(self, positions: Array) -> Array:
        """Where positions lie in the first leg's lanes, laid end to end."""
        legs = self._legs
        places = np.zeros(len(positions), np.int64)
        for number in reversed(range(len(legs))):
            leg = legs[number]
            if number + 1 < len(legs):
                done = _lane_sizes(leg, legs[number + 1].start)
                left = self._sizes[number] - done
                lane = np.minimum(left.cumsum().searchsorted(places, "right"), len(left) - 1)
                places += (self._starts[number] + done - (left.cumsum() - left))[lane]
            # Padding asks for the epoch's first positions, which an earlier leg may have had.
            end = legs[number + 1].start if number + 1 < len(legs) else self._length
            own = (positions >= leg.start) & (positions < end)
            batch, within = _divide(positions[own] - leg.start, leg.batch_size)
            turn, lane = _divide(batch, leg.workers * leg.world_size)
            places[own] = self._starts[number][lane] + turn * leg.batch_size + within
        return places

    def _windows(self, places: Array) -> tuple[Array, Array]:
        """The start and end of each place's window."""
        starts, ends = self._starts[0], self._starts[0] + self._sizes[0]
        lane = ends.searchsorted(places, "right")
        firsts = places - _divide(places - starts[lane], self.window_rows)[1]
        return firsts, np.minimum(firsts + self.window_rows, ends[lane])

    def window_at(self, positions: Array) -> Array:
        """A number that is the same for the positions of one window."""
        return self._windows(self._places(positions))[0]

    def __call__(self, positions: Array) -> Array:
        places = self._places(positions)
        firsts, ends = self._windows(places)
        for first in {*firsts[np.diff(firsts, prepend=-1) != 0].tolist()}:
            within = np.flatnonzero(firsts == first)
            shuffle = self._inside(first, int(ends[within[0]]) - first)
            places[within] = first + shuffle(places[within] - first)
        runs, offsets = _divide(places, self.run_rows)
        whole = np.flatnonzero(runs < self._length // self.run_rows)  # The remainder stays last.
        runs[whole] = self._runs(runs[whole])
        return _divide(runs * self.run_rows + offsets + self._shift, self._length)[1]

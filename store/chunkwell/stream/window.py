"""The shuffle for remote data: runs of rows from all over the dataset, mixed a window at a time.

A run is a range of consecutive rows. An epoch's sequence is all the runs, in random order. Each
consumer (a worker of a rank) owns one contiguous part of the sequence, its lane. A lane is cut into
windows, and rows are shuffled within each window. So each run is downloaded once, by one consumer.
When the consumers change mid-epoch (a new `Leg`), the unread parts of the old lanes are
concatenated and split into new lanes.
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
_LEAST_LONG_RUNS = 64  # The fewest runs in a window when runs are lengthened to save bytes.
_MAX_WINDOW_ROWS = 1 << 20
_MAX_WINDOW_BATCHES = 4096  # Does not apply when runs are lengthened to save bytes.
# A window's share of the budget. Two are held at once, the current one and the next, and the rest
# is slack for windows that are larger than average.
_SHARE_OF_BUDGET = 0.48
_ROW_NUMBER_BYTES = 32  # The memory that the order and the read plans take for each row.
_BLOCK_BYTES = 4096  # The size of a block that tiny values share.
_BLOCKS_A_RUN = 4  # A run is at least this many times as large as the extra blocks that it brings.


def rows_that_fit(max_bytes: int, row_bytes: float) -> int:
    """Returns how many rows to download at a time. `ReadAhead` takes fewer if they prove larger."""
    rows = max_bytes * _SHARE_OF_BUDGET / (row_bytes + _ROW_NUMBER_BYTES)
    return int(min(max(rows, 1), _MAX_WINDOW_ROWS))


class WindowShuffle(Order):
    uses_legs = True

    def __init__(self, length: int, window_rows: int, least_run_rows: int = 0) -> None:
        self.length, self._window_rows, self._least_run_rows = length, window_rows, least_run_rows
        self.name = f"window {window_rows}"
        if least_run_rows:
            self.name += f", runs of at least {least_run_rows}"

    @classmethod
    def named(cls, name: str, length: int) -> "WindowShuffle | None":
        """Rebuilds a shuffle from its saved `name`. Returns None for the name of another order."""
        match = re.fullmatch(r"window ([1-9][0-9]*)(?:, runs of at least ([1-9][0-9]*))?", name)
        return cls(length, int(match[1]), int(match[2] or 0)) if match else None

    @classmethod
    def fitting(cls, table: Table, names: Sequence[str], max_bytes: int) -> "WindowShuffle":
        """Returns a shuffle whose windows fit the budget of `max_bytes`.

        Tiny values are downloaded in whole blocks, so each run brings about one extra block of each
        such column. If those columns are too large to stay cached, runs are made long enough for
        the extra blocks to add at most a quarter to the bytes.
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
    """Returns how many of the positions from `leg.start` to `stop` fall to each lane."""
    steps, rest = divmod(stop - leg.start, leg.batch_size * leg.world_size)
    worker, rank = np.divmod(np.arange(leg.workers * leg.world_size), leg.world_size)
    last_batch_rows = np.clip(rest - rank * leg.batch_size, 0, leg.batch_size)
    full_batches = (steps - worker + leg.workers - 1) // leg.workers
    sizes: Array = full_batches * leg.batch_size + last_batch_rows * (worker == steps % leg.workers)
    return sizes


class WindowEpoch:
    """Maps the positions of one epoch to rows.

    A position counts rows in the order of delivery, which alternates among the lanes. A place is an
    index into the sequence of shuffled runs, in which the lanes lie end to end.
    """

    def __init__(
        self, key: int, length: int, window_rows: int, least_run_rows: int, legs: Sequence[Leg]
    ) -> None:
        self._length, self._legs = length, list(legs)
        self._sizes = [_lane_sizes(leg, length) for leg in legs]
        self._starts = [sizes.cumsum() - sizes for sizes in self._sizes]
        batch, longest = legs[0].batch_size, max(int(self._sizes[0].max()), 1)
        most_rows = window_rows if least_run_rows else min(window_rows, _MAX_WINDOW_BATCHES * batch)
        # Windows are of equal size, in whole batches. A short last one would have too few runs.
        windows = -(-longest // most_rows)
        self.window_rows = -(-longest // (windows * batch)) * batch
        long_run = min(least_run_rows, self.window_rows // _LEAST_LONG_RUNS)
        self.run_rows = max(self.window_rows // max(_LEAST_RUNS, batch), long_run, 1)
        self._runs = Permutation(derive_key(key, "runs"), length // self.run_rows)
        # Rotates the row numbers, so that runs start at other rows in each epoch.
        self._shift = derive_key(key, "shift") % length
        self._window_shuffle = lru_cache(32)(
            lambda first, size: Permutation(derive_key(key, first), size)
        )

    def _places(self, positions: Array) -> Array:
        """Returns the place of each position, by mapping it back through the legs to the first."""
        legs = self._legs
        places = np.zeros(len(positions), np.int64)
        for number in reversed(range(len(legs))):
            leg = legs[number]
            if number + 1 < len(legs):
                # The places found so far index what this leg left unread. Map them into its lanes.
                done = _lane_sizes(leg, legs[number + 1].start)
                left = self._sizes[number] - done
                lane = np.minimum(left.cumsum().searchsorted(places, "right"), len(left) - 1)
                places += (self._starts[number] + done - (left.cumsum() - left))[lane]
            # Positions can be in any leg, since padding repeats the epoch's first ones.
            end = legs[number + 1].start if number + 1 < len(legs) else self._length
            own = (positions >= leg.start) & (positions < end)
            batch, within = np.divmod(positions[own] - leg.start, leg.batch_size)
            turn, lane = np.divmod(batch, leg.workers * leg.world_size)
            places[own] = self._starts[number][lane] + turn * leg.batch_size + within
        return places

    def _windows(self, places: Array) -> tuple[Array, Array]:
        """Returns the start and end of each place's window."""
        starts, ends = self._starts[0], self._starts[0] + self._sizes[0]
        lane = ends.searchsorted(places, "right")
        firsts = places - (places - starts[lane]) % self.window_rows
        return firsts, np.minimum(firsts + self.window_rows, ends[lane])

    def window_at(self, positions: Array) -> Array:
        """Returns an id of each position's window."""
        return self._windows(self._places(positions))[0]

    def __call__(self, positions: Array) -> Array:
        places = self._places(positions)
        firsts, ends = self._windows(places)
        for first in {*firsts[np.diff(firsts, prepend=-1) != 0].tolist()}:
            within = np.flatnonzero(firsts == first)
            shuffle = self._window_shuffle(first, int(ends[within[0]]) - first)
            places[within] = first + shuffle(places[within] - first)
        runs, offsets = np.divmod(places, self.run_rows)
        # Only whole runs are shuffled. A short final run stays last.
        whole = np.flatnonzero(runs < self._length // self.run_rows)
        runs[whole] = self._runs(runs[whole])
        rows: Array = (runs * self.run_rows + offsets + self._shift) % self._length
        return rows

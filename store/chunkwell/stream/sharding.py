"""Splits an epoch's positions into steps. In each step, every rank gets one batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from chunkwell.read.column_plan import Opened
from chunkwell.stream.order import RowsAt
from chunkwell_encoders.base import Array

ROWS_PER_LOOKUP = 4096
"""About how many positions are mapped to rows in one call, to spread the cost of the call."""


class FetchSettings(NamedTuple):
    """The settings for downloading a stream's remote rows ahead of their batches."""

    max_bytes: int
    """The most downloaded bytes that one consumer may hold."""
    gap: int
    """Byte ranges that are at most this far apart are read in one request."""


class Stretch(NamedTuple):
    """A group of one consumer's steps whose remote rows are downloaded together.

    A consumer is a process that builds batches: a loader's worker, or a rank that has no workers.
    """

    number: int
    """An id. Later stretches have higher numbers."""
    epoch: int
    rows: Array
    bounds: Array
    """Where each step's rows start in `rows`, and then where the last one's end."""
    positions: Array
    """The position in the epoch of each step's first row."""
    fetching: FetchSettings
    anchors: Array | None
    """The steps' `anchors`, concatenated."""

    @classmethod
    def of(cls, number: int, steps: "list[Step]", fetching: FetchSettings) -> "Stretch":
        rows = np.concatenate([step.rows for step in steps])
        bounds = np.cumsum([0, *(len(step.rows) for step in steps)])
        positions = np.array([step.position for step in steps])
        anchors = [step.anchors for step in steps if step.anchors is not None]
        joined = np.concatenate(anchors) if anchors else None
        return cls(number, steps[0].epoch, rows, bounds, positions, fetching, joined)

    def rows_and_positions(self, start: int, stop: int) -> tuple[Array, Array]:
        """Returns the rows of steps `start` to `stop`, and their `Step.draw_positions`."""
        bounds = self.bounds[start : stop + 1]
        if self.anchors is not None:
            return self.rows[bounds[0] : bounds[-1]], self.anchors[bounds[0] : bounds[-1]]
        shifts = (self.positions[start:stop] - bounds[:-1]).repeat(np.diff(bounds))
        return self.rows[bounds[0] : bounds[-1]], np.arange(bounds[0], bounds[-1]) + shifts


class Claim(Protocol):
    """A step's handle on the bytes being downloaded for it. `readahead.Ticket` implements it."""

    def wait(self) -> Opened: ...

    def done(self) -> None: ...


class Step(NamedTuple):
    """The rows of one batch of one rank, before they are read."""

    epoch: int
    position: int
    """The position in the epoch of the first row. The other rows have the positions after it."""
    rows: Array
    end: int
    """The epoch's position once every rank has taken this step."""
    window: int = 0
    """Under a window shuffle, an id of the window that the first row is in."""
    stretch: int | None = None
    """For remote data: the number of the stretch that has these rows."""
    announced: tuple[Stretch, ...] = ()
    """The stretches that the consumer should start to download when it receives this step."""
    ticket: Claim | None = None
    """For remote data: set by the consumer, in `ReadAhead.prepare`."""
    anchors: Array | None = None
    """Under the `Sequential` sampler: for each row, the position at which its recording began."""
    seeds: Array | None = None
    """For each row, a number that seeds its random crop in place of a position."""

    def cut(self, start: int, stop: int) -> "Step":
        anchors = None if self.anchors is None else self.anchors[start:stop]
        seeds = None if self.seeds is None else self.seeds[start:stop]
        return self._replace(
            position=self.position + start, rows=self.rows[start:stop], anchors=anchors, seeds=seeds
        )

    @property
    def draw_positions(self) -> Array:
        """The position that seeds each row's random crop and clip: its anchor, or else its own.

        The rows of a recording share an anchor, so they are all cropped and flipped alike.
        """
        given = self.seeds if self.anchors is None else self.anchors
        return self.position + np.arange(len(self.rows)) if given is None else given

    @property
    def is_first(self) -> Array:
        """Whether each row is the first of its recording."""
        found: Array = self.draw_positions == self.position + np.arange(len(self.rows))
        return found


def grouped(steps: Iterator[Step], most_rows: int) -> Iterator[list[Step]]:
    """Yields groups that have one step, or up to `most_rows`. Batches may differ in size."""
    group, rows = list[Step](), 0
    for step in steps:
        if group and rows + len(step.rows) > most_rows:
            yield group
            group, rows = [], 0
        group.append(step)
        rows += len(step.rows)
    if group:
        yield group


@dataclass(frozen=True)
class Sharding:
    """Works out one rank's steps.

    The remaining steps depend only on the position reached, so resuming needs nothing else.
    """

    length: int
    batch_size: int
    rank: int
    world_size: int
    uneven: str
    drop_last: bool

    @property
    def dropped(self) -> int:
        """How many positions at the end of a whole epoch no rank takes."""
        if self.drop_last:
            return self.length % (self.batch_size * self.world_size)
        return self.length % self.world_size if self.uneven == "drop" else 0

    def steps_left(self, position: int) -> int:
        full, rest = divmod(max(self.length - position, 0), self.batch_size * self.world_size)
        least = self.world_size if self.uneven == "drop" else 1
        return full + (rest >= least and not self.drop_last)

    def position_after(self, steps: int) -> int:
        """Returns the epoch's position after this many steps from its start."""
        return max((end for _, _, end in islice(self._shares(0), steps)), default=0)

    def rows_of_rank(self) -> int:
        return sum(count for _, count, _ in self._shares(0))

    def _step_size(self, left: int) -> int:
        """Returns how many positions the next step covers, over all ranks, when `left` remain."""
        ranks, full = self.world_size, self.batch_size * self.world_size
        if self.uneven != "exact" and left < full:
            return left + -left % ranks if self.uneven == "pad" else left - left % ranks
        if self.uneven == "exact" and not self.drop_last and max(full, 2 * ranks - 1) < left:
            return min(full, left - ranks)  # Keeps a row for each rank in the last step.
        return min(left, full)

    def _shares(self, position: int) -> Iterator[tuple[int, int, int]]:
        """Yields this rank's first position and row count in each step, and the step's end."""
        for _ in range(self.steps_left(position)):
            taken = self._step_size(self.length - position)
            each, extra = divmod(taken, self.world_size)
            first = position + self.rank * each + min(self.rank, extra)
            position += taken
            yield first, each + (self.rank < extra), position

    def steps(self, rows_at: RowsAt, epoch: int, position: int) -> Iterator[Step]:
        shares = self._shares(position)
        while group := list(islice(shares, max(ROWS_PER_LOOKUP // self.batch_size, 1))):
            firsts, counts, _ = np.array(group, np.int64).T
            offsets = counts.cumsum() - counts
            positions = np.arange(counts.sum()) + (firsts - offsets).repeat(counts)
            if group[-1][2] > self.length:
                positions %= self.length  # Padding wraps round to the epoch's start.
            rows = rows_at(positions)
            windows = [0] * len(group)
            if hasattr(rows_at, "window_at"):  # The epoch of a window shuffle.
                windows = rows_at.window_at(firsts % self.length).tolist()
            for (first, count, end), at, window in zip(
                group, offsets.tolist(), windows, strict=True
            ):
                yield Step(epoch, first, rows[at : at + count], end, window)

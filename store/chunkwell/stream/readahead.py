"""Downloads remote rows ahead of their batches, one `Stretch` (a group of steps) at a time.

Only the loop's process knows the order, so `announce` attaches each consumer's next stretch to the
steps that it is sent. The consumer's `ReadAhead` downloads that stretch in the background, as far
as its memory budget allows, while batches are built from the previous one.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle, groupby, islice, tee

from chunkwell.errors import CorruptionError, CropError, StorageError
from chunkwell.read.column_plan import Opened
from chunkwell.read.fetch import REMOTE_GAP, Download, downloads_within
from chunkwell.read.plan import NONE_OPENED
from chunkwell.read.tables import Table
from chunkwell.stream.order import RowsAt, in_order
from chunkwell.stream.sharding import FetchSettings, Sharding, Step, Stretch, grouped
from chunkwell.stream.window import WindowEpoch, rows_that_fit
from chunkwell.util.threads import Condition, Latch, cancel_when

_STRETCH_BYTES = 64 << 20  # The cap on a consumer's budget, except under a window shuffle.
_SCATTERED_ROWS = 256  # The rows in a stretch when they are in random order, or one batch if more.
_stretch_numbers = count()


def announce(
    steps: Iterator[Step],
    rows_at: RowsAt,
    table: Table,
    names: Sequence[str],
    sharding: Sharding,
    consumers: int,
    max_bytes: int,
) -> Iterator[Step]:
    """Yields the steps with `stretch` and `announced` set. Consumers must take them round-robin."""
    readers, row_bytes = consumers * sharding.world_size, table.typical_row_bytes(names)
    if isinstance(rows_at, WindowEpoch):
        # Read across small gaps within a run of rows, but never across a whole run, which may be
        # another consumer's. The limit is a quarter of a run's bytes in an average column.
        gap = int(min(rows_at.run_rows * row_bytes / max(len(names), 1) / 4, REMOTE_GAP))
        rows = rows_at.window_rows + sharding.batch_size
    else:
        gap, max_bytes = 0 if readers > 1 else REMOTE_GAP, min(max_bytes, _STRETCH_BYTES)
        rows = rows_that_fit(max_bytes, row_bytes)
        rows = rows if rows_at is in_order else min(rows, _SCATTERED_ROWS)
    fetching = FetchSettings(max_bytes, gap)
    lanes = [
        _announce_lane(islice(copy, consumer, None, consumers), rows, fetching)
        for consumer, copy in enumerate(tee(steps, consumers))
    ]
    for lane in cycle(lanes):
        if (step := next(lane, None)) is None:
            return
        yield step


def _announce_lane(
    steps: Iterator[Step], most_rows: int, fetching: FetchSettings
) -> Iterator[Step]:
    """Groups one consumer's steps into stretches, none of which spans two shuffle windows.

    Each stretch's first step announces the next stretch. The very first also announces its own.
    """

    def stretches() -> Iterator[tuple[Stretch, list[Step]]]:
        for _, window in groupby(steps, lambda step: step.window):
            for group in grouped(window, most_rows):
                yield Stretch.of(next(_stretch_numbers), group, fetching), group

    source = stretches()
    current = next(source, None)
    unannounced = [current[0]] if current else []
    while current:
        (stretch, group), current = current, next(source, None)
        unannounced += [current[0]] if current else []
        for step in group:
            yield step._replace(stretch=stretch.number, announced=tuple(unannounced))
            unannounced = []


@dataclass(eq=False)
class _Held:
    """One download, or its error. It counts against the budget until all its steps are done."""

    outcome: Opened | BaseException
    size: int
    users: int
    """How many steps still need it."""


class EarlyFetch:
    """One step's handle on its download. Call `wait` to get the bytes, `done` to release them."""

    __slots__ = ("_changed", "_give_back", "held", "is_done")

    def __init__(self, changed: Condition, give_back: Callable[[_Held], None]) -> None:
        self._changed, self._give_back = changed, give_back
        self.held: _Held | None = None
        self.is_done = False

    def wait(self) -> Opened:
        """Returns the chunks that hold the step's bytes, or raises the download's error."""
        self._changed.wait_for(lambda: self.held or self.is_done)
        held = self.held
        outcome = held.outcome if held else StorageError("the stream was closed")
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def done(self) -> None:
        with self._changed.lock:
            held, self.held, self.is_done = self.held, None, True
            if held:
                self._give_back(held)


class ReadAhead:
    """One consumer's download thread. Pass every step to `prepare` in order, then call `close`."""

    def __init__(self, download_for: Callable[[Stretch, int, int], Download]) -> None:
        self._download_for = download_for
        self._changed = Condition()
        self._waiting: deque[tuple[Stretch, list[EarlyFetch]]] = deque()
        self._unclaimed: dict[int, deque[EarlyFetch]] = {}
        """By stretch number, the tickets of the steps that `prepare` has not yet seen."""
        self._held_bytes = 0
        self._closed = Latch()
        self._thread: threading.Thread | None = None

    def prepare(self, step: Step) -> Step:
        """Queues the downloads that a step announces, and returns the step with its ticket."""
        if step.stretch is None:
            return step
        with self._changed.lock:
            for number in [number for number in self._unclaimed if number < step.stretch]:
                for ticket in self._unclaimed.pop(number):  # Left by a loop that ended early.
                    ticket.done()
            for stretch in step.announced:
                tickets = [EarlyFetch(self._changed, self._give_back) for _ in stretch.positions]
                self._unclaimed[stretch.number] = deque(tickets)
                self._waiting.append((stretch, tickets))
                self._changed.notify_all()
        if self._thread is None:
            thread = threading.Thread(target=self._work, name="chunkwell-fetch", daemon=True)
            thread.start()
            self._thread = thread
        unclaimed = self._unclaimed.get(step.stretch)
        return step._replace(announced=(), ticket=unclaimed.popleft() if unclaimed else None)

    def _give_back(self, held: _Held) -> None:
        held.users -= 1
        if not held.users:
            self._held_bytes -= held.size
            self._changed.notify_all()

    def _work(self) -> None:
        cancel_when(self._closed)
        while True:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set)
            if not self._waiting:
                return
            stretch, tickets = self._waiting.popleft()
            try:
                self._fetch(stretch, tickets)
            except (CorruptionError, CropError):
                # Each step then fetches for itself, so only those with bad rows fail.
                self._hand_out(tickets, NONE_OPENED, 0)
            except BaseException as error:
                self._hand_out(tickets, error, 0)

    def _fetch(self, stretch: Stretch, tickets: list[EarlyFetch]) -> None:
        """Downloads a stretch, in several parts if it is larger than the budget."""
        limit = stretch.fetching.max_bytes

        def download_for(start: int, stop: int) -> Download:
            if self._closed.is_set:
                raise StorageError("the stream was closed")
            return self._download_for(stretch, start, stop)

        for start, stop, download in downloads_within(limit, download_for, 0, len(tickets)):
            self._wait_until_holding(max(limit - download.size, 0))
            if not all(ticket.is_done for ticket in tickets[start:stop]):
                self._hand_out(tickets[start:stop], download.run().opened(), download.size)
            del download  # Otherwise its bytes would stay alive while the next part is planned.

    def _wait_until_holding(self, most: int) -> None:
        self._changed.wait_for(lambda: self._held_bytes <= most or self._closed.is_set)

    def _hand_out(
        self, tickets: list[EarlyFetch], outcome: Opened | BaseException, size: int
    ) -> None:
        """Gives a download's result or error to those of the tickets that are still waiting."""
        with self._changed.lock:
            waiting = [ticket for ticket in tickets if not (ticket.held or ticket.is_done)]
            held = _Held(outcome, size, len(waiting))
            for ticket in waiting:
                ticket.held = held
            self._held_bytes += size if waiting else 0
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed.lock:
            self._closed.set()
            for tickets in self._unclaimed.values():
                for ticket in tickets:
                    ticket.done()
            self._unclaimed = {}
            self._changed.notify_all()
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(10)

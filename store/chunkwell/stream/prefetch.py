"""Builds batches ahead of the loop, on threads and within a memory budget, or else on demand."""

import atexit
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

from chunkwell.errors import DeadlineError
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch, Part
from chunkwell.stream.readahead import ReadAhead
from chunkwell.stream.seeding import GlobalGenerators
from chunkwell.stream.sharding import Step
from chunkwell.stream.slots import Slots
from chunkwell.util.threads import Condition, Latch, cancel_when

_STOP_SECONDS = 10.0


class _Stopped(BaseException):
    """Raised on a reading thread to abandon its work once the loop has ended."""


@dataclass(eq=False)
class _Job:
    """A batch that is being built.

    Its rows are split into pieces, which threads read separately, so that all the threads can work
    on the batch that the loop needs next.
    """

    step: Step
    slots: Slots
    parts: list[Part | None]
    pieces_left: int
    size: int = 0
    """The bytes of its pieces that are read or being read."""
    outcome: BuiltBatch | BaseException | None = None
    is_awaited: bool = False
    """Whether the loop is waiting for it. Set only if user code may use the global generators."""


@dataclass(frozen=True)
class PrefetchLimits:
    """The limits of a `Prefetcher`."""

    threads: int
    """With 0, each batch is built on the loop's own thread when it is asked for."""
    batches: int
    """The most batches that are queued at once."""
    max_bytes: int
    """The budget for queued batches. The next one to be delivered does not count against it."""
    piece_rows: int
    """How many rows of a batch one thread reads at a time."""
    timeout: float | None
    """The most seconds that the loop waits for one batch."""


class Prefetcher:
    """Builds the batches of one loop. `run` yields them in order, and stops the threads after."""

    def __init__(
        self,
        builder: BatchBuilder,
        limits: PrefetchLimits,
        finish: Callable[[BuiltBatch], BuiltBatch],
        generators: GlobalGenerators,
    ) -> None:
        self._read_ahead = ReadAhead(builder.download_for)
        self._builder, self._limits, self._finish = builder, limits, finish
        self._generators, self._changed = generators, Condition()
        self._jobs: deque[_Job] = deque()
        self._pieces: deque[tuple[_Job, int]] = deque()
        self._stopped = Latch()
        self._threads: list[threading.Thread] = []

    def run(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        atexit.register(self._stop)  # A daemon thread that dies inside a C library can abort.
        steps = map(self._read_ahead.prepare, steps)
        try:
            if not self._limits.threads:
                yield from map(self._finish, map(self._builder.make, steps))
            for _ in range(self._limits.threads):
                # Daemons, so that user code that never returns cannot block the exit.
                thread = threading.Thread(target=self._work, name="chunkwell-read", daemon=True)
                thread.start()
                self._threads.append(thread)
            self._queue(list(islice(steps, self._limits.batches)))
            while self._jobs:
                yield self._take(list(islice(steps, 1)))
        finally:
            atexit.unregister(self._stop)
            self._stop()

    def _queue(self, steps: list[Step]) -> None:
        with self._changed.lock:
            for step in steps:
                count = max(-(-len(step.rows) // self._limits.piece_rows), 1)
                self._jobs.append(_Job(step, self._builder.slots_for(step), [None] * count, count))
                self._pieces.extend((self._jobs[-1], number) for number in range(count))
            self._changed.notify_all()

    def _take(self, further: list[Step]) -> BuiltBatch:
        """Waits for the oldest job, queues `further` steps, and returns its batch or raises."""
        job, timeout = self._jobs[0], self._limits.timeout
        with self._generators.lent_for(job.step) if self._generators.are_used else nullcontext():
            if self._generators.are_used:
                with self._changed.lock:
                    job.is_awaited = True
                    self._changed.notify_all()
            if not self._changed.wait_for(lambda: job.outcome is not None, timeout):
                self._threads.clear()  # A thread is stuck, so `_stop` must not wait to join them.
                raise DeadlineError(f"the batch of rows {job.step.rows} took over {timeout} s")
        with self._changed.lock:
            self._jobs.popleft()
            self._queue(further)
        outcome, job.outcome = job.outcome, None
        if isinstance(outcome, BuiltBatch):
            return outcome
        raise outcome or AssertionError

    def _work(self) -> None:
        cancel_when(self._stopped)
        while True:
            self._changed.wait_for(lambda: self._pieces or self._stopped.is_set)
            with self._changed.lock:
                if self._stopped.is_set:
                    return
                if not self._pieces:
                    continue
                job, number = self._pieces.popleft()
            try:
                self._make_piece(job, number)
            except BaseException as error:
                with self._changed.lock:
                    job.outcome = job.outcome or error
                    # The loop will end at this error. Earlier batches have no pieces in the queue.
                    self._pieces.clear()
                    self._changed.notify_all()

    def _make_piece(self, job: _Job, number: int) -> None:
        """Reads one piece of a batch. The thread that finishes last also assembles the batch."""
        start = number * self._limits.piece_rows
        planned = planned_json = 0

        def take_room() -> bool:
            """Counts the piece against the budget if it fits. The oldest job always fits."""
            is_later = job in self._jobs and job is not self._jobs[0]
            if is_later and sum(j.size for j in islice(self._jobs, 1, None)) + planned > max_bytes:
                return False
            job.size += planned
            return True

        def has_turn() -> bool:
            """Code that uses the global generators runs in order, and only while the loop waits."""
            is_next = job.is_awaited and len(job.parts) - job.pieces_left == number
            return is_next or not self._generators.are_used or self._stopped.is_set

        def wait_for_turn() -> None:
            self._changed.wait_for(has_turn)
            if self._stopped.is_set:
                raise _Stopped

        def reserve(size: int, json_size: int) -> None:
            nonlocal planned, planned_json
            planned, planned_json = size, json_size
            self._changed.wait_for(take_room)
            if self._stopped.is_set:
                raise _Stopped

        max_bytes = self._limits.max_bytes
        piece = job.step.cut(start, start + self._limits.piece_rows)
        part = self._builder.read(piece, job.slots, reserve, wait_for_turn)
        # Only a transform can make the size differ from the plan's. JSON is too slow to measure in
        # full, so its planned size is added.
        grown = size_of(part.data) + planned_json - planned if self._builder.transforms else 0
        with self._changed.lock:
            job.parts[number] = part
            job.size += grown
            job.pieces_left -= 1
            if grown < 0 or job.is_awaited:
                self._changed.notify_all()
            if job.pieces_left:
                return
            parts, job.parts = [part for part in job.parts if part is not None], []
        if job.step.ticket:
            job.step.ticket.done()
        built = self._finish(self._builder.assemble(job.step, parts, job.slots))
        with self._changed.lock:
            job.outcome = built
            self._changed.notify_all()

    def _stop(self) -> None:
        with self._changed.lock:
            self._stopped.set()
            self._pieces.clear()
            self._jobs.clear()
            self._changed.notify_all()
        self._read_ahead.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread() and not sys.is_finalizing():
                thread.join(max(deadline - time.monotonic(), 0))


def size_of(value: Any, depth: int = 0) -> int:
    """Estimates a batch's size in bytes. It looks only three levels deep, so that JSON is cheap."""
    if isinstance(size := getattr(value, "nbytes", None), int):
        return size
    if isinstance(value, Mapping | list | tuple):
        if depth == 3:
            return 64 * len(value)  # A guess at each item's size.
        items = value.values() if isinstance(value, Mapping) else value
        return sum(size_of(item, depth + 1) for item in items)
    if hasattr(value, "getbands"):  # A PIL image, which takes up to 4 bytes a pixel.
        return int(4 * value.width * value.height)
    return sys.getsizeof(value)

"""Builds batches ahead of the loop, on threads and within a memory budget, or else on demand."""

import atexit
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from chunkwell.errors import DeadlineError
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.memory import BatchMemory
from chunkwell.stream.readahead import ReadAhead
from chunkwell.stream.seeding import GlobalGenerators
from chunkwell.stream.sharding import Step
from chunkwell.stream.stages.portion import Portion, Waits
from chunkwell.util.threads import Condition, Latch, cancel_when

_STOP_SECONDS = 10.0
_LEAST_AHEAD = 2


class _Stopped(BaseException):
    """Raised on a reading thread to abandon its work once the loop has ended."""


@dataclass(eq=False)
class _Job:
    """A batch that is being built.

    Its rows are split into portions, which threads read separately, so that all the threads can
    work on the batch that the loop needs next.
    """

    step: Step
    memory: BatchMemory
    rows_taken: int = 0
    """How many rows, from the first, threads have started on."""
    rows_done: int = 0
    portions: dict[int, list[Portion]] = field(default_factory=dict)
    """The finished portions, by their first row."""
    size: int = 0
    """The bytes of its portions that are read or being read."""
    outcome: BuiltBatch | BaseException | None = None
    is_awaited: bool = False
    """Whether the loop is waiting for it. Set only if user code may use the global generators."""


@dataclass(frozen=True)
class PrefetchLimits:
    """The limits of a `Prefetcher`."""

    threads: int
    """With 0, each batch is built on the loop's own thread when it is asked for."""
    max_bytes: int
    """The budget for queued batches. The next one to be delivered does not count against it."""
    most_bytes: int
    """The budget for the first `_LEAST_AHEAD` of those, which may be larger."""
    portion_rows: int
    """The most rows of a batch that one thread reads at a time."""
    timeout: float | None
    """The most seconds that the loop waits for one batch."""

    def batches_at_once(self, batch_bytes: int) -> int:
        """Returns how many batches of this size may be under way, with the one that is due."""
        size = max(batch_bytes, 1)
        ahead = max(self.max_bytes // size, min(self.most_bytes // size, _LEAST_AHEAD))
        return min(1 + ahead, 2 * self.threads)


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
        self._unstarted: deque[_Job] = deque()
        """The jobs that have rows which no thread has taken."""
        self._batch_bytes: int | None = None
        """The size of the last batch that was finished."""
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
            self._queue(list(islice(steps, 2 * self._limits.threads)))
            while self._jobs:
                yield self._take(list(islice(steps, 1)))
        finally:
            atexit.unregister(self._stop)
            self._stop()

    def _queue(self, steps: list[Step]) -> None:
        with self._changed.lock:
            for step in steps:
                self._jobs.append(job := _Job(step, BatchMemory(step, self._builder.ring)))
                self._unstarted.append(job)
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
            self._changed.wait_for(lambda: self._unstarted or self._stopped.is_set)
            with self._changed.lock:
                if self._stopped.is_set:
                    return
                if not self._unstarted:
                    continue
                job = self._unstarted[0]
                start = job.rows_taken
                job.rows_taken = stop = start + self._portion_rows(job)
                if stop == len(job.step.rows):
                    self._unstarted.popleft()
            try:
                self._make_portion(job, start, stop)
            except BaseException as error:
                with self._changed.lock:
                    job.outcome = job.outcome or error
                    # The loop will end at this error. Earlier batches have all been started.
                    self._unstarted.clear()
                    self._changed.notify_all()
            del job  # An idle thread must not keep a batch alive.

    def _portion_rows(self, job: _Job) -> int:
        """Returns the size of the largest portions that keep all threads busy.

        Each thread should have two of them among the batches that fit the budget. Towards the end
        of the epoch they shrink, so that the threads finish together.
        """
        limits, count = self._limits, len(job.step.rows)
        rows = count
        if self._batch_bytes is not None:
            rows = count * max(limits.batches_at_once(self._batch_bytes), 2) // 2
            if len(self._jobs) < 2 * limits.threads:
                rows = min(rows, max(count * len(self._unstarted) - job.rows_taken, count) // 2)
        most = max(min(limits.portion_rows, -(-rows // limits.threads)), 1)
        left = count - job.rows_taken
        return -(-left // max(-(-left // most), 1))

    def _make_portion(self, job: _Job, start: int, stop: int) -> None:
        """Reads one portion of a batch. The thread that finishes last also assembles the batch."""
        planned = planned_json = 0

        def take_room() -> bool:
            """Counts the portion against the budget if it fits. The oldest job always fits."""
            if job in self._jobs and (ahead := self._jobs.index(job)):
                limit = limits.most_bytes if ahead <= _LEAST_AHEAD else limits.max_bytes
                if sum([one.size for one in islice(self._jobs, 1, None)]) + planned > limit:
                    return False
            job.size += planned
            return True

        def has_turn() -> bool:
            """Code that uses the global generators runs in order, and only while the loop waits."""
            is_next = job.is_awaited and job.rows_done == start
            return is_next or not self._generators.are_used or self._stopped.is_set

        def wait_for_turn() -> None:
            self._changed.wait_for(has_turn)
            if self._stopped.is_set:
                raise _Stopped

        def reserve(size: int, json_size: int) -> None:
            nonlocal planned, planned_json
            # A transform may make rows far larger than they are read. The last batch shows how far.
            expected = transforms * (self._batch_bytes or 0) * (stop - start) // max(count, 1)
            planned, planned_json = max(size, expected), json_size
            self._changed.wait_for(take_room)
            if self._stopped.is_set:
                raise _Stopped

        limits, count, transforms = (
            self._limits,
            len(job.step.rows),
            self._builder.recipe.transforms,
        )
        step = job.step.cut(start, stop)
        portions = self._builder.read(step, job.memory, Waits(reserve, wait_for_turn))
        if self._generators.are_used:
            wait_for_turn()  # Also if every row was skipped: `has_turn` counts the rows in order.
        # Only a transform can make the size differ from the plan's. JSON is too slow to measure in
        # full, so its planned size is added.
        grown = sum(map(_size_of_portion, portions)) + planned_json - planned if transforms else 0
        with self._changed.lock:
            job.portions[start] = portions
            job.size += grown
            job.rows_done += stop - start
            if grown < 0 or job.is_awaited:
                self._changed.notify_all()
            if job.rows_done < count:
                return
            portions = [portion for at in sorted(job.portions) for portion in job.portions.pop(at)]
            self._batch_bytes = job.size
            if not self._stopped.is_set:
                self._builder.ring.keep(limits.batches_at_once(job.size))
        if job.step.ticket:
            job.step.ticket.done()
        built = self._finish(self._builder.assemble(job.step, portions))
        with self._changed.lock:
            job.outcome = built
            self._changed.notify_all()

    def _stop(self) -> None:
        with self._changed.lock:
            self._stopped.set()
            self._unstarted.clear()
            self._jobs.clear()
            self._changed.notify_all()
        self._read_ahead.close()
        self._builder.ring.keep()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread() and not sys.is_finalizing():
                thread.join(max(deadline - time.monotonic(), 0))


def _size_of_portion(portion: Portion) -> int:
    return size_of(portion.rows or []) + sum(map(size_of, portion.views.values()))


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

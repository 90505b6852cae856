"""Builds batches in the worker processes of a torch DataLoader."""

import multiprocessing
import os
import signal
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, Dataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.prefetch import size_of
from chunkwell.stream.readahead import ReadAhead
from chunkwell.stream.seeding import seed_for
from chunkwell.stream.sharding import Step
from chunkwell.stream.stages.portion import Waits
from chunkwell.stream.tensors import to_tensors
from chunkwell.torch.handover import Receiver, Sender, Ticket
from chunkwell.util.failures import Failure
from chunkwell.util.finalizers import CALL_WHEN_DROPPED
from chunkwell.util.threads import delaying_ctrl_c

# Sending a reply costs far more than reading small rows, so one task builds several such batches:
# as many as fit these targets for its size and its time, up to `_TASK_STEPS`.
_TASK_BYTES, _TASK_SECONDS, _TASK_STEPS = 4 << 20, 0.02, 64

_pool_numbers = count()
_pools: "weakref.WeakValueDictionary[int, Workers]" = weakref.WeakValueDictionary()


def finish_batch(built: BuiltBatch, convert: bool, pin: bool) -> BuiltBatch:
    """Converts a batch's arrays to tensors and pins their memory, each only if asked to."""
    batch = to_tensors(built.batch, list) if convert else built.batch
    if pin:
        batch = pin_memory(batch)  # type: ignore[no-untyped-call]
    return built._replace(batch=batch)


class _Task(NamedTuple):
    """One request to a worker. To torch it is an index into the `_Job` dataset."""

    run: int
    """Identifies the loop. When it changes, the worker drops the steps that it has left over."""
    steps: list[Step]
    """Steps to add to the worker's queue, after any that it has left over."""
    most_batches: int
    seed: int | None
    """The seed for the global random generators. None leaves them as they are."""


@dataclass
class _Reply:
    """A worker's answer to a task. Its batches stay in shared memory until `open` loads them."""

    pool: int
    """The key in `_pools` of the `Workers` that sent the task."""
    worker: int
    ticket: Ticket
    size: int
    """The estimated size of its batches, in bytes."""
    seconds: float
    steps_left: int
    """How many steps are still in the worker's queue."""
    results: list[BuiltBatch | Failure] | None = None

    def open(self, pin: bool = False) -> list[BuiltBatch | Failure]:
        if self.results is None:
            pool = _pools[self.pool]
            self.results = [
                finish_batch(result, pool.convert, pin)
                if isinstance(result, BuiltBatch)
                else result
                for result in pool.receivers[self.worker].receive(self.ticket)
            ]
        return self.results

    def pin_memory(self) -> "_Reply":
        """Called by torch on its pinning thread."""
        self.open(pin=True)
        return self


class _Job(Dataset[_Reply]):
    """The torch dataset in each worker. Whatever changes between epochs arrives in the tasks."""

    def __init__(
        self, builder: BatchBuilder, pool: int, senders: list[Sender], max_bytes: float
    ) -> None:
        self._builder, self._pool, self._senders = builder, pool, senders
        self._max_bytes = max_bytes
        self._read_ahead: ReadAhead | None = None
        self._run, self._steps = 0, deque[Step]()

    def __getitem__(self, task: _Task) -> _Reply:
        """Builds batches until they reach `max_bytes`. The other steps wait for later tasks."""
        info = get_worker_info()
        worker, started = info.id if info else 0, time.perf_counter()
        if task.run != self._run:
            self._run, self._steps = task.run, deque()
        self._steps += task.steps
        results: list[BuiltBatch | Failure] = []
        size = 0
        try:
            while self._steps and len(results) < task.most_batches and size < self._max_bytes:
                built, batch_bytes = self._make(self._steps.popleft(), task.seed)
                results.append(built)
                size += batch_bytes
        except Exception as error:
            results.append(Failure.of(error, f"loader worker {worker}"))
        ticket = self._senders[worker].send(results)
        seconds = time.perf_counter() - started
        return _Reply(self._pool, worker, ticket, max(size, ticket.size), seconds, len(self._steps))

    def _make(self, step: Step, seed: int | None) -> tuple[BuiltBatch, int]:
        """Returns a step's batch and its estimated size in bytes."""
        if seed is not None:
            seed_for(seed, step)
        self._read_ahead = self._read_ahead or ReadAhead(self._builder.download_for)
        planned = [0]
        waits = Waits(lambda size, _: planned.append(size))
        built = self._builder.make(self._read_ahead.prepare(step), waits)
        return built, max(
            sum(planned), size_of(built.batch) if self._builder.recipe.transforms else 0
        )


class _Tasks:
    """The DataLoader's sampler, which yields tasks.

    torch sends task `i` to worker `i % workers`. The tasks are filled so that step `i` goes to
    worker `i % workers` too, as read-ahead and the window shuffle expect.
    """

    def __init__(self, workers: int) -> None:
        self._workers, self._run = workers, 0
        self.start(iter(()), None)

    def start(self, steps: Iterator[Step], seed: int | None) -> None:
        self._steps, self._seed, self._run = steps, seed, self._run + 1
        self._steps_each, self._unanswered = 1, 0
        self._steps_left = [0] * self._workers

    def stop(self) -> None:
        self._run += 1

    def answered(self, reply: _Reply, batches: int, task_bytes: float) -> None:
        """Records a reply, and scales later tasks towards the targets for size and time."""
        self._unanswered -= batches
        self._steps_left[reply.worker] = reply.steps_left
        if batches:
            share_of_target = max(reply.size / task_bytes, reply.seconds / _TASK_SECONDS)
            self._steps_each = max(min(int(batches / share_of_target), _TASK_STEPS), 1)

    def __iter__(self) -> Iterator[_Task]:
        run = self._run
        while True:
            # Send no more steps while any worker has some left, or the others' batches pile up.
            each = self._steps_each
            group = list(islice(self._steps, 0 if any(self._steps_left) else each * self._workers))
            self._unanswered += len(group)
            if not self._unanswered:
                return
            for worker in range(self._workers):
                if run != self._run:
                    return
                yield _Task(run, group[worker :: self._workers], each, self._seed)


def _unchanged(reply: Any) -> Any:
    return reply


def _start_worker(users_function: Callable[[int], None] | None, worker: int) -> None:
    threading.Thread(target=_exit_with_parent, name="chunkwell-parent", daemon=True).start()
    if users_function is not None:
        users_function(worker)


def _exit_with_parent() -> None:
    """Ends this worker as soon as its parent dies.

    torch checks only between tasks, and misses a parent that dies while the worker starts.
    """
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class Workers:
    """A set of worker processes, started by the first `run`."""

    def __init__(
        self, builder: BatchBuilder, convert: bool, max_bytes: int, **options: Any
    ) -> None:
        self._replies: Any = None
        self._process = os.getpid()
        self._count, self.builder, self.convert = options["num_workers"], builder, convert
        # Each task in flight gets an equal share of the budget.
        limit = max(max_bytes / options["prefetch_factor"] / self._count, 1)
        self._task_bytes = min(_TASK_BYTES, 0.75 * limit)  # So that few tasks are cut short.
        pairs = [socket.socketpair() for _ in range(self._count)]
        # Shared-memory segments for each worker: one for each task in flight, one being delivered,
        # one that the loop is using, and one on its way back to the worker.
        pieces = options["prefetch_factor"] + 3
        self.receivers = [Receiver(ours, pieces) for ours, _ in pairs]
        self._their_ends = [theirs for _, theirs in pairs]
        _pools[number := next(_pool_numbers)] = self
        job = _Job(builder, number, [Sender(theirs, pieces) for theirs in self._their_ends], limit)
        self._tasks = _Tasks(self._count)
        # A user who gives a worker_init_fn may be seeding the generators in it.
        self._seeds = builder.recipe.runs_user_code and options["worker_init_fn"] is None
        options["worker_init_fn"] = partial(_start_worker, options["worker_init_fn"])
        self._loader: Any = DataLoader(
            job, batch_size=None, sampler=self._tasks, collate_fn=_unchanged, **options
        )

    def run(self, steps: Iterator[Step], seed: int) -> Generator[BuiltBatch, None, None]:
        """Yields the steps' batches in order, by taking one from each worker in turn."""
        self._finish_last_run()
        self._tasks.start(steps, seed if self._seeds else None)
        # Delay Ctrl-C while the workers start. `stop` could not reach half-started workers, and a
        # Ctrl-C that arrives during a fork is lost.
        with delaying_ctrl_c() if self._replies is None else nullcontext():
            self._replies = iter(self._loader)
        ready = [deque[BuiltBatch | Failure]() for _ in range(self._count)]
        for due in cycle(ready):
            while not due:
                if (reply := next(self._replies, None)) is None:
                    return
                ready[reply.worker] += reply.open()
                self._tasks.answered(reply, len(reply.open()), self._task_bytes)
                del reply
            yield self._deliver(due)

    def _finish_last_run(self) -> None:
        """Drains the replies that the previous loop did not take.

        torch would drop them unread. Their memory would then never be given back, and their
        file descriptors would fill the socket until the worker blocked.
        """
        self._tasks.stop()
        for reply in () if self._replies is None else self._replies:
            if reply.results is None:
                self.receivers[reply.worker].discard(reply.ticket)
        for receiver in self.receivers:
            receiver.return_released()

    def _deliver(self, results: deque[BuiltBatch | Failure]) -> BuiltBatch:
        for receiver in self.receivers:
            receiver.return_released()
        result = results.popleft()
        if isinstance(result, Failure):
            raise result.error()
        return result

    def stop(self) -> None:
        if self._process != os.getpid():  # A forked copy: the workers are not this process's.
            return
        replies, self._replies, self._loader = self._replies, None, None
        for queue in getattr(replies, "_index_queues", ()):
            # Ctrl-C inside `put` can leave this lock held. Nothing else holds it for long, so it is
            # released even if acquiring it times out.
            queue._notempty.acquire(timeout=2)
            queue._notempty.release()
        # torch stops workers when their iterator is collected, which a traceback can put off.
        if hasattr(replies, "_shutdown_workers"):
            replies._shutdown_workers()
        for receiver, their_end in zip(self.receivers, self._their_ends, strict=True):
            receiver.close()
            their_end.close()
        # Makes `__del__` a no-op that is written in C. One in Python could swallow a Ctrl-C.
        vars(self)["when_dropped"] = tuple

    def when_dropped(self) -> None:
        try:
            with delaying_ctrl_c():
                self.stop()
        except KeyboardInterrupt:
            # Python ignores what a finalizer raises, so Ctrl-C is sent again once it has returned.
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    __del__ = CALL_WHEN_DROPPED

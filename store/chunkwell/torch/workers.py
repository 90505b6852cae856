"""Builds batches in the worker processes of a torch DataLoader."""

import multiprocessing
import os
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
from chunkwell.stream.tensors import to_tensors
from chunkwell.torch.handover import Receiver, Sender, Ticket
from chunkwell.util.failures import Failure
from chunkwell.util.threads import CALL_WHEN_DROPPED, delaying_ctrl_c

# Handing over costs far more than reading small rows, so one task makes several such batches.
_TASK_BYTES, _TASK_SECONDS, _TASK_STEPS = 4 << 20, 0.02, 64

_pool_numbers = count()
_pools: "weakref.WeakValueDictionary[int, Workers]" = weakref.WeakValueDictionary()


def finish_batch(made: BuiltBatch, convert: bool, pin: bool) -> BuiltBatch:
    batch = to_tensors(made.batch, list) if convert else made.batch
    return made._replace(batch=pin_memory(batch) if pin else batch)  # type: ignore[no-untyped-call]


class _Task(NamedTuple):
    run: int
    steps: list[Step]
    """They follow any that the worker has left over from this run."""
    most_batches: int
    seed: int | None
    """For the global generators. None leaves them as they are."""


@dataclass
class _Reply:
    pool: int
    worker: int
    ticket: Ticket
    size: int
    """About the bytes of its batches."""
    seconds: float
    steps_left: int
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
    """What each worker holds. A task brings everything that changes between epochs."""

    def __init__(
        self, builder: BatchBuilder, pool: int, senders: list[Sender], max_bytes: float
    ) -> None:
        self._builder, self._pool, self._senders = builder, pool, senders
        self._max_bytes = max_bytes
        self._read_ahead: ReadAhead | None = None
        self._run, self._steps = 0, deque[Step]()

    def __getitem__(self, task: _Task) -> _Reply:
        """Stops once its batches reach the limit in bytes, and leaves the rest for later tasks."""
        info = get_worker_info()
        worker, started = info.id if info else 0, time.perf_counter()
        if task.run != self._run:
            self._run, self._steps = task.run, deque()
        self._steps += task.steps
        results: list[BuiltBatch | Failure] = []
        size = 0
        try:
            while self._steps and len(results) < task.most_batches and size < self._max_bytes:
                made, batch_bytes = self._make(self._steps.popleft(), task.seed)
                results.append(made)
                size += batch_bytes
        except Exception as error:
            results.append(Failure.of(error, f"loader worker {worker}"))
        ticket = self._senders[worker].send(results)
        seconds = time.perf_counter() - started
        return _Reply(self._pool, worker, ticket, max(size, ticket.size), seconds, len(self._steps))

    def _make(self, step: Step, seed: int | None) -> tuple[BuiltBatch, int]:
        if seed is not None:
            seed_for(seed, step)
        self._read_ahead = self._read_ahead or ReadAhead(self._builder.download_for)
        planned = [0]
        made = self._builder.make(self._read_ahead.prepare(step), lambda n, _: planned.append(n))
        return made, max(planned[-1], size_of(made.batch) if self._builder.transforms else 0)


class _Tasks:
    """torch gives task `i` to worker `i % workers`. These give it every `workers`-th step."""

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
        self._unanswered -= batches
        self._steps_left[reply.worker] = reply.steps_left
        if batches:
            share = max(reply.size / task_bytes, reply.seconds / _TASK_SECONDS)
            self._steps_each = max(min(int(batches / share), _TASK_STEPS), 1)

    def __iter__(self) -> Iterator[_Task]:
        run = self._run
        while True:
            # No new steps while a worker is behind, or the others' batches would pile up.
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
    """torch misses a parent that dies while a worker starts, and looks only between tasks."""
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
        self._count, self.convert = options["num_workers"], convert
        limit = max(max_bytes / options["prefetch_factor"] / self._count, 1)
        self._task_bytes = min(_TASK_BYTES, 0.75 * limit)  # So that few tasks are cut short.
        pairs = [socket.socketpair() for _ in range(self._count)]
        # Those in flight, one being delivered, one in the loop's hands and one on its way back.
        pieces = options["prefetch_factor"] + 3
        self.receivers = [Receiver(ours, pieces) for ours, _ in pairs]
        self._their_ends = [theirs for _, theirs in pairs]
        _pools[number := next(_pool_numbers)] = self
        job = _Job(builder, number, [Sender(theirs, pieces) for theirs in self._their_ends], limit)
        self._tasks = _Tasks(self._count)
        # A user who gives a worker_init_fn may be seeding the generators in it.
        self._seeds = builder.runs_user_code and options["worker_init_fn"] is None
        options["worker_init_fn"] = partial(_start_worker, options["worker_init_fn"])
        self._loader: Any = DataLoader(
            job, batch_size=None, sampler=self._tasks, collate_fn=_unchanged, **options
        )

    def run(self, steps: Iterator[Step], seed: int) -> Generator[BuiltBatch, None, None]:
        self._finish_last_run()
        self._tasks.start(steps, seed if self._seeds else None)
        # `stop` could not reach workers that were half started, and a fork swallows Ctrl-C.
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
        """Takes the replies that a loop left behind.

        torch would drop them unread. Their memory would then never be given back, and its
        descriptors would fill the socket until the worker blocked.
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
            # Ctrl-C inside `put` can leave this lock held. Nothing else holds it for long.
            queue._notempty.acquire(timeout=2)
            queue._notempty.release()
        # torch stops workers when their iterator is collected, which a traceback can put off.
        if hasattr(replies, "_shutdown_workers"):
            replies._shutdown_workers()
        for receiver, their_end in zip(self.receivers, self._their_ends, strict=True):
            receiver.close()
            their_end.close()
        vars(self)["when_dropped"] = tuple  # Does nothing, and in C, so it loses no Ctrl-C.

    when_dropped, __del__ = stop, CALL_WHEN_DROPPED

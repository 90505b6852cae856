"""Builds batches in the worker processes of a torch DataLoader."""

import os
import socket
import time
import weakref
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

from torch.utils.data import DataLoader, Dataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.readahead import ReadAhead
from chunkwell.stream.sharding import Step
from chunkwell.stream.tensors import to_tensors
from chunkwell.torch.handover import Receiver, Sender, Ticket
from chunkwell.util.failures import Failure

# Handing over costs far more than reading small rows, so one task makes several such batches.
_TASK_BYTES, _TASK_SECONDS, _TASK_STEPS = 4 << 20, 0.02, 64

_pool_numbers = count()
_pools: "weakref.WeakValueDictionary[int, Workers]" = weakref.WeakValueDictionary()


def finish_batch(made: BuiltBatch, convert: bool, pin: bool) -> BuiltBatch:
    batch = to_tensors(made.batch, list) if convert else made.batch
    return made._replace(batch=pin_memory(batch) if pin else batch)  # type: ignore[no-untyped-call]


@dataclass
class _Reply:
    pool: int
    worker: int
    ticket: Ticket
    seconds: float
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

    def __init__(self, builder: BatchBuilder, pool: int, senders: list[Sender]) -> None:
        self._builder, self._pool, self._senders = builder, pool, senders
        self._read_ahead: ReadAhead | None = None

    def __getitem__(self, steps: list[Step]) -> _Reply:
        info = get_worker_info()
        worker, started = info.id if info else 0, time.perf_counter()
        results: list[BuiltBatch | Failure] = []
        self._read_ahead = self._read_ahead or ReadAhead(self._builder.download_for)
        try:
            results.extend(map(self._builder.make, map(self._read_ahead.prepare, steps)))
        except Exception as error:
            results.append(Failure.of(error, f"loader worker {worker}"))
        ticket = self._senders[worker].send(results)
        return _Reply(self._pool, worker, ticket, time.perf_counter() - started)


class _Tasks:
    """torch gives task `i` to worker `i % workers`. These give it every `workers`-th step."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self.steps: Iterator[Step] = iter(())
        self.steps_each = 1

    def __iter__(self) -> Iterator[list[Step]]:
        while group := list(islice(self.steps, self.steps_each * self._workers)):
            for worker in range(min(self._workers, len(group))):
                yield group[worker :: self._workers]


def _unchanged(reply: Any) -> Any:
    return reply


class Workers:
    """A set of worker processes, started by the first `run`."""

    def __init__(
        self, builder: BatchBuilder, convert: bool, max_bytes: int, **options: Any
    ) -> None:
        self._replies: Any = None
        self._process = os.getpid()
        self._count, self.convert = options["num_workers"], convert
        in_flight = options["prefetch_factor"] * self._count
        self._task_bytes = min(_TASK_BYTES, max_bytes / in_flight)
        pairs = [socket.socketpair() for _ in range(self._count)]
        # Those in flight, one being delivered, one in the loop's hands and one on its way back.
        pieces = options["prefetch_factor"] + 3
        self.receivers = [Receiver(ours, pieces) for ours, _ in pairs]
        self._their_ends = [theirs for _, theirs in pairs]
        _pools[number := next(_pool_numbers)] = self
        job = _Job(builder, number, [Sender(theirs, pieces) for theirs in self._their_ends])
        self._tasks = _Tasks(self._count)
        self._loader: Any = DataLoader(
            job, batch_size=None, sampler=self._tasks, collate_fn=_unchanged, **options
        )

    def run(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        self._tasks.steps, self._tasks.steps_each = steps, 1
        self._replies = iter(self._loader)
        # Step `i` of each task in turn: one round of tasks holds consecutive steps.
        while True:
            waiting = []
            for reply in islice(self._replies, self._count):
                waiting.append(self._open(reply))
                del reply
                yield self._deliver(waiting[-1])
            if not waiting:
                return
            while waiting := [results for results in waiting if results]:
                for results in waiting:
                    yield self._deliver(results)

    def _open(self, reply: _Reply) -> list[BuiltBatch | Failure]:
        results = reply.open()
        share = max(reply.ticket.size / self._task_bytes, reply.seconds / _TASK_SECONDS)
        self._tasks.steps_each = max(min(int(len(results) / share), _TASK_STEPS), 1)
        return results

    def _deliver(self, results: list[BuiltBatch | Failure]) -> BuiltBatch:
        for receiver in self.receivers:
            receiver.return_released()
        result = results.pop(0)
        if isinstance(result, Failure):
            raise result.error()
        return result

    def stop(self) -> None:
        if self._process != os.getpid():  # A forked copy: the workers are not this process's.
            return
        replies, self._replies, self._loader = self._replies, None, None
        # torch stops workers when their iterator is collected, which a traceback can put off.
        if hasattr(replies, "_shutdown_workers"):
            replies._shutdown_workers()
        for receiver, their_end in zip(self.receivers, self._their_ends, strict=True):
            receiver.close()
            their_end.close()

    __del__ = stop

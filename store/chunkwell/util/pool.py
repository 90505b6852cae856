"""A thread pool that gives results in order, and bounds the work that waits.

It is not built on `ThreadPoolExecutor`, which Ctrl-C can leave locked: see `threads`.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from chunkwell.util.finalizers import CALL_WHEN_DROPPED
from chunkwell.util.haste import current_haste
from chunkwell.util.threads import Latch, cancel_when, check_cancelled

_POLL_SECONDS = 0.1
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Task(Generic[_Result]):
    """A call that one thread runs and another waits for. It is in haste if its maker is."""

    def __init__(self, work: Callable[[], _Result], size: int = 0) -> None:
        self._work, self.size, self.finished = work, size, Latch()
        self._error: BaseException | None = None
        self._haste = current_haste.get()

    def run(self) -> None:
        try:
            current_haste.set(self._haste)
            self._value = self._work()
        except BaseException as error:
            self._error = error
        del self._work  # Its arguments may be large.
        self.finished.set()

    def result(self) -> _Result:
        self.finished.wait()
        if self._error is not None:
            raise self._error
        return self._value


def _run_tasks(queue: "SimpleQueue[Task[Any] | None]", stopped: Latch) -> None:
    cancel_when(stopped)
    while (task := queue.get()) is not None:
        if not stopped.is_set:
            task.run()
        del task
    # Pass the stop signal on to the next thread.
    queue.put(None)


class Pool(Generic[_Result]):
    """A thread pool to which only one thread at a time may submit.

    Threads start with the first tasks, and again after `close`. A failed task stays first in line,
    so every later wait raises its error.
    """

    def __init__(
        self, name: str, threads: int, max_tasks: int, max_bytes: float = math.inf
    ) -> None:
        self._name, self._max_threads = f"chunkwell-{name}", threads
        self._max_tasks, self._max_bytes = max_tasks, max_bytes
        self._reset()

    def _reset(self) -> None:
        self._queue: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._tasks: deque[Task[_Result]] = deque()
        self._stopped = Latch()
        self.when_dropped = partial(self._queue.put, None)  # Ends the threads.

    def submit(self, work: Callable[..., _Result], *arguments: Any, size: int = 0) -> list[_Result]:
        """Queues a task of `size` bytes once there is room. Returns the earlier tasks' results.

        Only results that are ready are returned, in order, and each only once.
        """
        ready = list(self._make_room(size))
        self._start(Task(partial(work, *arguments), size))
        return ready

    def drain(self) -> Iterator[_Result]:
        while self._tasks:
            yield self._take_oldest()

    def wait_unless_cancelled(self) -> None:
        """Waits for the oldest task. Raises if the calling thread is cancelled meanwhile."""
        while not self._tasks[0].finished.wait(_POLL_SECONDS):
            check_cancelled()

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Yields results in order. A task's error is raised after all the results before it."""
        for item in items:
            yield from self._make_room(0)
            self._start(Task(partial(work, item)))
        yield from self.drain()

    def _make_room(self, size: int) -> Iterator[_Result]:
        while self._tasks and (
            self._tasks[0].finished.is_set
            or len(self._tasks) >= self._max_tasks
            or sum([task.size for task in self._tasks]) + size > self._max_bytes
        ):
            yield self._take_oldest()

    def _start(self, task: Task[_Result]) -> None:
        # The task is listed last, so that Ctrl-C cannot leave one listed that will never run.
        if len(self._threads) < min(self._max_threads, len(self._tasks) + 1):
            arguments = self._queue, self._stopped
            thread = threading.Thread(None, _run_tasks, self._name, arguments, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._queue.put(task)
        self._tasks.append(task)

    def _take_oldest(self) -> _Result:
        result = self._tasks[0].result()
        self._tasks.popleft()
        return result

    def close(self) -> None:
        """Drops unstarted tasks, cancels running tasks' storage requests, and joins the threads."""
        self._stopped.set()
        self._queue.put(None)
        for thread in self._threads:
            thread.join()
        self._reset()

    def __enter__(self) -> "Pool[_Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    __del__ = CALL_WHEN_DROPPED

"""A thread pool that gives results in order, and bounds the work that waits."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Pool(Generic[_Result]):
    """For one thread to submit to. Threads start with the first task, and again after `close`.

    A task that failed stays the oldest, so its error is raised by every later wait.
    """

    def __init__(
        self, name: str, threads: int, max_tasks: int, max_bytes: float = math.inf
    ) -> None:
        self._name, self._threads = f"chunkwell-{name}", threads
        self._max_tasks, self._max_bytes = max_tasks, max_bytes
        self._executor: ThreadPoolExecutor | None = None
        self._tasks: deque[tuple[Future[_Result], int]] = deque()
        self._bytes = 0

    def submit(self, work: Callable[..., _Result], *arguments: Any, size: int = 0) -> list[_Result]:
        """Waits for room for a task of `size` bytes. Returns the results that became ready."""
        ready = []
        while self._tasks and (
            self._tasks[0][0].done()
            or len(self._tasks) >= self._max_tasks
            or self._bytes + size > self._max_bytes
        ):
            ready.append(self._take_oldest())
        self._start(work, arguments, size)
        return ready

    def drain(self) -> Iterator[_Result]:
        while self._tasks:
            yield self._take_oldest()

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Gives every result before a failed task's, then raises its error."""
        for item in items:
            while self._tasks and (self._tasks[0][0].done() or len(self._tasks) >= self._max_tasks):
                yield self._take_oldest()
            self._start(work, (item,), 0)
        yield from self.drain()

    def _start(self, work: Callable[..., _Result], arguments: tuple[Any, ...], size: int) -> None:
        self._executor = self._executor or ThreadPoolExecutor(self._threads, self._name)
        self._tasks.append((self._executor.submit(work, *arguments), size))
        self._bytes += size

    def _take_oldest(self) -> _Result:
        result = self._tasks[0][0].result()
        self._bytes -= self._tasks.popleft()[1]
        return result

    def close(self) -> None:
        """Drops the tasks that have not started, and waits for the others."""
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)
        self._executor, self._tasks, self._bytes = None, deque(), 0

    def __enter__(self) -> "Pool[_Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

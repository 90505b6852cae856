"""Waiting on threads, in ways that neither hang on Ctrl-C nor lose it.

KeyboardInterrupt can arrive between any two lines of Python. `threading.Event`, `Future` and
`with condition:` take their locks in Python, so it can leave one held, and the other thread then
waits for ever. A caller's thread uses only locks and queues that are written in C.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar

from chunkwell.errors import StorageError

_Result = TypeVar("_Result")
_thread = threading.local()


class Latch:
    """Like an Event that is set once, and that one thread at a time waits for."""

    def __init__(self) -> None:
        self.is_set = False
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        """Sets the latch. It is safe to call again, for example after an interrupted call."""
        self.is_set = True
        with suppress(RuntimeError):
            self._lock.release()

    def wait(self, timeout: float | None = None) -> bool:
        return self.is_set or self._lock.acquire(timeout=-1 if timeout is None else timeout)


class Condition:
    """A condition variable that Ctrl-C cannot leave locked.

    Change the state and call `notify_all` while holding `lock`. Call `wait_for` without it.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._waiters: list[Latch] = []

    def notify_all(self) -> None:
        for waiter in self._waiters:
            waiter.set()
        self._waiters = []

    def wait_for(self, test: Callable[[], _Result], timeout: float | None = None) -> _Result:
        """Calls `test` under the lock until it is true or time is up. Returns its last result."""
        deadline = None if timeout is None else monotonic() + timeout
        while True:
            with self.lock:
                left = None if deadline is None else deadline - monotonic()
                if (result := test()) or (left is not None and left <= 0):
                    return result
                self._waiters.append(waiter := Latch())
            waiter.wait(left)


@contextmanager
def delaying_ctrl_c() -> Iterator[None]:
    """Delays Ctrl-C until the block ends, for third-party code that it could leave locked.

    A second Ctrl-C is not delayed.
    """
    handler, process, delayed = signal.getsignal(signal.SIGINT), os.getpid(), list[Any]()
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def delay(*arguments: Any) -> None:
        if delayed or process != os.getpid():  # A forked child keeps this handler.
            delayed.clear()
            handler(*arguments)
        else:
            delayed.append(arguments)

    try:
        signal.signal(signal.SIGINT, delay)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if delayed:
            handler(*delayed.pop())


def cancel_when(stopped: Latch) -> None:
    """Cancels this thread's storage requests once `stopped` is set."""
    _thread.stopped = stopped


@contextmanager
def uncancellable() -> Iterator[None]:
    """Lets this thread make requests even if it has been cancelled, so that it can clean up."""
    stopped, _thread.stopped = getattr(_thread, "stopped", Latch()), Latch()
    try:
        yield
    finally:
        _thread.stopped = stopped


def check_cancelled() -> None:
    """Raises `StorageError` if this thread has been cancelled through `cancel_when`."""
    if hasattr(_thread, "stopped") and _thread.stopped.is_set:
        raise StorageError("the request is no longer wanted")

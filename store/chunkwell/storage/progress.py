"""Tells a slow request from a stuck one, by watching the bytes on its socket.

fsspec reports nothing until a request ends. So its file systems run on our own event loop, where
each socket reports its traffic to the `Attempt` that last wrote to it.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from time import monotonic
from typing import Any

# Up to this many sent bytes per connection may still be in network buffers. Timeouts are extended
# to let them drain at the slowest rate.
_BUFFERED_BYTES = 8 << 20
_SLOWEST_BYTES_PER_SECOND = 200_000

_current: "ContextVar[Attempt | None]" = ContextVar("attempt", default=None)


class Link:
    """The running attempts that share a network path to a store. Only the loop's thread uses it.

    If its sockets are not `watched`, attempts get extra time for the bytes that they expect.
    """

    def __init__(self, watched: bool) -> None:
        self.watched, self.attempts = watched, set[Attempt]()
        self.received_at = self.newest_answered = 0.0
        """The latest start time of any attempt that has finished."""


class Attempt:
    """One try of a request.

    `moved_at` is when it last sent or received. `unseen_bytes` may still be in transit.
    """

    def __init__(self, link: Link, expected_bytes: int) -> None:
        self._link, self.unseen_bytes = link, 0 if link.watched else expected_bytes
        self.moved_at = self._started = monotonic()

    @property
    def is_running(self) -> bool:
        return self in self._link.attempts

    def sent(self, count: int) -> None:
        self.moved_at = monotonic()
        self.unseen_bytes = min(self.unseen_bytes + count, _BUFFERED_BYTES)

    def received(self) -> None:
        self.moved_at = self._link.received_at = monotonic()
        self.unseen_bytes = 0

    async def run(self, call: Awaitable[Any], timeout: float) -> Any:
        """Returns the call's result, or raises TimeoutError if it stops making progress."""
        link, token = self._link, _current.set(self)
        task = asyncio.ensure_future(call)
        _current.reset(token)
        link.attempts.add(self)
        try:
            wait = timeout
            while not (await asyncio.wait([task], timeout=wait))[0]:
                wait = min(self._deadline(timeout) - monotonic(), timeout)
                if wait <= 0:
                    raise TimeoutError(f"no progress for {monotonic() - self.moved_at:.0f} s")
            link.newest_answered = max(link.newest_answered, self._started)
            return task.result()
        finally:
            link.attempts.remove(self)
            if task.cancel():
                task.add_done_callback(ignore_task_error)

    def _deadline(self, timeout: float) -> float:
        """Returns the time at which this attempt counts as stuck.

        While other attempts receive data, this one may just be queued behind them, so their
        progress counts as its own. That ends once an attempt that started much later finishes.
        """
        link = self._link
        is_overtaken = link.newest_answered > self.moved_at + timeout
        idle_since = self.moved_at if is_overtaken else max(self.moved_at, link.received_at)
        unseen = sum(attempt.unseen_bytes for attempt in link.attempts)
        return idle_since + timeout + unseen / _SLOWEST_BYTES_PER_SECOND


def ignore_task_error(task: "asyncio.Future[Any]") -> None:
    """Keeps asyncio from logging the error of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()


class _WatchedSocket(socket.socket):
    attempt: Attempt | None = None

    def send(self, *arguments: Any) -> int:
        return self._sent(super().send(*arguments))

    def sendmsg(self, *arguments: Any) -> int:
        return self._sent(super().sendmsg(*arguments))

    def _sent(self, count: int) -> int:
        if (attempt := _current.get()) is not None and attempt.is_running:
            self.attempt = attempt
        if self.attempt is not None:
            self.attempt.sent(count)
        return count

    def recv(self, *arguments: Any) -> bytes:
        self._received()
        return super().recv(*arguments)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self._received()
        return super().recv_into(*arguments, **options)

    def _received(self) -> None:
        if self.attempt is not None and self.attempt.is_running:
            self.attempt.received()


class _WatchingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._process = os.getpid()
        super().__init__()

    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        if (plain := options.get("sock")) is not None:
            options["sock"] = _WatchedSocket(fileno=plain.detach())
        return await super().create_connection(*arguments, **options)

    def is_closed(self) -> bool:
        """Also True in a forked child, where a file system's clean-up would wait for ever."""
        return self._process != os.getpid() or super().is_closed()


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def event_loop() -> asyncio.AbstractEventLoop:
    """Returns this process's event loop, which runs on a daemon thread and is never stopped."""
    if os.getpid() not in _loops:
        loop = _WatchingLoop()
        threading.Thread(target=loop.run_forever, name="fsspecIO-chunkwell", daemon=True).start()
        if _loops.setdefault(os.getpid(), loop) is not loop:
            loop.call_soon_threadsafe(loop.stop)
    return _loops[os.getpid()]

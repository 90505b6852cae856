"""Tells a slow request from a stuck one, by watching the bytes on its socket.

fsspec reports nothing until a request ends. So its file systems run on an event loop of ours, whose
sockets note what they send and receive for the attempt that last wrote to them.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from time import monotonic
from typing import Any

# What was sent may sit unseen in buffers on the way, this much for each connection at most.
_BUFFERED_BYTES = 8 << 20
_SLOWEST_BYTES_PER_SECOND = 200_000

_current: "ContextVar[Attempt | None]" = ContextVar("attempt", default=None)


class Link:
    """The attempts that share a way to one store. Used only on the event loop's thread.

    Where sockets are not `watched`, attempts are allowed time for the bytes that they expect.
    """

    def __init__(self, watched: bool) -> None:
        self.watched, self.attempts = watched, set[Attempt]()
        self.received_at = self.newest_answered = 0.0


class Attempt:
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
        """The call's result. Raises TimeoutError once it is stuck."""
        link, token = self._link, _current.set(self)
        task = asyncio.ensure_future(call)
        _current.reset(token)
        link.attempts.add(self)
        try:
            wait = timeout
            while not (await asyncio.wait([task], timeout=wait))[0]:
                wait = min(self._stuck_at(timeout) - monotonic(), timeout)
                if wait <= 0:
                    raise TimeoutError(f"no progress for {monotonic() - self.moved_at:.0f} s")
            link.newest_answered = max(link.newest_answered, self._started)
            return task.result()
        finally:
            link.attempts.remove(self)
            if task.cancel():
                task.add_done_callback(mark_seen)

    def _stuck_at(self, timeout: float) -> float:
        """While others receive, it may be waiting its turn: until a much later one is answered."""
        link = self._link
        is_overtaken = link.newest_answered > self.moved_at + timeout
        quiet_since = self.moved_at if is_overtaken else max(self.moved_at, link.received_at)
        unseen = sum(attempt.unseen_bytes for attempt in link.attempts)
        return quiet_since + timeout + unseen / _SLOWEST_BYTES_PER_SECOND


def mark_seen(task: "asyncio.Future[Any]") -> None:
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
        """Also in a forked child, where a file system's clean-up would wait on it for ever."""
        return self._process != os.getpid() or super().is_closed()


_loops: dict[int, asyncio.AbstractEventLoop] = {}


def event_loop() -> asyncio.AbstractEventLoop:
    """This process's, running on a thread of its own for good."""
    if os.getpid() not in _loops:
        loop = _WatchingLoop()
        threading.Thread(target=loop.run_forever, name="fsspecIO-chunkwell", daemon=True).start()
        if _loops.setdefault(os.getpid(), loop) is not loop:
            loop.call_soon_threadsafe(loop.stop)
    return _loops[os.getpid()]

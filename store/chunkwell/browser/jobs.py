"""Runs a request's work off the event loop, and cancels it when the page no longer wants it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from chunkwell.util.pool import Task
from chunkwell.util.threads import Latch, cancel_when

_Result = TypeVar("_Result")
_AT_ONCE = 8


class Jobs:
    """Runs each job on a daemon thread. An executor's threads would delay exit for a long query."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._running: dict[threading.Thread, Latch] = {}

    async def run(self, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """Runs `work` on a thread once a slot is free, and returns its result.

        If the caller is cancelled, a queued job never starts, and a running job stops at its next
        read.
        """
        await self._slots.acquire()
        loop, task = asyncio.get_running_loop(), Task(partial(work, *arguments))
        stopped, finished = Latch(), asyncio.Event()

        def release() -> None:
            thread.join()  # It has only to exit. `stop` would not wait for it once it is unlisted.
            del self._running[thread]
            self._slots.release()
            finished.set()

        def run_task() -> None:
            cancel_when(stopped)
            task.run()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(release)

        thread = threading.Thread(None, run_task, "chunkwell-browse-job", daemon=True)
        thread.start()
        self._running[thread] = stopped
        try:
            await finished.wait()
        finally:
            stopped.set()
        return task.result()

    def stop(self, timeout: float) -> None:
        deadline, running = monotonic() + timeout, dict(self._running)
        for stopped in running.values():
            stopped.set()
        for thread in running:
            thread.join(max(deadline - monotonic(), 0))

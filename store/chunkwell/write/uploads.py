"""Writes finished chunks in the background, with a bound on the bytes that wait."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from chunkwell.errors import StorageError, UsageError
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Buffer

_WAITING_BYTES = 48 << 20
_WAITING_FILES = 64


class Uploads:
    def __init__(self, lease: Lease) -> None:
        self._storage, self.new_id = lease.storage, lease.new_id
        self._pool: ThreadPoolExecutor | None = None
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._waiting_bytes = 0
        self._keys: list[str] = []
        self._process = os.getpid()

    def check_process(self) -> None:
        """A forked child has none of the threads, and would wait for them for ever."""
        if self._process != os.getpid():
            raise UsageError("a writer belongs to one process; call ds.writer() in this one")

    def add(self, key: str, parts: Sequence[Buffer]) -> None:
        """Blocks while too much waits. Raises the error of any earlier upload."""
        self.check_process()
        size = sum(map(len, parts))
        while self._waiting and (
            self._waiting[0][0].done()
            or self._waiting_bytes + size > _WAITING_BYTES
            or len(self._waiting) >= _WAITING_FILES
        ):
            self._finish_oldest()
        if self._pool is None:
            self._pool = ThreadPoolExecutor(16 if self._storage.remote else 4, "chunkwell-write")
        self._keys.append(key)
        self._waiting.append((self._pool.submit(self._storage.write, key, parts), size))
        self._waiting_bytes += size

    def _finish_oldest(self) -> None:
        # Removed only after success, so that a failure is raised again by every later call.
        self._waiting[0][0].result()
        self._waiting_bytes -= self._waiting.popleft()[1]

    def wait(self) -> None:
        while self._waiting:
            self._finish_oldest()

    def finish(self) -> None:
        """Makes every chunk durable. From here on a commit may refer to them."""
        self.wait()
        if self._keys:
            self._storage.sync("chunks")
        self._keys = []
        self._stop()

    def discard(self) -> None:
        """Deletes the chunks added since `finish`."""
        self._stop()
        self._waiting.clear()
        self._waiting_bytes = 0
        keys, self._keys = self._keys, []
        with suppress(StorageError):  # No version refers to them: they only waste space.
            self._storage.delete(keys)

    def _stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

"""Writes finished chunks in the background, with a limit on the bytes that are queued."""

import threading
from collections.abc import Iterable, Sequence

from chunkwell.storage.base import best_effort
from chunkwell.util.pool import Pool
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Buffer

_MAX_QUEUED_BYTES = 48 << 20
_MAX_QUEUED_FILES = 64


class Uploads:
    """One write's uploads. It is thread-safe, since threads may each encode a tiled value."""

    def __init__(self, lease: Lease) -> None:
        self.lease, self._storage, self.new_id = lease, lease.storage, lease.new_id
        threads = 16 if lease.storage.remote else 4
        self._pool: Pool[None] = Pool("write", threads, _MAX_QUEUED_FILES, _MAX_QUEUED_BYTES)
        self._keys: list[str] = []
        self._lock = threading.RLock()

    def add(self, key: str, parts: Sequence[Buffer]) -> None:
        """Queues a file, blocking while the queue is full. Raises any earlier upload's error."""
        with self._lock:
            self._keys.append(key)
            self._pool.submit(self._storage.write, key, parts, size=sum(map(len, parts)))

    def include(self, keys: Iterable[str]) -> None:
        """Makes `discard` also delete these files, which are already durable."""
        with self._lock:
            self._keys += keys

    def wait(self) -> None:
        with self._lock:
            list(self._pool.drain())

    def finish(self) -> None:
        """Makes every chunk durable. From here on a commit may refer to them."""
        with self._lock:
            self.wait()
            if self._keys:
                self._storage.sync("chunks")
            self._keys = []
            self._pool.close()

    def remove(self, keys: Iterable[str]) -> None:
        """Tries to delete files that no version refers to. A failure only wastes space."""
        with best_effort():
            self.wait()
            self._storage.delete(keys)

    def discard(self) -> None:
        """Deletes the chunks added since `finish`."""
        with self._lock:
            self._pool.close()
            keys, self._keys = self._keys, []
            self.remove(keys)

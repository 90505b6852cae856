"""Writes finished chunks in the background, with a bound on the bytes that wait."""

from collections.abc import Sequence

from chunkwell.storage.base import best_effort
from chunkwell.util.pool import Pool
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Buffer

_WAITING_BYTES = 48 << 20
_WAITING_FILES = 64


class Uploads:
    def __init__(self, lease: Lease) -> None:
        self._storage, self.new_id = lease.storage, lease.new_id
        threads = 16 if lease.storage.remote else 4
        self._pool: Pool[None] = Pool("write", threads, _WAITING_FILES, _WAITING_BYTES)
        self._keys: list[str] = []

    def add(self, key: str, parts: Sequence[Buffer]) -> None:
        """Blocks while too much waits. Raises the error of any earlier upload."""
        self._keys.append(key)
        self._pool.submit(self._storage.write, key, parts, size=sum(map(len, parts)))

    def wait(self) -> None:
        list(self._pool.drain())

    def finish(self) -> None:
        """Makes every chunk durable. From here on a commit may refer to them."""
        self.wait()
        if self._keys:
            self._storage.sync("chunks")
        self._keys = []
        self._pool.close()

    def discard(self) -> None:
        """Deletes the chunks added since `finish`."""
        self._pool.close()
        keys, self._keys = self._keys, []
        with best_effort():  # No version refers to them: they only waste space.
            self._storage.delete(keys)

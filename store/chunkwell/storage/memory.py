"""Datasets at memory://, which belong to one process. Its workers read copies."""

import os
import sys
import threading
from collections.abc import Mapping
from multiprocessing import active_children
from multiprocessing.context import get_spawning_popen
from typing import Any

from chunkwell.errors import UsageError
from chunkwell.pickles import reduced
from chunkwell.storage.pickling import is_for_worker
from chunkwell.storage.remote import RemoteStorage

_owners: dict[str, int] = {}
"""The id of the process that made each dataset."""
_changed_since_fork: set[str] = set()
_lock = threading.Lock()
os.register_at_fork(before=_changed_since_fork.clear)
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class MemoryStorage(RemoteStorage):
    remote = False

    def __reduce__(self) -> tuple[Any, ...]:
        owner, files = _owners.get(self.name, os.getpid()), {}
        if is_for_worker(sys._getframe(1)) and not self._workers_have_it():
            connection, root = self._client.open()
            for path in connection.file_system.find(root):
                files[path] = connection.file_system.cat_file(path)
        return reduced("memory storage", self._url, owner, files)

    def _workers_have_it(self) -> bool:
        """Whether all the workers were forked with these files, so that no task need carry them."""
        ways = {getattr(vars(child)["_popen"], "method", "") for child in active_children()}
        is_starting = get_spawning_popen() is not None
        return ways == {"fork"} and not (is_starting or self.name in _changed_since_fork)

    def check_writable(self) -> None:
        if _owners.setdefault(self.name, os.getpid()) != os.getpid():
            raise UsageError(
                f"{self.name} is this process's copy of a dataset in another's memory, so what "
                "is written here would be lost; use a folder or a bucket"
            )

    def create(self, key: str, data: bytes) -> bool:
        _changed_since_fork.add(self.name)
        with _lock:
            return super().create(key, data)


def restored_storage(url: str, owner: int, files: Mapping[str, bytes]) -> MemoryStorage:
    """Unpickles a `MemoryStorage`. It adds the files, unless they are back with their owner."""
    storage = MemoryStorage(url, {})
    if files and _owners.setdefault(storage.name, owner) != os.getpid():
        storage._client.open()[0].file_system.pipe(dict(files))
    return storage

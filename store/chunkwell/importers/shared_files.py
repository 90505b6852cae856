"""Files that many consecutive inputs are made from, which are loaded once for all threads."""

import mmap
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from chunkwell.importers.archives import unpacked
from chunkwell.importers.files import File

_Loaded = TypeVar("_Loaded")
_MAPPED_ABOVE, _BLOCK_BYTES = 16 << 20, 4 << 20


class _Entry:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.result: Any = None


class SharedFiles(Generic[_Loaded]):
    """Keeps what `load` gives for a file, or raises, while it is some thread's latest file."""

    def __init__(self, load: Callable[[File], _Loaded]) -> None:
        self._load, self._lock, self._latest = load, threading.Lock(), threading.local()
        self._entries = WeakValueDictionary[File, _Entry]()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFiles, (self._load,)

    def get(self, file: File) -> _Loaded:
        with self._lock:
            entry = self._latest.entry = self._entries.setdefault(file, _Entry())
        with entry.lock:
            if entry.result is None:
                try:
                    entry.result = self._load(file)
                except Exception as error:
                    entry.result = error
        if isinstance(entry.result, Exception):
            raise entry.result.with_traceback(None)
        loaded: _Loaded = entry.result
        return loaded


def contents_of(file: File) -> bytes | mmap.mmap:
    """Returns a file's bytes. A large one is mapped, from a temporary copy unless it is local."""
    if file.size <= _MAPPED_ABOVE:
        return file.read()
    with file.open() as stream:
        with suppress(OSError, AttributeError):
            return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        with unpacked(file, iter(partial(stream.read, _BLOCK_BYTES), b"")) as copy:
            copy.flush()
            return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)

"""A folder of cached files, with one size limit for all the processes that use it.

A cached file has the size of its original, with holes where nothing was fetched, and then a list
of the ranges that it holds. Ranges are listed only after they are written, so kill -9 loses at most
a fill. Nothing here is trusted: readers check every block, and `forget` a file that fails.
Any failure of the disk is a miss.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from filelock import FileLock

from chunkwell.pickles import reduced
from chunkwell.storage.mapping import map_chunk
from chunkwell_encoders.base import Buffer, checksum

Span = tuple[int, int]
_LOCK_SECONDS = 2.0
_PAGE = 4096
_PAIR = struct.Struct("<QQ")
_OWN_BYTES = 4 * _PAGE  # The lock, the usage file and the folders.


def _list_bytes(size: int) -> int:
    return _PAIR.size * min(16 + size // 4096, 4096)


def footprint(size: int) -> int:
    """What a file counts against the limit. Holes count, so filling them needs no room."""
    return _in_pages(size + _list_bytes(size))


def _in_pages(size: int) -> int:
    return size + -size % _PAGE


def _held(descriptor: int, size: int) -> list[Span]:
    """The ranges in a file, sorted and apart. They follow their count and checksum."""
    if os.fstat(descriptor).st_size != size + _list_bytes(size):
        raise OSError("the cached file has the wrong size")
    count, digest = _PAIR.unpack(os.pread(descriptor, _PAIR.size, size))
    data = os.pread(descriptor, min(count * _PAIR.size, _list_bytes(size)), size + _PAIR.size)
    return list(_PAIR.iter_unpack(data)) if checksum(data) == digest else []


def _merged(spans: list[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            start, end = result[-1][0], max(result.pop()[1], end)
        result.append((start, end))
    return result


class DiskCache:
    def __init__(self, folder: str, limit: int) -> None:
        self.folder, self.limit = folder, limit

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("disk cache", self.folder, self.limit)

    def _path(self, name: str) -> str:
        return f"{self.folder}/files/{name}.cached"

    @contextmanager
    def _opened(self, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        descriptor = os.open(self._path(name), flags, 0o600)
        try:
            with suppress(OSError):
                os.utime(descriptor)  # Eviction goes by this time.
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, name: str, size: int, spans: Sequence[Span]) -> list[bytes | None]:
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            held = _held(descriptor, size)
            return [
                os.pread(descriptor, end - start, start)
                if end - start < 1 << 30 and any(a <= start and end <= b for a, b in held)
                else None
                for start, end in spans
            ]
        return [None] * len(spans)

    def map(self, name: str, size: int) -> memoryview | None:
        """The file, if all of it is here."""
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            if _held(descriptor, size) == [(0, size)]:
                return map_chunk(descriptor, size)
        return None

    def fill(self, name: str, size: int, parts: Sequence[tuple[int, Buffer]]) -> None:
        with suppress(OSError, struct.error):
            if not self._is_sized(name, size + _list_bytes(size)):
                self._allocate(name, size + _list_bytes(size))
            with self._opened(name, os.O_RDWR) as descriptor:
                written = [(at, at + os.pwrite(descriptor, data, at)) for at, data in parts]
                with self._locked():
                    spans = _merged(_held(descriptor, size) + written)
                    spans = spans[: _list_bytes(size) // _PAIR.size - 1]
                    data = struct.pack(f"<{2 * len(spans)}Q", *chain(*spans))
                    os.pwrite(descriptor, _PAIR.pack(len(spans), checksum(data)) + data, size)

    def read_whole(self, name: str) -> bytes | None:
        """A small file that was cached by `put_whole`."""
        with suppress(OSError), self._opened(name) as descriptor:
            data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            if data[:8] == checksum(data[8:]).to_bytes(8, "little"):
                return data[8:]
        return None

    def put_whole(self, name: str, data: bytes) -> None:
        if self.read_whole(name) != data:
            self.forget(name)
            with suppress(OSError):
                self._allocate(name, 8 + len(data))
                with self._opened(name, os.O_RDWR) as descriptor:
                    os.pwrite(descriptor, checksum(data).to_bytes(8, "little") + data, 0)

    def forget(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self._path(name))  # Its room is counted free at the next eviction.

    def _is_sized(self, name: str, length: int) -> bool:
        try:
            return os.stat(self._path(name)).st_size == length
        except FileNotFoundError:
            return False

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The system drops the lock of a process that dies. A timeout is an OSError, so a miss.
        os.makedirs(f"{self.folder}/files", mode=0o700, exist_ok=True)
        try:
            with FileLock(f"{self.folder}/lock", timeout=_LOCK_SECONDS):
                yield
        except NotImplementedError as error:
            raise OSError("the cache's file system has no locks") from error

    def _allocate(self, name: str, length: int) -> None:
        needed, room = _in_pages(length), self.limit - _OWN_BYTES
        if needed > room:
            raise OSError("the file is larger than the cache")
        with self._locked(), open(f"{self.folder}/usage", "a+b") as usage:
            if self._is_sized(name, length):
                return
            self.forget(name)
            usage.seek(0)
            used, digest = _PAIR.unpack(usage.read().ljust(_PAIR.size)[: _PAIR.size])
            if digest != checksum(str(used).encode()) or used + needed > room:
                used = self._evict(room - needed, room // 10)
            # Counted before it is made, so a crash in between errs on the safe side.
            usage.truncate(0)
            usage.write(_PAIR.pack(used + needed, checksum(str(used + needed).encode())))
            usage.flush()
            with self._opened(name, os.O_RDWR | os.O_CREAT) as descriptor:
                os.ftruncate(descriptor, length)

    def _evict(self, most: int, slack: int) -> int:
        """Counts the bytes in use. If over `most`, frees those longest unused, and `slack` more."""
        files = []
        with os.scandir(f"{self.folder}/files") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.name.endswith(".cached"):
                        status = entry.stat()
                        files.append((status.st_mtime, _in_pages(status.st_size), entry.path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files) if used > most else ():
            if used <= most - slack:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used

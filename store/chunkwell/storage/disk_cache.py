"""A folder of cached files, with one size limit for all the processes that use it.

A cached file is a sparse copy of its original, followed by a list of the ranges that it holds.
Ranges are listed only after they are written, so kill -9 loses at most one `fill`. Nothing here is
trusted: readers verify every block, and `forget` a file that fails. Any disk error counts as a
cache miss.
"""

import os
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import itemgetter

from filelock import FileLock

from chunkwell.pickles import reduced
from chunkwell.storage.mapping import map_chunk
from chunkwell_encoders.base import Buffer, checksum

Span = tuple[int, int]
_LOCK_SECONDS = 2.0
_PAGE = 4096
_PAIR = struct.Struct("<QQ")
_SPARE_SPANS = 8  # Freed beyond need when a range list is full. The shortest list holds 15.
_OVERHEAD_BYTES = 4 * _PAGE  # The lock, the usage file and the folders.


def _span_list_bytes(size: int) -> int:
    """Returns the space reserved for the range list of a file of `size` bytes."""
    return _PAIR.size * min(16 + size // 4096, 4096)


def _most_spans(size: int) -> int:
    return _span_list_bytes(size) // _PAIR.size - 1


def footprint(size: int) -> int:
    """Returns the bytes that a file counts against the limit.

    Holes are included, so filling them needs no more room.
    """
    return _round_up_to_page(size + _span_list_bytes(size))


def _round_up_to_page(size: int) -> int:
    return size + -size % _PAGE


def _cached_spans(descriptor: int, size: int) -> list[Span]:
    """Returns the sorted, disjoint ranges that a cached file holds, or [] if the list is damaged.

    The list starts at offset `size`: a count and a checksum, then the (start, end) pairs.
    """
    if os.fstat(descriptor).st_size != size + _span_list_bytes(size):
        raise OSError("the cached file has the wrong size")
    count, digest = _PAIR.unpack(os.pread(descriptor, _PAIR.size, size))
    data = os.pread(descriptor, min(count * _PAIR.size, _span_list_bytes(size)), size + _PAIR.size)
    return list(_PAIR.iter_unpack(data)) if checksum(data) == digest else []


def _merged(spans: list[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            start, end = result[-1][0], max(result.pop()[1], end)
        result.append((start, end))
    return result


def _covers(held: list[Span], start: int, end: int) -> bool:
    after = bisect_right(held, start, key=itemgetter(0))
    return after > 0 and end <= held[after - 1][1]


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
                # Eviction removes the files with the oldest times first.
                os.utime(descriptor)
            yield descriptor
        finally:
            os.close(descriptor)

    def read(self, name: str, size: int, spans: Sequence[Span]) -> list[bytes | None]:
        """Returns the bytes of each span of a file of `size` bytes, or None for a miss."""
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            # One `pread` may return only part of a huge span, so 1 GiB or more is a miss.
            held = _cached_spans(descriptor, size)
            return [
                os.pread(descriptor, end - start, start)
                if end - start < 1 << 30 and _covers(held, start, end)
                else None
                for start, end in spans
            ]
        return [None] * len(spans)

    def map(self, name: str, size: int) -> memoryview | None:
        """Maps the file if all of it is cached, or else returns None."""
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            if _cached_spans(descriptor, size) == [(0, size)]:
                return map_chunk(descriptor, size)
        return None

    def path_if_whole(self, name: str, size: int) -> str | None:
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            if _cached_spans(descriptor, size) == [(0, size)]:
                return self._path(name)
        return None

    def bridges(self, name: str, size: int, spans: Sequence[Span]) -> list[Span]:
        """Returns what to cache along with `spans`, so that the file's range list has room.

        That is nothing, or else the shortest range that joins enough others into one.
        """
        with suppress(OSError, struct.error), self._opened(name) as descriptor:
            spans = [*_cached_spans(descriptor, size), *spans]
        spans = _merged(list(spans))
        if (excess := len(spans) - _most_spans(size)) <= 0:
            return []
        runs = zip(spans, spans[excess + _SPARE_SPANS :], strict=False)
        return [min(((first[0], last[1]) for first, last in runs), key=lambda r: r[1] - r[0])]

    def fill(self, name: str, size: int, parts: Sequence[tuple[int, Buffer]]) -> None:
        """Caches (offset, data) parts of a file of `size` bytes."""
        with suppress(OSError, struct.error):
            if not self._has_length(name, size + _span_list_bytes(size)):
                self._allocate(name, size + _span_list_bytes(size))
            with self._opened(name, os.O_RDWR) as descriptor:
                written = [(at, at + os.pwrite(descriptor, data, at)) for at, data in parts]
                with self._locked():
                    spans = _merged(_cached_spans(descriptor, size) + written)
                    spans = spans[: _most_spans(size)]  # Fills that race may overflow it.
                    data = struct.pack(f"<{2 * len(spans)}Q", *chain(*spans))
                    os.pwrite(descriptor, _PAIR.pack(len(spans), checksum(data)) + data, size)

    def read_whole(self, name: str) -> bytes | None:
        """Returns a file that `put_whole` cached, or None if it is missing or damaged."""
        with suppress(OSError), self._opened(name) as descriptor:
            data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            if data[:8] == checksum(data[8:]).to_bytes(8, "little"):
                return data[8:]
        return None

    def put_whole(self, name: str, data: bytes) -> None:
        """Caches a small file, with its 8-byte checksum in front."""
        if self.read_whole(name) != data:
            self.forget(name)
            with suppress(OSError):
                self._allocate(name, 8 + len(data))
                with self._opened(name, os.O_RDWR) as descriptor:
                    os.pwrite(descriptor, checksum(data).to_bytes(8, "little") + data, 0)

    def forget(self, name: str) -> None:
        with suppress(OSError):
            # The usage total is corrected at the next eviction.
            os.unlink(self._path(name))

    def _has_length(self, name: str, length: int) -> bool:
        try:
            return os.stat(self._path(name)).st_size == length
        except FileNotFoundError:
            return False

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The system releases the lock if its process dies. A timeout raises OSError, which counts
        # as a miss.
        os.makedirs(f"{self.folder}/files", mode=0o700, exist_ok=True)
        try:
            with FileLock(f"{self.folder}/lock", timeout=_LOCK_SECONDS):
                yield
        except NotImplementedError as error:
            raise OSError("the cache's file system has no locks") from error

    def _allocate(self, name: str, length: int) -> None:
        """Creates a sparse file of `length` bytes, evicting others if needed.

        The `usage` file holds the total bytes in use, and a checksum of that number.
        """
        needed, room = _round_up_to_page(length), self.limit - _OVERHEAD_BYTES
        if needed > room:
            raise OSError("the file is larger than the cache")
        with self._locked(), open(f"{self.folder}/usage", "a+b") as usage:
            if self._has_length(name, length):
                return
            self.forget(name)
            usage.seek(0)
            used, digest = _PAIR.unpack(usage.read().ljust(_PAIR.size)[: _PAIR.size])
            if digest != checksum(str(used).encode()) or used + needed > room:
                used = self._evict(room - needed, room // 10)
            # The file is counted before it is made, so a crash in between only overcounts.
            usage.truncate(0)
            usage.write(_PAIR.pack(used + needed, checksum(str(used + needed).encode())))
            usage.flush()
            with self._opened(name, os.O_RDWR | os.O_CREAT) as descriptor:
                os.ftruncate(descriptor, length)

    def _evict(self, target: int, slack: int) -> int:
        """Recounts the bytes in use, and returns the total after any eviction.

        If the total is over `target`, the least recently used files are deleted until it is `slack`
        below that.
        """
        files = []
        with os.scandir(f"{self.folder}/files") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.name.endswith(".cached"):
                        status = entry.stat()
                        files.append(
                            (status.st_mtime, _round_up_to_page(status.st_size), entry.path)
                        )
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files) if used > target else ():
            if used <= target - slack:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used

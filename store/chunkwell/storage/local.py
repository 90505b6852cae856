"""A folder on a POSIX file system."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from chunkwell.errors import AccessDeniedError, StorageError
from chunkwell.pickles import reduced
from chunkwell.storage.base import ByteRange, FileInfo, MissingFile, Storage, needs_single_writer
from chunkwell.storage.mapping import map_chunk
from chunkwell.storage.posix import UNSUPPORTED, flush, freshly, revalidate
from chunkwell_encoders.base import Buffer

_Result = TypeVar("_Result")
# A smaller file is cheaper to read than to map, and a process has only about 65,000 maps.
_MIN_MAP_BYTES = 16 << 10
# FUSE, SMB and FAT each refuse a hard link with a different errno, even EIO. So any error other
# than these is taken to mean that hard links are unsupported.
_UNRELATED_TO_LINKS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.ENOENT)


class LocalStorage(Storage):
    def __init__(self, root: str, pread: bool = False, single_writer: bool = False) -> None:
        self.name = os.path.abspath(os.path.expanduser(root) if root[:1] == "~" else root)
        self.maps, self._single_writer = not pread, single_writer
        self._has_links = False

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("local storage", self.name, not self.maps, self._single_writer)

    @contextmanager
    def _path_for(self, key: str, action: str) -> Iterator[str]:
        """Yields a key's path, and converts any OSError in the block to a `StorageError`."""
        path = f"{self.name}/{key}"
        try:
            yield path
        except OSError as error:
            raise self._failure(error, key, action) from error

    def _failure(self, error: OSError, key: str, action: str) -> StorageError:
        message = f"cannot {action} {self.name}/{key}: {error.strerror or error}"
        if action == "read" and isinstance(error, (FileNotFoundError, NotADirectoryError)):
            missing = MissingFile(error.errno, message)
            missing.key = key
            return missing
        kind = AccessDeniedError if isinstance(error, PermissionError) else StorageError
        return kind(error.errno, message)

    def _with_file(self, key: str, read: Callable[[int], _Result]) -> _Result:
        """Calls `read` with the file's descriptor. A file object would cost twice as much."""
        try:
            return freshly(partial(_with_descriptor, read), f"{self.name}/{key}")
        except OSError as error:
            raise self._failure(error, key, "read") from error

    def read(self, key: str) -> bytes:
        return self._with_file(key, _read_all)

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]:
        results: list[Buffer] = []
        for key, wanted in groupby(ranges, lambda wanted: wanted.key):
            results += self._with_file(key, partial(_read_ranges, list(wanted)))
        return results

    def map(self, key: str, size: int) -> Buffer | None:
        return self._with_file(key, _map_or_read) if self.maps else None

    def path(self, key: str, size: int) -> str | None:
        return f"{self.name}/{key}" if self.maps else None

    def check_can_commit(self) -> None:
        self._uses_links()

    def _uses_links(self) -> bool:
        """Tests whether hard links work. If they do not, it raises unless `single_writer`."""
        if self._has_links:
            return True
        path, refusal = f"{self.name}/versions/.{os.urandom(16).hex()}.tmp", None
        # Any other failure is left for the write itself to report.
        with suppress(OSError), self._staged(path, b"", durable=False) as staged:
            try:
                os.link(staged, path)
            except OSError as error:
                refusal = None if error.errno in _UNRELATED_TO_LINKS else error
            else:
                self._has_links = True
                os.unlink(path)
        if refusal is not None and not self._single_writer:
            why = f"its file system makes no hard links: {refusal.strerror}"
            raise needs_single_writer(self.name, why) from refusal
        return refusal is None

    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        with self._path_for(key, "write") as path:
            self._write_new(path, parts, durable=True)

    def _write_new(self, path: str, parts: Sequence[Buffer], durable: bool) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(path, flags, 0o666)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            _make_folder(os.path.dirname(path))
            descriptor = os.open(path, flags, 0o666)
        try:
            for part in parts:
                rest = memoryview(part)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            if durable:
                flush(descriptor)
        except BaseException:
            os.unlink(path)
            raise
        finally:
            os.close(descriptor)

    def sync_file(self, key: str) -> None:
        with self._path_for(key, "sync") as path:
            _sync(path)

    def sync(self, folder: str) -> None:
        with self._path_for(folder, "sync") as path:
            _sync(path)
            # Another writer may have made the folder and died before it synced the root.
            _sync(self.name)

    @contextmanager
    def _staged(self, path: str, data: bytes, durable: bool) -> Iterator[str]:
        """Yields the path of a temporary file beside `path` that holds `data`, then deletes it."""
        staged = f"{os.path.dirname(path)}/.{os.urandom(16).hex()}.tmp"
        self._write_new(staged, [data], durable)
        try:
            yield staged
        finally:
            with suppress(FileNotFoundError):
                os.unlink(staged)

    def create(self, key: str, data: bytes) -> bool:
        uses_links = self._uses_links()
        with self._path_for(key, "create") as path:
            with self._staged(path, data, durable=True) as staged:
                if not uses_links and os.path.lexists(path):
                    return False
                try:
                    (os.link if uses_links else os.replace)(staged, path)
                except FileExistsError:
                    return False
            _sync(os.path.dirname(path))
        return True

    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        with self._path_for(key, "write") as path, self._staged(path, data, durable) as staged:
            freshly(partial(os.replace, staged), path)
            if durable:
                _sync(os.path.dirname(path))

    def empty(self, key: str) -> None:
        with self._path_for(key, "empty") as path:
            if os.stat(path).st_nlink == 1:  # Another link may be a copy's.
                return os.truncate(path, 0)
        super().empty(key)

    def list(self, folder: str) -> Iterator[FileInfo]:
        with (
            self._path_for(folder, "list") as path,
            suppress(FileNotFoundError, NotADirectoryError),
            freshly(os.scandir, path) as entries,
        ):
            for entry in entries:
                with suppress(FileNotFoundError):  # Deleted since it was listed.
                    if entry.is_file():
                        status = freshly(os.stat, entry.path)
                        key = f"{folder}/{entry.name}".lstrip("/")
                        yield FileInfo(key, status.st_size, status.st_mtime)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with self._path_for(key, "delete") as path, suppress(FileNotFoundError):
                freshly(os.unlink, path)


def _with_descriptor(use: Callable[[int], _Result], path: str) -> _Result:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)


def _read_all(descriptor: int) -> bytes:
    parts = []
    while part := os.read(descriptor, 64 << 10):
        parts.append(part)
    return b"".join(parts)


def _read_range(descriptor: int, end: int, start: int = 0) -> bytes:
    parts = []
    while start < end and (part := os.pread(descriptor, end - start, start)):
        parts.append(part)
        start += len(part)
    return b"".join(parts)


def _read_ranges(ranges: Iterable[ByteRange], descriptor: int) -> list[bytes]:
    size = os.fstat(descriptor).st_size
    return [_read_range(descriptor, min(end, size), start) for _, start, end, _ in ranges]


def _map_or_read(descriptor: int) -> Buffer | None:
    size = os.fstat(descriptor).st_size
    return _read_range(descriptor, size) if size < _MIN_MAP_BYTES else map_chunk(descriptor, size)


def _make_folder(path: str) -> None:
    parent = os.path.dirname(path)
    if not os.path.lexists(parent):
        _make_folder(parent)
    with suppress(FileExistsError):
        os.mkdir(path)
    revalidate(path)
    _sync(parent)


def _sync(path: str) -> None:
    try:
        freshly(partial(_with_descriptor, flush), path)
    except OSError as error:
        if error.errno not in UNSUPPORTED:  # Many network mounts cannot sync a folder.
            raise

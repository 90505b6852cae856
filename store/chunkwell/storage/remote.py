"""Storage at any URL that fsspec can reach."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from chunkwell.errors import DatasetNotFoundError, UsageError
from chunkwell.pickles import reduced
from chunkwell.storage.base import (
    ByteRange,
    FileInfo,
    MissingFile,
    Storage,
    best_effort,
    needs_single_writer,
)
from chunkwell.storage.client import Client, Request
from chunkwell.storage.failures import AlreadyExists
from chunkwell.storage.file_systems import protocol_of
from chunkwell.storage.identity import identity_of
from chunkwell.storage.pickling import is_for_worker, recall, remember
from chunkwell.storage.unfinished import abort_uploads, clean_up_after
from chunkwell.util.arguments import whole_number
from chunkwell.util.lazy import load
from chunkwell_encoders.base import Buffer

# The protocols with atomic conditional writes. Other file systems check and then write, which would
# pass `_refuses_second_create` and still lose races.
_CONDITIONAL = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"}
_READ_ONLY = {"http", "https", "zip", "tar"}


class RemoteStorage(Storage):
    remote = True

    def __init__(self, url: str, options: Mapping[str, Any], has_answered: bool = False) -> None:
        self._url, self._options = url, dict(options)
        fsspec_options = dict(options)
        self._single_writer = bool(fsspec_options.pop("single_writer", False))
        timeout = fsspec_options.pop("request_timeout", 20)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise UsageError(f"request_timeout is a number of seconds, found {timeout!r}")
        attempts = fsspec_options.pop("max_attempts", None)
        attempts = attempts if attempts is None else whole_number("max_attempts", attempts, 1)
        self._client = Client(url, fsspec_options, timeout, attempts)
        self._client.has_answered = has_answered
        self.name = self._client.name
        self.has_credentials = remember((url, self._options)) is not None
        self._theirs, self._writable = fsspec_options, False

    @property
    def identity(self) -> str:
        return identity_of(self._url, self._theirs)

    def __reduce__(self) -> tuple[Any, ...]:
        public = remember(login := (self._url, self._options))
        if self.lacks_credentials or (public and not is_for_worker(sys._getframe(1))):
            return reduced("remote location", *(public or login), self._client.has_answered)
        return reduced("remote storage", *login, self._client.has_answered)

    def __deepcopy__(self, _memo: Any) -> "RemoteStorage":
        return self

    def read_many(self, keys: Sequence[str]) -> list[bytes]:
        requests = [Request("cat_file", key, {}) for key in keys]
        return list(map(bytes, self._client.call_all(requests)))

    def read(self, key: str) -> bytes:
        return self.read_many([key])[0]

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]:
        results = zip(ranges, self._client.call_all(list(map(_range_request, ranges))), strict=True)
        # A server that ignores ranges sends the whole file.
        return [
            data[span.start : span.end] if len(data) == span.file_size else data
            for span, data in results
        ]

    def check_writable(self) -> None:
        protocol = self._client.protocol
        if protocol in _READ_ONLY:
            raise UsageError(f"{self.name} is read-only; cw.copy() it to a place that is not")
        if not (self._writable or self._single_writer):
            if protocol not in _CONDITIONAL:
                raise needs_single_writer(self.name, f"{protocol}:// has no conditional writes")
            if not self._refuses_second_create():
                raise needs_single_writer(self.name, "the server ignores conditional writes")
            self._writable = True

    def _refuses_second_create(self) -> bool:
        """Tests, on a temporary file, that the server honours conditional writes."""
        key = f"versions/.{os.urandom(16).hex()}.tmp"
        try:
            self._create_if_absent(key, b"1")
            return not self._create_if_absent(key, b"2")
        except MissingFile:
            raise DatasetNotFoundError(f"the bucket of {self.name} does not exist") from None
        finally:
            with best_effort():
                self.delete([key])

    def _put(self, files: Mapping[str, bytes], **arguments: Any) -> None:
        if not self._client.open()[0].file_system.async_impl:
            for folder in set(map(os.path.dirname, files)):
                self._client.call("makedirs", folder, exist_ok=True)
        requests = [
            Request("pipe_file", key, arguments, len(data), content=(data,))
            for key, data in files.items()
        ]
        has_failed = True
        try:
            self._client.call_all(requests)
            has_failed = False
        finally:
            for key, data in files.items():
                clean_up_after(self._client, key, len(data), has_failed)

    def write_many(self, files: Mapping[str, bytes]) -> None:
        self._put(files)

    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        self._put({key: b"".join(parts)})

    def _create_if_absent(self, key: str, data: bytes) -> bool:
        try:
            self._put({key: data}, mode="create")
        except AlreadyExists:
            return False
        return True

    def create(self, key: str, data: bytes) -> bool:
        self.check_writable()
        if self._writable:
            return self._create_if_absent(key, data)
        # With a single writer it is safe to check and then write.
        with suppress(MissingFile):
            self.read(key)
            return False
        self._put({key: data})
        return True

    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        self._put({key: data})

    def abort_uploads(self, folder: str, is_dead: Callable[[str, float], bool]) -> None:
        if self._client.family == "s3":
            with best_effort():  # It takes permissions that nothing else needs.
                abort_uploads(self._client, f"{folder}/", is_dead)

    def list(self, folder: str) -> Iterator[FileInfo]:
        with suppress(MissingFile):
            # A listing's size is unknown, so allow as much time as for 64 MiB.
            for info in self._client.call("ls", folder, size=1 << 26, detail=True):
                if info["type"] == "file":
                    key = f"{folder}/{info['name'].rpartition('/')[2]}"
                    yield FileInfo(key, info["size"], _modified(info))

    def delete(self, keys: Iterable[str]) -> None:
        requests = [Request("rm_file", key, {}) for key in keys]
        try:
            self._client.call_all(requests)
        except MissingFile:
            # Some stores raise for a file that is already gone. Delete the rest one by one.
            for request in requests:
                with suppress(MissingFile):
                    self._client.call_all([request])


def at_url(url: str, options: Mapping[str, Any], has_answered: bool = False) -> RemoteStorage:
    if protocol_of(url) != "memory":
        return RemoteStorage(url, options, has_answered)
    storage: RemoteStorage = load("chunkwell.storage.memory:MemoryStorage")(url, options)
    return storage


def restored_location(url: str, options: Mapping[str, Any], has_answered: bool) -> RemoteStorage:
    """Unpickles a storage whose credentials were left out."""
    if login := recall((url, options)):
        return RemoteStorage(*login, has_answered)
    storage = RemoteStorage(url, options, has_answered)
    storage.has_credentials = storage.lacks_credentials = True
    storage._client.advice = (
        ". This handle was loaded from a pickle, which holds no credentials: put them in the "
        "environment, or open the dataset with them before loading it"
    )
    return storage


def _range_request(wanted: ByteRange) -> Request:
    key, start, end, file_size = wanted
    arguments, size = {"start": start, "end": end}, end - start
    return Request("cat_file", key, arguments, size, lambda data: len(data) in (size, file_size))


def _modified(info: Mapping[str, Any]) -> float:
    """Returns a file's modification time, or now if it is unknown, so that it never looks old."""
    for name in "LastModified", "last_modified", "mtime", "created":
        if isinstance(value := info.get(name), datetime | int | float):
            return value.timestamp() if isinstance(value, datetime) else value
    return time.time()

"""What Chunkwell needs from a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from chunkwell.errors import StorageError, UsageError
from chunkwell_encoders.base import Buffer

MOUNTED_KEY = "mounted"
"""The key under which a cache keeps the manifest that was last mounted."""


class MissingFile(StorageError):
    """No file has this key. Callers convert it to a more specific error."""

    key = ""


def needs_single_writer(name: str, why: str) -> UsageError:
    return UsageError(
        f"{name} cannot create files exclusively ({why}), so writers that race could lose commits; "
        'if only one ever writes at a time, pass storage_options={"single_writer": True}'
    )


is_optional: ContextVar[bool] = ContextVar("is_optional", default=False)
"""True inside `best_effort`, where failed requests are retried only briefly."""


@contextmanager
def best_effort() -> Iterator[None]:
    """Suppresses `StorageError` and shortens retries, for optional work such as clean-up."""
    token = is_optional.set(True)
    try:
        with suppress(StorageError):
            yield
    finally:
        is_optional.reset(token)


class ByteRange(NamedTuple):
    key: str
    start: int
    end: int
    file_size: int
    """The expected size of the whole file."""


class FileInfo(NamedTuple):
    key: str
    size: int
    modified: float


class Storage(ABC):
    """Files under one root, addressed by keys such as "chunks/<id>".

    It is safe across threads, fork and pickle. Failures raise `StorageError`. A range that passes
    the end of its file gives a short result, which the caller reports as damage.
    """

    name: str
    """The path or URL, for messages. It holds no credential."""
    remote = False
    """Whether requests are slow enough that many should be in flight at once."""
    maps = False
    """Whether `map` works for every file, as long as the process has room for more memory maps."""
    cache_size = 0
    """The disk cache's limit in bytes, or 0 if there is no cache."""
    offline = False
    has_credentials = False
    """Whether its URL or options hold credentials, which most pickles leave out."""
    lacks_credentials = False
    """Whether it comes from such a pickle, and this process has not given them again."""
    misses = 0
    """The number of calls that the disk cache has passed on to its origin."""

    @property
    def identity(self) -> str:
        """A string that tells apart locations with the same `name`. It may hold secrets."""
        return self.name

    def describe(self, key: str) -> str:
        """Returns a file's real path under the root, for messages."""
        return key

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    def read_many(self, keys: Sequence[str]) -> list[bytes]:
        return [self.read(key) for key in keys]

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]: ...

    def map(self, key: str, size: int) -> Buffer | None:
        """Returns the whole file with no network request, or None if it must be read by ranges."""
        return None

    def path(self, key: str, size: int) -> str | None:
        """Returns where the file that `map` would map lies on this machine, or None."""
        return None

    def measure(self, size: int, chunks: int) -> None:  # noqa: B027
        """Tells a cache the dataset's total bytes and chunks, so that it knows if they fit."""

    def remember(self, key: str, data: bytes) -> None:  # noqa: B027
        """Puts a small file in the cache, if there is one, for a later offline mount."""

    def uncached(self) -> "Storage":
        """Returns a storage that reads the same files from their origin, bypassing any cache."""
        return self

    def forget(self, key: str) -> "Storage | None":
        """Evicts a damaged file from the cache and returns the origin, or None if uncached."""
        return None

    def check_writable(self) -> None:  # noqa: B027
        """Raises, before any work is done, if changes here would be impossible or unsafe."""

    def check_can_commit(self) -> None:
        """Like `check_writable`, but also checks that `create` is safe from races."""
        self.check_writable()

    @abstractmethod
    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        """Writes a file under a key that nobody else uses. It is durable after `sync`."""

    def write_many(self, files: Mapping[str, bytes]) -> None:
        for key, data in files.items():
            self.write(key, [data])

    def sync_file(self, key: str) -> None:  # noqa: B027
        """Flushes an existing file to disk, as `write` would have if its process had not died."""

    def sync(self, folder: str) -> None:  # noqa: B027
        """Makes the files written in a folder survive a power cut."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Writes a whole, durable file and returns True, or returns False if the key exists.

        Only one of several racing calls succeeds. After False or an error, this call may still have
        written the file, because a server's reply can be lost.
        """

    @abstractmethod
    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        """Overwrites a file, so that readers see either the old content or the new."""

    def empty(self, key: str) -> None:
        """Gives back a file's space and keeps its key taken. It works on a full disk."""
        self.replace(key, b"", durable=False)

    def abort_uploads(self, folder: str, is_dead: Callable[[str, float], bool]) -> None:  # noqa: B027
        """Removes the parts of unfinished uploads, if `is_dead` says so of their key and start."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[FileInfo]: ...

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Removes the files, ignoring any that do not exist."""

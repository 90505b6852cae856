"""What Chunkwell needs from a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from chunkwell.errors import StorageError, UsageError
from chunkwell_encoders.base import Buffer

MOUNTED_KEY = "mounted"
"""In a cache, the manifest that was last mounted."""


class MissingFile(StorageError):
    """No file has this key. Callers turn it into the error that it means to them."""

    key = ""


def needs_single_writer(name: str, why: str) -> UsageError:
    return UsageError(
        f"{name} cannot create files exclusively ({why}), so writers that race could lose commits; "
        'if only one ever writes at a time, pass storage_options={"single_writer": True}'
    )


is_optional: ContextVar[bool] = ContextVar("is_optional", default=False)
"""Whether the caller can do without its requests, which are then retried only briefly."""


@contextmanager
def best_effort() -> Iterator[None]:
    """For clean-up and advice: a failing store raises nothing, and is not waited for."""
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
    """What the whole file must measure."""


class FileInfo(NamedTuple):
    key: str
    size: int
    modified: float


class Storage(ABC):
    """Files under one root, by keys such as "chunks/<id>". Safe across threads, fork and pickle.

    Failures are `StorageError`s. A file that is shorter than asked gives a short result, which
    its reader reports as damage.
    """

    name: str
    """For messages. Holds no credential."""
    remote = False
    """Whether a request is slow enough that many should be in flight."""
    maps = False
    """Whether `map` gives any file, as long as the process has room for maps."""
    cache_size = 0
    offline = False
    misses = 0
    """How often a cache has had to ask its origin."""

    @property
    def identity(self) -> str:
        """Tells apart places of one name, such as on different servers. It may hold secrets."""
        return self.name

    def describe(self, key: str) -> str:
        """For messages: a file's path under the root."""
        return key

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    def read_many(self, keys: Sequence[str]) -> list[bytes]:
        return [self.read(key) for key in keys]

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]: ...

    def map(self, key: str, size: int) -> Buffer | None:
        """The whole file in memory without a request, or None if it must be read by ranges."""
        return None

    def measure(self, size: int, chunks: int) -> None:  # noqa: B027
        """Tells a cache how large the dataset is."""

    def remember(self, key: str, data: bytes) -> None:  # noqa: B027
        """Gives a cache a small file that an offline mount will need."""

    def uncached(self) -> "Storage":
        """The same files, read from where they really are."""
        return self

    def forget(self, key: str) -> "Storage | None":
        """Drops a cached file that proved damaged, and says where the real one is. None: here."""
        return None

    def check_writable(self) -> None:  # noqa: B027
        """Raises, before any work is done, if changes here would be impossible or unsafe."""

    def check_can_commit(self) -> None:
        """The same, for a change that also calls `create`."""
        self.check_writable()

    @abstractmethod
    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        """Writes a file under a key that nobody else uses. It is durable after `sync`."""

    def write_many(self, files: Mapping[str, bytes]) -> None:
        for key, data in files.items():
            self.write(key, [data])

    def sync_file(self, key: str) -> None:  # noqa: B027
        """Does for a file that a crashed process left what `write` does for a new one."""

    def sync(self, folder: str) -> None:  # noqa: B027
        """Makes the files written in a folder survive a power cut."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Writes a whole, durable file unless the key exists. Of racing calls, one gets True.

        After False or an error, the file may still be this call's: a reply can be lost.
        """

    @abstractmethod
    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        """Overwrites a file, so that readers see either the old content or the new."""

    @abstractmethod
    def list(self, folder: str) -> Iterator[FileInfo]: ...

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Removes those of the files that exist."""

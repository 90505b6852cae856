"""What Chunkwell needs from a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chunkwell.errors import StorageError
from chunkwell_encoders.base import Buffer


class MissingFile(StorageError):
    """No file has this key. Callers turn it into the error that it means to them."""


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
    """Whether `map` always gives the file."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]: ...

    def map(self, key: str, size: int) -> memoryview | None:
        """The whole file in memory without a request, or None if it must be read by ranges."""
        return None

    def uncached(self) -> "Storage":
        """The same files, read from where they really are."""
        return self

    @abstractmethod
    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        """Writes a file under a key that nobody else uses. It is durable after `sync`."""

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

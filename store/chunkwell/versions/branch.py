"""Branches, and the storage through which a branch's manifests are read and written.

Each branch has its own log of manifests, numbered on from the version at which it forked. All
branches share the chunks and pages.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chunkwell.pickles import reduced
from chunkwell.storage.base import ByteRange, FileInfo, Storage
from chunkwell.versions.manifest import MAIN_ID, new_id
from chunkwell_encoders.base import Buffer, Damaged

FOLDER, LOG_FOLDER = "branches", "logs"
LOG_FILE = re.compile(rf"{LOG_FOLDER}/(?P<id>[0-9a-f]{{16}})-(?:(?P<version>[0-9]+)\.json|[a-z]+)")
NAME = re.compile(r"(?![0-9]+$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
"""A valid name for a branch, a tag or a saved view."""
_ID = re.compile(rf"[0-9a-f]{{16}}|{MAIN_ID}")
_MANIFEST_KEY = re.compile(r"versions/([0-9]+)\.json")


class Point(NamedTuple):
    """A version, and the id of the branch on which it was committed."""

    branch: str
    version: int


class Branch(NamedTuple):
    name: str
    id: str
    """Never reused, even by a later branch of the same name."""
    forks: tuple[Point, ...] = ()
    """The last version shared with each ancestor branch, oldest first."""

    @property
    def first_own_version(self) -> int:
        return self.forks[-1].version + 1 if self.forks else 0

    def point(self, version: int) -> Point:
        """Finds the branch, this one or an ancestor, on which a version was committed."""
        owners = (fork.branch for fork in self.forks if version <= fork.version)
        return Point(next(owners, self.id), version)

    def forked(self, name: str, version: int) -> "Branch":
        """Returns a new branch that starts at `version` of this one."""
        earlier = [fork for fork in self.forks if fork.version < version]
        return Branch(name, new_id()[:16], (*earlier, self.point(version)))

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Any) -> "Branch":
        try:
            branch = cls(
                str(fields["name"]), fields["id"], tuple(map(Point._make, fields["forks"]))
            )
            points = [*branch.forks, Point(branch.id, 0)]
            are_valid = (_ID.fullmatch(owner) and type(number) is int for owner, number in points)
            if NAME.fullmatch(branch.name) and all(are_valid):
                return branch
        except (KeyError, TypeError):
            pass
        raise Damaged("it does not describe a branch")


MAIN = Branch("main", MAIN_ID)


def branch_of(storage: Storage) -> Branch:
    # Every open calls this, and `isinstance` is slow for a subclass of an abstract class.
    return storage.branch if type(storage) is BranchStorage else MAIN


def on_branch(storage: Storage, branch: Branch) -> Storage:
    """Returns the same dataset's storage, as `branch` sees it."""
    shared = storage.shared if isinstance(storage, BranchStorage) else storage
    return shared if branch.id == MAIN_ID else BranchStorage(shared, branch)


def on_log(storage: Storage, branch_id: str) -> Storage:
    """Returns a storage for just the manifests committed on one branch, even a deleted one."""
    return on_branch(storage, Branch(branch_id, branch_id))


def restored_storage(shared: Storage, name: str, branch_id: str, forks: Any) -> Storage:
    """Unpickles a `BranchStorage`."""
    return BranchStorage(shared, Branch(name, branch_id, tuple(map(Point._make, forks))))


class BranchStorage(Storage):
    """Serves a branch's files under main's keys, so that other code need not know of branches."""

    def __init__(self, shared: Storage, branch: Branch) -> None:
        self.shared, self.branch = shared, branch
        self.name = f"{shared.name} (branch {branch.name})"
        self.maps, self.cache_size, self.offline = shared.maps, shared.cache_size, shared.offline
        self.has_credentials = shared.has_credentials
        self.lacks_credentials = shared.lacks_credentials

    def __reduce__(self) -> tuple[Any, ...]:
        name, branch_id, forks = self.branch
        return reduced("branch storage", self.shared, name, branch_id, list(map(tuple, forks)))

    def _key(self, key: str) -> str:
        """Translates one of main's keys to the key of this branch's file."""
        if match := _MANIFEST_KEY.fullmatch(key):
            owner, version = self.branch.point(int(match[1]))
            return key if owner == MAIN_ID else f"{LOG_FOLDER}/{owner}-{version}.json"
        if "/" not in key:
            return f"{LOG_FOLDER}/{self.branch.id}-{key}"
        return f"{key}-{self.branch.id}" if key == "writers/turn" else key

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return self.shared.remote

    @property
    def misses(self) -> int:  # type: ignore[override]
        return self.shared.misses

    @property
    def identity(self) -> str:
        return self.shared.identity

    def describe(self, key: str) -> str:
        return self._key(key)

    def read(self, key: str) -> bytes:
        return self.shared.read(self._key(key))

    def read_many(self, keys: Sequence[str]) -> list[bytes]:
        return self.shared.read_many(list(map(self._key, keys)))

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]:
        return self.shared.read_ranges(ranges)

    def map(self, key: str, size: int) -> Buffer | None:
        return self.shared.map(key, size)

    def path(self, key: str, size: int) -> str | None:
        return self.shared.path(key, size)

    def measure(self, size: int, chunks: int) -> None:
        self.shared.measure(size, chunks)

    def remember(self, key: str, data: bytes) -> None:
        self.shared.remember(self._key(key), data)

    def uncached(self) -> Storage:
        origin = self.shared.uncached()
        return self if origin is self.shared else BranchStorage(origin, self.branch)

    def forget(self, key: str) -> Storage | None:
        origin = self.shared.forget(self._key(key))
        return origin and BranchStorage(origin, self.branch)

    def check_writable(self) -> None:
        self.shared.check_writable()

    def check_can_commit(self) -> None:
        self.shared.check_can_commit()

    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        self.shared.write(key, parts)

    def write_many(self, files: Mapping[str, bytes]) -> None:
        self.shared.write_many(files)

    def sync(self, folder: str) -> None:
        self.shared.sync(LOG_FOLDER if folder == "versions" else folder)

    def create(self, key: str, data: bytes) -> bool:
        return self.shared.create(self._key(key), data)

    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        self.shared.replace(self._key(key), data, durable)

    def empty(self, key: str) -> None:
        self.shared.empty(self._key(key))

    def delete(self, keys: Iterable[str]) -> None:
        self.shared.delete(map(self._key, keys))

    def list(self, folder: str) -> Iterator[FileInfo]:
        return self.shared.list(folder)

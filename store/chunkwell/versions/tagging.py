"""Tags: names for versions, which also keep them from gc."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from chunkwell.errors import (
    ConflictError,
    DatasetNotFoundError,
    UsageError,
)
from chunkwell.storage.base import Storage
from chunkwell.util.arguments import whole_number
from chunkwell.versions import log
from chunkwell.versions.branch import MAIN, Branch, Point, branch_of, on_branch
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.versions.names import Names


class Bookmark(NamedTuple):
    """A version, and the branch on which to open it."""

    branch: Branch
    version: int

    @classmethod
    def of(cls, storage: Storage, version: int) -> "Bookmark":
        branch = branch_of(storage)
        return cls(MAIN if branch.point(version).branch == MAIN.id else branch, version)

    @property
    def point(self) -> Point:
        return self.branch.point(self.version)

    def to_json(self) -> dict[str, Any]:
        branch = {} if self.branch == MAIN else {"branch": self.branch.to_json()}
        return {"version": self.version, **branch}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Bookmark":
        branch = Branch.from_json(fields["branch"]) if "branch" in fields else MAIN
        return cls(branch, operator.index(fields["version"]))


# Branches' tags have their own folder: release 0.1 takes any tag in tags/ to be on main.
_MAIN_TAGS = Names("tags", "tag", Bookmark.from_json, "untag and tag again")
_BRANCH_TAGS = Names("branch-tags", "tag", Bookmark.from_json, "untag and tag again")
TAG_FOLDERS = [_MAIN_TAGS, _BRANCH_TAGS]


def tags(storage: Storage) -> dict[str, Bookmark]:
    """Returns the tags of all branches, by name."""
    return _BRANCH_TAGS.all(storage) | _MAIN_TAGS.all(storage)


def find_tag(storage: Storage, name: str) -> Bookmark | None:
    return _MAIN_TAGS.get(storage, name) or _BRANCH_TAGS.get(storage, name)


def resolve(storage: Storage, version: int | str) -> tuple[Storage, Manifest]:
    """Finds a version of this branch by number, or of any branch by tag.

    Returns its branch's storage and its manifest.
    """
    if not isinstance(version, str):
        return storage, log.read_version(storage, whole_number("version", version))
    if version.isdecimal():
        raise UsageError(f"a str names a tag; for version {version}, pass the number")
    if (tag := find_tag(storage, version)) is None:
        raise DatasetNotFoundError(f"dataset {storage.name} has no tag {version!r}")
    if tag.point != branch_of(storage).point(tag.version):
        storage = on_branch(storage, tag.branch)
    return storage, log.read_version(storage, tag.version)


def add_tag(storage: Storage, name: str, version: int) -> None:
    tag = Bookmark.of(storage, version)
    folder, other = TAG_FOLDERS if tag.branch == MAIN else TAG_FOLDERS[::-1]
    if not folder.create(storage, name, tag.to_json()):
        if (taken := folder.get(storage, name)) is None or taken.point != tag.point:
            raise _tag_is_taken(name, taken)
        return
    # Check after creating the tag: a racing call may be putting the same name in the other folder,
    # or gc may be expiring the version.
    try:
        if taken := other.get(storage, name):
            raise _tag_is_taken(name, taken)
        log.read_version(storage, version)
    except (ConflictError, DatasetNotFoundError):
        storage.delete([folder.key(name)])
        raise


def _tag_is_taken(name: str, tag: Bookmark | None) -> ConflictError:
    branch = f" of branch {tag.branch.name!r}" if tag and tag.branch != MAIN else ""
    place = f"version {tag.version}{branch}" if tag else "another version"
    return ConflictError(f"tag {name!r} is on {place}; untag it first to move it")


def remove_tag(storage: Storage, name: str) -> None:
    folder = next((folder for folder in TAG_FOLDERS if folder.exists(storage, name)), None)
    if folder is None:
        raise DatasetNotFoundError(f"dataset {storage.name} has no tag {name!r}")
    folder.remove(storage, name)


@contextmanager
def pinned(storage: Storage, version: int, purpose: str) -> Iterator[None]:
    """Tags a version for the length of the block, so that gc cannot remove its files."""
    add_tag(storage, name := f"{purpose}-{new_id()}", version)
    try:
        yield
    finally:
        storage.delete([folder.key(name) for folder in TAG_FOLDERS])

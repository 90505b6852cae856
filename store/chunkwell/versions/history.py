"""Earlier versions: listing, tagging and restoring them."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from chunkwell.errors import (
    AccessDeniedError,
    ConflictError,
    CorruptionError,
    DatasetNotFoundError,
    UsageError,
)
from chunkwell.storage.base import Storage
from chunkwell.util.arguments import whole_number
from chunkwell.versions import log
from chunkwell.versions.branch import MAIN, Branch, Point, branch_of, on_branch
from chunkwell.versions.commit import commit, publish, successor
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.versions.names import Names

_READ_AT_ONCE = 256


class Version(NamedTuple):
    """One version of a dataset, as `Dataset.history()` lists it.

    Attributes:
        version: its number, which `cw.open(..., version=)` takes.
        time: when it was committed, in UTC.
        message: its commit message, which may be empty.
        rows: how many rows it has, not counting deleted ones.
        tags: the names of the tags on it.
    """

    version: int
    time: datetime
    message: str
    rows: int
    tags: tuple[str, ...]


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


# Branches' tags have their own folder: the first release takes any tag in tags/ to be on main.
_MAIN_TAGS = Names("tags", "tag", Bookmark.from_json, "untag and tag again")
_BRANCH_TAGS = Names("branch-tags", "tag", Bookmark.from_json, "untag and tag again")
TAG_FOLDERS = [_MAIN_TAGS, _BRANCH_TAGS]


def manifests(storage: Storage, newest: int) -> Iterator[tuple[int, Manifest | Exception]]:
    """Like `read_manifests`, for every version from `newest` down to the first."""
    return read_manifests(storage, range(newest, log.first_version(storage) - 1, -1))


def read_manifests(
    storage: Storage, numbers: Sequence[int]
) -> Iterator[tuple[int, Manifest | Exception]]:
    """Yields each number with its manifest, or with the error if that is expired or damaged."""
    for start in range(0, len(numbers), _READ_AT_ONCE):
        some = numbers[start : start + _READ_AT_ONCE]
        files = log.read_many_if_present(storage, list(map(log.manifest_key, some)))
        for number, data in zip(some, files, strict=True):
            try:
                yield number, log.parse(storage, number, data or b"")
            except (log.ExpiredVersion, CorruptionError) as error:
                yield number, error


def history(storage: Storage, newest: int) -> list[Version]:
    names: dict[Point, tuple[str, ...]] = {}
    try:
        listed = tags(storage)
    except AccessDeniedError as error:
        warnings.warn(f"tags are left out, as they cannot be listed: {error}", stacklevel=3)
        listed = {}
    for name, tag in listed.items():
        names[tag.point] = (*names.get(tag.point, ()), name)
    point = branch_of(storage).point
    return [
        Version(number, found.moment, found.message, found.rows, names.get(point(number), ()))
        for number, found in manifests(storage, newest)
        if isinstance(found, Manifest)
    ][::-1]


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
def held(storage: Storage, version: int, purpose: str) -> Iterator[None]:
    """Tags a version for the length of the block, so that gc cannot remove its files."""
    add_tag(storage, name := f"{purpose}-{new_id()}", version)
    try:
        yield
    finally:
        storage.delete([folder.key(name) for folder in TAG_FOLDERS])


def restore(storage: Storage, version: int | str) -> Manifest:
    """Commits an earlier version's content again, even where the newest manifest is damaged."""
    place, source = resolve(storage, version)
    content = replace(source, layout=new_id(), row_ids=source.closed_row_ids())
    message = f"restore version {source.version}"

    # Restoring an earlier version of a branch also forgets the merges made since then, so that they
    # can be made again.
    branch, merged = branch_of(storage), None
    if source.branch == branch.id:
        merged = source.merged
    elif branch.point(source.version).branch == source.branch:
        merged = log.read_version(storage, branch.first_own_version - 1).ancestry

    def change(head: Manifest) -> Manifest:
        return replace(content, merged=head.merged if merged is None else merged)

    with held(place, source.version, "restoring"):
        newest, data = log.find_newest(storage)
        try:
            log.parse(storage, newest, data or b"")
        except CorruptionError:
            readable = (
                found for _, found in manifests(storage, newest) if isinstance(found, Manifest)
            )
            head = next(readable, source).continued_on(branch.id)
            manifest = replace(successor(head, change(head), message), version=newest + 1)
            if publish(storage, manifest):
                return manifest
        return commit(storage, source, change, message)

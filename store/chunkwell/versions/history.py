"""Earlier versions: listing and restoring them."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from chunkwell.errors import (
    AccessDeniedError,
    CorruptionError,
)
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import Point, branch_of
from chunkwell.versions.commit import commit, publish, successor
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.versions.tagging import (
    pinned,
    resolve,
    tags,
)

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
        Version(number, found.commit_time, found.message, found.rows, names.get(point(number), ()))
        for number, found in manifests(storage, newest)
        if isinstance(found, Manifest)
    ][::-1]


def restore(storage: Storage, base: Manifest, version: int | str) -> Manifest:
    """Commits an earlier version's content again, even where the newest manifest is damaged.

    `base` is any version of this branch.
    """
    place, source = resolve(storage, version)
    content = replace(source, layout=new_id(), row_ids=source.all_row_ids())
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

    with pinned(place, source.version, "restoring"):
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
        return commit(storage, base, change, message)

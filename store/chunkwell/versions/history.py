"""Earlier versions: listing, tagging and restoring them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from chunkwell.errors import (
    AccessDeniedError,
    ConflictError,
    CorruptionError,
    DatasetNotFoundError,
    UsageError,
)
from chunkwell.storage.base import MissingFile, Storage
from chunkwell.util.arguments import whole_number
from chunkwell.versions import log
from chunkwell.versions.commit import commit, publish, successor
from chunkwell.versions.manifest import Manifest, new_id, seal, unseal
from chunkwell_encoders.base import Damaged

_TAG = re.compile(r"(?![0-9]+$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_READ_AT_ONCE = 256


class Version(NamedTuple):
    version: int
    time: datetime
    message: str
    rows: int
    tags: tuple[str, ...]


def _read_those_present(storage: Storage, keys: list[str]) -> list[bytes | None]:
    try:
        return [*storage.read_many(keys)]
    except MissingFile:
        return [log.read_if_present(storage, key) for key in keys]


def manifests(storage: Storage, newest: int) -> Iterator[tuple[int, Manifest | Exception]]:
    """From `newest` down: each manifest, or why it cannot be read."""
    numbers = range(newest, log.first_version(storage) - 1, -1)
    for start in range(0, len(numbers), _READ_AT_ONCE):
        some = numbers[start : start + _READ_AT_ONCE]
        files = _read_those_present(storage, list(map(log.manifest_key, some)))
        for number, data in zip(some, files, strict=True):
            try:
                yield number, log.parse(storage, number, data or b"")
            except (log.ExpiredVersion, CorruptionError) as error:
                yield number, error


def history(storage: Storage, newest: int) -> list[Version]:
    names: dict[int, tuple[str, ...]] = {}
    try:
        listed = tags(storage)
    except AccessDeniedError as error:
        warnings.warn(f"tags are left out, as they cannot be listed: {error}", stacklevel=3)
        listed = {}
    for name, version in listed.items():
        names[version] = (*names.get(version, ()), name)
    return [
        Version(number, found.moment, found.message, found.rows, names.get(number, ()))
        for number, found in manifests(storage, newest)
        if isinstance(found, Manifest)
    ][::-1]


def _tag_key(name: str) -> str:
    if not isinstance(name, str) or not _TAG.fullmatch(name):
        raise UsageError(
            "a tag is up to 100 letters, digits, dots, dashes and underscores, and not a number; "
            f"found {name!r}"
        )
    return f"tags/{name}"


def _tagged(storage: Storage, name: str) -> int:
    data = log.read_if_present(storage, _tag_key(name))
    if data is None:
        raise DatasetNotFoundError(f"dataset {storage.name} has no tag {name!r}")
    return _parse_tag(storage, name, data)


def _parse_tag(storage: Storage, name: str, data: bytes) -> int:
    with suppress(Damaged):
        if type(version := unseal(data).get("version")) is int:
            return version
    raise CorruptionError(f"dataset {storage.name}: tags/{name} is damaged; untag and tag again")


def tags(storage: Storage) -> dict[str, int]:
    listed = (file.key.removeprefix("tags/") for file in storage.list("tags"))
    names = sorted(filter(_TAG.fullmatch, listed))  # The others are temporary files.
    files = zip(names, _read_those_present(storage, list(map(_tag_key, names))), strict=True)
    return {name: _parse_tag(storage, name, data) for name, data in files if data is not None}


def resolve(storage: Storage, version: int | str) -> Manifest:
    if not isinstance(version, str):
        return log.read_version(storage, whole_number("version", version))
    if version.isdecimal():
        raise UsageError(f"a str names a tag; for version {version}, pass the number")
    return log.read_version(storage, _tagged(storage, version))


def add_tag(storage: Storage, name: str, version: int) -> None:
    if not storage.create(_tag_key(name), seal({"version": version})):
        if (taken := _tagged(storage, name)) != version:
            raise ConflictError(f"tag {name!r} is on version {taken}; untag it first to move it")
        return
    try:
        log.read_version(storage, version)  # Afterwards, since gc may be expiring it right now.
    except DatasetNotFoundError:
        storage.delete([_tag_key(name)])
        raise


def remove_tag(storage: Storage, name: str) -> None:
    if log.read_if_present(storage, _tag_key(name)) is None:
        raise DatasetNotFoundError(f"dataset {storage.name} has no tag {name!r}")
    storage.delete([_tag_key(name)])
    storage.sync("tags")


def restore(storage: Storage, version: int | str) -> Manifest:
    """Commits an earlier version's content again, even where the newest manifest is damaged."""
    # Under a tag of its own meanwhile, so that gc cannot take the files away.
    source, guard = resolve(storage, version), f"restoring-{new_id()}"
    add_tag(storage, guard, source.version)
    try:
        content, message = replace(source, layout=new_id()), f"restore version {source.version}"
        newest, data = log.find_newest(storage)
        try:
            log.parse(storage, newest, data or b"")
        except CorruptionError:
            manifest = replace(successor(source, content, message), version=newest + 1)
            if publish(storage, manifest):
                return manifest
        return commit(storage, source, lambda _: content, message)
    finally:
        storage.delete([_tag_key(guard)])

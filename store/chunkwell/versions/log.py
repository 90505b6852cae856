"""Finds and reads a dataset's manifests. Their numbers start at 0 and have no gaps."""

from contextlib import suppress
from typing import Any

from chunkwell.errors import AccessDeniedError, ConflictError, CorruptionError, DatasetNotFoundError
from chunkwell.storage.base import MissingFile, Storage, best_effort
from chunkwell.versions.branch import FOLDER, MAIN, branch_of, on_branch
from chunkwell.versions.manifest import Manifest, new_id, seal, unseal
from chunkwell_encoders.base import FORMAT_VERSION, Damaged

HINT_KEY = "latest"


def manifest_key(version: int) -> str:
    return f"versions/{version}.json"


def read_if_present(storage: Storage, key: str) -> bytes | None:
    """Returns a file's bytes, or None if it is missing, even where a server says so with 403."""
    # This reads the file, because "exists" calls report a failing server as a missing file.
    try:
        return storage.read(key)
    except MissingFile:
        return None
    except AccessDeniedError:
        pass
    with suppress(MissingFile):
        if not _reports_missing_as_denied(storage):
            # Access really was denied. This raises again, unless that has changed.
            return storage.read(key)
    return None


def read_many_if_present(storage: Storage, keys: list[str]) -> list[bytes | None]:
    try:
        return [*storage.read_many(keys)]
    except MissingFile:
        return [read_if_present(storage, key) for key in keys]


def _reports_missing_as_denied(storage: Storage) -> bool:
    """Whether we have read access, but the server answers 403 for a file that does not exist.

    CloudFront does that, and so does S3 for users who may not list the bucket.
    """
    with suppress(AccessDeniedError, MissingFile):
        storage.read(manifest_key(0))  # Every dataset has it, if only as a tombstone.
        try:
            storage.read(f"versions/{new_id()}.json")
        except AccessDeniedError:
            return True
    return False


def tombstone(of: Manifest, version: int, skip_to: int | None = None) -> bytes:
    """Returns the file that replaces an expired manifest, so no stale writer takes its number.

    With `skip_to`, the versions between this one and that one have no files at all.
    """
    fields = {"format": FORMAT_VERSION, "expired": True, "dataset": of.dataset_id}
    if skip_to is not None:
        fields |= {"skip_to": skip_to, "commit": of.commit_id}
    return seal({**fields, "version": version})


def _skip_to(data: bytes | None) -> int:
    """Returns a tombstone's `skip_to`, or 0 for any other file."""
    if data and b'"skip_to"' in data:
        with suppress(Damaged):
            if type(target := unseal(data).get("skip_to")) is int:
                return target
    return 0


def first_version(storage: Storage) -> int:
    """Returns 0, or in a copy the number of the version that was copied."""
    return _skip_to(read_if_present(storage, manifest_key(0)))


class ExpiredVersion(DatasetNotFoundError):
    """The version once existed, but gc removed it or a copy left it out."""


def _expired(storage: Storage, version: int) -> ExpiredVersion:
    return ExpiredVersion(
        f"dataset {storage.name} no longer has version {version}: gc() removed it, or this is a "
        "copy of a later one"
    )


def parse(storage: Storage, version: int, data: bytes) -> Manifest:
    try:
        fields = unseal(data)
        if fields.get("expired"):
            raise _expired(storage, version)
        manifest = Manifest.from_fields(fields, storage.name)
        if manifest.version != version:
            raise Damaged(f"it holds version {manifest.version}")
    except Damaged as error:
        raise _damaged(storage, version, f"is damaged: {error}") from None
    return manifest


def _damaged(storage: Storage, version: int, problem: str) -> CorruptionError:
    advice = f"; the one before opens with cw.open(..., version={version - 1})" if version else ""
    key = storage.describe(manifest_key(version))
    return CorruptionError(f"dataset {storage.name}: {key} {problem}{advice}")


def read_version(storage: Storage, version: int) -> Manifest:
    data = read_if_present(storage, manifest_key(version))
    if data is None:
        newest, _ = find_newest(storage)
        if version < first_version(storage):
            raise _expired(storage, version)
        if version <= newest:
            raise _damaged(storage, version, "is missing")
        raise DatasetNotFoundError(
            f"dataset {storage.name} has no version {version}; its newest is {newest}"
        )
    return parse(storage, version, data)


def check_still_there(storage: Storage, manifest: Manifest) -> None:
    """Raises if the version has expired, or another dataset has replaced this one."""
    if read_version(storage, manifest.version).commit_id != manifest.commit_id:
        raise DatasetNotFoundError(f"dataset {storage.name} was replaced since it was opened")


def has_expired(storage: Storage, version: int) -> bool:
    return bool(_identity(storage, version).get("expired"))


def replaced(storage: Storage) -> ConflictError:
    return ConflictError(
        f"dataset {storage.name} was replaced by another since it was opened; open it again"
    )


def check_not_replaced(storage: Storage, manifest: Manifest) -> None:
    """Raises unless the storage still holds this version's dataset, and no other history of it.

    The version itself may have expired, or be damaged.
    """
    own = _identity(storage, manifest.version)
    found = own or _identity(on_branch(storage, MAIN), 0)
    if found.get("dataset", manifest.dataset_id) != manifest.dataset_id:
        raise replaced(storage)
    if own and not own.get("expired"):
        if own.get("commit") != manifest.commit_id:
            raise replaced(storage)
    elif not own and branch_of(storage) == MAIN and find_newest(storage)[0] < manifest.version:
        raise replaced(storage)


def _identity(storage: Storage, version: int) -> dict[str, Any]:
    """Returns the fields of a manifest or tombstone, or none if it is missing or damaged."""
    try:
        return unseal(read_if_present(storage, manifest_key(version)) or b"")
    except Damaged:
        return {}


def _check_not_deleted(storage: Storage) -> None:
    if (branch := branch_of(storage)) == MAIN:
        return
    data = read_if_present(storage, f"{FOLDER}/{branch.name}")
    # Damage is reported when the branch is opened by name.
    with suppress(Damaged):
        if data is None or unseal(data).get("id") != branch.id:
            raise DatasetNotFoundError(f"dataset {storage.name}: this branch was deleted")


def read_newest(storage: Storage, at_least: int = 0) -> Manifest:
    _check_not_deleted(storage)
    version, data = find_newest(storage, at_least)
    if data is None:
        raise _damaged(storage, version, "is missing")
    return parse(storage, version, data)


def find_newest(storage: Storage, at_least: int = 0) -> tuple[int, bytes | None]:
    """Returns the newest version's number, and its manifest's bytes or None if that is missing.

    It takes three requests when the hint is current. `at_least` is a version that the caller has
    seen.
    """
    hint = _read_hint(storage)
    known = max(hint or 0, branch_of(storage).first_own_version - 1)
    found = max(known, at_least)
    data = read_if_present(storage, manifest_key(found))
    if data is None and found > known:
        # Version `at_least` is missing, so the dataset has been replaced.
        return find_newest(storage)
    # Gallop forward to a number that is free, then bisect.
    step, missing = 1, None
    while missing is None or missing - found > 1:
        probe = found + step if missing is None else (found + missing) // 2
        if (probed := read_if_present(storage, manifest_key(probe))) is None:
            missing = probe
        else:
            found, data, step = probe, probed, step * 2
    if (copied := _skip_to(data)) > found:
        if read_if_present(storage, manifest_key(copied)) is None:
            raise DatasetNotFoundError(
                f"the copy at {storage.name} is unfinished; call cw.copy() again to finish it"
            )
        return find_newest(storage, copied)
    if data is None and hint is None:
        raise DatasetNotFoundError(
            f"there is no dataset at {storage.name}; check the path, or make one with cw.create()"
        )
    return found, data


def _read_hint(storage: Storage) -> int | None:
    try:
        version = unseal(read_if_present(storage, HINT_KEY) or b"").get("version")
    except Damaged:
        return None
    return version if type(version) is int and 0 <= version < 1 << 62 else None


def write_hint(storage: Storage, version: int) -> None:
    # The commit has landed already, and a stale hint only costs the next reader a few probes.
    with best_effort():
        storage.replace(HINT_KEY, seal({"version": version}), durable=False)

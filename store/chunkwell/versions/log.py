"""Finds and reads a dataset's manifests. Their numbers start at 0 and have no gaps."""

from contextlib import suppress

from chunkwell.errors import CorruptionError, DatasetNotFoundError, StorageError
from chunkwell.storage.base import MissingFile, Storage
from chunkwell.versions.manifest import Manifest, seal, unseal
from chunkwell_encoders.base import Damaged

HINT_KEY = "latest"


def manifest_key(version: int) -> str:
    return f"versions/{version}.json"


def read_if_present(storage: Storage, key: str) -> bytes | None:
    # A read, never an "exists" call: those report a failing server as a missing file.
    try:
        return storage.read(key)
    except MissingFile:
        return None


def parse(storage: Storage, version: int, data: bytes) -> Manifest:
    try:
        manifest = Manifest.from_fields(unseal(data), storage.name)
        if manifest.version != version:
            raise Damaged(f"it holds version {manifest.version}")
    except Damaged as error:
        raise _damaged(storage, version, f"is damaged: {error}") from None
    return manifest


def _damaged(storage: Storage, version: int, problem: str) -> CorruptionError:
    advice = f"; the one before opens with cw.open(..., version={version - 1})" if version else ""
    return CorruptionError(f"dataset {storage.name}: {manifest_key(version)} {problem}{advice}")


def read_version(storage: Storage, version: int) -> Manifest:
    data = read_if_present(storage, manifest_key(version))
    if data is None:
        newest, _ = find_newest(storage)
        if 0 <= version <= newest:
            raise _damaged(storage, version, "is missing")
        raise DatasetNotFoundError(
            f"dataset {storage.name} has no version {version}; its newest is {newest}"
        )
    return parse(storage, version, data)


def read_newest(storage: Storage, at_least: int = 0) -> Manifest:
    version, data = find_newest(storage, at_least)
    if data is None:
        raise _damaged(storage, version, "is missing")
    return parse(storage, version, data)


def find_newest(storage: Storage, at_least: int = 0) -> tuple[int, bytes | None]:
    """The newest version's number and bytes. Three requests when the hint is current."""
    hint = _read_hint(storage)
    found = max(hint or 0, at_least)
    data = read_if_present(storage, manifest_key(found))
    if data is None and found > (hint or 0):
        return find_newest(storage)  # Not the dataset that the caller knew.
    # Gallop forward to a number that is free, then bisect.
    step, missing = 1, None
    while missing is None or missing - found > 1:
        probe = found + step if missing is None else (found + missing) // 2
        if (probed := read_if_present(storage, manifest_key(probe))) is None:
            missing = probe
        else:
            found, data, step = probe, probed, step * 2
    if data is None and hint is None:
        raise DatasetNotFoundError(
            f"there is no dataset at {storage.name}; check the path, or make one with cw.create()"
        )
    return found, data


def _read_hint(storage: Storage) -> int | None:
    with suppress(Damaged):
        version = unseal(read_if_present(storage, HINT_KEY) or b"").get("version")
        if type(version) is int and 0 <= version < 1 << 62:
            return version
    return None


def write_hint(storage: Storage, version: int) -> None:
    # The commit has landed already, and a stale hint only costs the next reader a few probes.
    with suppress(StorageError):
        storage.replace(HINT_KEY, seal({"version": version}), durable=False)

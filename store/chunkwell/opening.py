"""The functions that give a dataset."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from chunkwell import views
from chunkwell.arguments import byte_count
from chunkwell.dataset import Dataset
from chunkwell.errors import CorruptionError, DatasetNotFoundError, UnreachableError, UsageError
from chunkwell.maintenance.copying import copy_version
from chunkwell.read.table import Snapshot
from chunkwell.schema import Column, checked_schema
from chunkwell.storage.base import MissingFile
from chunkwell.storage.locate import Location, locate
from chunkwell.versions import history, log
from chunkwell.versions.commit import commit_first
from chunkwell.versions.manifest import Manifest, StoredColumn, encode_attrs, new_id, unseal
from chunkwell.versions.tree import Trees


def create(
    path: Location,
    schema: Mapping[str, Column],
    *,
    attrs: Mapping[str, Any] | None = None,
    chunk_size: int | str = "8MiB",
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Makes an empty dataset, at version 0. Refuses to overwrite one."""
    storage = locate(path, storage_options)
    columns = {
        name: StoredColumn(new_id()[:16], kind) for name, kind in checked_schema(schema).items()
    }
    size = byte_count("chunk_size", chunk_size)
    manifest = Manifest(new_id(), columns, size, encode_attrs(attrs or {}), message="create")
    commit_first(storage, manifest)
    return Dataset(Snapshot(Trees(storage), manifest))


def open(
    path: Location,
    version: int | str | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    pread: bool = False,
) -> Dataset:
    """Opens the newest version, or one by number or tag, and stays there until `refresh`.

    `pread=True` reads local files without mapping them, which suits network disks.
    """
    storage = locate(path, storage_options, pread)
    manifest = log.read_newest(storage) if version is None else history.resolve(storage, version)
    return Dataset(Snapshot(Trees(storage), manifest))


def mount(
    url: Location,
    cache_dir: Location | None = None,
    cache_size: int | str = "20GB",
    *,
    version: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    offline: bool = False,
    pread: bool = False,
) -> Dataset:
    """Opens a dataset through a disk cache, by default in `~/.cache/chunkwell`.

    `cache_size` bounds the folder over all processes and datasets. `offline=True` sends no request,
    and gives the version that was last mounted.
    """
    from chunkwell.storage.cached import MOUNTED_KEY, CachedStorage  # filelock is slow to import.
    from chunkwell.storage.disk_cache import DiskCache

    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "chunkwell")
    folder = os.path.abspath(os.path.expanduser(default if cache_dir is None else cache_dir))
    cache = DiskCache(folder, byte_count("cache_size", cache_size))
    storage = CachedStorage(locate(url, storage_options, pread=True), cache, offline, pread)
    try:
        if offline and version is None:
            version = unseal(storage.read(MOUNTED_KEY))["version"]
        dataset = open(storage, version)  # type: ignore[arg-type]
        dataset._head().remember()
        return dataset
    except (DatasetNotFoundError, CorruptionError, MissingFile):
        if not offline:
            raise
    raise UnreachableError(f"{storage.name} is not in the cache at {folder}; mount it online first")


def copy(
    source: Dataset | Location,
    path: Location,
    *,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Dataset:
    """Copies a dataset's version, without its history, to a place that `storage_options` opens.

    Files are checked but not decoded. After an interruption, the same call finishes the job.
    """
    dataset = source if isinstance(source, Dataset) else open(source)
    if dataset._is_view:
        raise UsageError("copy() takes a whole dataset; to save a view, extend a writer with it")
    snapshot, target = dataset._head(), locate(path, storage_options)
    copy_version(snapshot, target, progress)
    return Dataset(Snapshot(Trees(target), snapshot.manifest))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of several datasets' rows, one after another. Their columns must be the same."""
    table = views.joined([] if isinstance(datasets, Dataset) else list(datasets))
    return Dataset(table, tuple(table.schema))

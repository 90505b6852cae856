"""The functions that give a dataset."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from chunkwell.dataset import Dataset, whole_version
from chunkwell.errors import CorruptionError, DatasetNotFoundError, UnreachableError, UsageError
from chunkwell.maintenance.copy import copy_version
from chunkwell.read import views
from chunkwell.read.tables import Snapshot
from chunkwell.schema import Column
from chunkwell.storage.base import MOUNTED_KEY, MissingFile, Storage
from chunkwell.storage.locate import Location, locate
from chunkwell.util.arguments import byte_count
from chunkwell.versions import history, log
from chunkwell.versions.branches import open_branch
from chunkwell.versions.commit import create_dataset, empty_manifest
from chunkwell.versions.manifest import unseal
from chunkwell.versions.tree import Trees
from chunkwell_encoders.forks import delaying_forks


def create(
    path: Location,
    schema: Mapping[str, Column],
    *,
    attrs: Mapping[str, Any] | None = None,
    chunk_size: int | str = "8MiB",
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Makes an empty dataset.

    Args:
        path: a folder or a URL.
        schema: each column's kind, by name.
        attrs: JSON values to keep with the dataset.
        chunk_size: the bytes that writers aim for in a file.
        storage_options: for fsspec, such as credentials.
        overwrite: where there is a dataset already, commit the empty one as its next version.
            Earlier versions and tags stay, until `gc` removes the untagged ones.

    Returns:
        The dataset, at version 0 unless it overwrote one.

    Raises:
        DatasetExistsError: there is a dataset at `path`, and `overwrite` is not set.
        SchemaError: the schema or the attributes are invalid.
    """
    storage = locate(path, storage_options)
    manifest = create_dataset(storage, empty_manifest(schema, attrs or {}, chunk_size), overwrite)
    return Dataset(Snapshot(Trees(storage), manifest))


def open(
    path: Location,
    version: int | str | None = None,
    *,
    branch: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    pread: bool = False,
) -> Dataset:
    """Opens one version of a dataset, and stays there until `refresh`.

    A change made through the handle always lands on its branch's newest version, with a warning if
    the handle was opened at a tag or an older version.

    Args:
        path: a folder or a URL.
        version: a number or a tag. By default the newest.
        branch: by default "main", or the branch that the tag is on.
        storage_options: for fsspec, such as credentials.
        pread: read local files without mapping them, which suits network disks.

    Raises:
        DatasetNotFoundError: there is no such dataset, branch or version.
        FormatVersionError: a later release wrote it.
    """
    storage = locate(path, storage_options, pread)
    storage = storage if branch is None else open_branch(storage, branch)
    return Dataset(_snapshot(storage, version, branch), opened_at=version)


def _snapshot(storage: Storage, version: int | str | None, branch: str | None) -> Snapshot:
    if version is None:
        return Snapshot(Trees(storage), log.read_newest(storage))
    place, manifest = history.resolve(storage, version)
    if branch is not None and place is not storage:
        raise DatasetNotFoundError(
            f"tag {version!r} is not in the history of branch {branch!r}; open it without branch="
        )
    return Snapshot(Trees(place), manifest)


def mount(
    url: Location,
    cache_dir: Location | None = None,
    cache_size: int | str = "20GB",
    *,
    version: int | str | None = None,
    branch: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    offline: bool = False,
    pread: bool = False,
) -> Dataset:
    """Opens a dataset through a disk cache, by default in `~/.cache/chunkwell`.

    `cache_size` bounds the folder over all processes and datasets. `offline=True` sends no request,
    and gives the version that was last mounted.
    """
    with delaying_forks:  # filelock is slow to import.
        from chunkwell.storage.cached import CachedStorage
        from chunkwell.storage.disk_cache import DiskCache

    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "chunkwell")
    folder = os.path.abspath(os.path.expanduser(default if cache_dir is None else cache_dir))
    cache = DiskCache(folder, byte_count("cache_size", cache_size))
    storage: Storage = CachedStorage(
        locate(url, storage_options, pread=True), cache, offline, pread
    )
    try:
        storage = storage if branch is None else open_branch(storage, branch)
        if offline and version is None:
            version = unseal(storage.read(MOUNTED_KEY))["version"]
        snapshot = _snapshot(storage, version, branch)
        snapshot.remember()
        return Dataset(snapshot, opened_at=version)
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

    Tags, branches and saved views stay behind. Every block is checked on the way.
    After an interruption, the same call finishes the job.
    """
    snapshot = whole_version(source if isinstance(source, Dataset) else open(source))
    if snapshot is None:
        raise UsageError("copy() takes a whole dataset; to copy a view, extend a writer with it")
    target = locate(path, storage_options)
    return Dataset(Snapshot(Trees(target), copy_version(snapshot, target, progress)))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """A view of several datasets' rows, one after another. Their columns must be the same."""
    table = views.joined([] if isinstance(datasets, Dataset) else list(datasets))
    return Dataset(table, tuple(table.schema))


def ingest(
    source: Any,
    path: Location,
    fn: Callable[[Any], Mapping[str, Any] | None] | None = None,
    *,
    schema: Mapping[str, Column] | None = None,
    if_exists: Literal["resume", "append", "replace"] = "resume",
    kind: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    skip_bad: bool = False,
    workers: int | None = None,
    ray: bool = False,
    commit_every: int | None = None,
    progress: bool | None = None,
    report: Callable[[str], None] | None = None,
    chunk_size: int | str = "8MiB",
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Dataset:
    """Makes a dataset from files or from a Python source.

    Every input ends up in the dataset, or in the report with its name and the reason.

    Args:
        source: a folder, file, zip or tar, local or remote; a pandas DataFrame or Series; a Hugging
            Face dataset; or anything else that can be indexed or iterated.
        path: the dataset's folder or URL.
        fn: for a Python source, makes an item's row, or gives None to leave the item out.
        schema: kinds that override those worked out for the columns that it names.
        if_exists: what to do with a dataset at `path`. "resume" finishes an interrupted import of
            this source. "append" adds the inputs that are new. "replace" commits this import as a
            new version in place of all the rows, in one commit; history stays.
        kind: what the files are, such as "images" or "coco". By default it is worked out.
        include: only the files that match one of these globs.
        exclude: not the files that match one of these.
        skip_bad: go on past bad inputs, and list them.
        workers: threads. By default the cores, up to 8, for files, and one for a Python source.
        ray: run on the Ray cluster that is up, as one commit.
        commit_every: inputs between commits. By default it commits every 10 seconds.
        progress: whether to show a bar. By default only on a terminal.
        report: a function, such as `print`, that is told what was found, imported, skipped, passed
            over and guessed. Without one, the last three are logged as warnings.
        chunk_size: as for `create`.
        storage_options: for fsspec, to open `path`.
        source_options: the same for `source`.
        **settings: how to read files, such as `images=` or `delimiter=`: see docs/cli.md.

    Returns:
        The dataset, at the import's last version.

    Raises:
        InputError: the source is unknown or ambiguous, or an input is bad.
        DatasetExistsError: the dataset's rows came from inputs that have since changed, or its
            columns cannot hold the source's. Nothing is changed.
        ImportError: a format needs a package that is not installed.
    """
    with delaying_forks:  # The importers load Pillow and fsspec.
        from chunkwell.importers.ingest import ingest

    imported = ingest(
        source,
        path,
        fn,
        schema=schema,
        if_exists=if_exists,
        kind=kind,
        include=include,
        exclude=exclude,
        skip_bad=skip_bad,
        workers=workers,
        ray=ray,
        commit_every=commit_every,
        progress=progress,
        report=report,
        chunk_size=chunk_size,
        storage_options=storage_options,
        source_options=source_options,
        settings=settings,
    )
    return Dataset(imported)

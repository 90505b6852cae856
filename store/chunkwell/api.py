"""The functions that create, open, copy, join and import datasets."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn

from chunkwell.dataset import Dataset, whole_version
from chunkwell.errors import (
    CorruptionError,
    DatasetNotFoundError,
    InputError,
    UnreachableError,
    UsageError,
)
from chunkwell.importers.kinds import SourceKind
from chunkwell.read.tables import Snapshot
from chunkwell.schema import Column, Mode
from chunkwell.storage.base import MOUNTED_KEY, MissingFile, Storage
from chunkwell.storage.locate import Location, locate
from chunkwell.util.arguments import byte_count
from chunkwell.util.keywords import check_keywords
from chunkwell.versions import log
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
    """Creates an empty dataset.

    Args:
        path: a folder, or a URL such as "s3://bucket/pets".
        schema: each column's kind, by name. A name is any text that is not empty.
        attrs: JSON values to keep with the dataset, read back as `ds.attrs`. By default none.
        chunk_size: the size that writers aim for in a chunk file, before compression: bytes, or
            text such as the default "8MiB". Larger chunks mean fewer files and requests, but a
            writer holds one for each column in memory, and an update rewrites whole chunks.
        storage_options: options for the store, such as credentials or `endpoint_url`. They go to
            fsspec, apart from `request_timeout`, `max_attempts` and `single_writer`.
        overwrite: if a dataset is at `path` already, commit the empty one as its next version.
            Earlier versions and tags stay, until `gc` removes the untagged ones. Off by default.

    Returns:
        A handle on the dataset, at version 0 unless it overwrote one.

    Raises:
        DatasetExistsError: a dataset is at `path`, and `overwrite` is not set.
        SchemaError: the schema or the attributes are invalid.

    Example:
        >>> import numpy as np
        >>> import chunkwell as cw
        >>> schema = {"name": cw.Text(), "label": cw.Label(["cat", "dog"]), "image": cw.Image()}
        >>> ds = cw.create("pets", schema)
        >>> photo = np.zeros((48, 64, 3), np.uint8)
        >>> with ds.writer() as w:
        ...     for name, label in ("Tom", "cat"), ("Rex", "dog"), ("Kit", "cat"), ("Bo", "dog"):
        ...         w.append({"name": name, "label": label, "image": photo})
        >>> len(ds), ds.version
        (4, 1)
    """
    with delaying_forks:
        from chunkwell.versions.commit import create_dataset, empty_manifest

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
    """Opens one version of a dataset.

    The handle stays on that version until `refresh` is called or a change is made through it. A
    change always goes on top of the branch's newest version. So a handle that was opened at a tag
    or number that is not the newest takes appends, and refuses edits.

    Args:
        path: a folder, or a URL such as "s3://bucket/pets". To cache a remote dataset on the local
            disk, use `mount`.
        version: a version's number, or a tag. By default the newest version.
        branch: the branch to open. By default "main", or the branch that the tag is on.
        storage_options: options for the store, such as credentials or `endpoint_url`. They go to
            fsspec, apart from `request_timeout`, `max_attempts` and `single_writer`.
        pread: read local files with system calls rather than through memory maps. This is slower,
            but a network disk that drops out then raises an error instead of killing the process.
            Off by default.

    Returns:
        A handle on that version.

    Raises:
        DatasetNotFoundError: there is no such dataset, branch or version.
        FormatVersionError: the dataset needs a later release of Chunkwell.
        CorruptionError: the version's manifest is damaged. The message names one that opens.

    Example:
        >>> cw.open("pets")[1]["name"]
        'Rex'
        >>> len(cw.open("pets", version=0))
        0
    """
    storage = _on_branch(locate(path, storage_options, pread), branch)
    return Dataset(_snapshot(storage, version, branch), opened_at=version)


def _on_branch(storage: Storage, branch: str | None) -> Storage:
    if branch is None:
        return storage
    with delaying_forks:
        from chunkwell.versions.branches import open_branch

    return open_branch(storage, branch)


def _snapshot(storage: Storage, version: int | str | None, branch: str | None) -> Snapshot:
    if version is None:
        return Snapshot(Trees(storage), log.read_newest(storage))
    with delaying_forks:
        from chunkwell.versions.tagging import resolve

    place, manifest = resolve(storage, version)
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
    """Opens a remote dataset through a cache on the local disk.

    Bytes that were read once are then read at local speed. A mount is never stale, since it asks
    the store for the newest version and chunks never change.

    Args:
        url: the dataset's URL, or a folder on a slow disk.
        cache_dir: the cache's folder. By default `chunkwell` in `$XDG_CACHE_HOME` or `~/.cache`.
        cache_size: the most that the folder may hold, for all the processes and datasets that use
            it: bytes, or text such as the default "20GB". The least recently used files go first.
        version: a version's number, or a tag. By default the newest version.
        branch: the branch to open. By default "main", or the branch that the tag is on.
        storage_options: options for the store, such as credentials or `endpoint_url`. They go to
            fsspec, apart from `request_timeout`, `max_attempts` and `single_writer`.
        offline: send no request, and read only what is cached. The version is then by default the
            one that was last mounted. Off by default.
        pread: read cached files with system calls rather than through memory maps, which is slower
            but survives a file being truncated. Off by default.

    Returns:
        A handle on that version. Its `warm` method fills the cache ahead of use.

    Raises:
        DatasetNotFoundError: there is no such dataset, branch or version.
        UnreachableError: the store does not answer, or the mount is offline and was never cached.

    Example:
        >>> _ = cw.copy(ds, "memory://bucket/pets")
        >>> cw.mount("memory://bucket/pets", cache_dir="cache", cache_size="1GB").warm()
        >>> cw.mount("memory://bucket/pets", cache_dir="cache", offline=True)[3]["name"]
        'Bo'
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
        storage = _on_branch(storage, branch)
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
    """Copies one version of a dataset to another place, and checks every block on the way.

    The copy keeps the version's number, but not the earlier versions, tags, branches or saved
    views. It does not open until it is whole. After an interruption, the same call finishes it.

    Args:
        source: a handle, or the folder or URL of a dataset whose newest version is to be copied.
        path: the folder or URL to copy to.
        storage_options: options for the store at `path`, as `create` takes them. To give options
            for the source, open it first.
        progress: whether to show a progress bar. By default one shows only on a terminal.

    Returns:
        A handle on the copy.

    Raises:
        DatasetExistsError: another dataset is at `path`.
        CorruptionError: a file of the source is damaged or missing.
        UsageError: `source` is a view. To copy one, pass it to `Writer.extend`.

    Example:
        >>> len(cw.copy(ds, "backup"))
        4
    """
    with delaying_forks:
        from chunkwell.maintenance.copy import copy_version

    snapshot = whole_version(source if isinstance(source, Dataset) else open(source))
    if snapshot is None:
        raise UsageError("copy() takes a whole dataset; to copy a view, extend a writer with it")
    target = locate(path, storage_options)
    return Dataset(Snapshot(Trees(target), copy_version(snapshot, target, progress)))


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Joins datasets into one view, which has the rows of each in turn. No data is copied.

    Args:
        datasets: one or more datasets or views, with the same column names and kinds. `Label`
            columns need the same names, and `Labels` need only agree on the ids that they share. A
            column that is a plain `Tensor` in any of them is one in the result.

    Returns:
        A view. `samplers.Mix` draws from its parts by weight.

    Raises:
        SchemaError: the columns differ.

    Example:
        >>> len(cw.concat([ds, ds.select([0, 1])]))
        6
    """
    with delaying_forks:
        from chunkwell.read.subsets import joined

    table = joined([] if isinstance(datasets, Dataset) else list(datasets))
    return Dataset(table, tuple(table.schema))


def ingest(
    source: Any,
    path: Location,
    fn: Callable[[Any], Mapping[str, Any] | None] | None = None,
    *,
    schema: Mapping[str, Column] | None = None,
    if_exists: Literal["resume", "append", "replace"] = "resume",
    kind: SourceKind | None = None,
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
    images: Location | None = None,
    masks: Location | None = None,
    mode: Mode | None = None,
    upright: bool | None = None,
    label_level: int | None = None,
    sensor_size: Sequence[int] | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] | None = None,
    chip: str | None = None,
    drop_outside: bool = False,
    stacked: bool = False,
    columns: Sequence[str] = (),
    media: Sequence[str] = (),
    label: str | None = None,
    labels: Sequence[str] = (),
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy", "text"] | None = None,
    missing: Sequence[str] = (),
    header_line: int | None = None,
    encoding: str = "utf-8-sig",
    text: Sequence[str] = (),
    quotes: bool | None = None,
    first_pixel: Literal[0, 1] | None = None,
    **settings: NoReturn,
) -> Dataset:
    """Imports files or a Python source into a dataset.

    Every input ends up in the dataset, or in the report with its name and the reason. After an
    interruption, the same call finishes the job. `images` and the arguments listed after it say how
    to read files, and are refused with a Python source.

    Args:
        source: a folder, file, zip or tar, local or remote; a pandas DataFrame or Series; a Hugging
            Face dataset; or anything else that can be indexed or iterated.
        path: the folder or URL of the dataset to write.
        fn: for a Python source, a function that turns an item into a row, or returns None to leave
            the item out. By default each item is a row already.
        schema: kinds for some or all of the columns. The others are inferred, which takes an extra
            pass over the source.
        if_exists: what to do if a dataset is at `path`. "resume", the default, finishes an
            interrupted import of this source. "append" adds the inputs that are new. "replace"
            commits this import in place of all the rows, as a new version.
        kind: what the files are, such as "images" or "coco". By default it is detected.
        include: import only the files that match one of these globs. By default all.
        exclude: leave out the files that match one of these globs. By default none.
        skip_bad: go on past bad inputs, and list them in the report. By default the first one stops
            the import, and the rows before it are kept.
        workers: the number of threads. By default one for each core, up to 8, for files, and one
            for a Python source, which may not be thread-safe.
        ray: run as tasks on the Ray cluster that is up, and commit once at the end. Off by default.
        commit_every: the number of inputs between commits. By default it commits every 10 seconds.
            Frequent commits lose less to an interruption, but make smaller chunks.
        progress: whether to show a progress bar. By default one shows only on a terminal.
        report: a function, such as `print`, that is called with each line of the report. Without
            one, what was skipped, passed over or guessed is logged as warnings.
        chunk_size: the size that a new dataset aims for in a chunk file: bytes, or text such as the
            default "8MiB".
        storage_options: options for the store at `path`, as `create` takes them.
        source_options: fsspec's options for a remote `source`.
        images: the folder of the files that annotations or `media` name. By default they are looked
            for in the source.
        masks: a folder of class maps or NIfTI labels that are named like the images, or of COCO's
            panoptic PNGs. By default none.
        mode: read images as "RGB", "RGBA", "L" or "LA". It scales deeper files to 8 bits. By
            default photos with boxes are "RGB", and other images keep their own channels.
        upright: whether to apply EXIF rotation. By default it is applied, unless the annotations
            were drawn on the pixels as stored. False also ignores the affines of NIfTI masks.
        label_level: which level of folders names the classes, counting from 1 for the outermost. By
            default it is worked out, and an ambiguous layout is an error.
        sensor_size: the (width, height) of an event sensor. By default the one that the files
            state, or else the smallest that holds their events. Sizes that differ are an error.
        time_unit: "s", "ms", "us" or "ns": the unit of event times in HDF5 tables.
        chip: the camera of AEDAT 2 files whose header names none: "dvs128", which is assumed by
            default, "davis240", "davis346" or "davis640".
        drop_outside: drop and count the events outside the sensor. By default they are an error.
        stacked: for files of arrays, make a row of each index of the first axis. By default each
            file is one row.
        columns: import only these fields of a table, variables of an array file, or features of a
            LeRobot dataset. By default all.
        media: the fields of a table that name files to load, such as images. By default none.
        label: the field of a table that holds a class, and becomes a `Label`. By default none.
        labels: the fields of a table to join into one list of classes, called `labels`. By default
            none.
        delimiter: a CSV file's separator. By default it is detected.
        decimal: a CSV file's decimal mark, "." or ",". By default it is detected.
        dates: how to read a CSV file's dates: "dmy", "mdy", or "text" to leave them as written. By
            default it is detected, and ambiguous dates are an error.
        missing: the words that stand for no value in every column of a CSV file, such as "NA". By
            default the usual ones do, except in columns of text.
        header_line: the number of a CSV file's header line, counting from 1, or 0 if it has none.
            By default it is detected.
        encoding: the encoding of text files. By default UTF-8, with or without a byte-order mark.
        text: the columns of a CSV file to keep as text. By default a stray word among numbers is a
            bad input.
        quotes: whether quotes enclose a CSV file's cells. By default they do, unless they do not
            pair up in a file of tabs.
        first_pixel: whether Pascal VOC boxes count from 0 or from 1. By default from 1 if their
            file says that it is Pascal VOC's own, and otherwise from 0.
        **settings: any other keyword is an error.

    Returns:
        A handle on the dataset, at the import's last version.

    Raises:
        InputError: the source is unknown or ambiguous, an input is bad, or a keyword is unknown.
        DatasetExistsError: the dataset's rows came from inputs that have since changed, or its
            columns cannot hold the source's. Nothing is changed.
        UsageError: an option for files is given with a source that is a Python object.
        ImportError: a format needs a package that is not installed.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("weights.csv").write_text("name;kg\\nTom;4,5\\nRex;21\\n")
        >>> cw.ingest("weights.csv", "weights")["kg"][:].tolist()
        [4.5, 21.0]
        >>> len(cw.ingest(range(10), "squares", lambda n: {"n": n, "square": n * n}))
        10
    """
    check_keywords(ingest, settings, (), InputError)
    with delaying_forks:  # The importers load Pillow and fsspec.
        from chunkwell.importers.ingest import run_import

    imported = run_import(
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
        settings={
            "images": images,
            "masks": masks,
            "mode": mode,
            "upright": upright,
            "label_level": label_level,
            "sensor_size": sensor_size,
            "time_unit": time_unit,
            "chip": chip,
            "drop_outside": drop_outside,
            "stacked": stacked,
            "columns": columns,
            "media": media,
            "label": label,
            "labels": labels,
            "delimiter": delimiter,
            "decimal": decimal,
            "dates": dates,
            "missing": missing,
            "header_line": header_line,
            "encoding": encoding,
            "text": text,
            "quotes": quotes,
            "first_pixel": first_pixel,
        },
    )
    return Dataset(imported)

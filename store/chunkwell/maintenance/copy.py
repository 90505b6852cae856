"""Copies one version's files to another store, as they are."""

from collections.abc import Iterator
from contextlib import suppress

from chunkwell.errors import DatasetExistsError
from chunkwell.read.chunks import OpenColumn, parse_footer
from chunkwell.read.scan import tiles_under
from chunkwell.read.tables import Snapshot
from chunkwell.storage.base import ByteRange, MissingFile, Storage
from chunkwell.util.pool import Pool
from chunkwell.util.progress import progress_bar
from chunkwell.versions import log
from chunkwell.versions.commit import publish
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.row_ids import FOLDER as ROWS_FOLDER
from chunkwell.versions.row_ids import read_rows_file
from chunkwell.versions.tree import Trees, checked_page, damaged_file, missing_file
from chunkwell_encoders.base import Buffer, Damaged
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.kernels import Chunk

_BYTES_IN_FLIGHT = 128 << 20
_FILES_IN_FLIGHT = 32
_CHECKED_BYTES = 1 << 20


def copy_version(source: Snapshot, target: Storage, progress: bool | None) -> Manifest:
    """Copies a version's files, and then its manifest, so that an unfinished copy does not open.

    Calling it again finishes an interrupted copy.
    """
    source.manifest.check_changeable(source.storage.name)
    manifest = source.manifest.copied_to(target.name)
    target.check_can_commit()
    if _claim(target, manifest):
        return manifest
    sizes = {file.key: file.size for folder in ("chunks", "index") for file in target.list(folder)}
    total = sum(column.table.size for column in manifest.columns.values())

    def copy_file(entry: Entry, size_there: int | None) -> int:
        """Returns the bytes to add to the progress bar, which counts chunks but not pages."""
        _copy_file(source.storage, target, entry, size_there)
        return 0 if entry.height else entry.size

    pool: Pool[int] = Pool("copy", _FILES_IN_FLIGHT, _FILES_IN_FLIGHT, _BYTES_IN_FLIGHT)
    with pool, progress_bar(progress, "copy", total, "B") as bar:
        for entry in _files_of(source.trees, manifest):
            size = 0 if entry.height else entry.size
            bar.update(sum(pool.submit(copy_file, entry, sizes.get(entry.key), size=size)))
            sizes[entry.key] = size
        for size in pool.drain():
            bar.update(size)
    for folder in {key.partition("/")[0] for key in sizes}:
        target.sync(folder)
    for key in manifest.ledger_keys:  # A missing part is skipped: imports can do without it.
        if (part := log.read_if_present(source.storage.uncached(), key)) is not None:
            target.replace(key, part)
    if file := manifest.all_row_ids().file:
        read_rows_file(origin := source.storage.uncached(), *file)  # Checks it.
        target.replace(key := f"{ROWS_FOLDER}/{file[0]}", origin.read(key))
    if not publish(target, manifest):
        raise _occupied(target)
    return manifest


def _files_of(trees: Trees, manifest: Manifest) -> Iterator[Entry]:
    """Yields the entry of every chunk and page that a version needs, including those of tiles."""
    yield from manifest.deleted.entries
    for name, column in manifest.columns.items():
        yield from (entry for _, entry in trees.walk(column.table))
        chunks = ((start, entry) for start, entry in trees.walk(column.table) if not entry.height)
        for table in tiles_under(OpenColumn(trees, name, column), chunks):
            yield from (entry for _, entry in trees.walk(table))


def _claim(target: Storage, manifest: Manifest) -> bool:
    """Reserves `target` by creating its version 0. Returns whether the copy is already complete.

    Raises if another dataset or version is there. An earlier attempt's reservation is reused.
    """
    ours = manifest.encode()
    if log.read_if_present(target, log.manifest_key(manifest.version)) == ours:
        return True
    first = log.tombstone(manifest, 0, skip_to=manifest.version) if manifest.version else ours
    if not target.create(log.manifest_key(0), first) and target.read(log.manifest_key(0)) != first:
        raise _occupied(target)
    return False


def _occupied(target: Storage) -> DatasetExistsError:
    return DatasetExistsError(
        f"there is another dataset or version at {target.name}; copy to an empty place"
    )


def _copy_file(source: Storage, target: Storage, entry: Entry, size_there: int | None) -> None:
    """Copies a chunk or page, unless the target has an intact copy.

    `size_there` is the size of the target's file, or None if it has none.
    """
    if size_there is not None:
        # An object store shows only complete files, so the size is proof enough. On a disk, a
        # crash may have truncated or zeroed the file.
        if target.remote and size_there == entry.size and not entry.height:
            return
        kept = None
        with suppress(Damaged, MissingFile):
            kept = _read_checked(target, entry)
        if kept is not None:
            target.sync_file(entry.key)
            return
        target.delete([entry.key])
    try:
        data = _read_checked(source.uncached(), entry)
    except MissingFile:
        raise missing_file(source, entry.key) from None
    except Damaged as error:
        raise damaged_file(source, entry.key, error) from None
    target.write(entry.key, [data])


def _read_checked(storage: Storage, entry: Entry) -> Buffer:
    """Reads a whole chunk or page, and verifies its checksums."""
    if entry.height:
        return checked_page(entry, storage.read(entry.key))
    (data,) = storage.read_ranges([ByteRange(entry.key, 0, entry.size, entry.size)])
    if len(data) != entry.size:
        raise Damaged("the file is cut short")
    chunk = Chunk(parse_footer(entry, data), 0, None, ((0, data),))
    for start in range(0, chunk.footer.size, _CHECKED_BYTES):
        chunk.read(start, min(start + _CHECKED_BYTES, chunk.footer.size))
    return data

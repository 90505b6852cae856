"""Expires old versions, and deletes the files that no other version needs."""

import re
import time
from typing import NamedTuple

from chunkwell.errors import CorruptionError
from chunkwell.storage.base import Storage
from chunkwell.versions import history, lease, log
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell_encoders.format.chunk_index import ChunkIndex

_OURS = re.compile(r"(chunks|index)/[0-9a-f]{32}")
_TEMPORARY = re.compile(r".*/\.[0-9a-f]{32}\.tmp")


class Collected(NamedTuple):
    """What gc removed, or in a dry run would remove."""

    versions: list[int]
    files: int
    bytes: int


def collect(storage: Storage, grace: float, dry_run: bool) -> Collected:
    # The order matters. A writer makes its lease, its files and its commit, then drops the lease,
    # so a file listed first belongs to a lease listed next or to a version read last, if to any.
    now = time.time()
    folders = ("chunks", "index", "versions", "tags", lease.FOLDER)
    files = [file for folder in folders for file in storage.list(folder)]
    leases = list(storage.list(lease.FOLDER))
    dead = [file for file in leases if file.modified < now - max(grace, lease.LIFETIME_SECONDS)]
    writing = {file.key.partition("/")[2] for file in leases if file not in dead}
    newest, tagged = log.read_newest(storage), set(history.tags(storage).values())

    trees, needed, expired, replaced_at = Trees(storage), set[str](), list[int](), now
    for number, manifest in history.manifests(storage, newest.version):
        # A version's grace runs from when the next one replaced it: readers opened it until then.
        keep = number == newest.version or number in tagged or replaced_at > now - grace
        if keep and isinstance(manifest, Manifest):
            _mark(trees, manifest, needed)
        elif keep and isinstance(manifest, CorruptionError):
            raise CorruptionError(
                f"gc cannot tell which files {log.manifest_key(number)} needs, as it is damaged; "
                "wait until its grace has passed, or pass a shorter one"
            ) from manifest
        elif not isinstance(manifest, log.ExpiredVersion):
            expired.append(number)
        if isinstance(manifest, Manifest):
            replaced_at = manifest.moment.timestamp()

    if not dry_run:
        storage.delete(file.key for file in dead)
        expired = [number for number in expired if _expire(trees, newest, number, needed)]
        # A restore may have come and gone since the tags were read.
        for number in range(newest.version + 1, log.read_newest(storage).version + 1):
            _mark(trees, log.read_version(storage, number), needed)
    doomed = [
        file
        for file in files
        if (_TEMPORARY.fullmatch(file.key) and file.modified < now - max(grace, 3600))
        or (
            _OURS.fullmatch(file.key)
            and file.key not in needed
            and file.key.partition("/")[2][: lease.PREFIX_DIGITS] not in writing
            and (file.modified < now - grace or not grace)
        )
    ]
    if not dry_run:
        storage.delete(file.key for file in doomed)
    return Collected(sorted(expired), len(doomed), sum(file.size for file in doomed))


def _expire(trees: Trees, newest: Manifest, number: int, needed: set[str]) -> bool:
    storage, key = trees.storage, log.manifest_key(number)
    data = log.read_if_present(storage, key)
    storage.replace(key, log.tombstone(newest, number))
    # `tag` writes, then checks the manifest. We write, then check the tags: one sees the other.
    if data is None or number not in history.tags(storage).values():
        return True
    storage.replace(key, data)
    _mark(trees, log.parse(storage, number, data), needed)
    return False


def _mark(trees: Trees, manifest: Manifest, needed: set[str]) -> None:
    def visit(node: ChunkIndex) -> None:
        for entry in node.entries:
            if entry.key not in needed:
                needed.add(entry.key)
                if entry.height:
                    visit(trees.page(entry))

    manifest.check_changeable(trees.storage.name)
    needed.update(entry.key for entry in manifest.deleted.entries)
    for column in manifest.columns.values():
        visit(column.table)

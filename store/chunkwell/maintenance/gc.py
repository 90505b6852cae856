"""Expires old versions, and deletes the files that no other version needs."""

import re
import time
from itertools import islice
from typing import NamedTuple

from chunkwell.errors import CorruptionError
from chunkwell.read.chunks import Column
from chunkwell.read.scan import tiles_under
from chunkwell.storage.base import Storage
from chunkwell.util.pool import Pool
from chunkwell.versions import history, lease, log
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

_OURS = re.compile(r"(chunks|index)/[0-9a-f]{32}|imports/[0-9a-f]{32}-[0-9]+")
_TEMPORARY = re.compile(r".*/\.[0-9a-f]{32}\.tmp")
_EXPIRED_AT_ONCE = 64


class Collected(NamedTuple):
    """What gc removed, or in a dry run would remove."""

    versions: list[int]
    files: int
    bytes: int


def collect(storage: Storage, grace: float, dry_run: bool) -> Collected:
    # The order matters. A writer makes its lease, its files and its commit, then drops the lease,
    # so a file listed first belongs to a lease listed next or to a version read last, if to any.
    now = time.time()
    folders = ("chunks", "index", "imports", "versions", "tags", lease.FOLDER)
    files = [file for folder in folders for file in storage.list(folder)]
    leases = list(storage.list(lease.FOLDER))
    dead = [file for file in leases if file.modified < now - max(grace, lease.LIFETIME_SECONDS)]
    writing = {file.key.partition("/")[2] for file in {*leases} - {*dead}}
    newest, tags = log.read_newest(storage), history.tags(storage)
    tagged = set(tags.values())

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
        expired = _expire(trees, newest, expired, len(tags), needed)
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


def _expire(
    trees: Trees, newest: Manifest, numbers: list[int], tag_count: int, needed: set[str]
) -> list[int]:
    """Puts tombstones in place of versions. Returns those that were not tagged meanwhile."""
    storage, remaining, expired = trees.storage, iter(numbers), list[int]()
    replaced: dict[int, bytes | None] = {}

    def bury(number: int) -> None:
        replaced[number] = log.read_if_present(storage, log.manifest_key(number))
        storage.replace(log.manifest_key(number), log.tombstone(newest, number))

    # The tags are read once a group. A group has as many versions, to keep the work linear.
    while group := list(islice(remaining, max(tag_count, _EXPIRED_AT_ONCE))):
        replaced.clear()
        try:
            with Pool[None]("gc", 16 if storage.remote else 1, 16) as pool:
                list(pool.map(bury, group))
        finally:
            # `tag` writes, then checks the manifest. We write, then check the tags: one sees the
            # other.
            tagged = set(history.tags(storage).values())
            revived = {n: data for n, data in replaced.items() if data and n in tagged}
            for number, data in revived.items():
                storage.replace(log.manifest_key(number), data)
        for number, data in revived.items():
            _mark(trees, log.parse(storage, number, data), needed)
        expired += [number for number in group if number not in revived]
    return expired


def _mark(trees: Trees, manifest: Manifest, needed: set[str]) -> None:
    def visit(node: ChunkIndex, first: int = 0) -> list[tuple[int, Entry]]:
        """Returns the chunks that were not marked before, each with its first row."""
        chunks = []
        for start, entry in zip(node.starts, node.entries, strict=False):
            if entry.key not in needed:
                needed.add(entry.key)
                row = first + start
                chunks += visit(trees.page(entry), row) if entry.height else [(row, entry)]
        return chunks

    manifest.check_changeable(trees.storage.name)
    needed.update(entry.key for entry in manifest.deleted.entries)
    needed.update(manifest.ledger_keys)
    for name, column in manifest.columns.items():
        if chunks := visit(column.table):
            for table in tiles_under(Column(trees, name, column), chunks):
                visit(table)

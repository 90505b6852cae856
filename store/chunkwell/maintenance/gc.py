"""Expires old versions, and deletes the files that no other version needs."""

import errno
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from chunkwell.errors import ConflictError, CorruptionError, StorageError
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.scan import tiles_under
from chunkwell.storage.base import FileInfo, Storage
from chunkwell.util.pool import Pool
from chunkwell.versions import drafts, history, lease, log, row_ids, tagging
from chunkwell.versions.ancestry import future_bases
from chunkwell.versions.branch import (
    LOG_FILE,
    LOG_FOLDER,
    MAIN,
    Point,
    branch_of,
    on_branch,
    on_log,
)
from chunkwell.versions.branches import BRANCHES
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.pins import Pins, lineage_of, read_pins
from chunkwell.versions.tree import Trees
from chunkwell.versions.views import VIEWS
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

_FOLDERS = ["chunks", "index", "imports", "versions", row_ids.FOLDER, LOG_FOLDER, lease.FOLDER]
_FOLDERS += [
    drafts.FOLDER,
    BRANCHES.folder,
    VIEWS.folder,
    *(tags.folder for tags in tagging.TAG_FOLDERS),
]
# The names that Chunkwell gives its data files. Other files in these folders are left alone.
_DATA_FILE = re.compile(
    rf"(chunks|index|{row_ids.FOLDER})/[0-9a-f]{{32}}|imports/[0-9a-f]{{32}}-[0-9]+"
)
_TEMPORARY = re.compile(r".*/\.[0-9a-f]{32}\.tmp")
_TEMPORARY_GRACE_SECONDS = 3600
_EXPIRED_AT_ONCE = 64


class Collected(NamedTuple):
    """What `gc` removed, or in a dry run would remove.

    Attributes:
        versions: The numbers of the expired versions in the history of the handle's branch, in
            ascending order. Versions that only other branches have are not listed.
        files: The number of unneeded files that were deleted, across all branches.
        bytes: The total size of those files, in bytes.
    """

    versions: list[int]
    files: int
    bytes: int


class _Log(NamedTuple):
    """The versions that were committed on one branch."""

    branch: str
    numbers: Sequence[int]
    """The version numbers, newest first."""
    ended: float
    """The time at which the branch was deleted, or the present time if it still exists."""


def collect(storage: Storage, grace: float, dry_run: bool) -> Collected:
    now, branch, storage = time.time(), branch_of(storage), on_branch(storage, MAIN)
    # The order matters: files, then leases, then versions. A writer creates its lease, its files
    # and its commit, and then drops the lease. So any listed file that is still wanted belongs to
    # a lease that is listed after it, or to a version that is read after that.
    files = [file for folder in _FOLDERS for file in storage.list(folder)]
    leases = list(storage.list(lease.FOLDER))
    dead = [file for file in leases if file.modified < now - max(grace, lease.LIFETIME_SECONDS)]
    live_lease_ids = {file.key.partition("/")[2] for file in {*leases} - {*dead}}
    pins, marks = read_pins(storage), _Marks(storage)
    logs = _logs(storage, pins, files, now)
    expired = _mark_or_expire(marks, logs, pins, now - grace)
    if not dry_run:
        storage.delete(file.key for file in dead)
        expired, emptied = _expire(marks, expired, len(pins.versions | pins.bases))
        # A restore or merge may have committed, and dropped its tag, since the pins were read.
        for point in _committed_since(storage, logs, pins.heads[MAIN]):
            marks.add(point)
    branches_in_use = {point.branch for point in marks.versions}
    branches_in_use |= {
        point.branch for head in pins.heads for point in (*head.forks, Point(head.id, 0))
    }

    def is_abandoned(key: str, modified: float) -> bool:
        lease_id = key.partition("/")[2][: lease.PREFIX_DIGITS]
        return lease_id not in live_lease_ids and (modified < now - grace or not grace)

    def is_garbage(file: FileInfo) -> bool:
        if _TEMPORARY.fullmatch(file.key):
            return file.modified < now - max(grace, _TEMPORARY_GRACE_SECONDS)
        if drafts.KEY.fullmatch(file.key):
            return file.modified < now - max(grace, lease.LIFETIME_SECONDS)
        if match := LOG_FILE.fullmatch(file.key):
            return match["id"] not in branches_in_use
        if not _DATA_FILE.fullmatch(file.key) or file.key in marks.needed or file.key in pins.files:
            return False
        return is_abandoned(file.key, file.modified)

    garbage = list(filter(is_garbage, files))
    if not dry_run:
        storage.delete(file.key for file in garbage)
        newest = log.read_newest(storage)
        for point in emptied:
            if point.branch in branches_in_use:
                _write_tombstone(storage, newest, point)
        # An upload that began after the leases were listed may have a lease that we did not see.
        storage.abort_uploads("chunks", lambda key, began: began < now and is_abandoned(key, began))
    own = sorted(point.version for point in expired if point == branch.point(point.version))
    return Collected(own, len(garbage), sum(file.size for file in garbage))


class _Marks:
    """The versions that stay, and the keys of their files."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self._trees = storage, Trees(storage)
        self.versions, self.needed = set[Point](), set[str]()

    def add(self, point: Point, manifest: Manifest | None = None) -> None:
        manifest = manifest or log.read_version(on_log(self.storage, point.branch), point.version)
        manifest.check_changeable(self.storage.name)
        self.versions.add(point)
        self.needed.update(entry.key for entry in manifest.deleted.entries)
        self.needed.update(manifest.ledger_keys)
        if manifest.row_ids and manifest.row_ids.file:
            self.needed.add(f"{row_ids.FOLDER}/{manifest.row_ids.file[0]}")
        for name, column in manifest.columns.items():
            if chunks := self._visit(column.table):
                for table in tiles_under(OpenColumn(self._trees, name, column), chunks):
                    self._visit(table)

    def _visit(self, node: ChunkIndex, first: int = 0) -> list[tuple[int, Entry]]:
        """Marks the files under `node`. Returns the newly marked chunks, with their first rows."""
        chunks = []
        for start, entry in zip(node.starts, node.entries, strict=False):
            if entry.key not in self.needed:
                self.needed.add(entry.key)
                row = first + start
                if entry.height:
                    chunks += self._visit(self._trees.page(entry), row)
                else:
                    chunks.append((row, entry))
        return chunks


def _logs(storage: Storage, pins: Pins, files: Iterable[FileInfo], now: float) -> list[_Log]:
    """Returns the log of each branch, including deleted branches whose files remain."""
    logs = []
    for branch, newest in pins.heads.items():
        first = log.first_version(storage) if branch == MAIN else branch.first_own_version
        logs.append(_Log(branch.id, range(newest, first - 1, -1), now))
    live = {branch.id for branch in pins.heads}
    deleted = [found for found in _listed_logs(files) if found.branch not in live]
    return logs + [found._replace(ended=min(found.ended, now)) for found in deleted]


def _listed_logs(files: Iterable[FileInfo]) -> list[_Log]:
    """Groups the files of the branches' log folder into one log for each branch."""
    numbers, ended = dict[str, list[int]](), dict[str, float]()
    for file in files:
        if match := LOG_FILE.fullmatch(file.key):
            own = numbers.setdefault(match["id"], [])
            if match["version"]:
                own.append(int(match["version"]))
            else:
                # Only the hint and the deletion marker date the end, since a manifest may have
                # been replaced by a tombstone later.
                ended[match["id"]] = max(ended.get(match["id"], 0), file.modified)
    return [_Log(key, sorted(own)[::-1], ended.get(key, 0)) for key, own in numbers.items()]


def _mark_or_expire(marks: _Marks, logs: list[_Log], pins: Pins, oldest: float) -> list[Point]:
    """Marks the versions that are pinned or were replaced after `oldest`. Returns the others."""
    expired: dict[Point, bool] = {}  # The value says whether the version's manifest is intact.
    lineages = set()
    for branch, numbers, replaced_at in logs:
        place = on_log(marks.storage, branch)
        for number, manifest in history.read_manifests(place, numbers):
            # A version's grace runs from when it was replaced: readers opened it until then.
            point = Point(branch, number)
            keep = point in pins.versions or point in pins.drafted or replaced_at > oldest
            if keep and isinstance(manifest, Manifest):
                marks.add(point, manifest)
                lineages.add(lineage_of(manifest))
            elif keep and isinstance(manifest, CorruptionError):
                raise CorruptionError(
                    f"gc cannot tell which files {place.describe(log.manifest_key(number))} needs, "
                    "as it is damaged; wait until its grace has passed, or pass a shorter one"
                ) from manifest
            elif not isinstance(manifest, log.ExpiredVersion):
                expired[point] = isinstance(manifest, Manifest)
            elif point in pins.versions:
                raise ConflictError(
                    f"a tag, branch or saved view of {marks.storage.name} is on version {number}, "
                    "which another gc has just expired and should put back; run gc again, and if "
                    "this persists, delete what is on that version"
                )
            if isinstance(manifest, Manifest):
                replaced_at = manifest.commit_time.timestamp()
    # Any version that stays may be restored or branched from and then merged, so the bases of
    # such merges stay too.
    for point in future_bases(marks.storage, lineages):
        if expired.pop(point, False):
            marks.add(point)
    return list(expired)


def _expire(marks: _Marks, points: list[Point], pin_count: int) -> tuple[list[Point], list[Point]]:
    """Replaces versions with tombstones, and returns the versions that stay expired.

    A version that was pinned in the meantime is put back and marked. Where the disk has no room for
    a tombstone, the manifest is emptied, which expires it too. Those versions are returned second.
    """
    storage, remaining, expired = marks.storage, iter(points), list[Point]()
    newest = log.read_newest(storage)
    replaced: dict[Point, bytes | None] = {}
    emptied: list[Point] = []

    def write_tombstone(point: Point) -> None:
        place, key = on_log(storage, point.branch), log.manifest_key(point.version)
        replaced[point] = log.read_if_present(place, key)
        if not _write_tombstone(storage, newest, point):
            place.empty(key)
            emptied.append(point)

    # The pins are read once per group. A group has at least as many versions as there are pins,
    # which keeps the total work linear.
    while group := list(islice(remaining, max(pin_count, _EXPIRED_AT_ONCE))):
        replaced.clear()
        try:
            with Pool[None]("gc", 16 if storage.remote else 1, 16) as pool:
                list(pool.map(write_tombstone, group))
        finally:
            # A process that pins a version writes its pin and then checks the manifest. gc writes
            # the tombstone and then checks the pins, so at least one of the two sees the other.
            pins = read_pins(storage)
            pinned = pins.versions | pins.bases | pins.drafted
            revived = {point: data for point, data in replaced.items() if data and point in pinned}
            for (branch, number), data in revived.items():
                on_log(storage, branch).replace(log.manifest_key(number), data)
        for point in revived:
            marks.add(point)
        expired += [point for point in group if point not in revived]
    return expired, [point for point in emptied if point not in marks.versions]


def _write_tombstone(storage: Storage, newest: Manifest, point: Point) -> bool:
    """Returns False if the disk is full."""
    place, key = on_log(storage, point.branch), log.manifest_key(point.version)
    try:
        place.replace(key, log.tombstone(newest, point.version))
    except StorageError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _committed_since(storage: Storage, logs: list[_Log], newest_of_main: int) -> Iterator[Point]:
    """Yields the versions, on any branch, that were committed after `logs` were read."""
    for number in range(newest_of_main + 1, log.read_newest(storage).version + 1):
        yield Point(MAIN.id, number)
    seen = {branch: max(numbers[:1], default=-1) for branch, numbers, _ in logs}
    for branch, numbers, _ in _listed_logs(storage.list(LOG_FOLDER)):
        yield from (Point(branch, number) for number in numbers if number > seen.get(branch, -1))

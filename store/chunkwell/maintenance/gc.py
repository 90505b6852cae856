"""Expires old versions, and deletes the files that no other version needs."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from chunkwell.errors import ConflictError, CorruptionError
from chunkwell.read.chunks import Column
from chunkwell.read.scan import tiles_under
from chunkwell.storage.base import FileInfo, Storage
from chunkwell.util.pool import Pool
from chunkwell.versions import history, lease, log, row_ids
from chunkwell.versions.branch import (
    LOG_FILE,
    LOG_FOLDER,
    MAIN,
    Point,
    branch_of,
    on_branch,
    on_log,
)
from chunkwell.versions.branches import BRANCHES, future_bases
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.pins import Pins, lineage_of, read_pins
from chunkwell.versions.tree import Trees
from chunkwell.versions.views import VIEWS
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

_FOLDERS = ["chunks", "index", "imports", "versions", row_ids.FOLDER, LOG_FOLDER, lease.FOLDER]
_FOLDERS += [BRANCHES.folder, VIEWS.folder, *(tags.folder for tags in history.TAG_FOLDERS)]
_OURS = re.compile(rf"(chunks|index|{row_ids.FOLDER})/[0-9a-f]{{32}}|imports/[0-9a-f]{{32}}-[0-9]+")
_TEMPORARY = re.compile(r".*/\.[0-9a-f]{32}\.tmp")
_EXPIRED_AT_ONCE = 64


class Collected(NamedTuple):
    """What gc removed, or in a dry run would remove."""

    versions: list[int]
    """Those in the history of the handle's branch. `files` and `bytes` count all branches."""
    files: int
    bytes: int


class _Log(NamedTuple):
    """The versions that were committed on one branch."""

    branch: str
    numbers: Sequence[int]
    """Newest first."""
    ended: float
    """When the branch was deleted, or else now."""


def collect(storage: Storage, grace: float, dry_run: bool) -> Collected:
    # The order matters. A writer makes its lease, its files and its commit, then drops the lease,
    # so a file listed first belongs to a lease listed next or to a version read last, if to any.
    now, branch, storage = time.time(), branch_of(storage), on_branch(storage, MAIN)
    files = [file for folder in _FOLDERS for file in storage.list(folder)]
    leases = list(storage.list(lease.FOLDER))
    dead = [file for file in leases if file.modified < now - max(grace, lease.LIFETIME_SECONDS)]
    writing = {file.key.partition("/")[2] for file in {*leases} - {*dead}}
    pins, marks = read_pins(storage), _Marks(storage)
    logs = _logs(storage, pins, files, now)
    expired = _mark_or_expire(marks, logs, pins, now - grace)
    if not dry_run:
        storage.delete(file.key for file in dead)
        expired = _expire(marks, expired, len(pins.versions | pins.bases))
        # A restore or a merge may have come and gone since the tags were read.
        for point in _committed_since(storage, logs, pins.heads[MAIN]):
            marks.add(point)
    in_use = {point.branch for point in marks.versions}
    in_use |= {point.branch for head in pins.heads for point in (*head.forks, Point(head.id, 0))}
    doomed = [
        file
        for file in files
        if (_TEMPORARY.fullmatch(file.key) and file.modified < now - max(grace, 3600))
        or ((match := LOG_FILE.fullmatch(file.key)) and match["id"] not in in_use)
        or (
            _OURS.fullmatch(file.key)
            and file.key not in marks.needed
            and file.key not in pins.files
            and file.key.partition("/")[2][: lease.PREFIX_DIGITS] not in writing
            and (file.modified < now - grace or not grace)
        )
    ]
    if not dry_run:
        storage.delete(file.key for file in doomed)
    own = sorted(point.version for point in expired if point == branch.point(point.version))
    return Collected(own, len(doomed), sum(file.size for file in doomed))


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
                for table in tiles_under(Column(self._trees, name, column), chunks):
                    self._visit(table)

    def _visit(self, node: ChunkIndex, first: int = 0) -> list[tuple[int, Entry]]:
        """Returns the chunks that were not marked before, each with its first row."""
        chunks = []
        for start, entry in zip(node.starts, node.entries, strict=False):
            if entry.key not in self.needed:
                self.needed.add(entry.key)
                row = first + start
                chunks += (
                    self._visit(self._trees.page(entry), row) if entry.height else [(row, entry)]
                )
        return chunks


def _logs(storage: Storage, pins: Pins, files: Iterable[FileInfo], now: float) -> list[_Log]:
    logs = []
    for branch, newest in pins.heads.items():
        first = log.first_version(storage) if branch == MAIN else branch.first_own_version
        logs.append(_Log(branch.id, range(newest, first - 1, -1), now))
    live = {branch.id for branch in pins.heads}
    deleted = [found for found in _listed_logs(files) if found.branch not in live]
    return logs + [found._replace(ended=min(found.ended, now)) for found in deleted]


def _listed_logs(files: Iterable[FileInfo]) -> list[_Log]:
    numbers, ended = dict[str, list[int]](), dict[str, float]()
    for file in files:
        if match := LOG_FILE.fullmatch(file.key):
            own = numbers.setdefault(match["id"], [])
            own += [int(match["version"])] if match["version"] else []
            if not match["version"]:  # Not a manifest, which a tombstone may have replaced.
                ended[match["id"]] = max(ended.get(match["id"], 0), file.modified)
    return [_Log(key, sorted(own)[::-1], ended.get(key, 0)) for key, own in numbers.items()]


def _mark_or_expire(marks: _Marks, logs: list[_Log], pins: Pins, oldest: float) -> list[Point]:
    """Marks the versions that are pinned or were replaced after `oldest`. Returns the others."""
    expired, lineages = dict[Point, bool](), set()
    for branch, numbers, replaced_at in logs:
        place = on_log(marks.storage, branch)
        for number, manifest in history.read_manifests(place, numbers):
            # A version's grace runs from when it was replaced: readers opened it until then.
            keep = (point := Point(branch, number)) in pins.versions or replaced_at > oldest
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
                replaced_at = manifest.moment.timestamp()
    # Any version that stays may be restored or branched from, and then merged.
    for point in future_bases(marks.storage, lineages):
        if expired.pop(point, False):
            marks.add(point)
    return list(expired)


def _expire(marks: _Marks, points: list[Point], pin_count: int) -> list[Point]:
    """Puts tombstones in place of versions. Returns those that were not pinned meanwhile."""
    storage, remaining, expired = marks.storage, iter(points), list[Point]()
    newest = log.read_newest(storage)
    replaced: dict[Point, bytes | None] = {}

    def bury(point: Point) -> None:
        place, key = on_log(storage, point.branch), log.manifest_key(point.version)
        replaced[point] = log.read_if_present(place, key)
        place.replace(key, log.tombstone(newest, point.version))

    # The pins are read once a group. A group has as many versions, to keep the work linear.
    while group := list(islice(remaining, max(pin_count, _EXPIRED_AT_ONCE))):
        replaced.clear()
        try:
            with Pool[None]("gc", 16 if storage.remote else 1, 16) as pool:
                list(pool.map(bury, group))
        finally:
            # Whatever pins a version writes, then checks the manifest. We write, then check the
            # pins: one sees the other.
            pins = read_pins(storage)
            pinned = pins.versions | pins.bases
            revived = {point: data for point, data in replaced.items() if data and point in pinned}
            for (branch, number), data in revived.items():
                on_log(storage, branch).replace(log.manifest_key(number), data)
        for point in revived:
            marks.add(point)
        expired += [point for point in group if point not in revived]
    return expired


def _committed_since(storage: Storage, logs: list[_Log], newest_of_main: int) -> Iterator[Point]:
    for number in range(newest_of_main + 1, log.read_newest(storage).version + 1):
        yield Point(MAIN.id, number)
    seen = {branch: max(numbers[:1], default=-1) for branch, numbers, _ in logs}
    for branch, numbers, _ in _listed_logs(storage.list(LOG_FOLDER)):
        yield from (Point(branch, number) for number in numbers if number > seen.get(branch, -1))

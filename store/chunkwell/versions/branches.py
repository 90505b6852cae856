"""Makes, finds and deletes branches, and works out what two of them have in common."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from chunkwell.errors import ConflictError, CorruptionError, DatasetNotFoundError, UsageError
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import FOLDER, MAIN, Branch, Point, branch_of, on_branch, on_log
from chunkwell.versions.commit import commit
from chunkwell.versions.manifest import BRANCHES_FEATURE, Manifest
from chunkwell.versions.names import Names

FEATURE_MESSAGE = "allow branches and saved views"
BRANCHES = Names(FOLDER, "branch", Branch.from_json, "restore it from a copy, or delete the branch")


def open_branch(storage: Storage, name: str) -> Storage:
    branch = MAIN if name == MAIN.name else BRANCHES.get(storage, name)
    if branch is None:
        shared = on_branch(storage, MAIN)
        log.find_newest(shared)  # There may be no dataset at all.
        raise DatasetNotFoundError(f"dataset {shared.name} has no branch {name!r}")
    return on_branch(storage, branch)


def branch_names(storage: Storage) -> list[str]:
    return [MAIN.name, *BRANCHES.names(storage)]


def shut_out_first_release(storage: Storage) -> Manifest:
    """Main's newest version, which is committed now unless an earlier call has done that.

    The first release's gc would remove what only a branch or a saved view needs.
    """
    shared = on_branch(storage, MAIN)
    newest = log.read_newest(shared)
    if BRANCHES_FEATURE in newest.writer_features:
        return newest
    return commit(
        shared,
        newest,
        lambda head: replace(head, writer_features=(BRANCHES_FEATURE,)),
        FEATURE_MESSAGE,
    )


def create_branch(storage: Storage, source: Manifest, name: str) -> tuple[Branch, Manifest]:
    """The branch, and the version that it starts at: `source`, or one with the same content."""
    if name == MAIN.name or BRANCHES.exists(storage, name):
        raise _name_is_taken(name)
    newest = shut_out_first_release(storage)
    if branch_of(storage) == MAIN and BRANCHES_FEATURE not in source.writer_features:
        source = newest if newest.parent == source.commit_id else source
    branch = branch_of(storage).forked(name, source.version)
    if not BRANCHES.create(storage, name, branch.to_json()):
        raise _name_is_taken(name)
    try:
        log.check_still_there(storage, source)  # Afterwards: gc may be expiring it right now.
    except DatasetNotFoundError:
        storage.delete([BRANCHES.key(name)])
        raise
    return branch, source


def _name_is_taken(name: str) -> ConflictError:
    return ConflictError(
        f"there is a branch {name!r} already; open it with cw.open(..., branch={name!r})"
    )


def delete_branch(storage: Storage, name: str) -> None:
    if name == MAIN.name:
        raise UsageError("main cannot be deleted")
    with suppress(CorruptionError):
        # This file's age starts the grace that gc gives the branch's newest version.
        open_branch(storage, name).replace("deleted", b"\n", durable=False)
    BRANCHES.remove(storage, name)


def includes(manifest: Manifest, other: Manifest) -> bool:
    """Whether a version descends from another, or has merged it."""
    return manifest.ancestry.get(other.branch, -1) >= other.version


def merge_bases(*sides: tuple[Storage, Manifest]) -> list[Manifest]:
    """The latest versions that two others both include. There is one, unless merges have crossed.

    A version does not count if it has a merge between the two that a restore has undone since.
    """
    (storage, ours), (_, theirs) = sides
    places = {branch_of(place).id: place for place, _ in sides}
    mine, others = ours.ancestry, theirs.ancestry
    common = [Point(key, min(mine[key], others[key])) for key in mine if key in others]
    bases: list[Manifest] = []
    lost: dict[Point, Exception] = {}

    def is_covered(point: Point) -> bool:
        return any(base.ancestry.get(point.branch, -1) >= point.version for base in bases)

    def is_undone(base: Manifest) -> bool:
        pairs = (ours.branch, others), (theirs.branch, mine)
        return any(base.ancestry.get(key, -1) > known.get(key, -1) for key, known in pairs)

    for point in sorted(common, key=lambda point: point.branch != MAIN.id):
        try:
            if not is_covered(point):
                place = places.get(point.branch) or on_log(storage, point.branch)
                found = log.read_version(place, point.version)
                while is_undone(found):
                    found = log.read_version(place, found.version - 1)
                if not is_covered(Point(found.branch, found.version)):
                    bases = [*(base for base in bases if not includes(found, base)), found]
        except (CorruptionError, DatasetNotFoundError) as error:
            lost[point] = error
    for point, cause in lost.items():
        if not is_covered(point):
            raise ConflictError(
                "the last version that both branches share can no longer be read, so their changes "
                f"cannot be told apart: {cause}"
            ) from cause
    return bases


def future_bases(storage: Storage, kept: Iterable[tuple[str, frozenset[Point]]]) -> set[Point]:
    """What a later merge may need, given the branch and the `merged` of each version that stays.

    A branch that the others know only through main is never a base: a version of main comes later.
    """
    points, in_use, through_main = set[Point](), {MAIN.id}, dict[int, dict[str, int]]()
    for branch, merged in kept:
        points |= merged
        in_use.add(branch)
        if (version := dict(merged).get(MAIN.id)) is None:
            continue
        if version not in through_main:
            through_main[version] = {}
            with suppress(CorruptionError, DatasetNotFoundError):
                through_main[version] = log.read_version(on_branch(storage, MAIN), version).merged
        in_use |= {key for key, last in merged if last > through_main[version].get(key, -1)}
    return {point for point in points if point.branch in in_use}

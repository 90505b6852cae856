"""Works out which versions two branches have in common."""

from collections.abc import Iterable
from contextlib import suppress

from chunkwell.errors import ConflictError, CorruptionError, DatasetNotFoundError
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import MAIN, Point, branch_of, on_branch, on_log
from chunkwell.versions.manifest import Manifest


def includes(manifest: Manifest, other: Manifest) -> bool:
    """Whether a version descends from another, or has merged it."""
    return manifest.ancestry.get(other.branch, -1) >= other.version


def merge_bases(*sides: tuple[Storage, Manifest]) -> list[Manifest]:
    """Returns the latest versions that both sides include: just one, unless merges have crossed.

    A version is passed over if it contains a merge between the two that a restore has since undone.
    """
    (storage, ours), (_, theirs) = sides
    storages = {branch_of(branch_storage).id: branch_storage for branch_storage, _ in sides}
    mine, others = ours.ancestry, theirs.ancestry
    common = [Point(key, min(mine[key], others[key])) for key in mine if key in others]
    bases: list[Manifest] = []
    unreadable: dict[Point, Exception] = {}

    def is_covered(point: Point) -> bool:
        return any(base.ancestry.get(point.branch, -1) >= point.version for base in bases)

    def is_undone(base: Manifest) -> bool:
        pairs = (ours.branch, others), (theirs.branch, mine)
        return any(base.ancestry.get(key, -1) > known.get(key, -1) for key, known in pairs)

    for point in sorted(common, key=lambda point: point.branch != MAIN.id):
        try:
            if not is_covered(point):
                branch_storage = storages.get(point.branch) or on_log(storage, point.branch)
                found = log.read_version(branch_storage, point.version)
                while is_undone(found):
                    found = log.read_version(branch_storage, found.version - 1)
                if not is_covered(Point(found.branch, found.version)):
                    bases = [*(base for base in bases if not includes(found, base)), found]
        except (CorruptionError, DatasetNotFoundError) as error:
            unreadable[point] = error
    for point, cause in unreadable.items():
        if not is_covered(point):
            raise ConflictError(
                "the last version that both branches share can no longer be read, so their changes "
                f"cannot be told apart: {cause}"
            ) from cause
    return bases


def future_bases(storage: Storage, kept: Iterable[tuple[str, frozenset[Point]]]) -> set[Point]:
    """Returns the versions that a later merge may need as its base.

    `kept` has the branch id and the `merged` of each version that gc keeps. A branch that the
    others include only through main is never a base, because a version of main is later.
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

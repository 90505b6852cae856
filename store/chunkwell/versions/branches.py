"""Makes, finds and deletes branches."""

from contextlib import suppress
from dataclasses import replace

from chunkwell.errors import ConflictError, CorruptionError, DatasetNotFoundError, UsageError
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import FOLDER, MAIN, Branch, branch_of, on_branch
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


def require_branches_feature(storage: Storage) -> Manifest:
    """Stops release 0.1 from changing the dataset, and returns main's newest version.

    That release's gc would remove files that only a branch or a saved view needs. So this commits
    the `branches` writer feature to main, unless it is there already.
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
    """Creates a branch, and returns it with the version at which it starts.

    That is `source`, or the next version if that only adds the `branches` writer feature.
    """
    if name == MAIN.name or BRANCHES.exists(storage, name):
        raise _name_is_taken(name)
    newest = require_branches_feature(storage)
    if branch_of(storage) == MAIN and BRANCHES_FEATURE not in source.writer_features:
        source = newest if newest.parent == source.commit_id else source
    branch = branch_of(storage).forked(name, source.version)
    if not BRANCHES.create(storage, name, branch.to_json()):
        raise _name_is_taken(name)
    try:
        # Check after creating the branch, since gc may be expiring the version right now.
        log.check_still_there(storage, source)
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
        # gc counts its grace period for the branch's newest version from this file's time.
        # It is empty, so that it can be made on a full disk.
        open_branch(storage, name).replace("deleted", b"", durable=False)
    BRANCHES.remove(storage, name)

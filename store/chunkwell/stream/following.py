"""Finds the versions on which a stream with `follow=True` begins an epoch."""

from collections.abc import Sequence
from functools import cache

from chunkwell.errors import UsageError
from chunkwell.read.tables import Snapshot
from chunkwell.stream.agreement import first_proposal, has_store
from chunkwell.util.permutation import derive_key
from chunkwell.versions import log


def newest_versions(
    versions: Sequence[Snapshot],
    pinned: Sequence[bool],
    occasion: str,
    peers: int,
    shares_order: bool,
) -> list[Snapshot]:
    """Returns each one's newest version, as the first rank to ask on this `occasion` saw it.

    Those that are `pinned` stay, unless all are.
    """
    newest, moves_all = cache(Snapshot.newest), all(pinned)
    pairs = zip(versions, pinned, strict=True)
    found = [one if stays and not moves_all else newest(one) for one, stays in pairs]
    if has_store():
        datasets = [one.manifest.dataset_id for one in found]
        occasion += "" if shares_order else f"/{derive_key(*datasets):016x}"
        ours = [[one.manifest.version, one.manifest.commit_id] for one in found]
        found = list(map(_opened, found, first_proposal(occasion, ours)))
    elif peers > 1:
        raise UsageError(
            "with follow=True the ranks agree on each epoch's version through torch.distributed, "
            "which this process has not initialised. Without it, open one version on all ranks "
            "and make a stream for each epoch"
        )
    for one in found:
        one.remember()
    return found


def _opened(newest: Snapshot, agreed: tuple[int, str]) -> Snapshot:
    number, commit = agreed
    if newest.manifest.commit_id == commit:
        return newest
    if (manifest := log.read_version(newest.storage, number)).commit_id != commit:
        raise UsageError(
            f"with follow=True all ranks must read one dataset and branch, but another rank's "
            f"version {number} is not that of {newest.storage.name}"
        )
    return Snapshot(newest.trees, manifest)

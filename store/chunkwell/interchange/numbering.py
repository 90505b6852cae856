"""Tells whether the row numbers in a frame are those of a given version."""

from typing import Any

from chunkwell.read.tables import Snapshot, Table
from chunkwell.versions import log
from chunkwell.versions.branch import LOG_FOLDER
from chunkwell.versions.branches import branch_names, open_branch
from chunkwell.versions.manifest import BRANCHES_FEATURE
from chunkwell.versions.tree import Trees

_KEY = "chunkwell_index"


def numbering_attrs(table: Table) -> dict[str, Any]:
    """Returns the `attrs` by which a DataFrame says which rows its `_index` numbers."""
    versions = [
        [one.manifest.dataset_id, one.length, one.ids.digest(one.length)]
        for one in dict.fromkeys(table.snapshots)
    ]
    return {_KEY: {"rows": table.length, "versions": versions}}


def numbers_fit(frame: Any, version: Snapshot, count: int) -> bool:
    """Whether the frame's row numbers, which are below `count`, surely number this version's rows.

    Unless the frame says which of this dataset's versions it numbers, no branch may ever have used
    one for another row.
    """
    said = attrs.get(_KEY) if isinstance(attrs := getattr(frame, "attrs", None), dict) else None
    # A frame that has grown may have kept its attrs, and gained another frame's numbers.
    sources = said["versions"] if said and len(frame) <= said["rows"] else []
    if any(dataset == version.manifest.dataset_id for dataset, _, _ in sources):
        return all(version.ids.digest(rows) == digest for _, rows, digest in sources)
    versions = [version, newest := version.newest()]
    if BRANCHES_FEATURE in newest.manifest.writer_features or newest.manifest.merged:
        if any(file.key.endswith("-deleted") for file in version.storage.list(LOG_FOLDER)):
            return False
        places = [open_branch(version.storage, name) for name in branch_names(version.storage)]
        versions += [Snapshot(Trees(place), log.read_newest(place)) for place in places]
    return all(
        other.manifest.has_first_numbers
        and other.ids.digest(shared := min(count, other.length, version.length))
        == version.ids.digest(shared)
        for other in versions
    )

"""What the names of a dataset keep gc from removing."""

from contextlib import suppress
from typing import NamedTuple

from chunkwell.storage.base import Storage
from chunkwell.versions import history, log, row_ids
from chunkwell.versions.branch import MAIN, Branch, Point, on_branch
from chunkwell.versions.branches import BRANCHES, future_bases
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.views import VIEWS


class Pins(NamedTuple):
    heads: dict[Branch, int]
    """The newest version of each branch."""
    versions: set[Point]
    """Those that are a branch's first or newest, are tagged, or are under a saved view."""
    bases: set[Point]
    """Those that a later merge may need."""
    files: set[str]


def read_pins(storage: Storage) -> Pins:
    # Tags come first, since a merge drops its tag only when a branch has recorded the merge.
    versions = {tag.point for tag in history.tags(storage).values()}
    views, heads, lineages = VIEWS.all(storage).values(), {}, set()
    versions |= {bookmark.point for view in views for bookmark in view.versions}
    for branch in [MAIN, *BRANCHES.all(storage).values()]:
        heads[branch], data = log.find_newest(place := on_branch(storage, branch))
        versions |= {branch.point(heads[branch]), *branch.forks[-1:]}
        with suppress(log.ExpiredVersion):  # A new branch's start, which gc then puts back.
            lineages.add(lineage_of(log.parse(place, heads[branch], data or b"")))
    files = {f"{row_ids.FOLDER}/{view.file[0]}" for view in views if view.file}
    return Pins(heads, versions, future_bases(storage, lineages), files)


def lineage_of(manifest: Manifest) -> tuple[str, frozenset[Point]]:
    """What `future_bases` takes."""
    return manifest.branch, frozenset(map(Point._make, manifest.merged.items()))

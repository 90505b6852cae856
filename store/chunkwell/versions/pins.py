"""Finds the versions and files that tags, branches, saved views and drafts protect from gc."""

from contextlib import suppress
from typing import NamedTuple

from chunkwell.storage.base import Storage
from chunkwell.versions import drafts, log, row_ids, tagging
from chunkwell.versions.ancestry import future_bases
from chunkwell.versions.branch import MAIN, Branch, Point, on_branch
from chunkwell.versions.branches import BRANCHES
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.views import VIEWS


class Pins(NamedTuple):
    heads: dict[Branch, int]
    """The newest version of each branch."""
    versions: set[Point]
    """The versions that are a branch's first or newest, are tagged, or are used by a saved view."""
    bases: set[Point]
    """The versions that a later merge may need."""
    drafted: set[Point]
    """The versions that an unfinished `add_column` works on. Some may have expired."""
    files: set[str]
    """The keys of the saved views' files in rows/."""


def read_pins(storage: Storage) -> Pins:
    # Tags are read first, since a merge removes its temporary tag only after it has committed.
    versions = {tag.point for tag in tagging.tags(storage).values()}
    views, heads, lineages = VIEWS.all(storage).values(), {}, set()
    versions |= {bookmark.point for view in views for bookmark in view.versions}
    for branch in [MAIN, *BRANCHES.all(storage).values()]:
        heads[branch], data = log.find_newest(place := on_branch(storage, branch))
        versions |= {branch.point(heads[branch]), *branch.forks[-1:]}
        # gc may just have expired a new branch's first version. It then puts that back.
        with suppress(log.ExpiredVersion):
            lineages.add(lineage_of(log.parse(place, heads[branch], data or b"")))
    files = {f"{row_ids.FOLDER}/{view.file[0]}" for view in views if view.file}
    bases = future_bases(storage, lineages)
    return Pins(heads, versions, bases, drafts.versions_in_use(storage), files)


def lineage_of(manifest: Manifest) -> tuple[str, frozenset[Point]]:
    """Returns a version's branch id and `merged`, in the form that `future_bases` takes."""
    return manifest.branch, frozenset(map(Point._make, manifest.merged.items()))

"""What differs between two versions, of one branch or of two."""

from dataclasses import dataclass

import numpy as np

from chunkwell.curation.comparing import Comparison, paired_columns
from chunkwell.curation.spans import positions_in
from chunkwell.errors import DatasetNotFoundError, UsageError
from chunkwell.read.tables import Snapshot
from chunkwell.util.arguments import number_list
from chunkwell.versions import log, tagging
from chunkwell.versions.branch import MAIN
from chunkwell.versions.branches import BRANCHES, open_branch
from chunkwell.versions.row_ids import align
from chunkwell.versions.tree import Trees
from chunkwell.write.changes import changed_attrs
from chunkwell_encoders.base import Array


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """How this version differs from another, as returned by `Dataset.diff`.

    Row numbers are int64 arrays. A diff is false if nothing differs.

    Attributes:
        added: the rows that only this version has, by their numbers here, in order.
        deleted: the rows that only the other version has, by their numbers there, in order.
        updated: the rows that both versions have but whose values differ, by their numbers here,
            in order. Adding a column updates no row; replacing one with another kind updates all.
        updated_from: for each row of `updated`, its number in the other version.
        updated_columns: for each column with changed values, the rows of `updated` that differ
            in that column.
        added_columns: the names of the columns that only this version has.
        dropped_columns: the names of the columns that only the other version has. A column that
            was replaced with one of another kind is listed both here and in `added_columns`.
        renamed_columns: maps each renamed column's name in the other version to its name here.
        changed_kinds: the names of the columns whose kind differs, for example because classes
            were added.
        attrs: the keys of `attrs` that were set, changed or removed.
    """

    added: Array
    deleted: Array
    updated: Array
    updated_from: Array
    updated_columns: dict[str, Array]
    added_columns: list[str]
    dropped_columns: list[str]
    renamed_columns: dict[str, str]
    changed_kinds: list[str]
    attrs: list[str]

    def __bool__(self) -> bool:
        return any(map(len, vars(self).values()))

    def __repr__(self) -> str:
        rows = {"added": self.added, "deleted": self.deleted}
        rows |= {f"updated in {name!r}": some for name, some in self.updated_columns.items()}
        lines = [
            f"{len(some):,} row{'s' * (len(some) > 1)} {change}: {number_list(some)}"
            for change, some in rows.items()
            if len(some)
        ]
        lines += [f"column {name!r} added" for name in self.added_columns]
        lines += [f"column {name!r} dropped" for name in self.dropped_columns]
        lines += [f"column {a!r} renamed to {b!r}" for a, b in self.renamed_columns.items()]
        lines += [f"column {name!r} has other classes or settings" for name in self.changed_kinds]
        lines += [f"attrs[{key!r}] changed" for key in self.attrs]
        return "\n".join(lines) or "no differences"


def version_named(head: Snapshot, name: int | str) -> Snapshot:
    """Opens the version that `name` refers to: a number, a tag, or a branch's newest version."""
    storage = head.storage
    if isinstance(name, str) and not name.isdecimal():
        is_tag = tagging.find_tag(storage, name) is not None
        is_branch = name == MAIN.name or BRANCHES.exists(storage, name)
        if is_tag and is_branch:
            raise UsageError(f"{name!r} is both a tag and a branch; open one, and pass that")
        if not (is_tag or is_branch):
            raise DatasetNotFoundError(f"dataset {storage.name} has no tag or branch {name!r}")
        if is_branch:
            place = open_branch(storage, name)
            return Snapshot(Trees(place), log.read_newest(place))
    place, manifest = tagging.resolve(storage, name)
    return Snapshot(Trees(place), manifest)


def diff(old: Snapshot, new: Snapshot) -> Diff:
    if old.manifest.dataset_id != new.manifest.dataset_id or old.location != new.location:
        raise UsageError(
            f"diff compares versions of one dataset; found {new.location} and {old.location}"
        )
    rows = align(new.trees, [old.manifest, new.manifest])
    in_both, pairs = rows.has(0) & rows.has(1), paired_columns(old.manifest, new.manifest)
    changed = {
        name: Comparison(rows, (0, old.columns[was]), (1, new.columns[name])).in_spans(in_both)
        for was, name in pairs.items()
    }
    added = [name for name in new.schema if name not in changed]
    dropped = [name for name in old.schema if name not in pairs]
    for name in set(added).intersection(dropped):  # Replaced by a column of another kind.
        changed[name] = positions_in(rows, in_both)

    def numbers(version: int, positions: Array) -> Array:
        return (old, new)[version].deletions.row_numbers(rows.stored(version, positions))

    def only_in(version: int) -> Array:
        spans = rows.has(version) & ~in_both
        return np.sort(numbers(version, positions_in(rows, spans)))

    updated = np.unique(np.concatenate([np.zeros(0, np.int64), *changed.values()]))
    updated = updated[numbers(1, updated).argsort()]
    return Diff(
        only_in(1),
        only_in(0),
        numbers(1, updated),
        numbers(0, updated),
        {n: np.sort(numbers(1, changed[n])) for n in new.schema if len(changed.get(n, ()))},
        added,
        dropped,
        {was: name for was, name in pairs.items() if was != name},
        [name for was, name in pairs.items() if old.schema[was] != new.schema[name]],
        changed_attrs(old.manifest.attrs, new.manifest.attrs),
    )

"""Merges one branch into another, by comparing both with the last version that they share.

"Ours" is the branch that gets the commit, "theirs" is the branch that is merged, and the shared
version is the "base". After criss-cross merges there are several bases. A value then counts as
changed if it differs from any of them, so an ambiguous case is a conflict and never a guess.

Rows are identified by their spans and positions in an `Alignment` of all these versions.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from chunkwell.curation.comparing import Comparison, paired_columns
from chunkwell.curation.diff import diff
from chunkwell.curation.spans import positions_in
from chunkwell.curation.splicing import splice
from chunkwell.errors import Conflict, ConflictError, UsageError
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.tables import Snapshot
from chunkwell.schema import class_names, numbers_alike, widened
from chunkwell.storage.base import Storage
from chunkwell.util.arguments import number_list
from chunkwell.versions import log, tagging
from chunkwell.versions.ancestry import includes, merge_bases
from chunkwell.versions.branch import branch_of
from chunkwell.versions.branches import branch_names, open_branch
from chunkwell.versions.commit import check_message, commit
from chunkwell.versions.deleted import with_deleted
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, decode_attrs, encode_attrs
from chunkwell.versions.row_ids import align, load_ids, with_ids
from chunkwell.versions.tree import Trees
from chunkwell.write.changes import attr_text
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.limits import MAX_COLUMNS

# Indices into a merge's list of versions. For either side, `1 - side` is the other one.
_OURS, _THEIRS, _FIRST_BASE = range(3)
_NO_POSITIONS = np.zeros(0, np.int64)
_PROBLEMS_LISTED, _ROWS_AT_ONCE = 20, 4096


def merge_branch(storage: Storage, name: str, message: str) -> Manifest:
    """Merges branch `name` into the branch of `storage`, and returns its newest version.

    No version is committed if there is nothing to merge.
    """
    check_message(message)
    source = open_branch(storage, name)
    if branch_of(source).id == branch_of(storage).id:
        raise UsageError(
            f"this handle is on {name!r} itself; call merge_branch() on the branch that is to get "
            "the changes"
        )
    theirs, newest = log.read_newest(source), log.read_newest(storage)
    theirs.check_changeable(source.name)
    if includes(newest, theirs):
        return newest
    with tagging.pinned(source, theirs.version, "merging"), Lease(storage) as lease:
        trees = Trees(storage, lease)

        def change(head: Manifest) -> Manifest:
            bases = merge_bases((storage, head), (source, theirs))
            merged = _Merge(trees, [head, theirs, *bases], name).write(lease)
            trees.sync()
            lease.keep()
            return merged

        return commit(storage, newest, change, message or f"merge {name}")


def check_merged(storage: Storage, name: str) -> None:
    """Raises `ConflictError` if branch `name` has changes that no other branch has."""
    places = {
        other: open_branch(storage, other)
        for other in dict.fromkeys([name, *branch_names(storage)])
    }
    own, *others = [(place, log.read_newest(place)) for place in places.values()]
    if any(includes(head, own[1]) for _, head in others):
        return
    trees, differs = Trees(own[0]), dict[str, bool]()
    for other in others:
        for base in (bases := merge_bases(other, own)):
            if base.commit_id not in differs:
                differs[base.commit_id] = bool(diff(Snapshot(trees, base), Snapshot(trees, own[1])))
        if not any(differs[base.commit_id] for base in bases):
            return
    raise ConflictError(
        f"branch {name!r} has changes that no other branch has; merge it first, or pass "
        "force=True (--force) to lose them"
    )


class _MergedColumn(NamedTuple):
    """The sources of one column of the result. A side that lacks the column is None."""

    ours: OpenColumn | None
    theirs: OpenColumn | None
    updated: Array = _NO_POSITIONS
    """The positions at which their value replaces ours."""


def _three_way(bases: Sequence[Any], ours: Any, theirs: Any) -> int | None:
    """Returns the side whose value wins, or None if both changed it in different ways."""
    if ours == theirs or all(base == theirs for base in bases):
        return _OURS
    return _THEIRS if all(base == ours for base in bases) else None


class _Merge:
    """One three-way merge. `manifests` lists our version, their version, and then the bases.

    The constructor decides every value and raises any conflict, before `write` creates a file.
    """

    def __init__(self, trees: Trees, manifests: list[Manifest], their_name: str) -> None:
        self._trees, self._manifests = trees, manifests
        self._versions = [Snapshot(trees, manifest) for manifest in manifests]
        self._bases = range(_FIRST_BASE, len(manifests))
        self._names = branch_of(trees.storage).name, their_name
        self._problems, self._conflicts = list[str](), list[Conflict]()
        self._rows = rows = align(trees, manifests)
        # Three kinds of mask over the spans: in any base, on only one side, and on both sides.
        self._in_base: Any = (rows.starts[_FIRST_BASE:] >= 0).any(0)
        self._only_in = [rows.has(side) & ~rows.has(1 - side) for side in (_OURS, _THEIRS)]
        self._in_both = rows.has(_OURS) & rows.has(_THEIRS)
        # For each side and each base, a map from the side's column names to the base's.
        self._pairs = [
            [paired_columns(manifests[side], manifests[base]) for base in self._bases]
            for side in (_OURS, _THEIRS)
        ]
        self._check_rows()
        self._attrs, self._columns = self._merged_attrs(), self._merged_columns()
        if self._problems:
            raise self._conflict_error()

    def _conflict_error(self) -> ConflictError:
        ours, theirs = self._names
        lines = [f"{theirs!r} cannot be merged into {ours!r}, so nothing was changed:"]
        lines += [f"  {problem}" for problem in self._problems[:_PROBLEMS_LISTED]]
        if len(self._problems) > _PROBLEMS_LISTED:
            lines.append(f"  and {len(self._problems) - _PROBLEMS_LISTED} more")
        error = ConflictError("\n".join([*lines, "Make the two agree there, and merge again"]))
        error.conflicts = tuple(self._conflicts)
        return error

    def _check_rows(self) -> None:
        """Reports rows that only one side has, if some bases have them and others do not.

        It is then impossible to tell whether that side restored them or the other deleted them.
        """
        in_all = (self._rows.starts[_FIRST_BASE:] >= 0).all(0)
        for side, only in enumerate(self._only_in):
            if (ambiguous := only & self._in_base & ~in_all).any():
                listed = number_list(self._row_numbers(side, ambiguous))
                self._problems.append(
                    f"merges have crossed, so it is unclear whether {self._names[side]!r} should "
                    f"keep rows that the other lacks ({listed})"
                )

    def _merged_attrs(self) -> str:
        versions = ours, theirs, *_ = [decode_attrs(one.attrs) for one in self._manifests]
        merged = {}
        for key in ours | theirs:
            mine, other, *bases = (attr_text(attrs, key) for attrs in versions)
            if (side := _three_way(bases, mine, other)) is None:
                self._problems.append(f"both changed attrs[{key!r}]")
            elif key in versions[side]:
                merged[key] = versions[side][key]
        return encode_attrs(merged)

    def _merged_columns(self) -> dict[str, _MergedColumn]:
        ours, theirs = (self._manifests[side].columns for side in (_OURS, _THEIRS))
        pairs = paired_columns(*self._manifests[:_FIRST_BASE])
        # Two columns are also a pair if both are paired with the same column of a base.
        for of_ours, of_theirs in zip(*self._pairs, strict=True):
            free = {was: name for name, was in of_theirs.items() if name not in pairs.values()}
            pairs = {name: free[was] for name, was in of_ours.items() if was in free} | pairs
        unpaired = dict.fromkeys(theirs.keys() - pairs.values())
        found: list[tuple[str, _MergedColumn] | None] = []
        for name in ours:
            if name in pairs:
                found.append(self._merge_paired(name, pairs[name]))
            else:
                found.append(self._merge_unpaired(_OURS, name))
            if name in unpaired and found[-1] is None:  # Their replacement keeps its position.
                found.append(self._merge_unpaired(_THEIRS, name))
                del unpaired[name]
        found += [self._merge_unpaired(_THEIRS, name) for name in theirs if name in unpaired]
        columns: dict[str, _MergedColumn] = {}
        for name, column in filter(None, found):
            if columns.setdefault(name, column) is not column:
                self._problems.append(f"each has a different column named {name!r}")
        if not 0 < len(columns) <= MAX_COLUMNS:
            self._problems.append(f"the result would have {len(columns):,} columns")
        return columns

    def _column(self, version: int, name: str) -> tuple[int, OpenColumn]:
        return version, self._versions[version].columns[name]

    def _base_comparisons(self, side: int, name: str) -> list[Comparison]:
        """Returns a comparison of this side's column with each base that has the column."""
        return [
            Comparison(self._rows, self._column(base, pairs[name]), self._column(side, name))
            for base, pairs in zip(self._bases, self._pairs[side], strict=True)
            if name in pairs
        ]

    def _spans_with_base(self, side: int, name: str) -> Any:
        """Returns a mask of the spans for which some base has both the rows and this column."""
        bases = [
            b for b, pairs in zip(self._bases, self._pairs[side], strict=True) if name in pairs
        ]
        return (self._rows.starts[bases] >= 0).any(0)

    def _changed_positions(self, side: int, name: str, spans: Array) -> Array:
        """Returns the positions whose value this side changed, within the spans of a mask.

        If a base has the column but no base has a value for the row, the value counts as changed
        unless it is None. Nothing counts as changed in a column that no base has.
        """
        if not (comparisons := self._base_comparisons(side, name)):
            return _NO_POSITIONS
        without_base = spans & self._rows.has(side) & ~self._spans_with_base(side, name)
        new = positions_in(self._rows, without_base)
        column, found = self._versions[side].columns[name], [_NO_POSITIONS]
        for some in np.split(new, range(_ROWS_AT_ONCE, len(new), _ROWS_AT_ONCE)):
            shapes = plan_stored(column, self._rows.stored(side, some)).shapes()
            found.append(some[np.array([shape is not None for shape in shapes], bool)])
        return np.unique(np.concatenate([*found, *(one.in_spans(spans) for one in comparisons)]))

    def _merge_paired(self, our_name: str, their_name: str) -> tuple[str, _MergedColumn]:
        """Merges a column that both sides have. Returns its name in the result, and its sources."""
        names = our_name, their_name
        sides = [self._column(side, name) for side, name in enumerate(names)]
        ours_against_bases = self._base_comparisons(_OURS, our_name)
        # Values with no base, as in a column that both sides added, must be equal.
        with_base = (
            self._in_both
            & self._spans_with_base(_OURS, our_name)
            & self._spans_with_base(_THEIRS, their_name)
        )
        theirs = self._changed_positions(_THEIRS, their_name, with_base)
        both = reduce(np.union1d, (one.among(theirs) for one in ours_against_bases), _NO_POSITIONS)
        between = Comparison(self._rows, *sides)
        clashing = np.union1d(between.among(both), between.in_spans(self._in_both & ~with_base))
        self._report_conflict(our_name, clashing, "both changed")
        for side, name in enumerate(names):
            lost = self._changed_positions(side, name, self._only_in[side] & self._in_base)
            self._report_conflict(name, lost, self._describe_actions(side, "changed", "deleted"))
        before = [pairs[our_name] for pairs in self._pairs[_OURS] if our_name in pairs]
        if (side_named := _three_way(before, *names)) is None:
            self._problems.append(f"one column was renamed to both {our_name!r} and {their_name!r}")
        column = _MergedColumn(sides[_OURS][1], sides[_THEIRS][1], np.setdiff1d(theirs, both))
        return names[side_named or _OURS], column

    def _merge_unpaired(self, side: int, name: str) -> tuple[str, _MergedColumn] | None:
        """Merges a column that only this side has.

        Returns its name and source if this side added it, or None if the other side dropped it.
        """
        column = self._versions[side].columns[name]
        if self._base_comparisons(side, name):
            is_replaced = name in self._manifests[1 - side].columns
            changed = self._changed_positions(side, name, self._in_base | is_replaced)
            did = (
                ("wrote", "replaced the column of")
                if is_replaced
                else ("changed", "dropped the column of")
            )
            self._report_conflict(name, changed, self._describe_actions(side, *did))
            return None
        others = self._only_in[1 - side] & ~self._in_base
        if others.any() and not column.stored.kind.nullable:
            appended = number_list(self._row_numbers(1 - side, others))
            self._problems.append(
                f"{self._names[side]!r} added column {name!r}, which has no value for the rows "
                f"that {self._names[1 - side]!r} appended ({appended}); "
                "add it with nullable=True, or drop it and add it after the merge"
            )
        return name, _MergedColumn(column, None) if side == _OURS else _MergedColumn(None, column)

    def _row_numbers(self, side: int, spans: Array) -> Array:
        """Returns the sorted row numbers, on this side, of the spans that the mask selects."""
        stored = self._rows.stored(side, positions_in(self._rows, spans))
        return np.sort(self._versions[side].deletions.row_numbers(stored))

    def _describe_actions(self, side: int, did: str, other_did: str) -> str:
        return f"{self._names[side]!r} {did}, and {self._names[1 - side]!r} {other_did},"

    def _report_conflict(self, name: str, positions: Array, what: str) -> None:
        """Records a conflict at each of `positions`, and one line for the error message."""
        if not len(positions):
            return
        numbers, places = [], dict[str, str]()
        for side, version in enumerate(self._versions[:_FIRST_BASE]):
            stored = self._rows.stored(side, positions)
            own = np.where(stored < 0, -1, version.deletions.row_numbers(stored))
            numbers.append([None if number < 0 else number for number in own.tolist()])
            if len(present := np.sort(own[own >= 0])):
                listed = f"row{'s' * (len(present) > 1)} {number_list(present)}"
                places.setdefault(listed, f"{listed} of {self._names[side]!r}")
        self._conflicts += [Conflict(name, *pair) for pair in zip(*numbers, strict=True)]
        first, *other = places.values()
        self._problems.append(
            f"column {name!r}: {what} {first}" + "".join(f" ({o})" for o in other)
        )

    def write(self, lease: Lease) -> Manifest:
        """Writes the merged columns, and returns the manifest to commit."""
        ours, theirs, *bases = self._manifests
        rows, uploads = self._rows, Uploads(lease)
        spans = np.flatnonzero(self._only_in[_THEIRS] & ~self._in_base)
        spans = spans[rows.starts[_THEIRS, spans].argsort()]
        lengths = rows.lengths[spans]
        starts = ours.stored_rows + lengths.cumsum() - lengths
        appended = np.stack([starts, rows.starts[_THEIRS, spans], lengths], 1)
        try:
            columns = {
                name: self._write_column(column, appended, uploads)
                for name, column in self._columns.items()
            }
            uploads.finish()
        finally:
            uploads.discard()
        # Inherit only the part of their ancestry that is newer than every base. If we lack some of
        # the older part, a restore undid that merge on our side, and this merge does not redo it.
        mine = ours.merged
        others = {
            key: version
            for key, version in theirs.ancestry.items()
            if all(version > base.ancestry.get(key, -1) for base in bases)
        }
        merged = {key: max(mine.get(key, 0), others.get(key, 0)) for key in mine | others}
        merged.pop(ours.branch, None)
        side = _three_way([base.imported for base in bases], ours.imported, theirs.imported)
        imported = theirs.imported if side == _THEIRS else ours.imported
        result = replace(ours, columns=columns, attrs=self._attrs, merged=merged, imported=imported)
        if len(spans):
            runs = np.concatenate([load_ids(lease.storage, ours), rows.ids[spans]])
            result = with_ids(lease, result, ours.all_row_ids().root, runs)
        deleted = positions_in(self._rows, self._only_in[_OURS] & self._in_base)
        return with_deleted(self._trees, result, rows.stored(_OURS, deleted))

    def _write_column(
        self, column: _MergedColumn, appended: Array, uploads: Uploads
    ) -> StoredColumn:
        """Writes one column of the result, reusing chunks where it can.

        `appended` lists their new rows as (start in the result, start in theirs, length).
        """
        ours, theirs, updated = column
        rows, head, source = self._rows, self._manifests[_OURS], ours or theirs
        assert source
        stored = source.stored
        writer = column_writer(stored.kind, head.chunk_size, uploads)
        if ours and theirs and (names := class_names(theirs.stored.kind)):
            if numbers_alike(stored.kind, theirs.stored.kind):
                kinds = stored.kind, theirs.stored.kind
                writer.set_kind(max(kinds, key=lambda kind: len(class_names(kind))))
            else:
                writer.add_labels(names.values())
        if ours and theirs:  # An import may have widened either side's kind.
            writer.set_kind(widened(widened(writer.kind, stored.kind), theirs.stored.kind))
        # `taken` lists the spans that come from their column, in the form that `splice` takes.
        if not ours:
            taken = np.stack([*rows.starts[:_FIRST_BASE], rows.lengths], 1)[self._in_both]
        else:
            sides = (rows.stored(side, updated) for side in (_OURS, _THEIRS))
            taken = np.stack([*sides, np.ones_like(updated)], 1)
        taken = np.concatenate([taken, appended]) if theirs else taken
        total = head.stored_rows + int(appended[:, 2].sum())
        if ours and not len(taken) and total == head.stored_rows:
            return replace(stored, kind=writer.kind)
        chunks = splice(writer, ours, theirs, taken, total)
        kept = stored.table if ours and not len(updated) else ChunkIndex()
        table = self._trees.append(kept, chunks[kept.chunks :])
        return replace(stored, kind=writer.kind, table=table)

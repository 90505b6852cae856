"""Merges a branch into another, by comparing both with the last version that they share.

"Ours" is the branch that gets the commit, and "theirs" the one that is merged. Where merges have
crossed there are several such bases. A value then counts as changed if it differs from any of them,
so that doubt ends in a conflict and never in a guess.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from chunkwell.curation.comparing import Comparison, paired_columns
from chunkwell.curation.diff import diff, row_list
from chunkwell.curation.spans import each_number
from chunkwell.curation.splicing import splice
from chunkwell.errors import Conflict, ConflictError, UsageError
from chunkwell.read.chunks import Column
from chunkwell.read.plan import plan_stored
from chunkwell.read.tables import Snapshot
from chunkwell.schema import class_names, numbers_alike, widened
from chunkwell.storage.base import Storage
from chunkwell.versions import history, log
from chunkwell.versions.branch import branch_of
from chunkwell.versions.branches import branch_names, includes, merge_bases, open_branch
from chunkwell.versions.commit import check_message, commit
from chunkwell.versions.deleted import with_deleted
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, decode_attrs, encode_attrs
from chunkwell.versions.row_ids import align, load_ids, with_ids
from chunkwell.versions.tree import Trees
from chunkwell.write.merge import attr_text
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.limits import MAX_COLUMNS

_OURS, _THEIRS, _FIRST_BASE = range(3)
_NONE = np.zeros(0, np.int64)
_PROBLEMS_LISTED, _ROWS_AT_ONCE = 20, 4096


def merge_branch(storage: Storage, name: str, message: str) -> Manifest:
    """The newest version of our branch afterwards. With nothing to merge it makes none."""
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
    with history.held(source, theirs.version, "merging"), Lease(storage) as lease:
        trees = Trees(storage, lease)

        def change(head: Manifest) -> Manifest:
            bases = merge_bases((storage, head), (source, theirs))
            merged = _Merge(trees, [head, theirs, *bases], name).written(lease)
            trees.sync()
            lease.keep()
            return merged

        return commit(storage, newest, change, message or f"merge {name}")


def check_merged(storage: Storage, name: str) -> None:
    """Raises if a branch has changes that no other has."""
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


class _Column(NamedTuple):
    """A column of the result."""

    ours: Column | None
    theirs: Column | None
    updated: Array = _NONE
    """The positions at which it takes their value in place of ours."""


def _three_way(bases: Sequence[Any], ours: Any, theirs: Any) -> int | None:
    """The side whose value stands. None if both changed it."""
    if ours == theirs or all(base == theirs for base in bases):
        return _OURS
    return _THEIRS if all(base == ours for base in bases) else None


class _Merge:
    """Works out the result when it is made, and raises any conflict before a file is written."""

    def __init__(self, trees: Trees, manifests: list[Manifest], their_name: str) -> None:
        self._trees, self._manifests = trees, manifests
        self._versions = [Snapshot(trees, manifest) for manifest in manifests]
        self._bases = range(_FIRST_BASE, len(manifests))
        self._names = branch_of(trees.storage).name, their_name
        self._problems, self._conflicts = list[str](), list[Conflict]()
        self._rows = rows = align(trees, manifests)
        self._in_base: Any = (rows.starts[_FIRST_BASE:] >= 0).any(0)
        self._only = [rows.has(side) & ~rows.has(1 - side) for side in (_OURS, _THEIRS)]
        self._in_both = rows.has(_OURS) & rows.has(_THEIRS)
        self._pairs = [
            [paired_columns(manifests[side], manifests[base]) for base in self._bases]
            for side in (_OURS, _THEIRS)
        ]
        self._check_rows()
        self._attrs, self._columns = self._merged_attrs(), self._merged_columns()
        if self._problems:
            raise self._failure()

    def _failure(self) -> ConflictError:
        ours, theirs = self._names
        lines = [f"{theirs!r} cannot be merged into {ours!r}, so nothing was changed:"]
        lines += [f"  {problem}" for problem in self._problems[:_PROBLEMS_LISTED]]
        if len(self._problems) > _PROBLEMS_LISTED:
            lines.append(f"  and {len(self._problems) - _PROBLEMS_LISTED} more")
        error = ConflictError("\n".join([*lines, "Make the two agree there, and merge again"]))
        error.conflicts = tuple(self._conflicts)
        return error

    def _check_rows(self) -> None:
        """If only some bases have a row, it may as well have been restored as deleted."""
        in_all = (self._rows.starts[_FIRST_BASE:] >= 0).all(0)
        for side, only in enumerate(self._only):
            if (doubted := only & self._in_base & ~in_all).any():
                self._problems.append(
                    f"merges have crossed, so it is unclear whether {self._names[side]!r} should "
                    f"keep rows that the other lacks ({row_list(self._numbers(side, doubted))})"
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

    def _merged_columns(self) -> dict[str, _Column]:
        ours, theirs = (self._manifests[side].columns for side in (_OURS, _THEIRS))
        pairs = paired_columns(*self._manifests[:_FIRST_BASE])
        for of_ours, of_theirs in zip(*self._pairs, strict=True):  # They may meet only in a base.
            free = {was: name for name, was in of_theirs.items() if name not in pairs.values()}
            pairs = {name: free[was] for name, was in of_ours.items() if was in free} | pairs
        unpaired = dict.fromkeys(theirs.keys() - pairs.values())
        found: list[tuple[str, _Column] | None] = []
        for name in ours:
            found.append(
                self._shared(name, pairs[name]) if name in pairs else self._lone(_OURS, name)
            )
            if name in unpaired and found[-1] is None:  # They replaced it: keep its place.
                found.append(self._lone(_THEIRS, name))
                del unpaired[name]
        found += [self._lone(_THEIRS, name) for name in theirs if name in unpaired]
        columns: dict[str, _Column] = {}
        for name, column in filter(None, found):
            if columns.setdefault(name, column) is not column:
                self._problems.append(f"each has a different column named {name!r}")
        if not 0 < len(columns) <= MAX_COLUMNS:
            self._problems.append(f"the result would have {len(columns):,} columns")
        return columns

    def _column(self, version: int, name: str) -> tuple[int, Column]:
        return version, self._versions[version].columns[name]

    def _against_bases(self, side: int, name: str) -> list[Comparison]:
        return [
            Comparison(self._rows, self._column(base, pairs[name]), self._column(side, name))
            for base, pairs in zip(self._bases, self._pairs[side], strict=True)
            if name in pairs
        ]

    def _based(self, side: int, name: str) -> Any:
        """The spans in which some base has this side's column."""
        bases = [
            b for b, pairs in zip(self._bases, self._pairs[side], strict=True) if name in pairs
        ]
        return (self._rows.starts[bases] >= 0).any(0)

    def _changed(self, side: int, name: str, spans: Array) -> Array:
        """The positions in some spans whose value this side changed.

        A value that no base has, in a column that one has, counts as changed unless it is None.
        """
        if not (comparisons := self._against_bases(side, name)):
            return _NONE
        new = self._positions(spans & self._rows.has(side) & ~self._based(side, name))
        column, found = self._versions[side].columns[name], [_NONE]
        for some in np.split(new, range(_ROWS_AT_ONCE, len(new), _ROWS_AT_ONCE)):
            shapes = plan_stored(column, self._rows.stored(side, some)).shapes()
            found.append(some[np.array([shape is not None for shape in shapes], bool)])
        return np.unique(np.concatenate([*found, *(one.in_spans(spans) for one in comparisons)]))

    def _positions(self, spans: Array) -> Array:
        return each_number(self._rows.positions[spans], self._rows.lengths[spans])

    def _shared(self, our_name: str, their_name: str) -> tuple[str, _Column]:
        names = our_name, their_name
        sides = [self._column(side, name) for side, name in enumerate(names)]
        ours_against_bases = self._against_bases(_OURS, our_name)
        # Where there is no base, as in a column that both added, the two must agree.
        with_base = self._in_both & self._based(_OURS, our_name) & self._based(_THEIRS, their_name)
        theirs = self._changed(_THEIRS, their_name, with_base)
        both = reduce(np.union1d, (one.among(theirs) for one in ours_against_bases), _NONE)
        between = Comparison(self._rows, *sides)
        clashing = np.union1d(between.among(both), between.in_spans(self._in_both & ~with_base))
        self._conflict(our_name, clashing, "both changed")
        for side, name in enumerate(names):
            lost = self._changed(side, name, self._only[side] & self._in_base)
            self._conflict(name, lost, self._one_and_other(side, "changed", "deleted"))
        before = [pairs[our_name] for pairs in self._pairs[_OURS] if our_name in pairs]
        if (side_named := _three_way(before, *names)) is None:
            self._problems.append(f"one column was renamed to both {our_name!r} and {their_name!r}")
        column = _Column(sides[_OURS][1], sides[_THEIRS][1], np.setdiff1d(theirs, both))
        return names[side_named or _OURS], column

    def _lone(self, side: int, name: str) -> tuple[str, _Column] | None:
        """A column that this side added, or else None: the other dropped it."""
        column = self._versions[side].columns[name]
        if self._against_bases(side, name):
            is_replaced = name in self._manifests[1 - side].columns
            changed = self._changed(side, name, self._in_base | is_replaced)
            did = (
                ("wrote", "replaced the column of")
                if is_replaced
                else ("changed", "dropped the column of")
            )
            self._conflict(name, changed, self._one_and_other(side, *did))
            return None
        others = self._only[1 - side] & ~self._in_base
        if others.any() and not column.stored.kind.nullable:
            appended = row_list(self._numbers(1 - side, others))
            self._problems.append(
                f"{self._names[side]!r} added column {name!r}, which has no value for the rows "
                f"that {self._names[1 - side]!r} appended ({appended}); "
                "add it with nullable=True, or drop it and add it after the merge"
            )
        return name, _Column(column, None) if side == _OURS else _Column(None, column)

    def _numbers(self, side: int, spans: Array) -> Array:
        stored = self._rows.stored(side, self._positions(spans))
        return np.sort(self._versions[side].deletions.row_numbers(stored))

    def _one_and_other(self, side: int, did: str, other_did: str) -> str:
        return f"{self._names[side]!r} {did}, and {self._names[1 - side]!r} {other_did},"

    def _conflict(self, name: str, positions: Array, what: str) -> None:
        if not len(positions):
            return
        numbers, places = [], dict[str, str]()
        for side, version in enumerate(self._versions[:_FIRST_BASE]):
            stored = self._rows.stored(side, positions)
            own = np.where(stored < 0, -1, version.deletions.row_numbers(stored))
            numbers.append([None if number < 0 else number for number in own.tolist()])
            if len(present := np.sort(own[own >= 0])):
                listed = f"row{'s' * (len(present) > 1)} {row_list(present)}"
                places.setdefault(listed, f"{listed} of {self._names[side]!r}")
        self._conflicts += [Conflict(name, *pair) for pair in zip(*numbers, strict=True)]
        first, *other = places.values()
        self._problems.append(
            f"column {name!r}: {what} {first}" + "".join(f" ({o})" for o in other)
        )

    def written(self, lease: Lease) -> Manifest:
        ours, theirs, *bases = self._manifests
        rows, uploads = self._rows, Uploads(lease)
        spans = np.flatnonzero(self._only[_THEIRS] & ~self._in_base)
        spans = spans[rows.starts[_THEIRS, spans].argsort()]
        lengths = rows.lengths[spans]
        starts = ours.stored_rows + lengths.cumsum() - lengths
        appended = np.stack([starts, rows.starts[_THEIRS, spans], lengths], 1)
        try:
            columns = {
                name: self._stored(column, appended, uploads)
                for name, column in self._columns.items()
            }
            uploads.finish()
        finally:
            uploads.discard()
        # What they have only from a base, and we do not, a restore has taken out of ours.
        mine, others = (
            ours.merged,
            {
                key: version
                for key, version in theirs.ancestry.items()
                if all(version > base.ancestry.get(key, -1) for base in bases)
            },
        )
        merged = {key: max(mine.get(key, 0), others.get(key, 0)) for key in mine | others}
        merged.pop(ours.branch, None)
        side = _three_way([base.imported for base in bases], ours.imported, theirs.imported)
        imported = theirs.imported if side == _THEIRS else ours.imported
        result = replace(ours, columns=columns, attrs=self._attrs, merged=merged, imported=imported)
        if len(spans):
            runs = np.concatenate([load_ids(lease.storage, ours), rows.ids[spans]])
            result = with_ids(lease, result, ours.closed_row_ids().root, runs)
        deleted = self._positions(self._only[_OURS] & self._in_base)
        return with_deleted(self._trees, result, rows.stored(_OURS, deleted))

    def _stored(self, column: _Column, appended: Array, uploads: Uploads) -> StoredColumn:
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
        if ours and theirs:  # An import may have widened either.
            writer.set_kind(widened(widened(writer.kind, stored.kind), theirs.stored.kind))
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

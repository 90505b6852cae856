"""Adds or replaces a column beside other writers. No other column is rewritten."""

import logging
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkwell.curation.checkpoints import Checkpoints, agree, rows_to_probe
from chunkwell.curation.column_function import ColumnFunction
from chunkwell.curation.comparing import Comparison
from chunkwell.curation.draft import Draft
from chunkwell.curation.spans import positions_in
from chunkwell.errors import ConflictError, CorruptionError
from chunkwell.read.ids import stored_in
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.schema import Column, checked_schema, column_to_json
from chunkwell.storage.base import best_effort
from chunkwell.util.functions import layered_stamp
from chunkwell.util.progress import progress_bar
from chunkwell.versions import log
from chunkwell.versions.commit import commit
from chunkwell.versions.drafts import key_of
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, new_id
from chunkwell.versions.row_ids import Alignment, align
from chunkwell.write.columns import check_free, same_column
from chunkwell.write.new_values import given_values
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.samples import Samples

_log = logging.getLogger("chunkwell")
# Other writers wait while the last new rows are computed. That should take the first of these
# times, and may take the second if rows come about as fast as the function works, or faster.
_SHORT_WAIT_SECONDS, _LONG_WAIT_SECONDS = 0.25, 30.0
_GAINING = 0.9
"""The function is catching up while a round leaves under this share of the rows that it did."""
_STEADY_COMMITS = 8
"""With fewer commits in a round, the new rows may be one bulk append with none to follow."""


class _NewColumn(ABC):
    """One call of `add_column`. `base` is the version that its handle shows."""

    _draft: Draft

    def __init__(self, base: Snapshot, name: str, kind: Column, replaces: bool) -> None:
        checked_schema({name: kind})
        self._base, self._name, self._kind = base, name, kind
        self._old = base.manifest.columns.get(name) if replaces else None
        if self._old is None:
            check_free(base.manifest, name, kind, "; pass replace=True to replace it")

    @abstractmethod
    def _fill(self) -> None:
        """Gives the draft the rows that it lacks, except those that are to get None."""

    @abstractmethod
    def _move_to(self, newer: Snapshot) -> None:
        """Takes the draft to a later version, or raises if the column cannot go there."""

    def _commit(self, needs_seconds: float = 0) -> Manifest:
        name, old, lease = self._name, self._old, self._draft.lease
        # A replacement of the same kind keeps the id, so that other writers, diffs and merges see
        # it as the same column.
        is_same = old and column_to_json(old.kind) == column_to_json(self._kind)
        key = old.id if old and is_same else new_id()[:16]

        def change(head: Manifest) -> Manifest:
            if head.commit_id != self._draft.version.manifest.commit_id:
                self._move_to(Snapshot(self._base.trees, head))
            self._fill()
            self._draft.pad()
            added = StoredColumn(key, self._kind, self._draft.table()[0])
            lease.check()
            return replace(head, columns={**head.columns, name: added})

        message = f"{'replace' if old else 'add'} column {name}"
        return commit(lease.storage, self._draft.version.manifest, change, message, needs_seconds)

    def _check_place(self, newer: Snapshot) -> None:
        """Raises unless the name is still free, or is still that of the column to replace."""
        if self._old is None:
            check_free(newer.manifest, self._name, self._kind)
        elif same_column(self._base, newer.manifest, self._name).kind != self._old.kind:
            raise self._conflict(f"another writer has changed the kind of {self._name!r}")

    def _check_not_updated(self, older: Snapshot, newer: Snapshot) -> None:
        """Raises if replacing the column would undo another writer's update."""
        with self._needing(older):
            if self._old and len(_changed(older, newer, _aligned(older, newer), [self._name])):
                raise self._conflict(f"another writer has updated {self._name!r}")

    @contextmanager
    def _needing(self, version: Snapshot) -> Iterator[None]:
        try:
            yield
        except CorruptionError:
            if log.has_expired(version.storage, number := version.manifest.version):
                raise self._conflict(f"gc() has removed version {number}") from None
            raise

    def _conflict(self, cause: str) -> ConflictError:
        return ConflictError(
            f"column {self._name!r} was not added: since version {self._base.manifest.version}, "
            f"{cause}; call refresh() and add it again"
        )


class GivenColumn(_NewColumn):
    """A column of given values. Rows that have none get None."""

    def add(self, values: Any, progress: bool | None) -> Manifest:
        base = self._base.newest() if values is None and not self._old else self._base
        self._check_place(base)
        with Lease(base.storage.uncached()) as lease:
            self._draft = draft = Draft(lease, base, self._name, self._kind)
            try:
                if values is None:
                    draft.pad()
                else:
                    with progress_bar(progress, self._name, base.length, "row") as bar:
                        for samples in given_values(draft.writer, values, base.length):
                            draft.add(samples)
                            bar.update(len(samples))
                landed = self._commit()
            finally:
                draft.writer.uploads.discard()
        with best_effort():  # A function's unfinished work on this column is of no use now.
            lease.storage.delete([key_of(lease.storage, self._name)])
        return landed

    def _fill(self) -> None:
        if self._draft.rows < self._draft.version.length:
            self._check_may_lack_values()

    def _move_to(self, newer: Snapshot) -> None:
        self._check_place(newer)
        self._check_not_updated(older := self._draft.version, newer)
        with self._needing(older):
            self._draft.move_to(newer, _aligned(older, newer), np.arange(0), self._nones)

    def _nones(self, rows: Array) -> list[Samples]:
        self._check_may_lack_values()
        return [self._draft.writer.columns[self._name].fillers(len(rows))]

    def _check_may_lack_values(self) -> None:
        if self._old or not self._kind.nullable:
            raise self._conflict("rows were added, for which no value was given")


class ComputedColumn(_NewColumn):
    """A column from a function, which is also run on the rows that others add or change."""

    def add(self, function: ColumnFunction, resumes: bool, progress: bool | None) -> Manifest:
        base, self._function, self._is_outrun = self._base, function, False
        facts = ascii([column_to_json(self._kind), layered_stamp(function.fn), function.columns])
        facts += "" if function.crop is None else ascii(function.crop)
        self._saves = saves = Checkpoints(base, self._name, f"{checksum(facts.encode()):016x}")
        self._checked = base
        """The last version in which the column to replace was seen to be unchanged."""
        draft = landed = None
        try:
            self._check_version(newest := self._kept_newest(base))
            if resumes:
                draft = saves.saved_draft(self._kind, partial(self._agrees, newest))
            self._draft = draft = draft or Draft(saves.lease, newest, self._name, self._kind)
            with progress_bar(progress, self._name, newest.length, "row") as self._bar:
                landed = self._commit(self._catch_up())
        finally:
            if draft:
                draft.writer.uploads.discard()
            if landed or not saves.has_work:
                saves.remove()
        if self._is_outrun:
            warnings.warn(
                f"rows are appended faster than {self._name!r} is computed, so about the last "
                f"{landed.rows - self._computed:,} have None in it",
                stacklevel=3,
            )
        elif landed.rows > newest.length and not (self._old or self._kind.nullable):
            _log.warning("%r is not nullable, so writers that are still appending end", self._name)
        return landed

    def _catch_up(self) -> float:
        """Works in rounds until few rows are left. Returns how long other writers should wait."""
        self._move_to(self._kept_newest(self._draft.version))
        draft, rounds_behind = self._draft, 0
        while True:
            started, before = time.monotonic(), draft.version
            done = before.length - draft.rows
            self._fill()
            seconds = time.monotonic() - started
            self._move_to(self._kept_newest(before))
            left = draft.version.length - draft.rows
            is_steady = draft.version.manifest.version - before.manifest.version >= _STEADY_COMMITS
            rounds_behind = 0 if left < _GAINING * done else rounds_behind + 1
            may_wait = rounds_behind > 1 or (rounds_behind and is_steady)
            needs = left * seconds / max(done, 1)
            if needs <= (_LONG_WAIT_SECONDS if may_wait else _SHORT_WAIT_SECONDS):
                return left and 1 + 2 * needs
            if rounds_behind > 1 and seconds > _LONG_WAIT_SECONDS:
                if self._old or not self._kind.nullable:
                    raise self._conflict("rows have been appended faster than they are computed")
                self._is_outrun, self._computed = True, draft.rows
                return 0

    def _kept_newest(self, known: Snapshot) -> Snapshot:
        """Returns the newest version, which gc will now leave."""
        while not self._saves.keep(self._checked, known, newest := known.newest()):
            pass  # It was replaced and collected just now.
        return newest

    def _check_version(self, newer: Snapshot) -> None:
        self._check_place(newer)
        if self._name not in (self._function.columns or ()):
            self._check_not_updated(self._checked, newer)
        self._checked = newer

    def _move_to(self, newer: Snapshot) -> None:
        draft, older, inputs = self._draft, self._draft.version, self._inputs(newer)
        if not self._saves.keep(self._checked, older, newer):
            log.check_still_there(newer.storage, newer.manifest)  # Raises, and `commit` retries.
        self._check_version(newer)
        if older is not newer:
            rows = _aligned(older, newer)
            changed = _changed(older, newer, rows, inputs) if draft.stored else np.arange(0)
            compute = partial(self._function.samples, draft.writer, View(newer, inputs))
            draft.move_to(newer, rows, changed, compute)

    def _inputs(self, version: Snapshot) -> Sequence[str]:
        if (names := self._function.columns) is None:
            return [name for name in self._base.schema if name in version.schema]
        for name in self._base.schema.keys() & names:
            same_column(self._base, version.manifest, name)
        return names

    def _agrees(self, newest: Snapshot, draft: Draft) -> bool:
        """Whether the function repeats a saved draft's values, on rows that have not changed."""
        older, inputs = draft.version, self._inputs(newest)
        rows = _aligned(older, newest)
        stored = older.route(rows_to_probe(draft.rows, self._function.batch_size or 1))[0].rows
        stored = np.setdiff1d(stored, rows.stored(0, _changed(older, newest, rows, inputs)))
        now = stored_in(newest, older, stored)
        if not (is_live := (now >= 0) & ~newest.deletions.holds(now)).any():
            return False
        numbers = newest.deletions.row_numbers(now[is_live])
        again = self._function.samples(draft.writer, View(newest, inputs), numbers)
        return agree(draft.opened(), stored[is_live], draft.column_of(again))

    def _fill(self) -> None:
        draft, version, bar = self._draft, self._draft.version, self._bar
        rows = range(draft.rows, draft.rows if self._is_outrun else version.length)
        bar.total = version.length
        view = View(version, self._inputs(version))
        with closing(self._function.samples(draft.writer, view, rows)) as parts:
            for samples in self._saving_on_failure(parts):
                draft.add(samples)
                bar.update(draft.rows - bar.n)
                self._saves.save_if_due(draft)

    def _saving_on_failure(self, parts: Iterator[Samples]) -> Iterator[Samples]:
        """A failure elsewhere, as inside `Draft.add`, may leave the draft unfit to be saved."""
        try:
            yield from parts
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            if self._saves.has_work or not isinstance(error, Exception):
                with best_effort():
                    self._saves.save(self._draft)
            raise


def _aligned(older: Snapshot, newer: Snapshot) -> Alignment:
    return align(newer.trees, [older.manifest, newer.manifest])


def _changed(older: Snapshot, newer: Snapshot, rows: Alignment, names: Sequence[str]) -> Array:
    """Returns the positions of the rows whose values differ in those columns that both have."""
    found, in_both = [np.arange(0)], rows.has(0) & rows.has(1)
    for name in older.schema.keys() & names:
        sides = older.columns[name], newer.columns[name]
        if sides[0].stored.id == sides[1].stored.id:
            found.append(Comparison(rows, *enumerate(sides)).in_spans(in_both))
        else:
            found.append(positions_in(rows, in_both))
    return np.unique(np.concatenate(found))

"""Adds or replaces a column beside other writers. No other column is rewritten."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkwell.curation.checkpoints import Checkpoints
from chunkwell.curation.comparing import Comparison
from chunkwell.curation.draft import Draft
from chunkwell.curation.spans import positions_in
from chunkwell.errors import ConflictError
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.schema import Column, checked_schema, column_to_json
from chunkwell.storage.base import best_effort
from chunkwell.util.functions import function_stamp
from chunkwell.util.progress import progress_bar
from chunkwell.versions import log
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, new_id
from chunkwell.versions.row_ids import Alignment, align
from chunkwell.write.columns import check_free, same_column
from chunkwell.write.new_values import ColumnFunction, given_values
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.samples import Samples

_log = logging.getLogger("chunkwell")
_PROBED_ROWS = 16
# Other writers wait while the last new rows are computed. That should take the first of these
# times, and may take the second if rows come about as fast as the function works, or faster.
_SHORT_WAIT_SECONDS, _LONG_WAIT_SECONDS = 0.25, 30.0
_GAINING = 0.9
"""The function is catching up while a round leaves under this share of the rows that it did."""


class _NewColumn:
    """One call of `add_column`. `base` is the version that its handle shows."""

    _draft: Draft

    def __init__(self, base: Snapshot, name: str, kind: Column, replaces: bool) -> None:
        checked_schema({name: kind})
        self._base, self._name, self._kind = base, name, kind
        self._old = base.manifest.columns.get(name) if replaces else None
        if self._old is None:
            check_free(base.manifest, name, kind, "; pass replace=True to replace it")

    def _fill(self) -> None:
        """Gives the draft the rows that it lacks."""
        raise NotImplementedError

    def _move_to(self, newer: Snapshot) -> None:
        raise NotImplementedError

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

    def _check_not_updated(self, older: Snapshot, newer: Snapshot, rows: Alignment) -> None:
        """Raises if replacing the column would undo another writer's update."""
        if self._old and len(_changed(older, newer, rows, [self._name])):
            raise self._conflict(f"another writer has updated {self._name!r}")

    def _conflict(self, cause: str) -> ConflictError:
        return ConflictError(
            f"column {self._name!r} was not added: since version {self._base.manifest.version}, "
            f"{cause}; call refresh() and add it again"
        )


class GivenColumn(_NewColumn):
    """A column of given values. Rows that have none get None."""

    def add(self, values: Any, progress: bool | None) -> Manifest:
        base = self._base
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
                return self._commit()
            finally:
                draft.writer.uploads.discard()

    def _fill(self) -> None:
        if self._draft.rows < self._draft.version.length:
            self._check_may_lack_values()

    def _move_to(self, newer: Snapshot) -> None:
        self._check_place(newer)
        rows = _aligned(older := self._draft.version, newer)
        self._check_not_updated(older, newer, rows)
        self._draft.move_to(newer, rows, np.arange(0), self._nones)

    def _nones(self, rows: Array) -> list[Samples]:
        self._check_may_lack_values()
        return [self._draft.writer.columns[self._name].fillers(len(rows))]

    def _check_may_lack_values(self) -> None:
        if self._old or not self._kind.nullable:
            raise self._conflict("rows were added, for which no value was given")


class ComputedColumn(_NewColumn):
    """A column from a function, which is also run on the rows that others add or change."""

    def add(self, function: ColumnFunction, progress: bool | None) -> Manifest:
        base, self._function, self._is_outrun = self._base, function, False
        code = function_stamp(getattr(function.fn, "func", function.fn))
        facts = ascii([column_to_json(self._kind), code, function.columns])
        self._saves = saves = Checkpoints(base, self._name, f"{checksum(facts.encode()):016x}")
        self._checked = base
        """The last version in which the column to replace was seen to be unchanged."""
        self._check_place(newest := base.newest())
        resumed = saves.resume(self._kind, function.batch_size or _PROBED_ROWS, self._probe)
        lease = resumed.lease if resumed else Lease(base.storage.uncached())
        self._draft, landed = resumed or Draft(lease, newest, self._name, self._kind), None
        try:
            with progress_bar(progress, self._name, newest.length, "row") as self._bar:
                landed = self._commit(self._catch_up())
        finally:
            self._draft.writer.uploads.discard()
            if landed or not saves.has_work:
                saves.remove()
                lease.release()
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
        self._move_to_newest()
        while True:
            started, done = time.monotonic(), self._draft.version.length - self._draft.rows
            self._fill()
            seconds = time.monotonic() - started
            self._move_to_newest()
            left = self._draft.version.length - self._draft.rows
            needs, is_gaining = left * seconds / max(done, 1), left < _GAINING * done
            if needs <= (_SHORT_WAIT_SECONDS if is_gaining else _LONG_WAIT_SECONDS):
                return left and 1 + 2 * needs
            if not is_gaining and seconds > _LONG_WAIT_SECONDS:
                if self._old or not self._kind.nullable:
                    raise self._conflict("rows have been appended faster than they are computed")
                self._is_outrun, self._computed = True, self._draft.rows
                return 0

    def _move_to_newest(self) -> None:
        while True:
            with suppress(log.ExpiredVersion):  # It was replaced and collected just now.
                return self._move_to(self._draft.version.newest())

    def _move_to(self, newer: Snapshot) -> None:
        draft, older = self._draft, self._draft.version
        self._check_place(newer)
        self._saves.keep(draft, newer)
        inputs = self._inputs(newer)
        if self._old and self._name not in inputs:
            self._check_not_updated(self._checked, newer, _aligned(self._checked, newer))
        if older is not newer:
            rows = _aligned(older, newer)
            changed = _changed(older, newer, rows, inputs) if draft.stored else np.arange(0)
            compute = partial(self._function.samples, draft.writer, View(newer, inputs))
            draft.move_to(newer, rows, changed, compute)
        self._checked = newer

    def _inputs(self, version: Snapshot) -> Sequence[str]:
        if (names := self._function.columns) is None:
            return [name for name in self._base.schema if name in version.schema]
        for name in self._base.schema.keys() & names:
            same_column(self._base, version.manifest, name)
        return names

    def _probe(self, draft: Draft, rows: Array) -> Iterator[Samples]:
        view = View(draft.version, self._inputs(draft.version))
        return self._function.samples(draft.writer, view, rows)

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

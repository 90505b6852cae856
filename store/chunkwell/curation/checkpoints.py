"""Saves a draft from time to time, and finds the one that an earlier run saved."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from chunkwell.curation.comparing import plans_differ
from chunkwell.curation.draft import Draft
from chunkwell.errors import ConflictError, CorruptionError, DatasetNotFoundError
from chunkwell.read.batch import read_plan
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.tables import Snapshot, reopen
from chunkwell.schema import Column, traits_of
from chunkwell.storage.base import best_effort
from chunkwell.versions import log
from chunkwell.versions.branch import Point, branch_of
from chunkwell.versions.drafts import DraftRecord, key_of, read_draft
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

_log = logging.getLogger("chunkwell")
# The pause between saves is a share of the run so far, within these seconds. It is longer if saving
# would otherwise take over its share of the time.
_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_RUN, _SHARE_FOR_SAVING = 0.2, 30.0, 0.02, 0.05
_RESUMED = "column %r goes on from row %d of its last run; pass resume=False to start afresh"
_PROBED_SHARE, _LEAST_PROBED, _MOST_PROBED = 0.05, 16, 2000
_TOLERANCE = 1e-4
"""How far floats may differ, relative to a value's length, and count as one function's results."""


class Checkpoints:
    """The record of one column's draft. `function` is a digest of what computes it.

    An earlier run's record stands until this run has work of its own to save.
    """

    def __init__(self, base: Snapshot, name: str, function: str) -> None:
        self._base, self._storage = base, base.storage.uncached()
        self._name, self._key, self._function = name, key_of(base.storage, name), function
        self._started = time.monotonic()
        self._due = self._started + _LEAST_SECONDS
        self._last_copy: list[Entry] = []
        self._record: DraftRecord | None = None
        self.lease = Lease(self._storage)
        if (record := read_draft(self._storage, self._key)) and record.chunks.rows:
            with suppress(ConflictError):  # gc has removed its files.
                (lease := Lease(self._storage, record.lease)).hold()
                self._record, self.lease = record, lease

    @property
    def has_work(self) -> bool:
        return bool(self._record and self._record.chunks.rows)

    def saved_draft(self, kind: Column, agrees: Callable[[Draft], bool]) -> Draft | None:
        """Returns an earlier run's draft, if it is the same function's and `agrees` with it."""
        if not (record := self._record) or not self.has_work:
            return None
        reason = "the function's code, its columns or the kind has changed"
        try:
            if record.function == self._function:
                version = reopen(self._base.storage, record.versions[0].version, record.commit)
                draft = Draft(self.lease, version, self._name, kind)
                draft.restart_from(version.trees.chunks(record.chunks))
                if agrees(draft):
                    _log.warning(_RESUMED, self._name, draft.rows)
                    return draft
                reason = "the function now gives other values"
        except (CorruptionError, DatasetNotFoundError) as error:
            reason = str(error)
        _log.warning("column %r starts afresh, not from its last run: %s", self._name, reason)
        return None

    def keep(self, *versions: Snapshot) -> bool:
        """Keeps these versions from gc, and no earlier ones. False if the last has expired."""
        points = [self._point(one) for one in versions]
        record = self._record or self._record_of(versions[-1], ChunkIndex())
        saved = record.versions[:1] if self.has_work else []
        self._write(record._replace(versions=list(dict.fromkeys(saved + points))))
        return not log.has_expired(self._storage, versions[-1].manifest.version)

    def save_if_due(self, draft: Draft) -> None:
        if time.monotonic() >= self._due:
            self.save(draft)

    def save(self, draft: Draft) -> None:
        began = time.monotonic()
        table, copy = draft.table()
        if table.rows:
            self._write(self._record_of(draft.version, table))
            draft.writer.uploads.remove([entry.key for entry in self._last_copy])
        self._last_copy, now = copy, time.monotonic()
        pause = min(max(_SHARE_OF_RUN * (now - self._started), _LEAST_SECONDS), _MOST_SECONDS)
        self._due = now + max(pause, (now - began) / _SHARE_FOR_SAVING)

    def remove(self) -> None:
        """Deletes the record unless another run has replaced it, and ends the lease."""
        with best_effort():
            found = self._record and read_draft(self._storage, self._key)
            if found and found.lease == self.lease.prefix:
                self._storage.delete([self._key, *(entry.key for entry in self._last_copy)])
        self.lease.release()

    def _point(self, version: Snapshot) -> Point:
        return branch_of(self._storage).point(version.manifest.version)

    def _record_of(self, version: Snapshot, table: ChunkIndex) -> DraftRecord:
        points, commit = [self._point(version)], version.manifest.commit_id
        return DraftRecord(self.lease.prefix, self._function, points, commit, table)

    def _write(self, record: DraftRecord) -> None:
        self._storage.replace(self._key, record.encode(), durable=bool(record.chunks.rows))
        self._record = record


def rows_to_probe(finished: int, batch_size: int) -> Array:
    """Draws the rows on which a function must repeat its results, in whole batches."""
    count = min(max(int(_PROBED_SHARE * finished), _LEAST_PROBED), _MOST_PROBED)
    count = min(count + -count % batch_size, finished)
    return np.sort(np.random.default_rng(0).choice(finished, count, replace=False))


def agree(draft: OpenColumn, stored: Array, again: OpenColumn) -> bool:
    """Floats need not be equal, since a model's last digits vary with its batch and its device."""
    plans = plan_stored(draft, stored), plan_stored(again, np.arange(len(stored)))
    places = np.flatnonzero(plans_differ(*plans))
    if "float" not in (traits_of(draft.stored.kind).dtype or "") or draft.tiles:
        return not len(places)
    for old, new in zip(*(read_plan({"": one.take(places)})[""] for one in plans), strict=True):
        if old is None or new is None or np.shape(old) != np.shape(new):
            return False
        old, new = np.asarray(old, float), np.asarray(new, float)
        if not np.linalg.norm(new - old) <= _TOLERANCE * np.linalg.norm(old):
            return False
    return True

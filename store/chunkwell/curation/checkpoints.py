"""Saves a draft from time to time, and finds the one that an earlier run saved."""

import logging
import time
from collections.abc import Callable, Iterable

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
from chunkwell.versions.branch import branch_of
from chunkwell.versions.drafts import DraftRecord, key_of, read_draft
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.samples import Samples

_log = logging.getLogger("chunkwell")
# The pause between saves is a share of the run so far, within these seconds. It is longer if saving
# would otherwise take over its share of the time.
_LEAST_SECONDS, _MOST_SECONDS, _SHARE_OF_RUN, _SHARE_FOR_SAVING = 0.2, 30.0, 0.02, 0.05
_TOLERANCE = 1e-4
"""How far floats may differ, relative to a value's length, and count as one function's results."""


class Checkpoints:
    """The record of one column's draft. `function` is a digest of what computes it."""

    def __init__(self, base: Snapshot, name: str, function: str) -> None:
        self._base, self._storage = base, base.storage.uncached()
        self._name, self._key, self._function = name, key_of(base.storage, name), function
        self._started = time.monotonic()
        self._due = self._started + _LEAST_SECONDS
        self._record: DraftRecord | None = None
        self._last_copy: list[Entry] = []

    @property
    def has_work(self) -> bool:
        return bool(self._record and self._record.chunks.rows)

    def resume(
        self, kind: Column, probes: int, compute: Callable[[Draft, Array], Iterable[Samples]]
    ) -> Draft | None:
        """Returns an earlier run's draft, if `compute` gives the same for `probes` of its rows."""
        record = read_draft(self._storage, self._key)
        if record is None or not record.chunks.rows:
            return None
        reason = "the function's code, its columns or the kind has changed"
        try:
            if record.function == self._function:
                version = reopen(self._base.storage, record.versions[0].version, record.commit)
                (lease := Lease(self._storage, record.lease)).hold()
                draft = Draft(lease, version, self._name, kind)
                draft.restart_from(version.trees.chunks(record.chunks))
                rows = np.unique(np.linspace(0, draft.rows - 1, min(probes, draft.rows), dtype=int))
                again = draft.column_of(compute(draft, rows))
                if _agree(draft.opened(), version.route(rows)[0].rows, again):
                    _log.info("column %r goes on from row %d", self._name, draft.rows)
                    self._record = record
                    return draft
                reason = "the function now gives other values"
        except (ConflictError, CorruptionError, DatasetNotFoundError) as error:
            reason = str(error)
        _log.warning("column %r starts afresh, not from its last run: %s", self._name, reason)
        return None

    def keep(self, draft: Draft, version: Snapshot) -> None:
        """Keeps a version from gc, beside the draft's own. Raises `ExpiredVersion` if too late."""
        record = self._record if self.has_work else None
        record = record or self._record_of(draft, ChunkIndex())
        point = branch_of(self._storage).point
        used = [point(one.manifest.version) for one in (draft.version, version)]
        self._write(record._replace(versions=list(dict.fromkeys([record.versions[0], *used]))))
        log.check_still_there(self._storage, version.manifest)

    def save_if_due(self, draft: Draft) -> None:
        if time.monotonic() >= self._due:
            self.save(draft)

    def save(self, draft: Draft) -> None:
        began = time.monotonic()
        table, copy = draft.table()
        self._write(self._record_of(draft, table))
        draft.writer.uploads.remove([entry.key for entry in self._last_copy])
        self._last_copy, now = copy, time.monotonic()
        pause = min(max(_SHARE_OF_RUN * (now - self._started), _LEAST_SECONDS), _MOST_SECONDS)
        self._due = now + max(pause, (now - began) / _SHARE_FOR_SAVING)

    def remove(self) -> None:
        with best_effort():
            found = self._record and read_draft(self._storage, self._key)
            if found and self._record and found.lease == self._record.lease:
                self._storage.delete([self._key, *(entry.key for entry in self._last_copy)])

    def _record_of(self, draft: Draft, table: ChunkIndex) -> DraftRecord:
        manifest = draft.version.manifest
        point = branch_of(self._storage).point(manifest.version)
        return DraftRecord(draft.lease.prefix, self._function, [point], manifest.commit_id, table)

    def _write(self, record: DraftRecord) -> None:
        self._storage.replace(self._key, record.encode(), durable=bool(record.chunks.rows))
        self._record = record


def _agree(draft: OpenColumn, stored: Array, again: OpenColumn) -> bool:
    """Floats need not be equal, since a model's last digits vary with its batch and its device."""
    if not len(stored):
        return True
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

"""Updates and deletes, applied to whichever version is the newest when they commit."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.batch import read_plan
from chunkwell.read.chunks import ChunkPlace, Column
from chunkwell.read.plan import ColumnPlan, plan_stored
from chunkwell.read.scan import whole_chunks
from chunkwell.versions.deleted import load_deletions, with_deleted
from chunkwell.versions.manifest import Manifest, StoredColumn
from chunkwell.versions.tree import Trees
from chunkwell.write.column import ColumnWriter, Sample
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import Entry


class Collision(Exception):
    """Says what another writer did first."""


def stored_samples(places: Iterable[ChunkPlace]) -> Iterator[tuple[ChunkPlace, list[Sample]]]:
    """Each chunk's samples, still encoded."""
    for place, plan in whole_chunks(places):
        if isinstance(plan, CorruptionError):
            raise plan
        yield place, _samples_of(plan)


def _samples_of(plan: ColumnPlan) -> list[Sample]:
    return [sample or (b"", None) for sample in read_plan({"": plan}, {"": "sample"})[""]]


class Edits:
    """By column id and stored row."""

    def __init__(self, seen: Manifest) -> None:
        self._seen = seen
        """The last version that holds no other writer's change since this one opened."""
        self._own: dict[str, set[int]] = {}
        """What this writer has updated in later versions."""
        self.updates: dict[str, dict[int, Sample]] = {}
        self.deletes: list[Array] = []
        self.count = 0
        self._rewritten: dict[Entry, list[Entry]] = {}  # Kept for when a commit loses a race.

    def after(self, landed: Manifest) -> "Edits":
        """The empty edits with which the writer goes on."""
        if landed.parent == self._seen.commit_id:
            return Edits(landed)
        following = Edits(self._seen)
        following._own = self._own
        for column, updates in self.updates.items():
            following._own.setdefault(column, set()).update(updates)
        return following

    def apply(self, base: Manifest, head: Manifest, trees: Trees, uploads: Uploads) -> Manifest:
        deletes = np.concatenate([np.zeros(0, np.int64), *self.deletes])
        self._check(base, head, trees, deletes)
        tables = {}
        for name, column in head.columns.items():
            if updates := self.updates.get(column.id):
                rows, reader = sorted(updates), Column(trees, name, column)
                places = list(reader.places(np.array(rows)))
                unwritten = (place for place in places if place.entry not in self._rewritten)
                for (_, start, entry, _), samples in stored_samples(unwritten):
                    for row in rows[
                        bisect_left(rows, start) : bisect_left(rows, start + entry.rows)
                    ]:
                        samples[row - start] = updates[row]
                    writer = ColumnWriter(column.kind, head.chunk_size, uploads)
                    for sample in samples:
                        writer.add(sample)
                    writer.flush()
                    self._rewritten[entry] = writer.entries
                changes = {place.start: self._rewritten[place.entry] for place in places}
                tables[column.id] = trees.replace(column.table, changes)
        uploads.finish()
        head = head.with_tables(tables)
        return with_deleted(trees, head, deletes) if len(deletes) else head

    def _check(self, base: Manifest, head: Manifest, trees: Trees, deletes: Array) -> None:
        seen, latest = ({c.id: c for c in m.columns.values()} for m in (self._seen, base))
        now = {column.id: (name, column) for name, column in head.columns.items()}
        if self.updates.keys() - now.keys():
            raise Collision("a column that this writer updates was dropped")
        gone = load_deletions(trees, head) if self.updates else None
        for column_id, (name, column) in now.items():
            rows = np.array(list(self.updates.get(column_id, ())), np.int64)
            if gone is not None and (hit := rows[gone.holds(rows)]).size:
                raise Collision(f"row {_number(trees, base, hit[0])}, updated here, was deleted")
            rows, own = np.append(rows, deletes), self._own.get(column_id, ())
            is_own = np.array([row in own for row in rows.tolist()], bool)
            for before, some in (seen, rows[~is_own]), (latest, rows[is_own]):
                if column_id in before and head.commit_id != self._seen.commit_id:
                    for row in _changed(trees, name, before[column_id], column, some):
                        number = _number(trees, base, row)
                        raise Collision(f"another writer updated column {name!r}, row {number}")


def _number(trees: Trees, manifest: Manifest, stored: int) -> int:
    return load_deletions(trees, manifest).row_number(int(stored))


def _changed(
    trees: Trees, name: str, before: StoredColumn, now: StoredColumn, rows: Array
) -> Iterator[int]:
    """Those of the rows whose samples differ. Only rewritten chunks are read."""
    old, new = Column(trees, name, before), Column(trees, name, now)
    for _, start, entry, first in new.places(rows):
        try:
            if trees.find(before.table, first)[1] != entry:
                some = rows[(rows >= start) & (rows < start + entry.rows)]
                sides = (_samples_of(plan_stored(column, some)) for column in (old, new))
                yield from (row for row, a, b in zip(some.tolist(), *sides, strict=True) if a != b)
        except CorruptionError as error:
            raise Collision(f"the rows cannot be compared ({error})") from error

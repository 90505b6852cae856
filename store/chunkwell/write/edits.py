"""Updates and deletes, applied to whichever version is the newest when they commit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.batch import read_plan
from chunkwell.read.chunks import ChunkPlace, Column
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_stored
from chunkwell.read.scan import whole_chunks
from chunkwell.read.values import fetch_values
from chunkwell.versions.deleted import load_deletions, with_deleted
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell.write.column import ColumnWriter, Sample
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.chunk_index import Entry


class Merged(NamedTuple):
    """What `Writer.merge()` did with the rows of a frame.

    Attributes:
        updated: how many matched a row of the dataset, whether or not its values changed.
        inserted: how many matched no row and were appended, with `insert=True`.
        unmatched: how many matched no row and were left out.
    """

    updated: int
    inserted: int
    unmatched: int


class Collision(Exception):
    """Another writer's commit conflicts with this one. The message says what it changed."""


def stored_samples(places: Iterable[ChunkPlace]) -> Iterator[tuple[ChunkPlace, list[Sample]]]:
    """Yields each chunk's place with its samples, still encoded."""
    return ((place, _samples_of(plan)) for place, plan in _whole_chunks(places))


def _whole_chunks(places: Iterable[ChunkPlace]) -> Iterator[tuple[ChunkPlace, ColumnPlan]]:
    for place, plan in whole_chunks(places):
        if isinstance(plan, CorruptionError):
            raise plan
        yield place, plan


def _rewrite(chunk: ColumnPlan, places: Array, new: list[Sample], writer: ColumnWriter) -> None:
    """Writes a chunk with the samples at `places` replaced, or nothing if none would change."""
    array = writer.codec.encode_many(fetch_values(chunk)) if chunk.columns[0].is_plain else None
    if array is not None:
        old = array.reshape(len(array), -1).view(np.uint8)
        data = np.frombuffer(b"".join([data for data, _ in new]), np.uint8).reshape(len(new), -1)
        if not np.array_equal(old[places], data):
            old[places] = data
            writer.add_rows(array)
        return
    samples = _samples_of(chunk)
    if [samples[at] for at in places.tolist()] != new:
        for at, sample in zip(places.tolist(), new, strict=True):
            samples[at] = sample
        for sample in samples:
            writer.add(sample)


def _samples_of(plan: ColumnPlan) -> list[Sample]:
    return [sample or (b"", None) for sample in read_plan({"": plan}, {"": "sample"})[""]]


class Edits:
    """A writer's uncommitted updates and deletes, keyed by column id and stored row."""

    def __init__(self, seen: Manifest) -> None:
        self._seen = seen
        """The last version that holds no other writer's change since this one opened."""
        self._own: dict[str, dict[int, int]] = {}
        """A digest of each sample that this writer has committed since `_seen`."""
        self.updates: dict[str, dict[int, Sample]] = {}
        self.deletes: list[Array] = []
        self.checks: list[Callable[[Manifest], None]] = []
        """Functions that raise `Collision` if these edits cannot be applied to a given version."""
        self.count = 0
        # The replacements for each rewritten chunk, which are reused if the commit is retried.
        self._rewritten: dict[Entry, list[Entry]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.updates or any(map(len, self.deletes)))

    def deleted_rows(self) -> Array:
        return np.concatenate([np.zeros(0, np.int64), *self.deletes])

    def after(self, landed: Manifest) -> "Edits":
        """Returns the empty `Edits` with which the writer continues after committing `landed`."""
        if landed.parent == self._seen.commit_id:
            return Edits(landed)
        following = Edits(self._seen)
        following._own = self._own
        for column, updates in self.updates.items():
            own = following._own.setdefault(column, {})
            own.update((row, _digest(sample)) for row, sample in updates.items())
        return following

    def apply(self, base: Manifest, head: Manifest, trees: Trees, uploads: Uploads) -> Manifest:
        """Rewrites the updated chunks, and returns `head` with the edits applied.

        Raises `Collision` if they conflict with another writer's. `base` is the version that this
        writer opened or last committed.
        """
        deletes = self.deleted_rows()
        updated = {
            column.id: (Column(trees, name, column), np.sort(list(self.updates[column.id])))
            for name, column in head.columns.items()
            if column.id in self.updates
        }
        if self.updates.keys() - updated.keys():
            raise Collision("a column that this writer updates was dropped")
        trees.load_pages([(column.stored.table, rows) for column, rows in updated.values()])
        if head.commit_id != self._seen.commit_id:
            self._check_values(base, head, trees, deletes)
        self._check_not_deleted(base, head, trees)

        places = {key: list(column.places(rows)) for key, (column, rows) in updated.items()}
        unwritten = [p for some in places.values() for p in some if p.entry not in self._rewritten]
        for place, plan in _whole_chunks(unwritten):
            stored = place.column.stored
            rows = _within(place, updated[stored.id][1])
            new = list(map(self.updates[stored.id].__getitem__, rows.tolist()))
            writer = column_writer(stored.kind, head.chunk_size, uploads)
            _rewrite(plan, rows - place.start, new, writer)
            writer.flush()
            self._rewritten[place.entry] = writer.entries or [place.entry]
        uploads.finish()
        tables = {
            key: trees.replace(
                column.stored.table, {p.start: self._rewritten[p.entry] for p in places[key]}
            )
            for key, (column, _) in updated.items()
        }
        head = head.with_tables(tables)
        return with_deleted(trees, head, deletes) if len(deletes) else head

    def _check_not_deleted(self, base: Manifest, head: Manifest, trees: Trees) -> None:
        rows = np.array([row for updates in self.updates.values() for row in updates], np.int64)
        if len(rows) and (hit := rows[load_deletions(trees, head).holds(rows)]).size:
            raise Collision(f"row {_row_number(trees, base, hit[0])}, updated here, was deleted")

    def _check_values(self, base: Manifest, head: Manifest, trees: Trees, deletes: Array) -> None:
        """Raises `Collision` if another writer has changed a value that is updated or deleted."""
        seen = {column.id: column for column in self._seen.columns.values()}
        in_base = {column.id: column for column in base.columns.values()}
        for name, column in head.columns.items():
            if column.id not in seen:
                continue
            rows = np.union1d(np.array(list(self.updates.get(column.id, ())), np.int64), deletes)
            own, now = self._own.get(column.id, {}), Column(trees, name, column)
            is_own = np.array([row in own for row in rows.tolist()], bool)
            # `Writer.merge` can match rows appended after `_seen`. Compare those with `base`.
            is_later = rows >= self._seen.stored_rows
            before = [Column(trees, name, one.get(column.id, column)) for one in (seen, in_base)]
            try:
                for row in chain(
                    _changed(before[0], now, rows[~is_own & ~is_later]),
                    _changed(before[1], now, rows[~is_own & is_later]),
                    _overwritten(now, own, rows[is_own]),
                ):
                    number = _row_number(trees, base, row)
                    raise Collision(f"another writer updated column {name!r}, row {number}")
            except CorruptionError as error:
                raise Collision(f"the rows cannot be compared ({error})") from error


def _digest(sample: Sample) -> int:
    data, shape = sample
    return checksum(data, checksum(repr(shape and list(map(int, shape))).encode()))


def _row_number(trees: Trees, manifest: Manifest, stored: int) -> int:
    return load_deletions(trees, manifest).row_number(int(stored))


def _within(place: ChunkPlace, sorted_rows: Array) -> Array:
    first, end = sorted_rows.searchsorted([place.start, place.start + place.entry.rows])
    return sorted_rows[first:end]


def _changed(before: Column, now: Column, rows: Array) -> Iterator[int]:
    """Yields those of `rows` whose samples differ. Only rewritten chunks are read."""
    for place in now.places(rows):
        if before.place_of(place.row).entry != place.entry:
            some = _within(place, rows)
            sides = (_samples_of(plan_stored(column, some)) for column in (before, now))
            yield from (row for row, a, b in zip(some.tolist(), *sides, strict=True) if a != b)


def _overwritten(now: Column, digests: Mapping[int, int], rows: Array) -> Iterator[int]:
    """Yields those of `rows` whose samples no longer have these digests."""
    for place in now.places(rows):
        some = _within(place, rows)
        found = zip(some.tolist(), _samples_of(plan_stored(now, some)), strict=True)
        yield from (row for row, sample in found if _digest(sample) != digests[row])

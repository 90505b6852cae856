"""Updates and deletes, applied to whichever version is the newest when they commit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.chunks import ChunkPlace, OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import fetch_run
from chunkwell.read.scan import FETCH_BYTES, intact_chunks, runs_within
from chunkwell.versions.deleted import load_deletions, with_deleted
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell.write.column import grouped
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.samples import Sample, Samples

_NO_ROWS = np.zeros(0, np.int64)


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


class Updates:
    """New samples for some stored rows of one column. A later one replaces an earlier."""

    def __init__(self) -> None:
        self._rows: list[Array] = []
        self._runs: list[Samples] = []
        self._single: dict[int, Sample] = {}
        self._index: tuple[Array, Array, Array] | None = None
        """The distinct rows in order, each one's place among all the samples, and their sizes."""

    def set(self, row: int, sample: Sample) -> None:
        self._single[row], self._index = sample, None

    def add(self, rows: Array, runs: list[Samples]) -> None:
        """Adds a sample for each of `rows`. They must not share a caller's memory."""
        self._end_single_samples()
        self._rows.append(rows)
        self._runs += runs
        self._index = None

    def _end_single_samples(self) -> None:
        self._rows += [np.array(rows := sorted(self._single), np.int64)]
        self._runs += grouped(map(self._single.pop, rows)) if rows else ()

    def _indexed(self) -> tuple[Array, Array, Array]:
        if self._index is None:
            self._end_single_samples()
            rows = np.concatenate(self._rows)
            order = rows.argsort()
            firsts = np.flatnonzero(np.diff(rows[order], prepend=-1))
            sizes = np.concatenate([run.sizes for run in self._runs])
            self._index = rows[order[firsts]], np.maximum.reduceat(order, firsts), sizes
        return self._index

    @property
    def rows(self) -> Array:
        return self._indexed()[0]

    def digests(self) -> Array:
        """Returns the digest of the sample of each of `rows`."""
        places = self._indexed()[1]
        return np.concatenate([run.digests() for run in self._runs]).take(places)

    def beside(self, old: Samples, start: int) -> Iterator[tuple[Samples, Array, Samples]]:
        """Cuts the samples from row `start` into parts, and yields each with what `within` gives.

        A part's new samples take a bounded number of bytes, however small the old ones are.
        """
        rows, places, sizes = self._indexed()
        some = slice(*rows.searchsorted([start, start + len(old)]))
        firsts = [first for first, _ in runs_within(sizes[places[some]], FETCH_BYTES, len(old))]
        for low, high in pairwise([0, *(rows[some][firsts[1:]] - start).tolist(), len(old)]):
            yield old.cut(low, high), *self.within(start + low, start + high)

    def within(self, start: int, stop: int) -> tuple[Array, Samples]:
        """Returns those of a range of rows, which are counted from its start, and their samples."""
        rows, places, _ = self._indexed()
        some = slice(*rows.searchsorted([start, stop]))
        places, order = np.unique(places[some], return_inverse=True)
        firsts = np.cumsum([0, *map(len, self._runs)])
        cuts = places.searchsorted(firsts)
        parts = [
            self._runs[at].take(places[cuts[at] : cuts[at + 1]] - firsts[at])
            for at in np.flatnonzero(np.diff(cuts))
        ]
        return rows[some] - start, Samples.join(parts).take(order)


class Edits:
    """A writer's uncommitted updates and deletes, keyed by column id and stored row."""

    def __init__(self, seen: Manifest) -> None:
        self._seen = seen
        """The last version that holds no other writer's change since this one opened."""
        self._own: dict[str, dict[int, int]] = {}
        """A digest of each sample that this writer has committed since `_seen`."""
        self.updates: dict[str, Updates] = defaultdict(Updates)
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
        return np.concatenate([_NO_ROWS, *self.deletes])

    def _updated_rows(self, column: str) -> Array:
        return self.updates[column].rows if column in self.updates else _NO_ROWS

    def after(self, landed: Manifest) -> "Edits":
        """Returns the empty `Edits` with which the writer continues after committing `landed`."""
        if landed.parent == self._seen.commit_id:
            return Edits(landed)
        following = Edits(self._seen)
        following._own = self._own
        for column, updates in self.updates.items():
            own = following._own.setdefault(column, {})
            own.update(zip(updates.rows.tolist(), updates.digests().tolist(), strict=True))
        return following

    def apply(self, base: Manifest, head: Manifest, trees: Trees, uploads: Uploads) -> Manifest:
        """Rewrites the updated chunks, and returns `head` with the edits applied.

        Raises `Collision` if they conflict with another writer's. `base` is the version that this
        writer opened or last committed.
        """
        deletes = self.deleted_rows()
        updated = {
            column.id: (OpenColumn(trees, name, column), self._updated_rows(column.id))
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
        for (column, start, entry, _), plan in intact_chunks(unwritten):
            writer = column_writer(column.stored.kind, head.chunk_size, uploads)
            is_changed = False
            for old, rows, new in self.updates[column.stored.id].beside(fetch_run(plan), start):
                is_changed = is_changed or bool(old.take(rows).differ(new).any())
                writer.add_run(old.replaced(rows, new))
            if is_changed or writer.entries:
                writer.flush()
            self._rewritten[entry] = writer.entries or [entry]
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
        rows = np.concatenate([_NO_ROWS, *map(self._updated_rows, self.updates)])
        if head.deleted.rows and (hit := rows[load_deletions(trees, head).holds(rows)]).size:
            raise Collision(f"row {_row_number(trees, base, hit[0])}, updated here, was deleted")

    def _check_values(self, base: Manifest, head: Manifest, trees: Trees, deletes: Array) -> None:
        """Raises `Collision` if another writer has changed a value that is updated or deleted."""
        seen = {column.id: column for column in self._seen.columns.values()}
        in_base = {column.id: column for column in base.columns.values()}
        for name, column in head.columns.items():
            if column.id not in seen:
                continue
            rows = np.union1d(self._updated_rows(column.id), deletes)
            own, now = self._own.get(column.id, {}), OpenColumn(trees, name, column)
            is_own = np.isin(rows, list(own))
            # `Writer.merge` can match rows appended after `_seen`. Compare those with `base`.
            is_later = rows >= self._seen.stored_rows
            before = [
                OpenColumn(trees, name, one.get(column.id, column)) for one in (seen, in_base)
            ]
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


def _row_number(trees: Trees, manifest: Manifest, stored: int) -> int:
    return load_deletions(trees, manifest).row_number(int(stored))


def _within(place: ChunkPlace, sorted_rows: Array) -> Array:
    first, end = sorted_rows.searchsorted([place.start, place.start + place.entry.rows])
    return sorted_rows[first:end]


def _changed(before: OpenColumn, now: OpenColumn, rows: Array) -> Iterator[int]:
    """Yields those of `rows` whose samples differ. Only rewritten chunks are read."""
    for place in now.places(rows):
        if before.place_of(place.row).entry != place.entry:
            some = _within(place, rows)
            old, new = (fetch_run(plan_stored(column, some)) for column in (before, now))
            yield from some[old.differ(new)].tolist()


def _overwritten(now: OpenColumn, digests: Mapping[int, int], rows: Array) -> Iterator[int]:
    """Yields those of `rows` whose samples no longer have these digests."""
    for place in now.places(rows):
        some = _within(place, rows)
        expected = np.array([digests[row] for row in some.tolist()], np.uint64)
        yield from some[fetch_run(plan_stored(now, some)).digests() != expected].tolist()

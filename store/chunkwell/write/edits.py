"""Updates and deletes, applied to whichever version is the newest when they commit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from chunkwell.errors import ConflictError, CorruptionError
from chunkwell.read.chunks import ChunkPlace, OpenColumn
from chunkwell.read.ids import stored_in
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import fetch_run
from chunkwell.read.scan import FETCH_BYTES, intact_chunks, runs_within
from chunkwell.read.tables import Snapshot
from chunkwell.versions import log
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


@contextmanager
def before_commit() -> Iterator[None]:
    """Turns a `Collision` into the error for a call that has changed nothing."""
    try:
        yield
    except Collision as collision:
        raise ConflictError(f"since this write began, {collision}") from None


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

    def renumber(self, moved: Callable[[Array], Array]) -> None:
        """Moves the samples to other rows. Those that get -1 are dropped."""
        self._end_single_samples()
        rows, self._index = np.concatenate(self._rows), None
        rows[rows >= 0] = moved(rows[rows >= 0])
        self._rows = [rows]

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
    """A writer's uncommitted updates and deletes, keyed by column id and stored row.

    `base` is the version that the writer opened or last committed.
    """

    def __init__(self, base: Manifest, seen: Manifest | None = None) -> None:
        self._seen = seen or base
        """The last version that holds no other writer's change since this one opened."""
        self.version = base
        """The version whose stored rows the edits use."""
        self._sources = [base]
        """The versions in which rows were looked up, oldest first."""
        self._numbered_in = ""
        """The layout of the row numbers that edits were given by, if any were."""
        self.needs_its_rows = False
        """Whether an updated row that another writer deletes is a conflict. By id it is not."""
        self.gone: list[Array] = []
        """The ids of the rows whose updates were dropped for that reason."""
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
        self.deletes = [np.concatenate([_NO_ROWS, *self.deletes])]
        return self.deletes[0]

    def _updated_rows(self, column: str) -> Array:
        return self.updates[column].rows if column in self.updates else _NO_ROWS

    def after(self, landed: Manifest) -> "Edits":
        """Returns the empty `Edits` with which the writer continues after committing `landed`."""
        if landed.parent == self._seen.commit_id:
            return Edits(landed)
        following = Edits(landed, self._seen)
        following._own = self._own
        for column, updates in self.updates.items():
            own = following._own.setdefault(column, {})
            own.update(zip(updates.rows.tolist(), updates.digests().tolist(), strict=True))
        return following

    def by_number(self, layout: str, updates: bool) -> None:
        """Notes that some edits were given by the row numbers of a version with this layout."""
        self._numbered_in, self.needs_its_rows = layout, self.needs_its_rows or updates

    def look_in(self, newer: Snapshot) -> None:
        """Does as `move_to`, for a version in which rows are about to be looked up."""
        self.move_to(newer.trees, newer.manifest)
        if newer.manifest.commit_id != self._sources[-1].commit_id:
            self._sources.append(newer.manifest)

    def move_to(self, trees: Trees, newer: Manifest) -> None:
        """Makes the edits use a later version's stored rows. Raises `Collision` if they cannot."""
        if self._numbered_in not in ("", newer.layout):
            raise Collision("compact() or restore() has renumbered the rows")
        if newer.layout != self.version.layout:
            moved = partial(stored_in, Snapshot(trees, newer), Snapshot(trees, self.version))
            try:
                deletes = moved(self.deleted_rows())
                self._renumber_updates(trees, moved)
            except CorruptionError as error:
                raise Collision(
                    f"the rows were renumbered, and cannot be followed ({error})"
                ) from error
            self.deletes, before, self._own = [deletes[deletes >= 0]], self._own, {}
            with suppress(CorruptionError):  # The version has expired, and so has `_seen`.
                for column, own in before.items():
                    rows = moved(np.fromiter(own, int)).tolist()
                    self._own[column] = dict(zip(rows, own.values(), strict=True))
        self.version = newer

    def _renumber_updates(self, trees: Trees, moved: Callable[[Array], Array]) -> None:
        rows = np.concatenate([_NO_ROWS, *map(self._updated_rows, self.updates)])
        if len(gone := np.unique(rows[(new := moved(rows)) < 0])):
            if self.needs_its_rows:
                raise Collision(f"{self._name_of(trees, gone[0])}, updated here, was deleted")
            self.gone.append(Snapshot(trees, self.version).ids.of_stored(gone))
        for updates in self.updates.values() if (new != rows).any() else ():
            updates.renumber(moved)

    def apply(self, trees: Trees, uploads: Uploads) -> Manifest:
        """Rewrites the updated chunks, and returns `version` with the edits applied.

        Raises `Collision` if they conflict with another writer's.
        """
        head = self.version
        if head.deleted.rows:
            is_deleted = load_deletions(trees, head).holds
            self._renumber_updates(trees, lambda rows: np.where(is_deleted(rows), -1, rows))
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
            self._check_values(trees, deletes)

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

    def _check_values(self, trees: Trees, deletes: Array) -> None:
        """Raises `Collision` if another writer has changed a value that is updated or deleted."""
        head, known = Snapshot(trees, self.version), {c.id for c in self._seen.columns.values()}
        earlier = [Snapshot(trees, one) for one in (self._seen, *self._sources)]
        for name, column in head.manifest.columns.items():
            if column.id not in known:
                continue
            rows = np.union1d(self._updated_rows(column.id), deletes)
            own, now = self._own.get(column.id, {}), OpenColumn(trees, name, column)
            is_own = np.zeros(len(rows), bool)
            if own:
                is_own[:] = [row in own for row in rows.tolist()]
            try:
                changed = [*_overwritten(now, own, rows[is_own])]
                changed += _changed_since(earlier, head, now, rows[~is_own])
            except CorruptionError as error:
                raise Collision(f"the rows cannot be compared ({error})") from error
            if changed:
                row = self._name_of(trees, min(changed))
                raise Collision(f"another writer updated column {name!r}, {row}")

    def _name_of(self, trees: Trees, stored: int) -> str:
        """Names a row by its number in the writer's own version, or else by its id."""
        base = self._sources[0]
        if base.layout == self.version.layout and stored < base.stored_rows:
            return f"row {load_deletions(trees, base).row_number(int(stored))}"
        ids = Snapshot(trees, self.version).ids
        return f"the row with id {ids.of_stored(np.array([stored]))[0]}"


def _within(place: ChunkPlace, sorted_rows: Array) -> Array:
    first, end = sorted_rows.searchsorted([place.start, place.start + place.entry.rows])
    return sorted_rows[first:end]


def _changed_since(
    earlier: list[Snapshot], head: Snapshot, now: OpenColumn, rows: Array
) -> Iterator[int]:
    """Yields those of `rows` whose samples differ from those in the first version that has them.

    A version that has expired is passed over, unless it is the last.
    """
    for version in earlier:
        same = (one for one in version.manifest.columns.values() if one.id == now.stored.id)
        try:
            then = stored_in(version, head, rows)
            if stored := next(same, None):
                before = OpenColumn(now.trees, now.name, stored)
                yield from _changed(before, now, then[then >= 0], rows[then >= 0])
            rows = rows[then < 0]
        except CorruptionError:
            if version is earlier[-1] or not log.has_expired(now.storage, version.manifest.version):
                raise


def _changed(before: OpenColumn, now: OpenColumn, then: Array, rows: Array) -> Iterator[int]:
    """Yields those of `rows` that differ from the rows `then`. Only rewritten chunks are read."""
    for place in now.places(rows):
        some = _within(place, rows)
        old_rows = then[rows.searchsorted(some)]
        if before.place_of(old_rows.item(0)).entry != place.entry:
            old, new = fetch_run(plan_stored(before, old_rows)), fetch_run(plan_stored(now, some))
            yield from some[old.differ(new)].tolist()


def _overwritten(now: OpenColumn, digests: Mapping[int, int], rows: Array) -> Iterator[int]:
    """Yields those of `rows` whose samples no longer have these digests."""
    for place in now.places(rows):
        some = _within(place, rows)
        expected = np.array([digests[row] for row in some.tolist()], np.uint64)
        yield from some[fetch_run(plan_stored(now, some)).digests() != expected].tolist()

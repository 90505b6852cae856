"""Matches the rows of a frame to a dataset's by a key, for `Writer.merge`."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import IndexTypeError, SchemaError, UsageError
from chunkwell.interchange.frames import (
    as_sequence,
    column_values,
    frame_columns,
    take,
    warn_of_json_strings,
)
from chunkwell.interchange.numbering import numbers_fit
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.column_view import ColumnView
from chunkwell.read.ids import check_are_ids, id_array
from chunkwell.read.indices import row_array
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import fetch_run
from chunkwell.read.tables import ROW_ID, Snapshot
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER
from chunkwell.schema import known_columns, traits_of
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell.write.edits import Collision, Edits, Merged, before_commit
from chunkwell.write.keys import Keys, key_digests
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.format.samples import Samples

_USE_IDS = f"merge on={ROW_ID!r}, which view.to_pandas([{ROW_ID!r}, ...]) and view.ids give"


class _Frame:
    """A frame's columns, checked against the writer's schema. `on` names the key columns."""

    def __init__(self, frame: Any, on: Any, opened: Snapshot, rows: RowWriter) -> None:
        self._opened, self._rows, schema = opened, rows, opened.schema
        if not isinstance(on, Iterable):
            raise UsageError(f"on= names the key's column, or several; found {on!r:.80}")
        on = [on] if isinstance(on, str) else list(on)
        if on == [ROW_NUMBER] and ROW_NUMBER not in schema:
            raise UsageError(
                f"a view's {ROW_NUMBER} is not its dataset's, so is no key; {_USE_IDS}"
            )
        self.by_row = on[0] if on in ([ROW_INDEX], [ROW_ID]) and on[0] not in schema else ""
        """The key's name if it is the rows' numbers or ids, and else empty."""
        self._given, self.on = frame, on if self.by_row else list(known_columns(on, schema))
        given = frame_columns(frame, schema, self.on)
        if not self.on or not given.keys() >= set(self.on):
            raise SchemaError(f"the frame lacks the key {on!r}; it has {[*given]!r:.400}")
        self._numbers: Any = ()
        if self.by_row:
            self._numbers = as_sequence(column_values(given[self.by_row], self.by_row))
        # These name rows, and are not values to store.
        for name in {ROW_ID, ROW_INDEX, ROW_NUMBER} - schema.keys():
            given.pop(name, None)
        if unknown := [name for name in given if name not in schema]:
            raise SchemaError(
                f"the frame's column {unknown[0]!r} is not one of {[*schema]!r:.400}; leave it "
                "out, or add it with add_column()"
            )
        self.columns = {n: as_sequence(column_values(v, n)) for n, v in given.items()}
        for name, values in self.columns.items():
            warn_of_json_strings(values, name, schema[name])
        lengths = {name: len(values) for name, values in self.columns.items()}
        lengths |= {self.by_row: len(self._numbers)} if self.by_row else {}
        if len(set(lengths.values())) > 1:
            raise SchemaError(f"the frame's columns have different lengths: {lengths}")
        self.length = lengths[self.on[0]]

    def samples(self, name: str, places: Array) -> list[Samples]:
        """Encodes one column's values in the frame's rows `places`."""
        try:
            runs = self._rows.encode_all(name, take(self.columns[name], places), places)
            return [run.owned() for run in runs]
        except SchemaError as error:
            error.args = (f"{error} (the row's number is that in the frame)",)
            raise

    def key_text(self, place: int) -> str:
        found = (next(iter(take(self.columns[name], np.array([place])))) for name in self.on)
        values = (getattr(v, "as_py", getattr(v, "tolist", lambda v=v: v))() for v in found)
        return ", ".join(f"{n} = {v!r:.80}" for n, v in zip(self.on, values, strict=True))

    def numbered_rows(self) -> Array:
        """Returns the stored row for each row number in the frame."""
        numbers = _as_numbers(self._numbers)
        if numbers.dtype.kind == "f" and (numbers % 1 == 0).all():
            numbers = numbers.astype(np.int64)
        if len(numbers) and (numbers.dtype.kind not in "iu" or numbers.min() < 0):
            raise SchemaError(f"{ROW_INDEX} must hold row numbers, none missing or negative")
        self._check_distinct(numbers)
        if len(numbers) and not numbers_fit(self._given, self._opened, int(numbers.max()) + 1):
            raise UsageError(
                f"the frame's {ROW_INDEX} may number the rows of another version than this "
                f"writer's, since rows have been deleted, restored or branched; {_USE_IDS}"
            )
        return self._opened.route(row_array(numbers, self._opened.length))[0].rows

    def ids(self) -> Array:
        given = self._numbers[:] if isinstance(self._numbers, ColumnView) else self._numbers
        try:
            self._check_distinct(ids := id_array(given))
        except IndexTypeError as error:
            raise SchemaError(f"the frame's {ROW_ID} is no key: {error}") from None
        return ids

    def _check_distinct(self, numbers: Array) -> None:
        ordered = np.sort(numbers)
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise SchemaError(f"the frame has {self.by_row} = {repeated[0]} twice")

    def keys(self) -> Keys:
        """Raises if a key is missing or repeated."""
        columns = []
        for name in self.on:
            traits = traits_of(kind := self._opened.schema[name])
            if traits.codec.gives_arrays and not (traits.dtype and not traits.tile_kind):
                raise UsageError(f"a key is numbers, text or labels, but {name!r} is {kind!r}")
            columns.append(samples := Samples.join(self.samples(name, np.arange(self.length))))
            if samples.present is not None:
                gap = samples.present.argmin()
                raise SchemaError(f"row {gap} of the frame has no key in {name!r}")
            _check_not_rounded(name, self.columns[name], traits.dtype)
        keys = Keys(columns, [self._opened.schema[name] for name in self.on])
        if repeat := keys.first_repeat():
            raise SchemaError(
                f"the frame has the key {self.key_text(repeat[1])} twice: "
                f"in rows {repeat[0]} and {repeat[1]}"
            )
        return keys


def _as_numbers(values: Any) -> Array:
    """Returns a column as an array of numbers, or else an array that holds None."""
    with suppress(Refused):
        is_objects = str(getattr(values, "dtype", "")) == "object"
        return as_array(values.tolist() if is_objects else values)
    return np.array([None])


def _check_not_rounded(name: str, keys: Any, dtype: str | None) -> None:
    """Refuses float keys for an integer column if they are large enough to have been rounded.

    pandas turns integers into floats if any is missing, and a rounded key would match another row.
    """
    if "int" in (dtype or "") and (keys := _as_numbers(keys)).dtype.kind == "f":
        limit = 2 ** (np.finfo(keys.dtype).nmant + 1)
        if (np.abs(keys) >= limit).any():
            raise SchemaError(
                f"the frame's {name!r} holds floats of {limit:,} or more, which may have been "
                "rounded; keep the keys as integers"
            )


def _columns(trees: Trees, manifest: Manifest, ids: Sequence[str]) -> list[OpenColumn]:
    by_id = {one.id: OpenColumn(trees, name, one) for name, one in manifest.columns.items()}
    if not by_id.keys() >= set(ids):
        raise Collision("a key column was dropped")
    return [by_id[key] for key in ids]


class KeyedMerge:
    """One call of `Writer.merge`. Keys are matched against the edits' version plus the edits.

    `find` gives the stored row of each id, or -1.
    """

    def __init__(
        self,
        frame: Any,
        on: Any,
        opened: Snapshot,
        rows: RowWriter,
        edits: Edits,
        find: Callable[[Array], Array],
    ) -> None:
        self._frame = frame = _Frame(frame, on, opened, rows)
        self._trees, self._base, self._rows, self._edits = opened.trees, edits.version, rows, edits
        self._ids = {name: opened.manifest.columns[name].id for name in frame.columns}
        self._keys, self._inserted = None if frame.by_row else frame.keys(), 0
        self._layout, self.missing_ids = opened.manifest.layout, np.arange(0)
        if self._keys:
            with before_commit():
                self._stored = self._match(self._keys)
        elif frame.by_row == ROW_INDEX:
            self._stored = frame.numbered_rows()
        else:
            stored = find(ids := frame.ids())
            self._stored = np.where(np.isin(stored, edits.deleted_rows()), -1, stored)
            self.missing_ids = ids[self._stored < 0]
            check_are_ids(ids[stored < 0])
        self._matched = np.flatnonzero(self._stored >= 0)
        self._unmatched = np.flatnonzero(self._stored < 0)

    def _match(self, keys: Keys) -> Array:
        """Returns the stored row that each row of the frame matches, or -1."""
        frame, trees = self._frame, self._trees
        columns = _columns(trees, self._base, [self._ids[name] for name in frame.on])
        stored, places = keys.find(columns, self._edits.updates)
        deletions = load_deletions(trees, self._base)
        is_live = ~(deletions.holds(stored) | np.isin(stored, self._edits.deleted_rows()))
        stored, places = stored[is_live], places[is_live]
        counts = np.bincount(places, minlength=1)
        if counts.max() > 1:
            first, second = deletions.row_numbers(stored[places == counts.argmax()][:2])
            raise SchemaError(
                f"the dataset has the key {frame.key_text(int(counts.argmax()))} more than once: "
                f"in rows {first} and {second}"
            )
        if self._rows.count and (place := keys.first_among(self._appended_keys(columns))) >= 0:
            raise SchemaError(
                f"this writer has appended the key {frame.key_text(place)} already; "
                "commit before you merge it again"
            )
        matches = np.full(frame.length, -1)
        matches[places] = stored
        return matches

    def _appended_keys(self, columns: Sequence[OpenColumn]) -> set[int]:
        """Returns the digests of the uncommitted rows' keys. Each row is hashed only once."""
        rows, on, runs = self._rows, tuple(self._frame.on), []
        done, digests = rows.key_digests.get(on, (0, set()))
        for name, column in zip(on, columns, strict=True):
            writer = rows.columns[name]
            written = np.arange(done, rows.count - writer.buffered)
            parts = [writer.last(rows.count - done - len(written))]
            if len(written):
                rows.uploads.wait()
                stored = replace(column.stored, table=ChunkIndex(writer.entries))
                plan = plan_stored(OpenColumn(self._trees, name, stored), written)
                parts.insert(0, fetch_run(plan))
            runs.append(Samples.join(parts))
        digests.update(key_digests(runs, [column.stored.kind for column in columns]).tolist())
        rows.key_digests[on] = rows.count, digests
        return digests

    def updates(self) -> dict[str, list[Samples]]:
        """Encodes the samples for the matched rows, and returns them by column id."""
        names = [name for name in self._frame.columns if name not in self._frame.on]
        return {self._ids[name]: self._frame.samples(name, self._matched) for name in names}

    def append_unmatched(self) -> None:
        if self._frame.by_row == ROW_ID:
            raise UsageError(f"a new row gets its id from the dataset, so {ROW_ID} cannot insert")
        if len(places := self._unmatched):
            new = {name: take(values, places) for name, values in self._frame.columns.items()}
            try:
                self._rows.add_all(new)
            except SchemaError as error:
                if error.column and error.column in new:
                    # Encode the column again, to raise an error that names the frame's row.
                    self._frame.samples(error.column, places)
                raise
            self._inserted = len(places)

    def record(self, updates: Mapping[str, list[Samples]]) -> None:
        """Adds the updates to the writer's edits, with a check of the keys to run at commit."""
        rows = self._stored[self._matched]
        for column, samples in updates.items() if len(rows) else ():
            self._edits.updates[column].add(rows, samples)
        self._edits.count += len(rows) if updates else 0
        if updates and len(rows) and self._frame.by_row != ROW_ID:
            self._edits.needs_its_rows = True
            if self._frame.by_row:
                self._edits.by_number(self._layout, updates=True)
        if self._keys and self._frame.length:
            ids = [self._ids[name] for name in self._frame.on]
            self._edits.checks.append(
                partial(_check_keys_unchanged, self._trees, self._base, ids, self._keys)
            )

    def outcome(self) -> Merged:
        if (left_out := len(self._unmatched) - self._inserted) and self._keys:
            warnings.warn(
                f"{left_out:,} of the frame's {self._frame.length:,} rows match none and were left "
                f"out, such as {self._frame.key_text(self._unmatched[0])}; pass insert=True "
                "to append them",
                stacklevel=3,
            )
        return Merged(len(self._matched), self._inserted, left_out)


def _check_keys_unchanged(
    trees: Trees, base: Manifest, ids: Sequence[str], keys: Keys, head: Manifest
) -> None:
    """Raises `Collision` if the rows that have these keys differ between `base` and `head`."""
    sides, found = [_columns(trees, manifest, ids) for manifest in (base, head)], []
    if all(a.stored.table.entries == b.stored.table.entries for a, b in zip(*sides, strict=True)):
        return
    for manifest, columns in zip((base, head), sides, strict=True):
        stored, places = keys.find(columns, {})
        is_live = ~load_deletions(trees, manifest).holds(stored)
        if head.layout != base.layout:
            stored = Snapshot(trees, manifest).ids.of_stored(stored)
        found.append((stored[is_live], places[is_live]))
    if not all(map(np.array_equal, *found)):
        raise Collision("another writer has added or changed a key that is merged here")

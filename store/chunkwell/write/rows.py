"""Checks rows against a schema and turns them into chunks. A row is added whole or not at all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, suppress
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.interchange.frames import column_values, frame_columns, is_table, length_of
from chunkwell.schema import Column, traits_of
from chunkwell.versions.lease import Lease
from chunkwell.write.copying import StoredRow
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.format.chunk_index import Entry
from chunkwell_encoders.format.samples import Sample, Samples

_ROWS_AT_ONCE, _FEW_ROWS = 2048, 32
_NO_LIMIT = 1 << 62
_NULLABLE_ADVICE = "; declare the column nullable=True to store None"


class RowWriter:
    """Holds a writer's uncommitted rows. Error messages number them from `first_row`."""

    def __init__(
        self, lease: Lease, schema: Mapping[str, Column], chunk_size: int, first_row: int
    ) -> None:
        self._dataset = lease.storage.name
        self.uploads = Uploads(lease)
        self.columns = {
            name: column_writer(kind, chunk_size, self.uploads) for name, kind in schema.items()
        }
        self.has_tiles = any(traits_of(kind).tile_kind for kind in schema.values())
        self.first_row, self.count = first_row, 0
        self._commits = 0
        self.key_digests: dict[tuple[str, ...], tuple[int, set[int]]] = {}
        """For each key of a merge: how many of these rows have been hashed, and their digests."""
        self._last_commit: list[Callable[[], None]] = []

    def refusal(self, reason: object, column: str | None = None, row: int = -1) -> SchemaError:
        """Returns the error for a refused row. By default `row` is the next to be added."""
        place = f", column {column!r}" if column is not None else ""
        row = self.first_row + self.count if row < 0 else row
        error = SchemaError(f"dataset {self._dataset}{place}, row {row}: {reason}")
        error.column, error.reason = column, str(reason)
        return error

    def _check_keys(self, keys: Any) -> None:
        if not isinstance(keys, (dict, Mapping)):  # The check for an abstract class is slow.
            raise self.refusal(f"a row is a dict of column values, found {type(keys).__name__}")
        if keys.keys() == self.columns.keys():
            return
        if unknown := [key for key in keys if key not in self.columns]:
            raise self.refusal(
                f"unknown column {unknown[0]!r}; expected {list(self.columns)!r:.400}"
            )
        for name, column in self.columns.items():
            if name not in keys and not column.nullable:
                raise self.refusal("no value was given, and the column is not nullable", name)

    def encode(self, name: str, value: Any, row: int = -1) -> Sample:
        try:
            return self.columns[name].encode(value)
        except Refused as error:
            raise self._refused(error, name, row) from error.__cause__

    def encode_all(self, name: str, values: Any, rows: Sequence[int] | Array) -> Iterator[Samples]:
        """Encodes a column's values, as `ColumnWriter.encode_all`. Errors number them by `rows`."""
        done = 0
        try:
            for samples in filter(None, self.columns[name].encode_all(values)):
                done += len(samples)
                yield samples
                del samples
        except Refused as error:
            raise self._refused(error, name, int(rows[done])) from error.__cause__

    def encode_row(self, row: Mapping[str, Any]) -> list[Sample]:
        """Encodes a row without adding it. If it is refused, any tiles written are deleted."""
        self._check_keys(row)
        samples = []
        try:
            if type(row) is StoredRow:
                for name, column in self.columns.items():
                    samples.append(column.convert(row.schema.get(name, column.kind), row.get(name)))
            else:
                for name, column in self.columns.items():
                    samples.append(column.encode(row.get(name)))
        except Refused as error:
            for column, sample in zip(self.columns.values(), samples, strict=False):
                column.discard_sample(sample)
            raise self._refused(error, name) from error.__cause__
        return samples

    def _refused(self, error: Refused, name: str, row: int = -1) -> SchemaError:
        is_none = str(error).endswith("found None")
        return self.refusal(f"{error}{_NULLABLE_ADVICE * is_none}", name, row)

    def add(self, samples: list[Sample]) -> None:
        for column, sample in zip(self.columns.values(), samples, strict=False):
            column.add(sample)
        self.count += 1

    def add_runs(self, runs: Sequence[Samples]) -> None:
        """Adds as many samples to each column."""
        for column, samples in zip(self.columns.values(), runs, strict=True):
            column.add_run(samples)
        self.count += len(runs[0])

    def add_all(self, rows: Any) -> None:
        for _ in self.extend(rows, lambda: _NO_LIMIT):
            pass

    def extend(self, rows: Any, room: Callable[[], int]) -> Iterator[None]:
        """Adds rows, yielding whenever `room()` reaches 0 so that the caller can commit.

        The rows between two yields are added all or none.
        """
        steps = self._steps(rows, lambda: max(room(), 1))
        while True:
            with self._all_or_none():
                if not any(room() <= 0 for _ in steps):
                    return
            yield

    def _steps(self, rows: Any, room: Callable[[], int]) -> Iterator[None]:
        """Adds up to `room()` rows in each step. After an error the caller must roll back."""
        is_stream = hasattr(rows, "read_next_batch")
        if is_table(rows) and not is_stream:
            yield from self._add_table(frame_columns(rows, self.columns), room)
            return
        remaining = iter(rows)
        for first in remaining:
            if not isinstance(first, Mapping) and is_table(first):
                yield from self._steps(first, room)
                continue
            # Only a list is batched: other iterables may reuse a value for the next row.
            if type(rows) is list and not self.has_tiles:
                self._add_group([first, *islice(remaining, min(room(), _ROWS_AT_ONCE) - 1)])
            else:
                self._add_rows(chain([first], islice(remaining, room() - 1)))
            yield

    def _add_group(self, rows: list[Any]) -> None:
        """Adds some rows, a column at a time where possible. An error names the first bad row."""
        names = self.columns.keys()
        if len(rows) > _FEW_ROWS and all([type(r) is dict and r.keys() == names for r in rows]):
            with suppress(SchemaError), self._all_or_none():
                self.add_all({name: [row[name] for row in rows] for name in names})
                return
        self._add_rows(rows)

    def _add_rows(self, rows: Iterable[Any]) -> None:
        columns = list(self.columns.items())
        for row in rows:
            self._check_keys(row)
            try:
                for name, column in columns:
                    column.add(column.encode(row.get(name)))
            except Refused as error:
                raise self._refused(error, name) from error.__cause__
            self.count += 1

    def _add_table(self, table: Mapping[str, Any], room: Callable[[], int]) -> Iterator[None]:
        total, given = self._checked(table)
        if total <= _FEW_ROWS and {*map(type, given.values())} <= {list, np.ndarray}:
            rows = (dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True))
            yield from self._steps(rows, room)
            return
        numbers = range(self.first_row + self.count, _NO_LIMIT)
        sources = {
            name: self.encode_all(name, given.get(name, repeat(None, total)), numbers)
            for name in self.columns
        }
        unused: dict[str, Samples] = {}
        while count := min(total, room()):
            total -= count
            for name, column in self.columns.items():
                left = count
                while left > 0:
                    samples = unused.pop(name, None) or next(sources[name])
                    column.add_run(samples.cut(0, left))
                    if (left := left - len(samples)) < 0:
                        unused[name] = samples.cut(len(samples) + left, len(samples))
                    del samples
                if not total:
                    del sources[name]
            self.count += count
            yield

    def _checked(self, table: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
        """Returns a table's length, and its columns as `encode_all` takes them."""
        self._check_keys(table)
        columns = {}
        for name, values in table.items():
            with suppress(SchemaError):
                columns[name] = column_values(values, name)
            if not isinstance(columns.get(name), Sized):
                found = type(values).__name__
                reason = f"extend() takes a sequence per column, found {found}; use append()"
                raise self.refusal(reason, name)
        lengths = {name: length_of(values) for name, values in columns.items()}
        if len(set(lengths.values())) > 1:
            raise self.refusal(f"the columns have different lengths: {lengths}")
        return max(lengths.values(), default=0), columns

    @contextmanager
    def _all_or_none(self) -> Iterator[None]:
        count, commits = self.count, self._commits
        marks = [column.mark() for column in self.columns.values()]
        try:
            yield
        except BaseException:
            # If the caller's iterable committed meanwhile, roll back only to that commit.
            if commits != self._commits:
                count, marks = 0, self._last_commit
            self.count = count
            self.key_digests.clear()
            for roll_back in marks:
                roll_back()
            raise

    def finish(self) -> dict[str, list[Entry]]:
        """Makes each column's chunks durable and returns them. `restart` clears the lists."""
        for column in self.columns.values():
            column.flush()
        self.uploads.finish()
        return {name: column.entries for name, column in self.columns.items()}

    def restart(self, first_row: int) -> None:
        """Starts afresh after a commit."""
        self.first_row, self.count = first_row, 0
        for column in self.columns.values():
            column.entries = []
        self._commits += 1
        self.key_digests.clear()
        self._last_commit = [column.mark() for column in self.columns.values()]

"""Checks rows against a schema and turns them into chunks. A row is added whole or not at all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import islice, repeat
from typing import Any

from chunkwell.errors import SchemaError
from chunkwell.read.column_view import ColumnView, view_of_column
from chunkwell.read.views import Handle, view_of
from chunkwell.schema import Column, traits_of
from chunkwell.versions.lease import Lease
from chunkwell.write.column import ColumnWriter, Sample
from chunkwell.write.copying import StoredRow, stored_rows
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.format.chunk_index import Entry

_ROWS_AT_ONCE = 64
_Source = Array | list[Any] | Iterator[Any]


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
            raise self._refused(error, name, value, row) from error.__cause__

    def encode_all(self, name: str, values: Any, rows: Iterable[int]) -> Iterator[Sample]:
        """Yields a sample for each of a column's values. `rows` are their numbers, for errors."""
        if isinstance(values, ColumnView):
            for row, stored in zip(rows, stored_rows(view_of_column(values)), strict=False):
                yield self._convert(name, stored, row, values.name)
        elif (
            isinstance(values, Sized)
            and len(values)
            and (array := self.columns[name].codec.encode_many(values)) is not None
        ):
            data, shape, size = array.tobytes(), array.shape[1:], array[:1].nbytes
            yield from [(data[at : at + size], shape) for at in range(0, len(data), size)]
        else:
            for row, value in zip(rows, values, strict=False):
                yield self.encode(name, value, row)

    def encode_row(self, row: Mapping[str, Any]) -> list[Sample]:
        """Encodes a row without adding it. If it is refused, any tiles written are deleted."""
        self._check_keys(row)
        if type(row) is StoredRow:
            return [self._convert(name, row) for name in self.columns]
        samples = []
        try:
            for name, column in self.columns.items():
                samples.append(column.encode(row.get(name)))
        except Refused as error:
            for column, sample in zip(self.columns.values(), samples, strict=False):
                column.discard_sample(sample)
            raise self._refused(error, name, row.get(name)) from error.__cause__
        return samples

    def _convert(self, name: str, stored: StoredRow, row: int = -1, source: str = "") -> Sample:
        """Converts the sample in a stored row's column `source`, by default `name`, for `name`."""
        sample = stored.get(source := source or name)
        if sample is None:
            return self.encode(name, None, row)
        try:
            return self.columns[name].convert(stored.schema[source], sample)
        except Refused as error:
            raise self._refused(error, name, sample, row) from error.__cause__

    def _refused(self, error: Refused, name: str, value: Any, row: int = -1) -> SchemaError:
        hint = "; declare the column nullable=True to store None" if value is None else ""
        return self.refusal(f"{error}{hint}", name, row)

    def add(self, samples: list[Sample]) -> None:
        for column, sample in zip(self.columns.values(), samples, strict=False):
            column.add(sample)
        self.count += 1

    def extend(self, rows: Any, room: Callable[[], int]) -> Iterator[None]:
        """Adds rows, yielding whenever `room()` reaches 0 so that the caller can commit.

        The rows between two yields are added all or none.
        """
        if isinstance(rows, Mapping):
            (total, sources), done = self._prepare(rows), 0
            while count := min(total - done, max(room(), 1)):
                with self._all_or_none():
                    self._add_columns(sources, done, count)
                done += count
                if room() <= 0:
                    yield
            return
        is_dataset = isinstance(rows, Handle)
        remaining = stored_rows(view_of(rows)) if is_dataset else iter(rows)
        while True:
            with self._all_or_none():
                some = islice(remaining, max(room(), 0))
                if type(rows) is list:
                    # Only a list is batched: other iterables may reuse a value for the next row.
                    while group := list(islice(some, _ROWS_AT_ONCE)):
                        self._add_group(group)
                elif is_dataset:
                    for row in some:
                        self.add(self.encode_row(row))
                else:
                    self._add_rows(some, list(self.columns.items()))
            if room() > 0:
                return
            yield

    def _add_group(self, rows: list[Any]) -> None:
        """Adds a few rows, a column at a time where possible. An error names the first bad row."""
        names, columns = self.columns.keys(), list(self.columns.items())
        if all([type(row) is dict and row.keys() == names for row in rows]):
            columns = [(n, c) for n, c in columns if not c.try_add_many([row[n] for row in rows])]
        if columns:
            self._add_rows(rows, columns)
        else:
            self.count += len(rows)

    def _add_rows(self, rows: Iterable[Any], columns: list[tuple[str, ColumnWriter]]) -> None:
        """Adds rows one by one to `columns`. After an error the caller must roll back."""
        for row in rows:
            self._check_keys(row)
            try:
                for name, column in columns:
                    column.add(column.encode(row.get(name)))
            except Refused as error:
                raise self._refused(error, name, row.get(name)) from error.__cause__
            self.count += 1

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
            for roll_back in marks:
                roll_back()
            raise

    def _prepare(self, batch: Mapping[str, Any]) -> tuple[int, dict[str, _Source]]:
        """Returns a batch's length, and each column as an array of samples or as its raw values."""
        self._check_keys(batch)
        lengths = {}
        for name, values in batch.items():
            if isinstance(values, str | bytes | Mapping) or not (
                isinstance(values, Sized) and isinstance(values, Iterable)
                and getattr(values, "shape", None) != ()
            ):  # fmt: skip
                found = type(values).__name__
                reason = f"extend() takes a sequence per column, found {found}; use append()"
                raise self.refusal(reason, name)
            lengths[name] = len(values)
        if len(set(lengths.values())) > 1:
            raise self.refusal(f"the columns have different lengths: {lengths}")
        count = max(lengths.values(), default=0)
        sources: dict[str, _Source] = {}
        for name, column in self.columns.items():
            values = batch.get(name, repeat(None))
            if isinstance(values, ColumnView):
                sources[name] = stored_rows(view_of_column(values))
                continue
            array = column.codec.encode_many(values) if count else None
            if array is None:
                sources[name] = values if type(values) is list else iter(values)
            else:
                sources[name] = array
        return count, sources

    def _add_columns(self, sources: Mapping[str, _Source], start: int, count: int) -> None:
        """Adds the next rows of a prepared batch. After an error the caller must roll back."""
        first = self.first_row + self.count
        for name, source in sources.items():
            column = self.columns[name]
            if isinstance(source, Iterator):
                self._add_values(name, islice(source, count), first, count)
            elif isinstance(source, list):
                for done in range(0, count, _ROWS_AT_ONCE):
                    values = source[start + done : start + min(done + _ROWS_AT_ONCE, count)]
                    if not column.try_add_many(values):
                        self._add_values(name, values, first + done, len(values))
            else:
                column.add_rows(source[start : start + count])
        self.count += count

    def _add_values(self, name: str, values: Iterable[Any], first: int, count: int) -> None:
        column = self.columns[name]
        for row, value in zip(range(first, first + count), values, strict=True):
            # This row has a single column, whose name may differ from `name`.
            if type(value) is StoredRow:
                column.add(self._convert(name, value, row, *value))
            else:
                column.add(self.encode(name, value, row))

    def written(self, name: str) -> list[Entry]:
        """Flushes one column and waits for its uploads. Returns its chunks, which can be read."""
        self.columns[name].flush()
        self.uploads.wait()
        return self.columns[name].entries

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
        self._last_commit = [column.mark() for column in self.columns.values()]

"""The writer: a transaction on a dataset."""

import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.read.indices import is_single, row_array
from chunkwell.read.tables import Snapshot
from chunkwell.schema import known_columns, traits_of
from chunkwell.util.frozen import InheritedAttrs
from chunkwell.versions.commit import check_message
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.write.by_id import find_stored, ids_to_delete, stored_row, warn_of_missing
from chunkwell.write.changes import Changes, changed_attrs
from chunkwell.write.edits import Edits, Merged
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.format.samples import Sample, Samples

_Self = TypeVar("_Self", bound="Writer")
_process_id = os.getpid()
"""Updated after each fork, which spares every `append` a call of `os.getpid`."""
os.register_at_fork(after_in_child=lambda: globals().update(_process_id=os.getpid()))


class Writer:
    """A transaction on a dataset, as `Dataset.writer` gives it.

    Nobody sees its changes until they are committed. In a `with` block it commits on a clean exit,
    and on an exception it drops what was not committed. Threads may share a writer, but each
    process needs its own.
    """

    def __init__(
        self,
        opened: Snapshot,
        commit_every: int | None,
        on_commit: Callable[[Manifest], None],
        why_not_editable: str = "",
    ) -> None:
        self._opened, self._on_commit, self._why_not_editable = opened, on_commit, why_not_editable
        self._base = base = opened.manifest
        self._newest = opened
        """The version in which rows were last looked up by id."""
        self._ids = {name: column.id for name, column in base.columns.items()}
        self._commit_every = commit_every or 1 << 62
        self._lease, self._edits = Lease(opened.storage.uncached()), Edits(base)
        self._rows = RowWriter(self._lease, base.schema, base.chunk_size, base.rows)
        self._attrs = decode_attrs(base.attrs)
        self._others_attrs: set[str] = set()
        self._imported = base.imported
        self._prepare: Callable[[Manifest], Manifest] | None = None
        self._lock = threading.RLock()
        self._process = _process_id
        self._closed_because, self._failed = "", False

    @property
    def attrs(self) -> dict[str, Any]:
        """The dataset's own JSON values. The next commit saves any changes to this dict."""
        return self._attrs if self._process == _process_id else InheritedAttrs(self._attrs)

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Any]) -> None:
        self._check_process()
        self._attrs = decode_attrs(encode_attrs(attrs))

    def append(self, row: Mapping[str, Any]) -> None:
        """Adds one row. Its values are copied, so their buffers may be reused at once.

        Args:
            row: a value for each column, by name. A nullable column may be left out.

        Raises:
            SchemaError: a column is missing or unknown, or a value cannot be stored exactly.
                Nothing of the row is kept, and the writer can go on.
        """
        if self._rows.has_tiles:
            self._check_can_write()
        self._append_encoded(self._rows.encode_row(row))

    def _check_can_write(self) -> None:
        """Must also be called before a value is encoded, since encoding writes any tiles."""
        self._check_process()
        self._check_open()

    def _append_encoded(self, samples: list[Sample]) -> None:
        with self._lock_here():
            if self._closed_because:
                self._check_open()
            try:
                self._rows.add(samples)
            except BaseException as error:
                self._abandon(f"it failed with {error!r}", True)  # Some columns may have the row.
                raise
            if self._rows.count + self._edits.count >= self._commit_every:
                self.commit()

    def extend(self, rows: Any) -> None:
        """Adds many rows: all of them or none, apart from any that `commit_every` has committed.

        Args:
            rows: a table, which is fastest, or an iterable of rows. A table is a dict with an
                equally long sequence for each column; an Arrow table, record batch or iterable of
                those; a pandas or Polars DataFrame; or a dataset or view. From a dataset, a view or
                their columns, labels carry over by name and stored files are kept as they are. From
                pandas, Polars or Arrow, missing values are None and text for `Json` is parsed.

        Raises:
            SchemaError: a row is refused, or the columns differ in length. The writer can go on.

        Example:
            >>> points = cw.create("points", {"xy": cw.Tensor("float32", (2,))})
            >>> with points.writer() as w:
            ...     w.extend({"xy": np.zeros((1000, 2))})
            ...     w.extend({"xy": [n, n]} for n in range(10))
            >>> len(points)
            1010
        """
        with self._lock_here():
            self._check_open()
            for _ in self._rows.extend(rows, lambda: self._commit_every - self._pending):
                self.commit()

    @property
    def _pending(self) -> int:
        return self._rows.count + self._edits.count

    def update(self, row: SupportsIndex, values: Mapping[str, Any]) -> None:
        """Gives some columns of one row new values.

        The values wait in memory until the commit, which rewrites the chunks that they fall in.

        Args:
            row: the row's number in the version that this writer opened. Later deletes and commits
                of this writer do not shift it.
            values: the new values, by column name. Other columns keep theirs.

        Raises:
            SchemaError: a column is unknown, or a value is refused.
            IndexError: the row is out of range.
        """
        self._check_editable()
        stored = stored_row(row, self._opened)
        row = operator.index(row) % max(self._opened.length, 1)
        if not isinstance(values, Mapping):
            raise SchemaError(f"update() takes a dict of column values, found {values!r:.60}")
        names = known_columns(values, self._opened.schema)
        self._check_can_write()
        samples = {self._ids[name]: self._rows.encode(name, values[name], row) for name in names}
        with self._lock_here():
            self._check_open()
            try:
                for column, sample in samples.items():
                    self._edits.by_number(self._opened.manifest.layout, updates=True)
                    self._edits.updates[column].set(stored, sample)
            except BaseException as error:
                self._abandon(f"it failed with {error!r}", True)  # Some columns may be updated.
                raise
            self._count_edits(len(samples) > 0)

    def delete(self, rows: Any) -> None:
        """Deletes rows. Only their numbers are written, and `compact` and `gc` free their space.

        Args:
            rows: a row's number, or a slice, numbers or a mask, in the version that this writer
                opened. Later deletes and commits of this writer do not shift them. Or a view of
                any version, whose rows go by id. A warning names those that no longer exist.

        Raises:
            IndexError: a row is out of range.
            UsageError: the view is of another dataset, or of windows.

        Example:
            >>> with ds.writer() as w:
            ...     w.delete(ds.query("label = 'cat'"))
            >>> ds["name"][:]
            ['Rex', 'Bo']
        """
        self._check_editable()
        if (ids := ids_to_delete(rows, self._opened)) is None:
            numbers = row_array([rows] if is_single(rows) else rows, self._opened.length)
        with self._lock_here():
            self._check_open()
            if ids is not None:
                stored = self._find(ids)
                warn_of_missing(ids[stored < 0], "deleted")
                stored = stored[stored >= 0]
            elif len(stored := self._opened.route(numbers)[0].rows):
                self._edits.by_number(self._opened.manifest.layout, updates=False)
            self._edits.deletes.append(stored)
            self._count_edits(len(stored))

    def _find(self, ids: Array) -> Array:
        """Returns the stored row that has each id in the newest version, or -1."""
        self._newest = self._newest.newest()
        return find_stored(self._newest, ids, self._edits)

    def merge(self, frame: Any, on: str | Sequence[str], *, insert: bool = False) -> Merged:
        """Updates rows by key, from a table of new values. It applies all of them or none.

        Keys are looked up in the version that this writer opened or last committed, and ids in the
        newest, without the rows that it has deleted since. Only the frame's columns are written.

        Args:
            frame: the keys and the new values: a pandas or Polars DataFrame, an Arrow table, a
                dataset or view, a dict of columns, or a list of rows.
            on: the key: one column's name or several, or "_id" for the rows' ids. "_index" is for
                row numbers, and is taken only where they are known to be those of the version that
                this writer opened.
            insert: append the frame's rows whose key is new. By default they are left out, with a
                warning.

        Returns:
            The numbers of rows that were `updated`, `inserted` and left `unmatched`.

        Raises:
            SchemaError: a column is unknown or of another length, a value is refused, or a key is
                None, or occurs twice in the frame or in the dataset.
            IndexError: a number in "_index" is out of range, or one in "_id" is plainly no id.
            UsageError: the numbers in "_index" may be those of another version.

        Example:
            >>> with ds.writer() as w:
            ...     w.merge({"name": ["Kit"], "label": ["dog"]}, on="name")
            Merged(updated=1, inserted=0, unmatched=0)
        """
        self._check_editable()
        with delaying_forks:
            from chunkwell.write.keyed import KeyedMerge

        with self._lock_here():
            self._check_open()
            merge = KeyedMerge(frame, on, self._opened, self._rows, self._edits, self._find)
            updates = merge.updates()
            if insert:
                merge.append_unmatched()
            try:
                merge.record(updates)
            except BaseException as error:
                self._abandon(f"it failed with {error!r}", True)  # Some columns may be updated.
                raise
            self._count_edits(0)
        warn_of_missing(merge.missing_ids, "updated")
        return merge.outcome()

    def _check_editable(self) -> None:
        if self._why_not_editable:
            raise UsageError(self._why_not_editable)

    def _count_edits(self, count: int) -> None:
        self._edits.count += count
        if self._pending >= self._commit_every:
            self.commit()

    def add_labels(self, column: str, names: Iterable[str]) -> None:
        """Adds class names to a `Label` or `Labels` column. Existing classes keep their numbers.

        Args:
            column: the column's name.
            names: the names to add, in order. Those that the column has already are ignored.

        Raises:
            SchemaError: there is no such column, or it has no classes.
        """
        with self._lock_here():
            self._check_open()
            known_columns(column, self._opened.schema)
            traits = traits_of(kind := self._opened.schema[column])
            if traits.class_names is None and traits.classes is None:
                raise SchemaError(f"column {column!r} is {kind!r}, not a Label or Labels")
            self._rows.columns[column].add_labels([names] if isinstance(names, str) else names)

    def commit(self, message: str = "") -> int:
        """Makes the changes so far durable and visible, as one new version. The writer stays open.

        If a commit fails the writer ends, and `Dataset.refresh` shows whether it landed.

        Args:
            message: text for the history. By default none. With no message and no changes, no
                version is made.

        Returns:
            The number of the version.

        Raises:
            ConflictError: another writer changed the same values first.
            StorageError: the disk or the store failed.
        """
        with self._lock_here():
            self._check_open()
            check_message(message)
            attrs, edits = encode_attrs(self._attrs), self._edits
            try:
                self._commit(attrs, message)
            except BaseException as error:
                # Trying again could add the rows twice: the commit may have landed unseen.
                self._abandon(f"a commit failed with {error!r}", True)
                raise
            if edits.gone:
                warn_of_missing(np.concatenate(edits.gone), "updated")
            return self._base.version

    def _commit(self, attrs: str, message: str) -> None:
        columns = {self._ids[name]: column for name, column in self._rows.columns.items()}
        kinds = {key: column.kind for key, column in columns.items()}
        appended = {self._ids[name]: chunks for name, chunks in self._rows.finish().items()}
        changes = Changes(
            self._base,
            self._ids,
            kinds,
            attrs,
            appended,
            self._imported,
            self._edits,
            self._others_attrs,
            self._prepare,
        )
        if changes.is_empty() and not message:
            return
        landed = changes.commit(self._lease, message)
        self._edits = self._edits.after(landed)
        self._base, self._imported, self._prepare = landed, landed.imported, None
        self._rows.restart(landed.rows)
        for column in landed.columns.values():
            if column.id in columns:
                columns[column.id].set_kind(column.kind)
        if landed.attrs != attrs:
            self._others_attrs.update(changed_attrs(attrs, landed.attrs))
            self._attrs.clear()
            self._attrs.update(decode_attrs(landed.attrs))
        self._on_commit(landed)

    def close(self) -> None:
        """Commits any changes, and ends the writer. Calling it again does nothing.

        Raises:
            ConflictError: another writer changed the same values first.
            UsageError: the writer had already ended in a failure, so rows were lost.
        """
        if self._closed_because and not self._failed:
            return
        with self._lock_here():  # Held throughout, so no row is added between commit and close.
            if self._failed:
                self._check_open()  # Raises again, in case the failure was mistaken for a bad row.
            if not self._closed_because:
                try:
                    self.commit()
                finally:
                    self._abandon("it was closed")

    def abort(self) -> None:
        """Drops the changes that were not committed, and ends the writer."""
        if self._process == _process_id:
            with self._lock:
                self._abandon("it was aborted")

    def _abandon(self, reason: str, failed: bool = False) -> None:
        if not self._closed_because:
            self._closed_because, self._failed = reason, failed
            self._rows.uploads.discard()
            self._lease.release()

    def _check_process(self) -> None:
        if self._process != _process_id:
            raise UsageError(
                "a writer belongs to one process, and this one came through a fork, so its rows "
                "would be lost; call ds.writer() in this process"
            )

    def _lock_here(self) -> "threading.RLock":
        """Returns the lock, but raises for a forked copy of it, which may never be free."""
        self._check_process()
        return self._lock

    def _check_open(self) -> None:
        if self._closed_because:
            raise UsageError(
                f"this writer of {self._lease.storage.name} has ended: {self._closed_because}. "
                "Call ds.refresh() to see what was committed, then ds.writer() for a new one"
            )

    def __enter__(self: _Self) -> _Self:
        self._check_can_write()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()

    def __reduce__(self) -> Any:
        raise UsageError(
            "a writer belongs to one process; send the dataset and call writer() there"
        )

    def __del__(self) -> None:
        if self._pending and not self._closed_because and self._process == _process_id:
            warnings.warn(
                f"{self._pending} rows for {self._lease.storage.name} were never committed; "
                "use `with ds.writer() as w:` or call w.commit()",
                stacklevel=1,
            )


class ImportWriter(Writer):
    """A writer for importers, which encode rows on other threads and commit their progress.

    `base` is the newest version after `prepare` has changed it, for instance by widening a column.
    The first commit applies `prepare` too.
    """

    def __init__(
        self,
        base: Snapshot,
        prepare: Callable[[Manifest], Manifest],
        on_commit: Callable[[Manifest], None],
    ) -> None:
        super().__init__(base, None, on_commit)
        self._prepare, self.lease = prepare, self._lease

    def encode(self, row: Mapping[str, Any]) -> list[Sample]:
        """Does the costly half of `append`, which needs no lock."""
        return self._rows.encode_row(row)

    def append_encoded(self, samples: list[Sample]) -> None:
        self._append_encoded(samples)

    def append_runs(self, runs: Sequence[Samples]) -> None:
        try:
            self._rows.add_runs(runs)
        except BaseException as error:
            self._abandon(f"it failed with {error!r}", True)  # Some columns may have the rows.
            raise

    def commit_with(self, progress: dict[str, Any], message: str) -> None:
        self._imported = progress
        self.commit(message)

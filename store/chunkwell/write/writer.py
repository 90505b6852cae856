"""The writer: a transaction on a dataset."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from chunkwell.errors import SchemaError, UsageError
from chunkwell.schema import Label, known_columns
from chunkwell.versions.commit import commit
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees
from chunkwell.write.column import Sample
from chunkwell.write.merge import Changes
from chunkwell.write.rows import RowWriter


class Writer:
    """Made by `Dataset.writer()`. Nobody sees its changes until they are committed.

    As a context manager it commits on a clean exit, and on an exception drops what was not
    committed. Threads may share it; each process needs its own.
    """

    def __init__(
        self,
        trees: Trees,
        base: Manifest,
        commit_every: int | None,
        on_commit: Callable[[Manifest], None],
    ) -> None:
        self._trees, self._base, self._on_commit = trees, base, on_commit
        self._commit_every = commit_every or 1 << 62
        self._rows = RowWriter(trees.storage, base.schema, base.chunk_size, base.stored_rows)
        self._attrs = decode_attrs(base.attrs)
        self._imported = base.imported
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._closed_because, self._failed = "", False

    @property
    def attrs(self) -> dict[str, Any]:
        """The dataset's own JSON values. Changes to this dict are saved by the next commit."""
        return self._attrs

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = decode_attrs(encode_attrs(attrs))

    def append(self, row: Mapping[str, Any]) -> None:
        """Adds a row, copying its values. A refused row leaves nothing behind."""
        self._append_encoded(self._rows.encode_row(row))

    def _encode(self, row: Mapping[str, Any]) -> list[Sample]:
        """The costly half of `append`, which needs no lock."""
        return self._rows.encode_row(row)

    def _record_import(self, progress: dict[str, Any]) -> None:
        self._imported = copy.deepcopy(progress)

    def _append_encoded(self, samples: list[Sample]) -> None:
        with self._lock:
            if self._closed_because:
                self._check_open()
            try:
                self._rows.add(samples)
            except BaseException as error:
                self._abandon(f"it failed with {error!r}", True)  # Some columns may have the row.
                raise
            if self._rows.count >= self._commit_every:
                self.commit()

    def extend(self, rows: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
        """Adds rows, given as a sequence per column or as an iterable of rows.

        It adds all or none of them, apart from those that `commit_every` has committed.
        """
        with self._lock:
            self._check_open()
            for _ in self._rows.extend(rows, lambda: self._commit_every - self._pending):
                self.commit()

    @property
    def _pending(self) -> int:
        return self._rows.count

    def add_labels(self, column: str, names: Iterable[str]) -> None:
        """Gives a `Label` column those of the names that it lacks, after the ones it has."""
        with self._lock:
            self._check_open()
            known_columns(column, self._base.schema)
            writer = self._rows.columns[column]
            if not isinstance(writer.kind, Label):
                raise SchemaError(f"column {column!r} is {writer.kind!r}, not a Label")
            added = [names] if isinstance(names, str) else names
            merged = list(dict.fromkeys([*writer.kind.names, *added]))
            writer.set_kind(replace(writer.kind, names=merged))

    def commit(self, message: str = "") -> int:
        """Makes the changes durable and visible, as one new version, and returns its number.

        Without changes or a message it makes none. If it fails the writer is closed.
        """
        with self._lock:
            self._check_open()
            if not isinstance(message, str):
                raise UsageError(f"a commit message is a str, found {message!r}")
            attrs = encode_attrs(self._attrs)
            try:
                self._commit(attrs, message)
            except BaseException as error:
                # Trying again could add the rows twice: the commit may have landed unseen.
                self._abandon(f"a commit failed with {error!r}", True)
                raise
            return self._base.version

    def _commit(self, attrs: str, message: str) -> None:
        schema = {name: column.kind for name, column in self._rows.columns.items()}
        changes = Changes(self._base, schema, attrs, self._rows.finish(), self._imported)
        if changes.is_empty() and not message:
            return
        trees = self._trees
        landed = commit(trees.storage, self._base, lambda head: changes.apply(head, trees), message)
        self._base, self._imported = landed, landed.imported
        self._rows.restart(landed.stored_rows)
        for name, column in self._rows.columns.items():
            column.set_kind(landed.columns[name].kind)
        if landed.attrs != attrs:
            self._attrs.clear()
            self._attrs.update(decode_attrs(landed.attrs))
        self._on_commit(landed)

    def close(self) -> None:
        """Commits, and ends the writer."""
        if self._failed:
            self._check_open()  # The caller may have taken the failure for a refused row.
        if not self._closed_because:
            try:
                self.commit()
            finally:
                self._abandon("it was closed")

    def abort(self) -> None:
        """Drops what was not committed, and ends the writer."""
        with self._lock:
            self._abandon("it was aborted")

    def _abandon(self, reason: str, failed: bool = False) -> None:
        if not self._closed_because and self._process == os.getpid():
            self._closed_because, self._failed = reason, failed
            self._rows.uploads.discard()

    def _check_open(self) -> None:
        self._rows.uploads.check_process()
        if self._closed_because:
            raise UsageError(
                f"this writer of {self._trees.storage.name} has ended: {self._closed_because}. "
                "Call ds.refresh() to see what was committed, then ds.writer() for a new one"
            )

    def __enter__(self) -> "Writer":
        self._check_open()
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
        if self._rows.count and not self._closed_because and self._process == os.getpid():
            warnings.warn(
                f"{self._rows.count} rows for {self._trees.storage.name} were never committed; "
                "use `with ds.writer() as w:` or call w.commit()",
                stacklevel=1,
            )

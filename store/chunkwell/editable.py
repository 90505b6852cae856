"""The calls that change a dataset or keep it up. Each that commits advances only its own handle."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from chunkwell.arguments import seconds, usable_cores, whole_number
from chunkwell.errors import UsageError
from chunkwell.maintenance import collection, compaction
from chunkwell.maintenance import columns as column_changes
from chunkwell.read.readable import Readable
from chunkwell.read.table import Snapshot, Table
from chunkwell.schema import Column, known_columns
from chunkwell.storage.base import Storage
from chunkwell.versions import history
from chunkwell.versions.manifest import Manifest
from chunkwell.write.job import WriteJob
from chunkwell.write.writer import Writer


class Editable(Readable):
    def __init__(self, table: Table, names: Sequence[str] | None = None) -> None:
        super().__init__(table, tuple(table.schema) if names is None else names)
        self._is_view = names is not None

    def _head(self) -> Snapshot:
        if self._is_view or not isinstance(self._table, Snapshot):
            raise UsageError("a view cannot be changed or refreshed; use the dataset it came from")
        return self._table

    def _writable(self) -> Snapshot:
        head = self._head()
        head.manifest.check_changeable(head.storage.name)
        head.storage.check_writable()
        return head

    def _origin(self) -> Storage:
        return self._writable().storage.uncached()

    def _show(self, manifest: Manifest) -> None:
        self._table = snapshot = Snapshot(self._head().trees, manifest)
        self._names = tuple(manifest.columns)
        snapshot.remember()

    def _advance(self, manifest: Manifest) -> None:
        # Writers on two threads may report out of order.
        if manifest.version > self._head().manifest.version:
            self._show(manifest)

    def writer(self, commit_every: int | None = None) -> Writer:
        """A transaction that also commits by itself after every `commit_every` rows."""
        if commit_every is not None:
            commit_every = whole_number("commit_every", commit_every, 1)
        return Writer(self._writable(), commit_every, self._advance)

    def write_job(self) -> WriteJob:
        """Starts an append in two steps, for tasks on many machines."""
        return WriteJob(self._writable(), self._advance)

    def add_column(
        self,
        name: str,
        kind: Column,
        fn: Callable[[dict[str, Any]], Any],
        columns: str | Sequence[str] | None = None,
        *,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Adds a column of `fn(row)`, computed on threads. Only `columns` are read for it."""
        inputs = self._names if columns is None else known_columns(columns, self.schema)
        threads = min(usable_cores(), 8) if workers is None else whole_number("workers", workers, 1)
        head = self._writable()
        self._advance(column_changes.add_column(head, name, kind, fn, inputs, threads, progress))

    def drop_column(self, name: str) -> None:
        self._advance(column_changes.drop_column(self._writable(), name))

    def rename_column(self, old: str, new: str) -> None:
        self._advance(column_changes.rename_column(self._writable(), old, new))

    def history(self) -> list[history.Version]:
        """The versions up to this one that can still be opened, oldest first."""
        head = self._head()
        return history.history(head.storage.uncached(), head.manifest.version)

    def tag(self, name: str) -> None:
        """Names this version, and keeps gc from removing it."""
        history.add_tag(self._origin(), name, self._head().manifest.version)

    def untag(self, name: str) -> None:
        history.remove_tag(self._origin(), name)

    def restore(self, version: int | str) -> None:
        """Commits the content of an earlier version or tag as the newest."""
        self._advance(history.restore(self._origin(), version))

    def compact(self, *, progress: bool | None = None) -> None:
        """Merges the newest version's small chunks and drops its deleted rows."""
        self._advance(compaction.compact(self._origin(), progress))

    def gc(
        self, grace: float | str | timedelta = "7d", dry_run: bool = False
    ) -> collection.Collected:
        """Removes untagged versions that were replaced over `grace` ago, and files none needs."""
        return collection.collect(self._origin(), seconds("grace", grace), dry_run)

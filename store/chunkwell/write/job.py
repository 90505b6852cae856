"""The two-step write: any number of processes write chunks, then one commits them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from chunkwell.errors import UsageError
from chunkwell.read.tables import Snapshot
from chunkwell.versions.commit import check_message
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.write.changes import Changes
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.format.chunk_index import Entry


class Fragment(NamedTuple):
    """A small description of rows that are in the store, but in no version yet."""

    job: str
    id: str
    rows: int
    chunks: dict[str, list[Entry]]


class WriteJob:
    """An append in two steps, as `Dataset.write_job` gives it: tasks write, then one commits.

    Pickle the job to the tasks, and commit the fragments that they return. A task that is retried
    or killed adds nothing, since `gc` removes the chunks of fragments that were never committed.
    A job's pickle holds the dataset's credentials, since its tasks need them.
    """

    def __init__(self, base: Snapshot, on_commit: Callable[[Manifest], None]) -> None:
        self._base, self._id = base, new_id()
        self._on_commit: Callable[[Manifest], None] | None = on_commit
        self._lease = Lease(base.storage.uncached())
        self._lease.hold()

    def __getstate__(self) -> dict[str, Any]:
        with delaying_forks:
            from chunkwell.storage.pickling import ForWorkers  # It imports fsspec.

        # The credentials come first, so that the storages after them can be loaded with them.
        state = {name: value for name, value in vars(self).items() if name != "_login"}
        return {"_login": ForWorkers(self._lease.storage), **state, "_on_commit": None}

    def write(self, rows: Any) -> Fragment:
        """Writes rows to the store, without adding them to any version yet.

        Args:
            rows: anything that `Writer.extend` takes. Each call makes its own chunks, so give it
                many rows.

        Returns:
            A small, opaque fragment that can be pickled. Pass it to `commit`.

        Raises:
            SchemaError: a row is refused.
        """
        manifest = self._base.manifest
        return self._write(manifest, lambda writer: writer.add_all(rows))

    def _write(self, manifest: Manifest, fill: Callable[[RowWriter], Any]) -> Fragment:
        writer = RowWriter(self._lease, manifest.schema, manifest.chunk_size, 0)
        try:
            fill(writer)
            return Fragment(self._id, new_id(), writer.count, writer.finish())
        finally:
            writer.uploads.discard()

    def commit(self, fragments: Iterable[Fragment], message: str = "") -> int:
        """Appends the fragments' rows as one new version, and ends the job.

        Args:
            fragments: what `write` returned, in the order that the rows should have. One that is
                given twice counts once.
            message: text for the history. By default none.

        Returns:
            The number of the version.

        Raises:
            ConflictError: meanwhile a column was added that is not nullable.
            UsageError: a fragment is from another job.
        """
        check_message(message)
        return self._commit(self._changes(self._base.manifest, fragments), message)

    def _changes(self, base: Manifest, fragments: Iterable[Fragment]) -> Changes:
        given = list(fragments)
        if not all(isinstance(part, Fragment) and part.job == self._id for part in given):
            raise UsageError("commit() takes what this job's write() returned")
        distinct = {part.id: part for part in given}.values()
        kinds = {column.id: column.kind for column in base.columns.values()}
        appended = {
            column.id: [entry for part in distinct for entry in part.chunks[name]]
            for name, column in base.columns.items()
        }
        names = {name: column.id for name, column in base.columns.items()}
        return Changes(base, names, kinds, base.attrs, appended, base.imported)

    def _commit(self, changes: Changes, message: str) -> int:
        with self._lease as lease:
            lease.check()
            is_idle = changes.is_empty() and not message
            landed = changes.base if is_idle else changes.commit(lease, message)
        if self._on_commit is not None:
            self._on_commit(landed)
        return landed.version

    def abort(self) -> None:
        """Ends the job without adding any rows."""
        self._lease.release()


class ImportJob(WriteJob):
    """A write job for imports on Ray. `head` is the newest version, before `prepare` changes it."""

    def __init__(
        self,
        head: Snapshot,
        prepare: Callable[[Manifest], Manifest],
        on_commit: Callable[[Manifest], None],
    ) -> None:
        super().__init__(head, on_commit)
        self._prepare, self._prepared, self.lease = prepare, prepare(head.manifest), self._lease

    def write_with(self, fill: Callable[[RowWriter], Any]) -> Fragment:
        return self._write(self._prepared, fill)

    def commit_with(
        self, fragments: Iterable[Fragment], progress: dict[str, Any], message: str
    ) -> None:
        changes = self._changes(self._prepared, fragments)
        self._commit(replace(changes, imported=progress, prepare=self._prepare), message)

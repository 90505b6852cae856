"""The two-step write: any number of processes write chunks, then one commits them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from chunkwell.errors import UsageError
from chunkwell.read.tables import Snapshot
from chunkwell.versions.commit import check_message
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.write.merge import Changes
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.format.chunk_index import Entry


class Fragment(NamedTuple):
    """A small description of rows that are in the store, but in no version yet."""

    job: str
    id: str
    rows: int
    chunks: dict[str, list[Entry]]


class WriteJob:
    """Made by `Dataset.write_job()`. Pickle it to the tasks, and commit the fragments they return.

    A task that is run again writes new chunks. Those whose fragment is not committed go at gc.
    """

    def __init__(self, base: Snapshot, on_commit: Callable[[Manifest], None]) -> None:
        self._base, self._id = base, new_id()
        self._on_commit: Callable[[Manifest], None] | None = on_commit
        self._lease = Lease(base.storage.uncached())
        self._lease.hold()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_on_commit": None}

    def write(self, rows: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> Fragment:
        """Stores rows, given as `Writer.extend` takes them."""
        return self._write(lambda writer: list(writer.extend(rows, lambda: 1 << 62)))

    def _write(self, fill: Callable[[RowWriter], Any]) -> Fragment:
        manifest = self._base.manifest
        writer = RowWriter(self._lease, manifest.schema, manifest.chunk_size, 0)
        try:
            fill(writer)
            return Fragment(self._id, new_id(), writer.count, writer.finish())
        finally:
            writer.uploads.discard()

    def commit(self, fragments: Iterable[Fragment], message: str = "") -> int:
        """Appends the fragments in the order given, as one version. Ends the job."""
        check_message(message)
        return self._commit(fragments, message, self._base.manifest.imported)

    def _commit(self, fragments: Iterable[Fragment], message: str, imported: Any) -> int:
        base, given = self._base.manifest, list(fragments)
        if not all(isinstance(part, Fragment) and part.job == self._id for part in given):
            raise UsageError("commit() takes what this job's write() returned")
        distinct = {part.id: part for part in given}.values()
        kinds = {column.id: column.kind for column in base.columns.values()}
        appended = {
            column.id: [entry for part in distinct for entry in part.chunks[name]]
            for name, column in base.columns.items()
        }
        changes = Changes(base, kinds, base.attrs, appended, imported)
        with self._lease as lease:
            lease.check()
            landed = base if changes.is_empty() and not message else changes.commit(lease, message)
        if self._on_commit is not None:
            self._on_commit(landed)
        return landed.version

    def abort(self) -> None:
        """Ends the job, adding nothing."""
        self._lease.release()


class ImportJob(WriteJob):
    """For importers, which encode rows themselves and keep their progress in the commit."""

    def write_with(self, fill: Callable[[RowWriter], Any]) -> Fragment:
        return self._write(fill)

    def commit_with(self, fragments: Iterable[Fragment], progress: dict[str, Any]) -> None:
        self._commit(fragments, "", progress)

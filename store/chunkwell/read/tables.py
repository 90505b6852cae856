"""A table gives the stored rows behind row numbers. A snapshot is the table of one version."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import DatasetNotFoundError
from chunkwell.pickles import reduced
from chunkwell.read.column import ColumnReader
from chunkwell.read.fetch import Appetite, fetch
from chunkwell.schema import Column
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.deletions import Deletions

_ORDINARY = Appetite()


class Route(NamedTuple):
    snapshot: "Snapshot"
    rows: Array
    """Stored rows of the snapshot."""
    places: Array | None
    """Where they go among the rows asked for. None where the route has them all, in order."""


class Table(ABC):
    """Rows that never change. Row numbers given to a table are int64 and in range."""

    length: int
    schema: Mapping[str, Column]
    snapshots: Sequence["Snapshot"]

    @abstractmethod
    def route(self, rows: Array) -> list[Route]: ...

    @abstractmethod
    def route_one(self, row: int) -> tuple["Snapshot", int]: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for tables with the same rows of the same commits, wherever those are stored."""

    @property
    def remote(self) -> bool:
        return any(snapshot.storage.remote for snapshot in self.snapshots)

    def holding(self, rows: Array, names: Sequence[str], appetite: Appetite) -> "Table":
        """The same table, with some rows of some columns in memory."""
        wanted: dict[Snapshot, list[Array]] = {}
        for route in self.route(rows):
            wanted.setdefault(route.snapshot, []).append(route.rows)
        held = {}
        for snapshot, parts in wanted.items():
            held[snapshot] = twin = copy.copy(snapshot)
            twin.readers = snapshot.readers_for(np.concatenate(parts), names, appetite)
            twin.fetches = False
        return held[self] if isinstance(self, Snapshot) else _Holding(self, held)

    def row_bytes(self, names: Iterable[str]) -> float:
        """The mean stored size of a row of some columns."""
        manifests = [snapshot.manifest for snapshot in self.snapshots]
        size = sum(manifest.columns[name].table.size for name in names for manifest in manifests)
        return size / max(sum(manifest.stored_rows for manifest in manifests), 1)


class _Readers(dict[str, ColumnReader]):
    """Made on first use, so that opening a dataset costs nothing per column."""

    def __init__(self, trees: Trees, manifest: Manifest) -> None:
        self._trees, self._manifest = trees, manifest

    def __missing__(self, name: str) -> ColumnReader:
        reader = ColumnReader(self._trees, name, self._manifest.columns[name])
        if self._manifest.deleted.rows:
            reader.row_number = partial(_row_number, self._trees, self._manifest)
        return self.setdefault(name, reader)


def _row_number(trees: Trees, manifest: Manifest, stored: int) -> int:
    return load_deletions(trees, manifest).row_number(stored)


class Snapshot(Table):
    """One version of one dataset."""

    def __init__(self, trees: Trees, manifest: Manifest) -> None:
        self.trees, self.storage, self.manifest = trees, trees.storage, manifest
        self.length, self.schema = manifest.rows, manifest.schema
        self._has_deleted = manifest.deleted.rows > 0
        self.readers: Mapping[str, ColumnReader] = _Readers(trees, manifest)
        if self.storage.cache_size:
            tables = [column.table for column in manifest.columns.values()]
            self.storage.measure(sum(t.size for t in tables), sum(t.chunks for t in tables))
        self._deletions: Deletions | None = None
        self.fetches = not self.storage.maps
        """Whether reads go by ranges, and so should go through `readers_for`."""

    @property
    def snapshots(self) -> Sequence["Snapshot"]:  # type: ignore[override]
        return [self]  # Not stored: a cycle would keep the maps until a collection.

    def route(self, rows: Array) -> list[Route]:
        return [Route(self, self.deletions.stored(rows) if self._has_deleted else rows, None)]

    def route_one(self, row: int) -> tuple["Snapshot", int]:
        return self, self.deletions.stored_one(row) if self._has_deleted else row

    @property
    def deletions(self) -> Deletions:
        if self._deletions is None:
            self._deletions = load_deletions(self.trees, self.manifest)
        return self._deletions

    def readers_for(
        self, rows: Array, names: Iterable[str], appetite: Appetite = _ORDINARY
    ) -> Mapping[str, ColumnReader]:
        if not self.fetches:
            return self.readers
        return fetch(self.trees, {name: self.readers[name] for name in names}, rows, appetite)

    def __copy__(self) -> "Snapshot":
        twin = Snapshot.__new__(Snapshot)
        vars(twin).update(vars(self))
        return twin

    @property
    def fingerprint(self) -> str:
        return self.manifest.commit_id

    def writable(self) -> "Snapshot":
        """Itself. Raises, before any work is done, if this release cannot commit here."""
        self.manifest.check_changeable(self.storage.name)
        self.storage.check_writable()
        return self

    def remember(self) -> None:
        if self.storage.cache_size:
            self.storage.remember(log.manifest_key(self.manifest.version), self.manifest.encode())

    def release(self) -> None:
        self.trees = Trees(self.storage)
        self.readers = _Readers(self.trees, self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("snapshot", self.storage, self.manifest.version, self.manifest.commit_id)


def reopen(storage: Storage, version: int, commit_id: str) -> Snapshot:
    manifest = log.read_version(storage, version)
    if manifest.commit_id != commit_id:
        raise DatasetNotFoundError(f"the dataset that was pickled is no longer at {storage.name}")
    return Snapshot(Trees(storage), manifest)


class _Holding(Table):
    """Another table, read through snapshots that hold some of its rows in memory."""

    def __init__(self, parent: Table, held: Mapping[Snapshot, Snapshot]) -> None:
        self._parent, self._held = parent, held
        self.length, self.schema, self.snapshots = parent.length, parent.schema, parent.snapshots

    def route(self, rows: Array) -> list[Route]:
        routes = self._parent.route(rows)
        return [Route(self._held.get(r.snapshot, r.snapshot), r.rows, r.places) for r in routes]

    def route_one(self, row: int) -> tuple[Snapshot, int]:
        return self._parent.route_one(row)

    @property
    def fingerprint(self) -> str:
        return self._parent.fingerprint

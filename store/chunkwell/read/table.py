"""Tables: one version of a dataset, and the selections and joins of rows made from such."""

import copy
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import DatasetNotFoundError
from chunkwell.read.column import ColumnReader
from chunkwell.read.fetch import Appetite, fetch
from chunkwell.schema import Column
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.deletions import Deletions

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

    def remember(self) -> None:
        if self.storage.cache_size:
            self.storage.remember(log.manifest_key(self.manifest.version), self.manifest.encode())

    def release(self) -> None:
        self.trees = Trees(self.storage)
        self.readers = _Readers(self.trees, self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.storage, self.manifest.version, self.manifest.commit_id)


def _reopen(storage: Storage, version: int, commit_id: str) -> Snapshot:
    manifest = log.read_version(storage, version)
    if manifest.commit_id != commit_id:
        raise DatasetNotFoundError(f"the dataset that was pickled is no longer at {storage.name}")
    return Snapshot(Trees(storage), manifest)


class Selected(Table):
    """Rows of another table. They are made by a picklable function, which may be much smaller."""

    def __init__(self, parent: Table, rows: range | Array | Callable[[], Array]) -> None:
        self._parent, self._source = parent, rows
        self._rows = rows() if callable(rows) else rows
        self.length, self.schema, self.snapshots = len(self._rows), parent.schema, parent.snapshots

    def route(self, rows: Array) -> list[Route]:
        if isinstance(self._rows, range):
            return self._parent.route(self._rows.start + rows * self._rows.step)
        return self._parent.route(self._rows[rows])

    def route_one(self, row: int) -> tuple[Snapshot, int]:
        return self._parent.route_one(int(self._rows[row]))

    @cached_property
    def fingerprint(self) -> str:
        rows = self._rows
        digest = checksum(repr(rows).encode() if isinstance(rows, range) else rows.data)
        return f"{checksum(self._parent.fingerprint.encode(), digest):016x}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Selected, (self._parent, self._source)


class Joined(Table):
    """Tables one after another, with the columns in `schema`."""

    def __init__(self, parts: Sequence[Table], names: Sequence[str]) -> None:
        self.parts = list(parts)
        self.starts = list(accumulate((part.length for part in parts), initial=0))
        self.length = self.starts[-1]
        self.schema = {name: parts[0].schema[name] for name in names}
        self.snapshots = [snapshot for part in parts for snapshot in part.snapshots]

    def route(self, rows: Array) -> list[Route]:
        owners = np.searchsorted(self.starts, rows, "right") - 1
        present: list[int] = np.unique(owners).tolist() or [0]
        if len(present) == 1:
            return self.parts[present[0]].route(rows - self.starts[present[0]])
        routes = []
        for owner in present:
            places = np.flatnonzero(owners == owner)
            for route in self.parts[owner].route(rows[places] - self.starts[owner]):
                inner = places if route.places is None else places[route.places]
                routes.append(route._replace(places=inner))
        return routes

    def route_one(self, row: int) -> tuple[Snapshot, int]:
        owner = bisect_right(self.starts, row) - 1
        return self.parts[owner].route_one(row - self.starts[owner])

    @cached_property
    def fingerprint(self) -> str:
        return f"{checksum(' '.join(part.fingerprint for part in self.parts).encode()):016x}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, (self.parts, list(self.schema))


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

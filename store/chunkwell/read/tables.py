"""A table maps row numbers to stored rows. A snapshot is the table of one version."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from chunkwell.errors import DatasetNotFoundError
from chunkwell.pickles import reduced
from chunkwell.read import chunks
from chunkwell.schema import Column, Tensor, traits_of
from chunkwell.storage.base import MOUNTED_KEY, Storage
from chunkwell.versions import log
from chunkwell.versions.branch import MAIN, on_branch
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.manifest import Manifest, StoredColumn
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.deletions import Deletions
from chunkwell_encoders.format.parts import TimeRange

if TYPE_CHECKING:
    from chunkwell.read.derivation import Derivation
    from chunkwell.read.windows import Windowed
    from chunkwell.versions.id_map import IdMap

ROW_ID = "_id"
"""The column of row ids, which any table gives when asked, unless one of its own has the name."""
_ID_KIND = Tensor("int64", ())
_PROBED_ROWS = 128
_WINDOW_OVERHEAD_BYTES = 48 << 10  # About one block of events, the least that a window reads.


class TableSchema(dict[str, Column]):
    """A table's kinds by name. It also gives that of `ROW_ID`, without listing it."""

    def __missing__(self, name: str) -> Column:
        if name != ROW_ID:
            raise KeyError(name)
        return _ID_KIND


class Route(NamedTuple):
    """The rows of a read that come from one snapshot."""

    snapshot: "Snapshot"
    rows: Array
    """Stored rows of the snapshot."""
    places: Array | None
    """Their indices among the requested rows. None if this route has all of them, in order."""
    layers: tuple[tuple["Layer", Array], ...] = ()
    """Each layer passed through, with the rows in it. Nearest the snapshot first."""

    @property
    def windows(self) -> list[tuple["Windowed", Array]]:
        """The `layers` that cut in time."""
        return [cast("tuple[Windowed, Array]", one) for one in self.layers if one[0].cuts_time]

    def adding(self, name: str) -> tuple["Layer", Array] | None:
        """Returns the one of the `layers` whose values a column has, or None if it is stored."""
        for one in reversed(self.layers):
            if name in one[0].added:
                return one
        return None


OneRoute = tuple["Snapshot", int, tuple[tuple["Layer", int], ...]]
"""A `Route` for one row: its snapshot, its stored row and its `layers`."""


class Assembled(NamedTuple):
    """What is known of a column whose values `pack` or `steps` makes as they are read."""

    shape: Shape | None
    """The shape of every value, if they all have one."""
    has_offsets_axis: bool = False


class Table(ABC):
    """An immutable sequence of rows. Row numbers passed to a table must be int64 and in range."""

    length: int
    schema: TableSchema
    depth = 0
    """How many tables lie between this one and its furthest snapshot."""
    has_windows = False
    """Whether any row is a window in time of a stored row."""
    assembled: Mapping[str, Assembled] = MappingProxyType({})
    """The columns that are assembled in any row."""
    derivation: "Derivation | None" = None
    """How it was made from other tables, if that is known. A pickle does not keep it."""

    @property
    @abstractmethod
    def snapshots(self) -> Sequence["Snapshot"]:
        """The versions that this table's rows come from, in order."""

    @abstractmethod
    def route(self, rows: Array) -> list[Route]: ...

    @abstractmethod
    def route_one(self, row: int) -> OneRoute: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for tables with the same rows of the same commits, wherever those are stored."""

    @property
    def has_layers(self) -> bool:
        """Whether any row is a window, a pack or a step, and so no whole stored row."""
        return self.has_windows or bool(self.assembled)

    @property
    def remote(self) -> bool:
        return any(snapshot.storage.remote for snapshot in self.snapshots)

    def stored_bytes(self, names: Iterable[str]) -> int:
        """Returns the stored size of these columns, summed over the whole of each snapshot."""
        stored = [snapshot.manifest.columns for snapshot in self.snapshots]
        return sum(some[name].table.size for name in names for some in stored if name in some)

    def row_bytes(self, names: Iterable[str]) -> float:
        """The mean stored size of a row of some columns."""
        if self.has_layers:
            return self.typical_row_bytes(names)
        rows = sum(snapshot.manifest.stored_rows for snapshot in self.snapshots)
        return self.stored_bytes(names) / max(rows, 1)

    def typical_row_bytes(self, names: Iterable[str]) -> float:
        """Estimates `row_bytes` for this table's own rows, which in a view may be unusually large.

        It samples the chunks that hold some evenly spaced rows, and reads only chunk tables.
        """
        rows = np.linspace(0, self.length - 1, min(self.length, _PROBED_ROWS)).astype(np.int64)
        total = 0.0
        names = list(names)
        for route in self.route(rows):
            snapshot, stored, columns = route.snapshot, route.rows, []
            for name in names:
                if adding := route.adding(name):
                    total += len(stored) * adding[0].added_bytes(name)
                elif name in snapshot.schema:
                    columns.append(snapshot.columns[name])
            share = math.prod([table.share for table, _ in route.windows])
            snapshot.trees.load_pages([(column.stored.table, stored) for column in columns])
            for column, start, entry, _ in (p for one in columns for p in one.places(stored)):
                inside = np.count_nonzero((start <= stored) & (stored < start + entry.rows))
                size = (entry.size + entry.tile_bytes) / entry.rows
                if column.codec.is_timed:
                    size = min(size, size * share + _WINDOW_OVERHEAD_BYTES)
                total += inside * size
        return total / max(len(rows), 1)


class Layer(Table):
    """A table whose rows are made from parts of its parent's rows, with columns of its own."""

    cuts_time = False
    """Whether this is a table of windows."""

    def __init__(self, parent: Table, length: int, kinds: Mapping[str, Column]) -> None:
        self.parent, self.length, self.depth = parent, length, parent.depth + 1
        self.schema, trees = TableSchema({**parent.schema, **kinds}), parent.snapshots[0].trees
        self.added = {n: chunks.OpenColumn(trees, n, StoredColumn("", k)) for n, k in kinds.items()}
        """The columns whose values are not the parent's."""
        self.has_windows = self.cuts_time or parent.has_windows
        self.assembled = {n: one for n, one in parent.assembled.items() if n not in kinds}

    @abstractmethod
    def sources(self, rows: Array) -> Array:
        """Returns the parent's row that each row comes from, or the first if there are several."""

    def added_bytes(self, name: str) -> float:
        """Estimates a row's share of the stored bytes that an `added` column is made from."""
        return 0.0

    @property
    def snapshots(self) -> Sequence["Snapshot"]:
        return self.parent.snapshots

    def route(self, rows: Array) -> list[Route]:
        return [
            Route(
                snapshot, stored, places, (*inner, (self, rows if places is None else rows[places]))
            )
            for snapshot, stored, places, inner in self.parent.route(self.sources(rows))
        ]

    def route_one(self, row: int) -> OneRoute:
        snapshot, stored, inner = self.parent.route_one(self._source(row))
        return snapshot, stored, (*inner, (self, row))

    def _source(self, row: int) -> int:
        return int(self.sources(np.array([row]))[0])


class _Columns(dict[str, chunks.OpenColumn]):
    """Creates each `Column` on first use, so that opening a dataset costs nothing per column."""

    def __init__(self, trees: Trees, manifest: Manifest) -> None:
        self._trees, self._manifest = trees, manifest

    def __missing__(self, name: str) -> chunks.OpenColumn:
        trees, manifest = self._trees, self._manifest
        if name not in manifest.columns:  # The ids, which have no chunks.
            return self.setdefault(name, chunks.OpenColumn(trees, name, StoredColumn("", _ID_KIND)))
        row_number = partial(_row_number, trees, manifest) if manifest.deleted.rows else int
        return self.setdefault(
            name, chunks.OpenColumn(trees, name, manifest.columns[name], row_number)
        )


def _row_number(trees: Trees, manifest: Manifest, stored: int) -> int:
    return load_deletions(trees, manifest).row_number(stored)


class Snapshot(Table):
    """One version of one dataset."""

    is_pinned = False
    """Whether it was opened by its tag or number."""

    def __init__(self, trees: Trees, manifest: Manifest) -> None:
        self.trees, self.storage, self.manifest = trees, trees.storage, manifest
        self.length, self.schema = manifest.rows, TableSchema(manifest.schema)
        self._has_deleted = manifest.deleted.rows > 0
        self.columns: Mapping[str, chunks.OpenColumn] = _Columns(trees, manifest)
        if self.storage.cache_size:  # A mount needs to know whether the dataset fits its cache.
            tables = [column.table for column in manifest.columns.values()]
            tiled = [c.table for c in manifest.columns.values() if traits_of(c.kind).tile_kind]
            of_tiles = sum(table.rows + table.size // manifest.chunk_size for table in tiled)
            chunk_count = sum(table.chunks for table in tables) + of_tiles
            self.storage.measure(sum(table.size for table in tables), chunk_count)
        self._deletions: Deletions | None = None
        self._ids: IdMap | None = None

    @property
    def snapshots(self) -> Sequence["Snapshot"]:
        return [self]  # Not cached: a cycle would keep maps open until a garbage collection.

    def route(self, rows: Array) -> list[Route]:
        return [Route(self, self.deletions.stored(rows) if self._has_deleted else rows, None)]

    def route_one(self, row: int) -> OneRoute:
        return self, self.deletions.stored_one(row) if self._has_deleted else row, ()

    @property
    def deletions(self) -> Deletions:
        if self._deletions is None:
            self._deletions = load_deletions(self.trees, self.manifest)
        return self._deletions

    @property
    def ids(self) -> "IdMap":
        if (ids := self._ids) is None:
            module = imported("chunkwell.versions.id_map")
            ids = self._ids = module.IdMap(self.storage, self.manifest, self.deletions)
        return ids

    def newest(self) -> "Snapshot":
        """Returns the newest version of this branch, which may be this one."""
        manifest = log.read_newest(self.storage, self.manifest.version)
        if manifest.commit_id == self.manifest.commit_id:
            return self
        log.check_not_replaced(self.storage.uncached(), self.manifest)
        return Snapshot(self.trees, manifest)

    def typical_row_bytes(self, names: Iterable[str]) -> float:
        return self.row_bytes(names)

    @property
    def fingerprint(self) -> str:
        return self.manifest.commit_id

    @property
    def location(self) -> str:
        """The dataset's location, which is the same on every branch."""
        return on_branch(self.storage, MAIN).name

    def writable(self) -> "Snapshot":
        """Returns self, or raises before any work is done if this release cannot commit here."""
        self.manifest.check_changeable(self.storage.name)
        self.storage.check_can_commit()
        return self

    def remember(self) -> None:
        """Saves the manifest in the mount cache, if any, so that this version can open offline."""
        if self.storage.cache_size:
            for key in log.manifest_key(self.manifest.version), MOUNTED_KEY:
                self.storage.remember(key, self.manifest.encode())

    def release(self) -> None:
        """Empties the caches in place, since reads on other threads may be using them."""
        self.trees.forget_pages()
        self._ids = None
        for column in list(self.columns.values()):
            column.release()

    def __reduce__(self) -> tuple[Any, ...]:
        manifest = self.manifest
        # A checkpoint that holds a handle must load even where the store cannot be read.
        spare = [manifest.encode()] if self.storage.has_credentials else []
        return reduced("snapshot", self.storage, manifest.version, manifest.commit_id, *spare)


def reopen(storage: Storage, version: int, commit_id: str, spare: bytes = b"") -> Snapshot:
    """Unpickles a snapshot, checking that the version still has the same commit."""
    if spare and storage.lacks_credentials:
        manifest = log.parse(storage, version, spare)
    else:
        manifest = log.read_version(storage, version)
    if manifest.commit_id != commit_id:
        raise DatasetNotFoundError(f"the dataset that was pickled is no longer at {storage.name}")
    return Snapshot(Trees(storage), manifest)


def time_ranges(route: Route) -> list[TimeRange]:
    """Returns the time range of each of a route's windows, in its stored row's time.

    A window of another window is clipped to that window.
    """
    (table, rows), *outer = route.windows
    origins, ends = table.times(rows)
    lows = origins
    for table, rows in outer:
        starts, own_ends = table.times(rows)
        ends, origins = np.minimum(ends, origins + own_ends), origins + starts
        lows = np.maximum(lows, origins)
    return list(map(TimeRange, lows.tolist(), (ends - 1).tolist(), origins.tolist()))

"""Tables made of other tables' rows.

Views are often made from views, in a loop. `selected` and `concatenated` keep such tables shallow,
since reading and pickling go through every level.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, groupby, pairwise
from typing import Any

import numpy as np

from chunkwell.pickles import reduced
from chunkwell.read.tables import ROW_ID, Assembled, OneRoute, Route, Snapshot, Table, TableSchema
from chunkwell.schema import Column
from chunkwell.schema.annotations import joint_kind, plain_kind
from chunkwell_encoders.base import Array, checksum

_MAX_DEPTH = 24
_PARTS_TO_GROUP, _DEDUPLICATE_FROM = 32, 4096


class Selected(Table):
    """Chosen rows of another table.

    `rows` may be a picklable function that returns them, which keeps the pickle small.
    """

    def __init__(self, parent: Table, rows: range | Array | Callable[[], Array]) -> None:
        self._parent, self._source = parent, rows
        self._rows = rows() if callable(rows) else rows
        self._digest: int | None = None
        self.length, self.schema, self.depth = len(self._rows), parent.schema, parent.depth + 1
        self.has_windows, self.assembled = parent.has_windows, parent.assembled

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        return self._parent.snapshots

    def route(self, rows: Array) -> list[Route]:
        if isinstance(self._rows, range):
            return self._parent.route(self._rows.start + rows * self._rows.step)
        return self._parent.route(self._rows[rows])

    def route_one(self, row: int) -> OneRoute:
        return self._parent.route_one(int(self._rows[row]))

    @property
    def fingerprint(self) -> str:
        if self._digest is None:
            rows = self._rows
            self._digest = checksum(repr(rows).encode() if isinstance(rows, range) else rows.data)
        return f"{checksum(self._parent.fingerprint.encode(), self._digest):016x}"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("selected", self._parent, self._source)


class Joined(Table):
    """The concatenation of several tables, limited to the columns in `names`.

    `concatenated` may flatten or regroup the tables that it was given. `given_lengths` and
    `fingerprint` then describe those original tables rather than `parts`.
    """

    def __init__(
        self,
        parts: Sequence[Table],
        names: Sequence[str],
        given_lengths: Sequence[int] | None = None,
        fingerprint: str | None = None,
    ) -> None:
        self.parts = list(parts)
        lengths = [part.length for part in parts]
        self.given_lengths, self._fingerprint = given_lengths or lengths, fingerprint
        self._starts = list(accumulate(lengths, initial=0))
        self._firsts, self._ends = np.array(self._starts), np.array(self._starts[1:])
        self.length, self.depth = self._starts[-1], 1 + max([part.depth for part in parts])
        self.height: int = 1 + max(map(_height, parts))
        """How many levels of `Joined` are directly nested here, counting this one."""
        self.schema = _joint_schema(parts, names)
        self.has_windows = any([part.has_windows for part in parts])
        self.assembled = _joint_assembled(parts)
        self._snapshots: list[Snapshot] | None = None

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        if self._snapshots is None:
            found = [snapshot for part in self.parts for snapshot in part.snapshots]
            # Repeatedly joining two selections of one view would double the list each time.
            self._snapshots = (
                found if len(found) < _DEDUPLICATE_FROM else list(dict.fromkeys(found))
            )
        return self._snapshots

    def route(self, rows: Array) -> list[Route]:
        routes, owners = [], self._ends.searchsorted(rows, "right")
        within = rows - self._firsts[owners]
        for owner, places in _group_by_owner(owners):
            if places is None:
                return self.parts[owner].route(within)
            routes += _placed(self.parts[owner].route(within[places]), places)
        return routes

    def route_one(self, row: int) -> OneRoute:
        owner = bisect_right(self._starts, row) - 1
        return self.parts[owner].route_one(row - self._starts[owner])

    @property
    def fingerprint(self) -> str:
        return self._fingerprint or _joint_fingerprint(self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(
            "joined", self.parts, list(self.schema), self.given_lengths, self._fingerprint
        )


class Listed(Table):
    """A flattened table, which stores for each row the index of its owner and its row there.

    Owners are numbered through `snapshots` and then `layers`. Rows of a snapshot are stored rows.
    """

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        layers: Sequence[Table],
        owners: Array,
        rows: Array,
        schema: Mapping[str, Column],
        fingerprint: str,
    ) -> None:
        self._snapshots, self.layers, self.owners, self.rows = snapshots, layers, owners, rows
        self.length, self.schema, self._fingerprint = len(rows), TableSchema(schema), fingerprint
        self.has_windows = any([layer.has_windows for layer in layers])
        has_stored = layers and owners.min(initial=len(snapshots)) < len(snapshots)
        self.assembled = _joint_assembled([*layers, *snapshots] if has_stored else layers)

    @classmethod
    def of(cls, table: Table) -> "Listed":
        """Flattens any table, keeping its rows, schema and fingerprint."""
        snapshots = table.snapshots
        numbers: dict[Table, int] = {snapshot: number for number, snapshot in enumerate(snapshots)}
        distinct = len(numbers)  # `snapshots` may have repeats.
        owners, rows = np.empty(table.length, np.int32), np.empty(table.length, np.int64)
        for snapshot, stored, places, layers in table.route(np.arange(table.length)):
            where = slice(None) if places is None else places
            owner, rows[where] = layers[-1] if layers else (snapshot, stored)
            owners[where] = numbers.setdefault(owner, len(snapshots) + len(numbers) - distinct)
        return cls(
            snapshots, list(numbers)[distinct:], owners, rows, table.schema, table.fingerprint
        )

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        return self._snapshots

    def route(self, rows: Array) -> list[Route]:
        if not len(rows):
            # Any owner that has every column will do. A snapshot may lack those of layers.
            names = self.schema.keys() - {ROW_ID}
            whole = (one for one in self._snapshots if names <= one.schema.keys())
            return next(chain(self.layers, whole)).route(rows)
        owner_rows, routes = self.rows[rows], []
        for owner, places in _group_by_owner(self.owners[rows]):
            own = owner_rows if places is None else owner_rows[places]
            if owner < len(self._snapshots):
                routes.append(Route(self._snapshots[owner], own, places))
            else:
                routes += _placed(self._layer(owner).route(own), places)
        return routes

    def _layer(self, owner: int) -> Table:
        return self.layers[owner - len(self._snapshots)]

    def route_one(self, row: int) -> OneRoute:
        owner, owner_rows = self.owners.item(row), self.rows.item(row)
        if owner < len(self._snapshots):
            return self._snapshots[owner], owner_rows, ()
        return self._layer(owner).route_one(owner_rows)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._snapshots, self.layers, self.owners, self.rows
        return reduced("listed", *rows, dict(self.schema), self._fingerprint)


def selected(parent: Table, rows: range | Array | Callable[[], Array]) -> Table:
    table = Selected(parent, rows)
    return table if table.depth <= _MAX_DEPTH else Listed.of(table)


def concatenated(tables: Sequence[Table], names: Sequence[str]) -> Joined:
    """Joins tables, keeping the result shallow.

    An input that is itself a `Joined` is replaced by its parts. A long run of parts of equal height
    is then grouped into one part, so that the list stays short too.
    """
    parts = [part for t in tables for part in (t.parts if isinstance(t, Joined) else [t])]
    if len(parts) > len(tables):
        runs = [list(run) for _, run in groupby(parts, _height)]
        parts = [
            part
            for run in runs
            for part in (run if len(run) < _PARTS_TO_GROUP else [Joined(run, names)])
        ]
    return Joined(parts, names, [table.length for table in tables], _joint_fingerprint(tables))


def _joint_schema(tables: Sequence[Table], names: Sequence[str]) -> TableSchema:
    """Returns the schema of the concatenation. Only annotation kinds may differ between tables."""
    schema = TableSchema({name: tables[0].schema[name] for name in names})
    for name, kind in schema.items():
        if (plain := plain_kind(kind)) is not kind:
            schema[name] = joint_kind([table.schema[name] for table in tables]) or plain
    return schema


def _joint_assembled(tables: Sequence[Table]) -> dict[str, Assembled]:
    joint = {name: one for table in tables for name, one in table.assembled.items()}
    for name, one in joint.items():
        if any(table.assembled.get(name) != one for table in tables):
            joint[name] = one._replace(shape=None)
    return joint


def _placed(routes: list[Route], places: Array | None) -> list[Route]:
    """Rebases routes made for the subset of a batch at `places` onto the whole batch."""
    if places is None:
        return routes
    return [
        Route(snapshot, rows, places if own is None else places[own], layers)
        for snapshot, rows, own, layers in routes
    ]


def _height(table: Table) -> int:
    return table.height if isinstance(table, Joined) else 0


def _joint_fingerprint(tables: Sequence[Table]) -> str:
    return f"{checksum(' '.join(table.fingerprint for table in tables).encode()):016x}"


def _group_by_owner(owners: Array) -> Iterator[tuple[int, Array | None]]:
    """Yields each owner with its indices in `owners`, or with None if it is the only owner.

    An empty array yields owner 0.
    """
    if not len(owners) or owners.min() == owners.max():
        yield int(owners[0]) if len(owners) else 0, None
        return
    order = np.argsort(owners, kind="stable")
    owners = owners[order]
    ends = [*((owners[1:] != owners[:-1]).nonzero()[0] + 1).tolist(), len(owners)]
    for start, end in pairwise([0, *ends]):
        yield owners.item(start), order[start:end]

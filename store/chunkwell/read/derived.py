"""Tables made of other tables' rows.

Views are often made from views, in a loop. `selected` and `concatenated` keep such tables shallow,
since reading and pickling go through every level.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from chunkwell.pickles import reduced
from chunkwell.read.tables import OneRoute, Route, Snapshot, Table
from chunkwell.schema import Column, joint_kind, plain_kind
from chunkwell_encoders.base import Array, checksum

_MAX_DEPTH = 24
_PARTS_TO_GROUP, _MOST_REPEATS = 32, 4096


class Selected(Table):
    """Rows of another table. They are made by a picklable function, which may be much smaller."""

    def __init__(self, parent: Table, rows: range | Array | Callable[[], Array]) -> None:
        self._parent, self._source = parent, rows
        self._rows = rows() if callable(rows) else rows
        self._digest: int | None = None
        self.length, self.schema, self.depth = len(self._rows), parent.schema, parent.depth + 1
        self.has_windows = parent.has_windows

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
    """Tables one after another, with the columns in `schema`.

    `given_lengths` and `fingerprint` are those of the tables that were joined, where `parts` has
    their rows in other groups.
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
        self._ends = np.array(self._starts[1:])
        self.length, self.depth = self._starts[-1], 1 + max([part.depth for part in parts])
        self.height: int = 1 + max(map(_height, parts))
        """The levels of `Joined` from here down."""
        self.schema = _joint_schema(parts, names)
        self.has_windows = any([part.has_windows for part in parts])
        self._snapshots: list[Snapshot] | None = None

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        if self._snapshots is None:
            found = [snapshot for part in self.parts for snapshot in part.snapshots]
            # Joining two selections of one view, in a loop, would double them each time.
            self._snapshots = found if len(found) < _MOST_REPEATS else list(dict.fromkeys(found))
        return self._snapshots

    def route(self, rows: Array) -> list[Route]:
        routes = []
        for owner, places in _by_owner(self._ends.searchsorted(rows, "right")):
            if places is None:
                return self.parts[owner].route(rows - self._starts[owner])
            routes += _placed(self.parts[owner].route(rows[places] - self._starts[owner]), places)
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
    """A table written out: for each row, its owner's place in a list and its row there.

    The owners are the `snapshots`, whose rows are stored rows, and then any tables of `windows`.
    """

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        windows: Sequence[Table],
        owners: Array,
        rows: Array,
        schema: Mapping[str, Column],
        fingerprint: str,
    ) -> None:
        self._snapshots, self.windows, self.owners, self.rows = snapshots, windows, owners, rows
        self.length, self.schema, self._fingerprint = len(rows), dict(schema), fingerprint
        self.has_windows = bool(windows)

    @classmethod
    def of(cls, table: Table) -> "Listed":
        snapshots = table.snapshots
        numbers: dict[Table, int] = {snapshot: number for number, snapshot in enumerate(snapshots)}
        distinct = len(numbers)
        owners, rows = np.empty(table.length, np.int32), np.empty(table.length, np.int64)
        for snapshot, stored, places, windows in table.route(np.arange(table.length)):
            where = slice(None) if places is None else places
            owner, rows[where] = windows[-1] if windows else (snapshot, stored)
            owners[where] = numbers.setdefault(owner, len(snapshots) + len(numbers) - distinct)
        of_windows = list(numbers)[distinct:]
        return cls(snapshots, of_windows, owners, rows, table.schema, table.fingerprint)

    @property
    def snapshots(self) -> Sequence[Snapshot]:
        return self._snapshots

    def route(self, rows: Array) -> list[Route]:
        theirs, routes = self.rows[rows], []
        for owner, places in _by_owner(self.owners[rows]):
            own = theirs if places is None else theirs[places]
            if owner < len(self._snapshots) and (len(rows) or not self.windows):
                routes.append(Route(self._snapshots[owner], own, places))
            else:
                routes += _placed(self._table_of_windows(owner).route(own), places)
        return routes

    def _table_of_windows(self, owner: int) -> Table:
        return self.windows[max(owner - len(self._snapshots), 0)]

    def route_one(self, row: int) -> OneRoute:
        owner, theirs = self.owners.item(row), self.rows.item(row)
        if owner < len(self._snapshots):
            return self._snapshots[owner], theirs, ()
        return self._table_of_windows(owner).route_one(theirs)

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self._snapshots, self.windows, self.owners, self.rows
        return reduced("listed", *rows, self.schema, self._fingerprint)


def selected(parent: Table, rows: range | Array | Callable[[], Array]) -> Table:
    table = Selected(parent, rows)
    return table if table.depth <= _MAX_DEPTH else Listed.of(table)


def concatenated(tables: Sequence[Table], names: Sequence[str]) -> Joined:
    """The parts of joined tables are taken in, and a long run of like parts becomes one."""
    parts = [part for t in tables for part in (t.parts if isinstance(t, Joined) else [t])]
    if len(parts) > len(tables):
        runs = [list(run) for _, run in groupby(parts, _height)]
        parts = [
            part
            for run in runs
            for part in (run if len(run) < _PARTS_TO_GROUP else [Joined(run, names)])
        ]
    return Joined(parts, names, [table.length for table in tables], _joint_fingerprint(tables))


def _joint_schema(tables: Sequence[Table], names: Sequence[str]) -> dict[str, Column]:
    """Only annotations can differ in what they mean, and still be joined."""
    schema = {name: tables[0].schema[name] for name in names}
    for name, kind in schema.items():
        if (plain := plain_kind(kind)) is not kind:
            schema[name] = joint_kind([table.schema[name] for table in tables]) or plain
    return schema


def _placed(routes: list[Route], places: Array | None) -> list[Route]:
    """Routes for the rows at some places, as routes among all the rows."""
    if places is None:
        return routes
    return [
        one._replace(places=places if one.places is None else places[one.places]) for one in routes
    ]


def _height(table: Table) -> int:
    return table.height if isinstance(table, Joined) else 0


def _joint_fingerprint(tables: Sequence[Table]) -> str:
    return f"{checksum(' '.join(table.fingerprint for table in tables).encode()):016x}"


def _by_owner(owners: Array) -> Iterator[tuple[int, Array | None]]:
    """Each owner with its places, or with None where it has them all. No rows go to owner 0."""
    if not len(owners) or owners.min() == owners.max():
        yield int(owners[0]) if len(owners) else 0, None
        return
    order = np.argsort(owners, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        yield int(owners[places[0]]), places

"""Views of some columns, and the tables behind `select`, `filter`, `split` and `concat`."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.pickles import reduced, restore
from chunkwell.read.tables import Route, Snapshot, Table
from chunkwell.schema import Column, read_alike
from chunkwell.util.failures import blame_row
from chunkwell.util.permutation import derive_key, shuffled
from chunkwell_encoders.base import Array, checksum


class View(NamedTuple):
    """Some columns of a table."""

    table: Table
    names: Sequence[str]

    @property
    def schema(self) -> dict[str, Column]:
        return {name: self.table.schema[name] for name in self.names}


class Handle:
    """The base of `Dataset`, for the layers below it to take as an argument."""

    _table: Table
    _names: Sequence[str]


def view_of(dataset: Handle) -> View:
    if not isinstance(dataset, Handle):
        raise UsageError(f"expected a Chunkwell dataset or view, found {type(dataset).__name__}")
    return View(dataset._table, dataset._names)


class Selected(Table):
    """Rows of another table. They are made by a picklable function, which may be much smaller."""

    def __init__(self, parent: Table, rows: range | Array | Callable[[], Array]) -> None:
        self._parent, self._source = parent, rows
        self._rows = rows() if callable(rows) else rows
        self._digest: int | None = None
        self.length, self.schema, self.snapshots = len(self._rows), parent.schema, parent.snapshots

    def route(self, rows: Array) -> list[Route]:
        if isinstance(self._rows, range):
            return self._parent.route(self._rows.start + rows * self._rows.step)
        return self._parent.route(self._rows[rows])

    def route_one(self, row: int) -> tuple[Snapshot, int]:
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

    @property
    def fingerprint(self) -> str:
        return f"{checksum(' '.join(part.fingerprint for part in self.parts).encode()):016x}"

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("joined", self.parts, list(self.schema))


def filtered(
    table: Table, rows: Iterable[dict[str, Any]], keep: Callable[[dict[str, Any]], Any]
) -> Table:
    kept = np.zeros(table.length, bool)
    for number, row in enumerate(rows):
        try:
            kept[number] = bool(keep(row))
        except Exception as error:
            raise blame_row(error, number, "the filter") from error
    return Selected(table, np.flatnonzero(kept))


def split(table: Table, shares: Sequence[float], seed: int) -> list[Table]:
    try:
        sizes = np.array(shares, np.float64).reshape(-1)
    except (TypeError, ValueError):
        sizes = np.zeros(0)
    total = sizes.sum()
    is_counts = total == table.length and (sizes == sizes.round()).all()
    if not len(sizes) or not (sizes >= 0).all() or not (is_counts or abs(total - 1) < 1e-6):
        raise UsageError(
            f"split takes fractions that add up to 1, or counts that add up to {table.length}; "
            f"found {shares!r}"
        )
    ends = np.round(sizes.cumsum() / (total or 1) * table.length).astype(np.int64).tolist()
    return [
        Selected(table, partial(restore, "split rows", table.length, seed, start, end))
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def split_rows(length: int, seed: int, start: int, end: int) -> Array:
    return np.sort(shuffled(derive_key("split", seed), length)[start:end])


def joined(datasets: Sequence[Handle]) -> Table:
    if not datasets or not all(isinstance(dataset, Handle) for dataset in datasets):
        raise UsageError("concat takes a list of one or more datasets or views")
    parts = list(map(view_of, datasets))
    first = parts[0].schema
    for number, part in enumerate(parts):
        if part.schema.keys() != first.keys():
            raise SchemaError(
                f"dataset {number} has columns {list(part.schema)}, dataset 0 has {list(first)}; "
                "select(columns=...) those that they share"
            )
        for name, kind in part.schema.items():
            if not read_alike(kind, first[name]):
                raise SchemaError(
                    f"column {name!r} differs: it is {kind!r} in dataset {number}, "
                    f"and {first[name]!r} in dataset 0"
                )
    return Joined([part.table for part in parts], list(first))

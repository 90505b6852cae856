"""Gives the ids of a table's rows, and finds rows by their ids."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import IndexTypeError, RowError
from chunkwell.read.derivation import derived
from chunkwell.read.derived import selected
from chunkwell.read.indices import LEAST_ID
from chunkwell.read.tables import Snapshot, Table
from chunkwell.util.arguments import number_list
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import expand_spans


class KnownRow(int):
    """A row number that remembers its row, for a writer whose numbers are another version's."""

    id: int
    dataset_id: str


def known_rows(table: Table, rows: Sequence[int]) -> list[int]:
    """Returns the numbers as `KnownRow`s, unless they are not whole stored rows."""
    if table.has_layers:
        return list(rows)
    known = list(map(KnownRow, rows))
    for snapshot, stored, places, _ in table.route(np.array(rows, np.int64)):
        own = known if places is None else [known[place] for place in places]
        for row, one in zip(own, snapshot.ids.of_stored(stored).tolist(), strict=True):
            row.id, row.dataset_id = one, snapshot.manifest.dataset_id
    return list(known)


def ids_of(table: Table, rows: Array | None = None) -> Array:
    """Returns the ids of some rows, or by default of all."""
    rows = np.arange(table.length) if rows is None else rows
    ids = np.empty(len(rows), np.int64)
    for snapshot, stored, places, _ in table.route(rows):
        ids[slice(None) if places is None else places] = snapshot.ids.of_stored(stored)
    return ids


def id_array(given: Any) -> Array:
    """Converts one id, or any container of them, to an int64 array with one axis."""
    ids = np.array([None])
    if not isinstance(given, str | bytes | Mapping):
        is_array = hasattr(given, "__array__") or not isinstance(given, Iterable)
        with suppress(TypeError, ValueError):
            given = given.cpu() if hasattr(given, "cpu") else given
            ids = np.asarray(given if is_array or isinstance(given, Sequence) else list(given))
            ids = np.array(ids.tolist()) if ids.dtype == object else ids
    if ids.dtype.kind == "f" and ids.size:
        raise IndexTypeError(
            "the ids are floats, which cannot hold them exactly; keep them as int64. pandas makes "
            "floats of them where one is missing, and in iterrows() and to_numpy()"
        )
    if ids.dtype.kind == "U" and ids.size:
        raise IndexTypeError(f"the ids are text, such as {str(ids.flat[0])!r:.40}; make them int64")
    if ids.ndim > 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise IndexTypeError(f"ids are integers, as in ds.ids, none missing; found {given!r:.80}")
    return ids.reshape(-1).astype(np.int64, copy=False)


def find_rows(table: Table, ids: Array) -> tuple[Array, Array]:
    """Returns the rows that have each id in turn, and the ids that no row has.

    Several rows of a view may have one id, as the windows of a recording do.
    """
    if isinstance(table, Snapshot):
        rows = table.ids.rows_of(ids)
        return (rows, ids[:0]) if rows.min(initial=0) == 0 else (rows[rows >= 0], ids[rows < 0])
    own = ids_of(table)
    order = own.argsort(kind="stable")
    firsts, ends = (own[order].searchsorted(ids, side) for side in ("left", "right"))
    return order[expand_spans(firsts, ends - firsts)], ids[firsts == ends]


def with_ids(table: Table, given: Any) -> Table:
    """Selects the rows that `find_rows` gives for a user's ids, or raises if one is missing."""
    rows, missing = find_rows(table, ids := id_array(given))
    if len(missing):
        check_are_ids(missing)
        place = "this version" if isinstance(table, Snapshot) else "this view"
        raise RowError(
            f"{place} has no row with the id{'s' * (len(missing) > 1)} {number_list(missing)}. To "
            "leave out those it lacks, such as deleted rows, pass ids[np.isin(ids, ds.ids)]"
        )
    return derived(selected(table, rows), partial(with_ids, given=ids), [table], is_rule=False)


def check_are_ids(missing: Array) -> None:
    """Raises if some numbers that no row has as its id were plainly never ids."""
    if len(small := missing[missing < LEAST_ID]):
        raise RowError(f"{small[0]} is not an id; for the ids of row numbers, use ds.ids[rows]")
    # By chance, about one id in 500 is exactly a float.
    if len(missing) > 3 and (missing.astype(float).astype(np.uint64) == missing.view("u8")).all():
        raise RowError(f"ids such as {missing[0]} were rounded by floats; keep them as int64")


def stored_in(target: Snapshot, source: Snapshot, stored: Array) -> Array:
    """Converts stored rows of `source` to those of `target`, a version of the same branch.

    A row that `target` lacks gives -1, and so may one that it has deleted.
    """
    if source.manifest.layout == target.manifest.layout or not len(stored):
        return np.where(stored < target.manifest.stored_rows, stored, -1)
    rows = target.ids.rows_of(source.ids.of_stored(stored))
    return np.where(rows < 0, -1, target.deletions.stored(rows))

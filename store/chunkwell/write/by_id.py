"""Finds the rows that a writer edits by their ids."""

import warnings
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.ids import KnownRow, ids_of, with_ids
from chunkwell.read.indices import one_row
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import Handle, view_of
from chunkwell.util.arguments import number_list
from chunkwell.write.edits import Edits, before_commit
from chunkwell_encoders.base import Array


def ids_to_delete(rows: Any, opened: Snapshot) -> Array | None:
    """Returns the ids of a view or of `KnownRow`s, and None for other row numbers."""
    if not isinstance(rows, Handle):
        listed = rows if isinstance(rows, list) else [rows]
        are_known = listed and all(is_known(row, opened) for row in listed)
        return np.array([row.id for row in listed]) if are_known else None
    table = view_of(rows).table
    if any(one.manifest.dataset_id != opened.manifest.dataset_id for one in table.snapshots):
        raise UsageError(f"the view has rows of another dataset than {opened.location}")
    if table.has_layers:
        raise UsageError(
            "a window cannot be deleted, nor can a step or a packed row; for the whole rows that "
            "windows or steps are cut from, pass ds.select(ids=view.ids)"
        )
    return ids_of(table)


def is_known(row: Any, opened: Snapshot) -> bool:
    return type(row) is KnownRow and row.dataset_id == opened.manifest.dataset_id


def stored_row(row: Any, opened: Snapshot) -> int:
    """Returns the stored row for a number in `opened`, or for a `KnownRow` of any version."""
    if is_known(row, opened):
        return with_ids(opened, row.id).route_one(0)[1]
    return opened.route_one(one_row(row, opened.length))[1]


def find_stored(newest: Snapshot, ids: Array, edits: Edits) -> Array:
    """Moves the edits to `newest`, and returns its stored row for each id, or -1."""
    rows = newest.ids.rows_of(ids)
    with before_commit():
        edits.look_in(newest)
    return np.where(rows < 0, -1, newest.route(rows)[0].rows)


def warn_of_missing(missing: Array, action: str) -> None:
    """Warns the caller of the writer's method."""
    if len(missing):
        warnings.warn(
            f"{len(missing):,} of the rows no longer exist in the dataset, so were not {action}. "
            f"Their ids: {number_list(missing)}",
            stacklevel=3,
        )

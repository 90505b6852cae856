"""Finds the rows that a writer edits by their ids."""

import warnings

import numpy as np

from chunkwell.errors import ConflictError, UsageError
from chunkwell.read.ids import check_are_ids, ids_of
from chunkwell.read.tables import Snapshot, Table
from chunkwell.util.arguments import number_list
from chunkwell.write.edits import Collision, Edits
from chunkwell_encoders.base import Array


def ids_to_delete(table: Table, opened: Snapshot) -> Array:
    if any(one.manifest.dataset_id != opened.manifest.dataset_id for one in table.snapshots):
        raise UsageError(f"the view has rows of another dataset than {opened.location}")
    if table.has_windows:
        raise UsageError(
            "a window cannot be deleted; for the whole rows that these are cut from, pass "
            "ds.select(ids=view.ids)"
        )
    return ids_of(table, np.arange(table.length))


def find_stored(newest: Snapshot, ids: Array, edits: Edits) -> Array:
    """Moves the edits to `newest`, and returns its stored row for each id, or -1."""
    rows = newest.ids.rows_of(ids)
    check_are_ids(ids[rows < 0])
    try:
        edits.look_in(newest)
    except Collision as collision:
        raise ConflictError(f"since this write began, {collision}") from None
    return np.where(rows < 0, -1, newest.route(rows)[0].rows)


def warn_of_missing(missing: Array, source: str, total: int, action: str) -> None:
    """Warns the caller of the writer's method."""
    if len(missing):
        warnings.warn(
            f"{len(missing):,} of the {source}'s {total:,} rows no longer exist in the dataset, so "
            f"were not {action}. Their ids: {number_list(missing)}",
            stacklevel=3,
        )

"""Defines `View`, and implements `filter`, `split` and `concat`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.pickles import restore
from chunkwell.read.derived import concatenated, selected
from chunkwell.read.tables import Table
from chunkwell.schema import Column, joint_kind
from chunkwell.util.failures import blame_row
from chunkwell.util.permutation import derive_key, shuffled
from chunkwell_encoders.base import Array

ROW_NUMBER, ROW_INDEX = "_row", "_index"
"""The columns in which queries and frames give a row's number in the view and in its dataset."""


class View(NamedTuple):
    """Some columns of a table."""

    table: Table
    names: Sequence[str]

    @property
    def schema(self) -> dict[str, Column]:
        return {name: self.table.schema[name] for name in self.names}


class Handle:
    """The base class of `Dataset`, so that lower layers can accept one without importing it."""

    _view: View
    """Replaced as a whole, so that no thread sees one version's rows with another's columns."""

    @property
    def _table(self) -> Table:
        return self._view.table

    @property
    def _names(self) -> Sequence[str]:
        return self._view.names


def view_of(dataset: Handle) -> View:
    if not isinstance(dataset, Handle):
        raise UsageError(f"expected a Chunkwell dataset or view, found {type(dataset).__name__}")
    return dataset._view


def filtered(
    table: Table, rows: Iterable[dict[str, Any]], keep: Callable[[dict[str, Any]], Any]
) -> Table:
    kept = np.zeros(table.length, bool)
    for number, row in enumerate(rows):
        try:
            kept[number] = bool(keep(row))
        except Exception as error:
            raise blame_row(error, number, "the filter") from error
    return selected(table, np.flatnonzero(kept))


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
        selected(table, partial(restore, "split rows", table.length, seed, start, end))
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def split_rows(length: int, seed: int, start: int, end: int) -> Array:
    """Returns one split's rows: positions `start` to `end` of a seeded shuffle, sorted."""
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
            if (joint := joint_kind([first[name], kind])) is None:
                raise SchemaError(
                    f"column {name!r} differs: it is {kind!r} in dataset {number}, "
                    f"and {first[name]!r} in dataset 0"
                )
            first[name] = joint
    return concatenated([part.table for part in parts], list(first))


def dataset_rows(table: Table, rows: Array) -> Array:
    """Returns each row's number in the version that stores it."""
    numbers = np.empty(len(rows), np.int64)
    for snapshot, stored, places, _ in table.route(rows):
        numbers[slice(None) if places is None else places] = snapshot.deletions.row_numbers(stored)
    return numbers

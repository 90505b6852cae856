"""A `View` is some columns of a table. Every `Dataset` object holds one."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.tables import ROW_ID, Table
from chunkwell.schema import Column, known_columns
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

    @property
    def offered(self) -> dict[str, Column]:
        """The columns that may be asked for: these, and the ids unless their name is taken."""
        table = self.table
        is_taken = any(ROW_ID in one.schema for one in (table, *table.snapshots))
        return self.schema if is_taken else {**self.schema, ROW_ID: table.schema[ROW_ID]}

    def chosen(self, columns: str | Iterable[str] | None) -> Sequence[str]:
        """Checks a `columns=` argument, and returns its names. None means these columns."""
        return self.names if columns is None else known_columns(columns, self.offered)

    def column(self, name: str) -> str:
        """Checks an argument that names one column, and returns it."""
        return known_columns([name], self.offered)[0]


def view_with(table: Table, names: Sequence[str]) -> View:
    """Returns the view of those of some columns that a table has."""
    return View(table, tuple(name for name in names if name in table.schema or name == ROW_ID))


def check_names_are_free(names: Sequence[str], call: str, added: Iterable[str]) -> None:
    for name in added:
        if name in names:
            raise UsageError(
                f"{call} adds the column {name!r}, but there is one of that name; leave it out "
                "first with select(columns=...), or rename it"
            )


if TYPE_CHECKING:  # A `DataLoader` takes any sequence, but is declared to take only torch's class.
    import torch.utils.data

    _Base = torch.utils.data.Dataset[dict[str, Any]]
else:
    _Base = object


class Handle(_Base):
    """The base class of `Dataset`, so that lower layers can accept one without importing it."""

    _view: View
    """Replaced as a whole, so that no thread sees one version's rows with another's columns."""
    _is_view: bool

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


def is_view(dataset: Handle) -> bool:
    return dataset._is_view


def dataset_rows(table: Table, rows: Array) -> Array:
    """Returns each row's number in the version that stores it."""
    numbers = np.empty(len(rows), np.int64)
    for snapshot, stored, places, _ in table.route(rows):
        numbers[slice(None) if places is None else places] = snapshot.deletions.row_numbers(stored)
    return numbers

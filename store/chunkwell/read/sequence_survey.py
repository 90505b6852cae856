"""Finds, from footers, how long some columns' sequences are, and checks that they agree."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Table
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.base import ShapePattern
from chunkwell_encoders.format.samples import shape_table

_ROWS_AT_ONCE, _CHUNKS_AT_ONCE = 1 << 16, 1024
ShapesOf = Callable[[ColumnPlan], Array]
"""Gives a plan's shapes in the form of `Samples.shapes`, with at least one axis."""


def is_tensor(kind: Column) -> bool:
    """Whether a column holds arrays of plain numbers, which no crop would have to move."""
    traits = traits_of(kind)
    return bool(traits.dtype) and traits.spatial in (None, "array") and traits.export == "array"


def stored_shapes(plan: ColumnPlan) -> Array:
    if plan.excerpts is not None:  # Windows of video files.
        shapes = shape_table(plan.shapes())
        return shapes if len(shapes) > 1 else np.append(shapes, 0 * shapes, 0)
    facts = plan.measure(3 + max(len(getattr(plan.columns[0].stored.kind, "shape", None) or ()), 1))
    rank = facts[2].max(initial=0)
    return (facts if rank <= len(facts) - 3 else plan.measure(3 + rank))[2:]


class SequenceSurvey:
    """Goes through the rows once. `inner_shapes` is complete when `lengths` has ended.

    Args:
        table: the rows.
        columns: the columns, with how to find their shapes.
        call: the caller's name, for errors.
        are_alike: whether all the elements of a column must have one shape, or only one rank.
    """

    def __init__(
        self, table: Table, columns: Mapping[str, ShapesOf], call: str, are_alike: bool
    ) -> None:
        self._table, self._columns, self._call, self._are_alike = table, columns, call, are_alike
        self.inner_shapes: dict[str, ShapePattern] = {}
        """The shape of an element in each column that has any, with None where it varies."""
        self._examples: dict[str, tuple[int, Array]] = {}

    def lengths(self) -> Iterator[tuple[slice, Array]]:
        """Yields some rows at a time, with their lengths. Raises if one is no such sequence."""
        table, (leader, *others) = self._table, self._columns
        chunk_bytes = min(snapshot.manifest.chunk_size for snapshot in table.snapshots)
        fitting = _CHUNKS_AT_ONCE * chunk_bytes / max(table.row_bytes(self._columns), 1)
        step = int(min(max(fitting, _CHUNKS_AT_ONCE), _ROWS_AT_ONCE))
        for first in range(0, table.length, step):
            rows = np.arange(first, min(first + step, table.length))
            plan = plan_rows(table, rows, list(self._columns))
            found = {n: self._checked(n, first, of(plan[n])) for n, of in self._columns.items()}
            for name in others:
                for at in np.flatnonzero(found[name] != found[leader])[:1]:
                    raise UsageError(
                        f"row {first + at}: column {leader!r} has length {found[leader][at]} and "
                        f"column {name!r} {found[name][at]}, but {self._call} needs them equal"
                    )
            yield slice(first, first + len(rows)), found[leader]

    def _checked(self, name: str, first: int, shapes: Array) -> Array:
        for at in np.flatnonzero(shapes[0] < 1)[:1]:
            found = "is None" if shapes[0, at] else "is one number"
            raise UsageError(
                f"column {name!r}, row {first + at} {found}, but {self._call} needs a sequence; "
                "leave such rows out first, with query() or select()"
            )
        # The other axes of an empty sequence do not count, since `[]` has none.
        if len(places := np.flatnonzero(shapes[1])):
            row, example = self._examples.setdefault(
                name, (first + places[0], shapes[: shapes[0, places[0]] + 1, places[0]].copy())
            )
            own = shapes[: len(example)]
            differs = (own != example[: len(own), None]) & (shapes[1] > 0)
            differs[1] = False
            for at in np.flatnonzero(differs.any(0) if self._are_alike else differs[0])[:1]:
                raise UsageError(
                    f"column {name!r}, row {first + at} has shape {_shape(shapes[:, at])} and row "
                    f"{row} {_shape(example)}, whose elements {self._call} cannot put in one column"
                )
            known = self.inner_shapes.get(name) or _shape(example)[1:]
            pairs = zip(known, differs[2:].any(1), strict=True)
            self.inner_shapes[name] = tuple(None if varies else size for size, varies in pairs)
        lengths: Array = shapes[1]
        return lengths

    def inner_shape(self, name: str) -> tuple[int | None, ...]:
        """Returns one of `inner_shapes`, or what the schema declares if no row has an element."""
        declared = getattr(self._table.schema[name], "shape", None) or ()
        return self.inner_shapes.get(name, tuple(declared[1:])) or ()


def _shape(column: Array) -> tuple[int, ...]:
    return tuple(column[1 : column[0] + 1].tolist())

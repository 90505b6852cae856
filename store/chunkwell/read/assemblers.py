"""The base of the tables that `pack` and `steps` make, and the planning of their columns."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np

from chunkwell.pickles import reduced
from chunkwell.read.assembled_plan import AssembledPlan, Assembly, Parts
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.parts import of_parts
from chunkwell.read.plan import plan_routes, plan_rows
from chunkwell.read.tables import Layer, Route, Table
from chunkwell.read.values import fetch_values
from chunkwell_encoders.base import Array, Shape, checksum
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.format.samples import NO_SAMPLE, Sample

_NO_OWNERS = np.zeros(0, np.int32)
Assemblies = Callable[[str], Assembly]
"""Gives the assembly of any added column for some rows."""


class Assembler(Layer):
    """A layer whose added columns are assembled.

    A subclass is made from its parent, `settings` that are JSON, and named `arrays`. Saved views
    and pickles hold those, so their meaning never changes.
    """

    tag: ClassVar[str]
    """Its name in pickles and saved views."""
    settings: Mapping[str, Any]
    arrays: Mapping[str, Array]
    _fingerprint = ""

    @abstractmethod
    def assemblies(self, rows: Array, opened: Opened) -> Assemblies: ...

    @property
    def fingerprint(self) -> str:
        if not self._fingerprint:
            facts = [self.tag, self.parent.fingerprint, self.settings, *self.arrays]
            digest = checksum(json.dumps(facts).encode())
            for values in self.arrays.values():
                digest = checksum(values.data, digest)
            self._fingerprint = f"{digest:016x}"
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self.tag, self.parent, self.settings, self.arrays)


class Computed(Assembly):
    """A plain column that needs no stored bytes."""

    def __init__(self, codec: Codec, count: int, compute: Callable[[], Array]) -> None:
        super().__init__(codec, count)
        self._compute = compute

    def values(self) -> Array:
        return self._compute()


class _AsPlanned(Assembly):
    """Rows of a concatenation in which the column is not assembled."""

    def __init__(self, plan: ColumnPlan) -> None:
        super().__init__(plan.columns[0].codec, len(plan.rows))
        self._plan = plan

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        return self._plan.sources()

    def shapes(self) -> Sequence[Shape | None]:
        return self._plan.shapes()

    def sizes(self) -> Sequence[int]:
        return list(self._plan.sizes()[:, 0])

    def values(self) -> Any:
        return fetch_values(self._plan)

    def parts(self, parts: Parts) -> list[Any]:
        return list(fetch_values(of_parts(self._plan, parts)))

    def samples(self) -> list[Sample]:
        return [one or NO_SAMPLE for one in fetch_values(self._plan, "sample")]


def planner(
    table: Table, rows: Array, routes: list[Route], opened: Opened
) -> Callable[[str], AssembledPlan]:
    """Returns what plans each assembled column of some rows. The columns share their work."""
    known: dict[tuple[int, Layer], Assemblies] = {}

    def plan_column(name: str) -> AssembledPlan:
        shares: list[tuple[Assembly, Array | None]] = []
        columns: Sequence[OpenColumn] = ()
        for number, route in enumerate(routes):
            layer, own = route.adding(name) or (None, route.rows)
            if isinstance(layer, Assembler):
                if (number, layer) not in known:
                    known[number, layer] = layer.assemblies(own, opened)
                assembly, columns = known[number, layer](name), [layer.added[name]]
            else:
                plan = plan_routes([route._replace(places=None)], len(own), [name], opened)[name]
                assembly, columns = _AsPlanned(plan), columns or plan.columns
            shares.append((assembly, route.places))
        replan = partial(_replan, table, name)
        return AssembledPlan(
            columns, (), _NO_OWNERS, rows, table=table, opened=opened, shares=shares, replan=replan
        )

    return plan_column


def _replan(table: Table, name: str, rows: Array, opened: Opened) -> AssembledPlan:
    return cast(AssembledPlan, plan_rows(table, rows, [name], opened)[name])

"""Calls users' per-row functions."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.slots import FillsSlots, Slots
from chunkwell.util.permutation import derive_key

_Function = Callable[..., Any]
_Stage = _Function | Mapping[str, _Function | Sequence[_Function]]
# A list of unlike stages is a `list[object]` to a type checker.
Transform = _Stage | Sequence[object]


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        # A torch module hides its signature behind a __call__ that takes anything.
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Some built-ins have no signature.
        return False


def row_rng(seed: int, epoch: int, position: int) -> "np.random.Generator":
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, position)))


class PicksColumn(ABC):
    """A function of one column's value that can be passed as `transform` with no column name."""

    @abstractmethod
    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        """Finds the column to apply to, and returns the transform as `{column: function}`."""


class Augmentation(ABC):
    """A transform that replaces some of a row's values. Each stays valid for its column's kind."""

    @abstractmethod
    def _for_rows(
        self, table: Table, schema: Mapping[str, Column], changed: Collection[str]
    ) -> Callable[[dict[str, Any], int, int], None]:
        """Returns a function that changes a row in place, but only the columns in `changed`.

        The function takes the row and two random keys. Under the `Sequential` sampler, the rows of
        a recording share the first key. The second is always the row's own.
        """


_Call = tuple[str | int | None, _Function, bool]
"""A target, a function, and whether the function takes `rng`. The target is a column's name, or
None for the whole row. For an `Augmentation` it is a unique number, which seeds its random keys."""


def _stages(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) and not callable(given) else [given]


def _calls(stages: Sequence[Any], table: Table, schema: Mapping[str, Column]) -> Iterator[_Call]:
    """Flattens a transform's stages into the calls to make for each row, in order."""
    for place, stage in enumerate(stages):
        if isinstance(stage, Augmentation):
            yield place, stage._for_rows(table, schema, schema.keys()), False
            continue
        stage = stage._for_schema(schema) if isinstance(stage, PicksColumn) else stage
        if not isinstance(stage, Mapping):
            yield _call(None, stage)
            continue
        for name in known_columns(stage, schema):
            for turn, function in enumerate(_stages(stage[name])):
                if isinstance(function, Augmentation) and traits_of(schema[name]).sensor_size:
                    yield (
                        place + turn * len(stages),
                        function._for_rows(table, schema, [name]),
                        False,
                    )
                else:
                    yield _call(name, function)


def _call(name: str | None, function: Any) -> _Call:
    if not callable(function):
        raise UsageError(f"a transform is a function, found {function!r}")
    return name, function, takes_rng(function)


class RowTransform:
    """A function of a row, a dict of functions of single columns' values, or a list of either."""

    def __init__(self, transform: Transform, table: Table, schema: Mapping[str, Column]) -> None:
        self._functions = list(_calls(_stages(transform), table, schema))
        self._needs_rng = any(takes for _, _, takes in self._functions)
        changed = {name for name, _, _ in self._functions}
        self.other_columns = frozenset(() if None in changed else {*schema} - changed)
        """The columns whose values are known to be still of their kinds after the transform."""

    def __call__(
        self, row: Any, slots: Slots, seed: int, epoch: int, position: int, anchor: int
    ) -> Any:
        """Transforms a row. `anchor` is the position where its recording began, or else its own."""
        rng = row_rng(seed, epoch, position) if self._needs_rng else None
        for call in self._functions:
            name, function, takes = call
            if isinstance(name, int):
                function(row, *(derive_key(name, seed, epoch, at) for at in (anchor, position)))
            elif name is None:
                if (row := function(row, rng=rng) if takes else function(row)) is None:
                    raise UsageError("it returned None, but must return the row")
            elif (value := row[name]) is None:
                continue
            elif call is self._functions[-1] and isinstance(function, FillsSlots) and not takes:
                row[name] = function._fill(value, partial(slots.new_array, position))
            else:
                row[name] = function(value, rng=rng) if takes else function(value)
        return row

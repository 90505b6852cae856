"""Flattens a stream's `transform=` into calls, and finds which of them can run on whole columns."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.stream.resampling import Resample
from chunkwell_encoders.recycling import NewArray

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


def batch_rng(seed: int, epoch: int, position: int) -> "np.random.Generator":
    """Returns the generator of the batch that starts at a position, unrelated to its rows'."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, position, 1)))


class PicksColumn(ABC):
    """A function of one column's value that can be passed as `transform` with no column name."""

    @abstractmethod
    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        """Finds the column to apply to, and returns the transform as `{column: function}`."""


class BatchTransform(ABC):
    """A function of one column's value that can also take many values at once."""

    _takes_joined_events = False

    @abstractmethod
    def _many(self, values: Any, new_array: NewArray) -> Any:
        """Returns each value's result: as one array from `new_array` if they are alike, or a list.

        `values` is a list with no None, a stacked array, or for `_takes_joined_events` a `Ragged`.
        """


def on_many(transform: BatchTransform, values: Any, new_array: NewArray) -> Any:
    return transform._many(values, new_array)


def runs_on_batches(function: Any) -> bool:
    """A user's subclass does not, since its `__call__` may differ."""
    return isinstance(function, BatchTransform) and type(function).__module__.startswith(
        "chunkwell."
    )


class RowChange(NamedTuple):
    """An `Augmentation` that is fitted to a stream."""

    columns: Collection[str]
    apply: Callable[[dict[str, Any], int, int, int], None]
    """Takes lists by column, a place in them and two random keys, and replaces the values there.
    Under the `Sequential` sampler, the rows of a recording share the first key."""


class Augmentation(ABC):
    """A transform that replaces some of a row's values. Each stays valid for its column's kind."""

    @abstractmethod
    def _for_rows(
        self, table: Table, schema: Mapping[str, Column], changed: Collection[str]
    ) -> RowChange:
        """Returns the change to make, to no columns but those in `changed`."""


class Call(NamedTuple):
    view: str
    name: str | None
    """The column whose value it takes, or None for a whole row or an `Augmentation`."""
    function: Any
    takes_rng: bool = False
    salt: int | None = None
    """For an `Augmentation`, a number that makes its random keys differ from the others'."""

    @property
    def takes_rows(self) -> bool:
        return self.name is None and self.salt is None

    @property
    def columns(self) -> Collection[str]:
        if self.salt is not None:
            return list(self.function.columns)
        return () if self.name is None else [self.name]


def calls_of(
    transform: Transform | None,
    table: Table,
    schema: Mapping[str, Column],
    views: Mapping[str, Collection[str]],
) -> Iterator[Call]:
    """Yields a transform's calls in order. `views` has the columns of each named crop."""
    targets = {name: [(v, name) for v in views if name in views[v]] for name in schema}
    targets |= {f"{view}/{name}": [(view, name)] for view in views for name in views[view]}
    stages = [] if transform is None else _stages(transform)

    def augmenting(augmentation: Augmentation, names: Collection[str], salt: int) -> Call:
        if views:
            raise UsageError(f"{type(augmentation).__name__} cannot follow several crops")
        return Call("", None, augmentation._for_rows(table, schema, names), salt=salt)

    for place, stage in enumerate(stages):
        if isinstance(stage, Augmentation):
            yield augmenting(stage, schema.keys(), place)
            continue
        stage = stage._for_schema(schema) if isinstance(stage, PicksColumn) else stage
        if not isinstance(stage, Mapping):
            yield _call("", None, stage)
            continue
        known: dict[str, Any] = targets
        for key in known_columns(stage, known):
            for turn, function in enumerate(_stages(stage[key])):
                for view, name in targets[key] or [("", key)]:
                    if isinstance(function, Augmentation) and traits_of(schema[name]).sensor_size:
                        yield augmenting(function, [name], place + turn * len(stages))
                    else:
                        yield _call(view, name, function)


def _stages(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) and not callable(given) else [given]


def _call(view: str, name: str | None, function: Any) -> Call:
    if not callable(function):
        advice = "; give that as decode={column: ...}" * isinstance(function, Resample)
        raise UsageError(f"a transform is a function, found {function!r}{advice}")
    return Call(view, name, function, takes_rng(function))


def split_calls(calls: Sequence[Call]) -> tuple[list[Call], list[Call]]:
    """Returns the built-in calls whose columns no user's function has seen, and the rest."""
    early: list[Call] = []
    late: list[Call] = []
    for call in calls:
        must_wait = any(one.takes_rows or {*one.columns} & {*call.columns} for one in late)
        is_built_in = call.salt is not None or runs_on_batches(call.function)
        (early if is_built_in and not must_wait else late).append(call)
    return early, late

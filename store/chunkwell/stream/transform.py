"""Calls users' per-row functions."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema import Column, known_columns

Transform = Callable[..., Any] | Mapping[str, Callable[..., Any]]


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        # A torch module hides its signature behind a __call__ that takes anything.
        return "rng" in inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):  # Some built-ins have no signature.
        return False


def row_rng(seed: int, epoch: int, position: int) -> "np.random.Generator":
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, position)))


class PicksColumn(ABC):
    """A function of one column's value that, given as a whole `transform`, finds its column."""

    @abstractmethod
    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        """The same transform as a dict of one column."""


class RowTransform:
    """A function of a row, or a dict of functions of single columns' values."""

    def __init__(self, transform: Transform, schema: Mapping[str, Column]) -> None:
        if isinstance(transform, PicksColumn):
            transform = transform._for_schema(schema)
        functions: dict[str | None, Any] = {None: transform}
        if isinstance(transform, Mapping):
            functions = {name: transform[name] for name in known_columns(transform, schema)}
        for function in functions.values():
            if not callable(function):
                raise UsageError(f"a transform is a function, found {function!r}")
        self._functions = [(name, call, takes_rng(call)) for name, call in functions.items()]
        self._needs_rng = any(takes for _, _, takes in self._functions)
        self.other_columns = frozenset(
            () if None in functions else schema.keys() - functions.keys()
        )
        """The columns known to come out as they went in."""

    def __call__(self, row: dict[str, Any], seed: int, epoch: int, position: int) -> Any:
        rng = row_rng(seed, epoch, position) if self._needs_rng else None
        for name, function, takes in self._functions:
            value = row if name is None else row[name]
            if value is not None:
                value = function(value, rng=rng) if takes else function(value)
            if name is None:
                if value is None:
                    raise UsageError("it returned None, but must return the row")
                return value
            row[name] = value
        return row

"""Calls users' per-row functions, and reports their failures by row."""

import inspect
import pickle
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import TransformError, UsageError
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


class RowTransform:
    """A function of a row, or a dict of functions of single columns' values."""

    def __init__(self, transform: Transform, schema: Mapping[str, Column]) -> None:
        if hasattr(transform, "_for_schema"):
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


def _with_message(kind: type[BaseException] | None, message: str) -> BaseException:
    """An exception of the user's own type where that can say this, so that `except` still works."""
    if kind is not None and not issubclass(kind, StopIteration):
        with suppress(Exception):
            error = kind(_Verbatim(message) if issubclass(kind, KeyError) else message)
            if message in str(error):
                return error
    return TransformError(message)


class _Verbatim(str):
    """KeyError shows the repr of its argument."""

    def __repr__(self) -> str:
        return str(self)


def blame_row(error: Exception, row: int, what: str = "the transform") -> BaseException:
    failure = _with_message(
        type(error), f"row {row}: {what} raised {type(error).__name__}: {error}"
    )
    failure.__cause__ = error
    return failure


class Failure(NamedTuple):
    """An exception on its way from another process. The object itself may not survive pickling."""

    kind: bytes
    message: str

    @classmethod
    def of(cls, error: Exception, where: str) -> "Failure":
        kind, message = b"", str(error)
        with suppress(Exception):
            kind = pickle.dumps(type(error))
        if error.__traceback__ is not None:
            trace = "".join(traceback.format_exception(error))
            message += f"\n\nOriginal traceback, in {where}:\n{trace}"
        return cls(kind, message)

    def error(self) -> BaseException:
        kind = None
        with suppress(Exception):
            kind = pickle.loads(self.kind)
        return _with_message(kind, self.message)

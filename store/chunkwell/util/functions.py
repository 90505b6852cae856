"""Tells users' functions apart from one run of a program to the next."""

import inspect
from types import CodeType
from typing import Any


def function_stamp(fn: Any) -> tuple[Any, ...]:
    """Identifies a function by its bytecode, names and constants, but not by its location."""
    return _code_stamp(getattr(fn, "__code__", None) or type(fn).__name__)


def layered_stamp(fn: Any) -> list[tuple[Any, ...]]:
    """Does as `function_stamp`, also for what a partial, a decorator or an object calls."""
    inner = inspect.unwrap(fn := getattr(fn, "func", fn))
    calls = [getattr(type(inner), name, None) for name in ("__call__", "forward")]
    return list(map(function_stamp, [fn, inner, *calls]))


def _code_stamp(code: Any) -> tuple[Any, ...]:
    if not isinstance(code, CodeType):
        return (sorted(map(repr, code)) if isinstance(code, frozenset) else code,)
    return code.co_code, code.co_names, *map(_code_stamp, code.co_consts)

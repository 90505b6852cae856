"""A cache with a budget, for several threads."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

_Value = TypeVar("_Value")


class Cache(Generic[_Value]):
    """A value past the budget counts as half of it, so that the newest two always stay."""

    def __init__(self, budget: int, size_of: Callable[[_Value], int]) -> None:
        self._lock = threading.Lock()
        self._values = LRUCache[Hashable, _Value](budget, lambda v: min(size_of(v), budget // 2))

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            return self._values.get(key)

    def keep(self, key: Hashable, value: _Value) -> _Value:
        with self._lock:
            self._values[key] = value
        return value

    def get_or_make(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        found = self.get(key)
        return self.keep(key, make()) if found is None else found

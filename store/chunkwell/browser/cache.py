"""A thread-safe LRU cache with a size budget."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

_Value = TypeVar("_Value")


class Cache(Generic[_Value]):
    """No value counts as more than half the budget, so the two most recent are always kept."""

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

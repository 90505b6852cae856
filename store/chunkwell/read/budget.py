"""One bound, for the whole process, on the memory and maps that open chunks hold."""

import weakref
from typing import Protocol

LIMIT = 128 << 20
LEAST_COST = 8 << 10
"""Charged for each chunk, which keeps maps to a quarter of Linux's default limit."""


class Holder(Protocol):
    cost: int

    def shrink(self) -> None:
        """Lets go of about half."""


_holders: dict[int, weakref.ref[Holder]] = {}
_estimate = 0


def charge(holder: Holder, added: int) -> None:
    """Takes no lock, so a fork cannot catch one held. A race only delays an eviction."""
    global _estimate
    key = id(holder)
    if key not in _holders:
        _holders[key] = weakref.ref(holder, lambda _, holders=_holders: holders.pop(key, None))  # type: ignore[misc]
    _estimate += added
    while _estimate > LIMIT:
        alive = [held for ref in _holders.copy().values() if (held := ref()) is not None]
        _estimate = sum(held.cost for held in alive)
        if _estimate > LIMIT:
            max(alive, key=lambda held: held.cost).shrink()

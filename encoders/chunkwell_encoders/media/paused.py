"""Keeps a few decoders that reads have left in mid-file, for the next window to go on with.

A decoder is taken out while it is used, so threads never share one, and a fork copies only idle
ones. There is no lock: each step is one operation on a dict.
"""

import atexit
from collections.abc import Callable
from typing import Any, Protocol

_MAX_DECODERS, _MAX_BYTES = 16, 256 << 20


class Decoder(Protocol):
    weight: int
    """The approximate bytes of memory that it holds."""


_paused: dict[int, tuple[object, Decoder]] = {}
"""The index of each decoder's file, and the decoder, from the oldest to the newest."""
atexit.register(_paused.clear)  # Later on, their libraries may be gone before they are closed.


def pause(index: object, decoder: Decoder) -> None:
    _paused[id(decoder)] = index, decoder
    total = 0
    for count, (key, (_, other)) in enumerate(reversed(_paused.copy().items())):
        total += other.weight
        if count >= _MAX_DECODERS or total > _MAX_BYTES:
            _paused.pop(key, None)


def of(index: object) -> list[Any]:
    """Returns the paused decoders of this index, without taking them."""
    return [decoder for owner, decoder in _paused.copy().values() if owner is index]


def resume(index: object, cost: Callable[[Any], int | None]) -> Any:
    """Takes the decoder of this index with the lowest `cost`, or returns None.

    `cost` gives None for a decoder that cannot serve the read.
    """
    costs = [(found, id(decoder)) for decoder in of(index) if (found := cost(decoder)) is not None]
    for _, key in sorted(costs):
        # Another thread may have used the decoder since, and paused it further on.
        if (taken := _paused.pop(key, None)) and cost(taken[1]) is not None:
            return taken[1]
    return None

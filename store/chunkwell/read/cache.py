"""Process-wide limits on the memory that open chunks hold.

Nothing here takes a lock, so a fork cannot catch one held. A race only delays an eviction.
"""

import random
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from chunkwell_encoders.kernels import Chunk

_KEPT_SHARE = 7 / 8


class Holder(Protocol):
    chunks: list[Chunk]


class Budget:
    """Keeps the total `cost` of all columns' open chunks under `limit` bytes.

    Once over the limit, it frees an eighth in one sweep, so the amortised work per chunk is
    constant. It evicts at random: a shuffled epoch has no recency to exploit, and hits need no
    bookkeeping. `evict` returns a cheaper replacement for a chunk, or None to close it.
    """

    def __init__(
        self, limit: int, cost: Callable[[Chunk], int], evict: Callable[[Chunk], Chunk | None]
    ) -> None:
        self.limit, self._cost, self._evict = limit, cost, evict
        self._holders: dict[int, weakref.ref[Holder]] = {}
        self._random = random.Random(0).random
        self.used = 0
        """An overestimate: it includes chunks that were closed since the last recount."""
        self._charged: dict[int, int] = {}
        self._released = 0
        """What was charged to the holders that have closed their chunks since `spare` counted."""

    def release(self, holder: Holder) -> None:
        """Notes that a holder has closed all its chunks."""
        self._released += self._charged.pop(id(holder), 0)

    def _drop_holder(self, key: int, _: object) -> None:
        self._holders.pop(key, None)
        self._released += self._charged.pop(key, 0)

    def spare(self, share: float) -> float:
        """Returns the bytes left below a share of the limit. Past that share, it is negative."""
        if self._released > self.limit / 64:  # Counting walks every chunk, so it must be rare.
            self._released = 0
            self.used = self._total()
        return share * self.limit - self.used

    def charge(self, holder: Holder, chunk: Chunk) -> None:
        """Counts a chunk that `holder` has opened, and evicts chunks if that passes the limit."""
        if (key := id(holder)) not in self._holders:
            self._holders[key] = weakref.ref(holder, partial(self._drop_holder, key))
        self._charged[key] = self._charged.get(key, 0) + (cost := self._cost(chunk))
        self.grow(cost)

    def grow(self, size: int) -> None:
        """Counts `size` more bytes of `cost`, and evicts chunks if that passes the limit."""
        self.used += size
        if self.used > self.limit:
            self.used = self._total()
            while self.used > _KEPT_SHARE * self.limit:
                # The extra 1% makes it likely that one random sweep is enough.
                self._evict_share(1.01 - _KEPT_SHARE * self.limit / self.used)

    def _evict_share(self, share: float) -> None:
        self.evict_where(lambda chunk: self._cost(chunk) and self._random() < share)

    def evict_where(self, chosen: Callable[[Chunk], Any]) -> None:
        for holder in self._alive():
            left = (self._evict(chunk) if chosen(chunk) else chunk for chunk in holder.chunks[:])
            holder.chunks = [chunk for chunk in left if chunk]
        self.used = self._total()

    def _total(self) -> int:
        return sum([sum(map(self._cost, holder.chunks)) for holder in self._alive()])

    def _alive(self) -> list[Holder]:
        return [holder for ref in self._holders.copy().values() if (holder := ref()) is not None]


def _open_cost(chunk: Chunk) -> int:
    file = chunk.file
    tables = file.cut_tables and sum([table.weight for table in list(file.cut_tables.values())])
    return int(file.cost + (tables or 0))


open_chunks = Budget(128 << 20, _open_cost, lambda _: None)
"""The budget for footers, cut tables, memory maps, and small files that were read whole."""
unmapped_chunks = Budget(512 << 20, lambda chunk: chunk.file.unmapped_cost, lambda _: None)
"""The budget for the footers' tables of local chunks that `open_chunks` had no room to map."""
decoded_chunks = Budget(
    128 << 20,
    lambda chunk: len(chunk.decoded or b""),
    lambda chunk: Chunk(chunk.footer, chunk.start, chunk.file, ((0, chunk.file.data),)),
)
"""The budget for decompressed copies of chunks whose tiny samples are read at random.

Eviction drops the copy and leaves the chunk open.
"""


def has_room_to_map() -> bool:
    """Whether a chunk can be mapped with no eviction soon. A sweep always leaves that room."""
    return open_chunks.spare((1 + _KEPT_SHARE) / 2) > 0

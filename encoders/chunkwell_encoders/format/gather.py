"""Copies equal-sized samples from many chunks with one NumPy call.

NumPy gathers from one array only, so the stretch of address space that the chunks lie in is
presented as one. Only addresses inside a chunk are ever touched: each is a chunk's own address
plus a row that the caller found to be in it, times the stride in its checked footer.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, checksum
from chunkwell_encoders.format.chunk import Chunk, Whereabouts

# Keeps the nominal size of the overlapping array within 63 bits. Python's cost per sample is
# negligible beside the copy of a larger one.
_MAX_STRIDE = 1 << 15


class _Addresses:
    """Items of one size, counted from any of several addresses. 0 stands for none."""

    def __init__(self, addresses: list[int], reach: int, dtype: str) -> None:
        starts = np.array(addresses, np.int64)
        self.known = starts > 0
        self.all_known = bool(self.known.all())
        lowest = int(starts.min(where=self.known, initial=starts.max()))
        self._offsets, self._size = starts - lowest, np.dtype(dtype).itemsize
        length = int(self._offsets.max()) + reach
        layout = {
            "shape": (length,),
            "strides": (1,),
            "typestr": dtype,
            "data": (lowest or 8, True),
        }
        holder: Any = SimpleNamespace(__array_interface__={"version": 3, **layout})
        self._items = np.asarray(holder)

    def __repr__(self) -> str:
        return "<addresses>"  # Printing the array would read the gaps between the chunks.

    def take(self, places: Array, rows: Array) -> Array:
        items: Array = self._items[self._offsets[places] + rows * self._size]
        return items


def _address(view: Any) -> int:
    return int(np.frombuffer(view, np.uint8).__array_interface__["data"][0])


def _whereabouts(chunk: Chunk) -> Whereabouts:
    if chunk.whereabouts is None:
        if (memory := chunk.side_by_side()) is None:
            return Whereabouts(0, 0, None)
        checksums = _address(chunk.checksums) if memory is chunk.data else 0
        chunk.whereabouts = Whereabouts(_address(memory), checksums, memory)
    return chunk.whereabouts


class Gatherer:
    """For chunks whose samples all have one size. It keeps them, and so their memory, alive."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks, size = chunks, chunks[0].stride
        self._samples = self._checksums = None
        if size <= _MAX_STRIDE:
            rows = max([chunk.footer.positions.rows for chunk in chunks])
            # Kept: a chunk that two threads made resident holds only one of their copies.
            self._places = places = list(map(_whereabouts, chunks))
            # To be checked, or checked already: one gather never mixes the two.
            self._direct = not any([place.samples and not place.checksums for place in places])
            addresses = [p.samples if bool(p.checksums) == self._direct else 0 for p in places]
            self._samples = _Addresses(addresses, rows * size, f"|V{size}")
            self._checksums = _Addresses([place.checksums for place in places], rows * 8, "|V8")

    def join(self, places: Array, rows: Array) -> Buffer:
        """`chunks[place].sample(row)` for each pair, joined in new, writable memory."""
        samples, checksums = self._samples, self._checksums
        if not (samples and checksums and (samples.all_known or samples.known[places].all())):
            pairs = zip(places.tolist(), rows.tolist(), strict=True)
            return bytearray().join([self._chunks[place].sample(row) for place, row in pairs])
        joined = samples.take(places, rows).view(np.uint8)
        if self._direct:
            each: Any = joined.reshape(len(rows), -1)
            found = np.fromiter(map(checksum, each), "<u8", len(rows))
            if found.tobytes() != checksums.take(places, rows).tobytes():
                raise Damaged("a block fails its checksum")
        return joined.data

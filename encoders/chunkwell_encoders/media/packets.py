"""Finds where a stream's packets lie in their file, so that they are read without its container.

Some containers split packets into pieces. A transport stream also has a header in every 188 or 192
bytes, so its pieces are measured in its *payload*, which is the file without those headers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer
from chunkwell_encoders.media.containers import suffix_of

_PAYLOAD = 184
_PERIODS = {"ts": 188, "mts": 192}
_HEADER_BYTES, _NEEDLE_BYTES, _REACH = 64, 16, 1 << 20
"""How far a whole packet may lie past its stated position, and how the next piece is looked for."""
_GAP = 4096
"""Pieces that are this close are fetched together."""


def _payload(data: Buffer, period: int) -> Array:
    """Returns whole units of `period` bytes without their headers, or all the bytes if it is 0."""
    every = np.frombuffer(data, np.uint8)
    if not period:
        return every
    return every[: len(every) // period * period].reshape(-1, period)[:, -_PAYLOAD:].ravel()


def offset_of(file: bytes, packet: Any) -> int:
    """Returns where a demuxed packet lies in the file, or -1 unless it is in one piece."""
    if packet.pos is None or packet.has_sidedata("new_extradata"):
        return -1
    return file.find(packet, packet.pos, packet.pos + packet.size + _HEADER_BYTES)


def find_pieces(file: bytes, packets: Any) -> dict[str, Any] | None:
    """Returns the settings for `Packets.of_pieces`, or None if the packets' bytes are not found."""
    period = _PERIODS.get(suffix_of(file) or "", 0)
    payload = _payload(file, period).tobytes() if period else file
    starts, sizes, counts, end = list[int](), list[int](), list[int](), 0
    for packet in packets:
        stated = (packet.pos or 0) // period * _PAYLOAD if period else packet.pos or 0
        data = bytes(packet)
        found = _pieces(payload, data, max(stated, end)) or _pieces(payload, data, min(stated, end))
        if not found or packet.has_sidedata("new_extradata"):
            return None
        starts += (start for start, _ in found)
        sizes += (size for _, size in found)
        counts.append(len(found))
        end = max((start + size for start, size in found if size >= _NEEDLE_BYTES), default=end)
    steps = np.diff(starts, prepend=0).tolist()
    return {"period": period, "steps": steps, "sizes": sizes, "counts": counts}


def _pieces(payload: bytes, data: bytes, at: int) -> list[tuple[int, int]] | None:
    """Returns the (start, size) of pieces from about `at` on, whose bytes join up as `data`."""
    pieces, done = list[tuple[int, int]](), 0
    theirs, ours = np.frombuffer(payload, np.uint8), np.frombuffer(data, np.uint8)
    while done < len(data):
        width = min(_NEEDLE_BYTES, len(data) - done)
        # A piece that is shorter than the needle is found in parts, wherever its bytes occur.
        while width and (start := payload.find(data[done : done + width], at, at + _REACH)) < 0:
            width //= 2
        if not width or len(pieces) > 16 + len(data) // 32:
            return None
        most = min(len(data) - done, len(payload) - start, 1 << 15)
        differs = theirs[start : start + most] != ours[done : done + most]
        size = int(differs.argmax()) or most
        pieces.append((start, size))
        done += size
        at = start + size if size >= _NEEDLE_BYTES else at
    return pieces


class Packets:
    """The pieces of a stream's packets. Methods take the packets' numbers, sorted and unique."""

    def __init__(
        self, starts: Array, sizes: Array, counts: Array | None = None, period: int = 0
    ) -> None:
        """`counts` is how many pieces each packet has, by default one."""
        self._starts, self._ends, self._period = starts, starts + sizes, period
        self._gap = 0 if counts is None else _GAP
        self._firsts = None if counts is None else np.append(0, counts.cumsum())

    @classmethod
    def of_pieces(cls, settings: dict[str, Any]) -> "Packets":
        steps, sizes, counts = (
            np.array(settings[n], np.int64) for n in ("steps", "sizes", "counts")
        )
        return cls(steps.cumsum(), sizes, counts, settings["period"])

    def fit(self, size: int, count: int) -> bool:
        """Whether these are `count` packets within a file of `size` bytes."""
        firsts = np.arange(count + 1) if self._firsts is None else self._firsts
        limit = size // self._period * _PAYLOAD if self._period else size
        return bool(
            self._period in (0, *_PERIODS.values())
            and (len(firsts), firsts[-1]) == (count + 1, len(self._starts))
            and (np.diff(firsts) > 0).all()
            and ((self._starts >= 0) & (self._starts <= self._ends) & (self._ends <= limit)).all()
        )

    def __len__(self) -> int:
        return len(self._starts) if self._firsts is None else len(self._firsts) - 1

    def _pieces_of(self, numbers: Array) -> tuple[Array, Array, Array]:
        """Returns the starts and ends of the packets' pieces, and each packet's count of them."""
        counts, pieces = np.ones(len(numbers), np.int64), numbers
        if self._firsts is not None:
            counts = self._firsts[numbers + 1] - self._firsts[numbers]
            pieces = np.arange(counts.sum()) + (self._firsts[numbers + 1] - counts.cumsum()).repeat(
                counts
            )
        return self._starts[pieces], self._ends[pieces], counts

    def _joined(self, starts: Array, ends: Array) -> Array:
        """Returns the fewest ordered ranges of the payload that hold the pieces."""
        unit, order = _PAYLOAD if self._period else 1, starts.argsort(kind="stable")
        starts = starts[order] // unit * unit
        ends = -(-np.maximum.accumulate(ends[order]) // unit) * unit
        is_apart = starts[1:] > ends[:-1] + self._gap
        return np.stack([starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]], 1)

    def spans(self, numbers: Array) -> Array:
        """Returns the (start, end) ranges of the file that hold the packets."""
        if not len(numbers):
            return np.zeros((0, 2), np.int64)
        ranges = self._joined(*self._pieces_of(numbers)[:2])
        return ranges // _PAYLOAD * self._period if self._period else ranges

    def reader(self, data: Buffer, numbers: Array) -> Callable[[int], Buffer]:
        """Returns a function that gives a packet's bytes. `data` is `spans(numbers)`, joined."""
        starts, ends, counts = self._pieces_of(numbers)
        lows, highs = self._joined(starts, ends).T
        shifts = ((highs - lows).cumsum() - highs)[lows.searchsorted(starts, "right") - 1]
        payload = _payload(data, self._period).data
        slices = list(map(slice, (starts + shifts).tolist(), (ends + shifts).tolist()))
        bounds = [0, *counts.cumsum().tolist()]
        places = {number: place for place, number in enumerate(numbers.tolist())}

        def read(number: int) -> Buffer:
            own = slices[bounds[places[number]] : bounds[places[number] + 1]]
            return payload[own[0]] if len(own) == 1 else b"".join([payload[one] for one in own])

        return read

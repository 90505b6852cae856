"""Event recordings, in pieces that each decode alone."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, checked_count
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields
from chunkwell_encoders.codecs.planes import from_planes, to_planes, unzigzag, width_of, zigzag

_PIECE_EVENTS = 1 << 14
_HEADER = struct.Struct("<Hq5B")
_HAS_Y, _HAS_P, _P_AS_BITS, _UNSORTED = 1, 2, 4, 8


@cache
def _dtype(flags: int) -> np.dtype[Any]:
    # 32 bits, so that the sums and products in users' transforms do not wrap.
    names = "x" + "y" * bool(flags & _HAS_Y) + "p" * bool(flags & _HAS_P)
    return np.dtype([("t", np.int64), *((name, np.int32) for name in names)])


class _Piece(NamedTuple):
    offset: int
    length: int
    first_time: int
    flags: int
    planes: dict[str, memoryview]

    def field(self, name: str) -> Array:
        data = self.planes[name]
        if name == "p" and self.flags & _P_AS_BITS:
            return np.unpackbits(np.frombuffer(data, np.uint8), count=self.length)
        if len(data) == self.length and name != "t":
            return np.frombuffer(data, np.uint8)
        values = from_planes(data, self.length, len(data) // self.length)
        if name != "t":
            return values
        steps = unzigzag(values) if self.flags & _UNSORTED else values.view(np.int64)
        steps[0] = self.first_time
        return np.add.accumulate(steps, out=steps)


class EventsCodec(Codec):
    divide_above = _PIECE_EVENTS  # More than one piece is at least this many bytes.

    def __init__(self, sensor: SensorSize, unit: str | None) -> None:
        self._sensor, self._unit = sensor, unit

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        fields = event_fields(value, self._sensor, self._unit)
        count = len(fields["t"])
        check_size(count * _dtype(_HAS_Y | _HAS_P).itemsize)
        pieces = [
            _encode_piece(
                {name: all_[start : start + _PIECE_EVENTS] for name, all_ in fields.items()}
            )
            for start in range(0, max(count, 1), _PIECE_EVENTS)
        ]
        return b"".join(pieces), (count,)

    def decode(self, data: Buffer, shape: Shape) -> Array:
        pieces = list(_pieces(data))
        layouts = {piece.flags & (_HAS_Y | _HAS_P) for piece in pieces}
        if len(layouts) != 1 or (sum(piece.length for piece in pieces),) != shape:
            raise Damaged(f"the bytes do not make events of shape {shape}")
        dtype = _dtype(layouts.pop())
        events, start = np.empty(checked_count(shape, dtype.itemsize), dtype), 0
        for piece in pieces:
            part, start = events[start : start + piece.length], start + piece.length
            for name in (dtype.names or ()) if piece.length else ():
                part[name] = piece.field(name)
        return events

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        if shape[0] <= _PIECE_EVENTS:
            return []
        cuts, first = [], 0
        for piece in _pieces(data):
            times = piece.field("t")
            cuts.append(Cut(piece.offset, first, int(times.min()), int(times.max())))
            first += piece.length
        return cuts


def _encode_piece(fields: dict[str, Array]) -> bytes:
    times = fields["t"]
    steps = np.zeros(len(times), np.int64)
    np.subtract(times[1:], times[:-1], steps[1:])  # May wrap, and wraps back when added up.
    unsorted = bool(np.minimum.reduce(steps, initial=0) < 0)
    as_bits = "p" in fields and bool(np.maximum.reduce(fields["p"], initial=0) <= 1)
    flags = _HAS_Y * ("y" in fields) | _HAS_P * ("p" in fields)
    flags |= _P_AS_BITS * as_bits | _UNSORTED * unsorted
    columns = {**fields, "t": zigzag(steps) if unsorted else steps}
    widths, planes = [], []
    for name in "txyp":
        if name == "p" and as_bits:
            widths.append(0)
            planes.append(np.packbits(columns["p"].astype(np.uint8)).tobytes())
        else:
            values = columns.get(name, times[:0])
            # At least a byte for x, so that a piece's size bounds the events that it can claim.
            widths.append(max(width_of(values), int(name == "x")))
            planes.append(to_planes(values, widths[-1]))
    first = int(times[0]) if len(times) else 0
    return _HEADER.pack(len(times), first, flags, *widths) + b"".join(planes)


def _pieces(data: Buffer) -> Iterator[_Piece]:
    view, end = memoryview(data), 0
    while (offset := end) < len(view):
        end += _HEADER.size
        if end > len(view):
            raise Damaged("a piece of events is cut short")
        count, first_time, flags, *widths = _HEADER.unpack_from(view, offset)
        planes = {}
        for name, width in zip("txyp", widths, strict=True):
            size = (count + 7) // 8 if name == "p" and flags & _P_AS_BITS else count * width
            planes[name], end = view[end : end + size], end + size
        if end > len(view) or max(widths) > 8 or not widths[1] or flags >= 2 * _UNSORTED:
            raise Damaged("a piece of events is cut short, or has an impossible header")
        yield _Piece(offset, count, first_time, flags, planes)

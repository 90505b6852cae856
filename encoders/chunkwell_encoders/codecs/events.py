"""Event recordings, in pieces that each decode alone: bit-packed, or as byte planes."""

from typing import Any

import numpy as np

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, checked_count
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields, within_sensor
from chunkwell_encoders.format import pieces
from chunkwell_encoders.format.parts import Part, TimeRange
from chunkwell_encoders.format.pieces import HAS_P, HAS_Y, P_AS_BITS, PACKED, PIECE_EVENTS, UNSORTED
from chunkwell_encoders.format.planes import to_planes, width_of, zigzag
from chunkwell_encoders.recycling import recycled_array

_MOST_EVENTS_A_BYTE = 7  # 32 equal events pack into 5 bytes.


class EventsCodec(Codec):
    """Reads both forms, and writes the one that it is told to."""

    divide_above = PIECE_EVENTS // _MOST_EVENTS_A_BYTE
    bytes_per_element = pieces.dtype_of(HAS_Y | HAS_P).itemsize

    def __init__(self, sensor: SensorSize, unit: str | None, packed: bool) -> None:
        self._sensor, self._unit, self.is_packed = sensor, unit, packed

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        return self._encode(event_fields(value, self._unit))

    def adopt(self, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        # A packed piece in a column of planes would get past the first release's check.
        if len(data) > pieces.FLAGS_AT and bool(data[pieces.FLAGS_AT] & PACKED) == self.is_packed:
            return data, shape
        return self.convert(self, data, shape)

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        if not isinstance(source, EventsCodec):
            return super().convert(source, data, shape)
        # Stored times are microseconds, whatever the unit of those that this column is given.
        return self._encode(event_fields(source.decode(data, shape), None))

    def _encode(self, fields: dict[str, Array]) -> tuple[bytes, Shape]:
        count = len(fields["t"])
        check_size(count * self.bytes_per_element)
        data = _pack(fields, self._sensor) if self.is_packed else None
        if data is None:
            fields = within_sensor(fields, self._sensor)
            width, height, polarities = self._sensor
            if self.is_packed:
                data = _pack(fields, (width, height, max(polarities, 2)))
        if data is None:
            data = b"".join(map(_as_planes, _in_pieces(fields)))
        return data, (count,)

    def decode(self, data: Buffer, shape: Shape) -> Array:
        if len(data) < pieces.HEADER.size or len(shape) != 1:
            raise Damaged(f"the bytes do not make events of shape {shape}")
        if shape[0] > PIECE_EVENTS and checked_count(shape, 12) > _MOST_EVENTS_A_BYTE * len(data):
            raise Damaged(f"{len(data)} bytes cannot hold {shape[0]} events")
        layout = data[pieces.FLAGS_AT] & (HAS_Y | HAS_P)
        events = recycled_array(shape, pieces.dtype_of(layout))
        kernels.unpack_events(data, layout, events)
        return events

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not isinstance(part, TimeRange):
            return super().decode_part(data, shape, part)
        events = self.decode(data, shape)
        return events.compress((events["t"] >= part.low) & (events["t"] <= part.high))

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        if shape[0] <= PIECE_EVENTS:
            return []
        cuts, first = [], 0
        for piece in pieces.split(data):
            end = piece.offset + pieces.HEADER.size + len(piece.body)
            times = self.decode(memoryview(data)[piece.offset : end], (piece.length,))["t"]
            cuts.append(Cut(piece.offset, first, int(times.min()), int(times.max())))
            first += piece.length
        return cuts


def _in_pieces(fields: dict[str, Array]) -> list[dict[str, Array]]:
    if len(fields["t"]) <= PIECE_EVENTS:
        return [fields]
    return [
        {name: values[start : start + PIECE_EVENTS] for name, values in fields.items()}
        for start in range(0, len(fields["t"]), PIECE_EVENTS)
    ]


def _pack(fields: dict[str, Array], sensor: SensorSize) -> bytes | None:
    """None if an event is outside the sensor."""
    packed = []
    for some in _in_pieces(fields):
        piece = kernels.pack_events(some["t"], some["x"], some.get("y"), some.get("p"), sensor)
        if piece is None:
            return None
        packed.append(piece)
    return b"".join(packed)


def _as_planes(fields: dict[str, Array]) -> bytes:
    times = fields["t"].astype(np.int64, copy=False)
    steps = np.zeros(len(times), np.int64)
    np.subtract(times[1:], times[:-1], steps[1:])  # May wrap, and wraps back when added up.
    unsorted = bool(np.minimum.reduce(steps, initial=0) < 0)
    as_bits = "p" in fields and bool(np.maximum.reduce(fields["p"], initial=0) <= 1)
    flags = HAS_Y * ("y" in fields) | HAS_P * ("p" in fields)
    flags |= P_AS_BITS * as_bits | UNSORTED * unsorted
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
    return pieces.HEADER.pack(len(times), first, flags, *widths) + b"".join(planes)

"""Event recordings, in pieces that each decode alone: bit-packed, or as byte planes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Shape
from chunkwell_encoders.codecs.base import Codec, check_size
from chunkwell_encoders.codecs.event_fields import SensorSize, event_fields, within_sensor
from chunkwell_encoders.codecs.event_packets import are_packets, pieces_of_packets, read_once
from chunkwell_encoders.format import pieces
from chunkwell_encoders.format.parts import Part, TimeRange
from chunkwell_encoders.format.pieces import HAS_P, HAS_Y, P_AS_BITS, PACKED, PIECE_EVENTS, UNSORTED
from chunkwell_encoders.format.planes import to_planes, width_of, zigzag
from chunkwell_encoders.format.samples import Ragged, Samples
from chunkwell_encoders.recycling import NewArray, recycled_array

_MAX_EVENTS_PER_BYTE = 7  # 32 equal events pack into 5 bytes.
_PIECE_MICROSECONDS, _MAX_HALVINGS = 16_000, 4


class EventsCodec(Codec):
    """Reads both packed pieces and byte planes. `packed` chooses which of them it writes."""

    is_timed = True
    divide_above = 0  # Even a short recording gets a cut, so that its footer has its times.
    bytes_per_element = pieces.dtype_of(HAS_Y | HAS_P).itemsize

    def __init__(self, sensor: SensorSize, unit: str | None, packed: bool) -> None:
        self._sensor, self._unit, self.is_packed = sensor, unit, packed

    def encode(self, value: Any) -> tuple[Buffer, Shape]:
        if type(value) is not np.ndarray and are_packets(value):
            with read_once(value):
                return self._encode_packets(value)
        return self._encode(event_fields(value, self._unit))

    def adopt(self, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        # Pieces must be in this column's form. Release 0.1 cannot read packed pieces, and
        # detects them only from the column's type.
        if len(data) > pieces.FLAGS_AT and bool(data[pieces.FLAGS_AT] & PACKED) == self.is_packed:
            return data, shape
        return self.convert(self, data, shape)

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        if not isinstance(source, EventsCodec):
            return super().convert(source, data, shape)
        return self.sample_of(source.decode(data, shape))

    def sample_of(self, value: Any) -> tuple[Buffer, Shape]:
        # Decoded times are always in microseconds, whatever this column's `time_unit` is.
        return self._encode(event_fields(value, None))

    def _encode(self, fields: dict[str, Array], first: int = 0) -> tuple[bytes, Shape]:
        """Encodes events. `first` is the number of events before them in their recording."""
        count = len(fields["t"])
        check_size(count * self.bytes_per_element)
        is_long = first + count >= PIECE_EVENTS
        data = _pack(fields, self._sensor, is_long) if self.is_packed else None
        if data is None:
            # This raises for an event outside the sensor, and changes polarity -1 to 0.
            fields = within_sensor(fields, self._sensor, first)
            width, height, polarities = self._sensor
            if self.is_packed:  # A sensor with one polarity may call it 1.
                data = _pack(fields, (width, height, max(polarities, 2)), is_long)
        if data is None:
            data = b"".join(map(_as_planes, _in_pieces(fields, PIECE_EVENTS)))
        return data, (count,)

    def _encode_packets(self, packets: Iterable[Any]) -> tuple[Buffer, Shape]:
        """Encodes a stream of packets, holding only the encoded sample and one piece in memory."""
        data, count = bytearray(), 0
        for fields in pieces_of_packets(packets, self._unit, self._sensor):
            data += self._encode(fields, count)[0]
            count += len(fields["t"])
            # For planes the limit is on the decoded size, since release 0.1 can read planes
            # and treats a larger recording as damaged.
            check_size(len(data) if self.is_packed else count * self.bytes_per_element)
        return data, (count,)

    def _allocate(
        self, data: Buffer, shape: Shape, new_array: NewArray = recycled_array
    ) -> tuple[int, Array]:
        """Returns the layout flags of the pieces in `data`, and an empty array for their events."""
        if len(data) < pieces.HEADER.size or len(shape) != 1:
            raise Damaged(f"the bytes do not make events of shape {shape}")
        _check_count(shape[0], len(data))
        layout = data[pieces.FLAGS_AT] & (HAS_Y | HAS_P)
        return layout, new_array(shape, pieces.dtype_of(layout))

    def decode(self, data: Buffer, shape: Shape) -> Array:
        layout, events = self._allocate(data, shape)
        kernels.unpack_events(data, layout, events)
        return events

    def decode_joined(self, samples: Samples, new_array: NewArray) -> Ragged:
        """Decodes recordings that have the same fields into one array, in one call."""
        if len(samples.shapes) < 2 or (samples.shapes[0] != 1).any():
            raise Damaged("the shapes are not those of events")
        ends = samples.shapes[1].cumsum()
        layout, events = self._allocate(samples.data, (int(ends[-1:].sum()),), new_array)
        kernels.unpack_events(samples.data, layout, events)
        return Ragged(events, ends)

    def decode_windows(
        self, samples: list[Any], excerpts: Sequence[Any], new_array: NewArray
    ) -> Ragged:
        """Does the same for the `TimeRange` of each excerpt."""
        counts, ends, end = [excerpt.shape[0] for excerpt in excerpts], [], 0
        _check_count(sum(counts), sum(map(len, samples)))
        layout, none = self._allocate(samples[0], (0,))
        events = new_array((sum(counts),), none.dtype)
        for data, count, excerpt in zip(samples, counts, excerpts, strict=True):
            end += _unpack_between(data, layout, excerpt.part, events[end : end + count])
            ends.append(end)
        return Ragged(events[:end], np.array(ends))

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not isinstance(part, TimeRange):
            return super().decode_part(data, shape, part)
        layout, buffer = self._allocate(data, shape)
        kept = _unpack_between(data, layout, part, buffer)
        if 2 * kept >= len(buffer):
            return buffer[:kept]
        # Copy a short window, so that it does not keep the large array alive. Copying as bytes
        # takes a single memcpy.
        events = recycled_array((kept,), buffer.dtype)
        events.view(np.uint8)[:] = buffer[:kept].view(np.uint8)
        return events

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        if not shape[0]:
            return []
        layout, buffer = self._allocate(data, (min(shape[0], PIECE_EVENTS),))
        if pieces.HEADER.unpack_from(data)[0] == shape[0]:  # It is all one piece.
            return [Cut(0, 0, *_earliest_and_latest(data, layout, buffer))]
        cuts, first = [], 0
        for piece in pieces.split(data):
            own = data[piece.offset : piece.offset + pieces.HEADER.size + len(piece.body)]
            cuts.append(Cut(piece.offset, first, *_earliest_and_latest(own, layout, buffer)))
            first += piece.length
        return cuts


def _earliest_and_latest(piece: Buffer, layout: int, buffer: Array) -> tuple[int, int]:
    return kernels.unpack_events_between(piece, layout, 0, 1, 0, buffer)[2:]  # 1 to 0 keeps none.


def _check_count(count: int, size: int) -> None:
    if count > PIECE_EVENTS and count > _MAX_EVENTS_PER_BYTE * size:
        raise Damaged(f"{size} bytes cannot hold {count} events")


def _unpack_between(data: Buffer, layout: int, times: TimeRange, out: Array) -> int:
    """Writes the events in `times` to the start of `out`, and returns their number.

    `out` has a place for each event in `data`.
    """
    low, high, origin = times
    kept, seen, _, _ = kernels.unpack_events_between(
        data, layout, origin, low - origin, high - origin, out
    )
    if seen != len(out):
        raise Damaged("the pieces do not hold the recorded number of events")
    return kept


def _in_pieces(fields: dict[str, Array], size: int) -> list[dict[str, Array]]:
    """Splits events into pieces of up to `size`. No events make one empty piece."""
    return [
        {name: values[start : start + size] for name, values in fields.items()}
        for start in range(0, len(fields["t"]) or 1, size)
    ]


def _in_short_pieces(fields: dict[str, Array]) -> Iterator[dict[str, Array]]:
    """Yields pieces that are smaller where events are sparse, so a short window decodes less."""
    for some in _in_pieces(fields, PIECE_EVENTS):
        periods = abs(some["t"].item(-1) - some["t"].item(0)) // _PIECE_MICROSECONDS
        halvings = min((periods // 2).bit_length(), _MAX_HALVINGS)
        yield from _in_pieces(some, PIECE_EVENTS >> halvings)


def _pack(fields: dict[str, Array], sensor: SensorSize, is_long: bool) -> bytes | None:
    """Bit-packs events into pieces. Returns None if an event is outside the sensor."""
    packed = []
    for some in _in_short_pieces(fields) if is_long else [fields]:
        piece = kernels.pack_events(some["t"], some["x"], some.get("y"), some.get("p"), sensor)
        if piece is None:
            return None
        packed.append(piece)
    return b"".join(packed)


def _as_planes(fields: dict[str, Array]) -> bytes:
    """Encodes one piece as byte planes."""
    times = fields["t"].astype(np.int64, copy=False)
    steps = np.zeros(len(times), np.int64)
    np.subtract(times[1:], times[:-1], steps[1:])  # Decoding reverses any overflow.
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
            # x takes at least one byte, so that a piece's size limits its number of events.
            widths.append(max(width_of(values), int(name == "x")))
            planes.append(to_planes(values, widths[-1]))
    first = int(times[0]) if len(times) else 0
    return pieces.HEADER.pack(len(times), first, flags, *widths) + b"".join(planes)

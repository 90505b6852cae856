"""Packs, unpacks, bins and augments events. Fields are int32 or int64; y and p may be None."""

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged
from chunkwell_encoders.format import pieces
from chunkwell_encoders.format.pieces import HAS_P, HAS_Y, P_AS_BITS, PACKED, UNSORTED
from chunkwell_encoders.format.planes import from_planes, unzigzag, zigzag
from chunkwell_encoders.scrambling import scramble

Sensor = tuple[int, int, int]
_GROUP, _BACKWARDS, _LOW_WIDTH_SHIFT = 32, 128, 5
_PLACES = np.arange(64, dtype=np.uint64)
_BAD_GROUP = "a group of events is cut short, or has an impossible header"
_WRONG_COUNT = "the pieces do not hold the recorded number of events"
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


def _table(t: Array, x: Array, y: Array | None, p: Array | None, sensor: Sensor) -> Array | None:
    """Stacks the fields as int64 of shape (4, n), with zeros for an absent field.

    Returns None if an event is outside the sensor.
    """
    table = np.array([np.zeros(len(t), int) if f is None else f for f in (t, x, y, p)], np.int64)
    inside = (table[1:] >= 0) & (table[1:] < np.array(sensor)[:, None])
    return table if inside.all() else None


def pack_events(
    t: Array, x: Array, y: Array | None, p: Array | None, sensor: Sensor, /
) -> bytes | None:
    """Returns up to 16,384 events as a packed piece, or None if one is outside the sensor."""
    if (table := _table(t, x, y, p, sensor)) is None:
        return None
    first_time = int(t[0]) if len(t) else 0
    table[0] = np.diff(table[0], prepend=first_time)  # Overflow is undone by the cumulative sum.
    low_width = max(((max(sensor[:2]) - 1).bit_length() + 7) // 8, 1)
    groups = (table[:, first : first + _GROUP] for first in range(0, len(t), _GROUP))
    body = b"".join(_pack_group(group, low_width) for group in groups)
    flags = PACKED | (low_width - 1) << _LOW_WIDTH_SHIFT
    flags |= HAS_Y * (y is not None) | HAS_P * (p is not None)
    return pieces.HEADER.pack(len(t), first_time, flags, *len(body).to_bytes(4, "little")) + body


def _pack_group(group: Array, low_width: int) -> bytes:
    steps, x, y, p = group
    backwards, lows = bool(steps.min() < 0), (int(x.min()), int(y.min()))
    fields = [zigzag(steps) if backwards else steps, x - lows[0], y - lows[1], p]
    widths = [int(field.max()).bit_length() for field in fields]
    bits = [
        field.astype(np.uint64)[:, None] >> _PLACES[:width] & np.uint64(1)
        for field, width in zip(fields, widths, strict=True)
    ]
    return b"".join(
        [
            bytes([widths[0] | _BACKWARDS * backwards]),
            (widths[1] | widths[2] << 5 | widths[3] << 10).to_bytes(2, "little"),
            *(low.to_bytes(low_width, "little") for low in lows),
            np.packbits(np.hstack(bits).astype(np.uint8), bitorder="little").tobytes(),
        ]
    )


def unpack_events(data: Buffer, layout: int, out: Array, /) -> None:
    """Fills `out`, of dtype `pieces.dtype_of(layout)`, from packed or byte-plane pieces.

    `layout` is the `HAS_Y` and `HAS_P` flags, which every piece must match.
    """
    if unpack_events_between(data, layout, 0, _EARLIEST, _LATEST, out)[0] != len(out):
        raise Damaged(_WRONG_COUNT)


def unpack_events_between(
    data: Buffer, layout: int, origin: int, low: int, high: int, out: Array, /
) -> tuple[int, int, int, int]:
    """Like `unpack_events`, but keeps only events with `low <= time - origin <= high`.

    They are written to the start of `out` with `origin` subtracted, and the rest of `out` is
    undefined. `out` must always have room for a whole piece after the events kept so far.

    Returns the number kept, then the count, earliest time and latest time of all the events.
    """
    kept, seen, earliest, latest = 0, 0, _LATEST, _EARLIEST
    for piece in pieces.split(data):
        if piece.flags & (HAS_Y | HAS_P) != layout or kept + piece.length > len(out):
            raise Damaged(_WRONG_COUNT)
        table = _unpack_groups(piece) if piece.flags & PACKED else _unpack_planes(piece)
        table[0] = table[0].cumsum() + np.uint64((piece.first_time - origin) % 2**64)
        times = (table := table.view(np.int64))[0]
        earliest, latest = int(times.min(initial=earliest)), int(times.max(initial=latest))
        table = table[:, (times >= low) & (times <= high)]
        for name in out.dtype.names or ():
            out[name][kept : kept + table.shape[1]] = table["txyp".index(name)]
        kept, seen = kept + table.shape[1], seen + piece.length
    return kept, seen, earliest, latest


def _group_headers(piece: pieces.Piece) -> Array:
    """Returns a row per group: first bit in the body, zigzag flag, lowest x and y, four widths."""
    low_width, headers, at = (piece.flags >> _LOW_WIDTH_SHIFT) + 1, [], 0
    for first in range(0, piece.length, _GROUP):
        head = piece.body[at : (at := at + 3 + 2 * low_width)]
        if at > len(piece.body):
            raise Damaged(_BAD_GROUP)
        others = int.from_bytes(head[1:3], "little")
        widths = [head[0] & ~_BACKWARDS, others & 31, others >> 5 & 31, others >> 10]
        if widths[0] > 64 or widths[3] > 31:
            raise Damaged(_BAD_GROUP)
        lows = [int.from_bytes(low, "little") for low in (head[3:-low_width], head[-low_width:])]
        headers.append([8 * at, head[0] & _BACKWARDS, *lows, *widths])
        at += (min(piece.length - first, _GROUP) * sum(widths) + 7) // 8
    if at != len(piece.body):
        raise Damaged(_BAD_GROUP)
    return np.array(headers, np.int64).reshape(-1, 8)


def _unpack_groups(piece: pieces.Piece) -> Array:
    """Returns the time steps, x, y and p of a packed piece, as uint64 of shape (4, n)."""
    group, place = np.divmod(np.arange(piece.length), _GROUP)
    start, backwards, low_x, low_y, *widths = _group_headers(piece)[group].T.copy()
    start += place * sum(widths)
    bits = np.unpackbits(np.frombuffer(piece.body, np.uint8), bitorder="little").astype(np.uint64)
    table = np.zeros((4, piece.length), np.uint64)
    for values, width in zip(table, widths, strict=True):
        for bit in range(width.max(initial=0)):
            values |= bits.take(start + bit, mode="clip") * (bit < width) << _PLACES[bit]
        start += width
    table[0] = np.where(backwards, unzigzag(table[0]).view(np.uint64), table[0])
    table[1:3] += np.array([low_x, low_y], np.uint64)
    return table


def _unpack_planes(piece: pieces.Piece) -> Array:
    table, rest, count = np.zeros((4, piece.length), np.uint64), piece.body, piece.length
    for field, width in enumerate(piece.widths):
        if field == 3 and piece.flags & P_AS_BITS:
            table[field] = np.unpackbits(np.frombuffer(rest, np.uint8), count=count)
        else:
            table[field] = from_planes(rest[: count * width], count, width)
            rest = rest[count * width :]
    if piece.flags & UNSORTED:
        table[0] = unzigzag(table[0]).view(np.uint64)
    table[0, :1] = 0
    return table


def count_events(
    t: Array,
    x: Array,
    y: Array | None,
    p: Array | None,
    sensor: Sensor,
    scales: tuple[int, int, int],
    bins: bytes,
    frames: Array,
    most: int,
    clips: bool,
    /,
) -> int:
    """Overwrites flat `frames`, laid out as (recordings, T, P, H, W), with event counts.

    x, y and p are first multiplied by their `scales`, which are from 0 to 2**32, and divided by
    2**32. `bins` has five 64-bit numbers for each recording: where its events end, a first time,
    the last time minus that, a factor and a bin width. An event's frame is its time since the
    first, times the factor, over the width. Events outside that range or past the last frame are
    left out. `frames` holds integers, float32 or float64. If `clips`, counts saturate at `most`.

    Returns 0 on success, 1 if an event is outside the sensor, or 2 if a count exceeds `most`.
    """
    sides = [((side - 1) * scale >> 32) + 1 for side, scale in zip(sensor, scales, strict=True)]
    (width, height, depth), first = map(np.uint64, sides), 0
    recordings = np.frombuffer(bins, np.uint64).reshape(-1, 5)
    for out, (end, start, span, factor, bin_width) in zip(
        frames.reshape(len(recordings), -1), recordings, strict=True
    ):
        own, first = slice(first, int(end)), int(end)
        optional = [None if field is None else field[own] for field in (y, p)]
        if (table := _table(t[own], x[own], optional[0], optional[1], sensor)) is None:
            return 1
        table[1:] = table[1:] * np.array(scales)[:, None] >> 32
        times, columns, lines, channels = table.view(np.uint64)
        since = times - start
        steps = since * factor // bin_width
        places = ((steps * depth + channels) * height + lines) * width + columns
        places, counts = np.unique(
            places[(since <= span) & (places < len(out))], return_counts=True
        )
        if not clips and counts.max(initial=0) > most:
            return 2
        out[:] = 0
        out[places] = np.minimum(counts, min(most, len(t)))
    return 0


def augment_events(
    t: Array,
    x: Array,
    y: Array | None,
    p: Array | None,
    sensor: Sensor,
    shifts: tuple[int, int],
    flips: tuple[bool, bool, bool],
    scale: float,
    key: int,
    dropped: int,
    noise: Buffer,
    out: Array,
    /,
) -> int:
    """Augments events, and writes those kept to the start of `out`, which must have room for all.

    x and y are shifted by `shifts`, each less than the sensor's side, and an event that leaves the
    sensor is dropped. Then x, y and p are flipped, and times are multiplied by `scale` and rounded
    towards 0.

    Event `n` gets the random bits `scramble(key, n)`, and is dropped if the low 32 are less than
    `dropped`. `noise` is empty or holds 2**14 int64 values. The top 14 bits pick one to add to the
    time, and an event whose time becomes negative that way is dropped.

    Returns the number kept, or -1 if an event is outside the sensor, or else -2 if a scaled time
    exceeds 2**60 in magnitude.
    """
    if (table := _table(t, x, y, p, sensor)) is None:
        return -1
    if scale != 1:
        if (np.abs(scaled := table[0] * scale) > 2.0**60).any():
            return -2
        table[0] = scaled
    bits = scramble(key, np.arange(len(t)))
    is_kept = bits.astype(np.uint32).astype(np.int64) >= dropped
    for values, side, shift, flip in zip(table[1:], sensor, (*shifts, 0), flips, strict=True):
        values += shift
        is_kept &= (values >= 0) & (values < side)
        values[:] = side - 1 - values if flip else values
    if len(noise):
        was_negative = table[0] < 0
        table[0] += np.frombuffer(noise, np.int64)[bits >> np.uint64(50)]
        is_kept &= (table[0] >= 0) | was_negative
    for name in out.dtype.names or ():
        out[name][: is_kept.sum()] = table["txyp".index(name), is_kept]
    return int(is_kept.sum())

"""Regroups a recording that comes as packets of any size into the pieces that are stored."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.event_fields import MIXED_POLARITIES, SensorSize, event_fields
from chunkwell_encoders.format.pieces import PIECE_EVENTS

_READ_ONCE = "an iterator of packets can be read only once, so make a new one for each try"
_interrupted: deque[Iterator[Any]] = deque(maxlen=8)
"""The most recent iterators that an error left partly read. They are kept here because most
iterators can be neither closed nor weakly referenced."""


def are_packets(value: Any) -> bool:
    """Whether a value is an iterable of event arrays, as opposed to a single array or dict."""
    if isinstance(value, Mapping | str | bytes) or hasattr(value, "shape"):
        return False
    return isinstance(value, Iterable)


@contextmanager
def read_once(packets: Iterable[Any]) -> Iterator[None]:
    """Refuses an iterator that an earlier attempt read from, since events would be missing."""
    is_closed = inspect.isgenerator(packets) and packets.gi_frame is None
    if is_closed or any(packets is one for one in [*_interrupted]):
        raise Refused(f"these packets have been used up: {_READ_ONCE}")
    try:
        yield
    except BaseException:
        if inspect.isgenerator(packets):
            packets.close()
        elif isinstance(packets, Iterator):
            _interrupted.append(packets)
        raise


def pieces_of_packets(
    packets: Iterable[Any], unit: str | None, sensor: SensorSize
) -> Iterator[dict[str, Array]]:
    """Yields the fields of each piece, and at least one piece. Each reuses the previous arrays."""
    lowest_polarities = set()
    for piece in _regrouped(_fields_of(packets, unit), "txyp" if sensor[1] > 1 else "txp"):
        lowest_polarities.add(int(piece["p"].min(initial=1)) if "p" in piece else 1)
        if {-1, 0} <= lowest_polarities:
            raise Refused(MIXED_POLARITIES)
        yield piece


def _fields_of(packets: Iterable[Any], unit: str | None) -> Iterator[dict[str, Array]]:
    names: set[str] = set()
    for number, packet in enumerate(packets):
        try:
            fields = event_fields(packet, unit)
        except Refused as error:
            raise Refused(f"packet {number}: {error}") from None
        if fields.keys() != (names := names or {*fields}):
            raise Refused(f"packet {number} has {sorted(fields)}, but packet 0 {sorted(names)}")
        yield fields
    # An empty iterator may have been used up, and only with a generator can `read_once` tell.
    if not names and isinstance(packets, Iterator) and not inspect.isgenerator(packets):
        raise Refused(
            f"there are no packets, so they may have been used up: {_READ_ONCE}. "
            "An empty recording is []"
        )


def _regrouped(
    packets: Iterable[dict[str, Array]], default_names: str
) -> Iterator[dict[str, Array]]:
    """Regroups packets into pieces. If there are no packets, the fields are `default_names`."""
    piece: dict[str, Array] = {}
    filled = 0
    for fields in packets:
        piece = piece or {name: np.empty(PIECE_EVENTS, np.int64) for name in fields}
        done = 0
        while done < len(fields["t"]):
            if filled == PIECE_EVENTS:
                yield piece
                filled = 0
            count = min(len(fields["t"]) - done, PIECE_EVENTS - filled)
            for name, values in fields.items():
                piece[name][filled : filled + count] = values[done : done + count]
            filled, done = filled + count, done + count
    piece = piece or dict.fromkeys(default_names, np.zeros(0, np.int64))
    yield {name: values[:filled] for name, values in piece.items()}

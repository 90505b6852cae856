"""What the readers of event cameras' files share."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import IO, NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell_encoders.base import Array

PACKET_EVENTS = 1 << 15
NOT_EVENTS = "records other than events, such as frames, IMU readings or triggers, are left out"
_LONGEST_LINE = 1 << 20

Packets = Iterator[dict[str, Array]]
SensorSize = tuple[int, int]
"""Width and height."""


class Recording(NamedTuple):
    """A file's events. Either function reads the file, which must stay open. Call only one."""

    cameras: Callable[[], Mapping[int, SensorSize | None]]
    """Returns the file's number for each camera, with its size where the file says."""
    packets: Callable[[int], Packets]
    """Yields one camera's events."""


def one_camera(packets: Packets, size: SensorSize | None = None) -> Recording:
    return Recording(lambda: {0: size}, lambda _: packets)


def records(stream: IO[bytes], dtype: str, width: int, is_live: bool = False) -> Iterator[Array]:
    """Yields the remaining records, of `width` numbers each, as arrays of shape (width, n).

    With `is_live`, the file is a copy of a camera's output, which may stop inside a record.
    """
    size = np.dtype(dtype).itemsize * width
    while data := stream.read(size * PACKET_EVENTS):
        if len(data) % size and not is_live:
            raise InputError(f"it is cut short: its events are not a multiple of {size} bytes")
        if count := len(data) // size * width:
            yield np.frombuffer(data, dtype, count).reshape(-1, width).T


def wide_records(stream: IO[bytes], dtype: str, width: int) -> Iterator[Array]:
    """Like `records`, as int64."""
    return (block.astype(np.int64, order="C") for block in records(stream, dtype, width))


def read_header(stream: IO[bytes], mark: bytes, last: bytes) -> bytes:
    """Reads the leading lines that start with `mark`, stopping after one that starts with `last`.

    A line counts only if it is text, since an event can start with the same byte as `mark`.
    """
    pattern, header = re.compile(re.escape(mark) + rb"[^\0-\x08\x0e-\x1f\n]*\n"), bytearray()
    while pattern.fullmatch(line := stream.readline(_LONGEST_LINE)):
        header += line
        if line.strip().lower().startswith(last):
            break
    stream.seek(len(header))
    return bytes(header)


class Clock:
    """Extends a counter of `bits` to 64. A step back by half its range or more is a wraparound."""

    def __init__(self, bits: int) -> None:
        self._bits, self._last, self._wraps = bits, 0, 0

    def unwrapped(self, times: Array) -> Array:
        is_wrap = np.diff(times, prepend=self._last) <= -(1 << self._bits - 1)
        wraps: Array = is_wrap.cumsum() + self._wraps
        if len(times):
            self._last, self._wraps = times.item(-1), wraps.item(-1)
        return np.asarray(times + (wraps << self._bits))

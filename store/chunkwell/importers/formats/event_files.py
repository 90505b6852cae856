"""Reads event cameras' file formats a packet at a time. faery reads the compressed ones."""

import io
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array

PACKET_EVENTS = 1 << 15
CHIPS = {
    "dvs128": (128, 128),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_NOT_EVENTS = "records other than events, such as frames, IMU readings or triggers, are left out"
_LONGEST_LINE = 1 << 20
_AEDAT3_PACKET = struct.Struct("<HHIIIIII")
"""Event type, source, event size, time offset, time overflows, capacity, count and valid count."""
_POLARITY = 1
"""The AEDAT 3 event type of ordinary events, which take 8 bytes each."""

Packets = Iterator[dict[str, Array]]


class Recording(NamedTuple):
    packets: Packets
    """There is always at least one. They are read lazily, so the file must stay open."""
    size: tuple[int, int] | None = None
    """The sensor's width and height, where the file says."""


def read_recording(stream: IO[bytes], suffix: str, chip: str | None = None) -> Recording:
    start = stream.read(14)
    stream.seek(0)
    if start.startswith(b"#!AER-DAT4"):
        with _faery_stream(stream, ".aedat4") as events:
            return Recording(_with_faery(stream, ".aedat4"), tuple(events.dimensions()))
    if start.startswith(b"#!AER-DAT3"):
        return _aedat3(stream)
    if start.startswith(b"#!AER-DAT2"):
        return _aedat2(stream, chip)
    readers = {".bin": _atis, ".dat": _prophesee_dat, ".mat": _st_mnist, ".raw": _prophesee_raw}
    if suffix not in readers:
        raise InputError(f"it is not AEDAT 2, 3.1 or 4: it starts with {start!r}")
    return readers[suffix](stream)


def _records(stream: IO[bytes], dtype: str, width: int) -> Iterator[Array]:
    """Yields the remaining records, of `width` numbers each, as int64 of shape (width, n)."""
    size = np.dtype(dtype).itemsize * width
    while True:
        data = stream.read(size * PACKET_EVENTS)
        if len(data) % size:
            raise InputError(f"it is cut short: its events are not a multiple of {size} bytes")
        yield np.frombuffer(data, dtype).reshape(-1, width).T.astype(np.int64, order="C")
        if len(data) < size * PACKET_EVENTS:
            return


def _read_header(stream: IO[bytes], mark: bytes, last: bytes) -> bytes:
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


class _Clock:
    """Extends 32-bit times to 64 bits, by counting their wraparounds across packets."""

    def __init__(self) -> None:
        self._last, self._wraps = 0, 0

    def unwrapped(self, times: Array) -> Array:
        wraps: Array = np.cumsum(np.diff(times, prepend=self._last) < -(2**31)) + self._wraps
        if len(times):
            self._last, self._wraps = times.item(-1), wraps.item(-1)
        return np.asarray(times + (wraps << 32))


def _atis(stream: IO[bytes]) -> Recording:
    """Reads N-MNIST and N-Caltech101: a byte each of x and y, 1 bit of polarity and 23 of time."""

    def packets() -> Packets:
        overflows = 0
        for x, y, high, middle, low in _records(stream, "u1", 5):
            is_overflow = y == 240  # Such a record is not an event. It adds 2**13 to later times.
            t = (high & 127) << 16 | middle << 8 | low
            t += (overflows + is_overflow.cumsum()) << 13
            overflows += int(is_overflow.sum())
            fields = {"t": t, "x": x, "y": y, "p": high >> 7}
            yield {name: values[~is_overflow] for name, values in fields.items()}

    return Recording(packets())


def _stated_size(header: bytes) -> tuple[int, int] | None:
    sides = [
        re.search(name + rb"[ =](\d+)", header, re.IGNORECASE) for name in (b"width", b"height")
    ]
    if sides[0] and sides[1]:
        return int(sides[0][1]), int(sides[1][1])
    geometry = re.search(rb"geometry (\d+)x(\d+)", header)
    return (int(geometry[1]), int(geometry[2])) if geometry else None


def _prophesee_dat(stream: IO[bytes]) -> Recording:
    header = _read_header(stream, b"%", b"% end")
    # The next two bytes are the event type (0 or 12 for contrast events) and the event size.
    if stream.read(2) not in (b"\x00\x08", b"\x0c\x08") or not header:
        raise InputError("it is not a Prophesee .dat file of contrast events")
    is_first_version = re.search(rb"^% *version +[01]\b", header, re.IGNORECASE | re.MULTILINE)

    def packets(clock: _Clock) -> Packets:
        for t, word in _records(stream, "<u4", 2):
            if is_first_version:
                x, y, p = word & 511, word >> 9 & 255, word >> 17 & 1
            else:
                x, y, p = word & 16383, word >> 14 & 16383, word >> 28
            yield {"t": clock.unwrapped(t), "x": x, "y": y, "p": p}

    return Recording(packets(_Clock()), _stated_size(header))


def _prophesee_raw(stream: IO[bytes]) -> Recording:
    header = _read_header(stream, b"%", b"% end")
    if not re.search(rb"evt ?[23]", header, re.IGNORECASE):
        raise InputError("its header does not say whether it is EVT2 or EVT3")
    # The size comes from the header, since faery would make one up where the header has none.
    return Recording(_with_faery(stream, ".raw"), _stated_size(header))


@contextmanager
def _faery_stream(stream: IO[bytes], suffix: str) -> Iterator[Any]:
    """Opens the file in faery, through a link or a copy, since it needs a path with `suffix`."""
    faery = import_extra("faery", "events")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"events{suffix}")
        if isinstance(getattr(stream, "raw", None), io.FileIO):
            os.symlink(stream.name, path)
        else:
            with open(path, "wb") as copy:
                stream.seek(0)
                shutil.copyfileobj(stream, copy)
        yield faery.events_stream_from_file(path, dimensions_fallback=(2048, 2048))


def _with_faery(stream: IO[bytes], suffix: str) -> Packets:
    yield dict.fromkeys("txyp", np.zeros(0, np.int64))  # A recording has at least one packet.
    with _faery_stream(stream, suffix) as packets:
        for events in packets:
            yield {name: events["on" if name == "p" else name] for name in "txyp"}


def _chip_of(header: bytes, given: str | None) -> str | None:
    """Returns the chip that an AEDAT 2 header names, or else the `given` one, or else None."""
    stated = re.search(rb"AEChip: *(\S+)", header)
    name = stated[1].decode(errors="replace").lower() if stated else ""
    davis = re.search(r"davis(240|346|640)[^.]*$", name)
    known: str | None = None
    if davis:
        known = f"davis{davis[1]}"
    elif name.endswith(("dvs128", "tmpdiff128")):
        known = "dvs128"
    if known and given not in (None, known):
        note(f"--chip is ignored, since the file's header names {known}")
    if name and not (known or given):
        raise InputError(
            f"AEDAT 2 from the chip {name} is not supported; if its addresses are those of "
            f"{', '.join(CHIPS)}, say which with --chip"
        )
    return known or given


def _aedat2(stream: IO[bytes], given_chip: str | None) -> Recording:
    """Reads AEDAT 2, with axes as in tonic. Frame, IMU and trigger records are left out."""
    chip = _chip_of(_read_header(stream, b"#", b"#end of ascii header"), given_chip)
    if chip is None:
        note("the header names no chip, so it is taken to be a DVS128; --chip names another")
    width, height = size = CHIPS[chip or "dvs128"]

    def packets(clock: _Clock) -> Packets:
        for address, t in _records(stream, ">u4", 2):
            if chip not in (None, "dvs128"):
                x, y = width - 1 - (address >> 12 & 1023), height - 1 - (address >> 22 & 511)
                p = address >> 11 & 1
                # Bit 31 marks frame and IMU records, and bit 10 marks triggers.
                kept = (address & (1 << 31 | 1 << 10)) == 0
            elif (address >> 16).any():
                raise InputError(
                    "its addresses are not a DVS128's, and its header names no other chip; "
                    f"name it with --chip: {', '.join(CHIPS)}"
                )
            else:
                x, y, p = address >> 8 & 127, address >> 1 & 127, address & 1
                kept = (address >> 15) == 0  # Bit 15 marks triggers.
            if not kept.all():
                note(_NOT_EVENTS)
            yield {"t": clock.unwrapped(t)[kept], "x": x[kept], "y": y[kept], "p": p[kept]}

    return Recording(packets(_Clock()), size)


def _aedat3(stream: IO[bytes]) -> Recording:
    """Reads AEDAT 3.1's valid polarity events. Packets of other types are left out."""
    header = _read_header(stream, b"#", b"#!end-header")
    if not header.startswith(b"#!AER-DAT3.1") or re.search(rb"#Format: *(?! |RAW)", header):
        raise InputError("of AEDAT 3, only version 3.1 in RAW format is supported")

    def packets() -> Packets:
        for wraps, data in _polarity_packets(stream):
            word, t = np.frombuffer(data, "<u4").reshape(-1, 2).T.astype(np.int64, order="C")
            is_valid = (word & 1) == 1
            word, t = word[is_valid], t[is_valid] + (wraps << 31)
            yield {"t": t, "x": word >> 17, "y": word >> 2 & 32767, "p": word >> 1 & 1}

    return Recording(packets(), (128, 128) if b"DVS128" in header else None)


def _polarity_packets(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yields how often the 31-bit clock has wrapped, and the bytes of the events that follow.

    The file's own packets are small, so those with the same count of wraps are joined.
    """
    buffer_wraps, buffer = 0, bytearray()
    while head := stream.read(_AEDAT3_PACKET.size):
        kind, _, size, _, wraps, capacity, count, _ = _AEDAT3_PACKET.unpack(head.ljust(28))
        is_valid = len(head) == 28 and count <= capacity and (kind != _POLARITY or size == 8)
        left = size * capacity
        wanted = 8 * count if kind == _POLARITY else 0
        if kind != _POLARITY:
            note(_NOT_EVENTS)
        while is_valid and left and (data := stream.read(min(left, 8 * PACKET_EVENTS))):
            if wanted and (wraps != buffer_wraps or len(buffer) >= 8 * PACKET_EVENTS):
                yield buffer_wraps, bytes(buffer)
                buffer_wraps, buffer = wraps, bytearray()
            buffer += data[:wanted]
            left, wanted = left - len(data), max(wanted - len(data), 0)
        if left or not is_valid:
            raise InputError("it is cut short, or one of its packets is invalid")
    yield buffer_wraps, bytes(buffer)


def _st_mnist(stream: IO[bytes]) -> Recording:
    """Reads ST-MNIST: a row of -1, 0 or +1 per cell of a 10 x 10 sensor, then a row of seconds."""
    train = import_extra("scipy.io", "arrays").loadmat(stream).get("spiketrain")
    if train is None or train.ndim != 2 or len(train) != 101:
        raise InputError("it has no ST-MNIST `spiketrain` of 101 rows; leave it out with --exclude")
    moments, taxels = np.nonzero(train[:100].T)
    t = np.rint(train[100, moments] * 1e6).astype(np.int64)
    fields = {"t": t, "x": taxels % 10, "y": taxels // 10, "p": train[taxels, moments]}
    return Recording(iter([fields]), (10, 10))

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
_OTHER_RECORDS = "records other than events, such as frames, IMU readings or triggers, are left out"
_LONGEST_LINE = 1 << 20
_AEDAT3_PACKET = struct.Struct("<HHIIIIII")

Packets = Iterator[dict[str, Array]]


class Recording(NamedTuple):
    packets: Packets
    """At least one. They are read as they are asked for, so the file must stay open."""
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
    """The rest of a file, as int64 of shape (width, n)."""
    size = np.dtype(dtype).itemsize * width
    while True:
        data = stream.read(size * PACKET_EVENTS)
        if len(data) % size:
            raise InputError(f"it is cut short: its events are not a multiple of {size} bytes")
        yield np.frombuffer(data, dtype).reshape(-1, width).T.astype(np.int64, order="C")
        if len(data) < size * PACKET_EVENTS:
            return


def _header(stream: IO[bytes], mark: bytes, last: bytes) -> bytes:
    """The comment lines at the start. They must be text: an event can start with the mark too."""
    pattern, header = re.compile(re.escape(mark) + rb"[^\0-\x08\x0e-\x1f\n]*\n"), bytearray()
    while pattern.fullmatch(line := stream.readline(_LONGEST_LINE)):
        header += line
        if line.strip().lower().startswith(last):
            break
    stream.seek(len(header))
    return bytes(header)


class _Clock:
    """Carries 32-bit times on where they wrap, from one packet to the next."""

    def __init__(self) -> None:
        self._last, self._laps = 0, 0

    def unwrapped(self, times: Array) -> Array:
        laps: Array = np.cumsum(np.diff(times, prepend=self._last) < -(2**31)) + self._laps
        if len(times):
            self._last, self._laps = times.item(-1), laps.item(-1)
        return np.asarray(times + (laps << 32))


def _atis(stream: IO[bytes]) -> Recording:
    """N-MNIST and N-Caltech101: x, y, then a bit of polarity and 23 of time."""

    def packets() -> Packets:
        overflows = 0
        for x, y, high, middle, low in _records(stream, "u1", 5):
            is_overflow = y == 240
            t = ((high & 127) << 16 | middle << 8 | low) + (overflows + is_overflow.cumsum() << 13)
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
    header = _header(stream, b"%", b"% end")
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
    header = _header(stream, b"%", b"% end")
    if not re.search(rb"evt ?[23]", header, re.IGNORECASE):
        raise InputError("its header does not say whether it is EVT2 or EVT3")
    # faery guesses a size where the header has none.
    return Recording(_with_faery(stream, ".raw"), _stated_size(header))


@contextmanager
def _faery_stream(stream: IO[bytes], suffix: str) -> Iterator[Any]:
    """faery reads only from a path, and goes by its suffix."""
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
    yield dict.fromkeys("txyp", np.zeros(0, np.int64))
    with _faery_stream(stream, suffix) as packets:
        for events in packets:
            yield {name: events["on" if name == "p" else name] for name in "txyp"}


def _chip_of(header: bytes, given: str | None) -> str | None:
    """None if neither the header nor the user names one."""
    stated = re.search(rb"AEChip: *(\S+)", header)
    name = stated[1].decode(errors="replace").lower() if stated else ""
    davis = re.search(r"davis(240|346|640)[^.]*$", name)
    known = f"davis{davis[1]}" if davis else "dvs128" * name.endswith(("dvs128", "tmpdiff128"))
    if known and given not in (None, known):
        note(f"--chip is for files that name none, so {known} stands")
    if name and not (known or given):
        raise InputError(
            f"AEDAT 2 from the chip {name} is not supported; if its addresses are those of "
            f"{', '.join(CHIPS)}, say which with --chip"
        )
    return known or given


def _aedat2(stream: IO[bytes], given_chip: str | None) -> Recording:
    """Axes follow tonic's convention. A DAVIS's frame, IMU and trigger records are left out."""
    chip = _chip_of(_header(stream, b"#", b"#end of ascii header"), given_chip)
    if chip is None:
        note("the header names no chip, so it is taken to be a DVS128; --chip names another")
    width, height = size = CHIPS[chip or "dvs128"]

    def packets(clock: _Clock) -> Packets:
        for address, t in _records(stream, ">u4", 2):
            if chip not in (None, "dvs128"):
                x, y = width - 1 - (address >> 12 & 1023), height - 1 - (address >> 22 & 511)
                p, kept = address >> 11 & 1, address & (1 << 31 | 1 << 10) == 0
            elif (address >> 16).any():
                raise InputError(
                    "its addresses are not a DVS128's, and its header names no other chip; "
                    f"name it with --chip: {', '.join(CHIPS)}"
                )
            else:
                x, y, p = address >> 8 & 127, address >> 1 & 127, address & 1
                kept = address >> 15 == 0
            if not kept.all():
                note(_OTHER_RECORDS)
            yield {"t": clock.unwrapped(t)[kept], "x": x[kept], "y": y[kept], "p": p[kept]}

    return Recording(packets(_Clock()), size)


def _aedat3(stream: IO[bytes]) -> Recording:
    """Version 3.1's valid polarity events. Packets of other types are left out."""
    header = _header(stream, b"#", b"#!end-header")
    if not header.startswith(b"#!AER-DAT3.1") or re.search(rb"#Format: *(?! |RAW)", header):
        raise InputError("of AEDAT 3, only version 3.1 in RAW format is supported")

    def packets() -> Packets:
        for laps, data in _polarity_packets(stream):
            word, t = np.frombuffer(data, "<u4").reshape(-1, 2).T.astype(np.int64, order="C")
            word, t = word[is_valid := word & 1 == 1], t[is_valid] + (laps << 31)
            yield {"t": t, "x": word >> 17, "y": word >> 2 & 32767, "p": word >> 1 & 1}

    return Recording(packets(), (128, 128) if b"DVS128" in header else None)


def _polarity_packets(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The laps of the clock, and some events. The file's own packets are small, so are joined."""
    held_laps, held = 0, bytearray()
    while head := stream.read(_AEDAT3_PACKET.size):
        kind, _, size, _, laps, capacity, count, _ = _AEDAT3_PACKET.unpack(head.ljust(28))
        is_valid = len(head) == 28 and count <= capacity and (kind != 1 or size == 8)
        left, wanted = size * capacity, 8 * count * (kind == 1)
        if kind != 1:
            note(_OTHER_RECORDS)
        while is_valid and left and (data := stream.read(min(left, 8 * PACKET_EVENTS))):
            if wanted and (laps != held_laps or len(held) >= 8 * PACKET_EVENTS):
                yield held_laps, bytes(held)
                held_laps, held = laps, bytearray()
            held += data[:wanted]
            left, wanted = left - len(data), max(wanted - len(data), 0)
        if left or not is_valid:
            raise InputError("it is cut short, or one of its packets is invalid")
    yield held_laps, bytes(held)


def _st_mnist(stream: IO[bytes]) -> Recording:
    """100 rows of -1/0/+1, for 10 x 10 taxels, then a row of times in seconds."""
    train = import_extra("scipy.io", "arrays").loadmat(stream).get("spiketrain")
    if train is None or train.ndim != 2 or len(train) != 101:
        raise InputError("it has no ST-MNIST `spiketrain` of 101 rows; leave it out with --exclude")
    moments, taxels = np.nonzero(train[:100].T)
    t = np.rint(train[100, moments] * 1e6).astype(np.int64)
    fields = {"t": t, "x": taxels % 10, "y": taxels // 10, "p": train[taxels, moments]}
    return Recording(iter([fields]), (10, 10))

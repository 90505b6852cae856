"""Reads event cameras' file formats. faery reads the large ones."""

import io
import re
import struct
import tempfile
from typing import NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.report import note
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array

_OTHER_RECORDS = "records other than events, such as frames, IMU readings or triggers, are left out"
_DAVIS_SIZES = {b"240": (240, 180), b"346": (346, 260), b"640": (640, 480)}


class Recording(NamedTuple):
    fields: dict[str, Array]
    size: tuple[int, int] | None = None
    """The sensor's width and height, where the file says."""


def read_recording(data: bytes, suffix: str) -> Recording:
    if data.startswith(b"#!AER-DAT4"):
        return _with_faery(data, ".aedat4")
    if data.startswith(b"#!AER-DAT3"):
        return _aedat3(data)
    if data.startswith(b"#!AER-DAT2"):
        return _aedat2(data)
    readers = {".bin": _atis, ".dat": _prophesee_dat, ".mat": _st_mnist, ".raw": _prophesee_raw}
    if suffix not in readers:
        raise InputError(f"it is not AEDAT 2, 3.1 or 4: it starts with {data[:14]!r}")
    return readers[suffix](data)


def _records(data: bytes, start: int, dtype: str, width: int) -> Array:
    size = np.dtype(dtype).itemsize * width
    if (len(data) - start) % size:
        raise InputError(f"it is cut short: its events are not a multiple of {size} bytes")
    return np.frombuffer(data, dtype, offset=start).reshape(-1, width).astype(np.int64)


def _header(data: bytes, mark: bytes, last: bytes) -> bytes:
    """The comment lines at the start. They must be text: an event can start with the mark too."""
    line, end = re.compile(re.escape(mark) + rb"[^\0-\x08\x0e-\x1f\n]*\n"), 0
    while match := line.match(data, end):
        end = match.end()
        if match.group().strip().lower().startswith(last):
            break
    return data[:end]


def _unwrapped(times: Array) -> Array:
    """32-bit times, carried on where they wrap."""
    laps: Array = np.cumsum(np.diff(times, prepend=times[:1]) < -(2**31))
    laps <<= 32
    laps += times
    return laps


def _atis(data: bytes) -> Recording:
    """N-MNIST and N-Caltech101: x, y, then a bit of polarity and 23 of time."""
    x, y, high, middle, low = _records(data, 0, "u1", 5).T
    overflow = y == 240
    t = ((high & 127) << 16 | middle << 8 | low) + (overflow.cumsum() << 13)
    fields = {"t": t, "x": x, "y": y, "p": high >> 7}
    return Recording({name: values[~overflow] for name, values in fields.items()})


def _stated_size(header: bytes) -> tuple[int, int] | None:
    sides = [
        re.search(name + rb"[ =](\d+)", header, re.IGNORECASE) for name in (b"width", b"height")
    ]
    if sides[0] and sides[1]:
        return int(sides[0][1]), int(sides[1][1])
    geometry = re.search(rb"geometry (\d+)x(\d+)", header)
    return (int(geometry[1]), int(geometry[2])) if geometry else None


def _prophesee_dat(data: bytes) -> Recording:
    header = _header(data, b"%", b"% end")
    if data[len(header) : len(header) + 2] not in (b"\x00\x08", b"\x0c\x08") or not header:
        raise InputError("it is not a Prophesee .dat file of contrast events")
    t, word = _records(data, len(header) + 2, "<u4", 2).T
    if re.search(rb"^% *version +[01]\b", header, re.IGNORECASE | re.MULTILINE):
        x, y, p = word & 511, word >> 9 & 255, word >> 17 & 1
    else:
        x, y, p = word & 16383, word >> 14 & 16383, word >> 28
    return Recording({"t": _unwrapped(t), "x": x, "y": y, "p": p}, _stated_size(header))


def _prophesee_raw(data: bytes) -> Recording:
    header = _header(data, b"%", b"% end")
    if not re.search(rb"evt ?[23]", header, re.IGNORECASE):
        raise InputError("its header does not say whether it is EVT2 or EVT3")
    # faery guesses a size where the header has none.
    return _with_faery(data, ".raw")._replace(size=_stated_size(header))


def _with_faery(data: bytes, suffix: str) -> Recording:
    faery = import_extra("faery", "events")
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:  # It reads only from a path.
        file.write(data)
        file.flush()
        stream = faery.events_stream_from_file(file.name, dimensions_fallback=(2048, 2048))
        events = np.concatenate([np.zeros(0, faery.EVENTS_DTYPE), *stream])
    fields = {name: events["on" if name == "p" else name] for name in "txyp"}
    return Recording(fields, tuple(stream.dimensions()))


def _aedat2(data: bytes) -> Recording:
    """Axes follow tonic's convention. A DAVIS's frame, IMU and trigger records are left out."""
    header = _header(data, b"#", b"#end of ascii header")
    address, t = _records(data, len(header), ">u4", 2).T
    t, chip = _unwrapped(t), re.search(rb"AEChip: *(\S+)", header)
    name = chip[1].lower() if chip else b"dvs128"
    if davis := re.search(rb"davis(240|346|640)[^.]*$", name):
        width, height = size = _DAVIS_SIZES[davis[1]]
        x, y = width - 1 - (address >> 12 & 1023), height - 1 - (address >> 22 & 511)
        p, kept = address >> 11 & 1, address & (1 << 31 | 1 << 10) == 0
    elif name.endswith((b"dvs128", b"tmpdiff128")):
        x, y, p, size = address >> 8 & 127, address >> 1 & 127, address & 1, (128, 128)
        kept = address >> 15 == 0
        if (address >> 16).any():
            raise InputError("its addresses are not a DVS128's, and its header names no other chip")
    else:
        raise InputError(f"AEDAT 2 from the chip {name.decode(errors='replace')} is not supported")
    if not kept.all():
        note(_OTHER_RECORDS)
    return Recording({"t": t[kept], "x": x[kept], "y": y[kept], "p": p[kept]}, size)


def _aedat3(data: bytes) -> Recording:
    """Version 3.1's valid polarity events. Packets of other types are left out."""
    header = _header(data, b"#", b"#!end-header")
    if not header.startswith(b"#!AER-DAT3.1") or re.search(rb"#Format: *(?! |RAW)", header):
        raise InputError("of AEDAT 3, only version 3.1 in RAW format is supported")
    packet, position, parts = struct.Struct("<HHIIIIII"), len(header), [np.zeros((0, 2), np.int64)]
    while position < len(data):
        start = position + packet.size
        kind, _, size, _, laps, capacity, count, _ = packet.unpack(data[position:start].ljust(28))
        position = start + size * capacity
        if position > len(data) or count > capacity or (kind == 1 and size != 8):
            raise InputError("it is cut short, or one of its packets is invalid")
        if kind != 1:
            note(_OTHER_RECORDS)
        else:
            parts.append(
                _records(data[start : start + 8 * count], 0, "<u4", 2) + np.array([0, laps << 31])
            )
    table = np.concatenate(parts)
    word, t = table[table[:, 0] & 1 == 1].T
    fields = {"t": t, "x": word >> 17, "y": word >> 2 & 32767, "p": word >> 1 & 1}
    return Recording(fields, (128, 128) if b"DVS128" in header else None)


def _st_mnist(data: bytes) -> Recording:
    """100 rows of -1/0/+1, for 10 x 10 taxels, then a row of times in seconds."""
    train = import_extra("scipy.io", "arrays").loadmat(io.BytesIO(data)).get("spiketrain")
    if train is None or train.ndim != 2 or len(train) != 101:
        raise InputError("it has no ST-MNIST `spiketrain` of 101 rows; leave it out with --exclude")
    moments, taxels = np.nonzero(train[:100].T)
    t = np.rint(train[100, moments] * 1e6).astype(np.int64)
    return Recording(
        {"t": t, "x": taxels % 10, "y": taxels // 10, "p": train[taxels, moments]}, (10, 10)
    )

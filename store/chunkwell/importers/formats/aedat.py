"""iniVation's AEDAT files. Every version reads with y downwards, and polarity 1 for brighter."""

import io
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.formats.event_records import (
    NOT_EVENTS,
    PACKET_EVENTS,
    Clock,
    Packets,
    Recording,
    SensorSize,
    one_camera,
    read_header,
    records,
    wide_records,
)
from chunkwell.importers.report import follow, note
from chunkwell.util.arguments import import_extra

CHIPS = {
    "dvs128": (128, 128),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_CHIP = re.compile("dvs128|tmpdiff128|davis(?:240|346|640)")
_PACKET_HEAD = struct.Struct("<HHIIIIII")
"""Event type, source, event size, time offset, time overflows, capacity, count and valid count."""
_TRIGGER_ADDRESSES = 4
_POLARITY = 1
"""The AEDAT 3 event type of ordinary events, which take 8 bytes each."""


def _chip_in(name: str) -> str | None:
    found = _CHIP.search(name.lower())
    return found and found[0].replace("tmpdiff", "dvs")


def read_version_2(stream: IO[bytes], given: str | None) -> Recording:
    """Reads jAER's raw addresses. `given` is the chip to assume if the header names none."""
    stated = re.search(rb"AEChip: *(\S+)", read_header(stream, b"#", b"#end of ascii header"))
    name = stated[1].decode(errors="replace").rpartition(".")[2].lower() if stated else ""
    known = _chip_in(name)
    if known == "dvs128" and not re.fullmatch(r"\w*128(stereo\w*)?", name):
        known = None  # Such as DVS128andCochleaAMS1b, whose addresses differ.
    if "multi" in name or ("stereo" in name and (known or given) != "dvs128"):
        raise InputError(
            f"it mixes several cameras ({name}), which cannot be told apart here; "
            "save a file for each in jAER"
        )
    if known and given not in (None, known):
        note(f"--chip is ignored, since the file's header names {known}")
    if name and not (known or given):
        raise InputError(
            f"AEDAT 2 from the chip {name} is not supported; if its addresses are those of "
            f"{', '.join(CHIPS)}, say which with --chip"
        )
    if (chip := known or given or "dvs128") != "dvs128":
        return one_camera(_davis_packets(stream, CHIPS[chip]), CHIPS[chip])
    if not (known or given):
        note("the header names no chip, and of those that can be read only a DVS128 fits")
    return _dvs128(stream, "stereo" in name or (not known and _has_second_camera(stream)))


def _davis_packets(stream: IO[bytes], size: SensorSize) -> Packets:
    clock, (width, height) = Clock(32), size
    for address, t in wide_records(stream, ">u4", 2):
        # Bit 31 marks frame and IMU records, and bit 10 marks triggers.
        if not (kept := (address & (1 << 31 | 1 << 10)) == 0).all():
            note(NOT_EVENTS)
        t, address = clock.unwrapped(t)[kept], address[kept]
        x, y = width - 1 - (address >> 12 & 1023), height - 1 - (address >> 22 & 511)
        yield {"t": t, "x": x, "y": y, "p": address >> 11 & 1}


def _has_second_camera(stream: IO[bytes]) -> bool:
    """Whether a DVS128's bit 15 marks a second camera. Otherwise it marks a few triggers."""
    start, marked = stream.tell(), set()
    for address, _ in records(stream, ">u4", 2):
        marked.update(np.unique(address[address >> 15 == 1]).tolist())
    stream.seek(start)
    return len(marked) > _TRIGGER_ADDRESSES


def _dvs128(stream: IO[bytes], is_stereo: bool) -> Recording:
    def packets(camera: int) -> Packets:
        follow(conventions.DVS128)
        clock = Clock(32)
        for address, t in wide_records(stream, ">u4", 2):
            if (address >> 16).any():
                raise InputError(
                    "its addresses are not a DVS128's, and its header names no other chip; "
                    f"name it with --chip: {', '.join(CHIPS)}"
                )
            if not (kept := address >> 15 == camera).all() and not is_stereo:
                note(NOT_EVENTS)
            # The chip sends every field inverted, which libcaer undoes for AEDAT 3.1 and 4.
            t, address = clock.unwrapped(t)[kept], ~address[kept]
            yield {"t": t, "x": address >> 1 & 127, "y": address >> 8 & 127, "p": address & 1}

    return Recording(lambda: dict.fromkeys(range(1 + is_stereo), CHIPS["dvs128"]), packets)


def read_version_3(stream: IO[bytes]) -> Recording:
    """Reads AEDAT 3.1's valid polarity events. Each source of them is a camera."""
    header = read_header(stream, b"#", b"#!end-header").decode(errors="replace")
    if not header.startswith("#!AER-DAT3.1") or re.search(r"#Format: *(?! |RAW)", header):
        raise InputError("of AEDAT 3, only version 3.1 in RAW format is supported")
    named = re.findall(r"#Source (\d{1,5}): *(.*)", header)
    sizes = {int(source): CHIPS.get(_chip_in(name) or "") for source, name in named}
    usual = next(iter(sizes.values())) if len(sizes) == 1 else None

    def cameras() -> dict[int, SensorSize | None]:
        sources = sorted({source for source, _, _ in _polarity_blocks(stream)}) or [0]
        return {source: sizes.get(source, usual) for source in sources}

    def packets(camera: int) -> Packets:
        for wraps, data in _joined(b[1:] for b in _polarity_blocks(stream) if b[0] == camera):
            word, t = np.frombuffer(data, "<u4").reshape(-1, 2).T.astype(np.int64, order="C")
            is_valid = (word & 1) == 1
            word, t = word[is_valid], t[is_valid] + (wraps << 31)
            yield {"t": t, "x": word >> 17, "y": word >> 2 & 32767, "p": word >> 1 & 1}

    return Recording(cameras, packets)


def _polarity_blocks(stream: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
    """Yields a source, how often its 31-bit clock has wrapped, and the bytes of some events."""
    while head := stream.read(_PACKET_HEAD.size):
        kind, source, size, _, wraps, capacity, count, _ = _PACKET_HEAD.unpack(head.ljust(28))
        is_valid = len(head) == 28 and count <= capacity and (kind != _POLARITY or size == 8)
        left = size * capacity
        wanted = 8 * count if kind == _POLARITY else 0
        if kind != _POLARITY:
            note(NOT_EVENTS)
        while is_valid and left and (data := stream.read(min(left, 8 * PACKET_EVENTS))):
            if wanted and len(data) == min(left, 8 * PACKET_EVENTS):
                yield source, wraps, data[:wanted]
            left, wanted = left - len(data), max(wanted - len(data), 0)
        if left or not is_valid:
            raise InputError("it is cut short, or one of its packets is invalid")


def _joined(blocks: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Joins blocks that have the same count of wraps, since the file's own packets are small."""
    buffer_wraps, buffer = 0, bytearray()
    for wraps, data in blocks:
        if wraps != buffer_wraps or len(buffer) >= 8 * PACKET_EVENTS:
            yield buffer_wraps, bytes(buffer)
            buffer_wraps, buffer = wraps, bytearray()
        buffer += data
    yield buffer_wraps, bytes(buffer)


def read_version_4(stream: IO[bytes]) -> Recording:
    """Reads AEDAT 4 through faery. Each stream of events is a camera."""

    def cameras() -> dict[int, SensorSize | None]:
        with _decoder(stream) as decoder:
            tracks = [track for track in decoder.tracks() if track.data_type == "events"]
        if not tracks:
            raise InputError("it has no stream of events")
        return dict(sorted((track.id, tuple(track.dimensions)) for track in tracks))

    def packets(camera: int) -> Packets:
        with _decoder(stream) as decoder:
            for track, events in decoder:
                if track.data_type != "events":
                    note(NOT_EVENTS)
                elif track.id == camera:
                    yield {name: events["on" if name == "p" else name] for name in "txyp"}

    return Recording(cameras, packets)


@contextmanager
def _decoder(stream: IO[bytes]) -> Iterator[Any]:
    """Opens the file in faery, which needs a path. A file that has none is copied."""
    faery = import_extra("faery", "events")
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(getattr(stream, "raw", None), io.FileIO):
            path = stream.name
        else:
            with open(path := os.path.join(folder, "events"), "wb") as copy:
                shutil.copyfileobj(stream, copy)
        try:
            with faery.aedat.Decoder(path) as decoder:
                yield decoder
        except BaseException as error:
            if type(error).__name__ == "PanicException":  # Rust's, which is no `Exception`.
                raise InputError(f"faery cannot read it: {error}") from None
            raise

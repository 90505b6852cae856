"""Tells which JPEG files are plain and whole, by their markers and tables."""

import re
import struct

from chunkwell_encoders.base import Buffer

_FRAME, _HUFFMAN, _RESTART, _END, _SCAN = 0xC0, 0xC4, 0xD0, 0xD9, 0xDA
_QUANTISING, _INTERVAL, _ADOBE = 0xDB, 0xDD, 0xEE
_SKIPPED = {*range(0xE0, 0xF0), 0xFE}
_AC = 0x10  # Set in the first byte of a Huffman table that is not for DC.
_MARKER = re.compile(rb"\xff([^\0])")


def baseline_jpegs(data: Buffer, files: bytes, /) -> bytes:
    """Returns a byte for each file: 1 if any decoder reads it as libjpeg does, and otherwise 0.

    `files` has four int64 for each: its start and end in `data`, and its height and width. A file
    passes if it has that size, and is one 8-bit baseline scan of grey, or of YCbCr at 4:4:4, 4:2:2
    or 4:2:0. Its tables must be valid, and only its restarts, all in order, may precede its end.
    The coded pixels themselves are not decoded.
    """
    view = memoryview(data)
    return bytes(
        0 <= start <= end <= len(view) and _is_baseline(bytes(view[start:end]), height, width)
        for start, end, height, width in struct.iter_unpack("4q", files)
    )


def _is_baseline(file: bytes, height: int, width: int) -> bool:
    at, frame, interval, tables = 2, b"", 0, set[tuple[int, int]]()
    while file[:2] == b"\xff\xd8" and len(file) - at >= 4 and file[at] == 0xFF:
        marker, end = file[at + 1], at + 2 + int.from_bytes(file[at + 2 : at + 4], "big")
        if not at + 4 <= end <= len(file):
            return False
        body, at = file[at + 4 : end], end
        if marker == _SCAN:
            if not (_scan_fits(body, frame, tables) and height and width):
                return False
            units = -(-height // (8 * (frame[7] & 15))) * -(-width // (8 * (frame[7] >> 4)))
            restarts = (units - 1) // interval if interval else 0
            has_size = struct.unpack(">HH", frame[1:5]) == (height, width)
            return has_size and _is_unbroken(file[at:], restarts)
        if marker == _FRAME and not frame and len(body) in (9, 15):
            frame = body
        elif marker == _INTERVAL and len(body) == 2:
            interval = int.from_bytes(body, "big")
        elif marker == _QUANTISING and not len(body) % 65 and max(body[::65], default=0) < 4:
            tables |= {(marker, number) for number in body[::65]}
        elif marker == _HUFFMAN and (numbers := _huffman_tables(body)) is not None:
            tables |= {(marker, number) for number in numbers}
        elif marker not in _SKIPPED or (marker == _ADOBE and body[11:12] != b"\x01"):
            return False
    return False


def _huffman_tables(body: bytes) -> list[int] | None:
    """Returns the first bytes of a segment's tables, or None if one is invalid."""
    numbers = []
    while body:
        number, count = body[0], sum(body[1:17])
        symbols, share = body[17 : 17 + count], sum(n / 2**b for b, n in enumerate(body[1:17], 1))
        if number & ~0x11 or not 0 < count == len(symbols) <= 256 or share >= 1:
            return None
        if any(symbol & 15 > 10 if number & _AC else symbol > 11 for symbol in symbols):
            return None
        numbers.append(number)
        body = body[17 + count :]
    return numbers


def _scan_fits(scan: bytes, frame: bytes, tables: set[tuple[int, int]]) -> bool:
    if not frame or len(scan) != 4 + 2 * (count := len(frame) // 3 - 2):
        return False
    ids, samplings, codes = frame[6::3], frame[7::3], scan[2:-3:2]
    used = {(_QUANTISING, number) for number in frame[8::3]}
    used |= {(_HUFFMAN, number) for both in codes for number in (both >> 4, _AC + (both & 15))}
    return (
        (frame[0], frame[5], scan[0], scan[-3:]) == (8, count, count, b"\0\x3f\0")
        and ids == scan[1:-3:2]
        and ids in (b"\0", b"\1", b"\0\1\2", b"\1\2\3")
        and samplings in (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
        and used <= tables
    )


def _is_unbroken(coded: bytes, restarts: int) -> bool:
    for number, marker in enumerate(_MARKER.finditer(coded)):
        if marker[1][0] != _RESTART + number % 8:
            return marker[1][0] == _END and number == restarts
    return False

"""Parses H.264's NAL unit headers, so that a simple stream can be indexed without decoding it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkwell_encoders.base import Array

# NAL unit types. The last three are SEI, access unit delimiter and filler data.
_SLICE, _KEY_SLICE, _PARAMETER_SETS, _WITHOUT_PICTURE = 1, 5, (7, 8), (6, 9, 12)
_HIGH_PROFILE, _LOWER_PROFILES, _HEADER_BYTES = 100, (66, 77), 24
MAX_REORDER_DEPTH = 16


def reorder_depth(packets: Array) -> int:
    """Returns how many frames a decoder must hold back, given their packets in display order."""
    return int((np.sort(packets).searchsorted(packets) - np.arange(len(packets))).max(initial=0))


class Picture(NamedTuple):
    order: tuple[int, int]
    """Sorts pictures into display order: the key frames so far, then the picture order count."""
    is_skippable: bool
    """Whether no other picture refers to it."""


class _NotPlain(Exception):
    pass


class _Bits:
    """Reads bits from a NAL unit, without its emulation prevention bytes."""

    def __init__(self, data: bytes) -> None:
        data = data.replace(b"\0\0\3", b"\0\0")
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def take(self, count: int) -> int:
        if count > self._left:
            raise _NotPlain
        self._left -= count
        taken, self._value = divmod(self._value, 1 << self._left)
        return taken

    def golomb(self) -> int:
        """Reads an unsigned Exp-Golomb number."""
        return self.take(2 * (self._left - self._value.bit_length()) + 1) - 1


def plain_pictures(
    extradata: bytes, packets: Iterable[tuple[memoryview, bool]]
) -> list[Picture] | None:
    """Returns the picture in each packet, or None unless the stream is plain.

    Each packet comes with its key-frame flag. In a plain stream, each packet is one progressive
    picture, no reference picture is missing, every key frame is an IDR picture, the first packet is
    a key frame, and `extradata` has all the parameter sets.
    """
    with suppress(_NotPlain):
        return _pictures(extradata, packets)
    return None


def _counter_widths(extradata: bytes) -> tuple[int, int]:
    """Returns the widths in bits of a slice header's frame number and picture order count.

    The second is 0 if pictures are shown in decoding order. `extradata` must be an avcC record with
    one sequence parameter set.
    """
    if len(extradata) < 12 or extradata[0] != 1 or extradata[5] & 0x1F != 1:
        raise _NotPlain
    bits = _Bits(extradata[9 : 8 + int.from_bytes(extradata[6:8], "big")])
    profile = bits.take(8)
    bits.take(16)  # The constraint flags and the level.
    bits.golomb()  # The parameter set's id.
    # 4:2:0 in 8 bits, with no lossless mode or scaling lists.
    is_usual = profile in _LOWER_PROFILES or (
        profile == _HIGH_PROFILE and bits.take(7) == 0b0101100
    )
    number_width, order_type = 4 + bits.golomb(), bits.golomb()
    order_width = 0 if order_type else 4 + bits.golomb()
    bits.golomb()  # The number of reference frames.
    bits.take(1)  # Whether frame numbers may have gaps.
    bits.golomb()  # The width.
    bits.golomb()  # The height.
    is_progressive = bits.take(1)
    if not (is_usual and is_progressive) or order_type == 1 or max(number_width, order_width) > 16:
        raise _NotPlain
    return number_width, order_width


def _first_slice(packet: memoryview, is_key: bool, extradata: bytes) -> memoryview:
    """Returns the first slice of a packet's only picture. Raises `_NotPlain` for other packets."""
    at, width, firsts = 0, 1 + (extradata[4] & 3), []
    while at + width + 1 < len(packet):
        start = at + width
        at = start + int.from_bytes(packet[at:start], "big")
        if (unit := packet[start] & 0x9F) == (_KEY_SLICE if is_key else _SLICE):
            # The top bit is set if the slice starts at macroblock 0, and so begins a picture.
            firsts += [packet[start:at]] * (packet[start + 1] >> 7)
        elif unit not in _WITHOUT_PICTURE and not (
            unit in _PARAMETER_SETS and bytes(packet[start:at]) in extradata
        ):
            raise _NotPlain
    if at != len(packet) or len(firsts) != 1 or not firsts[0]:
        raise _NotPlain
    return firsts[0]


def _pictures(extradata: bytes, packets: Iterable[tuple[memoryview, bool]]) -> list[Picture]:
    number_width, order_width = _counter_widths(extradata)
    half = 1 << order_width >> 1
    pictures, group, next_frame_number, last_order = list[Picture](), 0, -1, 0
    for packet, is_key in packets:
        unit = _first_slice(packet, is_key, extradata)
        bits = _Bits(bytes(unit[1:_HEADER_BYTES]))
        for _ in range(3):  # Skips the first macroblock, slice type and parameter set id.
            bits.golomb()
        if is_key:
            group, next_frame_number, last_order = group + 1, 0, 0
        if bits.take(number_width) != next_frame_number:
            raise _NotPlain
        if is_key:
            bits.golomb()  # Skips the IDR picture id.
        order = len(pictures)
        if order_width:  # Only the low bits are stored. Take the match nearest to `last_order`.
            low_bits, lowest = bits.take(order_width), last_order - half + 1
            order = lowest + (low_bits - lowest) % (2 * half)
        if is_referred_to := unit[0] > 0x1F:
            next_frame_number, last_order = (next_frame_number + 1) % (1 << number_width), order
        pictures.append(Picture((group, order), not is_referred_to))
    return pictures

"""Identifies container formats by their first bytes, and detects truncated files.

Decoders silently treat most truncated files as shorter ones. Each `_end_of_*` function returns the
offset at which a file's own structure says that it ends.
"""

import re
import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from chunkwell_encoders.base import Refused

_SUFFIXES = {
    "mov": rb"....ftypqt|....(moov|mdat|wide)",
    "mp4": rb"....ftyp",
    "webm": rb"\x1aE\xdf\xa3.{,40}webm",
    "mkv": rb"\x1aE\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "wav": rb"(RIFF|RIFX|RF64)....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "flv": rb"FLV\x01",
    "wmv": rb"0&\xb2u\x8ef\xcf\x11",
    "mpg": rb"\0\0\x01\xba",
    "ts": rb"G.{187}G.{187}G",
    "mts": rb"....G.{191}G.{191}G",
    "gif": rb"GIF8",
    "mp3": rb"ID3[\x02-\x04]\0",
}
_STARTS = {suffix: re.compile(start, re.DOTALL) for suffix, start in _SUFFIXES.items()}
_UNKNOWN_SIZE = b"\xff" * 4
_PIPED_SIZES = _UNKNOWN_SIZE, b"\0\xf0\xff\x7f", b"\0\0\0\x80"
"""The WAV data sizes that FFmpeg, SoX and arecord write to a pipe, not knowing the real size."""
# MP3 bit rates in kbit/s by their index in a frame header, keyed by whether the frame is MPEG-1.
_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_RATES = (44_100, 48_000, 32_000, 0)
"""The sample rates of MPEG-1. MPEG-2 halves them, and MPEG-2.5 quarters them."""


def suffix_of(file: bytes) -> str | None:
    """Returns the usual extension of a video or sound file, or None if its format is unknown."""
    found = next((suffix for suffix, start in _STARTS.items() if start.match(file)), None)
    if found is None and len(list(islice(mp3_frames(file), 4))) == 4:
        return "mp3"
    return found


def check_whole(file: bytes) -> None:
    """Raises `Refused` for a file that ends before its own structure does."""
    if (tags := _after_id3(file)) and suffix_of(file[tags : tags + 12]) == "wav":
        file = file[tags:]
    end_of = _ENDS.get(suffix_of(file) or "")
    if end_of and (end := end_of(file)) > len(file):
        raise Refused(f"it is cut short: it has {len(file):,} bytes, and needs at least {end:,}")


def _end_of_mp4(file: bytes) -> int:
    at = 0
    while at + 16 <= len(file):
        size, name, large = struct.unpack_from(">I4sQ", file, at)
        size = large if size == 1 else size
        if size < 8 or (at + size > len(file) and name not in (b"mdat", b"moov", b"moof")):
            break  # The box runs to the end of the file, or is a camera's proprietary trailer.
        at += size
    return at


def _end_of_matroska(file: bytes) -> int:
    """Walks Matroska's elements. It descends into any of unknown size, as in a live recording."""
    at = 0
    while at + 1 < len(file) and file[at] >= 0x10:
        at += 9 - file[at].bit_length()
        width = 9 - int.from_bytes(file[at : at + 1], "big").bit_length()
        size = int.from_bytes(file[at : at + width], "big") & (unknown := (1 << 7 * width) - 1)
        is_segment = file[at - 4 : at] == b"\x18S\x80g"
        at += width + (0 if size == unknown else size)
        if is_segment and size != unknown:
            break
    return at


def _end_of_avi(file: bytes) -> int:
    at = 0
    while file[at : at + 4] == b"RIFF" and (size := file[at + 4 : at + 8]) != _UNKNOWN_SIZE:
        at += 8 + int.from_bytes(size, "little")
    return at


def wav_data(file: bytes) -> tuple[int, int]:
    """Returns the offsets at which a WAV file's samples start and end.

    A file that was written to a pipe has no valid size, so its samples run to the end of the file.
    """
    at = 12
    while at + 8 <= len(file) and file[at : at + 4] != b"data":
        at += 8 + (int.from_bytes(file[at + 4 : at + 8], "little") + 1) // 2 * 2
    size = file[28:36] if file.startswith(b"RF64") else file[at + 4 : at + 8]
    if file.startswith(b"RIFX"):  # Big-endian WAV is not read by ranges: only its end matters.
        return 12, 8 + int.from_bytes(file[4:8], "big")
    is_piped = size in _PIPED_SIZES and file[7] >= 0x7F
    return at + 8, len(file) if is_piped else at + 8 + int.from_bytes(size, "little")


def _end_of_ogg(file: bytes) -> int:
    at, is_last = 0, False  # In a page's flags, 2 begins a stream and 4 ends it.
    while file[at : at + 4] == b"OggS" and at + 27 <= len(file):
        if is_last and file[at + 5] & 2:
            raise Refused("it is several Ogg files joined, of which only the first would be read")
        is_last, count = bool(file[at + 5] & 4), file[at + 26]
        at += 27 + count + sum(file[at + 27 : at + 27 + count])
    return at if is_last else max(at, len(file)) + 1


def _end_of_flv(file: bytes) -> int:
    at = 13
    while at + 4 <= len(file):
        at += 15 + int.from_bytes(file[at + 1 : at + 4], "big")
    return at


def _end_of_program_stream(file: bytes) -> int:
    at = 0
    while file[at : at + 3] == b"\0\0\1" and len(head := file[at + 3 : at + 14]) > 2:
        if head[0] == 0xBA:  # A pack's header, in MPEG-2 or in MPEG-1.
            at += 14 + (head[-1] & 7) if head[1] >> 6 == 1 else 12
        else:
            at += 6 + int.from_bytes(head[1:3], "big") if head[0] > 0xBA else 4
    return at


def _end_of_asf(file: bytes) -> int:
    """Adds up the sizes of ASF's header object and data object."""
    at = int.from_bytes(file[16:24], "little")
    return at + max(int.from_bytes(file[at + 16 : at + 24], "little"), 24)


def _end_of_transport_stream(size: int, file: bytes) -> int:
    """An MPEG transport stream is whole packets of `size` bytes, perhaps followed by zeros."""
    whole = len(file) // size * size
    return whole + size * bool(file[whole:].strip(b"\0"))


def _after_id3(file: bytes) -> int:
    """Returns the offset after any leading ID3v2 tags, whose sizes have 7 bits in each byte."""
    at = 0
    while file[at : at + 3] == b"ID3" and at + 10 <= len(file):
        at += 10 + sum(byte << 21 - 7 * place for place, byte in enumerate(file[at + 6 : at + 10]))
    return at


def mp3_frames(file: bytes) -> Iterator[tuple[int, int]]:
    """Yields the end offset and sample count of each MP3 frame, stopping at anything else."""
    at = _after_id3(file)
    while at + 4 <= len(file) and file[at] == 0xFF and file[at + 1] & 0xE6 == 0xE2:
        version, settings = file[at + 1] >> 3 & 3, file[at + 2]
        rate = _RATES[settings >> 2 & 3] >> (2, 2, 1, 0)[version]
        kilobits, samples = _KILOBITS[version == 3][settings >> 4], 1152 if version == 3 else 576
        if not (rate and kilobits):
            return
        at += 125 * samples * kilobits // rate + (settings >> 1 & 1)
        yield at, samples


_ENDS: dict[str, Callable[[bytes], int]] = {
    "mpg": _end_of_program_stream,
    "mp4": _end_of_mp4,
    "mov": _end_of_mp4,
    "webm": _end_of_matroska,
    "mkv": _end_of_matroska,
    "avi": _end_of_avi,
    "flv": _end_of_flv,
    "ts": partial(_end_of_transport_stream, 188),
    "mts": partial(_end_of_transport_stream, 192),
    "wmv": _end_of_asf,
    "gif": lambda file: len(file) + (not file.rstrip(b"\0\r\n").endswith(b"\0;")),
    "wav": lambda file: wav_data(file)[1],
    "ogg": _end_of_ogg,
    "mp3": lambda file: max((end for end, _ in mp3_frames(file)), default=0),
}

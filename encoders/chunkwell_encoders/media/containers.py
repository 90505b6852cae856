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
from chunkwell_encoders.media.mp3 import after_id3, mp3_frames
from chunkwell_encoders.media.wav import wav_data

_SUFFIXES = {
    "mov": rb"....ftypqt|....(moov|mdat|wide)",
    "m4a": rb"....ftypM4[AB]",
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
    "mxf": rb"\x06\x0e\x2b\x34",
    "nut": rb"nut/multimedia",
    "mp3": rb"ID3[\x02-\x04]\0",
}
_STARTS = {suffix: re.compile(start, re.DOTALL) for suffix, start in _SUFFIXES.items()}
MEDIA_STARTS = b"|".join([*_SUFFIXES.values(), rb"\xff|ID3|\0"])
"""A pattern for the start of any file that `suffix_of` may know."""
_UNKNOWN_SIZE = b"\xff" * 4
_ADTS = re.compile(rb"\xff[\xf0\xf1\xf8\xf9].....", re.DOTALL)


def suffix_of(file: bytes) -> str | None:
    """Returns the usual extension of a video or sound file, or None if its format is unknown."""
    found = next((suffix for suffix, start in _STARTS.items() if start.match(file)), None)
    if found in (None, "mp3") and len(list(islice(_adts_ends(file), 2))) == 2:
        return "aac"
    if found is None and len(list(islice(mp3_frames(file, after_id3(file)), 4))) == 4:
        return "mp3"
    return found


def is_ogg_sound(file: bytes) -> bool:
    """Whether an Ogg file's first stream is Vorbis or Opus."""
    return bool(re.search(rb"\x01vorbis|OpusHead", file[:64]))


def check_whole(file: bytes) -> None:
    """Raises `Refused` for a file that ends before its own structure does."""
    if (tags := after_id3(file)) and suffix_of(file[tags : tags + 12]) == "wav":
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


def ogg_pages(file: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields each page's end offset, its flags, and the granule that its last packet ends at."""
    at = 0
    while file[at : at + 4] == b"OggS" and at + 27 <= len(file):
        (flags, granule), count = struct.unpack_from("<Bq", file, at + 5), file[at + 26]
        at += 27 + count + sum(file[at + 27 : at + 27 + count])
        yield at, flags, granule


def _end_of_ogg(file: bytes) -> int:
    at, is_last = 0, False  # In a page's flags, 2 begins a stream and 4 ends it.
    for end, flags, _ in ogg_pages(file):
        if is_last and flags & 2:
            raise Refused("it is several Ogg files joined, of which only the first would be read")
        at, is_last = end, bool(flags & 4)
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


def _adts_ends(file: bytes) -> Iterator[int]:
    """Yields the offset at which each frame of bare AAC ends, stopping at anything else."""
    at = after_id3(file)
    while _ADTS.match(file, at) and (
        size := int.from_bytes(file[at + 3 : at + 6], "big") >> 5 & 8191
    ):
        yield (at := at + size)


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
    "m4a": _end_of_mp4,
    "aac": lambda file: max(_adts_ends(file)),
}

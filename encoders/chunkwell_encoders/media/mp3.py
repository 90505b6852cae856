"""Finds the frames of an MP3 file, and makes a run of them into a file that decodes alone."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from chunkwell_encoders.base import Refused

# Bit rates in kbit/s by their index in a frame header, keyed by whether the frame is MPEG-1.
_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_RATES = (44_100, 48_000, 32_000, 0)
"""The sample rates of MPEG-1. MPEG-2 halves them, and MPEG-2.5 quarters them."""
_FRAME_OR_TAG = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\x02-\x04]\0")
MAX_RESERVOIR = 511
"""How many bytes of a frame's data may lie in the frames before it."""
DECODER_DELAY, _SPARE_FRAMES = 529, 3


def after_id3(file: bytes, at: int = 0) -> int:
    """Returns the offset after any ID3v2 tags at `at`, whose sizes have 7 bits in each byte."""
    while file[at : at + 3] == b"ID3" and at + 10 <= len(file):
        at += 10 + sum(byte << 21 - 7 * place for place, byte in enumerate(file[at + 6 : at + 10]))
    return at


def mp3_frames(file: bytes, at: int = 0) -> Iterator[tuple[int, int]]:
    """Yields the end offset and sample count of each MP3 frame, stopping at anything else."""
    while at + 4 <= len(file) and file[at] == 0xFF and file[at + 1] & 0xE6 == 0xE2:
        version, settings = file[at + 1] >> 3 & 3, file[at + 2]
        rate = _RATES[settings >> 2 & 3] >> (2, 2, 1, 0)[version]
        kilobits, samples = _KILOBITS[version == 3][settings >> 4], 1152 if version == 3 else 576
        if not (rate and kilobits):
            return
        at += 125 * samples * kilobits // rate + (settings >> 1 & 1)
        yield at, samples


def _side_start(file: bytes, at: int) -> int:
    """Returns where a frame's side information starts, after its header and any checksum."""
    return at + (4 if file[at + 1] & 1 else 6)


def _side_size(file: bytes, at: int) -> int:
    is_mpeg_1, is_mono = file[at + 1] & 0x18 == 0x18, file[at + 3] >> 6 == 3
    return ((17, 9), (32, 17))[is_mpeg_1][is_mono]


def header_size(file: bytes, at: int) -> int:
    """Returns the bytes that precede a frame's data: its header, checksum and side information."""
    return _side_start(file, at) - at + _side_size(file, at)


class Tag(NamedTuple):
    """A Xing or Info tag, which takes the place of the first frame."""

    frames: int
    """How many frames follow, or 0 if it does not say."""
    delay: int
    """The samples that the encoder put first."""


class Part(NamedTuple):
    """The frames of one song. A file has several parts if it was joined from several."""

    offsets: list[int]
    """Where each frame starts, after any tag, and where the last ends."""
    frame_samples: int
    start: int
    """Where its tag starts, or else its first frame."""
    tag: Tag | None


def _tag(file: bytes, at: int) -> Tag | None:
    at += 4 + _side_size(file, at)  # Writers ignore the checksum here.
    if not file.startswith((b"Xing", b"Info"), at):
        return None
    flags, count = (int.from_bytes(file[n : n + 4], "big") for n in (at + 4, at + 8))
    lame = at + 8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1)
    return Tag(count * (flags & 1), int.from_bytes(file[lame + 21 : lame + 23], "big") >> 4)


def _every_frame(file: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields each frame's start, end and sample count, passing over tags and junk."""
    at = 0
    while found := _FRAME_OR_TAG.search(file, at):
        start = after_id3(file, found.start())
        # Other bytes, such as a cover picture's, can look like one frame but hardly like four.
        count = len([*islice(mp3_frames(file, start), 4)])
        if count == 4 or (count and (found.start() == at == 0 or _tag(file, start))):
            for end, samples in mp3_frames(file, start):
                yield start, end, samples
                start = end
        at = max(start, found.start() + 1)


def parts_of(file: bytes) -> list[Part]:
    """Splits a file where a tag, or the format of its frames, shows that another song starts."""
    parts, layout = list[Part](), None
    for start, end, samples in _every_frame(file):
        if end > len(file):
            raise Refused(f"it is cut short: it has {len(file):,} bytes, and needs {end:,}")
        last, tag = parts[-1] if parts else None, _tag(file, start)
        before, layout = (
            layout,
            (file[start + 1] & 0x18, file[start + 2] & 0x0C, _side_size(file, start)),
        )
        is_over = last and last.tag and 0 < last.tag.frames < len(last.offsets)
        if tag or not last or layout != before or is_over:
            parts.append(Part([end] if tag else [start, end], samples, start, tag))
        else:
            last.offsets[-1:] = start, end
    # A tag's count may be a frame or two short, and soundfile stops there.
    rests = (
        len(part.offsets) <= _SPARE_FRAMES and not part.tag and part is not parts[0]
        for part in parts
    )
    return [part for part, is_rest in zip(parts, rests, strict=True) if not is_rest]


def primed(frames: bytes, silent: int) -> bytes:
    """Returns a file of `silent` empty frames and then `frames`, which may be from mid-file.

    Empty frames are as small as can be, so libsndfile's estimate of the length, from the first
    frame's size, is never short. Frames whose data start before `frames` are emptied, since mpg123
    would complain of them on stderr.
    """
    head = bytes([frames[0], frames[1] | 1, frames[2] & 0x0C | 0x10, frames[3]])
    if not (empty := next(mp3_frames(head), None)):
        raise Refused("the bytes are no MP3 frames")
    file, at, available = bytearray(frames), 0, 0
    for end, samples in mp3_frames(frames):
        side, data = _side_start(frames, at), at + header_size(frames, at)
        # The side information starts with how far back the data start, in 9 or 8 bits.
        shift = 7 if samples == 1152 else 8
        if int.from_bytes(frames[side : side + 2], "big") >> shift > available:
            file[side:data] = (available << shift).to_bytes(2, "big").ljust(data - side, b"\0")
        if (available := available + end - data) >= MAX_RESERVOIR:
            break
        at = end
    return head.ljust(empty[0], b"\0") * silent + file

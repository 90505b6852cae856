"""Finds frames in a FLAC file. Each can be decoded alone, after a copy of the stream's header."""

_STREAMINFO = slice(8, 42)
"""Where the contents of the STREAMINFO block are."""


def header_of(file: bytes) -> bytes:
    """Returns a minimal header for the file, with no pictures, tags or seek table."""
    return b"fLaC\x80\0\0\x22" + file[_STREAMINFO]


def frame_length(file: bytes) -> int:
    """Returns the samples in each frame, or 0 if that varies: such frames have no frame number."""
    is_even = file.startswith(b"fLaC") and file[8:10] == file[10:12]
    return int.from_bytes(file[8:10], "big") if is_even else 0


def first_frame(file: bytes) -> int:
    """Returns the offset of the first frame, which follows the metadata blocks."""
    at, is_last = 4, False
    while not is_last and at + 4 <= len(file):
        is_last = file[at] > 0x7F
        at += 4 + int.from_bytes(file[at + 1 : at + 4], "big")
    return at


def find_frame(file: bytes, number: int, start: int, end: int) -> int:
    """Returns the first offset from `start` to `end` that looks like frame `number`, or -1.

    `start` must be the offset of a frame, whose header is used for comparison.
    """
    if number > 0x10FFFF:
        return -1
    coded = chr(number).encode(errors="surrogatepass")  # FLAC codes numbers like UTF-8.
    at = file.find(b"\xff\xf8", start, end)
    while at >= 0 and not (file.startswith(coded, at + 4) and _has_same_format(file, start, at)):
        at = file.find(b"\xff\xf8", at + 1, end)
    return at


def _has_same_format(file: bytes, frame: int, at: int) -> bool:
    """Whether the frame headers at two offsets have the same sample rate and bit depth."""
    return (
        not (file[frame + 2] ^ file[at + 2]) & 0x0F and not (file[frame + 3] ^ file[at + 3]) & 0x0F
    )


def states_length(file: bytes) -> bool:
    """Whether the header counts the samples. One that was written to a pipe does not."""
    return bool(int.from_bytes(file[21:26], "big") & (1 << 36) - 1)

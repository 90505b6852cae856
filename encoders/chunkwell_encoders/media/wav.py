"""Finds the samples in a WAV file, and writes an array as one."""

import re
import struct
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Refused
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.codecs.casting import as_array, cast
from chunkwell_encoders.recycling import recycled_array

PLAIN_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
"""The bytes in each sample, for the subtypes that are read by ranges."""
PLAIN_WIDTHS |= {"FLOAT": 4, "DOUBLE": 8}
NUMPY_TYPES = {"PCM_16": ("<i2", 2**-15), "PCM_32": ("<i4", 2**-31), "FLOAT": ("<f4", 0)}
"""The dtype and any scale of the subtypes that NumPy decodes, faster than libsndfile does."""
_MAX_CHANNELS, _MAX_RATE = 256, 1 << 24
_TAG_CHUNK = re.compile(rb"(?:LIST|id3 |ID3 |cue )(?=(....))", re.DOTALL)
_TAG_BYTES = 1 << 16


def _is_stand_in(size: int) -> bool:
    """Whether a size is what a program writes to a pipe, not knowing the real one.

    Each program has its own, such as 0 or one near 2 or 4 GiB, and some round it to whole samples.
    """
    return size == 0 or any(abs(size - (1 << bits)) <= 1 << 17 for bits in (31, 32, 63, 64))


def wav_data(file: bytes) -> tuple[int, int]:
    """Returns the offsets at which a WAV file's samples start and end.

    If it states no real size, its samples run to the end of the file, or to the tags there.
    """
    if file.startswith(b"RIFX"):  # Big-endian WAV is not read by ranges: only its end matters.
        whole = int.from_bytes(file[4:8], "big")
        return 12, len(file) if _is_stand_in(whole) else 8 + whole
    at = 12
    while at + 8 <= len(file) and file[at : at + 4] != b"data":
        at += 8 + (int.from_bytes(file[at + 4 : at + 8], "little") + 1) // 2 * 2
    fields = (
        (file[20:28], file[28:36]) if file[:4] == b"RF64" else (file[4:8], file[at + 4 : at + 8])
    )
    start, (whole, size) = at + 8, (int.from_bytes(field, "little") for field in fields)
    is_open = whole <= start or _is_stand_in(whole)
    if not (is_open and _is_stand_in(size)) or (
        size and len(file) - start - size in range(_TAG_BYTES)
    ):
        return start, start + size
    end = max(len(file), start)
    for tag in reversed([*_TAG_CHUNK.finditer(file, max(start, end - _TAG_BYTES))]):
        if end - (tag.end() + 4 + int.from_bytes(tag[1], "little")) in (0, 1):
            end = tag.start()
    return start, end


def as_floats(data: Buffer, subtype: str) -> Array:
    dtype, scale = NUMPY_TYPES[subtype]
    stored = np.frombuffer(data, dtype)
    samples = recycled_array(stored.shape, np.dtype(np.float32))
    samples[...] = stored
    return np.multiply(samples, np.float32(scale), samples) if scale else samples


def as_wav(samples: Any, rate: Any) -> bytes:
    """Encodes samples as a WAV file. Floats become float32; int16 and int32 are unchanged."""
    array = as_array(samples)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not 0 < array.shape[1] <= _MAX_CHANNELS:
        raise Refused(
            f"expected shape (T,) or (T, channels), with up to {_MAX_CHANNELS} channels; found "
            f"{array.shape}. Transpose one that has its channels first"
        )
    if array.dtype.kind != "f" and array.dtype.name not in ("int16", "int32"):
        raise Refused(f"the scale of {array.dtype} samples is unclear; pass floats, int16 or int32")
    hertz = as_array(rate)
    if hertz.ndim or not 0 < (hertz := cast(hertz, np.dtype(np.int64))) <= _MAX_RATE:
        raise Refused(f"a rate is a number of samples a second, found {rate!r:.60}")
    is_float = array.dtype.kind == "f"
    array = cast(array, np.dtype(np.float32 if is_float else array.dtype.name))
    check_size(array.nbytes)
    if array.nbytes >= (1 << 32) - 44:
        raise Refused("an array is stored as WAV, which holds 4 GiB; save it as FLAC first")
    width = array.itemsize * array.shape[1]
    layout = 3 if is_float else 1, array.shape[1], hertz, int(hertz) * width % (1 << 32), width
    fmt = struct.pack("<4sIHHIIHH", b"fmt ", 16, *layout, 8 * array.itemsize)
    sizes = (struct.pack("<I", array.nbytes + more) for more in (36, 0))
    return b"".join([b"RIFF", next(sizes), b"WAVE", fmt, b"data", next(sizes), array.tobytes()])

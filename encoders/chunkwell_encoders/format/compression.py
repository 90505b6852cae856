"""The allow-list of block codecs. A block names its codec by number, never by configuration."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Buffer, Damaged, Refused
from chunkwell_encoders.forks import imported


class _Codec(NamedTuple):
    name: str
    module: str
    levels: range
    default_level: int
    compress: Callable[[Any, Buffer, int, int], bytes]
    """Takes the imported module, the data, the level and the item size."""
    decompress: Callable[[Any, Buffer, int], bytes]
    """Takes the imported module, the data and the decoded size."""


def _lz4(lz4: Any, data: Buffer, level: int, _: int) -> Any:
    mode = "high_compression" if level else "default"
    return lz4.compress(data, mode=mode, compression=level, store_size=False)


def _unzstd(zstd: Any, data: Buffer, size: int) -> Any:
    # numcodecs allocates the size that the frame's header claims, and accepts output shorter than
    # its buffer. So parse the header's content size and check it first.
    flags = data[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    claimed = int.from_bytes(data[start : start + width], "little") + (256 if width == 2 else 0)
    if claimed != size:
        raise ValueError(f"the frame claims {claimed} bytes")
    return zstd.decompress(data, bytearray(size))


def _blosc(blosc: Any, data: Buffer, level: int, item_size: int) -> Any:
    items = np.frombuffer(data, f"V{item_size}" if len(data) % item_size == 0 else "u1")
    return blosc.compress(items, b"zstd", level, blosc.SHUFFLE)


def _unblosc(blosc: Any, data: Buffer, size: int) -> Any:
    # Blosc trusts its header, and reads out of bounds when that is wrong.
    decoded, _, stored = struct.unpack_from("<III", data, 4)
    if (decoded, stored) != (size, len(data)):
        raise ValueError("its header disagrees with the block table")
    return blosc.decompress(data)


_CODECS = {
    1: _Codec(
        "lz4",
        "lz4.block",
        range(13),
        0,
        _lz4,
        lambda lz4, data, size: lz4.decompress(data, size),
    ),
    2: _Codec(
        "zstd",
        "numcodecs.zstd",
        range(1, 23),
        3,
        lambda zstd, data, level, _: zstd.compress(data, level),
        _unzstd,
    ),
    3: _Codec("blosc", "numcodecs.blosc", range(1, 10), 3, _blosc, _unblosc),
    4: _Codec(
        "zlib",
        "zlib",
        range(1, 10),
        6,
        lambda zlib, data, level, _: zlib.compress(data, level),
        lambda zlib, data, size: zlib.decompressobj().decompress(data, size + 1),
    ),
}
_NUMBERS = {codec.name: number for number, codec in _CODECS.items()}


class Compressor:
    """Compresses blocks with the codec and level of a spec such as "lz4" or "zstd:9"."""

    def __init__(self, spec: str, item_size: int = 1) -> None:
        name, _, level = spec.lower().partition(":") if isinstance(spec, str) else ("", "", "")
        if name not in _NUMBERS:
            raise Refused(
                f"unknown compression {spec!r}: use None or one of {', '.join(_NUMBERS)}, "
                'with an optional level as in "zstd:9"'
            )
        self._number = _NUMBERS[name]
        self._codec = _CODECS[self._number]
        levels = self._codec.levels
        if level and not (level.isdecimal() and int(level) in levels):
            raise Refused(f"{name} takes levels {levels[0]} to {levels[-1]}, found {level!r}")
        self._level = int(level) if level else self._codec.default_level
        self._item_size = item_size
        self.context_bytes = 0 if name == "lz4" else 1024
        """Samples below this size are compressed together. 0 for lz4, which is chosen for speed."""

    def compress(self, data: Buffer) -> tuple[int, Buffer]:
        """Returns the codec number and bytes to store, or `(0, data)` if under 10% is saved."""
        if not data:
            return 0, data
        packed = self._codec.compress(
            imported(self._codec.module), data, self._level, self._item_size
        )
        return (self._number, packed) if len(packed) <= 0.9 * len(data) else (0, data)


def decompress(number: int, data: Buffer, size: int) -> Buffer:
    """Decompresses a block to exactly `size` bytes. Its checksum must have been verified first."""
    codec = _CODECS.get(number)
    if codec is None:
        raise Damaged(f"a block names codec {number}, which does not exist")
    module = imported(codec.module)
    try:
        result = codec.decompress(module, data, size)
    except MemoryError:
        raise
    except Exception as error:
        raise Damaged(f"a block is not valid {codec.name}: {error}") from error
    if len(result) != size:
        raise Damaged(f"a block decodes to {len(result)} bytes, expected {size}")
    return result

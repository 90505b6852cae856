"""Reads and writes the usual PNG files with ISA-L, whose deflate is several times zlib's speed."""

import struct
from contextlib import suppress
from typing import Any

import numpy as np
from isal import isal_zlib

from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Buffer
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS
from chunkwell_encoders.recycling import recycled_array

START = b"\x89PNG\r\n\x1a\n"
_CHUNK, _CRC, _HEADER = struct.Struct(">I4s"), struct.Struct(">I"), struct.Struct(">IIBB3s")
_NOT_INTERLACED = bytes(3)
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By the number of channels.
_LAYOUTS = {(8, kind): (n, "u1") for n, kind in _COLOUR_TYPES.items()} | {(16, 0): (1, ">u2")}
"""By bit depth and colour type: the channels and the dtype."""
_CHANGES_PIXELS = {b"tRNS", b"acTL", b"IHDR"}
_INFLATE_ERROR: Any = isal_zlib.error  # Its stub declares an instance.
_UP_FILTER, _LEVEL = 2, 1


def write(pixels: Array) -> bytes:
    """Encodes uint8 of up to four channels, or uint16 of one. It must not be empty."""
    height, width, channels = (*pixels.shape, 1)[:3]
    lines = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1)
    lines = lines.view(np.uint8)
    filtered = recycled_array((height, 1 + lines.shape[1]), lines.dtype)
    filtered[:, 0], filtered[0, 1:] = _UP_FILTER, lines[0]
    np.subtract(lines[1:], lines[:-1], filtered[1:, 1:])
    depth, colours = 8 * pixels.itemsize, _COLOUR_TYPES[channels]
    parts = [START]
    for name, body in [
        (b"IHDR", _HEADER.pack(width, height, depth, colours, _NOT_INTERLACED)),
        (b"IDAT", isal_zlib.compress(filtered.data, _LEVEL)),
        (b"IEND", b""),
    ]:
        parts += _CHUNK.pack(len(body), name), body, _CRC.pack(_crc(name, body))
    return b"".join(parts)


def _crc(name: bytes, body: Buffer) -> int:
    return isal_zlib.crc32(body, isal_zlib.crc32(name))


def read(file: Buffer) -> Array | None:
    """Decodes a PNG of a layout that `write` has. Returns None for any other, or a damaged one."""
    with suppress(struct.error, KeyError, ValueError, _INFLATE_ERROR):
        (name, header), *chunks = _chunks(memoryview(file))
        width, height, depth, colours, methods = _HEADER.unpack(header)
        channels, dtype = _LAYOUTS[depth, colours]
        is_plain = (name, methods) == (b"IHDR", _NOT_INTERLACED)
        if (
            not is_plain
            or width * height > MAX_IMAGE_PIXELS
            or _CHANGES_PIXELS & dict(chunks).keys()
        ):
            return None
        step, inflater = channels * depth // 8, isal_zlib.decompressobj()
        packed = b"".join([body for name, body in chunks if name == b"IDAT"])
        lines = inflater.decompress(packed, height * (1 + width * step) + 1)
        shape = (height, width, channels) if channels > 1 else (height, width)
        pixels = recycled_array(shape, np.dtype(dtype))
        if inflater.eof and kernels.unfilter_png(lines, step, pixels):
            return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return None


def _chunks(file: memoryview) -> list[tuple[bytes, memoryview]]:
    chunks, at, name = [], len(START), b""
    while name != b"IEND":
        size, name = _CHUNK.unpack_from(file, at)
        body, at = file[at + _CHUNK.size :][:size], at + _CHUNK.size + size + _CRC.size
        # The pixels have a checksum of their own.
        if name != b"IDAT" and _CRC.unpack_from(file, at - _CRC.size) != (_crc(name, body),):
            raise ValueError("a chunk fails its checksum")
        chunks.append((name, body))
    return chunks

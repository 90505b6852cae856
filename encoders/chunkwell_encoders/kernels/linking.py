"""Gives the compiled kernels the checksum and decompressors that other packages have loaded.

The wheels of xxhash, lz4 and numcodecs export their C functions on some platforms, but promise
nothing. So each is looked up at run time and tried on a known input. Without it the kernels call
the Python function, and hold the GIL meanwhile. Pillow's libjpeg is found in the same way.
"""

import ctypes
import io
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_uint64
from functools import cache
from importlib import import_module
from typing import Any

from chunkwell_encoders.base import Buffer, Damaged, checksum
from chunkwell_encoders.format.compression import Compressor, decompress

_CHECKSUM, _LZ4, _ZSTD, _BLOSC = 0, 1, 2, 3
_KNOWN = bytes(range(256)) * 9


def _tries_checksum(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_size_t], c_uint64
    return all(function(_KNOWN, size) == checksum(_KNOWN[:size]) for size in (0, 9, 200, 2304))


def _tries_lz4(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_char_p, c_int, c_int], c_int
    block, out = Compressor("lz4").compress(_KNOWN)[1], ctypes.create_string_buffer(len(_KNOWN))
    return bool(function(block, out, len(block), len(out)) == len(out) and out.raw == _KNOWN)


def _tries_zstd(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_size_t, c_char_p, c_size_t], c_size_t
    block, out = Compressor("zstd").compress(_KNOWN)[1], ctypes.create_string_buffer(len(_KNOWN))
    return bool(function(out, len(out), block, len(block)) == len(out) and out.raw == _KNOWN)


def _tries_blosc(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_char_p, c_size_t, c_int], c_int
    block, out = Compressor("blosc").compress(_KNOWN)[1], ctypes.create_string_buffer(len(_KNOWN))
    return bool(function(block, out, len(out), 1) == len(out) and out.raw == _KNOWN)


# By block codec: the extension module, its symbols from the best down, and their test.
_FUNCTIONS: dict[int, tuple[str, list[str], Callable[[Any], bool]]] = {
    _CHECKSUM: ("xxhash._xxhash", ["XXH3_64bits_dispatch", "XXH3_64bits"], _tries_checksum),
    _LZ4: ("lz4.block._block", ["LZ4_decompress_safe"], _tries_lz4),
    _ZSTD: ("numcodecs.zstd", ["ZSTD_decompress"], _tries_zstd),
    _BLOSC: ("numcodecs.blosc", ["blosc_decompress_ctx"], _tries_blosc),
}
_JPEG_FUNCTIONS = [
    *("std_error", "CreateDecompress", "mem_src", "read_header", "start_decompress"),
    *("crop_scanline", "skip_scanlines", "read_scanlines", "destroy_decompress"),
]


@cache
def load_compiled() -> Any:
    """The extension module, ready for use. Raises `ImportError` where it was not built."""
    compiled = import_module("chunkwell_encoders.kernels._compiled")

    @cache
    def link(codec: int) -> None:
        if codec in _FUNCTIONS:
            compiled.use_function(codec, address_of(codec))

    def decompress_then_link(codec: int, data: Buffer, size: int) -> Buffer:
        """A decompressor's package is slow to import, so it is linked after its first use."""
        decoded = decompress(codec, data, size)
        link(codec)
        return decoded

    compiled.link_python(Damaged, checksum, decompress_then_link)
    link(_CHECKSUM)
    return compiled


def address_of(codec: int) -> int:
    """Of a C function in a module that is already imported. 0 if there is none that works."""
    module, symbols, works = _FUNCTIONS[codec]
    for symbol in symbols:
        with suppress(KeyError, OSError, AttributeError):
            if works(function := ctypes.CDLL(sys.modules[module].__file__)[symbol]):
                return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def link_jpeg() -> bool:
    """Lets the compiled `jpeg_region` use Pillow's libjpeg, if that gives the right pixels."""
    compiled, pillow = load_compiled(), import_module("PIL.Image")
    with suppress(KeyError, OSError, AttributeError):
        library = ctypes.CDLL(pillow.core.__file__)
        functions = [library[f"jpeg_{name}"] for name in _JPEG_FUNCTIONS]
        addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        compiled.use_jpeg_functions(struct.pack(f"{len(addresses)}P", *addresses))
        pillow.frombytes("RGB", (48, 32), 2 * _KNOWN).save(file := io.BytesIO(), "jpeg")
        with pillow.open(file, formats=["JPEG"]) as known:
            known.draft("RGB", (24, 16))
            expected = known.crop((13, 9, 20, 14)).tobytes()
        if compiled.jpeg_region(file.getvalue(), (32, 48, 3), 2, (9, 13, 5, 7)) == expected:
            return True
    compiled.use_jpeg_functions(b"")
    return False

"""Links the compiled kernels to the C checksum and decompressors of other Python packages.

The wheels of xxhash, lz4 and numcodecs export their C functions on some platforms, but do not
guarantee it. So each is looked up at run time and tested on a known input. If that fails, the
kernels call the Python function instead, holding the GIL. Pillow's libjpeg is found the same way.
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
LINKED = {"checksums": _CHECKSUM, "lz4": _LZ4, "zstd": _ZSTD, "blosc": _BLOSC}
_XXH3 = "XXH3_64bits_withSeed"
_PROBE = bytes(range(256)) * 9  # The input on which each function is tested.


def _checksum_works(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_size_t, c_uint64], c_uint64
    trials = [(size, seed) for size in (0, 9, 200, 2304) for seed in (0, 2**63 + 1)]
    return all(function(_PROBE, n, seed) == checksum(_PROBE[:n], seed) for n, seed in trials)


def _lz4_works(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_char_p, c_int, c_int], c_int
    block, out = Compressor("lz4").compress(_PROBE)[1], ctypes.create_string_buffer(len(_PROBE))
    return bool(function(block, out, len(block), len(out)) == len(out) and out.raw == _PROBE)


def _zstd_works(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_size_t, c_char_p, c_size_t], c_size_t
    block, out = Compressor("zstd").compress(_PROBE)[1], ctypes.create_string_buffer(len(_PROBE))
    return bool(function(out, len(out), block, len(block)) == len(out) and out.raw == _PROBE)


def _blosc_works(function: Any) -> bool:
    function.argtypes, function.restype = [c_char_p, c_char_p, c_size_t, c_int], c_int
    block, out = Compressor("blosc").compress(_PROBE)[1], ctypes.create_string_buffer(len(_PROBE))
    return bool(function(block, out, len(out), 1) == len(out) and out.raw == _PROBE)


# By block codec: the extension module, its symbols in order of preference, and a self-test.
# Codec 0 needs no decompressor, so that number stands for the checksum.
FUNCTIONS: dict[int, tuple[str, list[str], Callable[[Any], bool]]] = {
    _CHECKSUM: ("xxhash._xxhash", [f"{_XXH3}_dispatch", _XXH3], _checksum_works),
    _LZ4: ("lz4.block._block", ["LZ4_decompress_safe"], _lz4_works),
    _ZSTD: ("numcodecs.zstd", ["ZSTD_decompress"], _zstd_works),
    _BLOSC: ("numcodecs.blosc", ["blosc_decompress_ctx"], _blosc_works),
}
_JPEG_FUNCTIONS = [
    *("std_error", "CreateDecompress", "mem_src", "read_header", "start_decompress"),
    *("crop_scanline", "skip_scanlines", "read_scanlines", "destroy_decompress"),
]
# The version and the size of the decoder's state: in PyPI's and Debian's libjpeg-turbo, and in
# conda-forge's and Ubuntu's.
_JPEG_ABIS = (62, 632), (80, 656)


@cache
def load_compiled() -> Any:
    """Returns the extension module, ready for use. Raises `ImportError` if it was not built."""
    compiled = import_module("chunkwell_encoders.kernels._compiled")

    @cache
    def link(codec: int) -> None:
        if codec in FUNCTIONS:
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
    """Returns the address of a codec's C function, or 0 if none is found that works.

    It looks only in a module that is already imported.
    """
    module, symbols, works = FUNCTIONS[codec]
    for symbol in symbols:
        with suppress(KeyError, OSError, AttributeError):
            if works(function := ctypes.CDLL(sys.modules[module].__file__)[symbol]):
                return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


@cache
def link_jpeg() -> bool:
    """Links `jpeg_region` to Pillow's libjpeg if a test decode is right. Returns whether it did."""
    compiled, pillow = load_compiled(), import_module("PIL.Image")
    with suppress(KeyError, OSError, AttributeError):
        library = ctypes.CDLL(pillow.core.__file__)
        functions = [library[f"jpeg_{name}"] for name in _JPEG_FUNCTIONS]
        addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        pillow.frombytes("RGB", (48, 32), 2 * _PROBE).save(file := io.BytesIO(), "jpeg")
        with pillow.open(file, formats=["JPEG"]) as known:
            known.draft("RGB", (24, 16))
            expected = known.crop((13, 9, 20, 14)).convert("RGBA").tobytes()
        for abi in _JPEG_ABIS:
            compiled.use_jpeg_functions(struct.pack(f"{len(addresses)}P2N", *addresses, *abi))
            if compiled.jpeg_region(file.getvalue(), (32, 48, 4), 2, (9, 13, 5, 7)) == expected:
                return True
    compiled.use_jpeg_functions(b"")
    return False

"""Memory maps that hold no file descriptor, which `mmap.mmap` does before Python 3.13."""

import ctypes
import mmap
import os
import weakref

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_FAILED = ctypes.c_void_p(-1).value
# ctypes keeps a type for each array length, so every map uses this one and is then cut to size.
_Memory = ctypes.c_char * (1 << 46)


def map_file(descriptor: int, size: int, writable: bool = False) -> memoryview:
    """Maps a file until the last view of it is dropped. The descriptor can be closed at once."""
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _libc.mmap(None, size, protection, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = _Memory.from_address(address)
    # Not at exit, when another thread may still be reading.
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    view = memoryview(memory).cast("B")[:size]
    return view if writable else view.toreadonly()

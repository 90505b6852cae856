"""Memory maps that keep no file descriptor open, unlike `mmap.mmap` before Python 3.13."""

import ctypes
import errno
import mmap
import os
import resource
from contextlib import suppress
from typing import Any

from chunkwell.util.finalizers import CALL_WHEN_DROPPED
from chunkwell_encoders.base import Buffer

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_FAILED = ctypes.c_void_p(-1).value

_MAX_MAPS = 32_768  # Half of Linux's usual limit.
_SHARE_OF_ADDRESS_SPACE = 1 / 4
# Linux caps each MADV_WILLNEED at the device's read-ahead size, which is at least this much.
_ADVICE_BYTES = 128 << 10
_sizes: dict[int, int] = {}
"""The size of every live map, by its address."""


class OutOfAddressSpace(Exception):
    """Address space is running out, so the caller should drop the maps that it holds."""


# ctypes keeps a type for each array length, so every map uses this one and is then cut to size.
class _Map(ctypes.c_char * (1 << 46)):  # type: ignore[misc]
    __del__ = CALL_WHEN_DROPPED


def map_file(descriptor: int, size: int, writable: bool = False) -> memoryview:
    """Maps a file until the last view of it is dropped. The descriptor can be closed at once."""
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _libc.mmap(None, size, protection, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = _Map.from_address(address)
    memory.address, _sizes[address] = address, size
    # This calls munmap(address, _sizes.pop(address)) with no Python frame: see CALL_WHEN_DROPPED.
    memory.when_dropped = map(_libc.munmap, [address], map(_sizes.pop, [address])).__next__
    view = memoryview(memory).cast("B")[:size]
    return view if writable else view.toreadonly()


def map_chunk(descriptor: int, size: int) -> memoryview | None:
    """Maps a file with the system's read-ahead off. Returns None if it must be read by ranges.

    Under a limit on address space, maps get a quarter of what the rest of the process leaves.
    Raises `OutOfAddressSpace` if they hold twice their share, or the system has no room.
    """
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit != resource.RLIM_INFINITY:
        mapped = sum(_sizes.copy().values())
        allowed = (limit - _address_space_used() + mapped) * _SHARE_OF_ADDRESS_SPACE
        if mapped > 2 * allowed:
            raise OutOfAddressSpace
        if mapped + size > allowed:
            return None
    if len(_sizes) >= _MAX_MAPS:
        return None
    try:
        view = map_file(descriptor, size)
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise OutOfAddressSpace from None
        if error.errno == errno.ENODEV:  # Some FUSE mounts cannot map files.
            return None
        raise
    _libc.madvise(view.obj.address, size, mmap.MADV_RANDOM)  # type: ignore[attr-defined]
    return view


def _address_space_used() -> int:
    with suppress(OSError), open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * mmap.PAGESIZE
    return 0


def is_mapped(data: Buffer) -> bool:
    return type(data) is memoryview and type(data.obj) is _Map


def will_need(mapped: Any, start: int, end: int) -> None:
    """Starts reading a range from the disk, without waiting. `mapped` must be a whole map."""
    address = mapped.obj.address
    for first in range(start - start % mmap.PAGESIZE, end, _ADVICE_BYTES):
        _libc.madvise(address + first, min(end - first, _ADVICE_BYTES), mmap.MADV_WILLNEED)


def will_need_file(path: bytes, start: int, end: int) -> None:
    """Does as `will_need` for a file that is not mapped. On macOS it does nothing."""
    with suppress(OSError, AttributeError), open(path, "rb", 0) as file:
        for first in range(start, end, _ADVICE_BYTES):
            size = min(end - first, _ADVICE_BYTES)
            os.posix_fadvise(file.fileno(), first, size, os.POSIX_FADV_WILLNEED)

"""File calls that mean the same on NFS and on macOS as on a local Linux disk."""

import errno
import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_Result = TypeVar("_Result")
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY)
_STALE_TRIES = 16


def freshly(call: Callable[[str], _Result], path: str) -> _Result:
    """Returns `call(path)`, trying again after an error that may come from an NFS client's cache.

    A client remembers for up to a minute that a file was missing. And it answers ESTALE for a file
    that another host has replaced, even in the middle of a read.
    """
    for tries_left in range(_STALE_TRIES, 0, -1):
        try:
            return call(path)
        except OSError as error:
            is_first = tries_left == _STALE_TRIES
            if error.errno != errno.ESTALE and not (error.errno == errno.ENOENT and is_first):
                raise
        revalidate(os.path.dirname(path))
    return call(path)


def revalidate(folder: str) -> None:
    """Opens a folder, which makes an NFS client check what it has cached of the folder's names."""
    with suppress(OSError):
        try:
            os.close(os.open(folder, os.O_RDONLY))
        except OSError as error:
            parent = os.path.dirname(folder)
            if error.errno in (errno.ENOENT, errno.ESTALE) and parent != folder:
                revalidate(parent)
                os.close(os.open(folder, os.O_RDONLY))


def flush(descriptor: int) -> None:
    """Makes a file or folder durable. On macOS `fsync` alone leaves it in the drive's cache."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in UNSUPPORTED:  # Network mounts have only `fsync`.
                raise
    os.fsync(descriptor)

"""Decodes regions of JPEG files on a GPU's own decoders, through NVIDIA's nvJPEG.

It is called directly, since that takes a batch as a few arrays, and writes where it is told to.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_void_p
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any

import numpy as np

from chunkwell.errors import MissingExtraError
from chunkwell.util.arguments import install_advice
from chunkwell_encoders.base import Array

_LIBRARY = "nvidia/cu13/lib/libnvjpeg.so.13"
# From nvjpeg.h.
_HARDWARE, _INTERLEAVED_RGB, _INTERPOLATED_CHROMA = 3, 5, 1 << 5
_IMAGE_FIELDS, _FIRST_PITCH = 8, 4


class DecoderError(Exception):
    """nvJPEG returned an error status."""


def library_path() -> Path:
    """Raises `MissingExtraError` without the `cuda` extra."""
    try:
        return Path(str(distribution("nvidia-nvjpeg").locate_file(_LIBRARY)))
    except PackageNotFoundError:
        raise MissingExtraError(
            f"decoding on a GPU needs nvJPEG: {install_advice('cuda')}"
        ) from None


@cache
def _libraries() -> tuple[Any, Any]:
    """Returns the library twice: its calls release the GIL in the first, but not in the second."""
    path = str(library_path())
    return ctypes.CDLL(path), ctypes.PyDLL(path)


def _check(status: int) -> None:
    if status:
        raise DecoderError(f"nvJPEG gave status {status}")


class Decoder:
    """A decoder on the current GPU, for one thread at a time. It is kept until the process ends.

    The constructor raises `DecoderError` if the GPU has no such hardware, or its driver is too old.
    """

    def __init__(self) -> None:
        self._slow, self._quick = _libraries()
        self._handle, self._state = c_void_p(), c_void_p()
        flags, handle = _INTERPOLATED_CHROMA, byref(self._handle)
        _check(self._slow.nvjpegCreateEx(_HARDWARE, None, None, flags, handle))
        _check(self._slow.nvjpegJpegStateCreate(self._handle, byref(self._state)))
        self._settings: list[c_void_p] = []
        self._ready_for = 0

    def decode(self, files: Sequence[Array], regions: Array, targets: Array, stream: int) -> None:
        """Starts writing each file's region, as dense RGB, to the device address in `targets`.

        `regions` has a top, left, height and width for each. The hardware writes at once, whatever
        the stream is still doing, so nothing that is queued may use that memory.
        """
        count, handle, state = len(files), self._handle, self._state
        while len(self._settings) < count:
            _check(self._quick.nvjpegDecodeParamsCreate(handle, byref(settings := c_void_p())))
            _check(self._quick.nvjpegDecodeParamsSetOutputFormat(settings, _INTERLEAVED_RGB))
            self._settings.append(settings)
        set_region = self._quick.nvjpegDecodeParamsSetROI
        pairs = zip(self._settings, regions.tolist(), strict=False)
        _check(max([set_region(own, x, y, width, height) for own, (y, x, height, width) in pairs]))
        images = np.zeros((count, _IMAGE_FIELDS), np.int64)
        images[:, 0], images[:, _FIRST_PITCH] = targets, 3 * regions[:, 3]
        starts = np.array([file.__array_interface__["data"][0] for file in files], np.uint64)
        sizes = np.array(list(map(len, files)), np.uint64)
        tables = (
            starts.ctypes,
            sizes.ctypes,
            images.ctypes,
            (c_void_p * count)(*self._settings[:count]),
        )
        was_ready_for, self._ready_for = self._ready_for, 0  # A failure spoils the state.
        if was_ready_for != count:
            _check(
                self._slow.nvjpegDecodeBatchedInitialize(handle, state, count, 1, _INTERLEAVED_RGB)
            )
        _check(self._slow.nvjpegDecodeBatchedEx(handle, state, *tables, c_void_p(stream)))
        self._ready_for = count

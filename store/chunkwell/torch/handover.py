"""Sends batches from a worker process to its parent through shared memory.

Each reply is written to one shared-memory segment, called a piece here. A piece is an anonymous
file, so /dev/shm's size limit does not apply, and the kernel frees it however the processes end.
Its file descriptor is sent over a socket, with no wait for an answer. Once the parent has dropped
every array in a piece, the worker reuses it, since faulting in fresh memory costs several times as
much as the copy.
"""

import io
import itertools
import os
import pickle
import socket
import struct
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from chunkwell.errors import StorageError
from chunkwell.storage.mapping import map_file
from chunkwell.util.finalizers import CALL_WHEN_DROPPED

# Smaller arrays are copied into the pickle, so that keeping a batch's labels keeps no piece alive.
_SHARE_FROM_BYTES = 16 << 10
_ALIGNMENT = 64
_NUMBER = struct.Struct("<Q")  # A piece's number, the only message on the socket in each direction.

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


class Ticket(NamedTuple):
    """Says where a reply is in shared memory. It goes through torch's queue in the reply's place.

    It fits one atomic pipe write, so a worker that is killed while sending cannot block the queue.
    """

    piece: int
    size: int
    """How many bytes of the piece are in use."""
    contents_at: int
    """The offset of the pickle, which follows the large arrays' buffers."""


class _Pickler(pickle.Pickler):
    """Pickles a dense tensor as a NumPy array, so that its buffer can be placed in the piece."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and value.layout == torch.strided and value.numel():
            with suppress(RuntimeError, TypeError):
                flat = value.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
                return _tensor, (flat, value.dtype, tuple(value.shape))
        return NotImplemented


def _tensor(flat: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(flat).view(dtype).reshape(shape)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("chunkwell-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Sender:
    """The worker's end. It keeps its newest `pieces` pieces mapped, to reuse any that come back."""

    def __init__(self, channel: socket.socket, pieces: int) -> None:
        self._channel, self._kept = channel, pieces
        self._pieces: dict[int, memoryview] = {}
        self._returned: set[int] = set()
        self._last = 0

    def send(self, value: Any) -> Ticket:
        buffers: list[memoryview] = []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SHARE_FROM_BYTES:
                return True
            buffers.append(buffer.raw())
            return False

        _Pickler(file := io.BytesIO(), 5, buffer_callback=in_band).dump(value)
        sizes = [len(buffer) for buffer in buffers]
        starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        contents = pickle.dumps((file.getvalue(), list(zip(starts, sizes, strict=False))))
        number = self._take_piece(starts[-1] + len(contents))
        piece = self._pieces[number]
        for start, buffer in zip(starts, [*buffers, memoryview(contents)], strict=True):
            piece[start : start + len(buffer)] = buffer
        return Ticket(number, starts[-1] + len(contents), starts[-1])

    def _take_piece(self, size: int) -> int:
        """Returns the number of a free piece of at least `size` bytes, creating one if need be."""
        with suppress(BlockingIOError):
            while reply := self._channel.recv(_NUMBER.size, socket.MSG_DONTWAIT):
                self._returned.update(_NUMBER.unpack(reply))
        self._returned &= self._pieces.keys()
        if fitting := [number for number in self._returned if len(self._pieces[number]) >= size]:
            self._returned.remove(max(fitting))
            return max(fitting)
        self._last += 1
        self._pieces.pop(self._last - self._kept, None)
        capacity = 2 * size  # Room for uneven batches. Pages that are never touched cost nothing.
        descriptor = _anonymous_file()
        try:
            os.ftruncate(descriptor, capacity)
            self._pieces[self._last] = map_file(descriptor, capacity, writable=True)
            socket.send_fds(self._channel, [_NUMBER.pack(self._last)], [descriptor])
        finally:
            os.close(descriptor)
        return self._last


class _Lease:
    """The NumPy base of every array in a piece. It releases the piece once they are all dropped."""

    def __init__(self, piece: memoryview, when_dropped: Callable[[], None]) -> None:
        self._piece, self.when_dropped = piece, when_dropped
        self.__array_interface__ = np.frombuffer(piece, np.uint8).__array_interface__

    __del__ = CALL_WHEN_DROPPED


class Receiver:
    """The parent's end for one worker. It keeps the same pieces mapped as the worker does."""

    def __init__(self, channel: socket.socket, pieces: int) -> None:
        self._channel, self._kept = channel, pieces
        self._pieces: dict[int, memoryview] = {}
        self._released: deque[tuple[int, int]] = deque()
        """The pieces to give back: each one's number, and the fork count when it was received."""
        self._last = 0

    def receive(self, ticket: Ticket) -> Any:
        piece = self._piece_of(ticket)
        data, spans = pickle.loads(piece[ticket.contents_at : ticket.size])
        memory = np.asarray(_Lease(piece, partial(self._released.append, (ticket.piece, _forks))))
        return pickle.loads(data, buffers=[memory[start : start + size] for start, size in spans])

    def discard(self, ticket: Ticket) -> None:
        self._piece_of(ticket)
        self._released.append((ticket.piece, _forks))

    def _piece_of(self, ticket: Ticket) -> memoryview:
        # The worker sent each descriptor before its ticket, so this never waits.
        while self._last < ticket.piece:
            message, descriptors, _, _ = socket.recv_fds(self._channel, _NUMBER.size, 1)
            if not descriptors:
                raise StorageError("cannot take a batch from a worker: too many open files")
            (self._last,) = _NUMBER.unpack(message)
            try:
                size = os.fstat(descriptors[0]).st_size
                self._pieces[self._last] = map_file(descriptors[0], size, writable=True)
            finally:
                os.close(descriptors[0])
            self._pieces.pop(self._last - self._kept, None)
        return self._pieces[ticket.piece]

    def return_released(self) -> None:
        """Tells the worker which pieces it may reuse."""
        with suppress(OSError):  # A dead worker is reported by torch.
            while self._released:
                number, forks = self._released.popleft()
                if forks == _forks:  # A child forked since then may still be using its arrays.
                    self._channel.send(_NUMBER.pack(number), socket.MSG_DONTWAIT)

    def close(self) -> None:
        self._channel.close()
        self._pieces.clear()

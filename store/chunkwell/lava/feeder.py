"""Prepares samples ahead of a Lava model, in a separate process.

A transform that crashes, or hangs while it holds the GIL, then cannot take the model down with it.
That matters because Lava would wait for a dead model for ever.
"""

import mmap
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

from chunkwell.errors import ChunkwellError, TransformError, UsageError
from chunkwell.spikes.source import SpikeSource, on_new_thread, past_deadline
from chunkwell.util.failures import Failure
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import cast

_NOTICE_BYTES = 1 << 20


class Notice:
    """Passes a failure from a process that Lava forked to the user's, through shared memory."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _NOTICE_BYTES)

    def post(self, failure: Failure) -> None:
        data = f"{failure.kind.hex()} {failure.message}".encode(errors="replace")[:_NOTICE_BYTES]
        self._memory[: len(data)] = data

    def raise_if_posted(self) -> None:
        if self._memory[0]:
            kind, _, message = self._memory[:].rstrip(b"\0").decode(errors="replace").partition(" ")
            raise Failure(bytes.fromhex(kind), message).error()


class Feeder:
    """Forks a process that turns rows into spikes, and receives them from it over a pipe.

    `schedule` returns an iterator of (epoch, row). It must be repeatable: both processes call it.
    """

    def __init__(
        self, source: SpikeSource, schedule: Callable[[], Iterator[tuple[int, int]]], dtype: type
    ) -> None:
        self._source, self._schedule, self._dtype = source, schedule, np.dtype(dtype)
        self._due = schedule()
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe(duplex=False)
        self._process = context.Process(target=self._feed, args=(far_end,))
        self._process.start()
        far_end.close()

    def _feed(self, pipe: Connection) -> None:
        self._pipe.close()  # So that sending fails once the model has gone.

        def send_all() -> None:
            try:
                for epoch, row in self._schedule():
                    # Blocks once the pipe is full, which bounds how far ahead this runs.
                    pipe.send(self._checked(row, self._source.spikes(row, epoch)))
            except Exception as error:
                pipe.send(Failure.of(error, "the spike feeder"))

        with suppress(BrokenPipeError, KeyboardInterrupt):
            on_new_thread(send_all, None, "")  # OpenMP can hang on the thread that was forked.

    def _checked(self, row: int, spikes: Array) -> Array:
        """Returns `spikes` unchanged. Raises if the model's dtype cannot hold their values."""
        try:
            cast(spikes, self._dtype)
        except Refused as error:
            raise UsageError(f"row {row} cannot be sent by this Lava model: {error}") from None
        return spikes

    def take(self) -> tuple[int, Array] | Failure:
        """Returns the next row's number and spikes, or a failure on an error, timeout or crash."""
        _, row = next(self._due)
        error: ChunkwellError = past_deadline(f"row {row}", self._source.timeout)
        try:
            if self._pipe.poll(self._source.timeout):
                received = self._pipe.recv()
                return received if isinstance(received, Failure) else (row, received)
        except (EOFError, OSError):
            self._process.join(5)
            code = self._process.exitcode
            error = TransformError(f"the process making row {row} died with exit code {code}")
        return Failure.of(error, "the Lava model")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

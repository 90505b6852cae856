"""Sends one loop's batches to a device, a few steps before they are used."""

import atexit
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any

import torch

from chunkwell.stream.batch_builder import BuiltBatch
from chunkwell.stream.memory import LARGE_BYTES
from chunkwell.stream.pipeline import Stats
from chunkwell.stream.prefetch import size_of
from chunkwell.stream.recipe import Recipe
from chunkwell.torch.device.lanes import Lane, on_lane
from chunkwell.torch.device.parcels import Parcel
from chunkwell.torch.device.uploading import Uploader
from chunkwell.util.pool import Pool, Task

_AHEAD = 3
"""How many batches are sent at once."""
_BEHIND = 2
"""How many of the loop's steps may still be queued on the GPU when it gets another batch."""


class Delivery:
    """Brings a recipe's batches to a device. If it `converts`, their arrays become tensors."""

    def __init__(self, device: torch.device, recipe: Recipe, converts: bool, stats: Stats) -> None:
        self._device, self._recipe, self._converts, self._stats = device, recipe, converts, stats
        self._marks = deque[Any]()

    def run(self, batches: Iterator[BuiltBatch], may_read_ahead: bool) -> Iterator[BuiltBatch]:
        """Small batches go on the loop's own stream: a side stream costs more than it saves."""
        first = [next(batches)]
        is_small = size_of(first[0].batch) < LARGE_BYTES and not self._recipe.left_to_gpu
        batches = _after(first, batches)
        if is_small:
            yield from map(self._send_at_once, batches)
        elif not may_read_ahead:
            yield from map(self._hand_over, map(self._send, batches))
        else:
            with closing(_ahead(self._send, batches)) as sent:
                yield from map(self._hand_over, sent)

    def _parcel(self, built: BuiltBatch, lane: Lane | None) -> Parcel:
        json = self._recipe.collate.collator.json or ()
        uploader = Uploader(self._device, waits=lane is not None)
        return Parcel(built.batch, built.rows, self._converts, json, uploader, lane)

    def _send_at_once(self, built: BuiltBatch) -> BuiltBatch:
        return built._replace(batch=self._parcel(built, None).open())

    def _send(self, built: BuiltBatch) -> BuiltBatch:
        """Returns once the device has the batch. Until then `built` keeps its memory from reuse."""
        with on_lane(self._device) as lane:
            return built._replace(batch=self._parcel(built, lane))

    def _hand_over(self, built: BuiltBatch) -> BuiltBatch:
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device)
            for block in built.batch.blocks:
                block.record_stream(stream)  # Once freed, it is not reused before that has used it.
            self._keep_pace(stream)
        return built._replace(batch=built.batch.open())

    def _keep_pace(self, stream: Any) -> None:
        """Waits while the GPU is far behind, since each step that is queued holds its batch."""
        cuda: Any = torch.cuda
        started = perf_counter()
        self._marks.append(stream.record_event(cuda.Event(blocking=True)))
        if len(self._marks) > _BEHIND:
            self._marks.popleft().synchronize()
        waited = perf_counter() - started  # The model takes this time, not the reading.
        self._stats.wait_seconds -= waited
        self._stats.work_seconds += waited


def _after(first: list[BuiltBatch], rest: Iterator[BuiltBatch]) -> Iterator[BuiltBatch]:
    """Unlike `chain`, this lets go of the first batch."""
    yield first.pop()
    yield from rest


def _ahead(
    send: Callable[[BuiltBatch], BuiltBatch], batches: Iterator[BuiltBatch]
) -> Generator[BuiltBatch, None, None]:
    """Does as `map` on a pool, always `_AHEAD` batches ahead. An error is raised in its turn."""
    pool, tasks = Pool[BuiltBatch]("device", _AHEAD, _AHEAD), deque[Task[BuiltBatch]]()
    atexit.register(pool.close)  # A daemon thread that dies inside a C library can abort.
    try:
        while True:
            try:
                tasks.append(pool.start(send, next(batches)))
            except Exception as error:
                while tasks:
                    yield tasks.popleft().result()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(tasks) > _AHEAD:
                yield tasks.popleft().result()
    finally:
        atexit.unregister(pool.close)
        pool.close()

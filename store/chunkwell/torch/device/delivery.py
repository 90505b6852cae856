"""Sends one loop's batches to a device, a few steps before they are used."""

import atexit
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from time import perf_counter
from typing import Any

import torch

from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.deferred import NeedsHost, Unmade
from chunkwell.stream.memory import LARGE_BYTES
from chunkwell.stream.pipeline import Stats
from chunkwell.stream.prefetch import size_of
from chunkwell.stream.sharding import Step
from chunkwell.torch.device.lanes import Lane, on_lane
from chunkwell.torch.device.parcels import Parcel
from chunkwell.torch.device.uploading import Uploader
from chunkwell.util.pool import Pool

_AHEAD = 3
"""How many batches are sent at once."""
_BEHIND = 2
"""How many of the loop's steps may still be queued on the GPU when it gets another batch."""


class Delivery:
    """Brings batches to a device. `plain` makes again any whose deferred work fails there."""

    def __init__(
        self, device: torch.device, plain: BatchBuilder, converts: bool, stats: Stats
    ) -> None:
        self._device, self._plain, self._converts, self._stats = device, plain, converts, stats
        self._due, self._marks = deque[Step](), deque[Any]()

    def expect(self, step: Step) -> Step:
        self._due.append(step)
        return step

    def run(self, batches: Iterator[BuiltBatch], defers: bool) -> Iterator[BuiltBatch]:
        """Small batches go on the loop's own stream: a side stream costs more than it saves."""
        first = [next(batches)]
        if defers or size_of(first[0].batch) >= LARGE_BYTES:
            yield from self._ahead(first, batches)
        else:
            yield self._in_turn(first.pop())
            yield from map(self._in_turn, batches)

    def _parcel(self, built: BuiltBatch, lane: Lane | None) -> Parcel:
        json = self._plain.recipe.collate.collator.json or ()
        uploader = Uploader(self._device, waits=lane is not None)
        return Parcel(built.batch, built.rows, self._converts, json, uploader, lane)

    def _in_turn(self, built: BuiltBatch) -> BuiltBatch:
        self._due.popleft()
        return built._replace(batch=self._parcel(built, None).open())

    def _ahead(self, first: list[BuiltBatch], rest: Iterator[BuiltBatch]) -> Iterator[BuiltBatch]:
        pool = Pool[BuiltBatch]("device", _AHEAD, _AHEAD + 1)
        atexit.register(pool.close)  # A daemon thread that dies inside a C library can abort.
        try:
            sent, under_way, failure = deque(pool.submit(self._send, first.pop())), 1, None
            while under_way:
                while failure is None and under_way <= _AHEAD:
                    try:
                        first.append(next(rest))
                    except Exception as error:  # It is raised after the batches before it.
                        failure = error
                    else:
                        sent += pool.submit(self._send, first.pop())
                        under_way += 1
                under_way -= 1
                yield self._hand_over(sent.popleft() if sent else next(pool.drain()))
            if failure and not isinstance(failure, StopIteration):
                raise failure
        finally:
            failure = None  # Its traceback refers to this frame.
            atexit.unregister(pool.close)
            pool.close()

    def _send(self, built: BuiltBatch) -> BuiltBatch:
        """Runs on a pool's thread. `built` keeps the ring from reusing what is being copied."""
        if built.batch is not Unmade.BATCH:
            with suppress(NeedsHost), on_lane(self._device) as lane:
                return built._replace(batch=self._parcel(built, lane))
        return built._replace(batch=Unmade.BATCH)

    def _hand_over(self, built: BuiltBatch) -> BuiltBatch:
        if built.batch is Unmade.BATCH:
            return self._in_turn(self._plain.make(self._due[0]))
        self._due.popleft()
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device)
            for block in built.batch.blocks:
                block.record_stream(stream)  # Once freed, it is not reused before that has used it.
            self._keep_pace(stream)
        return built._replace(batch=built.batch.open())

    def _keep_pace(self, stream: Any) -> None:
        """Waits while the GPU is far behind, since each step that is queued holds its batch."""
        started, cuda = perf_counter(), torch.cuda
        self._marks.append(stream.record_event(cuda.Event(blocking=True)))  # type: ignore[no-untyped-call]
        if len(self._marks) > _BEHIND:
            self._marks.popleft().synchronize()
        waited = perf_counter() - started  # The model takes this time, not the reading.
        self._stats.wait_seconds -= waited
        self._stats.work_seconds += waited

"""Fetches remote rows ahead of their batches, a stretch of steps at a time.

The process that knows the order announces each consumer's next stretch along with its steps. The
consumer fetches it in the background while it works through the one before.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from itertools import count, cycle, groupby, islice, tee
from queue import SimpleQueue

import numpy as np

from chunkwell.read.fetch import REMOTE_GAP, Appetite
from chunkwell.read.tables import Table
from chunkwell.storage.base import wanted_until
from chunkwell.stream.order import RowsAt, in_order
from chunkwell.stream.sharding import Sharding, Step, Stretch
from chunkwell.stream.window import WindowEpoch

_STRETCH_BYTES, _SCATTERED_ROWS, _LIGHT_BYTES = 32 << 20, 256, 32 << 20
_stretch_numbers = count()


def fetch_ahead(
    steps: Iterator[Step],
    rows_at: RowsAt,
    table: Table,
    names: Sequence[str],
    sharding: Sharding,
    consumers: int,
    window_rows: int,
) -> Iterator[Step]:
    """The same steps, which `consumers` take in turn, with their stretches announced."""
    row_bytes = max(table.row_bytes(names), 1)
    appetite = Appetite(whole=_light_columns(table, names, consumers * sharding.world_size))
    if isinstance(rows_at, WindowEpoch):
        # Holes in a run are bridged, but never a whole run, which is another consumer's.
        gap = int(min(rows_at.run_rows * row_bytes / 4, REMOTE_GAP))
        appetite, rows = appetite._replace(gap=gap), rows_at.window_rows + sharding.batch_size
    else:
        most = window_rows if rows_at is in_order else _SCATTERED_ROWS
        rows = int(min(most, window_rows, _STRETCH_BYTES / row_bytes))
        appetite = appetite._replace(gap=0) if consumers * sharding.world_size > 1 else appetite
    most_steps = max(rows // sharding.batch_size, 1)
    lanes = [
        _announce_lane(islice(copy, consumer, None, consumers), most_steps, appetite)
        for consumer, copy in enumerate(tee(steps, consumers))
    ]
    for lane in cycle(lanes):
        if (step := next(lane, None)) is None:
            return
        yield step


def _light_columns(table: Table, names: Sequence[str], consumers: int) -> frozenset[str]:
    """The smallest columns, as many as every consumer can fetch whole for a tenth more bytes."""
    stored = sum(snapshot.manifest.stored_rows for snapshot in table.snapshots)
    spare = min(table.row_bytes(names) * table.length / 10 / consumers, _LIGHT_BYTES)
    light = []
    for size, name in sorted((table.row_bytes([name]) * stored, name) for name in names):
        spare -= size
        light += [name] if spare >= 0 else []
    return frozenset(light)


def _announce_lane(steps: Iterator[Step], most_steps: int, appetite: Appetite) -> Iterator[Step]:
    def stretches() -> Iterator[tuple[Stretch, list[Step]]]:
        for _, window in groupby(steps, lambda step: step.window):
            while group := list(islice(window, most_steps)):
                rows = np.concatenate([step.rows for step in group])
                yield Stretch(next(_stretch_numbers), rows, appetite), group

    source = stretches()
    current = next(source, None)
    news = [current[0]] if current else []
    while current:
        (stretch, group), current = current, next(source, None)
        news += [current[0]] if current else []
        for step in group:
            yield step._replace(stretch=stretch.number, announced=tuple(news))
            news = []


class Fetcher:
    """One consumer's end. Give it every step in order, then close it."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self._table, self._names = table, names
        self._stretches: dict[int, Future[Table]] = {}
        self._queue: SimpleQueue[tuple[Stretch, Future[Table]] | None] = SimpleQueue()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def prepare(self, step: Step) -> Step:
        """Starts the fetches that a step announces, and tells it where its own rows will be."""
        if step.stretch is None:
            return step
        for number in [number for number in self._stretches if number < step.stretch]:
            del self._stretches[number]
        for stretch in step.announced:
            future = self._stretches[stretch.number] = Future()
            self._queue.put((stretch, future))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="chunkwell-fetch", daemon=True)
            self._thread.start()
        fetched = self._stretches.get(step.stretch)
        source: Callable[[], Table] | None = fetched.result if fetched else None
        return step._replace(announced=(), source=source)

    def _work(self) -> None:
        wanted_until(self._closed)
        while job := self._queue.get():
            stretch, future = job
            try:
                future.set_result(self._table.holding(stretch.rows, self._names, stretch.appetite))
            except BaseException as error:
                future.set_exception(error)
            del job, stretch, future

    def close(self) -> None:
        self._closed.set()
        self._queue.put(None)
        self._stretches = {}
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(10)

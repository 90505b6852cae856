import threading
import time
from collections import deque

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.stream import threads
from chunkwell.transforms import Normalize
from support import assert_same, peak_below, write

SIDE = 1 << 17


@pytest.fixture
def ds(new_path):
    values = np.arange(200, dtype="u1")[:, None].repeat(SIDE, 1)
    return write(new_path(), {"x": cw.Tensor("uint8", (SIDE,))}, {"x": values})


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("transform", [None, lambda row: row, {"x": Normalize(0, 1 / 255)}])
def test_memory_is_used_again_only_once_nothing_refers_to_it(ds, count, transform):
    stream, kept, places = ds.stream(10, transform=transform, threads=count), [], set()
    for _ in range(3):
        for number, batch in enumerate(stream):
            assert batch["x"][:, -1].tolist() == list(range(10 * number, 10 * number + 10))
            places.add(batch["x"].ctypes.data)
            if number % 7 == 3:
                kept.append((10 * number + 2, batch["x"][2, 5:]))
    assert all((values == row).all() for row, values in kept)
    assert count or len(places) < 15


def test_a_value_that_a_transform_returns_twice_gives_two_arrays(ds):
    batch = next(iter(ds.stream(4, transform=lambda row: (row["x"], row["x"]), threads=0)))
    assert_same(*batch)
    assert not np.shares_memory(*batch)


def test_a_batch_shares_no_memory_with_rows_that_a_transform_keeps(ds):
    kept = {}
    stream = ds.stream(50, transform=lambda row: kept.setdefault(row["x"][0], row), threads=0)
    for batch in stream:
        batch["x"][:] = 0
    assert [n for batch in stream for n in batch["x"][:, -1]] == list(range(200))


def test_a_short_last_batch_does_not_cost_the_next_epoch_its_memory(ds):
    stream = ds.stream(95, threads=0)
    deque(stream, 0)
    with peak_below(4 << 20):
        deque(stream, 0)


def test_dropped_batches_are_given_back(ds):
    stream = ds.stream(10, threads=2)
    with peak_below(40 << 20):
        list(stream)
        np.ones(30 << 20, "u1")


class Counted(Normalize):
    """Counts rows. It is built in by its module's name, so that it runs as batches do."""

    __module__, rows = "chunkwell.counting", []

    def _many(self, values, new_array):
        self.rows.append(len(values))
        return super()._many(values, new_array)


@pytest.mark.parametrize(("memory", "batches"), [(1 << 40, 4), (4 << 20, 2)])
def test_batches_larger_than_the_budget_are_made_ahead_if_memory_allows(
    ds, monkeypatch, memory, batches
):
    monkeypatch.setattr(threads, "PREFETCH_BYTES", 1)
    monkeypatch.setattr(threads, "memory_bytes", lambda: memory)
    Counted.rows.clear()
    with ds.stream(20, transform={"x": Counted(0, 1)}, threads=4) as stream:
        next(loop := iter(stream))
        deadline = time.monotonic() + 30
        while sum(Counted.rows) < 20 * batches and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)
        assert sum(Counted.rows) == 20 * batches
        del loop


def test_by_default_there_is_a_thread_for_each_usable_core(ds, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 19)
    for _ in ds.stream(50):
        counts = [thread.name for thread in threading.enumerate()].count("chunkwell-read")
        assert counts == 19
        break

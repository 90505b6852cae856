import threading
import time

import pytest

from chunkwell.util.pool import Pool
from support import our_threads


def test_results_come_in_order_up_to_a_failure_and_few_items_are_taken_ahead():
    taken = []

    def work(number):
        time.sleep(0.002 * (number % 3))
        return 1 / (20 - number)

    with Pool("test", 3, 5) as pool:
        results = pool.map(work, (taken.append(number) or number for number in range(99)))
        assert [next(results) for _ in range(20)] == [1 / (20 - number) for number in range(20)]
        with pytest.raises(ZeroDivisionError):
            next(results)
    assert len(taken) <= 26 and not [t for t in our_threads() if "test" in t.name]


def test_a_task_waits_for_room_for_its_bytes():
    release = threading.Event()
    with Pool("test", 2, 9, max_bytes=10) as pool:
        assert pool.submit(release.wait, 20, size=6) == pool.submit(int, "2", size=4) == []
        threading.Timer(0.05, release.set).start()
        ready = pool.submit(int, "3", size=1)
        assert ready[0] is True and [*ready, *pool.drain()] == [True, 2, 3]

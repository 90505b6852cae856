"""One adapter for each store. Each is imported only in its own process."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from samples import THREADS


class Peer:
    """A store of packed columns. `get` and `take` give a row and a batch, still packed."""

    random_access = True

    def __init__(self, work):
        self.work = work

    def row(self, number):
        return self.work.row(self.get(number))

    def batch(self, numbers):
        return self.work.batch_of(self.take(numbers))

    def in_order(self):
        rows, size = self.work.rows, self.work.batch
        return (self.take(np.arange(at, min(at + size, rows))) for at in range(0, rows, size))

    def shuffled(self, seed):
        order, size = np.random.default_rng(seed).permutation(self.work.rows), self.work.batch
        return (self.take(order[at : at + size]) for at in range(0, len(order), size))

    def epoch(self, seed=None):
        """Decoded batches: in order, or with a seed shuffled."""
        packed = self.in_order() if seed is None else self.shuffled(seed)
        if not self.work.threaded:
            yield from map(self.work.batch_of, packed)
            return
        with ThreadPoolExecutor(THREADS) as pool:
            waiting = deque()
            for batch in packed:
                waiting.append(pool.submit(self.work.batch_of, batch))
                if len(waiting) > THREADS:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def columns(self, rows):
        return {name: [row[name] for row in rows] for name in self.work.columns}

    def batched(self, rows, size=None):
        rows = (row for row in rows)  # LitData starts again at each iter(), which islice calls.
        while group := list(islice(rows, size or self.work.batch)):
            yield self.columns(group)

    def packed_batches(self, rows):
        """For writers that take columns: a few MB at a time."""
        return self.batched(map(self.work.pack, rows), 16 * self.work.batch)

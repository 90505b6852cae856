"""One store on one workload, in a process of its own. Each line of input is a call to time."""

import gc
import json
import os
import shutil
import sys
import time
from importlib import import_module
from itertools import islice

import numpy as np

from peers.work import WORKS, digest, rows_of

_SAMPLE_SECONDS, _PASS_SECONDS = 0.3, 4


class Trial:
    def __init__(self, store, work, path):
        self.work, self.path = WORKS[work], path
        self.store = import_module(f"peers.stores.{store}").Store(self.work)
        self.rng = np.random.default_rng(0)

    def ingest(self):
        gc.disable()
        rows = self.work.source()
        gc.freeze()  # The source rows are not the store's to collect.
        gc.enable()
        shutil.rmtree(self.path, ignore_errors=True)
        os.sync()
        start = time.perf_counter()
        self.store.write(self.path, rows)
        os.sync()
        return (time.perf_counter() - start) / self.work.rows

    def digests(self, numbers):
        """Of some rows by each way of reading them, and of the first rows of a shuffle."""
        self.store.open(self.path)
        found = {"scan": self.first_rows(None), "shuffle": self.first_rows(1)}
        if self.store.random_access:
            found["row"] = [digest(self.store.row(number)) for number in numbers]
            found["batch"] = list(map(digest, rows_of(self.store.batch(np.array(numbers)))))
        return found

    def first_rows(self, seed):
        return [
            digest(row) for batch in islice(self.store.epoch(seed), 2) for row in rows_of(batch)
        ]

    def s3_digests(self, url, options):
        self.store.open_s3(url, options)
        return self.first_rows(1)

    def repeat(self, call, arguments):
        """The mean time of as many calls as fit in a moment."""
        start, done, step = time.perf_counter(), 0, 1
        while time.perf_counter() < start + _SAMPLE_SECONDS and done < len(arguments):
            for argument in arguments[done : done + step]:
                call(argument)
            done, step = min(done + step, len(arguments)), 1 + done // 4
        return (time.perf_counter() - start) / done

    def open(self):
        """Up to the first row, since some stores put their work off until then."""

        def first_row(_):
            self.store.open(self.path)
            return self.store.row(0) if self.store.random_access else next(self.store.in_order())

        return self.repeat(first_row, range(1000))

    def row(self):
        numbers = self.rng.integers(0, self.work.rows, 200_000).tolist()
        return self.repeat(self.store.row, numbers) if self.store.random_access else None

    def batch(self):
        batches = list(self.rng.integers(0, self.work.rows, (2000, self.work.batch)))
        return self.repeat(self.store.batch, batches) if self.store.random_access else None

    def epoch(self, seed=None, opening=None):
        """Seconds a row. A long pass is cut short, and the rest taken to go at the same rate."""
        start, rows, first = time.perf_counter(), 0, None
        if opening:
            opening()
        for batch in self.store.epoch(seed):
            rows, now = rows + len(next(iter(batch.values()))), time.perf_counter()
            first = first or (rows, now)
            del batch
            if now > first[1] + _PASS_SECONDS:
                rest = (now - first[1]) / (rows - first[0]) * (self.work.rows - rows)
                return (now - start + rest) / self.work.rows
        assert rows == self.work.rows, f"the epoch had {rows} rows"
        return (time.perf_counter() - start) / rows

    def scan(self):
        return self.epoch()

    def shuffle(self):
        return self.epoch(int(self.rng.integers(1, 1000)))

    def cold(self):
        return self.epoch(1, lambda: self.store.open(self.path))

    def s3(self, url, options):
        return self.epoch(1, lambda: self.store.open_s3(url, options))


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Some stores print.
    trial = Trial(*sys.argv[1:])
    print("null", file=replies, flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(trial, name)(*arguments)), file=replies, flush=True)

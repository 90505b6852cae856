"""Runs the stores in turns. Arguments narrow it to some workloads, stores or measures."""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import s3fs

import samples
from bucket import servers, slow_bucket
from harness import evict, files_in, private_megabytes
from peers import tables
from peers.tables import MEASURES, STORES
from peers.work import WORKS, digest

ROOT = Path(__file__).parents[2]
ON_S3 = ["chunkwell", "datasets", "lance", "litdata", "webdataset", "deeplake"]
NO_REPORTING = {
    "BUGGER_OFF": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}
# Chunkwell keeps 62 MiB of dropped arrays to fill again. This has glibc do as much for the peers.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TOP_PAD_": str(62 << 20)}
MOST_ROUNDS, SECONDS_FOR_ROUNDS = 25, 30


def chosen(names):
    return [name for name in names if name in sys.argv] or list(names)


def python_of(store):
    return ROOT / (".venv-deeplake" if store == "deeplake" else ".venv-peers") / "bin/python"


class Worker:
    def __init__(self, store, work, folder):
        self.log, self.peak = folder / f"{store}.log", 0
        command = [python_of(store), "-m", "peers.worker", store, work, folder / store]
        env = {**os.environ, **NO_REPORTING, "HOME": str(folder), "TMPDIR": str(folder)}
        env |= {} if store == "chunkwell" else KEEP_FREED_MEMORY
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT / "benchmarks", env=env, stderr=log, **pipes
            )
        self.reply()

    def __call__(self, *call, watch=False):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        while watch and not select.select([self.process.stdout], [], [], 0.02)[0]:
            self.peak = max(self.peak, private_megabytes(self.process.pid))
        return self.reply()

    def reply(self):
        ready = select.select([self.process.stdout], [], [], 600)[0]
        if not ready or not (line := self.process.stdout.readline()):
            raise RuntimeError(
                f"{self.log.stem} failed or stalled:\n{self.log.read_text()[-3000:]}"
            )
        return json.loads(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def in_turns(stores, measure, rounds, within=2.5):
    """Measures the stores for at least `rounds` rounds, and for more if they are quick.

    After two, only we and the stores `within` that factor of the best peer go on. The others keep
    the better of their two, since the machine can slow any one round many times over.
    """
    results = {store: [value] for store in stores if (value := measure(store)) is not None}
    if rounds == 1:
        return results
    for store in reversed(results):
        results[store].append(measure(store))
    lowest = {store: min(values) for store, values in results.items()}
    best = min((value for store, value in lowest.items() if store != "chunkwell"), default=0)
    close = [s for s, value in lowest.items() if s == "chunkwell" or value < within * best]
    results |= {store: [lowest[store]] for store in results if store not in close}
    deadline = time.monotonic() + SECONDS_FOR_ROUNDS
    for done in range(2, MOST_ROUNDS):
        if done >= rounds and time.monotonic() >= deadline:
            break
        close = close[1:] + close[:1]
        for store in close:
            results[store].append(measure(store))
    return results


def load(path):
    """Into the page cache, which an idle store's files may have left."""
    with open(os.devnull, "wb") as nowhere:
        for file in files_in(path):
            with file.open("rb") as opened:
                while os.sendfile(nowhere.fileno(), opened.fileno(), None, 1 << 30):
                    pass


def touch(path):
    """Reads every byte, since a virtual machine's first touch of an idle page can be slow."""
    buffer = bytearray(1 << 20)
    for file in files_in(path):
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


@cache
def source_digests(work):
    rows = WORKS[work].source()
    if work != "seg":
        return list(map(digest, rows))
    decode, distinct = WORKS[work].columns["image"][1], len(samples.photos())
    digests = [digest({**row, "image": decode(row["image"])}) for row in rows[:distinct]]
    return [digests[number % distinct] for number in range(len(rows))]


def check(worker, work):
    expected, numbers = (
        source_digests(work),
        np.random.default_rng(1).integers(0, WORKS[work].rows, 20).tolist(),
    )
    found = worker("digests", numbers)
    assert found["scan"] == expected[: 2 * WORKS[work].batch], worker.log.stem
    assert found["shuffle"] != found["scan"] and {*found["shuffle"]} <= {*expected}, worker.log.stem
    for way in found.keys() & {"row", "batch"}:
        assert found[way] == [expected[number] for number in numbers], worker.log.stem


def warm(work, stores, folder):
    with ExitStack() as stack:
        workers = {store: stack.enter_context(Worker(store, work, folder)) for store in stores}
        # The disk can slow any one round several times over, and that must not put a peer out.
        rounds = 1 if "ingest" not in chosen(MEASURES) else 3 if work == "seg" else 9
        yield "ingest", in_turns(stores, lambda store: workers[store]("ingest"), rounds, within=6)
    yield (
        "size",
        {s: [sum(file.stat().st_blocks * 512 for file in files_in(folder / s))] for s in stores},
    )
    with ExitStack() as stack:
        workers = {store: stack.enter_context(Worker(store, work, folder)) for store in stores}
        for worker in workers.values():
            check(worker, work)

        def measure(name, store):
            load(folder / store)
            return workers[store](name)

        for name in "batch", "row", "scan", "shuffle", "open":
            rounds = 3 if work == "seg" and name in ("scan", "shuffle") else 5
            if name in chosen(MEASURES):
                touch(folder)
                yield name, in_turns(stores, partial(measure, name), rounds)


def cold(work, stores, folder):
    peaks = {store: [] for store in stores}

    def measure(store):
        evict(folder / store)
        with Worker(store, work, folder) as worker:
            seconds = worker("cold", watch=True)
            peaks[store].append(max(worker.peak, private_megabytes(worker.process.pid)) * 2**20)
        return seconds

    yield "cold", in_turns(stores, measure, 3)
    yield "memory", peaks


def remote(work, stores, folder):
    with slow_bucket(folder) as (options, direct, _), ExitStack() as stack:
        workers = {store: stack.enter_context(Worker(store, work, folder)) for store in stores}
        for store, worker in workers.items():
            s3fs.S3FileSystem(**direct).put(f"{folder}/{store}/", f"data/{store}", recursive=True)
            found = worker("s3_digests", f"s3://data/{store}", direct)
            assert found and {*found} <= {*source_digests(work)}, store
        os.sync()
        yield "s3", in_turns(stores, lambda s: workers[s]("s3", f"s3://data/{s}", options), 3)


def compare(work):
    stores = tables.entered(work, chosen(STORES))
    with tempfile.TemporaryDirectory(prefix="chunkwell-peers-") as folder:
        yield from warm(work, stores, Path(folder))
        if {"cold", "memory"} & {*chosen(MEASURES)}:
            yield from cold(work, stores, Path(folder))
        if "s3" in chosen(MEASURES):
            yield from remote(work, [store for store in stores if store in ON_S3], Path(folder))


def main():
    servers.loopback_only()
    print(tables.versions(python_of, chosen(STORES)), flush=True)
    saved = ROOT / "build/peers"  # So that the plot can be made from a run for each workload.
    saved.mkdir(parents=True, exist_ok=True)
    for work in chosen(WORKS):
        print(tables.header(work, chosen(STORES)))
        results = {}
        for measure, values in compare(work):
            results[measure] = values
            print(tables.row(work, measure, values, chosen(STORES)), flush=True)
        if {*sys.argv[1:]} <= {*WORKS}:
            (saved / work).write_text(json.dumps(results))
    if all((saved / work).exists() for work in WORKS):
        results = {work: json.loads((saved / work).read_text()) for work in WORKS}
        tables.plot(results, ROOT / "docs/peers.svg")


main()

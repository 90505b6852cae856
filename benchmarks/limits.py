"""Reads past each cache and budget, and from a cold disk."""

import resource
import shutil
from itertools import islice
from pathlib import Path

import numpy as np

import chunkwell as cw
import workloads
from chunkwell.read import cache
from harness import each, evict, interleave, main, ratios, report
from samples import SMALL_BYTES, SMALL_ROWS
from workloads import drain

_CLASSES = cw.Label([str(number) for number in range(1000)])
_MILLION = 1_000_000


def shuffled_batches(work, datasets, at_most=None):
    """Compares batches of 256 from the second dataset with those from the first, once warm."""
    streams = {name: iter(ds.stream(256, shuffle=True)) for name, ds in datasets.items()}
    drain(next(iter(datasets.values())).stream(1 << 16))  # The baseline is at its quickest.
    for stream in streams.values():
        drain(islice(stream, 6000))
    t = interleave({n: lambda s=s: drain(islice(s, 200)) for n, s in streams.items()})
    few, many = t.values()
    report(work, ratios(many, few), at_most=at_most, note=f"{each(few, 200)}, {each(many, 200)}")
    for ds in datasets.values():
        ds.close()


def tiny_dataset(path, rows):
    ds, rng = (
        cw.create(path, {"id": cw.Tensor("int64", ()), "y": _CLASSES}),
        np.random.default_rng(0),
    )
    with ds.writer() as writer:
        for start in range(0, rows, _MILLION):
            ids = np.arange(start, start + _MILLION)
            writer.extend({"id": ids, "y": rng.integers(0, 1000, _MILLION)})
    return ds


def tiny_rows(folder):
    few = tiny_dataset(folder / "5", 5 * _MILLION)
    for millions, target in (50, 10), (120, None):
        many = tiny_dataset(folder / "many", millions * _MILLION)
        work = f"12-byte rows, shuffled batch: time at {millions} million / at 5 million"
        shuffled_batches(work, {"few": few, "many": many}, target)
        shutil.rmtree(folder / "many")


def open_chunks(folder):
    """With the budget cut to 1 MiB, which holds about 128 maps."""
    limit, cache.open_chunks.limit = cache.open_chunks.limit, 1 << 20
    schema = {"x": cw.Tensor("uint8", (SMALL_BYTES,))}
    datasets = {n: cw.create(folder / f"chunks-{n}", schema, chunk_size="1MiB") for n in (50, 1280)}
    for chunks, ds in datasets.items():
        with ds.writer() as writer:
            for _ in range(chunks):
                writer.extend({"x": np.ones((320, SMALL_BYTES), np.uint8)})
    picks = {
        n: np.random.default_rng(0).integers(0, len(ds), (40, 256)) for n, ds in datasets.items()
    }
    t = interleave({n: lambda n=n: drain(map(datasets[n].__getitem__, picks[n])) for n in picks})
    work = "small, random batch: time at 10x the budget of open chunks / within it"
    report(work, ratios(t[1280], t[50]), note=each(t[1280], 40 * 256) + " a row")
    cache.open_chunks.limit = limit


def cold_reads(folder):
    workloads.small_dataset(folder)
    for count in 256, 2048, SMALL_ROWS // 8, SMALL_ROWS // 6:
        evict(Path(folder / "small"))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        with cw.open(folder / "small") as ds:
            drain(islice(ds.stream(64, shuffle=True), count // 64))
        read = 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)
        work = f"small, {count:,} random rows from a cold disk: bytes read / bytes asked for"
        report(work, read / (count * SMALL_BYTES), at_most=8)


if __name__ == "__main__":
    main(tiny_rows, open_chunks, cold_reads)

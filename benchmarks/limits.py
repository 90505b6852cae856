"""Reads past each cache and budget, and from a cold disk."""

import multiprocessing
import resource
import shutil
from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np

import chunkwell as cw
import workloads
from chunkwell.read import fetch
from harness import bytes_in, each, evict, interleave, main, ratios, report
from samples import JSON_ROWS, SMALL_BYTES, SMALL_ROWS, json_rows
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


def many_chunks(path, kind, chunks):
    """Six rows of about 3 KiB to a chunk, so that this many chunks fit in the page cache."""
    rng = np.random.default_rng(0)
    with (ds := cw.create(path, {"x": kind}, chunk_size=6 * SMALL_BYTES)).writer() as writer:
        for _ in range(chunks // 1000):
            rows = rng.integers(0, 256, (6000, 2 * SMALL_BYTES), np.uint8)
            ends = rng.integers(SMALL_BYTES // 2, 3 * SMALL_BYTES // 2, len(rows))
            ragged = [row[:end] for row, end in zip(rows, ends, strict=True)]
            writer.extend({"x": rows[:, :SMALL_BYTES] if all(kind.shape) else ragged})
    return ds


def serve_rows(ds, pipe):
    """Budgets are a process's, so each dataset is read in a process of its own."""
    rng = np.random.default_rng(0)
    drain(ds[rows] for rows in rng.integers(0, len(ds), (len(ds) // 200, 256)))
    for shape in iter(pipe.recv, None):
        pipe.send(drain(map(ds.__getitem__, rng.integers(0, len(ds), shape))))


def open_chunks(folder):
    """The budget holds about 15,000 maps."""
    for name, size in ("equal", SMALL_BYTES), ("ragged", None):
        pipes, kind = [], cw.Tensor("uint8", (size,))
        for chunks in 13_000, 160_000:
            ours, theirs = multiprocessing.Pipe()
            ds = many_chunks(folder / name / str(chunks), kind, chunks)
            multiprocessing.Process(target=serve_rows, args=(ds, theirs)).start()
            pipes.append(ours)
        for way, shape in ("in batches", (100, 256)), ("one by one", 25_600):
            turns = {pipe: lambda p=pipe, s=shape: p.send(s) or p.recv() for pipe in pipes}
            few, many = interleave(turns).values()
            work = f"random {name} rows {way}: time at 10x the budget of open chunks / within it"
            note = f"{each(few, 25_600)} and {each(many, 25_600)} a row"
            report(work, ratios(many, few), at_most=5, note=note)
        for pipe in pipes:
            pipe.send(None)
        shutil.rmtree(folder / name)


def compressed_json(folder):
    """What `compression="zstd"` saves and costs."""
    kinds = {"default": cw.Json(), "zstd": cw.Json(compression="zstd")}
    for name, kind in kinds.items():
        with cw.create(folder / name, {"document": kind}).writer() as writer:
            writer.extend(json_rows())
    report(
        'JSON: size by default / with `compression="zstd"`',
        bytes_in(folder / "default") / bytes_in(folder / "zstd"),
    )
    for where, largest in ("within", fetch._LARGEST_DECODED_CHUNK), ("without", 0):
        streams = {name: cw.open(folder / name).stream(256, shuffle=True) for name in kinds}
        with mock.patch.object(fetch, "_LARGEST_DECODED_CHUNK", largest):
            t = interleave({name: partial(drain, one) for name, one in streams.items()}, 3)
        work = f"JSON with zstd, {where} the cache of decoded chunks: a shuffled epoch / by default"
        report(work, ratios(t["zstd"], t["default"]), note=f"{each(t['zstd'], JSON_ROWS)} a row")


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
    main(tiny_rows, open_chunks, compressed_json, cold_reads)

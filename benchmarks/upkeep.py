"""Costs that must not grow with a dataset's size or age, and ingest on Ray."""

import io
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import chunkwell as cw
import workloads
from chunkwell.samplers import Balanced
from chunkwell.versions.commit import commit
from harness import (
    bytes_in,
    each,
    in_new_process,
    interleave,
    main,
    private_megabytes,
    ratios,
    report,
)
from workloads import drain

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers

SCHEMA = {"x": cw.Tensor("uint8", (3072,)), "y": cw.Label(["a", "b"])}
ROW = {"x": np.arange(3072).astype(np.uint8), "y": 1}


def append_one(ds):
    with ds.writer() as writer:
        writer.append(ROW)


def touch_everything(path):
    ds = cw.open(path)
    ds[len(ds) // 2]
    append_one(ds)
    return private_megabytes()


def large_table(folder):
    paths = {count: str(folder / f"table-{count}") for count in (100, 1_000_000)}
    for count, path in paths.items():
        append_one(ds := cw.create(path, SCHEMA))
        trees, base = ds._table.trees, ds._table.manifest
        # Metadata only: every entry names the one real chunk.
        tables = {
            c.id: trees.append(c.table, c.table.entries * count) for c in base.columns.values()
        }
        commit(trees.storage, base, lambda head, tables=tables: head.with_tables(tables), "")
    works = {
        "open": cw.open,
        "open and first read": lambda path: (ds := cw.open(path))[len(ds) // 2],
        "open and a small commit": lambda path: append_one(cw.open(path)),
    }
    for name, work in works.items():
        t = interleave(
            {n: lambda p=p, w=work: drain(w(p) for _ in range(32)) for n, p in paths.items()}
        )
        measure = f"1,000,000 chunks a column: {name} / at 100 chunks"
        report(measure, ratios(t[1_000_000], t[100]), at_most=3, note=each(t[1_000_000], 32, "ms"))
    peak = in_new_process(touch_everything, paths[1_000_000])
    report("1,000,000 chunks a column: private MB", peak, at_most=100)


def many_commits(folder):
    datasets = {count: cw.create(folder / f"commits-{count}", SCHEMA) for count in (100, 10_000)}
    for count, ds in datasets.items():
        with ds.writer(commit_every=1) as writer:
            writer.extend([ROW] * count)
    before = {count: bytes_in(folder / f"commits-{count}") for count in datasets}
    t = interleave(
        {n: lambda d=d: drain(append_one(d) for _ in range(16)) for n, d in datasets.items()}, 3
    )
    written = {count: bytes_in(folder / f"commits-{count}") - before[count] for count in datasets}
    work = "after 10,000 commits / after 100"
    report(f"{work}: commit time", ratios(t[10_000], t[100]), None, 2, each(t[10_000], 16, "ms"))
    note = f"{written[10_000] / 64_000:.1f} kB for a row of 3 kB"
    report(f"{work}: bytes written", written[10_000] / written[100], None, 2, note)
    aged, fresh = datasets[10_000], cw.create(folder / "in one go", SCHEMA)
    aged.compact()
    with fresh.writer() as writer:
        writer.extend([ROW] * len(aged))
    compare_reads("after `compact` / written in one go", aged, fresh, 1.2)


def compare_reads(work, ds, baseline, at_most):
    picks = np.random.default_rng(0).integers(0, len(ds), (300, 256))
    reads = {
        "random batches": lambda ds: drain(map(ds.__getitem__, picks)),
        "single rows": lambda ds: drain(map(ds.__getitem__, picks[:80].ravel().tolist())),
        "scan": lambda ds: drain(drain(ds.stream(256)) for _ in range(200_000 // len(ds))),
    }
    for name, read in reads.items():
        t = interleave({"it": lambda r=read: r(ds), "baseline": lambda r=read: r(baseline)}, 9)
        report(f"{work}: time for {name}", ratios(t["it"], t["baseline"]), at_most=at_most)


def edits(folder):
    ds = workloads.seg_dataset(folder)
    before, size = ds._table.manifest.columns, bytes_in(folder / "seg")
    with ds.writer() as writer:
        writer.update(1500, {"labels": ds["labels"][1500] + 1})
    after = ds._table.manifest.columns
    moved = sum(
        after[name].table.entries != before[name].table.entries for name in ("image", "masks")
    )
    note = f"{(bytes_in(folder / 'seg') - size) / 1000:.0f} kB written in all"
    report("seg, fixing one label: image and mask tables changed", moved, at_most=0, note=note)
    ds = workloads.small_dataset(folder)
    whole = ds.select()._table
    with ds.writer() as writer:
        writer.delete(np.random.default_rng(0).random(len(ds)) < 0.01)
    compare_reads("small, 1% deleted / none", ds, cw.Dataset(whole), 1.3)


def add_labels(folder, count):
    writer = cw.create(folder / os.urandom(8).hex(), {"y": cw.Label([])}).writer()
    for name in map(str, range(count)):
        writer.add_labels("y", name)
        writer.append({"y": name})
    writer.abort()


def concat_in_a_loop(part, count):
    joined = part
    for _ in range(count):
        joined = cw.concat([joined, part])
    drain(pickle.loads(pickle.dumps(joined)).stream(256))


def tagged_history(path, versions):
    with (ds := cw.create(path, SCHEMA)).writer(commit_every=1) as writer:
        for number in range(versions):
            writer.append(ROW)
            if number % 10 == 0:
                ds.tag(f"t{number}")
    return ds


def growth(folder):
    """Ten times the job should take ten times as long, or as long where it gives the same rows."""
    with (ds := cw.create(folder / "classes", {"y": cw.Tensor("int16", ())})).writer() as writer:
        writer.extend({"y": np.arange(2_000_000) % 10_000})
    balanced = {
        scale: ds.stream(256, sampler=Balanced("y", dict.fromkeys(range(1000 * scale), 1)))
        for scale in (1, 10)
    }
    part = ds.select(slice(5))
    histories = {
        n: [tagged_history(folder / f"{n}-{i}", 200 * n) for i in range(4)] for n in (1, 10)
    }
    for name, work in {
        "`add_labels`, one name at a time: 50,000 / 5,000": lambda n: add_labels(folder, 5000 * n),
        "`concat` in a loop, then an epoch: 10,000 / 1,000": lambda n: concat_in_a_loop(
            part, 1000 * n
        ),
        "`gc`: 2,000 versions and 200 tags / a tenth": lambda n: histories[n].pop().gc(grace=0),
        "a `Balanced` epoch: 10,000 classes / 1,000": lambda n: drain(balanced[n]),
    }.items():
        t = interleave({scale: partial(work, scale) for scale in (1, 10)}, 3)
        report(name, ratios(t[10], t[1]), note=each(t[10], 1, "ms"))


def pictures(seed):
    rng = np.random.default_rng(seed)
    return (rng.integers(0, 64, (256, 256, 3), np.uint8) for _ in range(150))


def write_pngs(job, seed):
    return job.write({"image": pixels} for pixels in pictures(seed))


def encode_pngs(seed):
    for pixels in pictures(seed):
        Image.fromarray(pixels).save(io.BytesIO(), "png", compress_level=1)


def on_cluster(folder):
    with servers.ray_cluster() as ray:
        ds = cw.create(f"{folder}/ray", {"image": cw.Image()})
        write, encode = ray.remote(write_pngs), ray.remote(encode_pngs)

        def run(task, workers, *arguments):
            task = task.options(num_cpus=2 // workers)
            return ray.get([task.remote(*arguments, seed) for seed in range(4)])

        def ingest(workers):
            job = ds.write_job()
            job.commit(run(write, workers, job))

        contenders = {("ingest", n): partial(ingest, n) for n in (1, 2)}
        t = interleave(contenders | {("bare", n): partial(run, encode, n) for n in (1, 2)}, 5)
    scaling = {name: ratios(t[name, 1], t[name, 2]) for name in ("ingest", "bare")}
    report("PNG-encoding ingest: rate on 2 Ray workers / on 1", scaling["ingest"], 1.5)
    report("the same encoding with no store: rate on 2 Ray workers / on 1", scaling["bare"])


def cluster(folder):
    prefix, env = servers.isolated_for_ray(folder)
    paths = os.pathsep.join([str(Path(__file__).parent), sys.path[-1]])
    command = [*prefix, sys.executable, "-c", f"import upkeep; upkeep.on_cluster({str(folder)!r})"]
    if shutil.which(prefix[0]):
        subprocess.run(
            command, env={**os.environ, **env, "PYTHONPATH": paths}, check=True, timeout=600
        )


def commit_cost(folder):
    ds = cw.create(folder / "fragments", {"x": cw.Bytes()})
    times = []
    for _ in range(3):
        job = ds.write_job()
        fragment = job.write([{"x": b"1"}])
        start = time.perf_counter()
        job.commit([fragment._replace(chunks={"x": fragment.chunks["x"] * 100_000})])
        times.append((time.perf_counter() - start) * 10)
    report("the driver's commit: µs a chunk", statistics.median(times))


if __name__ == "__main__":
    main(large_table, many_commits, edits, growth, commit_cost, cluster)

"""Reading and writing on a local disk, against LMDB, Lance, NumPy, simplejpeg and pycocotools."""

import os
import shutil
import subprocess
import sys

import numpy as np
from pycocotools import mask as coco_masks

import chunkwell as cw
import samples
import workloads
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
from samples import SEG_ROWS, SMALL_BYTES, SMALL_ROWS, SMALL_SHAPE
from schemas import SCHEMAS
from workloads import drain


def write_plain(path):
    images, labels = samples.small_arrays()
    with open(path, "wb") as file:
        file.write(images)
        file.write(labels)
        file.flush()
        os.fsync(file.fileno())


def memory_maps(folder):
    path = folder / "plain"
    if not path.exists():
        write_plain(path)
    images = np.memmap(path, np.uint8, "r", shape=(SMALL_ROWS, *SMALL_SHAPE))
    return images, np.memmap(path, np.int64, "r", offset=images.nbytes)


def batches(folder):
    ds, peer = workloads.small_dataset(folder), workloads.LmdbRows(folder)
    images, labels = memory_maps(folder)
    # Our copy avoids a slow path of this processor, which a target aligned to 64 bytes avoids too.
    spare = np.empty(256 * SMALL_BYTES + 64, np.uint8)
    aligned = spare[-spare.ctypes.data % 64 :][: 256 * SMALL_BYTES].reshape(-1, *SMALL_SHAPE)
    plain = np.asarray(images), np.asarray(labels)

    def take_aligned(rows):
        return {"image": plain[0].take(rows, 0, aligned, "clip"), "label": plain[1][rows]}

    readers = {
        "ours": ds.__getitem__,
        "lmdb": peer.batch,
        "joined": peer.joined_batch,
        "memmap": lambda rows: {"image": images[rows], "label": labels[rows]},
        "aligned": take_aligned,
    }
    picks = list(np.random.default_rng(0).integers(0, SMALL_ROWS, (500, 256)))
    for read in readers.values():
        workloads.assert_same(ds[picks[0]], read(picks[0]))
    t = interleave(
        {name: lambda r=read: drain(map(r, picks)) for name, read in readers.items()}, 15
    )
    work = "small, random batches of 256"
    report(f"{work}: rate / LMDB's", ratios(t["lmdb"], t["ours"]), 3, note=each(t["ours"], 500))
    report(f"{work}: rate / LMDB's with joined buffers", ratios(t["joined"], t["ours"]), 2.5)
    report(f"{work}: time / `np.memmap`'s", ratios(t["ours"], t["memmap"]), at_most=1.4)
    report(f"{work}: time / a map's `take` into one reused buffer", ratios(t["ours"], t["aligned"]))
    peer.env.close()


def rows(folder):
    import lance
    import pyarrow as pa

    ds, peer = workloads.small_dataset(folder), workloads.LmdbRows(folder)
    images, labels = samples.small_arrays()
    pixels = pa.FixedSizeListArray.from_arrays(images.reshape(-1), SMALL_BYTES)
    table = lance.write_dataset(pa.table({"image": pixels, "label": labels}), folder / "lance")

    def from_lance(row):
        taken = table.take([row])
        image = taken["image"].chunk(0).values.to_numpy().reshape(SMALL_SHAPE)
        return {"image": image, "label": taken["label"][0].as_py()}

    picks = np.random.default_rng(0).integers(0, SMALL_ROWS, 50_000).tolist()
    workloads.assert_same(ds[7], from_lance(7))
    workloads.assert_same(ds[7], peer[7])
    t = interleave(
        {
            "ours": lambda: drain(ds[row] for row in picks),
            "lmdb": lambda: drain(peer[row] for row in picks),
            "lance": lambda: drain(map(from_lance, picks[:500])),
        }
    )
    work, note = "small, one random row", each(t["ours"], len(picks))
    report(f"{work}: time / LMDB's", ratios(t["ours"], t["lmdb"]), at_most=3, note=note)
    report(f"{work}: rate / Lance's", [100 * r for r in ratios(t["lance"], t["ours"])], 20)
    peer.env.close()
    shutil.rmtree(folder / "lance")


def scan(folder):
    ds, maps = workloads.small_dataset(folder), memory_maps(folder)
    for size in 256, 1024:
        spans = [slice(start, start + size) for start in range(0, SMALL_ROWS, size)]
        t = interleave(
            {
                "ours": lambda size=size: drain(ds.stream(size)),
                "copy": lambda spans=spans: drain([np.array(m[s]) for m in maps] for s in spans),
            }
        )
        work = f"small, scan in batches of {size}: rate / a copy's from a map"
        report(work, ratios(t["copy"], t["ours"]), 0.5, note=each(t["ours"], SMALL_ROWS) + " a row")


def ingest(folder):
    images, labels = samples.small_arrays()
    scratch = folder / "ingest"

    def clear():
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        os.sync()

    def append():
        with cw.create(scratch / "ours", SCHEMAS["small"]()).writer() as writer:
            for image, label in zip(images, labels.tolist(), strict=True):
                writer.append({"image": image, "label": label})

    t = interleave(
        {
            "append": append,
            "lmdb": lambda: workloads.write_lmdb(scratch / "lmdb"),
            "extend": lambda: workloads.extend_small(scratch / "ours"),
            "plain": lambda: write_plain(scratch / "plain"),
        },
        rounds=5,
        before=clear,
    )
    clear()
    for ours, peer, name in ("append", "lmdb", "LMDB's"), ("extend", "plain", "write and fsync"):
        work = f"small, durable `{ours}`: rate / {name}"
        report(work, ratios(t[peer], t[ours]), 0.8, note=each(t[ours], SMALL_ROWS) + " a row")


def seg(folder):
    ds = workloads.seg_dataset(folder)
    streams = {
        "all columns, batch 16": ds.stream(16, shuffle=True),
        "all columns, batch 64": ds.stream(64, shuffle=True),
        "no masks, batch 64": ds.stream(64, shuffle=True, columns=["image", "labels", "metadata"]),
    }
    contenders = {name: lambda stream=stream: drain(stream) for name, stream in streams.items()}
    t = interleave({**contenders, "bare": workloads.decode_bare_jpegs}, rounds=5)
    for name in streams:
        work = f"seg, shuffled epoch, {name}: rate / bare simplejpeg's"
        note = each(t[name], SEG_ROWS, "ms") + " a row"
        report(work, ratios(t["bare"], t[name]), 0.85 if "all" in name else None, note=note)


def masks(folder):
    photos = samples.photos()
    ds = cw.create(folder / "masks", {"masks": cw.Mask()})
    with ds.writer() as writer:
        writer.extend({"masks": row["masks"]} for row, _ in photos)
    ours = bytes_in(folder / "masks/chunks")
    theirs = sum(len(code["counts"]) for _, codes in photos for code in codes)
    report("COCO masks: size / compressed RLE's", ours / theirs, at_most=1)
    column = ds["masks"]
    t = interleave(
        {
            "ours": lambda: drain(column[row] for row in range(len(photos))),
            "coco": lambda: drain(coco_masks.decode(codes) for _, codes in photos if codes),
        },
        rounds=15,
    )
    note = each(t["ours"], len(photos)) + " a photo"
    report("COCO masks: read rate / pycocotools'", ratios(t["coco"], t["ours"]), 4, note=note)


def ingest_memory(path, count):
    images, labels = samples.small_arrays(1000)
    peak = 0
    with cw.create(path, SCHEMAS["small"]()).writer() as writer:
        for row in range(count):
            writer.append({"image": images[row % 1000], "label": int(labels[row % 1000])})
            if row % 1000 == 0:
                peak = max(peak, private_megabytes())
    return peak


def epoch_memory(path, batch_size):
    return max(private_megabytes() for _ in cw.open(path).stream(batch_size, shuffle=True))


def scale(folder):
    paths = {count: str(folder / f"scale-{count}") for count in (SMALL_ROWS, 10 * SMALL_ROWS)}
    writing = [in_new_process(ingest_memory, path, count) for count, path in paths.items()]
    reading = [in_new_process(epoch_memory, path, 256) for path in paths.values()]
    few, many = paths
    t = interleave({n: lambda p=p: drain(cw.open(p) for _ in range(500)) for n, p in paths.items()})
    report("10x the rows: open time", ratios(t[many], t[few]), at_most=1.5, note=each(t[many], 500))
    datasets = {count: cw.open(path) for count, path in paths.items()}
    picks = {n: np.random.default_rng(0).integers(0, n, 50_000).tolist() for n in paths}
    t = interleave({n: lambda n=n: drain(map(datasets[n].__getitem__, picks[n])) for n in paths})
    report("10x the rows: time to read a row", ratios(t[many], t[few]), at_most=1.5)
    for work, (small, large) in ("ingest", writing), ("an epoch", reading):
        note = f"{small:.0f} MB at 1x"
        report(f"10x the rows: private MB of {work}", large, at_most=300, note=note)
    for path in paths.values():
        shutil.rmtree(path)
    workloads.seg_dataset(folder)
    peak = in_new_process(epoch_memory, str(folder / "seg"), 16)
    report("seg, batch 16: private MB of an epoch", peak, at_most=300)


def imports(folder):
    # With bytecode cached, as after any install.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "pyc")}

    def importing(module):
        command = [sys.executable, "-c", f"import {module}"]
        return lambda: subprocess.run(command, check=True, env=env)

    t = interleave({name: importing(name) for name in ("chunkwell", "numpy")}, rounds=15)
    note = each(t["chunkwell"], 1, "ms") + " with Python's start"
    report("`import chunkwell`: time / NumPy's", ratios(t["chunkwell"], t["numpy"]), None, 2, note)


if __name__ == "__main__":
    main(batches, rows, scan, ingest, seg, masks, scale, imports)

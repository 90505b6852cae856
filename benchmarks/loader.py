"""The training loader, against torch's DataLoader and bare JPEG decoding."""

import tracemalloc
from itertools import islice

import numpy as np
import psutil
from PIL import Image
from torch.utils.data import DataLoader

import workloads
from chunkwell.stream.order import FullShuffle
from chunkwell.torch import Loader
from harness import each, interleave, main, private_megabytes, ratios, report
from samples import SEG_ROWS, SMALL_ROWS
from workloads import drain


def small(folder):
    ds, peer = workloads.small_dataset(folder), workloads.LmdbRows(folder)
    for workers, target in (0, 3), (2, 1):
        options = {"num_workers": workers, "shuffle": True, "persistent_workers": bool(workers)}
        ours, stock = Loader(ds, 64, **options), DataLoader(peer, 64, **options)
        t = interleave({"ours": lambda o=ours: drain(o), "stock": lambda s=stock: drain(s)}, 5)
        work = f"small, shuffled, batch 64, {workers} workers: rate / a DataLoader's over LMDB"
        report(
            work, ratios(t["stock"], t["ours"]), target, note=each(t["ours"], SMALL_ROWS) + " a row"
        )
        ours.close()
    peer.env.close()


def seg(folder):
    ds = workloads.seg_dataset(folder)
    loaders = {n: Loader(ds, 16, n, shuffle=True, persistent_workers=True) for n in (0, 2)}
    contenders = {n: lambda loader=loader: drain(loader) for n, loader in loaders.items()}
    t = interleave({**contenders, "bare": workloads.decode_bare_jpegs}, 5)
    for workers, loader in loaders.items():
        work = f"seg, batch 16, {workers} workers: rate / bare simplejpeg's"
        note = each(t[workers], SEG_ROWS, "ms") + " a row"
        report(work, ratios(t["bare"], t[workers]), 0.85, note=note)
        loader.close()


def rotate(row, draw):
    return {"image": np.asarray(Image.fromarray(row["image"]).rotate(30 * draw(), Image.BILINEAR))}


def global_generators(folder):
    ds = workloads.seg_dataset(folder).select(slice(320), "image")
    transforms = {
        "global": lambda row: rotate(row, np.random.random),
        "own": lambda row, rng: rotate(row, rng.random),
    }
    t = interleave(
        {
            name: lambda transform=transform: drain(
                Loader(ds, 16, transform=transform, ragged="image")
            )
            for name, transform in transforms.items()
        }
    )
    work = "seg, threads: rate with a rotation drawn from `np.random` / from `rng`"
    report(work, ratios(t["own"], t["global"]), note=each(t["global"], len(ds), "ms"))


def resume(folder):
    ds = workloads.small_dataset(folder)
    saved = Loader(ds, 64, shuffle=True)
    fresh = saved.state_dict()
    drain(islice(saved, len(saved) * 9 // 10))

    def first_batch(state):
        for _ in range(50):
            loader = Loader(ds, 64, shuffle=True)
            loader.load_state_dict(state)
            next(iter(loader))

    late = saved.state_dict()
    t = interleave({"late": lambda: first_batch(late), "fresh": lambda: first_batch(fresh)})
    work = "first batch after a resume at 90%: time / a fresh start's"
    report(work, ratios(t["late"], t["fresh"]), at_most=2, note=each(t["late"], 50, "ms"))


def memory(folder):
    peaks = []
    for length in 10**6, 10**9:
        tracemalloc.start()
        FullShuffle(length).epoch(0, 0, [])(np.arange(length - 4096, length))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    note = f"{peaks[1] / 1000:.0f} kB"
    report("order for 10^9 rows: memory / that for 10^6", peaks[1] / peaks[0], None, 1.1, note)
    for name, ds, size in (
        ("small", workloads.small_dataset(folder), 64),
        ("seg", workloads.seg_dataset(folder), 16),
    ):
        options = {"shuffle": True, "persistent_workers": True, "multiprocessing_context": "spawn"}
        with Loader(ds, size, 2, **options) as loader:
            after = []
            for _ in range(10):
                drain(loader)
                after.append(max(private_megabytes(c.pid) for c in psutil.Process().children()))
        work = f"{name}: a worker's private memory after epoch 10 / after epoch 2"
        report(work, after[9] / after[1], None, 1.1, f"{after[9]:.0f} MB, torch included")


if __name__ == "__main__":
    main(small, seg, global_generators, resume, memory)

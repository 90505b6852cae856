"""Packed tokens, padded batches and the steps of episodes, against the ways that people do them.

`litdata` needs the environment of `make bench-peers`, and is run only when it is named.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

import av
import datasets
import numpy as np
import pyarrow as pa
import torch

import chunkwell as cw
from bucket import slow_bucket
from chunkwell.torch import Loader
from harness import each, interleave, main, ratios, report
from workloads import drain

LENGTH, BATCH, DOCUMENTS = 1024, 32, 50_000
EPISODES, HORIZON = 500, 16
datasets.disable_progress_bars()


def documents(path, count, sizes=(20, 2000), dtype="int32", **options):
    """Stores documents of random lengths. Returns the dataset, its tokens and their bounds."""
    rng = np.random.default_rng(0)
    bounds = np.append(0, rng.integers(sizes[0], sizes[1] + 1, count).cumsum())
    tokens = rng.integers(0, min(50_000, np.iinfo(dtype).max), bounds[-1], dtype)
    ds = cw.create(path, {"tokens": cw.Tensor(dtype, (None,))}, overwrite=True, **options)
    with ds.writer() as writer:
        writer.extend({"tokens": pa.LargeListArray.from_arrays(bounds, tokens)})
    return ds, tokens, bounds


def shuffled_batches(count, size=BATCH):
    order = np.random.default_rng().permutation(count)
    return [order[first : first + size] for first in range(0, count, size)]


def mapped(path, values):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def on_disk(path, columns):
    datasets.Dataset(pa.table(columns)).save_to_disk(path)
    return datasets.load_from_disk(path)


def packed(folder):
    for name, count, sizes in (
        ("20 to 2,000", DOCUMENTS, (20, 2000)),
        ("5 to 100", 500_000, (5, 100)),
        ("20,000 to 200,000", 500, (20_000, 200_000)),
    ):
        compare_packed(folder, name, *documents(folder / "documents", count, sizes)[:2])


def compare_packed(folder, name, ds, tokens):
    view, flat = ds.pack("tokens", LENGTH), mapped(folder / "flat.npy", tokens)
    rows = tokens[: len(tokens) // LENGTH * LENGTH]
    assert np.array_equal(view["tokens"][:999].ravel(), rows[: 999 * LENGTH])
    theirs = on_disk(folder / name, {"tokens": pa.FixedSizeListArray.from_arrays(rows, LENGTH)})
    theirs, usual, count = theirs.with_format("arrow"), theirs.with_format("numpy"), len(theirs)

    def slices():
        for batch in shuffled_batches(count):
            np.stack([flat[at : at + LENGTH] for at in (batch * LENGTH).tolist()])

    def from_arrow():
        for batch in shuffled_batches(count):
            theirs[batch]["tokens"].combine_chunks().values.to_numpy().reshape(-1, LENGTH)

    def as_numpy():
        for batch in shuffled_batches(count):
            usual[batch]["tokens"]

    times = interleave(
        {
            "ours": lambda: drain(view.stream(BATCH, True)),
            "tokens": lambda: drain(view.stream(BATCH, True, columns="tokens")),
            "loader": lambda: drain(Loader(view, BATCH, shuffle=True)),
            "memmap": slices,
            "Arrow": from_arrow,
            "NumPy": as_numpy,
        },
        rounds=5,
    )
    for ours, what in ("ours", "with ids"), ("loader", "with ids, as tensors"), ("tokens", "alone"):
        work, note = f"documents of {name}, tokens {what}", each(times[ours], count / BATCH)
        report(f"{work}: time over memmap's", ratios(times[ours], times["memmap"]), None, 3, note)
        for form in "NumPy", "Arrow":
            report(f"{work}: rate over datasets' {form}", ratios(times[form], times[ours]), 2)


def litdata(folder):
    if "litdata" not in sys.argv:
        return
    ds, tokens, _ = documents(folder / "documents", DOCUMENTS)
    np.save(folder / "flat.npy", tokens)
    here, view = Path(__file__).parent, ds.pack("tokens", LENGTH)
    command = [here.parent / ".venv-peers/bin/python", here / "sequence_peers.py"]
    subprocess.run([*command, "prepare", folder], check=True, capture_output=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*command, "epochs", folder, str(LENGTH), str(BATCH)], **pipes) as peer:
        theirs = []

        def their_epoch():
            print(file=peer.stdin)
            theirs.append(json.loads(peer.stdout.readline()) * len(view))

        times = interleave(
            {
                "with ids": lambda: drain(view.stream(BATCH, True)),
                "alone": lambda: drain(view.stream(BATCH, True, columns="tokens")),
                "litdata": their_epoch,
            },
            rounds=5,
        )
    for what in "with ids", "alone":
        note = f"LitData: {each(theirs[1:], len(view) / BATCH)}"
        report(
            f"tokens {what}: rate over LitData's", ratios(theirs[1:], times[what]), 2, None, note
        )


def making(folder):
    """The documents are short, so that they fit the disk. Only their number matters to the time."""
    for count in 10**6, 10**7, 10**8:
        ds = cw.create(folder / "many", {"tokens": cw.Tensor("uint8", (None,))}, overwrite=True)
        rng = np.random.default_rng(0)
        with ds.writer() as writer:
            for _ in range(count // 10**6):
                bounds = np.append(0, rng.integers(1, 64, 10**6).cumsum())
                tokens = np.zeros(bounds[-1], np.uint8)
                writer.extend({"tokens": pa.LargeListArray.from_arrays(bounds, tokens)})
        for options in {}, {"seed": 1}, {"split": False}, {"split": False, "seed": 1}:
            work, start = f"pack {count:,} documents, {options}", time.perf_counter()
            cw.open(folder / "many").pack("tokens", 128, **options)
            most = (20 if "split" in options else 2) * count / 10**7
            report(f"{work}: seconds", time.perf_counter() - start, at_most=most)
            if count == 10**7:
                tracemalloc.start()
                view = cw.open(folder / "many").pack("tokens", 128, **options)
                held, peak = tracemalloc.get_traced_memory()
                tracemalloc.stop()
                note = f"{held / count:.1f} kept, for {len(view):,} rows"
                report(f"{work}: bytes a document at the peak", peak / count, None, 24, note)


def remote(folder):
    with slow_bucket(folder) as (options, direct, requests):
        url = "s3://data/documents"
        _, tokens, _ = documents(url, 100_000, (20, 1000), storage_options=direct)
        for settings in {}, {"seed": 1}, {"split": False}:
            for budget in "256MiB", "64MiB":
                view = cw.open(url, storage_options=options).pack("tokens", LENGTH, **settings)
                stream = view.stream(BATCH, True, window_bytes=budget)
                requests()
                start = time.perf_counter()
                drain(stream)
                seconds, made = time.perf_counter() - start, requests()
                work = f"epoch from S3, {settings}, window of {budget}: bytes over those stored"
                note = f"{len(made):,} requests, {seconds:.1f} s"
                report(work, sum(size for _, size in made) / tokens.nbytes, None, 1.15, note)


def padded(folder):
    for sizes in (20, 2000), (5, 100):
        compare_padded(folder, sizes, *documents(folder / "documents", DOCUMENTS, sizes))


def compare_padded(folder, sizes, ds, tokens, bounds):
    flat, lengths = mapped(folder / "flat.npy", tokens), np.diff(bounds)

    def pad(batches):
        for rows in batches:
            starts, own = bounds[rows].tolist(), lengths[rows].tolist()
            batch = np.zeros((len(rows), max(own)), flat.dtype)
            for at, (start, length) in enumerate(zip(starts, own, strict=True)):
                batch[at, :length] = flat[start : start + length]

    def bucketed():
        order, size = np.random.default_rng().permutation(len(ds)), 64 * BATCH
        for pool in (order[first : first + size] for first in range(0, len(ds), size)):
            pool[:] = pool[lengths[pool].argsort()]
        return [order[first : first + BATCH] for first in range(0, len(ds), BATCH)]

    budget = cw.samplers.Bucketed("tokens", max_elements=BATCH * sum(sizes) // 2)
    streams = {
        "pad=": ds.stream(BATCH, True, pad="tokens"),
        "Bucketed": ds.stream(BATCH, sampler=cw.samplers.Bucketed("tokens"), pad="tokens"),
        "max_elements=": ds.stream(1024, sampler=budget, pad="tokens"),
    }
    contenders = {name: lambda own=stream: drain(own) for name, stream in streams.items()}
    contenders["shuffled"] = lambda: pad(shuffled_batches(len(ds)))
    contenders["sorted"] = lambda: pad(bucketed())
    times = interleave(contenders, rounds=5)
    for name, stream in streams.items():
        found = ratios(times[name], times["shuffled" if name == "pad=" else "sorted"])
        work = f"{sizes[0]} to {sizes[1]:,} tokens, {name}: time over memmap's"
        report(work, found, None, 1.5, each(times[name], len(stream)))


def actions(folder):
    for name, episodes, most in ("300", EPISODES, 400), ("10,000", 15, 19_800):
        compare_actions(folder, name, np.random.default_rng(0).integers(200, most, episodes))


def compare_actions(folder, name, lengths):
    bounds = np.append(0, lengths.cumsum())
    states, moves = np.random.default_rng(0).random((2, bounds[-1], 14), np.float32)
    kinds = dict.fromkeys(["state", "action"], cw.Tensor("float32", (None, 14)))
    with (ds := cw.create(folder / "actions", kinds, overwrite=True)).writer() as writer:
        writer.extend(
            {"state": np.split(states, bounds[1:-1]), "action": np.split(moves, bounds[1:-1])}
        )
    view = ds.steps({"state": 0, "action": range(HORIZON)})
    columns = {"state": states, "action": moves}
    lists = {n: pa.FixedSizeListArray.from_arrays(v.ravel(), 14) for n, v in columns.items()}
    table = on_disk(
        folder / f"actions {name}", lists | {"episode": np.arange(len(lengths)).repeat(lengths)}
    )
    theirs = table.with_transform(
        lambda some: {n: [*map(torch.tensor, v)] for n, v in some.items()}
    )
    only_actions, as_arrow = theirs.select_columns("action"), table.with_format("arrow")
    ends, count = bounds[1:].repeat(lengths), 2048

    def as_lerobot(row):
        step = theirs[row]
        last = int(bounds[step["episode"].item() + 1]) - 1
        wanted = [min(row + offset, last) for offset in range(HORIZON)]
        step["action_is_pad"] = torch.BoolTensor([row + at > last for at in range(HORIZON)])
        return step | {"action": torch.stack(only_actions[wanted]["action"])}

    def lookups():
        for batch in shuffled_batches(len(view))[: count // BATCH]:
            torch.utils.data.default_collate(list(map(as_lerobot, batch.tolist())))

    def whole_batches():
        for batch in shuffled_batches(len(view))[: count // BATCH]:
            wanted = np.minimum(batch[:, None] + np.arange(HORIZON), ends[batch, None] - 1)
            as_arrow[batch]["state"].combine_chunks().values.to_numpy()
            as_arrow[wanted.ravel()]["action"].combine_chunks().values.to_numpy()

    assert np.array_equal(as_lerobot(int(bounds[1]) - 3)["action"], view[bounds[1] - 3]["action"])
    loader = Loader(view, BATCH, shuffle=True)
    times = interleave(
        {"ours": lambda: drain(loader), "lookups": lookups, "batches": whole_batches}, 5
    )
    ours = [seconds * count / len(view) for seconds in times["ours"]]
    work = f"state and {HORIZON} actions, episodes of about {name} steps: rate over datasets'"
    report(f"{work} lookups", ratios(times["lookups"], ours), 10, None, each(ours, count))
    report(f"{work} whole batches", ratios(times["batches"], ours))


def cameras(folder):
    for name, codec, options in (
        ("AV1, a key frame every 2", "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
        ("H.264, a key frame every 30", "libx264", {"g": "30"}),
    ):
        files = [filmed(folder / f"{at}.mp4", codec, options, at) for at in range(8)]
        compare_cameras(folder, name, files)


def filmed(path, codec, options, number, count=100):
    """Writes part of a real video as an episode of 640 by 480."""
    source = Path(__file__).parents[2] / "shared/data/video/nasa_13013.mp4"
    os.environ["SVT_LOG"] = "0"
    with av.open(source) as real, av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, options, width=640, height=480)
        for at, frame in enumerate(real.decode(video=0)):
            if 0 <= at - 30 * number < count:
                pixels = frame.to_ndarray(width=640, height=480, format="rgb24")
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    return path


def compare_cameras(folder, name, files):
    kinds = dict.fromkeys(["top", "wrist"], cw.VideoFile())
    with (ds := cw.create(folder / "cameras", kinds, overwrite=True)).writer() as writer:
        # Many episodes, so that a batch seldom has two steps of one.
        writer.extend({"top": files[:4] * 50, "wrist": files[4:] * 50})
    view = ds.steps(dict.fromkeys(kinds, (-1, 0)))
    rows = np.random.default_rng(0).choice(len(view), 4 * BATCH, replace=False)
    episodes, steps = (view[one][rows].tolist() for one in ("source_row", "step"))

    def sought(path, step):
        wanted, frames = [max(step - 1, 0), step], {}
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count, ticks = 1, 1 / (30 * stream.time_base)
            container.seek(round(wanted[0] * ticks), stream=stream)
            for frame in container.decode(stream):
                if (at := round(frame.pts / ticks)) >= wanted[0]:
                    frames[at] = frame.to_ndarray(format="rgb24", threads=1)
                if at == step:
                    return np.stack([frames[one] for one in wanted])

    def seeking(apply):
        for first in range(0, len(rows), BATCH):
            for camera in 0, 4:
                paths = [files[camera + episode % 4] for episode in episodes[first : first + BATCH]]
                np.stack(list(apply(sought, paths, steps[first : first + BATCH])))

    assert np.array_equal(sought(files[episodes[0] % 4], steps[0]), view[rows[0]]["top"])
    with ThreadPoolExecutor(2) as pool:
        for what, threads, apply in ("one thread", 0, map), ("two threads", 2, pool.map):
            stream = view.select(rows).stream(BATCH, threads=threads)
            times = interleave({"ours": partial(drain, stream), "PyAV": partial(seeking, apply)}, 5)
            work = f"two frames of two cameras, {name}, {what}: rate over PyAV's"
            note = each(times["ours"], len(rows), "ms")
            report(work, ratios(times["PyAV"], times["ours"]), 1.5, None, note)


if __name__ == "__main__":
    main(packed, litdata, making, remote, padded, actions, cameras)

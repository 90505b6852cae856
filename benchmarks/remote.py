"""Reading from a bucket that is 20 ms away."""

import shutil
from unittest import mock

import numpy as np
import s3fs

import chunkwell as cw
import samples
import workloads
from bucket import slow_bucket
from chunkwell.storage.remote import RemoteStorage
from chunkwell.torch import Loader
from harness import each, interleave, main, ratios, report
from workloads import drain

_GIGABIT = 125_000_000


def ranges_read_by(work):
    """The ranges of each round of requests."""
    read = RemoteStorage.read_ranges
    with mock.patch.object(RemoteStorage, "read_ranges", autospec=True, side_effect=read) as spy:
        work()
    return [call.args[1] for call in spy.call_args_list]


def epochs(name, local, batch_size, folder, options, requests):
    url, cache = f"s3://data/{name}", folder / f"cache-{name}"
    files = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": 64}, **options)
    keys = files.find(url)
    size = files.du(url)

    def epoch(ds):
        drain(ds.stream(batch_size, shuffle=True))

    def download():
        for start in range(0, len(keys), 32):
            files.cat_ranges(keys[start : start + 32], 0, None, on_error="raise")

    mounted = cw.mount(url, cache, storage_options=options)
    epoch(mounted)
    requests()
    t = interleave({"mount": lambda: epoch(mounted), "local": lambda: epoch(local)}, 5)
    note = f"{sum('/chunks/' in path for path, _ in requests())} chunk requests"
    report(
        f"{name}, later epoch on a mount: rate / local",
        ratios(t["local"], t["mount"]),
        0.8,
        note=note,
    )
    shutil.rmtree(cache)

    def cold(**settings):
        drain(cw.open(url, storage_options=options).stream(batch_size, True, **settings))

    rounds, storage = ranges_read_by(cold), RemoteStorage(url, options)
    contenders = {
        "cold": cold,
        "1 GiB": lambda: cold(window_bytes="1GiB"),
        "ranges": lambda: drain(map(storage.read_ranges, rounds)),
        "download": download,
        "local": lambda: epoch(local),
    }
    t = interleave(contenders, 5 if name == "small" else 3)
    slower = list(map(max, t["download"], t["local"]))
    note = ", ".join(f"{what} {each(t[what], 1, 's')}" for what in ("cold", "download", "local"))
    work = f"{name}, cold shuffled epoch: rate / the slower of download and local"
    report(work, ratios(slower, t["cold"]), 0.8, note=note)
    report('the same with `window_bytes="1GiB"`', ratios(slower, t["1 GiB"]))
    work, note = "its requests alone, with no row read", f"{sum(map(len, rounds))} requests"
    report(work, ratios(slower, t["ranges"]), note=note)

    requests(bytes_per_second=_GIGABIT)
    t = interleave({what: contenders[what] for what in ("cold", "download", "local")}, 3)
    slower = list(map(max, t["download"], t["local"]))
    note = ", ".join(f"{what} {each(times, 1, 's')}" for what, times in t.items())
    report("the cold epoch over a link of 1 Gbit/s", ratios(slower, t["cold"]), 0.8, note=note)

    requests()
    for rank in 0, 1:
        ds = cw.open(url, storage_options=options)
        drain(Loader(ds, batch_size, 2, shuffle=True, rank=rank, world_size=2))
    made = requests()
    work = f"{name}, 2 ranks x 2 workers: bytes fetched / the dataset's"
    report(work, sum(sent for _, sent in made) / size, at_most=1.15, note=f"{len(made)} requests")
    ds = cw.open(url, storage_options=options)
    drain(ds.stream(batch_size // 8, shuffle=True, rank=3, world_size=512))
    fetched = sum(sent for _, sent in requests())
    work = f"{name}, one of 512 ranks: bytes fetched / its share"
    report(work, 512 * fetched / size, note=f"{fetched / 1e6:.1f} MB")


def points(local, options, requests):
    ds = cw.open("s3://data/small", storage_options=options)
    requests()
    ds = cw.open("s3://data/small", storage_options=options)
    report("open: requests", len(requests()), at_most=4)
    ds["image"].shape(0)
    requests()
    np.testing.assert_array_equal(ds["image"][5], local["image"][5])
    made = requests()
    report("one sample, footer cached: requests", len(made), at_most=1, note=f"{made[0][1]} bytes")
    picks = np.random.default_rng(0).integers(0, len(ds), 64)
    contenders = {"batch": lambda: ds[picks], "single": lambda: drain(ds[row] for row in picks)}
    t = interleave(contenders, 3, before=ds.close)
    work = "cold random batch of 64: rate / 64 single reads'"
    report(work, ratios(t["single"], t["batch"]), 10, note=each(t["batch"], 1, "ms"))


def remote(folder):
    local = {"small": workloads.small_dataset(folder), "seg": workloads.seg_dataset(folder)}
    with slow_bucket(folder) as (options, direct, requests):
        for name, ds in local.items():
            cw.copy(ds, f"s3://data/{name}", storage_options=direct, progress=False)
        points(local["small"], options, requests)
        epochs("small", local["small"], 256, folder, options, requests)
        epochs("seg", local["seg"], 16, folder, options, requests)


def mixing(folder):
    rows = samples.SMALL_ROWS
    ds = cw.create(folder / "sorted", {"id": cw.Tensor("int64", ())})
    with ds.writer() as writer:
        writer.extend({"id": np.arange(rows)})

    def entropy(mode, classes):
        # Windows of as many rows as the default holds of the small workload.
        stream = ds.stream(64, mode, window_bytes=(256 << 20) * 8 // samples.SMALL_BYTES)
        counts = (np.unique(b["id"] * classes // rows, return_counts=True)[1] for b in stream)
        return np.mean([-(c / 64 * np.log(c / 64)).sum() for c in counts])

    for classes in 10, 1000:
        work = f"window shuffle, {classes} sorted classes: label entropy / a true shuffle's"
        report(work, entropy("window", classes) / entropy("full", classes), 0.9)


if __name__ == "__main__":
    main(remote, mixing)

"""Windows of long recordings against HDF5, augmentation against tonic, and appending packets."""

import itertools
import statistics
import sys
import tracemalloc

import h5py
import hdf5plugin
import numpy as np
import tonic.transforms as theirs

import chunkwell as cw
from bucket import slow_bucket
from chunkwell.spikes import Augment, Frames
from harness import bytes_in, each, interleave, main, ratios, report
from samples import DATA, SENSOR
from workloads import drain

# Each real recording is repeated to this many events.
RECORDINGS = {
    "Prophesee 640x480": ("prophesee/evt2_test_sparklers.raw", 30_000_000),
    "DVXplorer 320x240": ("tonic/sample.aedat4", 10_000_000),
    "DAVIS 240x180": ("aedat2_davis/IMU_translBoxes.aedat", 10_000_000),
}
DSEC_DTYPES = {"t": "u4", "x": "u2", "y": "u2", "p": "u1"}
WINDOW_MS, BATCH = 50, 8


def real_recording(folder, name):
    ds = cw.ingest(DATA / "events" / RECORDINGS[name][0], folder / f"real {name}", report=len)
    events = ds[0]["events"]
    events["t"] -= events["t"][0]
    return events, ds.schema["events"]


def repeated(events, count):
    packet = events.copy()
    for _ in range(round(count / len(events))):
        yield packet
        packet["t"] += events["t"][-1] + 1


def stored(path, kind, packets, **options):
    with (ds := cw.create(path, {"events": kind}, overwrite=True, **options)).writer() as writer:
        writer.append({"events": packets})
    return ds


class IndexedHdf5:
    """DSEC's layout. The index is in memory, and fields are read as stored, not joined."""

    def __init__(self, path, events, chunk, codec):
        with h5py.File(path, "w") as root:
            for name, dtype in DSEC_DTYPES.items():
                filters = hdf5plugin.Blosc(*codec)
                root.create_dataset(name, data=events[name].astype(dtype), chunks=chunk, **filters)
        self.size, self.root = path.stat().st_size, h5py.File(path, rdcc_nbytes=0)
        self.ms_to_idx = events["t"].searchsorted(np.arange(0, events["t"][-1], 1000)).tolist()
        self.fields = {name: self.root[name] for name in DSEC_DTYPES}

    def window(self, ms):
        part = slice(self.ms_to_idx[ms], self.ms_to_idx[ms + WINDOW_MS])
        return {name: field[part] for name, field in self.fields.items()}


def best_hdf5(folder, events, starts):
    """The quickest of some chunk sizes and codecs, and the quickest with DSEC's own codec."""
    sizes, codecs = (4096, 16_384, 65_536), (("lz4", 5, 1), ("lz4", 5, 2), ("zstd", 1, 1))
    files = {
        (size, codec): IndexedHdf5(folder / f"{size} {codec}.h5", events, (size,), codec)
        for size, codec in itertools.product(sizes, codecs)
    }
    t = interleave({key: lambda f=f: drain(map(f.window, starts)) for key, f in files.items()}, 3)
    ranked = sorted(t, key=lambda key: statistics.median(t[key]))
    kept = ranked[0], next(key for key in ranked if key[1][0] == "zstd")
    for key in files.keys() - kept:
        files[key].root.close()
    return [(key, files[key]) for key in kept]


def random_windows(folder):
    for name, (_, count) in RECORDINGS.items():
        (own := folder / name).mkdir()
        compare_windows(own, name, count)


def compare_windows(folder, name, count):
    real, kind = real_recording(folder, name)
    ds = stored(folder / "ds", kind, repeated(real, count))
    events, view = ds[0]["events"], ds.windows("events", f"{WINDOW_MS}ms", "1ms")
    starts = np.random.default_rng(0).integers(0, len(view) - 1, 300).tolist()
    peers, column = best_hdf5(folder, events, starts[:60]), view["events"]
    for field, values in peers[0][1].window(starts[0]).items():
        np.testing.assert_array_equal(
            column[starts[0]][field], values - 1000 * starts[0] * (field == "t")
        )
    contenders = {key: lambda f=f: drain(map(f.window, starts)) for key, f in peers}
    contenders["index"] = lambda: drain(column[start] for start in starts)
    t = interleave(contenders)
    in_window = len(events) / len(view) * WINDOW_MS
    sizes = [size / len(events) for size in (bytes_in(folder / "ds"), *(f.size for _, f in peers))]
    best, like_dsec = (key for key, _ in peers)
    note = f"{each(t['index'], len(starts))}; {sizes[0]:.1f} bytes an event to {sizes[1]:.1f}"
    report(
        f"{name}, {in_window:,.0f} events in 50 ms: windows by index / the quickest HDF5's",
        ratios(t[best], t["index"]),
        3,
        note=f"{note}, in chunks of {best[0]:,} with {best[1][0]}",
    )
    for size in 16, 256:
        some = np.random.default_rng(1).integers(0, len(view) - 1, (1024 // size, size)).tolist()
        stream = view.select(np.ravel(some), ["events"]).stream(size)
        in_batches = {
            "HDF5": lambda some=some: drain([*map(peers[0][1].window, batch)] for batch in some),
            "ours": lambda stream=stream: drain(stream),
        }
        report(
            f"the same from a stream, in batches of {size}",
            ratios(*interleave(in_batches).values()),
            3,
        )
    report(
        "by index / HDF5's with DSEC's codec",
        ratios(t[like_dsec], t["index"]),
        3,
        note=f"{sizes[2]:.1f} bytes an event",
    )


def pipelines(sensor, steps, width):
    """The same augmentations and frames, ours and tonic's."""
    augment = Augment(
        sensor, flip_x=0.5, swap_polarity=0.5, time_scale=(0.9, 1.1), time_jitter=100, drop=0.1
    )
    tonics = [
        theirs.DropEvent(0.1),
        theirs.RandomFlipLR(sensor),
        theirs.RandomFlipPolarity(),
        theirs.TimeSkew((0.9, 1.1)),
        theirs.TimeJitter(100, clip_negative=True, sort_timestamps=True),
        theirs.ToFrame(sensor, time_window=width, start_time=0, end_time=steps * width),
    ]
    return [augment, Frames(sensor, width, steps, 0, dtype="int16")], theirs.Compose(tonics)


def compare_augmented(work, view, sensor, steps, width):
    """tonic's events are in memory already, so it reads nothing. Both stack into reused memory."""
    (ours, tonics), column = pipelines(sensor, steps, width), view["events"]
    (augment, frames), in_memory, rng = ours, column[:], np.random.default_rng(0)
    stream = view.stream(BATCH, columns=["events"], transform=ours, threads=1)
    batch = next(iter(stream))["events"]

    def tonic_batches():
        for first in range(0, len(view) - BATCH + 1, BATCH):
            np.stack([tonics(one) for one in in_memory[first : first + BATCH]], out=batch)

    t = interleave(
        {
            "rows": lambda: drain(frames(augment(column[n], rng)) for n in range(len(view))),
            "tonic's rows": lambda: drain(map(tonics, in_memory)),
            "batches": lambda: drain(stream),
            "tonic's batches": tonic_batches,
        }
    )
    for way, text in (
        ("rows", f"{work}: read, augment and bin / tonic's rate"),
        ("batches", "the same in batches"),
    ):
        report(text, ratios(t[f"tonic's {way}"], t[way]), 5, note=each(t[way], len(view)))


def augmenting(folder):
    digits = cw.ingest(DATA / "events/nmnist", folder / "n-mnist", report=len)
    digits = digits.select(list(range(len(digits))) * 4)
    compare_augmented("N-MNIST, 300 frames", digits, SENSOR, 300, 1000)
    compare_augmented("N-MNIST, 30 frames", digits, SENSOR, 30, 10_000)
    for name in RECORDINGS:
        real, kind = real_recording(folder, name)
        view = stored(folder / f"long {name}", kind, repeated(real, 5_000_000)).windows(
            "events", "50ms"
        )
        some = view.select(np.random.default_rng(0).permutation(len(view))[:96])
        compare_augmented(f"{name}, 50 ms in 10 frames", some, kind.sensor_size, 10, 5000)


def appended(work, count, real, path, kind, **options):
    tracemalloc.start()
    ds = stored(path, kind, repeated(real, count), **options)
    report(work, tracemalloc.get_traced_memory()[1] / count, at_most=6)
    tracemalloc.stop()
    return ds


def packets(folder):
    real, kind = real_recording(folder, "Prophesee 640x480")
    counts, views = (30_000_000, 300_000_000), {}
    for count in counts:
        work = f"appending {count:,} events in packets: peak bytes an event"
        ds = appended(work, count, real, folder / f"{count}", kind)
        views[count] = ds.windows("events", "5ms", "1ms")["events"]
    with slow_bucket(folder) as (_, direct, _):
        url = "s3://data/packets"
        appended("the longer, to a bucket", counts[1], real, url, kind, storage_options=direct)
    starts = {n: np.random.default_rng(0).integers(0, len(views[n]), 2000).tolist() for n in counts}
    seconds = interleave(
        {n: lambda n=n: drain(map(views[n].__getitem__, starts[n])) for n in counts}
    )
    work = "a 5 ms window of the longer: time / of the shorter"
    report(work, ratios(*(seconds[n] for n in counts[::-1])), at_most=1.5)


if __name__ == "__main__":
    if not DATA.exists():
        sys.exit(f"the real recordings are not in {DATA}")
    main(random_windows, augmenting, packets)

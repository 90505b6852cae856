"""Events against tonic, and `SpikeInput` against Lava's in-memory source."""

import sys

import numpy as np
import tonic

import chunkwell as cw
from chunkwell.spikes import Frames
from harness import bytes_in, each, interleave, main, ratios, report
from samples import DATA, SENSOR
from workloads import drain


class LooseFiles:
    def __init__(self, files, transform=None):
        self.files, self.transform = files, transform or (lambda events: events)

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        events = tonic.io.read_mnist_file(str(self.files[row]), tonic.datasets.NMNIST.dtype)
        return self.transform(events), 0


def n_mnist(folder):
    files = sorted(DATA.glob("events/nmnist/*/*.bin"))
    if not files:
        print(f"N-MNIST is skipped: it is not in {DATA}", file=sys.stderr)
        return
    recordings = [events for events, _ in LooseFiles(files)]
    ds = cw.create(folder / "n-mnist", {"events": cw.Events(SENSOR)})
    with ds.writer() as writer:
        writer.extend({"events": recordings})
    size = bytes_in(folder / "n-mnist")
    report("N-MNIST: bytes an event", size / sum(map(len, recordings)), at_most=2.6)

    frames, column = Frames(SENSOR, bin_width=1000), ds["events"]
    narrow = Frames(SENSOR, bin_width=1000, dtype="int16")
    loose = LooseFiles(files, tonic.transforms.ToFrame(SENSOR, time_window=1000))
    cached = tonic.DiskCachedDataset(loose, str(folder / "tonic-cache"))
    np.testing.assert_array_equal(frames(column[0])[:300], loose[0][0][:300])
    rows = range(len(files))
    t = interleave(
        {
            "ours": lambda: drain(frames(column[row]) for row in rows),
            "int16": lambda: drain(narrow(column[row]) for row in rows),
            "loose": lambda: drain(loose[row] for row in rows),
            "cached": lambda: drain(cached[row] for row in rows),
        },
        rounds=15,
    )
    work = "N-MNIST, read and bin at 1 ms: rate / tonic's"
    report(f"{work} from loose files", ratios(t["loose"], t["ours"]), 12, note=each(t["ours"], 70))
    report("the same into int16, which is tonic's dtype", ratios(t["loose"], t["int16"]), 12)
    report(f"{work} `DiskCachedDataset`", ratios(t["cached"], t["ours"]), 10)


def window(folder):
    rng, count, duration = np.random.default_rng(0), 10_000_000, 10_000_000
    fields = {
        name: rng.integers(0, size, count) for name, size in zip("xyp", (640, 480, 2), strict=True)
    }
    ds = cw.create(folder / "long", {"events": cw.Events((640, 480, 2))})
    with ds.writer() as writer:
        writer.append({"events": {"t": np.sort(rng.integers(0, duration, count)), **fields}})
    column, starts = ds["events"], rng.integers(0, duration - 10_000, 50).tolist()
    t = interleave(
        {
            "whole": lambda: column[0],
            "window": lambda: drain(column.window(0, start, start + 10_000) for start in starts),
        }
    )
    speed_up = [len(starts) * ratio for ratio in ratios(t["whole"], t["window"])]
    work = "10 ms of 10 million events in 10 s: rate / reading them all"
    report(work, speed_up, 50, note=each(t["window"], len(starts)))


def lava(folder):
    from chunkwell.lava import SpikeInput  # isort: skip
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.proc.dense.process import Dense
    from lava.proc.io import sink, source
    from lava.proc.lif.process import LIF

    spikes = np.random.default_rng(0).random((20, 50, 256)) < 0.1
    ds = cw.create(folder / "trains", {"x": cw.Tensor("bool", (50, 256))})
    with ds.writer() as writer:
        writer.extend({"x": spikes})

    def runner(feed):
        dense, lif = Dense(weights=np.ones((10, 256))), LIF(shape=(10,), vth=20)
        feed.s_out.connect(dense.s_in)
        dense.a_out.connect(lif.a_in)
        lif.s_out.connect(sink.RingBuffer(shape=(10,), buffer=50).a_in)
        return lambda: feed.run(RunSteps(1000), Loihi2SimCfg())

    # Several graphs of each kind: where the system places a graph's processes sways its speed.
    t = {"ours": [], "ring": []}
    for _ in range(5):
        feeds = {
            "ours": SpikeInput(ds, "x", epochs=4),
            "ring": source.RingBuffer(data=spikes.reshape(-1, 256).T.astype(float)),
        }
        for name, times in interleave({n: runner(feed) for n, feed in feeds.items()}, 3).items():
            t[name] += times
        for feed in feeds.values():
            feed.stop()
    note = each(t["ours"], 1000) + " a step"
    report(
        "`SpikeInput`: steps a second / `RingBuffer`'s",
        ratios(t["ring"], t["ours"]),
        0.9,
        note=note,
    )


if __name__ == "__main__":
    main(n_mnist, window, lava)

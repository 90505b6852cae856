"""Batches for a model, on any number of cores: `taskset -c 0-7 python benchmarks/batches.py`."""

import cProfile
import io
import pstats
import re
import subprocess
import sys
import time
from ctypes.util import find_library
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import chunkwell as cw
from chunkwell.spikes import Frames
from chunkwell.transforms import Normalize
from harness import each, interleave, main, ratios, report
from photo_peers import BATCH, MEAN, STD, VIEWS
from samples import DATA, SENSOR, THREADS, small_arrays

ROWS = BATCH * max(6, 2 * THREADS)
CROP = cw.crops.RandomResized(224)
OBJECTS = ["masks", "boxes", "labels"]
NORMALISED = {"image": Normalize(MEAN, STD, channels_first=True)}
WORKS = {
    "photos": ("coco", {"columns": ["image"], "crop": CROP}),
    "COCO with masks and boxes": ("coco", {"crop": cw.crops.RandomResized(224, instances=OBJECTS)}),
    "events to frames": ("n-mnist", {"transform": Frames(SENSOR, "10ms", 30)}),
}


def drain(batches):
    for _ in batches:
        pass


@cache
def dataset(folder, name):
    """The real rows, stored again and again: `ROWS` photos, or 20 times as many recordings."""
    source, columns, count = {
        "coco": ("coco/tiny_coco", ["image", *OBJECTS], ROWS),
        "n-mnist": ("events/nmnist", ["events", "label"], 20 * ROWS),
    }[name]
    if not (folder / name).exists():
        real = cw.ingest(DATA / source, folder / f"real {name}", report=len).select(None, columns)
        with cw.create(folder / name, real.schema).writer() as writer:
            writer.extend(real.select(np.arange(count) % len(real)))
    return cw.open(folder / name)


def stream_of(folder, work, **changes):
    name, options = WORKS[work]
    return dataset(folder, name).stream(BATCH, True, **options | changes)


def rows_in(stream):
    return len(stream) * stream.batch_size


def _stream_for_ever(folder, work):
    stream = stream_of(Path(folder), work, threads=1)
    drain(stream)
    print(flush=True)
    while True:
        drain(stream)


def gil_share(folder, work, rate=500, seconds=20):
    """The share of py-spy's samples in which any thread holds the GIL, with one thread reading."""
    code = f"import batches; batches._stream_for_ever({str(folder)!r}, {work!r})"
    here, spy = Path(__file__).parent, Path(sys.executable).with_name("py-spy")
    with subprocess.Popen([sys.executable, "-c", code], cwd=here, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        options = f"record --gil --nonblocking -r {rate} -d {seconds} -f raw -p {job.pid}"
        said = subprocess.check_output([spy, *options.split(), "-o", folder / "spy"], text=True)
        job.kill()
    # A sample fails if the stack changes while it is read, so those count as holding the GIL.
    held = re.search(r"Samples: (\d+) Errors: (\d+)", said).groups()
    return sum(map(int, held)) / (rate * seconds)


def python(folder):
    for work, most_share, most_calls in zip(WORKS, (2, 5, 5), (10, 25, 3), strict=True):
        drain(stream := stream_of(folder, work, threads=0))
        (profile := cProfile.Profile(builtins=False)).runcall(drain, stream)
        calls = pstats.Stats(profile).total_calls / rows_in(stream)
        report(f"{work}: Python calls a row", calls, at_most=most_calls)
        report(
            f"{work}: % of the time with the GIL", 100 * gil_share(folder, work), None, most_share
        )


def cores(folder):
    for work, at_16 in zip(WORKS, (13, None, 10), strict=True):
        one, every = stream_of(folder, work, threads=1), stream_of(folder, work)
        times = interleave({"one": partial(drain, one), "all": partial(drain, every)}, 5)
        note = f"{rows_in(one) / np.median(times['all']):,.0f} rows a second"
        target = {2: 1.85, 16: at_16}.get(THREADS)
        report(
            f"{work}: rate on {THREADS} cores / on one thread",
            ratios(*times.values()),
            target,
            note=note,
        )


def normalised(folder):
    column, buffer = dataset(folder, "coco")["image"], np.empty(640 * 640 * 3, np.uint8)
    files = [column.raw(row) for row in range(ROWS)]
    contenders = {
        "ours": partial(drain, stream_of(folder, "photos", transform=NORMALISED)),
        "bare": lambda: drain(simplejpeg.decode_jpeg(file, buffer=buffer) for file in files),
    }
    times = interleave(contenders, 5, clock=time.process_time)
    work = "photos to normalised float NCHW: CPU time / bare JPEG decoding's"
    report(work, ratios(*times.values()), at_most=1, note=f"{each(times['ours'], ROWS)} a row")


def beside_peers(work, ours, python, peers, at_least):
    """Times a stream beside the best of some `photo_peers.py`, which have their own process."""
    command = [python, Path(__file__).with_name("photo_peers.py"), str(rows_in(ours))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:

        def epoch(name):
            print(name, file=job.stdin, flush=True)
            assert int(job.stdout.readline()) == rows_in(ours)

        contenders = {name: partial(epoch, name) for name in peers}
        times = interleave({**contenders, "ours": partial(drain, ours)}, 3)
    rates = {name: rows_in(ours) / np.median(seconds) for name, seconds in times.items()}
    note = "; ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    best = max(peers, key=rates.get)
    report(work, ratios(times[best], times["ours"]), at_least, note=f"rows a second: {note}")


def torchvision(folder):
    own = Path(__file__).parents[1] / ".venv-torchvision/bin/python"
    if not (own.exists() or find_spec("torchvision")):
        return print("| torchvision | not run: it needs `make bench-peers` | | |")
    python, peers = own if own.exists() else sys.executable, ["pil", "tensors"]
    work = f"photos, {THREADS} cores: rate / torchvision's `DataLoader`"
    beside_peers(work, stream_of(folder, "photos"), python, peers, 2)
    crops = {
        f"view {number}": cw.crops.RandomResized(size, scale=scale)
        for number, (size, scale) in enumerate(VIEWS)
    }
    work = "two crops of 224 and eight of 96: rate / torchvision's"
    views = stream_of(folder, "photos", crop=crops)
    beside_peers(work, views, python, [f"{name}_views" for name in peers], 4)


def spdl(folder):
    """SPDL's own decoder is timed only where FFmpeg's libraries are installed."""
    work = f"photos, {THREADS} cores: rate / SPDL's"
    peers = ["spdl_opencv", *["spdl_ffmpeg"] * bool(find_library("avfilter"))]
    beside_peers(work, stream_of(folder, "photos"), sys.executable, peers, 1)


def beside_the_best(work, ours, peers, at_most=1):
    times = interleave({**peers, "ours": ours}, 5, clock=time.process_time)
    best = min(peers, key=lambda name: np.median(times[name]))
    note = f"{each(times['ours'], 1, 'ms')} against {each(times[best], 1, 'ms')} for {best}"
    report(work, ratios(times["ours"], times[best]), at_most=at_most, note=note)


def letterbox(folder):
    """OpenCV is given each row's masks already decoded, and resizes only where it must."""
    import cv2

    cv2.setNumThreads(0)
    ds = dataset(folder, "coco").select(range(BATCH), ["image", "masks"])
    real = [(ds["image"].raw(row), ds["masks"][row].view(np.uint8)) for row in range(50)]

    def opencv():
        images, stacks = np.zeros((BATCH, 640, 640, 3), np.uint8), []
        for row, out in enumerate(images):
            file, masks = real[row % len(real)]
            image = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
            height, width = (round(side * 640 / max(image.shape)) for side in image.shape[:2])
            top, left = (640 - height) // 2, (640 - width) // 2
            box = np.s_[top : top + height, left : left + width]
            stacks.append(np.zeros((len(masks), 640, 640), np.uint8))
            pairs = [
                (mask, to, cv2.INTER_NEAREST) for mask, to in zip(masks, stacks[-1], strict=True)
            ]
            for source, target, how in (image, out, cv2.INTER_LINEAR), *pairs:
                is_fit = source.shape[:2] == (height, width)
                target[box] = (
                    source if is_fit else cv2.resize(source, (width, height), None, 0, 0, how)
                )

    ours = ds.stream(BATCH, crop=cw.crops.Letterbox(640), threads=0)
    beside_the_best(
        "`Letterbox(640)` with masks: time / OpenCV's", partial(drain, ours), {"OpenCV": opencv}
    )


def png(folder):
    import cv2
    import imagecodecs

    photos = dataset(folder, "coco")["image"][:24]
    for name, arrays in {
        "photos": photos,
        "grey photos": [photo[..., 1].copy() for photo in photos],
        "flat colours": [photo // 64 * 64 for photo in photos],
        "32 x 32": [photo[n : n + 32, :32].copy() for photo in photos for n in range(40)],
    }.items():

        def store(values, path=f"memory://{name}"):
            with (ds := cw.create(path, {"image": cw.Image()}, overwrite=True)).writer() as writer:
                writer.extend({"image": values})
            return ds

        quickest = {"level": 1, "strategy": 3, "filter": 16}  # Runs only, after the Sub filter.
        peers = {
            "OpenCV": lambda arrays=arrays: [cv2.imencode(".png", one) for one in arrays],
            "imagecodecs": lambda a=arrays, o=quickest: [
                imagecodecs.png_encode(one, **o) for one in a
            ],
        }
        beside_the_best(
            f"writing PNG, {name}: time / the best peer's", partial(store, arrays), peers
        )
        files = []
        for pixels in arrays:
            Image.fromarray(pixels).save(file := io.BytesIO(), "png")
            files.append(np.frombuffer(file.getvalue(), np.uint8))
        peers = {
            "OpenCV": lambda files=files: [cv2.imdecode(file, -1) for file in files],
            "imagecodecs": lambda files=files: [*map(imagecodecs.png_decode, files)],
        }
        ds = store([file.tobytes() for file in files], folder / name)
        beside_the_best(f"reading Pillow's PNG, {name}", lambda ds=ds: ds["image"][:], peers)


def small_rows(folder):
    arrays, labels = small_arrays(100_000)
    schema = {"x": cw.Tensor("uint8", arrays.shape[1:]), "y": cw.Tensor("int64", ())}

    def stored(name, rows):
        with (ds := cw.create(folder / name, schema)).writer() as writer:
            writer.extend({"x": arrays[rows], "y": labels[rows]})
        return ds

    def unchanged(row):
        return row

    np.save(folder / "x.npy", arrays)
    mapped = np.asarray(np.load(folder / "x.npy", "r"))  # A plain view is indexed faster.

    def loop():
        order = np.random.default_rng(0).permutation(len(mapped)).tolist()
        for first in range(0, len(order), BATCH):
            rows = [
                unchanged({"x": mapped[n], "y": labels[n]}) for n in order[first : first + BATCH]
            ]
            yield {name: np.array([row[name] for row in rows]) for name in schema}

    whole = stored("whole", slice(None))
    ours = partial(drain, whole.stream(BATCH, True, transform=unchanged))
    work = "a trivial `transform` on small rows: time / the same loop's"
    beside_the_best(work, ours, {"a memmap": lambda: drain(loop())}, 1.5)
    parts = cw.concat([stored(f"part {n}", slice(n, None, 10)) for n in range(10)])
    mixed = partial(drain, parts.stream(BATCH, sampler=cw.samplers.Mix([1] * 10)))
    shuffle = {"one dataset": partial(drain, whole.stream(BATCH, True))}
    beside_the_best("`Mix` over ten datasets: time / a shuffle's", mixed, shuffle, 1.5)


if __name__ == "__main__":
    if not DATA.exists():
        sys.exit(f"the real files are not in {DATA}")
    main(python, cores, normalised, torchvision, spdl, letterbox, png, small_rows)

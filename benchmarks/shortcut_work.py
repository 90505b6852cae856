"""Our side of the published benchmarks, shortened, for `shortcuts.py` to time.

Each function stores its data in `folder` unless it is there, and returns a function that does the
work and returns an iterable of results.
"""

import json
import os
import pickle
import shutil
import threading
from functools import partial, reduce
from itertools import count, islice

import numpy as np

import chunkwell as cw
import samples
import workloads
from chunkwell.read import cache
from chunkwell.spikes import Frames
from harness import evict
from schemas import SCHEMAS

BATCH = {"small": 256, "json": 256, "events": 64, "seg": 16}


def stored(path, write):
    if not path.exists():
        write(path)
    return cw.open(path)


def rows_of(name):
    if name == "small":
        return dict(zip(("image", "label"), samples.small_arrays(), strict=True))
    sources = {"json": samples.json_rows, "events": samples.event_rows, "seg": samples.seg_rows}
    return list(sources[name]())


def extended(path, schema, rows, **options):
    with (ds := cw.create(path, schema, **options)).writer() as writer:
        writer.extend(rows)
    return ds


def dataset(folder, name):
    if name == "deleted":
        return stored(folder / name, write_with_deletes)
    return stored(folder / name, lambda path: extended(path, SCHEMAS[name](), rows_of(name)))


def write_with_deletes(path):
    with (ds := extended(path, SCHEMAS["small"](), rows_of("small"))).writer() as writer:
        writer.delete(np.random.default_rng(0).random(len(ds)) < 0.01)


def picks(length, shape):
    return np.random.default_rng(0).integers(0, length, shape)


def rows(name, folder):
    ds = dataset(folder, name)
    return partial(map, ds.__getitem__, picks(len(ds), 10_000).tolist())


def batches(name, folder):
    ds = dataset(folder, name)
    return partial(map, ds.__getitem__, list(picks(len(ds), (100, BATCH.get(name, 256)))))


def epoch(name, shuffle, folder):
    ds = dataset(folder, name)
    return partial(
        (ds.select(slice(160)) if name == "seg" else ds).stream, BATCH.get(name, 256), shuffle
    )


def opening(name, folder):
    dataset(folder, name)
    return lambda: (cw.open(folder / name)[0] for _ in range(200))


def cold_epoch(name, folder):
    dataset(folder, name).close()
    return lambda: evict(folder / name) or cw.open(folder / name).stream(BATCH[name], True)


def loader(workers, folder):
    from chunkwell.torch import Loader

    ds = dataset(folder, "small").select(slice(50_000))
    loader = Loader(ds, 64, workers, shuffle=True, persistent_workers=bool(workers))
    return lambda: (batch["label"].numpy().copy() for batch in loader)


def tiny_rows(folder):
    from limits import tiny_dataset

    ds = stored(folder / "tiny", partial(tiny_dataset, rows=5_000_000))
    workloads.drain(islice(ds.stream(256, True), 2000))
    return lambda: islice(ds.stream(256, True), 400)


def large_slices(folder):
    return partial(map, dataset(folder, "small").__getitem__, [slice(20_000), slice(-20_000, None)])


def saved_view(folder):
    (ds := dataset(folder, "small")).select(slice(0, None, 2)).save("half", replace=True)
    view = ds.view("half")
    return partial(map, view.__getitem__, list(picks(len(view), (100, 256))))


def shapes(folder):
    column = dataset(folder, "events")["events"]
    return partial(map, column.shape, range(len(column)))


def large_arrays(folder):
    def write(path):
        arrays = np.random.default_rng(0).random((16, 2048, 1024), np.float32)
        extended(path, {"x": cw.Tensor("float32")}, {"x": list(arrays)})

    return partial(map, stored(folder / "large arrays", write).__getitem__, range(16))


def past_the_budget(folder):
    def write(path):
        rows = ({"x": np.ones(3072, np.uint8)} for _ in range(320 * 1280))
        extended(path, {"x": cw.Tensor("uint8", (3072,))}, rows, chunk_size="1MiB")

    ds, cache.open_chunks.limit = stored(folder / "many chunks", write), 1 << 20
    return partial(map, ds.__getitem__, picks(len(ds), (5, 256)))


def masks(folder):
    return partial(map, dataset(folder, "seg")["masks"].__getitem__, [*range(50)] * 4)


def coco_crops(folder):
    ds = stored(folder / "coco", partial(cw.ingest, samples.DATA / "coco/tiny_coco", report=len))
    objects = ["masks", "boxes", "labels"]
    ds = ds.select([row for row, one in enumerate(ds["labels"]) if len(one)], ["image", *objects])
    crop = cw.crops.RandomResized(224, instances=objects)
    return partial(ds.stream, 16, True, crop=crop, threads=0)


def patches(side, compression, by_index, folder):
    def write(path):
        from crops import volume

        kind = cw.Tensor("int16", tile=(side,) * 3, compression=compression)
        extended(path, {"ct": kind}, {"ct": [volume(0), volume(1)]})

    ds = stored(folder / f"volumes {side} {compression}", write)
    crop = cw.crops.Patch((64, 64, 64))
    if not by_index:
        return partial(ds.select([0, 1] * 40).stream, 4, crop=crop, threads=0)
    origins, column = picks((192, 448, 448), (80, 3)).tolist(), ds["ct"]
    return lambda: (column[z % 2, z : z + 64, y : y + 64, x : x + 64] for z, y, x in origins)


def recording(folder, name):
    def write(path):
        import windows

        real, kind = windows.real_recording(folder, name)
        windows.stored(path, kind, windows.repeated(real, windows.RECORDINGS[name][1]))

    return stored(folder / name, write)


def windows(name, count, is_streamed, folder):
    view = recording(folder, name).windows("events", "50ms", "1ms")
    starts = picks(len(view), count).tolist()
    if is_streamed:
        return partial(view.select(starts, ["events"]).stream, 16)
    return partial(map, view["events"].__getitem__, starts)


def short_windows(folder):
    column = recording(folder, DAVIS)["events"]
    return lambda: (column.window(0, t, t + 10_000) for t in picks(10**6, 300).tolist())


def digit_windows(is_streamed, folder):
    view = dataset(folder, "events").select(slice(500)).windows("events", "50ms")
    return partial(view.stream, 16) if is_streamed else partial(map, view.__getitem__, range(2000))


def binning(folder):
    column, frames = dataset(folder, "events")["events"], Frames(samples.SENSOR, bin_width=1000)
    return lambda: (frames(column[row]) for row in range(280))


def augmenting(name, folder):
    from windows import pipelines

    if name is None:
        view, settings = dataset(folder, "events").select(slice(280)), (samples.SENSOR, 30, 10_000)
    else:
        view = recording(folder, name).windows("events", "50ms").select(slice(32))
        settings = view.schema["events"].sensor_size, 10, 5000
    return partial(view.stream, 8, columns=["events"], transform=pipelines(*settings)[0], threads=1)


def table(folder, name):
    import curation

    return stored(folder / name, curation.stored), curation


def query(folder):
    _, curation = table(folder, "table")
    return lambda: [cw.open(folder / "table").query(curation.CONDITION).indices]


def add_column(folder):
    (ds, curation), names = table(folder, f"table {os.getpid()}"), map(str, count())
    scores = curation.columns()["score"]
    return lambda: [ds.add_column(name := next(names), curation.SCORE, values=scores), ds[name][7]]


def merge(folder):
    import pyarrow as pa

    (ds, _), rng = table(folder, f"table {os.getpid()}"), np.random.default_rng(1)

    def work():
        ids = rng.permutation(len(ds))[:100_000]
        with ds.writer() as writer:
            writer.merge(pa.table({"id": ids, "score": rng.random(100_000, "f")}), on="id")
        return [ds[ids[:9]]]

    return work


def branches(folder):
    (ds, _), numbers = table(folder, f"table {os.getpid()}"), count()

    def work():
        mine = ds.branch(name := f"b{(number := next(numbers))}")
        for side, row in (mine, 0), (ds, 1):
            with side.writer() as writer:
                writer.update(row, {"score": number + 1.0})
                writer.append({"id": -1, "score": 0, "label": 0})
        return [mine.diff("main").updated, ds.merge_branch(name), ds[:2]]

    return work


def ingest(name, by_row, folder):
    path, given = folder / f"ingest {os.getpid()}", rows_of(name)
    given = given[:100] if name == "seg" else given
    if by_row:
        pairs = zip(given["image"][:30_000], given["label"].tolist(), strict=False)
        given = [{"image": image, "label": label} for image, label in pairs]

    def work():
        with (ds := cw.create(path, SCHEMAS[name]())).writer() as writer:
            workloads.drain(map(writer.append, given)) if by_row else writer.extend(given)
        return [ds[-1]]

    work.prepare = lambda: (shutil.rmtree(path, ignore_errors=True), os.sync())
    return work


def append_numbers(folder):
    import curation

    paths = (folder / f"{number} {os.getpid()}" for number in count())
    scores = curation.columns(20_000)["score"]

    def work():
        with (ds := cw.create(next(paths), curation.SCHEMA)).writer() as writer:
            for number, score in enumerate(scores):
                writer.append({"id": number, "score": score, "label": number % 80})
        return [ds[-1]]

    return work


def concat_in_a_loop(folder):
    parts = [dataset(folder, "small").select(slice(5))] * 1000
    return lambda: pickle.loads(pickle.dumps(reduce(lambda *two: cw.concat(two), parts))).stream(
        256
    )


def sound(folder):
    def write(path):
        import soundfile

        some, rate = soundfile.read(samples.DATA / "audio/bear.mp3", dtype="float32")
        soundfile.write(file := folder / "long.wav", np.tile(some, (96, 1)), rate)
        extended(path, {"x": cw.Audio()}, [{"x": file}])

    column = stored(folder / "sound", write)["x"]
    starts = picks(column.shape(0)[0] - 44_100, 50).tolist()
    return lambda: (column[0, at : at + 44_100] for at in starts)


def in_bucket(folder, name):
    """The dataset's URL, and the options that reach it 20 ms away."""
    slow, direct = json.loads((folder / "bucket.json").read_text())
    cw.copy(dataset(folder, name), url := f"s3://data/{name}", storage_options=direct)
    return url, slow


def s3_epoch(name, folder):
    url, options = in_bucket(folder, name)
    return lambda: cw.open(url, storage_options=options).stream(BATCH[name], True)


def s3_batch(folder):
    url, options = in_bucket(folder, "small")
    ds = cw.open(url, storage_options=options)
    return lambda: [ds.close(), ds[picks(len(ds), 64)]]


def s3_rows(index, folder):
    url, options = in_bucket(folder, "small")
    ds = cw.open(url, storage_options=options)
    return lambda: [ds[index]]


def s3_commits(folder):
    def write(path):
        with cw.create(path, SCHEMAS["json"]()).writer(commit_every=10) as writer:
            writer.extend(samples.json_rows()[:3000])

    stored(folder / "commits", write)
    url, options = in_bucket(folder, "commits")
    return lambda: [cw.open(url, storage_options=options)[:]]


def beside_a_thread(folder):
    def spin():
        while is_running.wait():
            pass

    def work():
        is_running.set()
        try:
            return [ds[row] for row in picks(len(ds), 5000).tolist()]
        finally:
            is_running.clear()

    ds, is_running = dataset(folder, "small"), threading.Event()
    threading.Thread(target=spin, daemon=True).start()
    return work


def mount_epoch(folder):
    url, options = in_bucket(folder, "small")
    shutil.rmtree(cache_dir := folder / f"cache {os.getpid()}", ignore_errors=True)
    return partial(cw.mount(url, cache_dir, storage_options=options).stream, 256, True)


PROPHESEE, DVXPLORER, DAVIS = "Prophesee 640x480", "DVXplorer 320x240", "DAVIS 240x180"
WORK = {
    **{f"{name}: one row": partial(rows, name) for name in (*BATCH, "deleted")},
    **{f"{name}: random batch": partial(batches, name) for name in (*BATCH, "deleted")},
    **{f"{name}: scan": partial(epoch, name, False) for name in (*BATCH, "deleted")},
    **{f"{name}: shuffled epoch": partial(epoch, name, True) for name in BATCH},
    **{f"{name}: open to first row": partial(opening, name) for name in BATCH},
    **{f"{name}: cold epoch": partial(cold_epoch, name) for name in BATCH},
    **{f"{name}: S3 epoch": partial(s3_epoch, name) for name in BATCH},
    **{f"{name}: ingest": partial(ingest, name, False) for name in BATCH},
    "small: append": partial(ingest, "small", True),
    "small: `Loader`": partial(loader, 0),
    "small: `Loader` with workers": partial(loader, 2),
    "small: cold batch from S3": s3_batch,
    "small: later epoch on a mount": mount_epoch,
    "small: random batch from S3": partial(s3_rows, picks(samples.SMALL_ROWS, 256)),
    "small: every other row from S3": partial(s3_rows, slice(0, 2000, 2)),
    "json: 300 small commits from S3": s3_commits,
    "small: one row, beside a busy thread": beside_a_thread,
    "small: random batch of a saved view": saved_view,
    "events: shapes": shapes,
    "events: windows by index": partial(digit_windows, False),
    "events: windows, streamed": partial(digit_windows, True),
    "arrays of 8 MiB": large_arrays,
    "numbers: append": append_numbers,
    "small: a slice of 20,000 rows": large_slices,
    "12-byte rows": tiny_rows,
    "past the budget of open chunks": past_the_budget,
    "COCO masks": masks,
    "COCO crops": coco_crops,
    "patches": partial(patches, 32, None, False),
    "patches by index": partial(patches, 32, None, True),
    "patches, side 64": partial(patches, 64, None, False),
    "patches with blosc": partial(patches, 32, "blosc", False),
    "Prophesee windows": partial(windows, PROPHESEE, 60, False),
    "DVXplorer windows": partial(windows, DVXPLORER, 1000, False),
    "DAVIS windows": partial(windows, DAVIS, 2000, False),
    "DAVIS windows, streamed": partial(windows, DAVIS, 1000, True),
    "10 ms of a recording": short_windows,
    "N-MNIST, binned": binning,
    "N-MNIST, augmented": partial(augmenting, None),
    "Prophesee, augmented": partial(augmenting, PROPHESEE),
    "DAVIS, augmented": partial(augmenting, DAVIS),
    "a query": query,
    "`add_column(values=)`": add_column,
    "`merge`": merge,
    "branch, diff and merge": branches,
    "`concat` in a loop": concat_in_a_loop,
    "a second of a WAV": sound,
}

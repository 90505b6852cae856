"""Our side of the published benchmarks, shortened, for `shortcuts.py` to time.

Each function stores its data in `folder` unless it is there, and returns a function that does the
work and returns an iterable of results.
"""

import ctypes
import io
import json
import os
import shutil
import threading
from functools import partial
from itertools import count, islice

import numpy as np

import chunkwell as cw
import samples
import workloads
from chunkwell.read import cache
from chunkwell.spikes import Frames
from chunkwell.transforms import Normalize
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


def past_the_budget(folder):
    cache.open_chunks.limit = 100_000  # A sixth of these chunks.
    ds = dataset(folder, "small")
    return partial(map, ds.__getitem__, list(picks(len(ds), (100, 16))))


def batches(name, folder):
    ds = dataset(folder, name)
    return partial(map, ds.__getitem__, list(picks(len(ds), (100, BATCH[name]))))


def epoch(name, folder):
    ds = dataset(folder, name)
    return partial((ds.select(slice(160)) if name == "seg" else ds).stream, BATCH[name], True)


def opening(name, folder):
    dataset(folder, name)
    return lambda: (cw.open(folder / name)[0] for _ in range(200))


def cold_epoch(name, folder):
    dataset(folder, name).close()
    return lambda: evict(folder / name) or cw.open(folder / name).stream(BATCH[name], True)


def tiny_rows(folder):
    from limits import tiny_dataset

    ds = stored(folder / "tiny", partial(tiny_dataset, rows=5_000_000))
    workloads.drain(islice(ds.stream(256, True), 2000))
    return lambda: islice(ds.stream(256, True), 400)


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


def rotated_photos(folder):
    def write(path):
        from PIL import Image

        (exif := Image.Exif())[0x112], files = 6, []
        for row in islice(samples.seg_rows(), 20):
            Image.open(io.BytesIO(row["image"])).save(file := io.BytesIO(), "jpeg", exif=exif)
            files.append(file.getvalue())
        extended(path, {"image": cw.Image()}, {"image": files})

    return partial(map, stored(folder / "rotated", write).__getitem__, range(20))


def coco_crops(folder):
    ds = stored(folder / "coco", partial(cw.ingest, samples.DATA / "coco/tiny_coco", report=len))
    objects = ["masks", "boxes", "labels"]
    ds = ds.select([row for row, one in enumerate(ds["labels"]) if len(one)], ["image", *objects])
    crop = cw.crops.RandomResized(224, instances=objects)
    return partial(ds.stream, 16, True, crop=crop, threads=0)


def small_photos(file_format, folder, **options):
    def write(path):
        from PIL import Image

        files = [row["image"] for row, _ in samples.photos()]
        pictures = [Image.open(io.BytesIO(file)).resize((64, 64)) for file in files]
        extended(path, {"image": cw.Image("RGB", format=file_format)}, {"image": pictures * 40})

    return partial(stored(folder / f"small {file_format}", write).stream, 256, **options)


def pixels(count, side, folder, **options):
    def write(path):
        values = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
        extended(path, {"x": cw.Tensor("uint8", values.shape[1:])}, {"x": values})

    return partial(stored(folder / f"pixels {side}", write).stream, 256, True, **options)


def without_huge_pages(folder):
    """As on the many machines that have none. With them, page faults cost little."""
    ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE
    return pixels(5000, 128, folder, transform={"x": Normalize(0.5, 0.25)})


def framed(folder):
    frames = Frames(samples.SENSOR, "10ms", 30)
    return partial(dataset(folder, "events").stream, 256, True, transform=frames)


def stored_tokens(folder):
    def write(path):
        tokens = [np.arange(size, dtype="int32") for size in picks(2000, 10_000)]
        extended(path, {"tokens": cw.Tensor("int32", (None,))}, {"tokens": tokens})

    return stored(folder / "tokens", write)


def padded_tokens(folder):
    return partial(stored_tokens(folder).stream, 32, True, pad="tokens")


def packed_tokens(folder):
    return partial(stored_tokens(folder).pack("tokens", 512).stream, 16, True)


def patches(folder):
    def write(path):
        from crops import volume

        kind = cw.Tensor("int16", tile=(32, 32, 32), compression=None)
        extended(path, {"ct": kind}, {"ct": [volume(0), volume(1)]})

    view = stored(folder / "volumes", write).select([0, 1] * 40)
    return partial(view.stream, 4, crop=cw.crops.Patch((64, 64, 64)), threads=0)


def recording(folder, name):
    def write(path):
        import windows

        real, kind = windows.real_recording(folder, name)
        windows.stored(path, kind, windows.repeated(real, windows.RECORDINGS[name][1]))

    return stored(folder / name, write)


def windows(name, count, batch_size, folder):
    view = recording(folder, name).windows("events", "50ms", "1ms")
    starts = picks(len(view), count).tolist()
    if batch_size:
        return partial(view.select(starts, ["events"]).stream, batch_size)
    return partial(map, view["events"].__getitem__, starts)


def digit_windows(is_streamed, folder):
    view = dataset(folder, "events").select(slice(500)).windows("events", "50ms")
    return partial(view.stream, 16) if is_streamed else partial(map, view.__getitem__, range(2000))


def augmenting(name, folder):
    from windows import pipelines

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


def by_id(name, folder):
    ids = (ds := dataset(folder, name)).ids[picks(len(ds), 200_000)]
    return lambda: [len(cw.open(folder / name).select(ids=ids)) for _ in range(9)]


def analysed(dtype, shape, call, folder):
    def write(path):
        numbers = np.random.default_rng(0).integers(
            0, 900_000, (50_000 if shape else 10**6, *shape)
        )
        extended(path, {"x": cw.Tensor(dtype, shape)}, {"x": numbers / 1000})

    ds = stored(folder / f"analysed {dtype} {shape}", write)
    return lambda: [call(ds) for _ in range(5)]


def nearest(ds):
    return ds.nearest("x", np.arange(768)).indices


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


def append_bfloat16(folder):
    from ml_dtypes import bfloat16

    paths = (folder / f"bfloat16 {number} {os.getpid()}" for number in count())
    states = list(np.random.default_rng(0).random((20, 256, 768)).astype(bfloat16))
    schema = {"x": cw.Tensor("bfloat16", (None, 768))}
    return lambda: [extended(next(paths), schema, {"x": states})[-1]["x"].tobytes()]


def wide_diff(folder):
    def write(path):
        columns = {f"x{number}": np.arange(100_000) for number in range(50)}
        ds = extended(path, dict.fromkeys(columns, cw.Tensor("int64", ())), columns)
        with ds.writer() as writer:
            writer.update(0, {"x0": 7})

    ds = stored(folder / "wide", write)
    return lambda: [ds.diff(1).updated]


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


def video_windows(folder):
    def write(path):
        import media

        file = media.pan(folder / "pan.mp4", (160, 120), 500, 250)
        extended(path, {"x": cw.VideoFile()}, [{"x": file}])

    view = stored(folder / "video", write).windows("x", "1s")
    return lambda: (row["x"] for row in view)


def sound_windows(is_streamed, folder):
    def write(path):
        import media

        extended(path, {"x": cw.Audio()}, [{"x": media.long_sound(folder / "long.m4a", 120)}])

    view = stored(folder / "aac", write).windows("x", "1s")
    return lambda: (one["x"] for one in (view.stream(4) if is_streamed else view))


def short_sound(folder):
    rows = [{"x": (picks(9999, 16_000).astype(np.int16), 16_000)}]
    ds = stored(folder / "short sound", lambda path: extended(path, {"x": cw.Audio()}, rows))
    return partial(map, ds.__getitem__, [0] * 500)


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


def s3_every_other_row(folder):
    url, options = in_bucket(folder, "small")
    ds = cw.open(url, storage_options=options)
    return lambda: [ds[:2000:2]]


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


PROPHESEE, DAVIS = "Prophesee 640x480", "DAVIS 240x180"


def on_table(work, folder):
    import tables

    ds = stored(folder / "mixed", lambda path: extended(path, tables.SCHEMA, tables.table()))
    return lambda: [work(ds)]


def append_floats(folder):
    paths, row = (
        (folder / f"{n} {os.getpid()}" for n in count()),
        {str(n): n / 3 for n in range(200)},
    )
    schema = dict.fromkeys(row, cw.Tensor("float64", ()))
    return lambda: [extended(next(paths), schema, iter([row] * 500))[-1]]


def tiny_extends(folder):
    paths = (folder / f"{n} {os.getpid()}" for n in count())

    def work():
        with (ds := cw.create(next(paths), {"n": cw.Tensor("int64", ())})).writer() as writer:
            for number in range(3000):
                writer.extend({"n": [number]})
        return [ds[-1]]

    return work


def import_table(suffix, folder):
    import tables

    source, paths = folder / f"table.{suffix}", (folder / f"{n} {os.getpid()}" for n in count())
    if not source.exists():
        tables.save(tables.table(100_000), source)
    return lambda: [cw.ingest(source, next(paths))[-1]]


WORK = {
    "table: `to_arrow`": partial(on_table, lambda ds: ds.to_arrow()[-9:].to_pylist()),
    "table: columns": partial(on_table, lambda ds: [ds[name][:][-1] for name in ds.columns]),
    "numbers: one row to each `extend`": tiny_extends,
    "floats: append": append_floats,
    "import CSV": partial(import_table, "csv"),
    "import JSON Lines": partial(import_table, "jsonl"),
    "import Parquet": partial(import_table, "parquet"),
    **{f"{name}: one row": partial(rows, name) for name in (*BATCH, "deleted")},
    **{f"{name}: random batch": partial(batches, name) for name in BATCH},
    **{f"{name}: shuffled epoch": partial(epoch, name) for name in BATCH},
    **{f"{name}: open to first row": partial(opening, name) for name in BATCH},
    **{f"{name}: cold epoch": partial(cold_epoch, name) for name in BATCH},
    **{f"{name}: S3 epoch": partial(s3_epoch, name) for name in BATCH},
    **{f"{name}: ingest": partial(ingest, name, False) for name in BATCH},
    "small: random batch, past the budget": past_the_budget,
    "small: append": partial(ingest, "small", True),
    "small: later epoch on a mount": mount_epoch,
    "small: every other row from S3": s3_every_other_row,
    "json: 300 small commits from S3": s3_commits,
    "small: one row, beside a busy thread": beside_a_thread,
    "small: random batch of a saved view": saved_view,
    "events: shapes": shapes,
    "events: windows by index": partial(digit_windows, False),
    "events: windows, streamed": partial(digit_windows, True),
    "arrays of 8 MiB": large_arrays,
    "numbers: append": append_numbers,
    "bfloat16: ingest": append_bfloat16,
    "a diff of 50 columns": wide_diff,
    "12-byte rows": tiny_rows,
    "COCO crops": coco_crops,
    "small photos, cropped": partial(small_photos, "jpeg", crop=cw.crops.RandomResized(32)),
    "thumbnails, cropped": partial(pixels, 5000, 32, crop=cw.crops.Center(28, columns=["x"])),
    "pixels, normalised without huge pages": without_huge_pages,
    "reading PNG": partial(small_photos, "png"),
    "events to frames": framed,
    "packed tokens": packed_tokens,
    "padded tokens": padded_tokens,
    "patches": patches,
    "photos with an EXIF rotation": rotated_photos,
    "Prophesee windows": partial(windows, PROPHESEE, 60, None),
    "DAVIS windows": partial(windows, DAVIS, 2000, None),
    "DAVIS windows, streamed": partial(windows, DAVIS, 1000, 16),
    "DAVIS windows, in large batches": partial(windows, DAVIS, 12_000, 256),
    "Prophesee, augmented": partial(augmenting, PROPHESEE),
    "a query": query,
    "nearest float16": partial(analysed, "float16", (768,), nearest),
    "nearest float32": partial(analysed, "float32", (768,), nearest),
    "equal scalars": partial(analysed, "float64", (), lambda ds: len(ds.duplicates("x"))),
    "described scalars": partial(analysed, "float64", (), lambda ds: ds.describe("x").mean),
    "`add_column(values=)`": add_column,
    "`merge`": merge,
    "rows by id": partial(by_id, "small"),
    "rows by id, after deletes": partial(by_id, "deleted"),
    "branch, diff and merge": branches,
    "a second of a WAV": sound,
    "a whole short WAV": short_sound,
    "a video's windows in order": video_windows,
    "a sound's windows in order": partial(sound_windows, False),
    "a sound's windows, streamed": partial(sound_windows, True),
}

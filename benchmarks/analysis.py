"""Statistics, nearest rows, duplicates and fair splits, beside NumPy, Lance and DuckDB."""

import io
import threading
import time
from functools import partial

import duckdb
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import chunkwell as cw
from chunkwell_encoders.codecs.casting import dtype_named
from harness import each, in_new_process, interleave, main, private_megabytes, ratios, report

WIDTH, FILE_ROWS = 768, 32_768


def stored(path, kind, values):
    with (ds := cw.create(path, {"x": kind})).writer() as writer:
        writer.extend({"x": values})
    return ds


def vectors(count, width=WIDTH):
    return np.random.default_rng(0).standard_normal((count, width), np.float32)


def compare(work, times, top, bottom, **target):
    note = f"{each(times[top], 1, 'ms')} against {each(times[bottom], 1, 'ms')}"
    report(work, ratios(times[top], times[bottom]), note=note, **target)


def with_peak_megabytes(work):
    """The most private memory that `work` adds."""
    before, seen, done = private_megabytes(), [], threading.Event()

    def watch():
        while not done.wait(0.01):
            seen.append(private_megabytes())

    (watcher := threading.Thread(target=watch)).start()
    work()
    done.set(), watcher.join()
    return max(seen) - before


def megabytes_of(path, call, *arguments):
    return with_peak_megabytes(partial(getattr(cw.open(path), call), "x", *arguments))


def nearest(folder):
    for count, width in (1_000_000, WIDTH), (20_000, 384):
        every = vectors(count, width)
        query, name = every[7] + every[8], f"{count:,} × {width}"
        ds = stored(folder / name, cw.Tensor("float32", (width,)), every)
        table = pa.table({"x": pa.FixedSizeListArray.from_arrays(every.reshape(-1), width)})
        # Lance searches many files twice as fast as one.
        peer = lance.write_dataset(table, folder / f"{count}.lance", max_rows_per_file=FILE_ROWS)

        def by_numpy(metric, every=every, query=query):
            found = -(every @ query)
            if metric != "dot":
                squares = np.matmul(every[:, None, :], every[:, :, None])[:, 0, 0]
                found = found / np.sqrt(squares) if metric == "cosine" else squares + 2 * found
            best = found.argpartition(10)[:10]
            return best[found[best].argsort()].tolist()

        def by_lance(metric, peer=peer, query=query):
            wanted = {"column": "x", "q": query, "k": 10, "metric": metric, "use_index": False}
            options = {"with_row_id": True, "disable_scoring_autoprojection": True}
            found = peer.to_table(["_distance"], nearest=wanted, **options)["_rowid"].to_pylist()
            return [(one >> 32) * FILE_ROWS + one % 2**32 for one in found]

        def ours(metric, ds=ds, query=query):
            return ds.nearest("x", query, 10, metric).indices.tolist()

        for metric in "cosine", "l2", "dot":
            ways = {"ours": ours, "NumPy": by_numpy, "Lance": by_lance}
            assert ours(metric) == by_numpy(metric) == by_lance(metric)
            t = interleave({key: partial(way, metric) for key, way in ways.items()})
            compare(f"`nearest`, {name}, {metric}: Lance over ours", t, "Lance", "ours", at_least=2)
            compare(f"`nearest`, {name}, {metric}: over NumPy", t, "ours", "NumPy", at_most=2)
        anew = {"ours": lambda name=name, q=query: cw.open(folder / name).nearest("x", q)}
        anew["Lance"] = lambda peer=peer: by_lance("cosine", lance.dataset(peer.uri))
        t = interleave(anew)
        compare(f"`nearest`, {name}, opened anew: Lance over ours", t, "Lance", "ours", at_least=2)
        if width == WIDTH:
            for dtype in "float16", "bfloat16", "int8":
                narrow = (every * np.float32(20)).clip(-127, 127).astype(dtype_named(dtype))
                other = stored(folder / dtype, cw.Tensor(dtype, (width,)), narrow)
                ways = {dtype: partial(ours, "cosine", other), "float32": partial(ours, "cosine")}
                compare(f"`nearest`, {dtype} over float32", interleave(ways), dtype, "float32")
            grown = in_new_process(megabytes_of, str(folder / name), "nearest", query.tolist())
            report(f"`nearest`, {name}: MB of private memory", grown)
            grown = in_new_process(megabytes_of, str(folder / name), "describe")
            report(f"`describe`, {name}: MB of private memory", grown)


def bare_products(units, side=2048):
    """Each pair's product once, in blocks, into memory that is reused."""
    out = np.empty(side * side, np.float32)
    for first in range(0, len(units), side):
        for second in range(0, first + 1, side):
            ours, theirs = units[first : first + side], units[second : second + side]
            np.matmul(ours, theirs.T, out[: len(ours) * len(theirs)].reshape(len(ours), -1))


def near_duplicates(folder):
    every = vectors(100_000)
    every[50_000:51_000] = every[:1000] + 0.1 * every[1000:2000]
    ds = stored(folder / "near", cw.Tensor("float32", (WIDTH,)), every)

    def ours():
        assert ds.duplicates("x", 0.95) == [[row, row + 50_000] for row in range(1000)]

    t = interleave({"ours": ours, "bare": partial(bare_products, every)}, 2)
    compare("near-duplicates of 100,000, over the bare products", t, "ours", "bare", at_most=1.3)
    grown = in_new_process(megabytes_of, str(folder / "near"), "duplicates", 0.95)
    report("near-duplicates of 100,000: MB of private memory", grown, at_most=1000)


def equal_photos(folder):
    rng, files = np.random.default_rng(0), []
    for _ in range(500):
        picture = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        picture.resize((320, 240), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    # Bytes after a JPEG's end make it another file. The last 10,000 repeat the first.
    photos = (files[row % 500] + str(row % 90_000).encode() for row in range(100_000))
    ds = stored(folder / "photos", cw.Image("RGB"), list(photos))

    def ours():
        assert ds.duplicates("x") == [[row, row + 90_000] for row in range(10_000)]

    t = interleave({"ours": ours, "verify": ds.verify}, 2)
    compare("equal photos among 100,000, over `verify`", t, "ours", "verify", at_most=1.5)

    def by_loop():
        sums = np.zeros((2, 3))
        for batch in ds.select(slice(5000)).stream(64):
            pixels = np.concatenate(batch["x"]).reshape(-1, 3).T.astype(np.float32, order="C")
            sums += pixels.sum(1), np.einsum("ij,ij->i", pixels, pixels)

    t = interleave({"ours": partial(ds.select(slice(5000)).describe, "x"), "loop": by_loop}, 3)
    compare("`describe` of 5,000 photos, over a stream and NumPy's sums", t, "ours", "loop")


def scalars(folder):
    rng = np.random.default_rng(0)
    columns = {
        "float64": rng.lognormal(size=10_000_000),
        "int32": rng.integers(0, 1000, 10_000_000, np.int32),
        "float32, a tenth None": pa.array(
            rng.standard_normal(10_000_000, np.float32), mask=rng.random(10_000_000) < 0.1
        ),
        "float64 of 100,000 rows": rng.lognormal(size=100_000),
    }
    for number, (name, values) in enumerate(columns.items()):
        table, file = pa.table({"x": values}), folder / f"{number}.parquet"
        pq.write_table(table, file)
        kind = cw.Tensor(table["x"].type.to_pandas_dtype(), (), nullable="None" in name)
        stored(path := folder / f"scalars {number}", kind, table["x"])

        def ours(path=path):
            return (found := cw.open(path).describe("x")).mean, found.quantile([0.25, 0.5, 0.75])

        def theirs(file=file):
            return duckdb.sql(f"SUMMARIZE FROM '{file}'").fetchall()

        assert np.isclose(ours()[0], float(theirs()[0][5]))
        t = interleave({"ours": ours, "DuckDB": theirs})
        compare(f"`describe`, {name}, over `SUMMARIZE`", t, "ours", "DuckDB", at_most=1)


def splits(folder):
    rng, count = np.random.default_rng(0), 1_000_000
    names = [str(number) for number in range(1000)]
    schema = {"label": cw.Label(names), "tags": cw.Labels(names), "scene": cw.Text()}
    with (ds := cw.create(folder / "splits", schema)).writer() as writer:
        tags = rng.zipf(1.5, (count, 3)) % 1000
        scenes = list(map(str, rng.integers(0, count // 20, count)))
        writer.extend({"label": rng.integers(0, 1000, count), "tags": tags, "scene": scenes})
    ways = {"stratify": "label"}, {"stratify": "tags"}, {"groups": "scene"}
    for options in *ways, ways[1] | ways[2]:
        started = time.perf_counter()
        ds.split(0.8, 0.1, 0.1, **options)
        report(f"`split` of a million rows, {options}: seconds", time.perf_counter() - started)


if __name__ == "__main__":
    main(nearest, near_duplicates, equal_photos, scalars, splits)

"""Tables of small values: importing, writing, reading, exporting, editing and querying them.

Ratios are our CPU time over the peer's. `ROWS=10000 python benchmarks/tables.py` sets the size.
"""

import itertools
import json
import os
import shutil
import time

os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import duckdb
import h5py
import lance
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from pycocotools import mask as coco_masks

import chunkwell as cw
from harness import each, interleave, main, ratios, report
from samples import DATA

ROWS = int(os.environ.get("ROWS", 1_000_000))
FLOAT = cw.Tensor("float64", ())
SCHEMA = {
    "id": cw.Tensor("int64", ()),
    "score": FLOAT,
    "gappy": cw.Tensor("float64", (), nullable=True),
    "name": cw.Text(),
    "tokens": cw.Tensor("int64", (None,)),
}


def table(rows=ROWS):
    rng = np.random.default_rng(0)
    ends = np.append(0, rng.integers(0, 8, rows).cumsum()).astype(np.int32)
    names = pa.array(rng.integers(0, 10**6, rows)).cast(pa.string())
    return pa.table(
        {
            "id": np.arange(rows),
            "score": rng.random(rows),
            "gappy": pa.array(rng.random(rows), mask=rng.random(rows) < 0.1),
            "name": pa.compute.binary_join_element_wise("item", names, " "),
            "tokens": pa.ListArray.from_arrays(ends, rng.integers(0, 50_000, ends[-1])),
        }
    )


def save(rows, path):
    """Saves a table in the format of the path's suffix. CSV has no lists."""
    if path.suffix == ".parquet":
        pq.write_table(rows, path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(rows.drop_columns("tokens"), path)
    else:
        duckdb.from_arrow(rows).query("t", f"COPY t TO '{path}'")
    return path


def written(path, schema, rows):
    with (ds := cw.create(path, schema)).writer() as writer:
        writer.extend(rows)
    return ds


def compare(folder, work, ours, peers, at_most=None, prepare=None):
    """Times two functions of a path that is free, or that `prepare` has filled."""
    place = folder / "scratch"

    def clear():
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
        if prepare:
            prepare(place)

    contenders = {"ours": lambda: ours(place / "ours"), "peer": lambda: peers(place / "peer")}
    times = interleave(contenders, 3 if ROWS > 10**6 else 5, clear, time.process_time)
    note = f"{each(times['ours'], 1, 'ms')} against {each(times['peer'], 1, 'ms')}"
    report(work, ratios(times["ours"], times["peer"]), at_most=at_most, note=note)


def imports(folder):
    def beside_lance(work, source, read, at_most):
        def peer(path):
            lance.write_dataset(read(source), path)

        compare(folder, f"import {work}", lambda path: cw.ingest(source, path), peer, at_most)

    given = table()
    parquet, sheet, lines = (
        save(given, folder / f"t.{one}") for one in ("parquet", "csv", "jsonl")
    )
    beside_lance("Parquet / Lance", parquet, pq.read_table, 1.5)
    beside_lance("a DataFrame / Lance", given.to_pandas(), lambda frame: frame, 1.5)
    beside_lance("a Hugging Face dataset / Lance", datasets.Dataset(given), lambda it: it, 1.5)
    beside_lance("CSV, with no lists / pyarrow and Lance", sheet, pyarrow.csv.read_csv, 3)
    beside_lance("JSON Lines / pyarrow and Lance", lines, pyarrow.json.read_json, 3)


def arrays(folder):
    vectors = np.random.default_rng(0).random((ROWS, 16), np.float32)
    np.save(folder / "vectors.npy", vectors)
    with h5py.File(folder / "vectors.h5", "w") as file:
        file["array"] = vectors

    def read_hdf5(path):
        with h5py.File(path) as file:
            return file["array"][:]

    for name, read in ("vectors.npy", np.load), ("vectors.h5", read_hdf5):
        source, schema = folder / name, {"array": cw.Tensor("float32", (16,))}
        compare(
            folder,
            f"import stacked {source.suffix} / reading it and `extend`",
            lambda path, source=source: cw.ingest(source, path, stacked=True),
            lambda path, s=source, k=schema, read=read: written(path, k, {"array": read(s)}),
            1.5,
        )


def writes(folder):
    given, rng = table(), np.random.default_rng(0)
    wide = pa.table({f"c{n}": rng.random(ROWS // 20) for n in range(200)})
    wide_schema = dict.fromkeys(wide.column_names, FLOAT)
    for work, rows in {
        "nullable floats": given.select(["gappy"]),
        "text": given.select(["name"]),
        "200 columns, of a twentieth of the rows": wide,
        "the table": given,
    }.items():
        schema = {name: (SCHEMA | wide_schema)[name] for name in rows.column_names}
        compare(
            folder,
            f"`extend` with {work} / Parquet",
            lambda path, rows=rows, schema=schema: written(path, schema, rows),
            lambda path, rows=rows: pq.write_table(rows, path),
            1.5,
        )
    for name in "gappy", "name":
        listed = {name: given[name].to_pylist()}
        compare(
            folder,
            f"`extend` with a Python list, `{name}` / Parquet",
            lambda path, name=name, listed=listed: written(path, {name: SCHEMA[name]}, listed),
            lambda path, listed=listed: pq.write_table(pa.table(listed), path),
            1.5,
        )
    rows, paths = wide[:500].to_pylist() * 10, (folder / f"wide {n}" for n in itertools.count())

    def append():
        with cw.create(next(paths), wide_schema).writer() as writer:
            for row in rows:
                writer.append(row)

    times = interleave({"": append}, 3, clock=time.process_time)[""]
    report("`append` of 200 Python floats, in µs", [t / len(rows) * 1e6 for t in times], None, 300)


def reads(folder):
    written(ours := folder / "read", SCHEMA, given := table())
    peers = lance.write_dataset(given, folder / "read.lance").uri

    def read(*names):
        return lance.dataset(peers).to_table(list(names) or None)

    def as_list(name):
        return read(name)[name].to_pylist()

    for work, own, other in [
        ("`to_arrow`", lambda ds: ds.to_arrow(), read),
        ("`to_arrow` of nullable floats", lambda ds: ds.to_arrow(["gappy"]), lambda: read("gappy")),
        ("`to_pandas`", lambda ds: ds.to_pandas(), lambda: read().to_pandas()),
        ("`[:]` of floats", lambda ds: ds["score"][:], lambda: read("score")[0].to_numpy()),
        ("`[:]` of nullable floats, a list", lambda ds: ds["gappy"][:], lambda: as_list("gappy")),
        ("`[:]` of text, a list", lambda ds: ds["name"][:], lambda: as_list("name")),
        ("`[:]` of lists", lambda ds: ds["tokens"][:], lambda: read("tokens")[0].to_numpy()),
    ]:
        pair = lambda _, own=own: own(cw.open(ours)), lambda _, other=other: other()
        compare(folder, f"{work} / Lance", *pair, 1.5)
    compare(
        folder,
        "export to Parquet / Lance to Parquet",
        lambda path: cw.open(ours).export(path, "parquet"),
        lambda path: pq.write_table(read(), path),
        1.5,
    )
    pq.write_table(given, parquet := folder / "read.parquet")
    compare(
        folder,
        "export to JSON Lines / DuckDB from Parquet",
        lambda path: cw.open(ours).export(path, "jsonl"),
        lambda path: duckdb.sql(f"COPY (FROM '{parquet}') TO '{path}' (FORMAT json)"),
        3,
    )


def edits(folder):
    rng, half = np.random.default_rng(1), table(ROWS // 2)

    def copies(of, deletes=False):
        ds, other = written(folder / "ours", SCHEMA, of), lance.write_dataset(of, folder / "peer")
        if deletes:
            with ds.writer() as writer:
                writer.delete(slice(0, None, 100))
            other.delete("id % 100 = 0")
        source = folder / f"source {len(of)} {deletes}"
        source.mkdir()
        for name in "ours", "peer":
            (folder / name).rename(source / name)
        return lambda place: shutil.copytree(source, place, dirs_exist_ok=True)

    def merges(frame):
        def ours(path):
            with cw.open(path).writer() as writer:
                writer.merge(frame, on="id")

        def peer(path):
            lance.dataset(path).merge_insert("id").when_matched_update_all().execute(frame)

        return ours, peer

    def update_each(path):
        with cw.open(path).writer() as writer:
            for row in listed:
                writer.update(row["id"], {"gappy": row["gappy"], "name": row["name"]})

    def compact_lance(path):
        lance.dataset(path).optimize.compact_files(materialize_deletions_threshold=0)

    prepare, count = copies(half), ROWS // 100
    few = table(count).select(["gappy", "name"])
    few = few.append_column("id", [rng.permutation(len(half))[:count]])
    listed, work = few.to_pylist(), "a fiftieth of half the rows, scattered"
    compare(folder, f"`merge` into {work} / Lance", *merges(few), 3, prepare)
    compare(folder, f"`update` each of {work} / Lance", update_each, merges(few)[1], 3, prepare)
    prepare = copies(half, deletes=True)
    compare(
        folder, "`compact` / Lance", lambda p: cw.open(p).compact(), compact_lance, 1.5, prepare
    )

    prepare, values = copies(table()), rng.random(ROWS)
    compare(
        folder,
        "`add_column(values=)` / Lance",
        lambda path: cw.open(path).add_column("new", FLOAT, values=values),
        lambda path: lance.dataset(path).add_columns(pa.table({"new": values}).to_reader()),
        1,
        prepare,
    )
    every = pa.table({"id": rng.permutation(ROWS), "score": values})
    compare(folder, "`merge` into every row / Lance", *merges(every), 1, prepare)


def queries(folder):
    given = table().drop_columns("tokens")
    documents = [
        {"frame": n, "camera": f"cam {n % 7}", "size": {"w": n % 1000}} for n in range(ROWS)
    ]
    schema = {name: SCHEMA[name] for name in given.column_names} | {"meta": cw.Json()}
    ds = written(
        folder / "asked", schema, {n: given[n] for n in given.column_names} | {"meta": documents}
    )
    other = lance.write_dataset(given, folder / "asked.lance")
    for work, text, at_most in [
        ("scalars", "score > 0.5 AND id % 3 = 0", 1),
        ("nullable floats", "gappy > 0.5", 1),
        ("text", "name LIKE '%123%'", 2),
    ]:
        compare(
            folder,
            f"a query on {work} / Lance",
            lambda _, text=text: ds.query(text),
            lambda _, text=text: other.to_table([], text, with_row_id=True),
            at_most,
        )
    texts = pa.array(map(json.dumps, documents), pa.json_())
    pq.write_table(pa.table({"meta": texts}), parquet := folder / "asked.parquet")
    sql = f"SELECT file_row_number FROM '{parquet}' WHERE (meta->>'$.size.w')::INT > 900"
    compare(
        folder,
        "a query on a JSON field / DuckDB on Parquet",
        lambda _: ds.query("meta.size.w > 900"),
        lambda _: duckdb.sql(sql).fetchnumpy(),
        2,
    )


def polygons(folder):
    """Fifty real photos' annotations, twenty times over."""
    if not (source := DATA / "coco/tiny_coco").exists():
        return
    content = json.loads((source / "annotations/instances_train2017.json").read_text())
    photos, objects = content["images"], content["annotations"]
    content["images"] = [one | {"id": f"{one['id']} {n}"} for n in range(20) for one in photos]
    objects = [a | {"image_id": f"{a['image_id']} {n}"} for n in range(20) for a in objects]
    for name, change in ("with", {}), ("without", {"segmentation": []}):
        changed = [one | change for one in objects]
        (folder / f"{name}.json").write_text(json.dumps(content | {"annotations": changed}))
    paths = (folder / f"coco {n}" for n in itertools.count())

    def ours(name):
        cw.ingest(folder / f"{name}.json", next(paths), images=source / "train2017", report=len)

    def peer():
        found = json.loads((folder / "with.json").read_text())
        sizes = {one["id"]: (one["height"], one["width"]) for one in found["images"]}
        for one in found["annotations"]:
            runs = coco_masks.frPyObjects(one["segmentation"], *sizes[one["image_id"]])
            coco_masks.merge(runs) if isinstance(runs, list) else runs

    contenders = {"with": lambda: ours("with"), "without": lambda: ours("without"), "peer": peer}
    times = interleave(contenders, 5, clock=time.process_time)
    added = [a - b for a, b in zip(times["with"], times["without"], strict=True)]
    for work, own, at_most in ("what polygons add to", added, 3), ("all of", times["with"], None):
        note = f"{each(own, 1, 'ms')} against {each(times['peer'], 1, 'ms')}"
        report(
            f"{work} a COCO import / pycocotools' RLE",
            ratios(own, times["peer"]),
            None,
            at_most,
            note,
        )


if __name__ == "__main__":
    main(imports, arrays, writes, reads, edits, queries, polygons)

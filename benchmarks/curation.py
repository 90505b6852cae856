"""Queries, diffs and merges, beside Lance and beside DuckDB on Parquet."""

import itertools
from pathlib import Path

import duckdb
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import chunkwell as cw
from harness import bytes_in, each, in_new_process, interleave, main, ratios, report

ROWS = 1_000_000
NAMES = [f"class {number}" for number in range(80)]
SCORE = cw.Tensor("float32", ())
SCHEMA = {"id": cw.Tensor("int64", ()), "score": SCORE, "label": cw.Label(NAMES)}
CONDITION = "label = 'class 7' AND score > 0.5"


def columns(rows=ROWS):
    rng = np.random.default_rng(0)
    return {
        "id": np.arange(rows),
        "score": rng.random(rows, np.float32),
        "label": rng.integers(0, len(NAMES), rows),
    }


def stored(path, rows=ROWS):
    with cw.create(path, SCHEMA).writer() as writer:
        writer.extend(columns(rows))
    return cw.open(path)


def as_arrow():
    given = columns()
    return pa.table(given | {"label": pa.array(NAMES).take(given["label"])})


def queries(folder):
    """Each contender opens its data, and gives the numbers of the matching rows."""
    stored(ours := folder / "query")
    pq.write_table(as_arrow(), parquet := str(folder / "query.parquet"))
    lance.write_dataset(as_arrow(), plain := folder / "plain.lance")
    indexed = lance.write_dataset(as_arrow(), folder / "indexed.lance")
    indexed.create_scalar_index("label", "BITMAP")
    indexed.create_scalar_index("score", "BTREE")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})

    def in_duckdb(number, source):
        sql = f"SELECT {number} AS n FROM {source} WHERE {CONDITION}"
        return connection.execute(sql).fetchnumpy()["n"]

    def through_arrow():
        connection.register("lazy", cw.open(ours).arrow_dataset())
        return in_duckdb("_row", "lazy")

    def in_lance(path):
        found = lance.dataset(path).to_table(columns=[], filter=CONDITION, with_row_id=True)
        return found["_rowid"].to_numpy()

    def keeps(row):
        return row["label"] == 7 and row["score"] > 0.5

    contenders = {
        "query": lambda: cw.open(ours).query(CONDITION).indices,
        "`ds.filter`": lambda: cw.open(ours).filter(keeps, ["label", "score"]).indices,
        "Lance": lambda: in_lance(plain),
        "Lance with indexes": lambda: in_lance(folder / "indexed.lance"),
        "DuckDB on Parquet": lambda: in_duckdb("file_row_number", f"'{parquet}'"),
        "DuckDB on `arrow_dataset()`": through_arrow,
    }
    expected = contenders["query"]()
    assert all(np.array_equal(np.sort(run()), expected) for run in contenders.values())
    times = interleave(contenders, rounds=9)
    for name in list(contenders)[1:]:
        report(
            f"a query of a million rows, rate over {name}",
            ratios(times[name], times["query"]),
            at_least=30 if "filter" in name else None,
            note=f"{each(times['query'], 1, 'ms')} against {each(times[name], 1, 'ms')}",
        )


def branches(folder):
    """Ten times the rows, with the same few changes on each side."""
    sizes, numbers = (ROWS, 10 * ROWS), itertools.count()
    datasets = {rows: stored(folder / f"branches {rows}", rows) for rows in sizes}

    def cycle(ds):
        mine = ds.branch(name := f"b{(number := next(numbers))}")
        for side, row in (mine, 0), (ds, 1):
            with side.writer() as writer:
                writer.update(row, {"score": number + 1.0})
                writer.append({"id": -1, "score": 0, "label": 0})
        assert mine.diff("main").updated.tolist() == [0, 1]
        ds.merge_branch(name)

    before = bytes_in(folder)
    datasets[ROWS].branch("first")
    report("bytes that a dataset's first branch adds", bytes_in(folder) - before)
    times = interleave({rows: lambda ds=ds: cycle(ds) for rows, ds in datasets.items()}, rounds=5)
    work = "branch, edit both sides, diff and merge: time at 10 million rows over 1 million"
    report(work, ratios(times[sizes[1]], times[ROWS]), note=each(times[ROWS], 1, "ms"))


def peak_of_query(path, text):
    cw.open(path, pread=True).query(text)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def memory(folder):
    """Without maps, whose pages would count. The sort at 10 GB is ten times DuckDB's budget."""
    paths = []
    for rows in ROWS, 10 * ROWS:
        paths.append(path := str(folder / f"text {rows}"))
        with cw.create(path, {"text": cw.Text()}).writer() as writer:
            writer.extend({"text": f"{n * 7919 % rows:<1000}"} for n in range(rows))
    for work, text in ("a filter", "text LIKE '77 %'"), ("a sort", "ORDER BY text"):
        small, large = (in_new_process(peak_of_query, path, text) for path in paths)
        report(
            f"peak memory of {work}, on 10 GB of text over 1 GB",
            large / small,
            note=f"{large:,.0f} MB",
        )


if __name__ == "__main__":
    main(queries, branches, memory)

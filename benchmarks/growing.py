"""Finding rows by id, adding a column beside an appender, and a dataset of many small commits."""

import itertools
import multiprocessing
import time
from contextlib import contextmanager
from functools import partial

import numpy as np

import chunkwell as cw
from harness import each, interleave, main, ratios, report
from workloads import drain

NUMBER = cw.Tensor("int64", ())
SCHEMA = {"x": cw.Tensor("float32", (64,)), "y": NUMBER}
COMMITS, ROWS_IN_A_COMMIT = 20_000, 10


def extended(path, schema, rows):
    with (ds := cw.create(path, schema)).writer() as writer:
        writer.extend(rows)
    return ds


def by_id(folder):
    rng = np.random.default_rng(0)
    histories = {
        "only appends": (0, 0),
        "1% deleted": (1, 0),
        "20 compactions of deletes": (20, 20),
    }
    for total, (history, (deletes, compactions)) in itertools.product(
        (1_250_000, 12_500_000), histories.items()
    ):
        path = folder / f"ids {total} {history}"
        ds = extended(path, {"n": NUMBER}, {"n": np.arange(total)})
        for turn in range(deletes):
            with ds.writer() as writer:
                writer.delete(rng.integers(0, len(ds), total // 100 // deletes))
                writer.extend({"n": np.arange(total // 1000)})
            if turn < compactions:
                ds.compact()
        rows = rng.permutation(len(ds))[:1_000_000]
        ids = ds.ids[rows]
        assert np.array_equal(ds.select(ids=ids).indices, rows)
        works = {
            "select": lambda ds=ds, **picked: ds.select(**picked),
            "open, select and read": lambda p=path, **picked: cw.open(p).select(**picked)["n"][:],
        }
        for name, work in works.items():
            t = interleave({"id": partial(work, ids=ids), "number": partial(work, rows=rows)}, 11)
            title = f"a million of {total:,} rows, {history}: {name}, by id over by number"
            note = f"{each(t['id'], 1, 'ms')} against {each(t['number'], 1, 'ms')}"
            report(title, ratios(t["id"], t["number"]), at_most=3, note=note)


def rows_from(first, count):
    numbers = np.arange(first, first + count)
    return {"x": np.sin(numbers[:, None] + np.arange(64)).astype(np.float32), "y": numbers}


def append(path, commits, stop):
    with (ds := cw.open(path)).writer() as writer:
        for _ in itertools.takewhile(lambda _: not stop.is_set(), range(commits)):
            writer.extend(rows_from(len(ds), ROWS_IN_A_COMMIT))
            writer.commit()


@contextmanager
def appending(path, commits):
    context = multiprocessing.get_context("spawn")
    stop = context.Event()
    (appender := context.Process(target=append, args=(path, commits, stop))).start()
    try:
        yield appender
    finally:
        stop.set(), appender.join()
    assert appender.exitcode == 0


def epoch(path):
    drain(cw.open(path).stream(256, shuffle=True))


def small_commits(folder):
    rows = rows_from(0, COMMITS * ROWS_IN_A_COMMIT)
    extended(whole := folder / "at once", SCHEMA, rows)
    for upkeep, pause in {"no upkeep": None, "`compact` every second beside it": 1}.items():
        ds, started = cw.create(path := folder / upkeep, SCHEMA), time.perf_counter()
        with appending(path, COMMITS) as appender:
            while appender.join(pause) or appender.is_alive():
                ds.compact()
        seconds = time.perf_counter() - started
        report(f"{COMMITS:,} commits, {upkeep}: commits a second", COMMITS / seconds)
        assert all(np.array_equal(ds.refresh()[name][:], rows[name]) for name in rows)
        works = {"open": lambda path: drain(cw.open(path) for _ in range(50)), "epoch": epoch}
        for name, work in works.items():
            t = interleave({"grown": partial(work, path), "whole": partial(work, whole)})
            note = each(t["grown"], 50 if name == "open" else 1, "ms")
            title = f"{COMMITS:,} commits, {upkeep}: {name}, over the same rows written at once"
            report(title, ratios(t["grown"], t["whole"]), at_most=pause and 2, note=note)
        ds.close()
    started = time.perf_counter()
    cw.open(folder / "no upkeep").compact()
    report(f"seconds for one `compact` of {COMMITS:,} commits", time.perf_counter() - started)


def new_column(folder):
    ds = extended(path := folder / "embedded", SCHEMA, rows_from(0, 200_000))
    kind, names = cw.Tensor("float32", (256,), nullable=True), map(str, itertools.count())

    def embed(batch):
        time.sleep(0.002)  # Stands for a model on a GPU.
        return np.tile(batch["x"], 4)

    def seconds_a_row():
        started = time.perf_counter()
        ds.refresh().add_column(name := next(names), kind, embed, "x", batch_size=256)
        seconds, rows = time.perf_counter() - started, len(ds)
        assert np.array_equal(ds[name][-1], np.tile(ds["x"][-1], 4))
        ds.drop_column(name)
        return seconds / rows

    alone = [seconds_a_row() for _ in range(3)]
    with appending(path, 10**9):
        time.sleep(1)
        beside = [seconds_a_row() for _ in range(3)]
    report("`add_column` beside a busy appender over alone, time a row", ratios(beside, alone))


if __name__ == "__main__":
    main(by_id, small_commits, new_column)

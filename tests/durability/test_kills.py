import itertools
import multiprocessing
import os
import random
import time

import pytest

import chunkwell as cw
from support import SOAK, assert_same, make_row, write

SCHEMA = {"id": cw.Tensor("int64", ()), "json": cw.Json(), "fixed": cw.Tensor("uint16", (10, 8))}


def row(number):
    return {name: make_row(number % 60_000)[name] for name in SCHEMA}


def write_for_ever(ds, acknowledged, started):
    ds.refresh()
    started.set()
    while True:
        with ds.writer() as writer:
            writer.extend(map(row, range(len(ds), len(ds) + 3)))
        acknowledged.value = len(ds)


def read_for_ever(ds, reads):
    for seed in itertools.count():
        if len(ds.refresh()):
            picks = [-1, random.Random(seed).randrange(len(ds))]
            assert_same(list(ds.__getitems__(picks)), [row(pick % len(ds)) for pick in picks])
        reads.value += 1
        time.sleep(0.02)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("where", ["a folder", "S3"])
def test_every_acknowledged_commit_survives_kill_9(request, new_path, record_property, where):
    if where == "S3":
        ds = request.getfixturevalue("bucket").write(SCHEMA, [])
    else:
        ds = write(new_path(), SCHEMA, [], chunk_size=400)
    context, moments, kills = (
        multiprocessing.get_context("fork"),
        random.Random(0),
        100 if SOAK else 4,
    )
    acknowledged, reads = context.RawValue("q", 0), context.RawValue("q", 0)
    reader = context.Process(target=read_for_ever, args=(ds, reads))
    reader.start()
    try:
        for _ in range(kills):
            started = context.Event()
            writer = context.Process(target=write_for_ever, args=(ds, acknowledged, started))
            writer.start()
            try:
                assert started.wait(60)
                time.sleep(moments.uniform(0, 0.4 if where == "S3" else 0.05))
            finally:
                os.kill(writer.pid, 9)
                writer.join()
            assert writer.exitcode == -9
            assert len(ds.refresh()) >= acknowledged.value and len(ds) % 3 == 0
        finished = reads.value
        while reader.is_alive() and reads.value == finished:
            time.sleep(0.01)
        assert reader.is_alive()
    finally:
        reader.kill()
        reader.join()
    assert_same(list(ds.refresh()), list(map(row, range(len(ds)))))
    record_property(f"writers killed on {where}", kills)
    record_property(f"commits that landed on {where} meanwhile", ds.version)

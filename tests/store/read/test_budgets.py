"""What reading holds in memory and asks of the system, at and far past each limit."""

import time
from contextlib import contextmanager

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read import cache
from chunkwell.read.plan import plan_stored
from support import (
    assert_same,
    noise,
    numbered,
    peak_below,
    run_script,
    write,
)

ROW = cw.Tensor("uint8", (3072,))


@contextmanager
def limited(budget, limit):
    budget.evict_where(lambda _: True)
    before, budget.limit = budget.limit, limit
    try:
        yield
    finally:
        budget.limit = before


def test_a_scan_of_more_than_the_address_space_left(tmp_path):
    with cw.create(tmp_path / "ds", {"x": ROW}).writer() as writer:
        for fill in range(8):
            writer.extend({"x": np.full((10_000, 3072), fill, np.uint8)})
    code = """
        import resource, numpy as np, chunkwell as cw
        ds = cw.open("ds")
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (128 << 20),) * 2)
        for shuffle in False, True:
            print(sum(int(batch["x"][:, -1].sum()) for batch in ds.stream(64, shuffle)))
        ds.verify()
    """
    assert run_script(tmp_path, code).split() == ["280000", "280000"]


def test_past_the_budget_of_open_chunks_a_sweep_frees_many(new_path, monkeypatch):
    ds = numbered(new_path(), 400, chunk_size=8)
    view, sweeps = cw.concat([cw.open(ds._table.storage.name) for _ in range(10)]), []
    evict = cache.open_chunks.evict_where
    with limited(cache.open_chunks, 1 << 20):
        monkeypatch.setattr(cache.open_chunks, "evict_where", lambda c: sweeps.append(evict(c)))
        assert_same(view[::-1]["id"], np.tile(np.arange(400), 10)[::-1].copy())
        assert cache.open_chunks.used <= 1 << 20
    assert 0 < len(sweeps) < 4000 / 40


def test_past_the_budget_of_decoded_chunks_a_row_costs_its_block(new_path):
    ds = numbered(new_path(), 40 * 65_536)
    picks = np.random.default_rng(0).integers(0, len(ds), (30, 256))
    with limited(cache.decoded_chunks, 2 << 20):
        decoded = {}
        for rows in picks:
            assert_same(ds[rows]["id"], rows)
            chunks = ds._table.columns["id"].chunks
            decoded |= {id(chunk.decoded): chunk.decoded for chunk in chunks if chunk.decoded}
            assert sum(len(chunk.decoded or b"") for chunk in chunks) <= 2 << 20
    # Decoding a whole chunk costs as much as 128 rows do, so it must stay rare.
    assert 0 < len(decoded) <= picks.size / 128 / 4 and len(chunks) == 40


@pytest.mark.may_skip
@pytest.mark.parametrize("singly", [False, True])
def test_cold_random_rows_read_little_more_than_their_bytes(tmp_path, singly):
    write(tmp_path / "ds", {"x": ROW}, {"x": noise(20_000, 3072)})
    code = """
        import os, resource, sys, numpy as np, chunkwell as cw
        rows = np.random.default_rng(0).integers(0, 20_000, 256)
        cw.open("ds")[rows[:2]]
        for entry in os.scandir("ds/chunks"):
            os.posix_fadvise(os.open(entry.path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        before, ds = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, cw.open("ds")
        found = [ds[row]["x"] for row in rows] if sys.argv[1] == "True" else ds[rows]["x"]
        print(512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before))
        np.save("found", found), np.save("rows", rows)
    """
    read = int(run_script(tmp_path, code, singly))
    assert_same(
        np.load(tmp_path / "found.npy"), noise(20_000, 3072)[np.load(tmp_path / "rows.npy")]
    )
    if not read:
        pytest.skip("this file system has no disk under it")
    assert read <= 8 * 256 * 3072


@pytest.mark.may_skip
def test_a_cold_shuffle_reads_whole_chunks_within_its_bound(tmp_path):
    write(tmp_path / "ds", {"x": ROW}, {"x": noise(20_000, 3072)}, chunk_size="2MiB")
    code = """
        import os, resource, numpy as np, chunkwell as cw
        rows = np.random.default_rng(0).integers(0, 20_000, (62, 64))
        cw.open("ds")[rows[0, :2]]
        for entry in os.scandir("ds/chunks"):
            os.posix_fadvise(os.open(entry.path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        before, ds = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, cw.open("ds")
        found = [ds[batch]["x"] for batch in rows]
        print(512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before))
        np.save("found", found), np.save("rows", rows)
    """
    read, rows = int(run_script(tmp_path, code)), np.load(tmp_path / "rows.npy")
    assert_same(np.load(tmp_path / "found.npy"), noise(20_000, 3072)[rows])
    if not read:
        pytest.skip("this file system has no disk under it")
    assert 4 < read / (rows.size * 3072) <= 8  # The rows' own pages would make it about 2.


@pytest.mark.may_skip
def test_a_large_cold_read_does_not_wait_for_the_disk_at_each_page(tmp_path):
    write(tmp_path / "ds", {"x": ROW}, {"x": noise(8000, 3072)})
    code = """
        import os, resource, numpy as np, chunkwell as cw
        ds = cw.open("ds")
        for _ in range(200):  # Opens every chunk, and lets the disk go idle.
            ds[::1000]
        for entry in os.scandir("ds/chunks"):
            os.posix_fadvise(os.open(entry.path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        before = resource.getrusage(resource.RUSAGE_SELF)
        found = ds[:]["x"]
        after = resource.getrusage(resource.RUSAGE_SELF)
        print(after.ru_inblock - before.ru_inblock, after.ru_majflt - before.ru_majflt)
        np.save("found", found)
    """
    read, waits = map(int, run_script(tmp_path, code).split())
    assert_same(np.load(tmp_path / "found.npy"), noise(8000, 3072))
    if not read:
        pytest.skip("this file system has no disk under it")
    assert waits < 60  # Of 6,000 pages.


def test_a_child_forked_while_a_thread_reads_can_read(tmp_path):
    code = """
        import os, signal, threading, time, numpy as np, chunkwell as cw
        from support import write
        schema = {"x": cw.Tensor("int64", (64,)), "z": cw.Text(compression="zstd")}
        values = {"x": np.arange(12_800).repeat(64).reshape(-1, 64), "z": ["z" * 99] * 12_800}
        ds, done = write("ds", schema, values, chunk_size="32KiB"), threading.Event()

        def read():
            rng = np.random.default_rng(0)
            while not done.is_set():
                mine = cw.open("ds")
                for _ in range(10):
                    mine[rng.integers(0, len(mine), 256)], ds[rng.integers(0, len(ds), 9)]

        (thread := threading.Thread(target=read)).start()
        for _ in range(100):
            time.sleep(0.003)
            if not (child := os.fork()):
                signal.alarm(20)
                batch = ds[[5, 12_000]]
                os._exit((batch["x"][:, 0].tolist(), batch["z"]) != ([5, 12_000], ["z" * 99] * 2))
            if status := os.waitpid(child, 0)[1]:
                break
        done.set()
        print(status)
    """
    assert run_script(tmp_path, code) == "0\n"


@pytest.fixture(scope="module", params=["bool", "int64"])
def swelling(tmp_path_factory, request):
    """Rows that are all tiny when stored. The last 60 decode to 4 MB each."""
    small, large = (
        np.zeros(shape, np.uint8).view(request.param) for shape in [(1, 8), (500, 8000)]
    )
    masks = [small] * 3000 + [large] * 60
    return write(
        tmp_path_factory.mktemp("swelling") / "ds", {"x": cw.Mask(request.param)}, {"x": masks}
    )


def test_a_plain_loop_holds_few_decoded_rows(swelling):
    with peak_below(20 << 20):
        assert [row["x"].nbytes for row in swelling] == [8] * 3000 + [4_000_000] * 60
        assert [mask.nbytes for mask in swelling["x"]] == [8] * 3000 + [4_000_000] * 60


def test_threads_read_ahead_by_decoded_bytes(swelling):
    sizes = []
    with peak_below(36 << 20):
        for batch in swelling.select(rows=slice(2990, None)).stream(
            1, threads=8, prefetch_bytes="8MiB"
        ):
            sizes.append(batch["x"][0].nbytes)
            time.sleep(0.005)
    assert sizes == [8] * 10 + [4_000_000] * 60


def test_a_column_of_numbers_is_budgeted_at_its_own_size(new_path):
    ds = numbered(new_path(), 1000)
    plan = plan_stored(ds._table.columns["id"], np.arange(1000))
    assert plan.decoded_sizes().tolist() == [8] * 1000


def test_a_long_slice_takes_about_its_own_memory(column):
    values = noise(20_000_000)
    stored = column(cw.Tensor("uint8", (None,)), values)
    with peak_below(25 << 20):
        found = stored[0, 1_234_567:11_234_567]
    assert_same(found, values[1_234_567:11_234_567])

import gc
import multiprocessing
import os
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import chunkwell as cw
from chunkwell.read import cache
from chunkwell.torch import Loader
from chunkwell.torch.handover import Receiver
from for_workers import Awkward, die_once, explode, ids_and_ones, private_bytes, swell, wide
from support import as_batch, assert_same, finish, flat, ids, noise, numbered, start_script, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered") / "ds", 400, chunk_size=400)


@pytest.mark.parametrize("prefetch", [1, 4])
@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("size", [1, 7, 60, 1000])
def test_batches_equal_the_streams_by_value(mixed, rows, size, workers, prefetch):
    loader = Loader(mixed, size, workers, shuffle=True, seed=2, prefetch_factor=prefetch)
    order = ids(mixed.stream(size, shuffle=True, seed=2, columns="id"))
    batches = list(loader)
    assert len(loader) == len(order)
    assert_same(batches, [as_batch([rows[number] for number in numbers]) for numbers in order])
    assert type(batches[0]["fixed"]) is type(batches[0]["masks"][0]) is torch.Tensor


def test_a_batch_larger_than_any_pipe_or_bound(new_path):
    values = noise(40, 1_000_000)
    ds = write(new_path(), {"x": cw.Tensor("uint8", (1_000_000,))}, {"x": values})
    for workers in 0, 2:
        assert_same(
            [batch["x"] for batch in Loader(ds, 30, workers, prefetch_bytes=1)],
            [values[:30], values[30:]],
        )


@pytest.mark.parametrize(
    ("start", "persistent"),
    [("fork", False), ("fork", True), ("spawn", True), ("forkserver", True)],
)
def test_each_epoch_has_a_new_order_the_same_for_any_workers(ds, start, persistent):
    stream = ds.stream(16, shuffle=True)
    expected = [ids(stream) for _ in range(4)]
    options = {"multiprocessing_context": start, "persistent_workers": persistent}
    with Loader(ds, 16, 2, shuffle=True, **options) as loader:
        assert ids(loader) == expected[0]
        assert ids(islice(loader, 3)) == expected[1][:3]
        assert ids(loader) == expected[2] != expected[0]
        loader.set_epoch(1)
        assert ids(loader) == expected[1]
    assert not multiprocessing.active_children()


def test_batches_that_are_kept_are_never_overwritten(ds):
    loader, kept = Loader(ds, 4, 2, transform=wide, persistent_workers=True, prefetch_bytes=1), []
    descriptors = psutil.Process().num_fds()
    for _ in range(3):
        for number, batch in enumerate(islice(loader, 90)):
            assert (batch["x"] == batch["id"][:, None]).all()
            if number % 7 == 0:
                kept.append((batch["id"][1], batch["x"][1]))
    assert psutil.Process().num_fds() < descriptors + 30
    loader.close()
    assert all((x == number).all() for number, x in kept)


def test_rng_is_the_same_for_any_worker_count(ds):
    draws = [torch.cat([b["r"] for b in Loader(ds, 50, n, transform=wide)]) for n in (0, 3)]
    assert torch.equal(*draws) and len(draws[0].unique()) == 400


def test_a_collate_fn_gets_rows_and_its_result_is_left_alone(ds):
    for workers in 0, 1:
        numbers, ones = next(iter(Loader(ds, 3, workers, collate_fn=ids_and_ones)))
        assert_same(numbers, np.arange(3))
        assert torch.equal(ones, torch.ones(9000, dtype=torch.bfloat16))


@pytest.mark.parametrize(("count", "ranks"), [(11, 2), (1, 2)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_take_equal_steps_with_more_workers_than_batches(ds, count, ranks, shuffle):
    view = ds.select(range(count))
    shares = [
        list(Loader(view, 2, 4, shuffle, transform=wide, rank=rank, world_size=ranks))
        for rank in range(ranks)
    ]
    assert len(shares[0]) == len(shares[1]) == -(-count // 4)
    found = flat(shares[0] + shares[1])
    assert set(found) == set(range(count)) and len(found) == count + shuffle


def test_a_distributed_sampler_is_not_sharded_twice(ds, monkeypatch):
    monkeypatch.setattr(Loader, "_find_ranks", lambda _: (1, 2))
    sampler = torch.utils.data.DistributedSampler(ds, 2, 1, shuffle=False)
    assert flat(Loader(ds, 9, sampler=sampler)) == list(range(1, 400, 2))


def test_state_counts_rows_delivered_and_resumes_on_other_workers(ds):
    expected, found, state = ids(ds.stream(32, shuffle=True)), [], None
    for workers in 2, 0, 3, 1:
        loader = Loader(ds, 32, workers, shuffle=True, prefetch_factor=4)
        if state:
            loader.load_state_dict(state)
        found += ids(islice(loader, 4))
        state = loader.state_dict()
    assert found == expected


@pytest.mark.parametrize(
    ("error", "raised"),
    [((ValueError, ["bad pixel"]), ValueError), ((Awkward, [1, "bad pixel"]), RuntimeError)],
)
def test_an_error_in_a_worker_has_its_row_and_traceback(ds, error, raised):
    transform = partial(explode, *error)
    seen = []
    with pytest.raises(raised, match=r"(?s)row 301: .*bad pixel.*in explode"):
        for batch in Loader(ds, 2, 2, transform=transform, persistent_workers=True):
            seen += batch["id"].tolist()
    assert seen == list(range(300)) and not multiprocessing.active_children()
    skipping = Loader(ds, 2, 2, transform=transform, on_error="skip")
    assert flat(skipping) == [number for number in range(400) if number != 301]
    assert skipping.stats.skipped == 1


@pytest.mark.timeout(30)
def test_a_killed_worker_is_an_error_and_the_loader_works_again(ds, tmp_path):
    loader = Loader(
        ds, 4, 2, transform=partial(die_once, tmp_path / "died"), persistent_workers=True
    )
    with pytest.raises(RuntimeError, match="worker"):
        list(loader)
    with loader:
        assert flat(loader) == list(range(400))


def test_dropping_the_loader_stops_its_workers_without_a_collection(ds):
    gc.disable()
    try:
        for persistent in False, True:
            batches = iter(Loader(ds, 4, 2, persistent_workers=persistent))
            next(batches)
            assert len(multiprocessing.active_children()) == 2
            del batches
            assert not multiprocessing.active_children()
    finally:
        gc.enable()


JOB = """
    import multiprocessing, sys, time, chunkwell as cw
    from chunkwell.torch import Loader
    if __name__ == "__main__":
        total = 0
        for batch in Loader(cw.open("ds"), 8, 2, shuffle=True):
            total += int(batch["x"].sum())
            if sys.argv[1] == "stall":
                print(*[worker.pid for worker in multiprocessing.active_children()], flush=True)
                time.sleep(100)
        print(total)
"""


def test_a_killed_job_leaves_nothing_and_two_jobs_run_at_once(tmp_path):
    values = noise(64, 50_000)
    write(tmp_path / "ds", {"x": cw.Tensor("uint8", (50_000,))}, {"x": values})
    killed = start_script(tmp_path, JOB, "stall")
    workers = [psutil.Process(int(number)) for number in killed.stdout.readline().split()]
    maps = "".join(Path(f"/proc/{job.pid}/maps").read_text() for job in [killed, *workers])
    shared = {word for word in maps.split() if word.startswith("/dev/shm/")}
    killed.kill()
    jobs = [start_script(tmp_path, JOB, "run") for _ in range(2)]
    assert [int(finish(job)) for job in jobs] == [values.sum()] * 2
    killed.communicate(timeout=30)  # The pipe closes only when the workers have gone too.
    assert len(workers) == 2 and ("chunkwell-batch" in maps or not hasattr(os, "memfd_create"))
    assert not any(map(os.path.exists, shared))


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_workers_end_when_their_job_is_killed_while_they_start(tmp_path, context):
    code = """
        import multiprocessing, os, sys, time
        from chunkwell.torch import Loader
        from support import numbered

        def start(worker):
            os.write(1, b"%d\\n" % os.getpid())
            multiprocessing.parent_process().join()
            time.sleep(0.5)

        if __name__ == "__main__":
            options = {"worker_init_fn": start, "multiprocessing_context": sys.argv[1]}
            list(Loader(numbered("ds", 4), 1, 2, **options))
    """
    job = start_script(tmp_path, code, context)
    workers = [psutil.Process(int(job.stdout.readline())) for _ in range(2)]
    job.kill()
    try:
        job.communicate(timeout=20)  # The pipe closes only when the workers have gone too.
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def test_private_memory_levels_off_at_ten_times_the_budget_of_open_chunks(new_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(cache.open_chunks, "limit", 2 << 20)
    monkeypatch.setattr(cache.unmapped_chunks, "limit", 2 << 20)
    ds = numbered(new_path(), 24_000, chunk_size=1)
    peaks = []
    options = {"persistent_workers": True, "multiprocessing_context": "fork"}  # For the budget.
    with Loader(ds, 500, 4, True, transform=private_bytes, **options) as loader:
        for _ in range(3):
            batches = list(loader)
            assert sorted(flat(batches)) == list(range(24_000))
            peaks.append(max(int(batch["kB"].max()) for batch in batches))
    assert peaks[2] - peaks[0] < 5000


@pytest.mark.may_skip
@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning needs a CUDA device")
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned(mixed, rows, workers):
    (batch,) = Loader(mixed, 60, workers, pin_memory=True)
    assert batch["fixed"].is_pinned() and batch["image"][0].is_pinned()
    assert_same(batch, as_batch(rows))


@pytest.mark.parametrize("swells_in", ["the store", "the transform"])
def test_workers_stay_within_prefetch_bytes_when_rows_grow(new_path, monkeypatch, swells_in):
    sizes = [1] * 2000 + [2000] * 150
    schema = {"id": cw.Tensor("int64", ()), "x": cw.Mask()}
    masks = [np.zeros((size, size) if swells_in == "the store" else 1, bool) for size in sizes]
    ds = write(new_path(), schema, {"id": range(len(sizes)), "x": masks})

    handed, receive = [], Receiver.receive
    monkeypatch.setattr(Receiver, "receive", lambda r, t: handed.append(t.size) or receive(r, t))

    transform = None if swells_in == "the store" else partial(swell, sizes)
    loader = Loader(ds, 1, 2, transform=transform, prefetch_bytes="16MiB", persistent_workers=True)
    assert flat(islice(loader, 2005)) == list(range(2005))  # Leaves steps behind in the workers.
    found = [(batch["id"].item(), batch["x"][0].numel()) for batch in loader]
    loader.close()
    assert found == [(row, size**2) for row, size in enumerate(sizes)]
    assert max(handed) < (4 << 20) + 4_100_000  # A quarter of the budget, and one batch more.


@pytest.mark.parametrize("taken", [1, 2])
def test_leaving_loops_early_neither_hangs_nor_holds_memory(new_path, taken):
    values = noise(64, 40_000)
    ds = write(new_path(), {"x": cw.Tensor("uint8", (40_000,))}, {"x": values})
    with Loader(ds, 4, 2, persistent_workers=True, timeout=60) as loader:
        for _ in range(400):
            assert_same(list(islice(loader, taken))[-1]["x"], values[4 * taken - 4 : 4 * taken])
        # Each number is a piece of shared memory that a worker has made.
        assert max(receiver._last for receiver in loader._workers.receivers) < 20
        assert_same(np.concatenate([batch["x"] for batch in loader]), values)


@pytest.mark.parametrize("start", [None, "spawn", "forkserver"])
def test_workers_read_a_dataset_in_memory(tmp_path, start):
    ds = numbered(f"memory://{tmp_path.name}", 9000)
    loader = Loader(ds, 500, 2, shuffle=True, multiprocessing_context=start)
    assert ids(loader) == ids(ds.stream(500, shuffle=True))

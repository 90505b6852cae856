"""Full and read-only disks, scarce resources and Ctrl-C: a clear error, and nothing left behind."""

import os
import signal
import subprocess
import textwrap

import pytest

import chunkwell as cw
from support import chunk_files, finish, noise, run_script, start_script, write

PRELUDE = """
import multiprocessing, os, resource, subprocess, sys, threading, numpy as np, chunkwell as cw
from pathlib import Path
from support import noise, our_threads

def shell(command):
    subprocess.run(command, shell=True, check=True)

def check_nothing_is_left(folder, descriptors):
    assert not our_threads() and not multiprocessing.active_children()
    assert not list(Path(folder).rglob("*.tmp")) and not list(Path(folder).glob("writers/*"))
    assert len(os.listdir("/proc/self/fd")) <= descriptors

descriptors = len(os.listdir("/proc/self/fd"))
"""
X = noise(600, 20_000)


@pytest.fixture
def ds(tmp_path):
    return write(tmp_path / "ds", {"x": cw.Tensor("uint8", (20_000,))}, {"x": X}, chunk_size=20_000)


@pytest.fixture
def with_own_mounts(tmp_path):
    prefix = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["env", *prefix, "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    return lambda code: run_script(tmp_path, PRELUDE + textwrap.dedent(code), prefix=prefix)


def test_a_full_disk(with_own_mounts):
    with_own_mounts("""
        shell("mkdir small && mount -t tmpfs -o size=1m none small")
        ds = cw.create("small/ds", {"x": cw.Tensor("uint8")}, chunk_size=50_000)
        try:
            with ds.writer(commit_every=7) as writer:
                writer.extend({"x": noise(100, 20_000)})
        except cw.StorageError as error:
            assert "No space left" in str(error)
        assert 0 < len(ds.refresh()) < 100
        assert (ds["x"][:] == noise(100, 20_000)[: len(ds)]).all()
        check_nothing_is_left("small/ds", descriptors)
        shell("mount -o remount,size=2m small")
        with ds.writer() as writer:
            writer.append({"x": [1]})
    """)


@pytest.mark.parametrize("is_refilled", [False, True])
def test_gc_frees_a_full_disk(with_own_mounts, is_refilled):
    with_own_mounts(f"""
        from contextlib import suppress
        from chunkwell.storage.local import LocalStorage

        def fill():
            with suppress(OSError), open("small/other", "ab", 0) as file:
                while file.write(bytes(4096)):
                    pass

        shell("mkdir small && mount -t tmpfs -o size=2m none small")
        ds = cw.create("small/ds", {{"x": cw.Tensor("uint8")}})
        with ds.writer(commit_every=1) as writer:
            writer.extend({{"x": noise(3, 100_000)}})
        ds.tag("kept")
        with ds.branch("side").writer() as writer:
            writer.append({{"x": noise(500_000)}})
        with ds.writer() as writer:
            writer.update(0, {{"x": noise(400_000)}})
            writer.commit()
            writer.update(0, {{"x": [1]}})
        fill()
        if {is_refilled}:  # Another program takes each block as soon as it is free.
            empty = LocalStorage.empty
            LocalStorage.empty = lambda *arguments: (empty(*arguments), fill())
        ds.delete_branch("side", force=True)
        expected = ds.gc(grace=0, dry_run=True)
        assert ds.gc(grace=0) == expected and expected.bytes > 900_000
        assert os.statvfs("small").f_bavail * 4096 > 850_000
        assert [entry.version for entry in ds.history()] == [3, 6]
        for version in expected.versions:
            try:
                cw.open("small/ds", version)
            except cw.DatasetNotFoundError:
                continue
            assert False
        cw.open("small/ds", "kept").verify(), ds.verify()
        check_nothing_is_left("small/ds", descriptors)
    """)


def test_a_read_only_folder(ds, with_own_mounts):
    output = with_own_mounts("""
        shell("mount --bind ds ds && mount -o remount,ro,bind ds")
        ds = cw.open("ds")
        assert (ds[:]["x"] == noise(600, 20_000)).all()
        try:
            with ds.writer() as writer:
                writer.append(ds[0])
        except cw.StorageError as error:
            print(error)
        check_nothing_is_left("ds", descriptors)
    """)
    assert "Read-only file system" in output


def test_workers_with_a_small_dev_shm_and_few_descriptors(ds, with_own_mounts):
    with_own_mounts("""
        shell("mount -t tmpfs -o size=256k none /dev/shm")
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        from chunkwell.torch import Loader
        for size in 1, 300:
            kept = [batch["x"] for batch in Loader(cw.open("ds"), size, 2, prefetch_bytes=1)]
            assert (np.concatenate(kept) == noise(600, 20_000)).all()
        assert not multiprocessing.active_children()
    """)


@pytest.mark.parametrize(
    "work",
    [
        "with ds.writer(50) as w: [w.append(row) or ready() for row in cycle(ds.select([0]))]",
        "[ready() for _ in count() for _ in ds.stream(4, True, threads=2)]",
        "[ready() for _ in count() for _ in Loader(ds, 4, 2, True, persistent_workers=True)]",
    ],
    ids=["writer", "threads", "workers"],
)
def test_ctrl_c(ds, tmp_path, work):
    code = f"""
        import signal
        from itertools import count, cycle
        from chunkwell.torch import Loader
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        ds, calls = cw.open("ds"), count()
        ready = lambda: next(calls) == 80 and print("ready", flush=True)
        try:
            {work}
        except KeyboardInterrupt:
            pass
        assert not our_threads() and not multiprocessing.active_children()
        assert not list(Path("ds").rglob("*.tmp"))
    """
    job = start_script(tmp_path, PRELUDE + textwrap.dedent(code), start_new_session=True)
    assert job.stdout.readline() == "ready\n"
    os.killpg(job.pid, signal.SIGINT)  # As a terminal does, to the job's own processes.
    finish(job, 60)
    assert len(ds.refresh()) % 50 == 0 and (ds[600:]["x"] == X[0]).all()


def test_ctrl_c_while_a_dropped_loader_stops_its_workers(ds, tmp_path):
    code = """
        import signal, time
        from chunkwell.torch import Loader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = Loader(cw.open("ds"), 100, 2, persistent_workers=True)
        list(loader)
        join = multiprocessing.Process.join

        def interrupted_join(*arguments, **options):
            multiprocessing.Process.join = join
            signal.raise_signal(signal.SIGINT)
            join(*arguments, **options)

        multiprocessing.Process.join = interrupted_join
        try:
            del loader
            time.sleep(20)
        except KeyboardInterrupt:
            print("interrupted, leaving", multiprocessing.active_children())
    """
    assert run_script(tmp_path, PRELUDE + textwrap.dedent(code)) == "interrupted, leaving []\n"


def test_with_pread_a_chunk_cut_while_open_is_an_error(ds):
    reader = cw.open(ds._table.storage.name, pread=True)
    reader[:]
    os.truncate(chunk_files(ds, "x")[5], 100)
    with pytest.raises(cw.CorruptionError, match="row 5"):
        reader[:]

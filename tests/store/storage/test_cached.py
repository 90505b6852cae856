import errno
import itertools
import multiprocessing
import os
import shutil
import struct
import time
from contextlib import suppress

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, events, flat, flip, noise

X = noise(400, 5000)


@pytest.fixture
def mount(bucket, tmp_path):
    schema = {"x": cw.Tensor("uint8", (5000,)), "id": cw.Tensor("int64", ())}
    bucket.write(schema, {"x": X, "id": range(400)}, chunk_size=50_000)
    return lambda size="1GB", **options: cw.mount(
        bucket.url, tmp_path / "cache", size, storage_options=bucket.options, **options
    )


def check_epoch(ds, **options):
    batches = list(ds.stream(32, shuffle=True, **options))
    assert sorted(flat(batches)) == list(range(400))
    assert_same(np.concatenate([batch["x"] for batch in batches]), X[flat(batches)])


def cached_files(tmp_path):
    return list((tmp_path / "cache").rglob("*.cached"))


@pytest.mark.parametrize("pread", [False, True])
def test_a_second_epoch_makes_no_chunk_request(bucket, mount, pread):
    ds = mount(pread=pread)
    check_epoch(ds, window_bytes="1MB")
    with bucket.requests() as made:
        check_epoch(ds, seed=1)
        check_epoch(mount(), seed=2)
    assert [request.path for request in made if "/chunks/" in request.path] == []
    assert {chunk.file.mapped for chunk in ds._table.columns["x"].chunks} == {not pread}


def test_offline_gives_what_was_read_or_warmed_and_names_the_rest(bucket, mount):
    with pytest.raises(cw.UnreachableError, match="mount it online"):
        mount(offline=True)
    mount()[399]
    mount().select(range(100)).warm()
    with bucket.requests() as made:
        ds = mount(offline=True)
        assert_same(ds[[399, *range(100)]]["x"], X[[399, *range(100)]])
        with pytest.raises(cw.UnreachableError, match="not in the cache"):
            ds[200]
    assert not made
    with pytest.raises(ValueError, match="do not fit"):
        mount("1MB").warm()


def test_a_mount_is_never_stale(bucket, mount):
    mount().warm()
    with mount().writer() as writer:
        writer.append({"x": X[0], "id": 400})
    assert mount()[400]["id"] == 400
    storage = bucket.open()._table.storage
    storage.delete(["latest", *(file.key for file in storage.list("versions"))])
    bucket.write({"id": cw.Tensor("int64", ())}, {"id": [7]})
    assert mount()[:]["id"].tolist() == mount(offline=True)._table.length * [7] == [7]


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize(
    "harm",
    [
        lambda file: flip(file, 20),
        lambda file: flip(file, min(50_030, file.stat().st_size - 1)),
        lambda file: file.write_bytes(bytes(file.stat().st_size)),
        lambda file: file.unlink(),
    ],
    ids=["data", "footer", "zeroed", "deleted"],
)
def test_a_damaged_cache_never_fails_a_read(mount, tmp_path, harm, reopen):
    ds = mount()
    ds.warm()
    check_epoch(ds)
    for file in cached_files(tmp_path):
        harm(file)
    ds = mount() if reopen else ds
    assert_same(ds["x"][10, 5:30], X[10, 5:30])
    assert_same(ds[20]["x"], X[20])
    check_epoch(ds)


def test_a_cut_full_or_impossible_cache_never_fails_a_read(mount, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    mount().warm()
    for file in [*cached_files(tmp_path), tmp_path / "cache/usage"]:
        os.truncate(file, 9)
    monkeypatch.setattr(os, "pwrite", full)
    check_epoch(mount())
    check_epoch(mount(1))
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    check_epoch(mount())


def test_eight_processes_keep_one_limit_and_survive_a_kill(mount, tmp_path):
    def read(seed):
        # The first reads until it is killed, and the others until after that.
        for epoch in itertools.count():
            check_epoch(mount(200_000), seed=seed, window_bytes="3MB")
            if seed and epoch and killed.value:
                return

    context, peak = multiprocessing.get_context("fork"), 0
    killed = context.RawValue("b", False)
    readers = [context.Process(target=read, args=(seed,), daemon=True) for seed in range(8)]
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        with suppress(FileNotFoundError):
            files = cached_files(tmp_path)
            # A listing is not atomic: count only files that are all still there afterwards.
            sizes = [file.stat() for file in files]
            if [file.stat().st_ino for file in files] == [size.st_ino for size in sizes]:
                peak = max(peak, sum(size.st_size for size in sizes))
        if peak > 100_000:
            readers[0].kill()
            killed.value = True
        time.sleep(0.01)
    assert [reader.exitcode for reader in readers] == [-9] + [0] * 7
    assert 100_000 < peak <= 200_000


def test_offline_gives_the_version_last_mounted_and_streams_a_warmed_view(mount):
    with mount().writer() as writer:
        writer.append({"x": X[0], "id": 400})
    assert mount(offline=True).version == 2
    mount(version=1).select(slice(0, 100, 2)).warm()
    view = mount(offline=True).select(slice(0, 100, 2))
    assert view.version == 1 and sorted(flat(view.stream(8, True))) == list(range(0, 100, 2))


def test_a_cache_keeps_rows_that_were_warmed_in_many_scattered_pieces(tmp_path):
    x = noise(4000, 300)
    with cw.create(tmp_path / "ds", {"x": cw.Tensor("uint8", (300,))}).writer() as w:
        w.extend({"x": x})
    ds, rows = (
        cw.mount(tmp_path / "ds", tmp_path / "cache"),
        np.random.default_rng(0).permutation(4000),
    )
    for some in rows[:1000].reshape(-1, 20):
        ds.select(some).warm()
    offline = cw.mount(tmp_path / "ds", tmp_path / "cache", offline=True)
    assert_same(offline["x"][rows[:1000]], x[rows[:1000]])


def test_warming_says_when_the_rows_did_not_stay(mount):
    with pytest.raises(ValueError, match="did not stay"):
        mount("500kB").select(slice(None, None, 10)).warm()


@pytest.mark.parametrize("read", ["part", "window", "windows"])
def test_cuts_that_change_in_a_mapped_cache_file_are_read_from_the_origin(bucket, tmp_path, read):
    recording = events(100_000)
    bucket.write({"events": cw.Events((34, 34, 2))}, [{"events": recording}])
    ds = cw.mount(bucket.url, tmp_path / "cache", storage_options=bucket.options)
    ds.warm()
    assert_same(ds[0]["events"], recording)
    file = max(cached_files(tmp_path), key=os.path.getsize)
    trailer = (data := file.read_bytes()).rfind(b"CWCH") - 16
    flip(file, sum(struct.unpack_from("<QQ", data, trailer)) - 1)  # The last of the tables.
    if read == "part":
        assert_same(ds["events"][0, -5:], recording[-5:])
    elif read == "window":
        assert_same(ds["events"].window(0, None, 9000), recording[recording["t"] < 9000])
    else:
        assert len(ds.windows("events", "70ms")) == 4

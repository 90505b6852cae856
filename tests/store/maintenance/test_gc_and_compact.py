import os
import pickle
import time
from contextlib import nullcontext

import pytest

import chunkwell as cw
from chunkwell.maintenance import compact
from chunkwell.storage.local import LocalStorage
from chunkwell.versions import lease
from support import chunk_files, flat, numbered


@pytest.fixture(params=["local", "s3"])
def ds(request, new_path):
    if request.param == "local":
        return numbered(new_path(), 4)
    bucket = request.getfixturevalue("bucket")
    return numbered(bucket.url, 4, storage_options=bucket.options)


def test_gc_spares_recent_versions_and_writers_in_flight(ds):
    stream, job = ds.stream(), ds.write_job()
    fragment = pickle.loads(pickle.dumps(job)).write({"id": [8]})
    with ds.writer() as writer:
        writer.update(0, {"id": 7})
    assert ds.gc() == ([], 0, 0) and flat(stream) == [0, 1, 2, 3]
    dry = ds.gc(grace=0, dry_run=True)
    assert ds.gc(grace=0) == dry and dry[:2] == ([0, 1], 1)
    job.commit([fragment, fragment])
    assert ds["id"][:].tolist() == [7, 1, 2, 3, 8]
    with pytest.raises(cw.ConflictError, match="has ended"):
        job.commit([fragment])


def test_a_stale_writer_cannot_take_an_expired_number(ds):
    stale = ds.writer()
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": [4, 5]})
    ds.gc(grace=0)
    assert not ds._table.storage.create("versions/2.json", b"{}")
    with stale:
        stale.append({"id": 6})
    assert (ds.version, ds["id"][:].tolist()) == (4, list(range(7)))


def test_a_writer_idle_past_its_lease_fails_and_commits_no_missing_file(new_path, monkeypatch):
    ds = numbered(path := new_path(), 1, chunk_size=8)
    with pytest.raises(cw.ConflictError, match="idle"), ds.writer() as writer:
        writer.extend({"id": [1, 2]})
        (file,) = (path / "writers").iterdir()
        os.utime(file, (0, 0))
        ds.gc(grace=0)
        monkeypatch.setattr(lease.time, "time", lambda now=time.time: now() + 10**6)
    assert ds.refresh()["id"][:].tolist() == [0]


def test_compact_keeps_order_beside_an_appender(new_path, monkeypatch):
    ds = numbered(path := new_path(), 0)
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": range(30)})
    with ds.writer() as writer:
        writer.delete(slice(0, 30, 2))

    def append_then_commit(*arguments, commit=compact.commit):
        with cw.open(path).writer() as appender:
            appender.append({"id": 31})
        return commit(*arguments)

    with cw.open(path).writer() as earlier:
        earlier.append({"id": 33})
        monkeypatch.setattr(compact, "commit", append_then_commit)
        ds.compact()
    assert ds.refresh()["id"][:].tolist() == list(range(1, 34, 2))
    assert len(chunk_files(ds, "id")) == 3


def test_a_new_column_moves_no_bytes_and_a_failure_adds_nothing(new_path):
    ds = numbered(new_path(), 200)
    files = chunk_files(ds, "id")
    with pytest.raises(ZeroDivisionError, match="row 150"):
        ds.add_column("x", cw.Json(), lambda row: 1 / (int(row["id"]) - 150))
    with pytest.raises(cw.SchemaError, match="already"):
        ds.add_column("id", cw.Json(), dict)
    ds.add_column("text", cw.Text(), lambda row: str(row["id"]))
    assert ds["text"][:] == list(map(str, range(200)))
    assert (ds.version, chunk_files(ds, "id")) == (2, files)


def test_slips_that_would_do_harm_are_refused(new_path):
    job = (ds := numbered(new_path(), 1)).write_job()
    for slip in lambda: job.commit([job.write({"id": [1]})], 5), lambda: ds.gc("7"):
        with pytest.raises(ValueError, match="found"):
            slip()
    assert ds.refresh().version == 1


def many_versions(path, count, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    ds = numbered(path, 0)
    with ds.writer(commit_every=1) as writer:
        for number in range(count):
            writer.append({"id": number})
            if number % 3 == 0:
                ds.tag(f"has-{number + 1}")
    return ds


def test_gc_reads_each_tag_only_a_few_times(new_path, monkeypatch):
    ds, keys = many_versions(path := new_path(), 300, monkeypatch), []
    read = LocalStorage.read
    monkeypatch.setattr(LocalStorage, "read", lambda at, key: keys.append(key) or read(at, key))
    assert ds.gc(grace=0).versions == [n for n in range(300) if n % 3 != 1]
    assert keys.count("tags/has-1") <= 4
    assert cw.open(path, "has-100")["id"][:].tolist() == list(range(100))


@pytest.mark.parametrize("then_fails", [False, True])
def test_a_version_that_is_tagged_while_gc_runs_stays(new_path, monkeypatch, then_fails):
    ds = many_versions(path := new_path(), 6, monkeypatch)

    def tag_just_before(storage, key, *rest, replace=LocalStorage.replace, **options):
        if key == "versions/3.json" and not (path / "tags/late").exists():
            cw.open(path, 3).tag("late")
        if key == "versions/2.json" and then_fails:
            raise cw.StorageError("injected")
        replace(storage, key, *rest, **options)

    monkeypatch.setattr(LocalStorage, "replace", tag_just_before)
    with pytest.raises(cw.StorageError) if then_fails else nullcontext():
        assert ds.gc(grace=0).versions == [0, 2, 5]
    assert cw.open(path, "late")["id"][:].tolist() == [0, 1, 2]

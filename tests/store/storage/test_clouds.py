"""What S3, GCS and Azure must each do, beyond the contract of a storage."""

import itertools
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import chunkwell as cw
import clouds
import servers
from support import assert_same, flat, noise, numbered, run_script

X = noise(60, 5000)
SCHEMA = {"x": cw.Tensor("uint8", (5000,)), "id": cw.Tensor("int64", ())}


@pytest.fixture
def ds(cloud):
    return cloud.write(SCHEMA, {"x": X, "id": range(60)}, chunk_size=50_000)


def append_five(ds, first):
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": range(first, first + 5)})


def test_racing_commits_from_forked_processes_lose_nothing(cloud):
    ds = numbered(cloud.url, 0, storage_options=cloud.options)
    with ProcessPoolExecutor(6, multiprocessing.get_context("fork")) as pool:
        list(pool.map(append_five, [ds] * 6, range(0, 30, 5)))
    assert (ds.refresh().version, sorted(ds["id"][:])) == (30, list(range(30)))


def test_edits_tags_compact_and_gc(cloud, ds):
    ds.tag("first")
    with ds.writer() as writer:
        writer.update(1, {"id": 100})
        writer.delete(slice(2, None))
    ds.compact()
    assert ds.gc(grace="1h") == ([], 0, 0) and ds.gc(grace=0).versions == [0, 2]
    assert_same(cw.open(cloud.url, "first", storage_options=cloud.options)[:]["x"], X)
    ds.untag("first")
    assert ds.gc(grace=0).files == 7
    assert_same(cloud.open()[:], {"x": X[:2], "id": np.array([0, 100])})


@pytest.mark.parametrize("fault", ["lose reply", 500])
def test_a_commit_lands_once_whatever_became_of_its_request(cloud, ds, fault):
    faults = iter([fault])
    cloud.proxy.fault = lambda request: (
        next(faults, None) if b'"message":"late"' in request.body else None
    )
    with ds.writer() as writer:
        writer.append(ds[5])
        writer.commit("late")
    assert next(faults, None) is None
    assert (cloud.open().version, cloud.open()["id"][59:].tolist()) == (2, [59, 5])


def test_an_epoch_outlasts_many_failures_in_a_row(cloud, ds, monkeypatch):
    monkeypatch.setattr("chunkwell.storage.client._jitter.uniform", lambda *_: 0.001)
    failures = {}

    def outage(request):
        failures[request.path] = failures.get(request.path, 0) + 1
        return 503 if failures[request.path] <= 30 else None

    batches = iter(ds.stream(5, window_bytes=100_000))
    found = [next(batches)]
    cloud.proxy.fault = outage
    found += batches
    assert_same(np.concatenate([batch["x"] for batch in found]), X)
    assert flat(found) == list(range(60)) and max(failures.values()) > 30


@pytest.mark.parametrize(
    ("fault", "error"), [(503, cw.UnreachableError), (403, cw.AccessDeniedError)]
)
def test_a_store_that_stays_down_is_named(cloud, ds, monkeypatch, fault, error):
    monkeypatch.setattr("chunkwell.storage.client._PATIENCE_IN_TIMEOUTS", 0.05)
    cloud.proxy.fault = lambda _: fault
    for work in lambda: list(ds.stream(5)), lambda: append_five(ds, 0):
        with pytest.raises(error, match=cloud.url):
            work()


def test_a_forked_child_reads_and_exits(cloud, ds, tmp_path):
    code = f"""
        import os, signal, sys, servers, chunkwell as cw
        ds = cw.open({cloud.url!r}, storage_options={cloud.options!r})
        ds[0]
        if not os.fork():
            signal.alarm(60)
            print(ds["id"][58:].tolist())
            sys.exit()
        print(os.wait()[1], ds[30]["id"])
    """
    assert run_script(tmp_path, code) == "[58, 59]\n0 30\n"


def test_gcs_is_not_reached_over_grpc(gcs_bucket, tmp_path):
    """Over the emulator's plain HTTP, gcsfs's gRPC class would work too, so its type must tell."""
    import gcsfs

    url, options = gcs_bucket.url, gcs_bucket.options
    ds = numbered(url, 3, storage_options=options)
    file_system = ds._table.storage._client.open()[0].file_system
    assert type(file_system).__base__ is gcsfs.core.GCSFileSystem

    numbered(tmp_path / "ds", 4)
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "ds")
    file_system.pipe_file(f"{url}.zip", Path(archive).read_bytes())
    zipped = cw.open(f"zip://::{url}.zip", storage_options={"gs": options})
    assert zipped["id"][:].tolist() == [0, 1, 2, 3]
    assert type(zipped._table.storage._client.open()[0].file_system.of.fs) is type(file_system)


def test_gcs_without_its_condition_enforced_is_refused(gcs_port):
    class Relays(clouds.EnforcesGenerations):
        def exists(self, _):
            return False

    with servers.Proxy(gcs_port, handler=Relays) as proxy:
        place = clouds.GcsPlace(proxy)
        with pytest.raises(cw.UsageError, match="ignores conditional writes"):
            numbered(place.url, 3, storage_options=place.options)


def test_two_containers_of_one_account_share_no_cached_rows(azure_port, tmp_path):
    options = clouds.AzurePlace.options_for(azure_port)
    urls = [f"abfss://{c}@{clouds.ACCOUNT}.dfs.core.windows.net/ds" for c in ("data", "other")]
    for count, url in zip(itertools.count(2), urls):
        numbered(url, count, storage_options=options)
        cw.mount(url, tmp_path, storage_options=options).warm()
    for count, url in zip(itertools.count(2), urls):
        offline = cw.mount(url, tmp_path, storage_options=options, offline=True)
        assert offline["id"][:].tolist() == list(range(count)) and url in repr(offline)

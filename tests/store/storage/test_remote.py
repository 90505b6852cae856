import itertools
import logging
import ssl
import time
import traceback
from contextlib import nullcontext

import numpy as np
import pytest
import trustme

import chunkwell as cw
import clouds
import servers
from chunkwell.torch import Loader
from support import assert_same, flat, noise, numbered

X = noise(300, 5000)
SCHEMA = {"x": cw.Tensor("uint8", (5000,)), "id": cw.Tensor("int64", ())}


@pytest.fixture
def ds(bucket):
    return bucket.write(SCHEMA, {"x": X, "id": range(300)}, chunk_size=50_000)


def test_opening_takes_three_requests_whatever_the_history(bucket, ds):
    with ds.writer(commit_every=1) as writer:
        writer.extend(ds[:20])
    with bucket.requests() as made:
        assert len(bucket.open()) == 320
    assert len(made) == 3


def test_a_sample_costs_one_request_of_its_size_once_the_footer_is_cached(bucket, ds):
    ds["x"].shape(0)
    with bucket.requests() as made:
        assert_same(ds["x"][7], X[7])
    assert [request.size for request in made] == [5000]


def test_neighbouring_ranges_are_merged(bucket, ds):
    ds[[0, 10]]
    with bucket.requests() as made:
        assert_same(ds[[3, 1, 19, 2, 10]]["x"], X[[3, 1, 19, 2, 10]])
    assert sorted(request.size for request in made) == [5000, 5000, 15_000]


@pytest.mark.parametrize("where", ["/chunks/", "/index/", "/versions/", "/latest"])
def test_passing_faults_are_retried(bucket, ds, where):
    bucket.inject([503, 503, "cut", "lose reply", *["short"] * (where == "/chunks/")], where)
    assert_same(bucket.open()["x"][123], X[123])


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (403, cw.AccessDeniedError),
        (404, cw.CorruptionError),
        (503, cw.UnreachableError),
        ("stall", cw.UnreachableError),
        ("short", cw.CorruptionError),
    ],
)
def test_a_lasting_fault_is_its_own_error_and_never_filler(bucket, ds, fault, error):
    ds = bucket.open(max_attempts=2)
    ds["x"].shape(0)
    if fault == "stall":  # Only now, since on a busy machine any request may take a second.
        ds._table.storage._client._timeout = 0.3
    bucket.inject(itertools.repeat(fault), "/chunks/")
    for read in lambda: ds["x"][:3], lambda: next(iter(ds.stream(4, shuffle=True))):
        with pytest.raises(error, match="chunks/"):
            read()


def test_a_failing_probe_never_opens_an_old_version(bucket, ds):
    bucket.inject(itertools.repeat(503), "/versions/2.json")
    with pytest.raises(cw.UnreachableError):
        bucket.open(max_attempts=2)


def test_no_bucket_and_no_server_are_told_apart(bucket, monkeypatch):
    with pytest.raises(cw.DatasetNotFoundError):
        cw.open("s3://no-such-bucket/ds", storage_options=bucket.options)
    with servers.Proxy(0) as closed:
        options = servers.options_for(closed.server_port)
    pauses = []
    monkeypatch.setattr(
        "chunkwell.storage.client._jitter.uniform", lambda *_: pauses.append(0) or 0
    )
    with pytest.raises(cw.UnreachableError):
        cw.open(bucket.url, storage_options=options)
    assert len(pauses) == 5  # An address that never answered is not waited for as an outage is.


def test_renewed_credentials_are_picked_up(bucket, ds, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET)
    ds = bucket.open(key=None, secret=None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "run-out")
    bucket.proxy.fault = lambda request: 403
    with pytest.raises(cw.AccessDeniedError):
        ds[0]
    bucket.proxy.fault = lambda request: 403 if "run-out" in str(request) else None
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
    assert_same(ds[0]["x"], X[0])


def test_presigned_reads_go_on_after_a_token_expires(bucket, ds):
    def are_presigned(rows):
        with bucket.requests() as made:
            assert_same(bucket.open()[rows]["x"], X[rows])
        return {"Signature=" in request.path for request in made if "/chunks/" in request.path}

    assert are_presigned([0, 100]) == {True}
    for _ in range(3):
        bucket.inject([400], "Signature=")
        assert are_presigned([0]) == {True, False} and are_presigned([0, 100]) == {True}
    bucket.proxy.fault = lambda request: 403 if "Signature=" in request.path else None
    assert are_presigned([0]) == {True, False} and are_presigned([100]) == {False}
    bucket.proxy.fault = lambda request: None
    time.sleep(2.1)
    assert are_presigned([200]) == {True}


def test_credentials_reach_no_message_log_state_or_file(bucket, ds, caplog):
    caplog.set_level(logging.DEBUG, "chunkwell")
    caplog.set_level(logging.DEBUG, "fsspec")
    storage = ds._table.storage
    shown = [repr(ds), str(ds.stream().state_dict()), str(storage.read("versions/1.json"))]
    bucket.proxy.fault = lambda request: 403
    secret, port = servers.SECRET, bucket.proxy.server_port
    url = f"http://user:{secret}@127.0.0.1:{port}/ds?token={secret}"
    with bucket.requests() as made:
        for fail in lambda: ds[0], lambda: cw.open(url):
            with pytest.raises(cw.AccessDeniedError) as caught:
                fail()
            shown += traceback.format_exception(caught.value)
            assert caught.value.__context__ is None
    assert made[-1].path == f"/ds/latest?token={secret}" and "Authorization" in made[-1].headers
    assert not [text for text in [*shown, caplog.text] if secret in text or servers.KEY in text]


@pytest.mark.parametrize(
    ("cloud", "start"),
    [("bucket", "spawn"), ("bucket", "forkserver"), *[(name, "fork") for name in clouds.FIXTURES]],
    indirect=["cloud"],
)
def test_workers_read_after_the_parent_has(cloud, start):
    ds = cloud.write(SCHEMA, {"x": X, "id": range(300)}, chunk_size=50_000)
    ds[0]
    batches = list(Loader(ds, 16, 2, shuffle=True, multiprocessing_context=start))
    assert sorted(flat(batches)) == list(range(300))
    assert_same(np.concatenate([batch["x"] for batch in batches]), X[flat(batches)])
    assert_same(ds[299]["x"], X[299])


def test_a_commit_that_s3_found_in_conflict_is_tried_again(bucket, ds):
    bucket.inject([409], "/versions/2.json", "PUT")
    with ds.writer() as writer:
        writer.append(ds[5])
    assert (bucket.open().version, bucket.open()["id"][299:].tolist()) == (2, [299, 5])


def test_a_store_that_ignores_the_condition_needs_single_writer(bucket, monkeypatch):
    import s3fs

    def overwrite(self, path, data, mode=None, pipe=s3fs.S3FileSystem._pipe_file):
        return pipe(self, path, data)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", overwrite)
    with pytest.raises(cw.ChunkwellError, match="single_writer"):
        numbered(bucket.url, 2, storage_options=bucket.options)
    numbered(bucket.url, 2, storage_options={**bucket.options, "single_writer": True})
    assert bucket.open()["id"][:].tolist() == [0, 1]
    with pytest.raises(cw.ChunkwellError, match="single_writer"):
        bucket.open().writer()


def test_a_missing_extra_is_named(monkeypatch):
    def missing(*_, **__):
        raise ImportError

    monkeypatch.setattr("fsspec.core.url_to_fs", missing)
    with pytest.raises(ImportError, match=r"\[gcs\] extra"):
        cw.open("gs://bucket/ds")


@pytest.mark.parametrize("is_trusted", [True, False])
def test_presigned_reads_trust_the_certificates_that_botocore_does(
    bucket, ds, s3_port, tmp_path, monkeypatch, is_trusted
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    proxy = servers.Proxy(s3_port)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    options = {"endpoint_url": f"https://127.0.0.1:{proxy.server_port}", "max_attempts": 1}
    with proxy, nullcontext() if is_trusted else pytest.raises(cw.StorageError, match="SSL"):
        assert_same(bucket.open(**options)["x"][7], X[7])
        assert "X-Amz-Signature" in proxy.log[-1].path and proxy.log[-1].size == 5000

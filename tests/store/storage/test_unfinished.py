"""An upload in parts leaves none behind, however it ends."""

import sys
import time
from contextlib import contextmanager
from urllib.parse import unquote

import numpy as np
import pytest
import s3fs

import chunkwell as cw
import servers

SCHEMA = {"x": cw.Tensor("uint8")}
LARGE = np.arange(101 << 20, dtype=np.uint8)


def s3_at(port):
    return s3fs.S3FileSystem(skip_instance_cache=True, **servers.options_for(port))


def unfinished(port, requests):
    """MinIO lists the uploads of one whole key at a time."""
    keys = {one.path.partition("?")[0][6:] for one in requests if "partNumber" in one.path}
    assert keys
    listed = [s3_at(port).call_s3("list_multipart_uploads", Bucket="data", Prefix=k) for k in keys]
    return [upload for found in listed for upload in found.get("Uploads", ())]


def wait_for(requests, text):
    while not any(text in request.path for request in requests):
        time.sleep(0.05)


def test_a_writer_that_is_cancelled_leaves_no_parts(bucket, s3_port):
    ds = bucket.write(SCHEMA, [])
    bucket.inject(["stall"], "partNumber=2", "PUT")
    with bucket.requests() as made, pytest.raises(KeyboardInterrupt), ds.writer() as writer:
        writer.extend({"x": [LARGE, [1]]})
        wait_for(made, "partNumber=2")
        assert len(unfinished(s3_port, made)) == 1
        raise KeyboardInterrupt
    assert unfinished(s3_port, made) == []


def test_an_attempt_that_is_retried_leaves_no_parts(bucket, s3_port):
    ds = bucket.write(SCHEMA, [])
    faults = {"PUT": iter([503]), "DELETE": iter([503])}  # s3fs's own abort fails too.
    bucket.proxy.fault = lambda request: (
        next(faults.get(request.method, iter(())), None) if "uploadId" in request.path else None
    )
    with bucket.requests() as made, ds.writer() as writer:
        writer.append({"x": LARGE})
    assert unfinished(s3_port, made) == [] and next(faults["DELETE"], None) is None
    assert np.array_equal(ds["x"][0, -300:], LARGE[-300:])


def test_azure_keeps_no_blocks_of_a_cancelled_upload(container):
    from azure.core.exceptions import ResourceNotFoundError
    from azure.storage.blob import BlobClient

    def blocks():
        (name,) = {r.path.partition("?")[0].split("/", 3)[3] for r in made if "blockid" in r.path}
        login = container.options["connection_string"]
        blob = BlobClient.from_connection_string(login, "data", unquote(name))
        return blob.get_block_list("uncommitted")[1]

    ds = container.write(SCHEMA, [])
    container.inject(["stall"], "comp=blocklist", "PUT")
    with container.requests() as made, pytest.raises(KeyboardInterrupt), ds.writer() as writer:
        writer.extend({"x": [LARGE, [1]]})
        wait_for(made, "comp=blocklist")
        assert blocks()
        raise KeyboardInterrupt
    with pytest.raises(ResourceNotFoundError):
        blocks()


@contextmanager
def moto_server(folder):
    """Unlike MinIO, it lists unfinished uploads by prefix, as S3 does."""
    port = servers.free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with servers.serving(command, port, {}, folder):
        s3_at(port).mkdir("data")
        yield port


def test_gc_aborts_the_uploads_of_a_writer_that_was_killed(tmp_path):
    with moto_server(tmp_path) as port:
        ds = cw.create("s3://data/ds", SCHEMA, storage_options=servers.options_for(port))
        live = f"ds/chunks/{ds.write_job()._lease.new_id()}"
        others = [live, f"ds/chunks-of-mine/{'a' * 32}", f"ds2/chunks/{'a' * 32}"]
        for key in *others, f"ds/chunks/{'a' * 32}":
            s3_at(port).call_s3("create_multipart_upload", Bucket="data", Key=key)
        for is_dry, left in (True, 4), (False, 3):
            ds.gc(grace=0, dry_run=is_dry)
            found = s3_at(port).call_s3("list_multipart_uploads", Bucket="data")["Uploads"]
            assert len(found) == left and {*others} <= {upload["Key"] for upload in found}

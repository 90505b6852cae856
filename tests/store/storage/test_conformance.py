"""One suite for every backend that can be started here."""

import functools
import pickle
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import chunkwell as cw
import clouds
from chunkwell.storage.base import ByteRange, MissingFile
from chunkwell.storage.locate import locate
from support import SCHEMA, as_batch, assert_same, write


@pytest.fixture(params=["local", "memory", *clouds.FIXTURES])
def place(request, tmp_path):
    if request.param in clouds.FIXTURES:
        bucket = request.getfixturevalue(request.param)
        return bucket.url, bucket.options
    return (tmp_path / "a b" if request.param == "local" else f"memory://{uuid.uuid4()}"), None


def test_files_are_written_read_listed_and_deleted(place):
    storage = locate(*place)
    assert list(storage.list("chunks")) == []
    storage.write("chunks/a", [b"01234", memoryview(b"56789")])
    storage.replace("latest", b"old")
    storage.replace("latest", b"")
    other = pickle.loads(pickle.dumps(storage))
    assert other.read_many(["latest", "chunks/a"]) == [b"", b"0123456789"]
    spans = [ByteRange("chunks/a", start, end, 10) for start, end in [(7, 10), (0, 1), (0, 10)]]
    assert list(map(bytes, other.read_ranges(spans))) == [b"789", b"0", b"0123456789"]
    assert [(file.key, file.size) for file in other.list("chunks")] == [("chunks/a", 10)]
    other.delete(["chunks/gone", "chunks/a"])
    for read in lambda: storage.read("chunks/a"), lambda: storage.read_ranges(spans):
        with pytest.raises(MissingFile):
            read()


def test_one_of_eight_racing_creates_wins(place):
    storage, barrier = locate(*place), threading.Barrier(8)

    def create(racer, key):
        barrier.wait(30)
        return storage.create(key, bytes([racer]))

    with ThreadPoolExecutor(8) as pool:
        for key in (f"versions/{number}" for number in range(5)):
            won = list(pool.map(create, range(8), [key] * 8))
            assert sum(won) == 1 and storage.read(key) == bytes([won.index(True)])


def check_reads(ds, rows):
    assert_same(ds[[59, 3, 3]], as_batch([rows[59], rows[3], rows[3]]))
    assert_same(list(pickle.loads(pickle.dumps(ds))), rows)
    assert_same(ds["video"][7, 1:], rows[7]["video"][1:])
    batches = list(ds.stream(7, shuffle=True))
    assert sorted(number for batch in batches for number in batch["id"]) == list(range(60))
    assert_same(batches, [as_batch([rows[n] for n in batch["id"]]) for batch in batches])
    ds.verify()


def test_a_dataset_works_unchanged(place, rows, tmp_path):
    url, options = place
    with pytest.raises(cw.DatasetNotFoundError):
        cw.open(url, storage_options=options)
    check_reads(write(url, SCHEMA, rows, storage_options=options, chunk_size=2000), rows)
    check_reads(cw.mount(url, tmp_path / "cache", storage_options=options), rows)
    with pytest.raises(cw.DatasetExistsError):
        cw.create(url, SCHEMA, storage_options=options)


class Quiet(SimpleHTTPRequestHandler):
    """Python's own server, which ignores ranges."""

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("kind", ["http", "zip", "zip with a folder"])
def test_read_only_places(tmp_path, rows, kind):
    big = [{**row, "bytes": bytes(range(256)) * 9 + row["bytes"]} for row in rows]
    write(tmp_path / "ds", {**SCHEMA, "bytes": cw.Bytes()}, big)
    handler = functools.partial(Quiet, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/ds"
        if kind == "zip":
            url = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "ds")
        elif kind != "http":
            url = "zip://ds::" + shutil.make_archive(tmp_path / "a", "zip", tmp_path, "ds")
        (tmp_path / "ds/latest").unlink()
        try:
            check_reads(cw.open(url), big)
            with pytest.raises(ValueError, match="read-only"):
                cw.open(url).writer()
        finally:
            server.shutdown()

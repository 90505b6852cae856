"""A request times out when nothing moves, however long it takes in all."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import chunkwell as cw
from chunkwell.storage import progress
from chunkwell.storage.base import ByteRange
from chunkwell.storage.locate import locate
from support import noise

DATA = noise(40_000).tobytes()
WHOLE = ByteRange("chunks/a", 0, len(DATA), len(DATA))
TIMEOUT = 4  # Longer than a busy machine pauses.


@pytest.fixture
def impatient(monkeypatch):
    """A storage that never retries, and allows no time for what it has sent."""
    monkeypatch.setattr(progress, "_SLOWEST_BYTES_PER_SECOND", 1e12)

    def make(place):
        storage = locate(place.url, {**place.options, "max_attempts": 1})
        storage.write_many({"chunks/a": DATA, "chunks/b": b"b"})
        storage._client._timeout = TIMEOUT
        return storage

    return make


def test_a_reply_that_trickles_for_longer_than_the_timeout_arrives(cloud, impatient):
    storage = impatient(cloud)
    cloud.proxy.fault = lambda _: "trickle"
    assert storage.read_ranges([WHOLE]) == [DATA]


def test_so_does_a_request_that_trickles(bucket, impatient):
    storage, large = impatient(bucket), noise(60 << 20).tobytes()
    # The proxy answers, since on a busy disk MinIO may be silent for longer than the timeout.
    bucket.proxy.upload_seconds, bucket.proxy.fault = 1.5 * TIMEOUT, lambda _: 200
    storage.write("chunks/c", [large])
    assert bucket.proxy.log[-1].body == large


def test_requests_may_wait_their_turn_for_longer_than_the_timeout(bucket, impatient):
    storage = impatient(bucket)
    bucket.proxy.bytes_per_second = 30 * len(DATA) / (1.5 * TIMEOUT)
    assert storage.read_ranges([WHOLE] * 30) == [DATA] * 30


def test_a_stuck_request_times_out_while_others_go_on(bucket, impatient):
    storage, given_up = impatient(bucket), threading.Event()
    bucket.inject(["stall"] * 2, "chunks/a")

    def keep_reading():
        while not given_up.is_set():
            assert storage.read("chunks/b") == b"b"
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(keep_reading)
        try:
            with pytest.raises(cw.UnreachableError, match="no progress"):
                storage.read_ranges([WHOLE])
        finally:
            given_up.set()
        busy.result()

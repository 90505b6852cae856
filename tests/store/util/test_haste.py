import pytest

import chunkwell as cw
from chunkwell.util import haste
from chunkwell.util.haste import in_haste
from chunkwell.util.pool import Pool


@pytest.fixture
def storage(bucket):
    found = bucket.write({"x": cw.Json()}, [{"x": 1}])._storage
    for key in "abc":
        found.replace(key, key.encode())
    return bucket.open()._storage


def test_a_file_is_waited_for_once_and_only_in_that_piece_of_work(bucket, storage, monkeypatch):
    monkeypatch.setattr(haste, "_RETRY_SECONDS", 0.2)
    bucket.proxy.fault = lambda request: 500 if request.path.endswith(("/a", "/b")) else None
    with in_haste(), Pool("test", 1, 1) as pool, bucket.requests() as made:
        for key in "aab":
            with pytest.raises(cw.UnreachableError, match=f"/{key} cannot be reached"):
                list(pool.map(storage.read, key))
            pool.close()
        assert storage.read("c") == b"c"
    assert 2 <= [one.path[-1] for one in made].count("a") <= 4
    assert [one.path[-1] for one in made].count("b") == 1
    bucket.inject([500, 503], "/a")
    assert storage.read("a") == b"a"


def test_a_passing_fault_or_an_expired_session_is_still_overcome(bucket, storage):
    with in_haste():
        for fault in 503, 403, 403:
            bucket.inject([fault], "/a")
            assert storage.read("a") == b"a"


def test_a_store_that_keeps_stalling_is_asked_no_more(bucket, storage, monkeypatch):
    monkeypatch.setattr(haste, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(haste, "_GIVE_UP_SECONDS", 0.1)
    storage = bucket.open(request_timeout=1)._storage
    bucket.proxy.fault = lambda _: "stall"
    with in_haste():
        for key, message in ("a", "cannot be reached"), ("c", "does not answer"):
            with pytest.raises(cw.UnreachableError, match=message):
                storage.read(key)

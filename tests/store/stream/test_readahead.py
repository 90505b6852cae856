"""What a stream from a bucket fetches and holds."""

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read import cache
from support import assert_same, noise, peak_below


@pytest.mark.parametrize(
    ("rows", "shuffle"),
    [(slice(-100, None), True), (slice(-500, None), False), (slice(None), True)],
    ids=["a view of the large rows", "a scan that reaches them", "all, shuffled"],
)
def test_window_bytes_bounds_rows_far_larger_than_the_mean(bucket, rows, shuffle):
    values = [b"s" * 100] * 5000 + [bytes([n]) * (1 << 20) for n in range(100)]
    view = bucket.write({"x": cw.Bytes()}, {"x": values}).select(rows=rows)
    with peak_below(28 << 20):
        stream = view.stream(2, shuffle, window_bytes="12MiB", threads=0)
        found = [(len(value), value[-1]) for batch in stream for value in batch["x"]]
    assert sorted(found) == sorted((len(value), value[-1]) for value in values[rows])


def test_a_plain_loop_over_a_bucket_is_bounded_too(bucket):
    values = [b"s" * 100] * 20_000 + [bytes([n]) * (1 << 20) for n in range(100)]
    ds = bucket.write({"x": cw.Bytes()}, {"x": values})
    with peak_below(40 << 20):
        assert all(row["x"] == value for row, value in zip(ds, values, strict=True))


def test_tiny_values_too_many_to_keep_are_fetched_about_once(bucket, monkeypatch):
    monkeypatch.setattr(cache.open_chunks, "limit", 1 << 20)
    count, names = 2_000_000, "abcd"
    schema = dict.fromkeys(names, cw.Tensor("int32", ()))
    ds = bucket.write(schema, {name: np.arange(count) + ord(name) for name in names})
    stream = ds.stream(1024, shuffle=True, window_bytes="32MiB")
    with bucket.requests() as made:
        batches = list(stream)
    order = np.concatenate([batch["a"] for batch in batches]) - ord("a")
    assert_same(np.sort(order), np.arange(count, dtype=np.int32))
    assert_same(np.concatenate([batch["d"] for batch in batches]), order + ord("d"))
    assert sum(request.size for request in made) <= 1.4 * count * 4 * len(names)

    stream.set_epoch(0)
    next(iter(stream))
    resumed = ds.stream(1024, shuffle=True)
    resumed.load_state_dict(stream.state_dict())
    assert_same(next(iter(resumed)), batches[1])


def test_clips_fetch_only_their_frames_and_ahead_of_their_batch(bucket, new_path):
    videos = noise(12, 40, 64, 64, 3)
    ds = bucket.write({"video": cw.Video()}, {"video": videos})
    expected = list(cw.copy(ds, new_path(), progress=False).stream(2, clips={"video": 4}))
    with bucket.requests() as made:
        batches = iter(bucket.open().stream(2, clips={"video": 4}, threads=0))
        found, requests_at_first = [next(batches)], len(made)
        found += batches
    assert_same(found, expected)
    assert len(made) == requests_at_first
    assert sum(request.size for request in made) < videos.nbytes / 4


@pytest.mark.parametrize("joined", [True, False], ids=["concat", "separate handles"])
def test_shards_that_each_fit_the_cache_are_not_fetched_again_and_again(
    bucket, monkeypatch, joined
):
    bucket.write({"id": cw.Tensor("int64", ())}, {"id": np.arange(200_000)})
    monkeypatch.setattr(cache.open_chunks, "limit", 4 << 20)
    cache.open_chunks.evict_where(lambda _: True)
    shards = [bucket.open() for _ in range(8)]
    rows = np.arange(0, 200_000, 30_000)
    for _ in range(2):
        with bucket.requests() as made:
            if joined:
                found = cw.concat(shards)[np.add.outer(200_000 * np.arange(8), rows).ravel()]["id"]
            else:
                found = np.concatenate([shard[rows]["id"] for shard in shards])
        assert_same(found, np.tile(rows, 8))
    assert sum(request.size for request in made) <= len(found) * 4096


@pytest.mark.parametrize("is_large", [False, True])
def test_small_values_are_mixed_however_many_ranks_share_them(bucket, monkeypatch, is_large):
    ds = bucket.write({"x": cw.Tensor("int32", (10,))}, {"x": np.arange(50_000).reshape(-1, 10)})
    if is_large:
        monkeypatch.setattr(cache.open_chunks, "limit", 300_000)
    batch = next(iter(ds.stream(64, shuffle=True, rank=3, world_size=32)))
    assert len(np.unique(batch["x"][:, 0] // 5000)) >= 9


def test_closing_a_handle_does_not_disturb_a_read_under_way(bucket):
    ds = bucket.write({"x": cw.Tensor("uint8", (2000,))}, {"x": noise(99, 2000)}, chunk_size="20kB")
    bucket.proxy.fault = lambda _: ds.close()
    assert_same(ds[[1, 70]]["x"], noise(99, 2000)[[1, 70]])
    assert_same(np.concatenate([batch["x"] for batch in ds.stream(9, threads=2)]), noise(99, 2000))


def test_no_columns_at_all(bucket):
    ds = bucket.write({"x": cw.Json()}, {"x": [1, 2, 3]})
    assert list(ds.stream(2, shuffle=True, columns=[])) == [{}, {}]
    ds.add_column("keys", cw.Json(), list, columns=[])
    assert ds["keys"][:] == [[], [], []]


def test_resampled_windows_are_fetched_with_their_margins_ahead_of_their_batch(bucket, new_path):
    ds = bucket.write({"audio": cw.Audio()}, [{"audio": (noise(900_000, dtype="i2"), 44_100)}])
    options = {"decode": {"audio": cw.Resample(8000)}, "threads": 0}
    local, remote = (
        one.windows("audio", "10ms").select(slice(0, None, 93))
        for one in (cw.copy(ds, new_path(), progress=False), bucket.open())
    )
    with bucket.requests() as made:
        batches = iter(remote.stream(2, **options))
        found, requests_at_first = [next(batches)], len(made)
        found += batches
    assert_same(found, list(local.stream(2, **options)))
    assert len(made) == requests_at_first

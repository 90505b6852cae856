"""Packed rows and steps from a remote store."""

import numpy as np
import pytest

import chunkwell as cw
from media_files import video
from support import assert_same, noise, write


def both(bucket, new_path, schema, columns, **options):
    local = write(new_path(), schema, columns, **options)
    cw.copy(local, bucket.url, storage_options=bucket.options, progress=False)
    return local, cw.open(bucket.url, storage_options=bucket.options)


@pytest.mark.parametrize("options", [{}, {"seed": 1}, {"split": False}])
def test_an_epoch_of_packed_rows_fetches_each_byte_about_once(bucket, new_path, options):
    lengths = np.random.default_rng(0).integers(20, 100, 6000)
    documents = [np.full(size, at) for at, size in enumerate(lengths)]
    local, remote = both(bucket, new_path, {"tokens": cw.Tensor("int64")}, {"tokens": documents})
    views = [one.pack("tokens", 1024, **options) for one in (local, remote)]
    bucket.proxy.log.clear()
    streams = [one.stream(8, "window", window_bytes="2MiB") for one in views]
    streams[0].load_state_dict(streams[1].state_dict())
    assert_same(*map(list, streams))
    fetched = sum(request.size for request in bucket.proxy.log)
    assert 1 <= fetched / (8 * lengths.sum()) < 1.15


def test_steps_fetch_their_frames_and_are_read_ahead(bucket, new_path):
    schema = {"a": cw.Video(), "b": cw.ImageList(), "c": cw.VideoFile(), "d": cw.Tensor("uint8")}
    frames = [noise(40, 99, 99, 3, seed=at) for at in range(2)]
    columns = {"a": frames, "b": frames, "c": [video()] * 2, "d": frames}
    datasets = both(bucket, new_path, schema, columns)
    bucket.proxy.log.clear()
    local, remote = (one.steps(dict.fromkeys(schema, (-1, 0))) for one in datasets)
    assert_same(remote[50], local[50])
    assert sum(request.size for request in bucket.proxy.log) < 12 * frames[0][0].size
    bucket.proxy.log.clear()
    crop = cw.crops.RandomResized(16, columns=list(schema))
    assert_same(*(list(one.stream(8, crop=crop)) for one in (remote, local)))
    assert len(bucket.proxy.log) < 8


def test_two_views_of_one_chunk_are_fetched_together(bucket, new_path):
    documents = [np.full(9000, at) for at in range(20)]
    datasets = both(bucket, new_path, {"tokens": cw.Tensor("int64")}, {"tokens": documents})
    local, remote = (
        cw.concat([one.pack("tokens", 9000), one.pack("tokens", 9000, seed=1)]) for one in datasets
    )
    rows = [0, 20, 3, 25, 9, 39, 10]
    assert_same(remote[rows], local[rows])
    assert_same(*(list(one.stream(3, sampler=rows)) for one in (remote, local)))


def test_two_crops_of_one_tiled_sample_are_fetched_together(bucket, new_path):
    schema, columns = {"x": cw.Tensor("uint8", tile=(64, 64))}, {"x": [noise(900, 900)]}
    crops = {name: cw.crops.Patch(16) for name in "ab"}
    assert_same(
        *(list(one.stream(1, crop=crops)) for one in both(bucket, new_path, schema, columns))
    )


def test_small_batches_under_a_high_batch_size_are_read_ahead_together(bucket, new_path):
    documents = [np.full(400 + at % 99, at) for at in range(200)]
    datasets = both(bucket, new_path, {"x": cw.Tensor("int64")}, {"x": documents})
    sampler = cw.samplers.Bucketed("x", max_elements=2000)
    streams = [one.stream(999, sampler=sampler) for one in datasets]
    bucket.proxy.log.clear()
    assert_same(*map(list, streams))
    assert len(bucket.proxy.log) < 5

"""Chunks that are read with no map, once maps have filled their budget."""

import os
import resource
import shutil

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read import cache
from support import assert_same, noise, write

SCHEMA = {
    "x": cw.Tensor("uint8", (600,)),
    "n": cw.Tensor("int64", ()),
    "text": cw.Text(nullable=True),
}
VALUES = {
    "x": noise(3000, 600),
    "n": np.arange(3000),
    "text": [f"row {n} " * (n % 90) if n % 7 else None for n in range(3000)],
}
SPARSE = np.arange(3000)[::-47]


@pytest.fixture
def ds(tmp_path, monkeypatch):
    made = write(tmp_path / "ds", SCHEMA, VALUES, chunk_size=60_000)
    monkeypatch.setattr(cache.open_chunks, "spare", lambda _: 0)
    return made


def expected(rows):
    return {"x": VALUES["x"][rows], "n": rows.copy(), "text": [VALUES["text"][at] for at in rows]}


def files_of(ds):
    return [chunk.file for chunk in ds._table.columns["x"].chunks]


def test_random_rows_keep_no_map_and_no_descriptor(ds):
    before = len(os.listdir("/dev/fd"))
    for _ in range(2):
        assert_same(ds[SPARSE], expected(SPARSE))
        assert [ds[row]["text"] for row in SPARSE - 1] == expected(SPARSE - 1)["text"]
    assert len(files_of(ds)) == 30 and all(file.path and not file.mapped for file in files_of(ds))
    assert len(os.listdir("/dev/fd")) <= before


def test_a_scan_and_a_much_read_chunk_are_mapped(ds):
    ds[SPARSE]
    assert_same(ds[:200], expected(np.arange(200)))
    for _ in range(150):
        assert_same(ds[2990:2998], expected(np.arange(2990, 2998)))
    assert np.flatnonzero([file.mapped for file in files_of(ds)]).tolist() == [0, 1, 29]


def test_their_own_budget_holds(ds, monkeypatch):
    monkeypatch.setattr(cache.unmapped_chunks, "limit", 20_000)
    assert_same(ds[SPARSE], expected(SPARSE))
    assert cache.unmapped_chunks.used <= 20_000 and len(files_of(ds)) < 15


def swap(path, other):
    os.unlink(path), shutil.copy(other, path)


def flip(path, _):
    with open(path, "r+b") as file:
        file.seek(5 * 600), file.write(bytes(600))


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (swap, "footer fails its checksum"),
        (flip, "block fails its checksum"),
        (lambda path, _: os.truncate(path, 100), "does not have"),
        (lambda path, _: os.unlink(path), "is missing"),
    ],
)
def test_a_file_that_changes_later_is_named(ds, harm, said):
    ds[SPARSE]
    harm(*[file.path for file in files_of(ds)[:2]])
    with pytest.raises(cw.CorruptionError, match=f"row 5: .*{said}"):
        ds[[2000, 5]]
    assert_same(ds[[2000, 105]], expected(np.array([2000, 105])))


def test_running_out_of_descriptors_is_not_damage(ds):
    ds[SPARSE]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(cw.StorageError, match="Too many open files"):
            ds[SPARSE]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_same(ds[SPARSE], expected(SPARSE))


def test_a_mount_downloads_again_what_has_left_its_cache(ds, tmp_path):
    mounted = cw.mount(tmp_path / "ds", cache_dir=tmp_path / "cache")
    mounted.warm()
    mounted = cw.mount(tmp_path / "ds", cache_dir=tmp_path / "cache")
    assert_same(mounted[SPARSE], expected(SPARSE))
    assert all(file.path for file in files_of(mounted))
    for file in files_of(mounted):
        os.unlink(file.path)
    assert_same(mounted[SPARSE], expected(SPARSE))


def test_closing_a_dataset_makes_room_and_small_ones_cause_no_recount(tmp_path, monkeypatch):
    write(tmp_path / "tiny", {"x": cw.Json()}, [{"x": 1}])
    large = write(tmp_path / "large", {"x": SCHEMA["x"]}, {"x": VALUES["x"]}, chunk_size=6000)
    monkeypatch.setattr(
        cache, "open_chunks", budget := cache.Budget(1 << 20, cache._open_cost, lambda _: None)
    )
    for row in range(0, 3000, 10):
        large[row]
    assert not cache.has_room_to_map()
    recounts, total = [], budget._total
    monkeypatch.setattr(budget, "_total", lambda: recounts.append(0) or total())
    assert [cw.open(tmp_path / "tiny")[0] for _ in range(50)] == [{"x": 1}] * 50
    assert len(recounts) < 10
    large.close()
    assert cache.has_room_to_map()

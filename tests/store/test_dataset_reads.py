import gc
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read import cache
from support import as_batch, assert_same, noise, numbered, run_script, write


@pytest.mark.parametrize(
    ("index", "numbers"),
    [
        ([5, -1, 5], [5, 59, 5]),
        (np.array([2, -60], np.int8), [2, 0]),
        (np.array([7], np.uint64), [7]),
        (range(-2, 1), [58, 59, 0]),
        (np.arange(60) % 30 == 1, [1, 31]),
        ([number == 8 for number in range(60)], [8]),
        (slice(55, 99, 2), [55, 57, 59]),
        (slice(-99, -70, -1), []),
        ([], []),
    ],
)
def test_batches_come_in_the_order_asked(mixed, rows, index, numbers):
    assert_same(mixed[index], as_batch([rows[number] for number in numbers]))
    assert_same(mixed.select(index)[:], as_batch([rows[number] for number in numbers]))


@pytest.mark.parametrize("index", [-58, np.int32(2), np.array(2)])
def test_any_integer_gives_a_row(mixed, rows, index):
    assert_same(mixed[index], rows[2])


@pytest.mark.parametrize(
    "index",
    [60, -61, [0, 60], [2**70], np.array([2**64 - 1], np.uint64), [True], 1.0, [0.5], True, None,
     [[1]], (1, 2), slice(0, 1, 0), ["id"]],
)  # fmt: skip
def test_a_bad_index_is_an_index_error(mixed, index):
    with pytest.raises(IndexError) as caught:
        mixed[index]
    assert isinstance(caught.value, cw.ChunkwellError)


def test_an_unknown_column_lists_the_known_ones(mixed):
    with pytest.raises(KeyError, match=r"no column 'imgae'.*'image'"):
        mixed["imgae"]


def test_arrays_are_writable_and_outlive_the_dataset(new_path):
    path, values = new_path(), noise(50, 3000)
    with write(path, {"x": cw.Tensor("uint8", (3000,))}, {"x": values}) as ds:
        read = [ds[1]["x"], ds[1:2]["x"][0], ds[[1, 9]]["x"][0], ds["x"][1, :]]
        assert str(path) in Path("/proc/self/maps").read_text()
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()
    shutil.rmtree(path)
    for array in read:
        array += 1
        assert_same(array, values[1] + 1)


def test_threads_read_right_values_while_chunks_are_evicted(new_path, monkeypatch):
    values = noise(600, 5000)
    ds = write(new_path(), {"x": cw.Tensor("uint8", (5000,))}, {"x": values}, chunk_size=20_000)
    monkeypatch.setattr(cache.open_chunks, "limit", 200_000)
    monkeypatch.setattr(cache.unmapped_chunks, "limit", 50_000)
    monkeypatch.setattr("chunkwell.read.fetch._HOT_READS", 2)

    def read(seed):
        for picks in np.random.default_rng(seed).integers(0, 600, (30, 40)):
            assert_same(ds[picks]["x"], values[picks])
            assert_same(ds[picks[0]]["x"], values[picks[0]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, range(4)))
    assert len(ds._table.columns["x"].chunks) < 75


def test_thousands_of_chunks_read_under_a_low_descriptor_limit(tmp_path):
    values = np.arange(1500)[:, None].repeat(2100, 1)
    write(tmp_path / "ds", {"x": cw.Tensor("int64", (2100,))}, {"x": values}, chunk_size=1)
    code = """
        import resource, chunkwell as cw
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        print(cw.open("ds")[::-1]["x"][:, -1].tolist())
    """
    assert run_script(tmp_path, code).strip() == str(list(range(1499, -1, -1)))


def test_a_pickle_is_small_and_keeps_its_version(new_path):
    ds = numbered(new_path(), 100_000)
    things = [ds, ds["id"], ds.select(slice(5, None)), ds.split(0.5, 0.5)[0]]
    pickles = [pickle.dumps(thing) for thing in things]
    lengths = list(map(len, things))
    with ds.writer() as writer:
        writer.append({"id": -1})
    assert max(map(len, pickles)) < 600
    assert [len(pickle.loads(data)) for data in pickles] == lengths
    assert_same(pickle.loads(pickles[3])[:], things[3][:])


def test_a_pickle_does_not_open_another_dataset_at_the_same_path(new_path):
    data = pickle.dumps(numbered(path := new_path(), 3))
    shutil.rmtree(path)
    numbered(path, 4)
    with pytest.raises(cw.DatasetNotFoundError, match="no longer"):
        pickle.loads(data)


def test_names_stand_for_columns(mixed):
    assert "label" in mixed and "label" not in mixed.select(columns="id")
    with pytest.raises(IndexError, match=r"select\(columns="):
        mixed[["id", "label"]]

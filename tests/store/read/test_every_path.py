"""Every way to read must agree with a plain list."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkwell as cw
from support import SCHEMA, as_batch, assert_same, make_row, write


@settings(max_examples=20)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 2, 9, 200]), min_size=1, max_size=40),
    chunk_size=st.sampled_from([1, 90, 500, 4000]),
    commit_every=st.sampled_from([3, 7, None]),
    pread=st.booleans(),
    data=st.data(),
)
def test_every_read_path_equals_a_plain_list(
    new_path, sizes, chunk_size, commit_every, pread, data
):
    rows, path = [make_row(number, size) for number, size in enumerate(sizes)], new_path()
    with cw.create(path, SCHEMA, chunk_size=chunk_size).writer(commit_every) as writer:
        for row in rows[: len(rows) // 2]:
            writer.append(row)
        writer.extend(as_batch(rows[len(rows) // 2 :]))
    ds = cw.open(path, pread=pread)
    picks = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1)))
    span = data.draw(st.slices(len(rows)))
    picked = [rows[pick] for pick in picks]

    assert_same(ds[picks], as_batch(picked))
    assert_same([ds[number] for number in range(len(ds))], rows)
    assert_same(list(ds), rows)
    assert_same(ds[span], as_batch(rows[span]))
    assert_same(list(ds.__getitems__(picks)), picked)
    assert_same(ds.select(picks)[:], as_batch(picked))
    assert_same(list(pickle.loads(pickle.dumps(ds.select(span)))), rows[span])
    assert_same(cw.concat([ds.select(span), ds])[::-1], as_batch((rows[span] + rows)[::-1]))
    for name in SCHEMA:
        assert_same(list(ds[name]), [row[name] for row in rows])
        assert_same(ds[name][picks], as_batch(picked)[name])
    for loader in (
        ds.stream(4, shuffle=True),
        ds.stream(5, threads=0),
        [cw.collate(ds.__getitems__(range(len(ds))), tensors=False)],
    ):
        seen = []
        for batch in loader:
            seen += batch["id"].tolist()
            assert_same(batch, as_batch([rows[number] for number in batch["id"].tolist()]))
        assert sorted(seen) == list(range(len(rows)))
    ds.verify()


def test_a_later_chunk_may_hold_more_rows_than_the_first(new_path):
    rows = [make_row(number, 100 if number < 6 else number % 3) for number in range(300)]
    ds = write(new_path(), SCHEMA, rows, chunk_size=1000)
    assert_same(list(ds), rows)
    assert_same(next(iter(ds.stream(300))), as_batch(rows))


@pytest.mark.parametrize("size", [1, 100, 128, 3000, 40_000, 300_000])
@pytest.mark.parametrize("compression", [None, "lz4"])
def test_equal_samples_of_every_block_layout(new_path, size, compression):
    count = min(3_000_000 // size, 30_000)
    values = np.random.default_rng(0).integers(0, 256, (count, size), np.uint8)
    values[count // 3 :] //= 255  # Compresses from here on.
    schema = {"x": cw.Tensor("uint8", (size,), compression=compression)}
    ds = write(new_path(), schema, {"x": values}, chunk_size=1_200_000)
    scan = np.delete(np.arange(min(count, 900)), slice(5, None, 41))
    for index in np.random.default_rng(1).integers(0, count, 300), slice(3, -2), [1, 3, 2, 4], scan:
        batch = ds[index]["x"]
        assert_same(batch, values[index])
        batch[:] = 0  # The caller's own: the next read must not see this.
        assert_same(ds[index]["x"], values[index])


def test_labels_and_numbers_do_not_depend_on_what_was_read_before(new_path):
    schema = {"id": cw.Tensor("int64", ()), "label": cw.Label(list(map(str, range(20))))}
    with cw.create(path := new_path(), schema).writer(commit_every=10) as writer:
        writer.extend({"id": np.arange(20), "label": np.arange(20)})
    ds = cw.open(path)
    for _ in range(5):
        ds[[10, 12, 14]]
    assert_same(ds[[3, 15, 4]], {"id": np.array([3, 15, 4]), "label": np.array([3, 15, 4])})

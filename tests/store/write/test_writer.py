import contextlib
import errno
import os
import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.storage.local import LocalStorage
from support import (
    SCHEMA,
    as_batch,
    assert_same,
    chunk_files,
    encoded,
    make_row,
    noise,
    numbered,
    our_threads,
    peak_below,
    write,
)


@pytest.mark.parametrize("first", [7, 8])
def test_appending_after_a_part_full_or_exactly_full_chunk(new_path, first):
    numbered(path := new_path(), first, chunk_size=32)
    with cw.open(path).writer() as writer:
        writer.extend({"id": range(first, 20)})
    assert_same(cw.open(path)[:]["id"], np.arange(20))


def test_a_row_ten_times_the_chunk_size(column):
    values = [noise(5), noise(100_000), noise(6)]
    assert_same(column(cw.Tensor("uint8"), *values, chunk_size=10_000)[:], values)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({**make_row(9), "ragged/rows": "x"}, "column 'ragged/rows', row 1: expected numbers"),
        ({**make_row(9), "extra": 1}, "unknown column 'extra'"),
        ({"id": 1}, "column 'fixed', row 1: no value"),
        ([1, 2], "a row is a dict"),
    ],
)
def test_a_refused_row_leaves_the_columns_aligned(new_path, rows, bad, cause):
    ds = cw.create(new_path(), SCHEMA)
    with ds.writer() as writer:
        writer.append(rows[0])
        with pytest.raises(cw.SchemaError, match=cause):
            writer.append(bad)
        writer.append(rows[1])
    assert_same(list(ds), rows[:2])


@pytest.mark.parametrize("by_columns", [False, True])
def test_extend_adds_all_rows_or_none(new_path, rows, by_columns):
    ds = cw.create(new_path(), SCHEMA, chunk_size=300)
    bad = [*rows[3:40], {**rows[40], "label": 1000}]
    with ds.writer() as writer:
        writer.extend(rows[:3])
        with pytest.raises(cw.SchemaError, match="column 'label', row 40"):
            writer.extend(as_batch(bad) if by_columns else iter(bad))
        writer.extend(rows[3:9])
    assert_same(list(ds), rows[:9])


@pytest.mark.parametrize(
    ("batch", "cause"),
    [({"a": ["x"], "b": ["y", "z"]}, "different lengths"), ({"a": "xy", "b": "zw"}, "use append")],
)
def test_extend_needs_equal_sequences(new_path, batch, cause):
    writer = cw.create(new_path(), {"a": cw.Text(), "b": cw.Text()}).writer()
    with pytest.raises(cw.SchemaError, match=cause):
        writer.extend(batch)


def test_the_caller_may_reuse_its_buffer(new_path):
    ds = cw.create(new_path(), {"x": cw.Tensor("uint8", (500,))}, chunk_size=2000)
    buffer, expected = np.empty((50, 500), np.uint8), []
    with ds.writer() as writer:
        for seed in range(4):
            buffer[:] = noise(50, 500, seed=seed)
            writer.append({"x": buffer[0]})
            writer.extend({"x": buffer})
            expected += [buffer[0].copy(), *buffer.copy()]
            buffer[:] = 0
    assert_same(ds[:]["x"], np.array(expected))


def test_an_exception_drops_only_what_was_not_committed(new_path):
    ds = numbered(path := new_path(), 0, chunk_size=8)
    with pytest.raises(KeyboardInterrupt), ds.writer() as writer:
        writer.extend({"id": [0, 1]})
        assert len(cw.open(path)) == 0
        assert writer.commit("two") == 1
        writer.extend({"id": range(2, 30)})
        raise KeyboardInterrupt
    assert ds[:]["id"].tolist() == cw.open(path)[:]["id"].tolist() == [0, 1]
    assert len(list((path / "chunks").iterdir())) == 2
    assert not our_threads()
    with pytest.raises(cw.ChunkwellError, match="has ended"):
        writer.append({"id": 2})


def test_commit_every_counts_rows_however_they_come(new_path):
    ds = numbered(path := new_path(), 0)
    with ds.writer(commit_every=4) as writer:
        writer.extend({"id": np.arange(6)})
        writer.extend({"id": number} for number in range(6, 11))
        for number in range(11, 14):
            writer.append({"id": number})
    versions = [cw.open(path, version)[:]["id"].tolist() for version in range(ds.version + 1)]
    assert versions == [list(range(count)) for count in (0, 4, 8, 12, 14)]


def test_attrs_keep_nan_and_are_read_only_on_a_dataset(new_path):
    ds = cw.create(path := new_path(), {"x": cw.Text()}, attrs={"gone": 1, "kept": [1]})
    with ds.writer() as writer:
        del writer.attrs["gone"]
        writer.attrs["mean"] = np.float32("nan")
    assert_same(dict(cw.open(path).attrs), {"kept": [1], "mean": float("nan")})
    with pytest.raises(cw.ChunkwellError, match="read-only"):
        ds.attrs["a"] = 1


def test_bad_attrs_lose_no_rows(new_path):
    ds = numbered(new_path(), 0)
    with ds.writer() as writer:
        writer.append({"id": 5})
        writer.attrs["bad"] = {1}
        with pytest.raises(cw.SchemaError, match="attrs"):
            writer.commit()
        del writer.attrs["bad"]
    assert ds[:]["id"].tolist() == [5]


def test_label_names_can_be_added(new_path):
    with cw.create(path := new_path(), {"x": cw.Label(["a"])}).writer() as writer:
        writer.append({"x": "a"})
        writer.add_labels("x", ["b", "a"])
        writer.append({"x": "b"})
    assert cw.open(path).schema["x"].names == ["a", "b"]
    assert cw.open(path)[:]["x"].tolist() == [0, 1]


def test_threads_share_a_writer(new_path, rows):
    ds = cw.create(new_path(), SCHEMA, chunk_size=500)
    with ds.writer(commit_every=25) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(writer.append, rows))
    assert_same(sorted(ds, key=lambda row: row["id"]), rows)


def test_a_failed_background_write_fails_the_commit(new_path, monkeypatch):
    def full(*_):
        raise cw.StorageError(errno.ENOSPC, "No space left on device")

    ds = numbered(path := new_path(), 2)
    monkeypatch.setattr(LocalStorage, "write", full)
    with pytest.raises(cw.StorageError, match="No space"), ds.writer() as writer:
        writer.append({"id": 2})
    assert cw.open(path)[:]["id"].tolist() == [0, 1]


IN_A_CHILD = {
    "append": lambda writer: writer.append({"id": 2}),
    "extend": lambda writer: writer.extend({"id": [2]}),
    "update": lambda writer: writer.update(0, {"id": 2}),
    "delete": lambda writer: writer.delete(0),
    "attrs": lambda writer: writer.attrs.update(key=2),
    "commit": lambda writer: writer.commit(),
    "close": lambda writer: writer.close(),
}


def refused_in_a_child(call):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(60)
        try:
            call()
        except cw.UsageError:
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("change", IN_A_CHILD)
def test_a_forked_child_is_refused_at_once_even_while_a_thread_is_writing(new_path, change):
    ds, writing, forked = numbered(new_path(), 1), threading.Event(), threading.Event()

    def rows():
        writing.set()
        forked.wait(100)
        yield {"id": 1}

    with ds.writer() as writer, ThreadPoolExecutor() as pool:
        pool.submit(writer.extend, rows())
        writing.wait(60)
        refused = refused_in_a_child(lambda: IN_A_CHILD[change](writer))
        forked.set()
    assert refused and ds[:]["id"].tolist() == [0, 1]


def test_a_forked_child_cannot_write_to_its_copy_of_a_dataset_in_memory():
    assert refused_in_a_child(numbered(f"memory://{uuid.uuid4()}", 1).writer)


def test_a_row_that_another_thread_appends_during_close_is_refused_not_lost(new_path):
    ds, late = numbered(new_path(), 0), []

    def commit_and_let_a_thread_in(commit=cw.Writer.commit):
        commit(writer)
        late.append(pool.submit(writer.append, {"id": 1}))
        wait(late, 0.2)

    with ThreadPoolExecutor() as pool, ds.writer() as writer:
        writer.commit = commit_and_let_a_thread_in
        writer.append({"id": 0})
    assert isinstance(late[0].exception(), cw.UsageError) and ds[:]["id"].tolist() == [0]


def test_adding_labels_one_by_one_takes_no_work_for_those_before(new_path, monkeypatch):
    ds, checked = cw.create(new_path(), {"y": cw.Label(["first"])}), []
    normalise = cw.Label._normalise
    monkeypatch.setattr(cw.Label, "_normalise", lambda y: checked.extend(y.names) or normalise(y))
    names = [f"class {number}" for number in range(1000)]
    with ds.writer() as writer:
        with pytest.raises(cw.SchemaError, match="is a str"):
            writer.add_labels("y", ["never", 5])
        for name in names:
            writer.add_labels("y", [name, "first", name])
            writer.append({"y": name})
        assert ds.schema["y"].names == ["first"]
    assert ds.schema["y"].names == ["first", *names] and ds["y"][:].tolist() == [*range(1, 1001)]
    assert len(checked) < 10_000


def test_rows_that_were_never_committed_are_warned_of(new_path):
    writer = numbered(new_path(), 0).writer()
    writer.append({"id": 1})
    with pytest.warns(UserWarning, match="1 rows .* never committed"):
        del writer


def test_a_failure_taken_for_a_refused_row_still_fails_the_block(new_path, monkeypatch):
    def full(*_):
        raise cw.StorageError(errno.ENOSPC, "No space left on device")

    ds = numbered(new_path(), 0, chunk_size=8)
    monkeypatch.setattr(LocalStorage, "write", full)
    with pytest.raises(cw.ChunkwellError, match="No space"), ds.writer() as writer:
        for number in range(200):
            with contextlib.suppress(cw.ChunkwellError):
                writer.append({"id": number})


def test_extending_with_a_view_stores_its_samples_as_they_are(new_path):
    schema = {"e": cw.Events((4, 4, 2), "s"), "i": cw.Image(nullable=True)}
    photo = encoded(noise(8, 8, 3), "jpeg")
    ds = write(new_path(), schema, [{"e": {"t": [0.5], "x": [1]}, "i": i} for i in (None, photo)])
    saved = write(new_path(), schema, ds.select([1, 0]))
    assert (saved["e"][0].tolist(), saved["i"].raw(0), saved["i"][1]) == (
        [(500_000, 1)],
        photo,
        None,
    )
    with pytest.raises(cw.SchemaError, match="in microseconds"):
        saved.writer().append(ds[0])


@pytest.mark.parametrize("form", ["rows", "columns"])
def test_a_list_is_stored_as_appending_its_rows_would_store_it(new_path, form):
    schema = {"json": cw.Json(nullable=True), "text": cw.Text(), "id": cw.Tensor("int64", ())}
    rows = [{"json": {"n": [n] * (n % 9)}, "text": "é" * (n % 5), "id": n} for n in range(1500)]
    for number, odd in enumerate([None, 2**70, float("nan"), "\udc80", np.arange(3)], 1):
        rows[200 * number]["json"] = odd
    rows[1300]["text"] = "\udc80"

    def given(rows):
        return rows if form == "rows" else {name: [row[name] for row in rows] for name in schema}

    stored = [write(new_path(), schema, r, chunk_size=9000) for r in (given(rows), iter(rows))]
    for name in schema:
        at_once, singly = ([file.read_bytes() for file in chunk_files(ds, name)] for ds in stored)
        assert at_once == singly
    rows[1401]["text"] = 5
    with stored[0].writer() as writer, pytest.raises(cw.SchemaError, match="'text', row 2901"):
        writer.extend(given(rows))
    with stored[0].writer(commit_every=70) as writer:
        writer.extend(given(rows[:150]))
    assert_same(stored[0][1500:], stored[1][:150])


def test_large_values_after_small_ones_are_not_all_encoded_at_once(new_path):
    values = ["a"] * 64 + ["b" * (4 << 20)] * 64
    with peak_below(100 << 20):
        ds = write(new_path(), {"x": cw.Text()}, {"x": values})
    assert list(ds["x"]) == values

"""Steps that read by index or in a loop, and steps that disturb the caches."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.read.parts import file_size, of_file_bytes
from chunkwell.read.plan import plan_rows
from chunkwell.read.values import fetch_values
from read_model.columns import DURATION
from read_model.exports import assert_file_holds
from read_model.model import Unsuited, cut, draw_index, draw_picks, need, small_view, step
from support import assert_same, flip


def _spoil(value):
    """What a read gives is its caller's, so changing it must not change a later read."""
    if isinstance(value, np.ndarray):
        value[...] = np.zeros((), value.dtype)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _spoil(item)


def _check(found, expected):
    assert_same(found, expected)
    _spoil(found)


def _one_row(rng, subject, pick):
    return rng.choice([pick, pick, pick - len(subject.rows), np.int64(pick), np.array(pick)])


@step(6)
def rows(history, subject):
    for pick in draw_picks(history.rng, subject)[:40]:
        _check(subject.ds[_one_row(history.rng, subject, pick)], subject.row(pick))


@step(12)
def batches(history, subject):
    for _ in range(history.rng.choice([1, 1, 4])):
        index, picks = draw_index(history.rng, subject)
        _check(subject.ds[index], subject.batch(picks))


@step(4)
def hot_rows_among_cold_ones(history, subject):
    """Reads a few rows until their chunks count as hot, and then mixes them with others."""
    picks = need(draw_picks(history.rng, subject))
    hot = history.rng.choices(subject.hot, k=3)
    for _ in range(8):
        _check(subject.ds[hot], subject.batch(hot))
    picks = [row for pick in picks[:60] for row in (pick, history.rng.choice(hot))]
    _check(subject.ds[picks], subject.batch(picks))


@step(2)
def rows_for_torch(history, subject):
    picks = draw_picks(history.rng, subject)
    _check(list(subject.ds.__getitems__(picks)), list(map(subject.row, picks)))


@step(4)
def one_column(history, subject):
    rng = history.rng
    column = subject.ds[name := rng.choice(list(subject.columns))]
    index, picks = draw_index(rng, subject)
    _check(column[rng.choice([index, (index,)])], subject.values(name, picks))
    for pick in picks[:20]:
        value = subject.rows[pick].cells[name].value
        _check(column[_one_row(rng, subject, pick)], value)
        assert column.shape(pick) == (None if value is None else getattr(value, "shape", ()))
    assert column.kind == subject.columns[name].kind and name in repr(column)


@step(3)
def loops(history, subject):
    rng, count = history.rng, history.rng.choice([3, subject.most_rows])
    picks, name = range(len(subject.rows))[:count], rng.choice(list(subject.columns))
    _check(list(islice(subject.ds, count)), list(map(subject.row, picks)))
    _check(list(islice(subject.ds[name], count)), [subject.row(pick)[name] for pick in picks])
    ids = subject.values("id", range(len(subject.rows)))
    _check(rng.choice([np.asarray, lambda column: column[()]])(subject.ds["id"]), ids)
    assert subject.ds.indices.tolist() == [row.index for row in subject.rows]


@dataclass
class _Integer:
    value: int

    def __index__(self):
        return self.value


def _draw_on_axis(rng, size):
    def place():
        return rng.randint(-size, size)

    places = [rng.randrange(-size, size) for _ in range(3 if size else 0)]
    return rng.choice(
        [
            slice(None),
            slice(place(), None),
            slice(*sorted([abs(place()), abs(place())])),
            slice(*sorted([abs(place()), abs(place())])),
            slice(place(), place(), rng.choice([2, 3, -1, -2])),
            slice(None, None, rng.choice([2, 7, -1])),
            places[0] if places else slice(0),
            rng.choice([np.int32, _Integer])(places[0]) if places else slice(0),
            places,
            np.array(places, np.int64),
            np.array([rng.random() < 0.5 for _ in range(size)], bool) if 0 < size < 999 else [],
        ]
    )


def _draw_part(rng, value):
    """Any NumPy index, for a value of this shape."""
    if value.dtype.names and rng.random() < 0.2:
        return (rng.choice(value.dtype.names),)
    if value.ndim > 1 and value.size and rng.random() < 0.07:
        return (np.indices(value.shape[:2]).sum(0) % 3 == 0,)
    if value.ndim and rng.random() < 0.35:
        steps = rng.choices([1, 1, 2, 3], k=value.ndim)
        starts = [rng.randint(0, size // 2) for size in value.shape]
        return tuple(map(slice, starts, rng.choices([None, -1], k=value.ndim), steps))
    items = [_draw_on_axis(rng, size) for size in value.shape]
    kept = rng.randint(0, len(items))
    extra = rng.choice([[], [], [], [None], [...], [..., *items[kept + 1 :]]])
    return (*items[:kept], *extra) or (*items[:1], ...)


@step(10)
def parts(history, subject):
    rng = history.rng
    name, picks = rng.choice(need(subject.names("array"))), need(draw_picks(rng, subject))[:6]
    values = [subject.rows[pick].cells[name].value for pick in picks]
    for like in need([value for value in values if value is not None])[:3]:
        index = _draw_part(rng, like)
        in_numpy = index[0] if isinstance(index[0], str) else index
        for rows, own in (picks, values), (picks[0], values[:1]), ([], []):
            try:
                expected = [None if v is None else np.array(v[in_numpy], order="C") for v in own]
                shape = like[in_numpy].shape
            except IndexError:
                if own and all(value is not None and value.size for value in own[:1]):
                    with pytest.raises(IndexError):
                        subject.ds[name][(rows, *index)]
                continue
            if rows is picks[0]:
                (expected,) = expected
            elif subject.columns[name].stacked_as:
                expected = np.array(expected, like.dtype).reshape(len(own), *shape)
            if len(own) or all(type(item) is slice for item in index):
                _check(subject.ds[name][(rows, *index)], expected)


@step(4)
def time_ranges(history, subject):
    rng = history.rng
    name = rng.choice(need(subject.names("timed", "endless")))
    column, read = subject.columns[name], subject.ds[name]
    for pick in need(draw_picks(rng, subject))[:8]:
        cell = subject.rows[pick].cells[name]
        times = (
            []
            if cell.value is None
            else cell.times[:-1]
            if column.has("media")
            else cell.value["t"]
        )
        start = int(rng.choice(times)) if len(times) else 0
        t0 = rng.choice([None, start, start, start + 1, start - 0.5, start - DURATION])
        t1 = rng.choice([None, start, start + 1, start + 3000, start + DURATION // 3, start + 0.5])
        ends = -np.inf if t0 is None else t0, np.inf if t1 is None else t1
        _check(read.window(pick, t0, t1), cut(column, cell, *ends, 0).value)
        if column.has("media"):
            _check(read.times(pick), None if cell.value is None else times)
        if isinstance(column.kind, cw.Audio):
            assert read.rate(pick) == (None if cell.value is None else 8000)


@step(3)
def stored_files(history, subject):
    name = history.rng.choice(list(subject.columns))
    for pick in need(draw_picks(history.rng, subject))[:8]:
        row, column = subject.rows[pick], subject.columns[name]
        if row.length is None or column.has("file") or not column.has("media"):
            assert_file_holds(subject.ds[name].raw(pick), column, row.cells[name])


@step(2)
def ranges_of_a_media_file(history, subject):
    """As the browser's players ask for them."""
    rng = history.rng
    name, pick = rng.choice(need(subject.names("media"))), need(draw_picks(rng, subject))[0]
    file = need(subject.rows[pick].length is None and subject.rows[pick].cells[name].file)
    plan = plan_rows(subject.ds._table, np.array([pick]), [name])[name]
    start, stop = sorted(rng.sample(range(len(file) + 1), 2))
    assert file_size(plan) == len(file)
    assert fetch_values(of_file_bytes(plan, start, stop)) == [file[start:stop]]


@step(2)
def threads_share_a_handle(history, subject):
    indices = [draw_index(history.rng, subject) for _ in range(6)]

    def read(index, picks):
        _check(subject.ds[index], subject.batch(picks))
        _check([subject.ds[pick] for pick in picks[:5]], list(map(subject.row, picks[:5])))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(read, *zip(*indices, strict=True)))


@step(1)
def close(history, subject):
    subject.ds.close()


@step(1)
def verify(history, subject):
    need(subject in history.writable and len(subject.rows) < 3 * subject.most_rows)
    subject.ds.verify()


@step(5)
def damage_a_mounts_cache(history, subject):
    """A mount must read past whatever happens to its cache, even to a file that it has mapped."""
    rng = history.rng
    store = rng.choice([store for store in history.stores if store in subject.stores])
    files = need(sorted(store.cache_dir.glob("files/*"), key=os.path.getsize))
    picks = draw_picks(rng, subject)
    _check(subject.ds[picks], subject.batch(picks))
    for file in files:
        choice, share = rng.random(), rng.random()
        if choice < 0.2:
            file.unlink(missing_ok=True)
        elif choice < 0.8 and file.exists():
            # A chunk's trailer says where its footer starts, which is with its tables.
            data = file.read_bytes()
            trailer = data.rfind(b"CWCH") - 16
            tables = int.from_bytes(data[trailer : trailer + 8], "little") if trailer > 0 else 0
            flip(file, (tables + 9 if choice < 0.5 else int(share * len(data))) % len(data))
    with suppress(Unsuited):
        rng.choice([rows, one_column, one_column, parts, loops, time_ranges])(history, subject)
    _check(subject.ds[picks], subject.batch(picks))


@step(2)
def damage_what_a_new_mount_has_read(history, subject):
    """Its cache holds little else, so the damage is likely in a block that is read again."""
    store, cache = need(history.writable.get(subject)), history.new_path()
    mounted = cw.mount(store.url, cache, storage_options=store.options)
    picks = draw_picks(history.rng, subject)
    for _ in range(2):
        _check(mounted[picks], subject.batch(picks))
    for file in cache.glob("files/*"):
        flip(file, 9 % file.stat().st_size)
    _check(mounted[picks], subject.batch(picks))


@step(2)
def warm_then_read_offline(history, subject):
    store = need(history.writable.get(subject))
    need(store.cache_size == 10**9)
    index, picks = draw_index(history.rng, subject)
    for file in store.cache_dir.glob("files/*"):  # Some may be damaged, which `warm` cannot know.
        file.unlink()
    store.mount().select(index).warm()
    _check(store.mount(offline=True)[picks], subject.batch(picks))


@step(1)
def filter_rows(history, subject):
    view, seen = small_view(history.rng, subject), []
    kept = view.ds.filter(lambda row: seen.append(row) or row["id"] % 3)
    _check(seen, list(map(view.row, range(len(view.rows)))))
    history.add(view.view(kept, [at for at, r in enumerate(view.rows) if r.cells["id"].value % 3]))

"""Steps that make views, and other handles on the same rows."""

import pickle
from contextlib import suppress
from dataclasses import replace

import numpy as np

import chunkwell as cw
from chunkwell.read.ids import known_rows
from chunkwell.read.windowing import time_span
from read_model import edits, indexing, streams
from read_model.columns import DURATION, Cell, column
from read_model.model import Subject, Unsuited, cut, draw_index, draw_picks, need, small_view, step
from support import assert_same

_PLACES = "source_row", "window_start", "window_end"
_NUMBER = column(cw.Tensor("int64", ()), None)


@step(5)
def select(history, subject):
    rng = history.rng
    for _ in range(rng.choice([1, 1, 3])):
        index, picks = draw_index(rng, subject)
        names = [name for name in subject.columns if name == "id" or rng.random() < 0.9]
        names = rng.choice([names, names[::-1]])
        subject = subject.view(subject.ds.select(index, names), need(picks), names)
    history.add(subject)


@step(3)
def by_id(history, subject):
    rng, ds = history.rng, subject.ds
    ids, picks = ds.ids, draw_picks(rng, subject)
    for row, one in zip(subject.rows, ids.tolist(), strict=True):
        assert history.ids.setdefault(row.token, one) == one
        assert history.tokens.setdefault(one, row.token) is row.token
    marks = known_rows(ds._table, picks)  # As the browser gives them.
    assert marks == picks
    assert ds._table.has_layers or [mark.id for mark in marks] == ids[picks].tolist()
    both = ds.select(columns=["_id", *subject.columns])
    assert_same(both[picks], {"_id": ids[picks]} | subject.batch(picks))
    for pick in picks[:2]:
        assert_same(both[pick], {"_id": np.array(ids[pick])} | subject.row(pick))
    streamed = both.select(picks).stream(7, shuffle=True, columns=["id", "_id"])
    pairs = [pair for batch in streamed for pair in zip(batch["_id"], batch["id"], strict=True)]
    assert sorted(pairs) == sorted(zip(ids[picks], subject.values("id", picks), strict=True))
    found = [at for pick in picks[:20] for at in np.flatnonzero(ids == ids[pick]).tolist()]
    need(0 < len(found) <= subject.most_rows)
    history.add(subject.view(ds.select(ids=ids[picks[:20]]), found))


@step(3)
def resumed_on_a_later_version(history, subject):
    """The rest of the epoch comes from a view that is made again on the state's version."""
    need(subject in history.writable and len(subject.rows) > 3)
    rng, count = history.rng, min(len(subject.rows), subject.most_rows)
    makers = [
        lambda ds: ds.select(slice(count)),
        lambda ds: ds.select(slice(count)).split(1.0)[0],
        lambda ds, ids=subject.ds.ids[:count]: cw.concat([ds.select(ids=ids)]),
    ]
    make, before = rng.choice(makers), subject.view(subject.ds)
    next(iter(stream := make(subject.ds).stream(2)))
    following = subject.ds.stream(500, columns="id", follow=True)
    edits.append(history, subject)
    (resumed := make(subject.ds).stream(count)).load_state_dict(stream.state_dict())
    (batch,) = resumed
    assert_same({name: batch[name] for name in before.columns}, before.batch(range(2, count)))
    everything = subject.values("id", range(len(subject.rows)))
    assert_same(np.concatenate([batch["id"] for batch in following]), everything)


@step(2)
def windows_that_follow(history, subject):
    need(subject in history.writable and len(subject.rows) <= subject.most_rows)
    name = history.rng.choice(need(subject.names("timed")))
    need(not subject.names("endless"))
    windows = subject.ds.windows(name, DURATION // 3)
    stream = windows.stream(99, columns=["_id", "window_start"], follow=True)
    edits.append(history, subject)
    expected = subject.ds.windows(name, DURATION // 3)
    found = [pair for batch in stream for pair in zip(*batch.values(), strict=True)]
    assert found == list(zip(expected.ids, expected["window_start"][:], strict=True))


@step(1)
def split(history, subject):
    count = len(subject.rows)
    shares = history.rng.choice([(0.5, 0.2, 0.3), (count // 3, count - count // 3)])
    numbers = cw.create(history.new_path(), {"n": _NUMBER.kind})
    with numbers.writer() as writer:
        writer.extend({"n": np.arange(count)})
    picks = [part["n"][:].tolist() for part in numbers.split(*shares, seed=count)]
    assert sorted(pick for part in picks for pick in part) == list(range(count))
    for part, own in zip(subject.ds.split(*shares, seed=count)[:2], picks, strict=False):
        history.add(subject.view(part, own))


def _has_columns_of(one, subject):
    """Steps keep a column's name, but change its kind."""
    kinds = {name: column.kind for name, column in one.columns.items()}
    return all(kinds.get(name) == column.kind for name, column in subject.columns.items())


@step(5)
def concat(history, subject):
    rng, names = history.rng, list(subject.columns)
    need(len(subject.rows) < 9999)
    alike = [one for one in history.subjects if _has_columns_of(one, subject)] or [subject]
    parts = [subject, *rng.choices(alike, k=rng.randint(0, 3))]
    rng.shuffle(parts)
    joined = cw.concat(
        one.ds if list(one.columns) == names else one.ds.select(columns=names) for one in parts
    )
    rows = [row for one in parts for row in one.rows]
    stores, lengths = frozenset().union(*(p.stores for p in parts)), [len(p.rows) for p in parts]
    history.add(Subject(joined, subject.columns, rows, stores, lengths))


@step(4)
def same_rows_of_two_handles(history, subject):
    """Consecutive row numbers, which come from one handle or from the other."""
    rng, names = history.rng, list(subject.columns)
    alike = [one for one in history.subjects if _has_columns_of(one, subject)]
    other = rng.choice(need([one for one in alike if list(one.columns) == names]))
    count = len(subject.rows)
    both = Subject(
        cw.concat([subject.ds, other.ds]), subject.columns, subject.rows + other.rows, ()
    )
    picks = [pick for pick in draw_picks(rng, subject) if pick < len(other.rows)]
    picks = [pick + count * (place // 3 % 2) for place, pick in enumerate(picks)]
    assert_same(both.ds[picks], both.batch(picks))


@step(2)
def pickled(history, subject):
    history.add(replace(subject, ds=pickle.loads(pickle.dumps(subject.ds))))
    name = history.rng.choice(list(subject.columns))
    picks = range(len(subject.rows))[:3]
    assert_same(pickle.loads(pickle.dumps(subject.ds[name]))[:3], subject.values(name, picks))


@step(2)
def saved(history, subject):
    need(len(subject.stores) == 1)
    (store,) = subject.stores
    subject.ds.select().save(name := f"v{history.new_path().name}")
    history.add(subject.view(store.open(history.rng).view(name)))


@step(2)
def open_again(history, subject):
    store = need(history.writable.get(subject))
    history.add(subject.view(store.open(history.rng, subject.ds.version)))


def _recording(column, row, name):
    """The start and end of what `windows` fills."""
    cell = row.cells[name]
    if row.length is not None:
        return 0, row.length
    if cell.value is None or not len(cell.value):
        return 0, 0
    if column.has("media"):
        return 0, int(cell.times[-1])
    return int(cell.value["t"].min()), int(cell.value["t"].max()) + 1


def _intervals(rng, subject, name):
    """Options for `windows`, and for each row the (start, end, fields) that they are to fill."""
    length = rng.choice([DURATION // 9, DURATION // 3, DURATION - 50_000])
    options = {"length": length, "stride": rng.choice([None, length // 2, 2 * length])}
    options["partial"] = rng.random() < 0.3
    by_segments = subject.names("segments") if not subject.ds._table.has_windows else []
    marks = [n for n in subject.names("timed") if isinstance(subject.columns[n].kind, cw.Records)]
    if by_segments and "owner" not in subject.columns and rng.random() < 0.6:
        source = by_segments[0]
        options = rng.choice([options, {}]) | {"segments": source}

        def of_row(row):
            found = row.cells[source].value
            return [(int(s["start"]), int(s["end"]), s) for s in (() if found is None else found)]

    elif marks and rng.random() < 0.4:
        options = {"length": length, "ending_at": marks[0]}

        def of_row(row):
            found = row.cells[marks[0]].value
            ends = [] if found is None else sorted({*found["t"].tolist()})
            return [(end + 1 - length, end + 1, None) for end in ends]

    else:

        def of_row(row):
            return [(*_recording(subject.columns[name], row, name), None)]

    return options, map(of_row, subject.rows)


def _field_columns(dtype):
    kinds = {"U": cw.Text(), "S": cw.Bytes()}
    return {
        name: column(
            kinds.get(dtype[name].kind) or cw.Tensor(dtype[name].base, dtype[name].shape), None
        )
        for name in dtype.names[2:]
    }


@step(9)
def windows(history, subject):
    rng = history.rng
    name = rng.choice(need(subject.names("timed")))
    source = small_view(rng, subject, subject.names("endless"))
    need(source.ds._table.has_windows or not source.columns.keys() & set(_PLACES))
    options, intervals = _intervals(rng, source, name)
    for pick, row in enumerate(source.rows[:1]):  # The browser's timeline has this span.
        span = time_span(source.ds._table, pick, name)
        assert (span.start, span.stop) == _recording(source.columns[name], row, name)
    columns = source.columns | dict.fromkeys(_PLACES, _NUMBER)
    fields = {}
    if "segments" in options:
        fields = _field_columns(source.columns[options["segments"]].kind.dtype)
    spans = []
    for number, own in enumerate(intervals):
        for first, end, segment in own:
            length = options.get("length", end - first)
            starts = range(first, end - length + 1, options.get("stride") or length or 1)
            spans += [(number, start, start + length, segment) for start in starts]
            rest = first + len(starts) * starts.step
            if (
                options.get("partial")
                and rest < end
                and not (starts and starts[-1] + length == end)
            ):
                spans.append((number, rest, end, segment))
    view = source.ds.windows(name, **options)
    assert len(view) == len(spans)
    if len(spans) > (most := 2 * source.most_rows):
        picks = sorted(rng.sample(range(len(spans)), most))
        view, spans = view.select(picks), [spans[pick] for pick in picks]
    rows = []
    for *places, segment in spans:
        row, (_, start, end) = source.rows[places[0]], places
        cells = {n: cut(columns[n], row.cells[n], start, end, start) for n in source.names("timed")}
        cells |= {n: Cell(np.array(place)) for n, place in zip(_PLACES, places, strict=True)}
        for field in fields:
            value = np.array(segment[field])
            cells[field] = Cell(value.item() if value.dtype.kind in "US" else value)
        rows.append(replace(row, cells=row.cells | cells, length=end - start))
    made = history.add(Subject(view, columns | fields, rows, source.stores))
    ways = [indexing.rows, indexing.rows, streams.epoch, streams.resampled, _beside_a_copy]
    for then in rng.choices(ways, k=2):
        with suppress(Unsuited):
            then(history, made)


def _beside_a_copy(history, windows):
    """The copy stores the columns that the windows add."""
    copy = edits.extend_from_a_view(history, windows)
    names = list(copy.columns)
    joined = cw.concat([windows.ds.select(columns=names), copy.ds])
    both = Subject(joined, copy.columns, windows.rows + copy.rows, windows.stores | copy.stores)
    indexing.batches(history, history.add(both))

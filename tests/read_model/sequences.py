"""Steps that pad and pack sequences, and that take the steps of episodes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

import chunkwell as cw
from read_model import edits, exports, indexing, streams
from read_model.columns import ID, Cell, column, numbers, pixels, size_of
from read_model.model import Subject, Unsuited, draw_picks, need, numbered, small_view, step
from sequence_oracles import at_offsets, joined_rows, segments_of
from support import assert_same

_NUMBER = column(cw.Tensor("int64", ()), None)


def _sequences(history, subject, kinds):
    """A column, and a view of those rows in which it is a sequence of like elements."""
    names = [name for name, one in subject.columns.items() if type(one.kind) in kinds]
    names = [name for name in names if getattr(subject.columns[name].kind, "shape", None) != ()]
    name, source = history.rng.choice(need(names)), small_view(history.rng, subject)
    values = [row.cells[name].value for row in source.rows]
    ranks = [1 if type(one) is list else np.ndim(one) for one in values]
    rank = history.rng.choice(need([one for one in ranks if one]))
    picks = [at for at, one in enumerate(ranks) if one == rank]
    return name, source.view(source.ds.select(picks), picks)


def _read(history, subject):
    history.add(subject)
    ways = [indexing.rows, indexing.batches, streams.epoch, exports.export, _beside_a_copy]
    for then in history.rng.choices(ways, k=3):
        with suppress(Unsuited):
            then(history, subject)


def _beside_a_copy(history, subject):
    """The copy stores what the view assembles."""
    copy = edits.extend_from_a_view(history, subject)
    joined = cw.concat([subject.ds.select(columns=list(copy.columns)), copy.ds])
    both = Subject(joined, copy.columns, subject.rows + copy.rows, subject.stores | copy.stores)
    indexing.batches(history, history.add(both))


def _ragged_column(history, subject):
    """The name of a tensor whose samples differ only in length."""
    kinds = {name: one.kind for name, one in subject.columns.items() if type(one.kind) is cw.Tensor}
    names = [name for name, kind in kinds.items() if kind.shape in ((None,), (None, 2))]
    return history.rng.choice(need(names))


@step(4)
def padded(history, subject):
    rng, name = history.rng, _ragged_column(history, subject)
    picks = [at for at in draw_picks(rng, subject) if subject.row(at)[name] is not None]
    size, threads = rng.choice([1, 3, 40]), rng.choice([None, None, 1])
    options = {"columns": ["id", name], "pad": {name: -1}, "threads": threads}
    stream = subject.ds.stream(size, sampler=need(picks), **options)
    for first, batch in zip(range(0, len(picks), size), stream, strict=True):
        rows = list(map(subject.row, picks[first : first + size]))
        shapes = np.array([row[name].shape for row in rows])
        expected = np.full((len(rows), *shapes.max(0)), -1, rows[0][name].dtype)
        for at, row in enumerate(rows):
            expected[at, : len(row[name])] = row[name]
        assert_same(batch[name], expected)
        assert_same(batch[f"{name}_shapes"], shapes)
        assert_same(batch["id"], np.array([row["id"] for row in rows]))


@step(5)
def pack(history, subject):
    """A packed row has no `id`, which other steps go by, so it is checked here."""
    rng, (name, source) = history.rng, _sequences(history, subject, [cw.Tensor])
    inner = source.rows[0].cells[name].value.shape[1:]
    picks = [at for at, row in enumerate(source.rows) if row.cells[name].value.shape[1:] == inner]
    source = source.view(source.ds.select(picks), picks)
    documents = [row.cells[name].value for row in source.rows]
    need(0 not in inner and any(map(len, documents)))
    dtype, longest = documents[0].dtype, max(map(len, documents))
    separator = rng.choice([None, np.ones(inner, dtype)])
    options = {"separator": separator, "pad": rng.choice([0, 1])}
    if rng.random() < 0.4:
        options |= {"split": rng.random() < 0.3, "seed": rng.choice([None, 5])}
    length = longest + rng.choice([1, 9]) if "split" in options else longest // 3 + 2
    by_column = {"pad": {name: options["pad"]}} if rng.random() < 0.3 else {}
    view = source.ds.pack(name, length, **options | by_column)
    whole = view[:]
    if "split" not in options:
        rows = joined_rows(documents, length, separator, np.full(inner, options["pad"], dtype))
        values, positions, segments = zip(*rows, strict=True)
        expected = np.array(values, dtype), np.array(positions), np.array(segments)
        assert_same(whole, dict(zip(view.columns, expected, strict=True)))
    elif not options["split"]:
        tail = b"" if separator is None else separator.tobytes()
        found = [one.tobytes() for one in segments_of(whole, name)]
        assert sorted(found) == sorted(filter(None, [one.tobytes() + tail for one in documents]))
    order = rng.choices(range(len(view)), k=9)
    stream = cw.concat([view, view]).stream(9, sampler=[at + len(view) * (at % 2) for at in order])
    assert_same(list(stream), [{key: values[order] for key, values in whole.items()}])
    assert_same(view[name][order[0], 1:], whole[name][order[0], 1:])


@step(7)
def steps(history, subject):
    kinds = cw.Tensor, cw.Video, cw.VideoFile, cw.ImageList
    _read(history, _stepped(history, *_sequences(history, subject, kinds)))


@step(3)
def steps_of_steps(history, subject):
    """The frames that the outer view cuts are assembled, not stored."""
    name, source = _sequences(history, subject, [cw.Video, cw.ImageList])
    inner = _stepped(history, name, source, [-1, 0, 2])
    inner = inner.view(inner.ds.select(columns=["id", name]), names=["id", name])
    outer = _stepped(history, name, inner, offsets := history.rng.choice([0, [1, 0]]))
    _read(history, outer)
    if offsets == 0 and len(values := [row.cells[name].value for row in outer.rows]) <= 200:
        stream = outer.ds.stream(200, columns=[name], decode={name: "pil"})
        assert_same(list(map(np.array, next(iter(stream))[name])), values)


def _stepped(history, name, source, offsets=None):
    """A subject for the steps of a column, at these offsets or at drawn ones."""
    rng = history.rng
    need(not source.columns.keys() & {f"{name}_is_pad", "step"})
    need(source.ds._table.has_layers or "source_row" not in source.columns)
    if offsets is None:
        offsets = rng.choice([0, -2, [0], [-1, 0], range(4), [3, -1, 3, 0, 50]])
    view = source.ds.steps({name: offsets})
    kind, rows = view.schema[name], []
    tags = "array" if isinstance(kind, cw.Tensor) and kind.shape else ""
    tags = {cw.Video: "array file", cw.Image: "array", cw.ImageList: "file"}.get(type(kind), tags)
    columns = source.columns | {
        name: column(kind, None, source.columns[name].weight, tags),
        f"{name}_is_pad": column(view.schema[f"{name}_is_pad"], None),
        "source_row": _NUMBER,
        "step": _NUMBER,
    }
    places = [
        (at, n) for at, row in enumerate(source.rows) for n in range(len(row.cells[name].value))
    ]
    assert len(view) == len(places)
    picks = sorted(rng.sample(range(len(places)), min(len(places), 2 * source.most_rows)))
    for number, at in map(places.__getitem__, picks):
        value, is_pad = at_offsets((row := source.rows[number]).cells[name].value, at, offsets)
        value = np.stack(value) if isinstance(kind, cw.Video) else value
        added = {name: value, f"{name}_is_pad": is_pad}
        added |= {"source_row": np.array(number), "step": np.array(at)}
        rows.append(replace(row, cells=row.cells | {n: Cell(v) for n, v in added.items()}))
    view = view if len(picks) == len(places) else view.select(picks)
    return Subject(view.select(columns=list(columns)), columns, need(rows), source.stores)


def _new_dataset(history, one):
    """A subject whose only column beside `id` is this one, named `items`."""
    columns, store = {"id": ID, "items": one}, history.new_store()
    rows = [history.new_row(columns) for _ in range(history.rng.choice([5, 60]))]
    with store.create(history.rng, columns).writer() as writer:
        writer.extend([edits._given(row, columns) for row in rows])
    return Subject(store.open(history.rng), columns, numbered(rows), frozenset([store]))


@step(1)
def pack_of_like_lengths(history, _):
    """Rows that hold few documents are filled well only by choosing their last two together."""

    def make(stamp, _):
        return numbers(stamp, (20 + stamp * 7 % 19,), "int32")

    source = _new_dataset(history, column(cw.Tensor("int32", (None,)), make))
    found = segments_of(source.ds.pack("items", 100, split=False)[:], "items")
    assert sorted(map(list, found)) == sorted(list(row.cells["items"].value) for row in source.rows)


@step(1)
def steps_of_like_pictures(history, _):
    def make(stamp, _):
        return [pixels(stamp + n, (3, 4)) for n in range(size_of(stamp, 1, 2, 4))]

    source = _new_dataset(history, column(cw.ImageList(), make, 20, "file"))
    _read(history, _stepped(history, "items", source))


@step(1)
def steps_of_stepped_tensors(history, _):
    def make(stamp, _):
        return numbers(stamp, (size_of(stamp, 1, 2, 4),), "int32")

    source = _new_dataset(history, column(cw.Tensor("int32", (None,)), make))
    inner, names = _stepped(history, "items", source, [-1, 0, 2]), ["id", "items"]
    inner = inner.view(inner.ds.select(columns=names), names=names)
    outer = _stepped(history, "items", inner, [1, 0])
    assert_same(list(outer.ds.stream(9999)), [outer.batch(range(len(outer.rows)))])


@step(3)
def sequences_that_follow(history, subject):
    need(subject in history.writable and len(subject.rows) <= subject.most_rows)
    name = _ragged_column(history, subject)
    need(not subject.columns[name].kind.nullable)
    makers = [lambda ds: ds.pack(name, 50), lambda ds: ds.select(columns=[name]).steps({name: 1})]
    streams = [make(subject.ds).stream(999, follow=True) for make in makers]
    edits.append(history, subject)
    for stream, make in zip(streams, makers, strict=True):
        assert_same(list(stream), list(make(subject.ds).stream(999)))

"""Steps that change a dataset, or store what they read."""

from dataclasses import replace

import numpy as np

import chunkwell as cw
from read_model.columns import ID
from read_model.model import Subject, draw_picks, need, numbered, small_view, step
from support import assert_same


def _editable(history, subject):
    """Keeps a view of the present version, which the edit must leave as it is."""
    need(subject in history.writable)
    if subject.rows and history.rng.random() < 0.3:
        history.add(subject.view(subject.ds.select()))


def _given(row, names):
    return {name: row.cells[name].given for name in names}


def _changed(history, subject, row, names):
    cells = {name: history.new_cell(subject.columns[name], row.frame) for name in names}
    return replace(row, cells=row.cells | cells)


def _some_names(rng, subject):
    names = [name for name in subject.columns if name != "id"]
    return rng.sample(names, rng.randint(1, min(len(names), 2)))


@step(2)
def append(history, subject):
    need(subject in history.writable)
    rng, most = history.rng, subject.most_rows
    count = rng.choice([1, 2, min(10, most), most // 4, most // 2, most * (1 + 2 * (most > 200))])
    rows = [history.new_row(subject.columns) for _ in range(count)]
    given, everything = [_given(row, subject.columns) for row in rows], subject.rows + rows
    subject.rows = numbered(everything)
    with subject.ds.writer(rng.choice([None, None, None, count // 3 + 1])) as writer:
        form = rng.choice(["append", "rows", "iterator", "columns"])
        if form == "append":
            for row in given:
                writer.append(row)
        elif form == "columns":
            batch = subject.batch(range(len(everything) - count, len(everything)))
            lists = {name: [row[name] for row in given] for name in batch}
            writer.extend({n: lists[n] if type(v) is list else v for n, v in batch.items()})
        else:
            writer.extend(given if form == "rows" else iter(given))


def _edited(history, subject, writer):
    """Updates and deletes some rows. Returns all the rows, with None for each deleted one."""
    rng, rows = history.rng, list(subject.rows)
    for pick in draw_picks(rng, subject)[:4]:
        rows[pick] = _changed(history, subject, rows[pick], names := _some_names(rng, subject))
        writer.update(pick, _given(rows[pick], names))
    if rng.random() < 0.6:
        unchanged = [n for n in draw_picks(rng, subject) if rows[n] is subject.rows[n]]
        writer.delete(gone := unchanged[: len(rows) // 3])
        for pick in gone:
            rows[pick] = None
    return rows


@step(3)
def update_and_delete(history, subject):
    _editable(history, subject)
    with subject.ds.writer() as writer:
        subject.rows = numbered(filter(None, _edited(history, subject, writer)))
    subject.hot = range(0)


@step(1)
def merge_by_key(history, subject):
    """The new values come from a view of another dataset, in skewed order."""
    _editable(history, subject)
    rng, rows = history.rng, list(subject.rows)
    picks = need([*dict.fromkeys(draw_picks(rng, subject))][:30])
    names = ["id", *_some_names(rng, subject)]
    for pick in picks:
        rows[pick] = _changed(history, subject, rows[pick], names[1:])
    frame = history.new_store().create(rng, {name: subject.columns[name] for name in names})
    with frame.writer(commit_every=len(picks) // 2 + 1) as writer:
        writer.extend(_given(rows[pick], names) for pick in sorted(picks))
    added = [history.new_row(subject.columns) for _ in range(rng.choice([0, 0, 3]))]
    with subject.ds.writer() as writer:
        writer.extend(_given(row, subject.columns) for row in added)  # Their keys are read too.
        merged = writer.merge(frame.select(np.argsort(np.argsort(picks))), on="id")
    assert merged.updated == len(picks)
    subject.rows = numbered(rows + added)


@step(1)
def merge_a_branch(history, subject):
    _editable(history, subject)
    branch = subject.ds.branch(name := f"b{history.new_path().name}")
    theirs, ours = history.new_row(subject.columns), history.new_row(subject.columns)
    with branch.writer() as writer:
        rows = _edited(history, subject, writer)
        writer.append(_given(theirs, subject.columns))
    changes = branch.diff("main")
    assert changes.deleted.tolist() == [at for at, row in enumerate(rows) if row is None]
    assert {*changes.updated_from} <= {n for n, r in enumerate(rows) if r is not subject.rows[n]}
    history.add(
        Subject(branch, subject.columns, numbered(filter(None, [*rows, theirs])), subject.stores)
    )
    with subject.ds.writer() as writer:
        writer.append(_given(ours, subject.columns))
    subject.ds.merge_branch(name)
    subject.rows, subject.hot = numbered(filter(None, [*rows, ours, theirs])), range(0)


@step(1)
def edit_by_id(history, subject):
    """The ids are taken before a delete and a compaction, which renumber the rows."""
    _editable(history, subject)
    rng, rows, ds = history.rng, list(subject.rows), subject.ds
    need(len(picks := [*dict.fromkeys(draw_picks(rng, subject))][:9]) > 2)
    (first, second, *updated), names = picks, _some_names(rng, subject)
    doomed, ids = ds.select([second]), ds.ids[updated]
    for pick in updated:
        rows[pick] = _changed(history, subject, rows[pick], names)
    with ds.writer() as writer:
        writer.merge(
            {"_id": ids} | {n: [rows[p].cells[n].given for p in updated] for n in names}, "_id"
        )
        with ds.writer() as other:
            other.delete(first)
        if rng.random() < 0.7:
            ds.compact()
        writer.delete(doomed)
    rows[first] = rows[second] = None
    subject.rows, subject.hot = numbered(filter(None, rows)), range(0)


@step(1)
def compact(history, subject):
    _editable(history, subject)
    subject.ds.compact()


@step(1)
def add_column(history, subject):
    _editable(history, subject)
    rng, ds = history.rng, subject.ds
    need(len(subject.columns) < 8 and 0 < len(subject.rows) < 6 * subject.most_rows)
    source = rng.choice(list(subject.columns))
    name, column = f"{source}_{history.new_path().name}", subject.columns[source]
    way = "values" if column.has("media") else rng.choice(["values", "rows", "batches"])
    if way == "values":
        ds.add_column(name, column.kind, values=ds[source])
    else:
        options = {"batch_size": 7 if way == "batches" else None, "workers": rng.choice([1, 3])}
        ds.add_column(name, column.kind, lambda read: read[source], [source], **options)
    subject.columns = subject.columns | {name: column}
    subject.rows = [replace(r, cells=r.cells | {name: r.cells[source]}) for r in subject.rows]


@step(1)
def add_a_column_from_no_other(history, subject):
    _editable(history, subject)
    need(len(subject.columns) < 6)
    name, cell = f"same_{history.new_path().name}", history.new_cell(ID, None)
    subject.ds.add_column(name, ID.kind, lambda row: cell.value + len(row), [])
    subject.columns = subject.columns | {name: ID}
    subject.rows = [replace(row, cells=row.cells | {name: cell}) for row in subject.rows]


def without_files(subject):
    """The columns that cannot be copied or exported: a window of a video has no file."""
    is_cut = subject.ds._table.has_windows
    return [n for n in subject.names("media") if is_cut and not subject.columns[n].has("file")]


@step(3)
def extend_from_a_view(history, subject):
    rng, store = history.rng, history.new_store()
    source = small_view(
        rng, subject, without_files(subject) + subject.names("media") * subject.has_windows
    )
    with store.create(rng, source.columns).writer(rng.choice([None, 9])) as writer:
        by_column = {name: source.ds[name] for name in source.columns}
        writer.extend(rng.choice([source.ds, source.ds, by_column]))
    rows = numbered(replace(row, token=object()) for row in source.rows)
    copy = Subject(store.open(rng), source.columns, rows, frozenset([store]))
    assert_same(history.add(copy).ds[:], copy.batch(range(len(copy.rows))))
    return copy


@step(2)
def copy(history, subject):
    need(subject in history.writable)
    store = history.new_store()
    cw.copy(subject.ds, store.url, storage_options=store.options)
    history.add(Subject(store.open(history.rng), subject.columns, subject.rows, frozenset([store])))

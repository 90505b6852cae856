"""Steps that describe, search and group rows."""

from dataclasses import replace
from unittest import mock

import numpy as np

import chunkwell as cw
from analysis_oracles import (
    assert_describes,
    assert_nearest,
    distances,
    equal_groups,
    similar_groups,
)
from chunkwell.analysis import describing
from chunkwell.schema import traits_of
from read_model.columns import Cell, column
from read_model.model import Subject, need, small_view, step

_DISTANCE = column(cw.Tensor("float64", ()), None)


def _some_column(rng, subject):
    view = small_view(rng, subject, subject.names("endless"))
    name = rng.choice(list(view.columns))
    return view, name, [row.cells[name].value for row in view.rows]


@step(4)
def described(history, subject):
    view, name, values = _some_column(history.rng, subject)
    kind, present = view.columns[name].kind, [one for one in values if one is not None]
    need(len({getattr(one, "dtype", None) for one in present}) < 2)
    found = view.ds.describe(name)
    assert (found.count, found.nulls) == (len(present), len(values) - len(present))
    if found.classes is not None:
        assert sum(found.classes.values()) == sum(map(np.size, present))
    if "length" in found.sizes and not isinstance(kind, cw.Mask):
        assert_describes(
            found.sizes["length"], [len(one) for one in present if getattr(one, "ndim", 1)]
        )
    if isinstance(kind, cw.ImageList):
        present = [picture for one in present for picture in one]
    need(found.mean is not None and sum(one.size for one in present))
    places = np.shape(found.mean)
    need(places in [(), (1,)] or all(one.shape[-1:] == places for one in present if one.size))
    numbers = np.concatenate([one.reshape(-1, *places) for one in present]).astype(float)
    need(np.isfinite(numbers).all() and len(numbers) < 300_000)
    assert_describes(found, numbers)


@step(2)
def described_in_parts(history, subject):
    name = history.rng.choice(need(subject.names("media")))
    pick = history.rng.choice(need(range(len(subject.rows))))
    value = subject.rows[pick].cells[name].value
    need(value is not None and value.size)
    with mock.patch.object(describing, "_PART_NUMBERS", value.size // 3):
        found = subject.ds.select([pick]).describe(name)
    assert_describes(found, value.reshape(-1, value.shape[-1]))


@step(3)
def equal_values(history, subject):
    view, name, values = _some_column(history.rng, subject)
    need(not (view.has_windows and view.columns[name].has("media")))
    groups = view.ds.duplicates(name)
    with np.printoptions(threshold=3000):
        assert all(len({repr(values[row]) for row in group}) == 1 for group in groups)
    if not view.ds._table.has_layers:
        cells = [
            None if one is None else id(row.cells[name])
            for one, row in zip(values, view.rows, strict=True)
        ]
        for same in equal_groups(cells):
            assert any({*same} <= {*group} for group in groups)


@step(2)
def grouped_split(history, subject):
    view = small_view(history.rng, subject)
    keys = view.values("id", range(len(view.rows))).tolist()
    need(len({*keys}) > 1)
    first, second = view.ds.split(0.5, 0.5, groups="id")
    picks = np.flatnonzero(np.isin(keys, first["id"][:])).tolist()
    assert second["id"][:].tolist() == np.delete(keys, picks).tolist()
    history.add(view.view(first, picks))


@step(6)
def near_vectors(history, subject):
    rng, view = history.rng, small_view(history.rng, subject)
    dtypes = {name: traits_of(one.kind).dtype or "complex" for name, one in view.columns.items()}
    names = [name for name, dtype in dtypes.items() if not dtype.startswith("complex")]
    codecs = {name: traits_of(view.columns[name].kind).codec for name in names}
    name = rng.choice(need([n for n in names if len(codecs[n].fixed_shape or ()) == 1]))
    need(codecs[name].plain_size)
    vectors = [row.cells[name].value for row in view.rows]
    query = np.arange(1, codecs[name].fixed_shape[0] + 1)
    metric, k = rng.choice(["cosine", "l2", "dot"]), rng.choice([1, 5, 99])
    if len(vectors) < 100:
        assert view.ds.duplicates(name, 0.9) == similar_groups(vectors, 0.9)
    names = [one for one in view.columns if one != "distance"]
    found = view.ds.select(columns=names).nearest(name, query, k, metric)
    rows, measured = found._table.rows.tolist(), found["distance"][:].tolist()
    assert_nearest(rows, measured, distances(vectors, query, metric), k)
    ranked = [
        replace(view.rows[row], cells=view.rows[row].cells | {"distance": Cell(np.array(distance))})
        for row, distance in zip(need(rows), measured, strict=True)
    ]
    columns = {name: view.columns[name] for name in names} | {"distance": _DISTANCE}
    history.add(Subject(found, columns, ranked, view.stores))

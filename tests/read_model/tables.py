"""Steps that read through SQL, Arrow and pandas."""

import json

import numpy as np

import chunkwell as cw
from read_model.columns import CLASSES
from read_model.model import need, small_view, step


def _check_sizes(found, kind, value):
    """A large value is a struct of its sizes."""
    if isinstance(kind, cw.ImageList):
        assert (found["bytes"] > 0) == bool(value)
    elif isinstance(kind, cw.Image):
        assert (found["height"], found["width"]) == value.shape[:2]
    elif "shape" in found:
        assert found["shape"] == list(value.shape)
    else:
        assert found["count"] == len(value)


def _check_cell(found, kind, value):
    if value is None:
        assert found is None
    elif isinstance(kind, cw.Label | cw.Labels):
        assert (
            found == np.array(CLASSES, object)[[value]][0]
            if np.ndim(value) == 0
            else (list(found) == [CLASSES[number] for number in value])
        )
    elif isinstance(kind, cw.Json):
        assert json.loads(found) == value
    elif isinstance(found, dict) and "real" in found:
        assert complex(found["real"], found["imag"]) == value
    elif isinstance(found, dict):
        _check_sizes(found, kind, value)
    else:
        assert np.asarray(found, object).tolist() == np.asarray(value, object).tolist()


def _cells_of_frame(series):
    return [None if gap else cell for cell, gap in zip(series.tolist(), series.isna(), strict=True)]


@step(5)
def arrow_and_pandas(history, subject):
    rng = history.rng
    view = subject if len(subject.rows) < 4 * subject.most_rows else small_view(rng, subject)
    names = [*rng.sample(list(view.columns), min(len(view.columns), 3)), "_row"]
    way = rng.choice(["arrow", "pandas", "lazy"])
    if way == "pandas":
        found = {n: _cells_of_frame(cells) for n, cells in view.ds.to_pandas(names).items()}
    elif way == "lazy":
        found = view.ds.arrow_dataset().to_table(columns=names).to_pydict()
    else:
        found = view.ds.to_arrow([*names, "_index"]).to_pydict()
        assert found.pop("_index") == [row.index for row in view.rows]
    assert list(found) == names and found.pop("_row") == list(range(len(view.rows)))
    for name, cells in found.items():
        for cell, row in zip(cells, view.rows, strict=True):
            _check_cell(cell, view.columns[name].kind, row.cells[name].value)


@step(4)
def query(history, subject):
    rng, count = history.rng, need(len(subject.rows))
    ids, half = subject.values("id", range(count)).tolist(), count // 2 + 1
    choices = [
        (f"ORDER BY _row % {half}", sorted(range(count), key=lambda n: n % half)),
        ("id % 3 < 2", [n for n in range(count) if ids[n] % 3 < 2]),
        ("ORDER BY id DESC LIMIT 50", sorted(range(count), key=lambda n: -ids[n])[:50]),
    ]
    for name, column in subject.columns.items():
        values = [row.cells[name].value for row in subject.rows]
        present = [n for n in range(count) if values[n] is not None]
        if column.kind.nullable:
            choices.append((f"{name} IS NOT NULL", present))
        if isinstance(column.kind, cw.Label):
            ordered = sorted(present, key=lambda n: CLASSES[values[n]])
            choices.append((f"{name} IS NOT NULL ORDER BY {name}::VARCHAR", ordered))
        if isinstance(column.kind, cw.Json):
            choices.append(
                (f"{name}.stamp % 2 = 1", [n for n in present if values[n]["stamp"] % 2])
            )
        if column.has("timed"):
            choices.append((f"{name}.count > 3", [n for n in present if len(values[n]) > 3]))
    text, picks = rng.choice(choices)
    view = history.add(subject.view(subject.ds.query(text), picks))
    assert view.ds.indices.tolist() == [row.index for row in view.rows]

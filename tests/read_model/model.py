"""What a dataset or view must hold, as plain lists, and the skewed ways in which it is read."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from read_model.columns import Cell, Column

STEPS = []
"""The functions that a history takes its steps from, each repeated by its weight."""


class Unsuited(Exception):
    """A step does not apply to the dataset or view that was drawn for it."""


def step(weight):
    """Registers a function of the history and one of its subjects."""

    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def need(something):
    if not something:
        raise Unsuited
    return something


@dataclass(frozen=True)
class Row:
    cells: dict[str, Cell]
    frame: tuple[int, int]
    index: int = 0
    """Its number in the version that stores it."""
    length: int | None = None
    """For a window in time, its microseconds."""
    token: object = field(default_factory=object)
    """Stands for the row's id: edits keep it, and only a row that is appended gets another."""

    def values(self, names):
        return {name: self.cells[name].value for name in names}


def numbered(rows):
    return [replace(row, index=number, length=None) for number, row in enumerate(rows)]


@dataclass(eq=False)
class Subject:
    """A handle, and what it must give."""

    ds: Any
    columns: dict[str, Column]
    rows: list[Row]
    stores: frozenset
    """The stores that its rows come from."""
    parts: list[int] = field(default_factory=list)
    """For a `concat`, the lengths of the datasets that were joined."""
    hot: range = range(0)
    """The rows that are read most."""

    def view(self, ds, picks=None, names=None):
        rows = self.rows if picks is None else [self.rows[pick] for pick in picks]
        return Subject(ds, {n: self.columns[n] for n in names or self.columns}, rows, self.stores)

    def names(self, *tags):
        return [name for name, column in self.columns.items() if column.has(*tags)]

    def row(self, pick):
        return self.rows[pick].values(self.columns)

    def values(self, name, picks):
        """One column of a batch."""
        values = [self.rows[pick].cells[name].value for pick in picks]
        if not (stacked := self.columns[name].stacked_as):
            return values
        return np.array(values, stacked[0]).reshape(len(values), *stacked[1])

    def batch(self, picks):
        return {name: self.values(name, picks) for name in self.columns}

    @property
    def has_windows(self):
        return any(row.length is not None for row in self.rows)

    @property
    def most_rows(self):
        """How many rows one step may read, so that steps take about equally long."""
        return max(1500 // sum(column.weight for column in self.columns.values()), 6)


def draw_picks(rng, subject):
    """Row numbers: hot and cold rows, runs, interleaved runs, repeats and reversals."""
    length, most = len(subject.rows), subject.most_rows
    if not length or rng.random() < 0.03:
        return []
    if not subject.hot or rng.random() < 0.02:
        first = rng.randrange(length)
        subject.hot = range(first, min(first + rng.choice([3, 10, length // 2 + 1]), length))

    def run():
        first = rng.choice(rng.choice([subject.hot, range(length)]))
        return list(range(first, min(first + rng.choice([1, 2, 5, 70, most]), length)))

    patterns = [
        run,
        lambda: run()[::-1],
        lambda: run()[:: rng.randint(2, 3)],
        lambda: rng.choices(subject.hot, k=rng.randint(1, 40)),
        lambda: rng.choices(range(length), k=rng.choice([1, 9, most])),
        lambda: [pick for pick in run() for _ in range(2)],
        lambda: [pick for pair in zip(run(), run(), strict=False) for pick in pair],
        lambda: [row for pick in run() for row in (pick, rng.choice(subject.hot))],
    ]
    return [pick for make in rng.choices(patterns, k=rng.randint(1, 3)) for pick in make()][:most]


def draw_index(rng, subject):
    """An index as a user gives one, and the rows that it picks."""
    picks, length = draw_picks(rng, subject), len(subject.rows)
    form = rng.choice(["list", "int64", "int64", "int32", "negative", "mask", "slice", "range"])
    if form in ("slice", "range"):
        first = picks[0] if picks else 0
        last = min(first + len(picks), length)
        ends = rng.choice([(first, last), (first, last, 2), (last - 1, first or None, -1)])
        picked = range(length)[slice(*ends) if picks else slice(0)]
        if form == "range":
            shift = rng.choice([0, length])
            return range(picked.start - shift, picked.stop - shift, picked.step), list(picked)
        return slice(*ends) if picks else slice(0), list(picked)
    if form == "mask":
        return np.isin(np.arange(length), picks), sorted({*picks})
    if form == "negative":
        return np.array([pick - length * (pick % 2) for pick in picks], np.int64), picks
    return picks if form == "list" else np.array(picks, form), picks


def small_view(rng, subject, without=()):
    """The subject itself if it is quick to read whole, or else some of its rows."""
    names = [name for name in subject.columns if name not in without]
    if len(subject.rows) <= subject.most_rows and not without and rng.random() < 0.7:
        return subject
    index, picks = draw_index(rng, subject)
    return subject.view(subject.ds.select(index, names), picks, names)


def cut(column, cell, start, end, origin):
    """The part of a timed cell from `start` up to `end`, with times counted from `origin`."""
    if cell.value is None:
        return cell
    times = cell.times[:-1] if column.has("media") else cell.value["t"]
    inside = np.array([start <= time < end for time in times.tolist()], bool)
    value = cell.value[inside]
    if column.has("media"):
        return Cell(value, None, np.append(times[inside], 0) - origin)
    value["t"] -= origin
    return Cell(value)

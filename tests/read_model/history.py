"""One seeded history: its datasets, the handles on them, and the steps that it takes."""

import itertools
import random
import tempfile
from pathlib import Path

from read_model import analysis, edits, exports, indexing, sequences, streams, tables, views  # noqa: F401
from read_model.columns import draw_columns
from read_model.model import STEPS, Row, Subject, Unsuited
from read_model.stores import Store, drawn_limits

_STEPS, _MOST_SUBJECTS = 60, 9
_FRAMES = [(9, 12), (24, 20), (33, 47), (70, 130), (136, 160)]


class History:
    def __init__(self, rng, folder):
        self.rng, self.folder, self.stores, self.subjects = rng, folder, [], []
        self._stamps = itertools.count(1)
        self._frames = rng.choice([_FRAMES, _FRAMES, [rng.choice(_FRAMES)]])
        self.ids, self.tokens = {}, {}
        """The id that each row's token was seen with, and the other way round."""
        self.writable = {}
        """The subjects that take edits, each with its store."""

    def start(self):
        columns = draw_columns(self.rng)
        for _ in range(self.rng.choice([1, 1, 2])):
            store = self.new_store()
            store.create(self.rng, columns)
            subject = self.add(Subject(store.open(self.rng), columns, [], frozenset([store])))
            self.writable[subject] = store
            for _ in range(self.rng.choice([1, 2, 2, 3, 7])):
                edits.append(self, subject)

    def new_store(self):
        self.stores.append(Store(self.rng, self.folder))
        return self.stores[-1]

    def new_path(self, suffix=""):
        return self.folder / f"{next(self._stamps)}{suffix}"

    def new_cell(self, column, frame):
        return column.cell(next(self._stamps), frame)

    def new_row(self, columns):
        frame = self.rng.choice(self._frames)
        return Row({name: self.new_cell(column, frame) for name, column in columns.items()}, frame)

    def add(self, subject):
        assert len(subject.ds) == len(subject.rows) and subject.ds.columns == list(subject.columns)
        if len(self.subjects) == _MOST_SUBJECTS:
            self.subjects.remove(self.rng.choice(self.subjects[len(self.writable) :]))
        self.subjects.append(subject)
        return subject

    def take_steps(self, log):
        taken, subject = 0, self.subjects[0]
        while taken < _STEPS:
            # It stays with one handle for a while, or moves to the newest or to any other.
            others = [self.subjects[-1], self.subjects[0], self.rng.choice(self.subjects)]
            subject = self.rng.choice([subject] * 3 + others)
            function = self.rng.choice(STEPS)
            log.append(f"{function.__name__} on {len(subject.rows)} rows of {[*subject.columns]}")
            try:
                function(self, subject)
                taken += 1
            except Unsuited:
                log.pop()


def run(seed, log):
    """Runs a history, and appends a line to `log` before each step."""
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as folder, drawn_limits(rng) as limits:
        history = History(rng, Path(folder))
        log.append(f"history {seed}: {limits}")
        history.start()
        log.append(f"{history.subjects[0].ds!r}\nin {[store.url for store in history.stores]}")
        history.take_steps(log)
        for store in history.stores:
            store.remove()

"""Any sequence of changes must leave every retained version equal to a plain model."""

import pickle
import shutil
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import chunkwell as cw
from chunkwell.versions import tree
from support import SCHEMA, assert_same, make_row

NAMES = ["id", "fixed", "ragged/rows", "maybe", "json", "label"]
PICK = st.integers(0, 1000)


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path = tempfile.mkdtemp()
        self.ds = cw.create(self.path, {name: SCHEMA[name] for name in NAMES}, chunk_size=300)
        # Each version's rows, and which of make_row's columns each of its columns is like.
        self.versions = {0: ([], {name: name for name in NAMES})}
        self.tagged, self.writer, self.serial = set(), None, 0

    def teardown(self):
        self.abort()
        shutil.rmtree(self.path)

    def fresh(self):
        self.serial += 1
        row = make_row(self.serial)
        return {name: row[like] for name, like in self.versions[self.ds.version][1].items()}

    def begin(self):
        if self.writer is None:
            self.writer, self.deleted = self.ds.writer(), set()
            self.rows = [dict(row) for row in self.versions[self.ds.version][0]]
        return self.writer

    def record(self, rows, columns):
        assert_same(self.versions.setdefault(self.ds.version, (rows, columns)), (rows, columns))

    @rule(count=st.integers(1, 12))
    def append(self, count):
        rows = [self.fresh() for _ in range(count)]
        self.begin().extend(rows)
        self.rows += rows

    @precondition(lambda self: len(self.ds))
    @rule(pick=PICK, every=st.integers(1, 4))
    def update(self, pick, every):
        values = dict(list(self.fresh().items())[pick % every :: every])
        self.begin().update(pick % len(self.ds), values)
        self.rows[pick % len(self.ds)].update(values)

    @precondition(lambda self: len(self.ds))
    @rule(picks=st.lists(PICK, max_size=4))
    def delete(self, picks):
        self.begin().delete(numbers := [pick % len(self.ds) for pick in picks])
        self.deleted.update(numbers)

    @rule()
    def commit(self):
        if self.writer is not None:
            columns = self.versions[self.ds.version][1]
            self.writer.close()
            self.record([row for n, row in enumerate(self.rows) if n not in self.deleted], columns)
            self.writer = None

    @rule()
    def abort(self):
        if self.writer is not None:
            self.writer.abort()
            self.writer = None

    @rule()
    def reopen(self):
        self.commit()
        self.ds = cw.open(self.path)

    @rule(pick=PICK, action=st.sampled_from(["add", "drop", "rename"]))
    def change_columns(self, pick, action):
        self.commit()
        rows, columns = self.versions[self.ds.version]
        old, new = list(columns)[pick % len(columns)], f"new {self.ds.version}"
        sources = {name: name for name in columns}
        if action == "add":
            self.ds.add_column(new, SCHEMA[columns[old]], lambda row: row[old], columns=[old])
            sources[new] = old
        elif action == "rename":
            self.ds.rename_column(old, new)
            sources = {new if name == old else name: name for name in columns}
        elif len(columns) > 1:
            self.ds.drop_column(old)
            del sources[old]
        rows = [{name: row[source] for name, source in sources.items()} for row in rows]
        self.record(rows, {name: columns[source] for name, source in sources.items()})

    @rule(pick=PICK)
    def restore(self, pick):
        self.commit()
        self.ds.restore(version := list(self.versions)[pick % len(self.versions)])
        self.record(*self.versions[version])

    @rule()
    def compact(self):
        self.commit()
        content = self.versions[self.ds.version]
        self.ds.compact()
        self.record(*content)

    @rule()
    def tag(self):
        self.ds.tag(f"v{self.ds.version}")
        self.tagged.add(self.ds.version)

    @rule()
    def gc(self):
        expired = sorted(self.versions.keys() - self.tagged - {self.ds.version})
        assert self.ds.gc(grace=0).versions == expired
        for version in expired:
            del self.versions[version]
            with pytest.raises(cw.DatasetNotFoundError):
                cw.open(self.path, version)
        self.check(self.versions)

    @invariant()
    def the_newest_and_one_other_match(self):
        assert [entry.version for entry in self.ds.history()] == list(self.versions)
        self.check({self.ds.version, list(self.versions)[self.serial % len(self.versions)]})

    @rule()
    def check_all(self):
        self.check(self.versions)

    def check(self, versions):
        for version in versions:
            ds, (rows, columns) = cw.open(self.path, version), self.versions[version]
            assert_same([ds[number] for number in range(len(ds))], rows)
            assert_same(list(pickle.loads(pickle.dumps(ds))), rows)
            assert_same(list(ds.__getitems__(range(len(ds))[::-1])), rows[::-1])
            assert_same([row for batch in ds.stream(5, collate_fn=list) for row in batch], rows)
            for name in columns:
                assert_same(list(ds.select(slice(1, None))[name]), [row[name] for row in rows[1:]])
            ds.verify()


def test_changes_match_a_plain_model_at_every_version(monkeypatch):
    monkeypatch.setattr(tree, "MAX_PAGE_ENTRIES", 3)
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 2)
    monkeypatch.setattr("os.fsync", lambda _: None)
    Model.TestCase.settings = settings(max_examples=25, stateful_step_count=30)
    Model.TestCase().runTest()

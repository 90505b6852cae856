"""Any sequence of changes on any branches must leave all of them equal to a plain model."""

import pickle
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import chunkwell as cw
from chunkwell.versions import row_ids, tree
from support import SOAK

PICK = st.integers(0, 1000)
SCHEMA = {"id": cw.Tensor("int64", ()), "label": cw.Label(["a"]), "text": cw.Text()}
outcomes = Counter()


@dataclass(eq=False)
class Commit:
    rows: dict
    """By id, in order. Labels are names."""
    columns: list
    ancestors: set = field(default_factory=set)

    def child(self, rows=None, columns=None, merged=()):
        rows, columns = self.rows if rows is None else rows, columns or self.columns
        return Commit(rows, columns, {self, *self.ancestors, *merged})


def merged(ours, theirs):
    """The model of a merge, value by value. None for a conflict."""
    common = {ours, *ours.ancestors} & {theirs, *theirs.ancestors}
    bases = [one for one in common if not any(one in other.ancestors for other in common)]
    outcomes["crossed"] += len(bases) > 1

    def changed(side, key, name):
        olds = [base.rows[key] for base in bases if key in base.rows and name in base.columns]
        if not olds and in_base(key) and any(name in base.columns for base in bases):
            return side.rows[key][name] is not None
        return any(old[name] != side.rows[key][name] for old in olds)

    def in_base(key):
        return any(key in base.rows for base in bases)

    shared = [name for name in ours.columns if name in theirs.columns]
    columns, rows = [], {}
    for side in ours, theirs:
        for name in side.columns:
            if name in shared or not any(name in base.columns for base in bases):
                columns += [name] * (name not in columns)
            elif any(changed(side, key, name) for key in side.rows):
                return None
    for key in ours.rows | theirs.rows:
        sides = [side for side in (ours, theirs) if key in side.rows]
        if len(sides) == 1 and in_base(key):
            is_doubted = not all(key in base.rows for base in bases)
            if is_doubted or any(changed(sides[0], key, name) for name in shared):
                return None
            continue
        rows[key] = {}
        for name in columns:
            having = [side for side in sides if name in side.columns]
            if len({side.rows[key][name] for side in having}) > 1:
                having = [side for side in having if changed(side, key, name)]
                if len(having) != 1 or not any(key in b.rows and name in b.columns for b in bases):
                    return None
            rows[key][name] = having[0].rows[key][name] if having else None
    return ours.child(rows, columns, {theirs, *theirs.ancestors})


def content(ds):
    names = ds.schema["label"].names
    return [{**row, "id": int(row["id"]), "label": names[row["label"]]} for row in ds]


def assert_holds(ds, commit):
    assert ds.columns == commit.columns and content(ds) == list(commit.rows.values())


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path, self.serial = tempfile.mkdtemp(), 0
        cw.create(self.path, SCHEMA, chunk_size=24)
        self.heads, self.tags, self.views = {"main": Commit({}, list(SCHEMA))}, {}, {}

    def teardown(self):
        shutil.rmtree(self.path)

    def on(self, pick):
        name = list(self.heads)[pick % len(self.heads)]
        self.serial += 1
        return name, self.heads[name], cw.open(self.path, branch=name)

    @initialize()
    def start(self):
        self.append(0, 12)
        self.branch(0)

    @rule(pick=PICK, count=st.integers(1, 7))
    def append(self, pick, count):
        name, head, ds = self.on(pick)
        blank, keys = dict.fromkeys(head.columns), range(10 * self.serial, 10 * self.serial + count)
        rows = {key: blank | {"id": key, "label": "a", "text": "t" * (key % 9)} for key in keys}
        with ds.writer() as writer:
            writer.extend(list(rows.values()))
        self.serial += 1
        self.heads[name] = head.child(head.rows | rows)

    @rule(
        pick=PICK, row=st.sampled_from([0, 0, 1, 5, -1]), column=PICK, value=st.sampled_from("abcd")
    )
    def update(self, pick, row, column, value):
        name, head, ds = self.on(pick)
        if head.rows:
            key, column = (
                list(head.rows)[row % len(ds)],
                head.columns[1:][column % len(ds.columns[1:])],
            )
            with ds.writer() as writer:
                writer.add_labels("label", [value])
                writer.merge([{"id": key, column: value}], on="id")
            self.heads[name] = head.child(head.rows | {key: head.rows[key] | {column: value}})

    @rule(pick=PICK, rows=st.lists(PICK, min_size=1, max_size=3), compact=st.booleans())
    def delete(self, pick, rows, compact):
        name, head, ds = self.on(pick)
        if head.rows:
            with ds.writer() as writer:
                writer.delete(numbers := [row % len(ds) for row in rows])
            kept = [pair for at, pair in enumerate(head.rows.items()) if at not in numbers]
            self.heads[name] = head.child(dict(kept))
        if compact:
            ds.compact()

    @rule(pick=PICK, drop=st.booleans())
    def change_columns(self, pick, drop):
        name, head, ds = self.on(pick)
        if drop and len(head.columns) > len(SCHEMA):
            ds.drop_column(head.columns[-1])
            rows = {key: dict(list(row.items())[:-1]) for key, row in head.rows.items()}
        else:
            new = f"new {self.serial}"
            ds.add_column(new, cw.Text(nullable=True), values=list(map(str, head.rows)))
            rows = {key: row | {new: str(key)} for key, row in head.rows.items()}
        self.heads[name] = head.child(rows, ds.columns)

    @rule(pick=PICK)
    def branch(self, pick):
        _, head, ds = self.on(pick)
        if len(self.heads) < 4:
            assert_holds(ds.branch(name := f"b{self.serial}"), head)
            self.heads[name] = head

    @rule(pick=PICK)
    def delete_branch(self, pick):
        name, _, ds = self.on(pick)
        if name != "main" and len(self.heads) > 2:
            ds.delete_branch(name, force=True)
            del self.heads[name]

    @rule(picks=st.lists(st.tuples(PICK, st.integers(1, 3)), min_size=1, max_size=3))
    def merge(self, picks):
        for pick, step in picks:
            (name, ours, ds), (other, theirs, _) = self.on(pick), self.on(pick + step)
            if name == other or theirs in {ours, *ours.ancestors}:
                continue
            version, expected = ds.version, merged(ours, theirs)
            outcomes["conflict" if expected is None else "merged"] += 1
            if expected is None:
                with pytest.raises(cw.ConflictError, match="nothing was changed"):
                    ds.merge_branch(other)
                assert ds.refresh().version == version
            else:
                ds.merge_branch(other)
                self.heads[name] = expected

    @rule(pick=PICK, step=st.integers(1, 3))
    def tag_and_save(self, pick, step):
        _, head, ds = self.on(pick)
        ds.tag(f"t{self.serial}")
        ds.select(slice(None, None, -step)).save(f"v{self.serial}")
        self.tags[f"t{self.serial}"] = head
        self.views[f"v{self.serial}"] = list(head.rows.values())[::-step]
        if len(self.tags) > 2:
            ds.untag(oldest := next(iter(self.tags)))
            del self.tags[oldest]

    @rule(pick=PICK, tag=PICK)
    def restore(self, pick, tag):
        name, head, ds = self.on(pick)
        if self.tags:
            tag, old = list(self.tags.items())[tag % len(self.tags)]
            source = cw.open(self.path, tag)._table.manifest
            now = ds._table.manifest  # Undoing a merge has a test of its own.
            is_own = source.branch == now.branch
            is_ancestor = old in {head, *head.ancestors}
            if source.merged == now.merged if is_own else not is_ancestor:
                ds.restore(tag)
                self.heads[name] = head.child(old.rows, old.columns)

    @rule(pick=PICK, other=PICK)
    def diff(self, pick, other):
        _, new, ds = self.on(pick)
        others = list((self.heads | self.tags).items())
        name, old = others[other % len(others)]
        found, before, after = ds.diff(name), list(old.rows), list(new.rows)
        shared = [column for column in new.columns if column in old.columns]
        updated = [
            key
            for key in after
            if key in old.rows and any(old.rows[key][c] != new.rows[key][c] for c in shared)
        ]
        assert [after[at] for at in found.added] == [key for key in after if key not in before]
        assert [before[at] for at in found.deleted] == [key for key in before if key not in after]
        assert [after[at] for at in found.updated] == updated
        assert [before[at] for at in found.updated_from] == updated

    @rule(pick=PICK)
    def gc(self, pick):
        _, _, ds = self.on(pick)
        ds.gc(grace=0)
        assert ds.gc(grace=0).files == 0
        for name, commit in self.tags.items():
            assert_holds(cw.open(self.path, name), commit)
        for name, rows in self.views.items():
            assert content(pickle.loads(pickle.dumps(ds.view(name)))) == rows
        ds.verify()

    @invariant()
    def every_branch_matches(self):
        assert sorted(cw.open(self.path).branches()) == sorted(self.heads)
        for name, head in self.heads.items():
            assert_holds(cw.open(self.path, branch=name), head)


@pytest.mark.timeout(1800 if SOAK else 180)
def test_branches_match_a_plain_model(monkeypatch):
    monkeypatch.setattr(tree, "MAX_PAGE_ENTRIES", 3)
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 2)
    monkeypatch.setattr(row_ids, "_RUNS_IN_MANIFEST", 3)
    monkeypatch.setattr("os.fsync", lambda _: None)
    steps = settings(max_examples=400 if SOAK else 25, stateful_step_count=40)
    # Hypothesis also draws constants from the modules loaded, so one seed's merges vary in number.
    for number in range(4):
        run_state_machine_as_test(seed(number)(Model), settings=steps)
        if outcomes["merged"] > 10 and outcomes["conflict"]:
            return
    pytest.fail(f"too few merges were tried: {outcomes}")

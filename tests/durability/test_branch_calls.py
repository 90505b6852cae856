"""Fails or crashes at every storage call of what is done with branches and saved views."""

import itertools
import shutil

import pytest

import chunkwell as cw
from chunkwell.versions import row_ids, tree
from sabotage import Crash, Saboteur
from support import SOAK, numbered


def edit(ds, change):
    with ds.writer() as writer:
        change(writer)


def state(path):
    ds = cw.open(path)
    named = {name: cw.open(path, branch=name) for name in ds.branches()}
    named |= {name: ds.view(name) for name in ds.views()}
    return {name: rows["id"][:].tolist() for name, rows in named.items()}


def mine(path):
    return cw.open(path, branch="mine")


PLAIN = {"main": [0, 1, 2]}
BRANCHED = {"main": [1, 2, 4], "mine": [0, 1, 9, 3], "view": [2, 0]}
# Each operation, what it starts from, and what it changes.
OPERATIONS = {
    "branch": (lambda path: cw.open(path).branch("new"), PLAIN, {"new": [0, 1, 2]}),
    "save": (lambda path: cw.open(path).select([1]).save("new"), PLAIN, {"new": [1]}),
    "commit": (lambda path: edit(mine(path), lambda w: w.delete(0)), BRANCHED, {"mine": [1, 9, 3]}),
    "merge": (lambda path: cw.open(path).merge_branch("mine"), BRANCHED, {"main": [1, 9, 4, 3]}),
    "delete": (lambda path: mine(path).delete_branch("mine", force=True), BRANCHED, {"mine": None}),
    "gc": (lambda path: mine(path).gc(grace=0), BRANCHED, {}),
}


@pytest.mark.parametrize("error", [cw.StorageError, Crash])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_branch_and_view_is_as_before_or_as_after(
    tmp_path, monkeypatch, record_property, name, error
):
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 1)
    monkeypatch.setattr(row_ids, "_RUNS_IN_MANIFEST", 1)
    if not SOAK:
        monkeypatch.setattr("os.fsync", lambda _: None)
    operation, old, changes = OPERATIONS[name]
    new = {key: rows for key, rows in (old | changes).items() if rows}
    ds = numbered(template := tmp_path / "template", 3, chunk_size=16)
    if old is BRANCHED:
        edit(branch := ds.branch("mine"), lambda writer: writer.update(2, {"id": 9}))
        edit(branch, lambda writer: writer.append({"id": 3}))
        ds.select([2, 0]).save("view")
        edit(ds, lambda writer: (writer.delete(0), writer.append({"id": 4})))
    saboteur, faults = Saboteur(monkeypatch), 0
    # A read has no effect, so one of its two moments is enough.
    for countdown, after in ((n, after) for n in itertools.count() for after in (False, True)):
        if after and saboteur.last in ("read", "read_ranges", "map", "list"):
            continue
        shutil.copytree(template, path := tmp_path / f"{countdown} {after}")
        saboteur.arm(countdown, after, error)
        succeeded = False
        try:
            operation(path)
            succeeded = True
        except (cw.ChunkwellError, Crash):
            pass
        if saboteur.countdown >= 0:
            break
        saboteur.countdown, faults = None, faults + 1
        found = state(path)
        assert found in ([new] if succeeded else [old, new])
        if found != new:
            operation(path)
        cw.open(path).gc(grace=0)
        assert state(path) == new
        if name == "gc":
            cw.open(path).merge_branch("mine")
    assert succeeded and faults >= 6
    record_property("storage calls failed or crashed", faults)

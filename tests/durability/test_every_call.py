"""Fails or crashes at every storage call of every operation, before and after it takes effect."""

import itertools
import shutil

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.versions import tree
from sabotage import Crash, Saboteur
from support import SOAK, numbered

OLD = [0, 2, 3, 4]


def edit(path, change):
    with cw.open(path).writer() as writer:
        change(writer)


# Each operation, whether it starts from a dataset, and the rows that it leaves.
OPERATIONS = {
    "create": (lambda path, _: cw.create(path, {"id": cw.Tensor("int64", ())}), False, []),
    "commit": (lambda path, _: edit(path, lambda w: w.extend({"id": [5, 6]})), True, [*OLD, 5, 6]),
    "update": (
        lambda path, _: edit(path, lambda w: (w.update(1, {"id": 9}), w.delete(0))),
        True,
        [9, 3, 4],
    ),
    "compact": (lambda path, _: cw.open(path).compact(), True, OLD),
    "restore": (lambda path, _: cw.open(path).restore(1), True, [0, 1, 2, 3, 4]),
    "gc": (lambda path, _: cw.open(path).gc(grace=0), True, OLD),
    "copy": (lambda path, template: cw.copy(template, path), False, OLD),
    "overwrite": (
        lambda path, _: cw.create(path, {"id": cw.Tensor("int64", ())}, overwrite=True),
        True,
        [],
    ),
    "append": (lambda path, _: cw.ingest([{"id": 5}], path, if_exists="append"), True, [*OLD, 5]),
    "replace": (lambda path, _: cw.ingest([{"id": 5}], path, if_exists="replace"), True, [5]),
    "import": (
        lambda path, _: cw.ingest([{"id": np.array(n)} for n in OLD], path, commit_every=2),
        False,
        OLD,
    ),
}


def rows_at(path):
    try:
        return cw.open(path)["id"][:].tolist()
    except cw.DatasetNotFoundError:
        return None


@pytest.mark.parametrize("error", [cw.StorageError, Crash])
@pytest.mark.parametrize("name", OPERATIONS)
def test_the_old_or_the_new_version_opens_and_takes_writes(
    tmp_path, monkeypatch, record_property, name, error
):
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 1)
    if not SOAK:
        monkeypatch.setattr("os.fsync", lambda _: None)
    numbered(template := tmp_path / "template", 5, chunk_size=16)
    edit(template, lambda writer: writer.delete(1))
    operation, from_dataset, new = OPERATIONS[name]
    allowed = [OLD if from_dataset else None, new, *[[], OLD[:2]] * (name == "import")]
    saboteur, faults = Saboteur(monkeypatch), 0
    for countdown, after in ((n, after) for n in itertools.count() for after in (False, True)):
        path, succeeded = tmp_path / f"{countdown} {after}", False
        if from_dataset:
            shutil.copytree(template, path)
        saboteur.arm(countdown, after, error)
        try:
            operation(path, template)
            succeeded = True
        except (cw.ChunkwellError, Crash):
            pass
        if saboteur.countdown >= 0:
            break
        saboteur.countdown, faults = None, faults + 1
        assert rows_at(path) in ([new] if succeeded else allowed)
        if rows_at(path) != new or name in ("gc", "compact", "copy", "import", "append"):
            operation(path, template)
        edit(path, lambda writer: writer.append({"id": 77}))
        cw.open(path).gc(grace=0)
        assert rows_at(path) == [*new, 77]
    assert succeeded and faults >= 6
    record_property("storage calls failed or crashed", faults)

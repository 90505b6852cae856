"""A disk that forgets whatever was not synced, folders included."""

import os
import re
import shutil
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import chunkwell as cw
from chunkwell.importers.ledger import read_ledger
from chunkwell.storage.local import LocalStorage
from chunkwell.versions import tree
from support import ROOT, numbered

SYNC_LINES = [
    (str(file), number)
    for file in sorted((ROOT / "store").rglob("*.py"))
    if file.name != "cached.py"  # It only passes calls on, and writers go past it.
    for number, line in enumerate(file.read_text().splitlines(), 1)
    if re.search(r"(fsync|\b_sync|\.sync|\.sync_file)\(|flush\(descriptor| flush\)", line)
    and "def " not in line
]


class Disk:
    """Records what each fsync makes durable, unless it comes through the line `removed`."""

    def __init__(self, root, removed):
        self.root, self.removed, self.lock = root, removed, threading.Lock()
        self.files, self.folders, self.held, self.syncing = {}, {}, [], True

    def identity(self, path):
        self.held.append(os.open(path, os.O_RDONLY))  # So that no inode number is used again.
        status = os.fstat(self.held[-1])
        return status.st_ino, stat.S_ISDIR(status.st_mode)

    def listing(self, folder):
        found = {}
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):
                found[name] = self.identity(f"{folder}/{name}")
        return found

    def fsync(self, descriptor):
        frame = sys._getframe()
        while frame and (frame.f_code.co_filename, frame.f_lineno) != self.removed:
            frame = frame.f_back
        if frame is None and self.syncing:
            path = f"/proc/self/fd/{descriptor}"
            with self.lock:
                inode, is_folder = self.identity(path)
                if is_folder:
                    self.folders[inode] = self.listing(path)
                else:
                    self.files[inode] = Path(path).read_bytes()

    def after_power_cut(self, target, folder, inode, lucky):
        """Names in the folders called `lucky` survive unsynced, as they may. Contents never do."""
        target.mkdir()
        names = self.listing(folder) if folder.name in lucky else self.folders.get(inode, {})
        for name, (child, is_folder) in names.items():
            if is_folder:
                self.after_power_cut(target / name, folder / name, child, lucky)
            else:
                (target / name).write_bytes(self.files.get(child, b""))


def values(ds):
    return {name: [value.tolist() for value in ds[name]] for name in ds.schema}


def views(ds):
    return {name: values(ds.view(name)) for name in ds.views()}


def imported(ds):
    ledger = read_ledger(ds._table)
    return None if ledger is None else ledger.tolist()


def run_story(tmp_path, monkeypatch, removed):
    """After each acknowledged step, every kind of power cut leaves it there and whole."""
    monkeypatch.setattr(tree, "_ROOT_ENTRIES", 1)
    (root := tmp_path / "disk").mkdir()
    disk, cuts = Disk(root, removed), []
    monkeypatch.setattr(os, "fsync", disk.fsync)

    def check(ds, tag=None, branch=None):
        for lucky in (), ("versions", "ds"), ("chunks", "index"):
            cuts.append(image := tmp_path / "image")
            disk.after_power_cut(image, root, root.stat().st_ino, lucky)
            path = image / Path(ds._table.location).relative_to(root)
            survivor = cw.open(path, branch=branch)
            assert (survivor.version, values(survivor)) == (ds.version, values(ds))
            assert values(cw.open(path, tag or ds.version, branch=branch)) == values(ds)
            assert survivor.history() == ds.history()
            assert (survivor.branches(), views(survivor)) == (ds.branches(), views(ds))
            assert imported(survivor) == imported(ds)
            for entry in survivor.history():
                cw.open(path, entry.version, branch=branch).verify()
            shutil.rmtree(image)

    def lose_power_and_reply(storage, key, data, create=LocalStorage.create):
        """The manifest is written and linked, but its folder's sync fails."""
        with monkeypatch.context() as patch:
            patch.setattr("chunkwell.storage.local._sync", lambda _: None)
            create(storage, key, data)
        raise cw.StorageError("the sync failed")

    try:
        check(ds := numbered(root / "new/ds", 0, chunk_size=16))
        (root / "new/ds/chunks").mkdir()  # As by a writer that died before it synced.
        for change in (
            lambda writer: writer.append({"id": 0}),
            lambda writer: writer.extend({"id": range(1, 7)}),
            lambda writer: (writer.update(3, {"id": 30}), writer.delete(1)),
        ):
            with ds.writer() as writer:
                writer._lease._renewed = 1e18  # Making its lease's folder would sync the root.
                change(writer)
            check(ds)
        ds.tag("kept")
        check(ds, "kept")
        ds.add_column("twice", cw.Tensor("int64", ()), lambda row: 2 * row["id"])
        check(ds)
        ds.add_column("tiled", cw.Tensor("int64", tile=(1,)), lambda row: [row["id"]] * 40)
        check(ds)
        ds.drop_column("tiled")
        ds.compact()
        check(ds)
        ds.untag("kept")
        check(ds)
        ds.gc(grace=0)
        check(ds)
        with monkeypatch.context() as patch:
            patch.setattr(LocalStorage, "create", lose_power_and_reply)
            ds.drop_column("twice")
        check(ds)
        with (mine := ds.branch("mine")).writer() as writer:
            writer.update(0, {"id": 100})
        check(mine, branch="mine")
        ds.select([2, 0]).save("view")
        check(ds)
        ds.merge_branch("mine")
        check(ds)
        ds.delete_branch("mine"), ds.delete_view("view")
        check(ds)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(LocalStorage, "sync", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            patch.setattr(LocalStorage, "write", unsynced_write)
            cw.copy(ds, root / "copy")
        check(cw.copy(ds, root / "copy"))
        check(ds := cw.ingest([{"id": 1}, {"id": 2}], root / "imported", progress=False))
        assert len(imported(ds)) == 2
    finally:
        for descriptor in disk.held:
            os.close(descriptor)
    return len(cuts)


def unsynced_write(storage, key, parts):
    """What a process leaves that is killed between a write and its fsync."""
    storage._write_new(f"{storage.name}/{key}", parts, durable=False)


def test_every_acknowledged_change_survives(tmp_path, monkeypatch, record_property):
    record_property("simulated power cuts", run_story(tmp_path, monkeypatch, None))


@pytest.mark.parametrize("line", SYNC_LINES, ids=lambda line: f"{Path(line[0]).name}:{line[1]}")
def test_removing_any_one_sync_loses_something(tmp_path, monkeypatch, record_property, line):
    with pytest.raises((AssertionError, cw.ChunkwellError)):
        run_story(tmp_path, monkeypatch, line)
    record_property("syncs removed, each caught", 1)

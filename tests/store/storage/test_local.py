"""Mounts that lack what a local disk has. Each lack is injected as such a mount reports it."""

import errno
import os
import stat

import pytest

import chunkwell as cw
from chunkwell.storage import mapping
from support import numbered


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("name", ["EPERM", "ENOSYS", "ENOTSUP", "EACCES", "EXDEV", "EINVAL", "EIO"])
def test_without_hard_links_a_write_is_refused_before_any_work(new_path, monkeypatch, name):
    numbered(path := new_path(), 2)
    monkeypatch.setattr(os, "link", failing(getattr(errno, name)))
    files, ds = sorted(path.rglob("*")), cw.open(path)
    for change in ds.writer, ds.write_job, ds.compact, lambda: numbered(new_path(), 1):
        with pytest.raises(cw.UsageError, match=r"no hard links.*single_writer"):
            change()
    assert sorted(path.rglob("*")) == files and ds.gc(grace=0).versions == [0]


def test_a_single_writer_needs_no_links_maps_or_synced_folders(new_path, monkeypatch):
    def sync_files_only(descriptor, sync=os.fsync):
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        (failing(errno.EINVAL) if is_folder else sync)(descriptor)

    monkeypatch.setattr(os, "link", failing(errno.ENOSYS))
    monkeypatch.setattr(os, "fsync", sync_files_only)
    monkeypatch.setattr(mapping, "map_file", failing(errno.ENODEV))
    ds = numbered(new_path(), 9000, storage_options={"single_writer": True})
    assert ds[8000]["id"] == 8000 and ds["id"][:].tolist() == list(range(9000))


def test_a_cache_on_a_mount_without_locks_only_misses(new_path, monkeypatch):
    def no_locks(*_, **__):
        raise NotImplementedError

    numbered(path := new_path(), 3)
    monkeypatch.setattr("filelock.FileLock.acquire", no_locks)
    assert cw.mount(path, new_path())["id"][:].tolist() == [0, 1, 2]

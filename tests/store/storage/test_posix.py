"""NFS and macOS, imitated by injecting what they answer."""

import errno
import fcntl
import os
import shutil
import stat
from contextlib import contextmanager

import pytest

import chunkwell as cw
from support import numbered


class NfsClient:
    """Remembers each missing name until its folder is opened, as with `lookupcache=all`."""

    def __init__(self, monkeypatch):
        self.missing, self.is_caching = set(), True
        for name in "open", "scandir", "stat", "unlink":
            monkeypatch.setattr(os, name, self._through_cache(getattr(os, name)))

    def _through_cache(self, call):
        def cached(path, *arguments, **options):
            if not (self.is_caching and isinstance(path, str)):
                return call(path, *arguments, **options)
            if any(f"{path}/".startswith(f"{name}/") for name in self.missing):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
            try:
                result = call(path, *arguments, **options)
            except FileNotFoundError:
                while not os.access(parent := os.path.dirname(path), os.F_OK):
                    path = parent
                self.missing.add(path)
                raise
            if call.__name__ in ("open", "scandir"):
                self.missing -= {name for name in self.missing if os.path.dirname(name) == path}
            return result

        return cached

    @contextmanager
    def elsewhere(self):
        self.is_caching = False
        yield
        self.is_caching = True


def append(ds, number):
    with ds.writer() as writer:
        writer.append({"id": number})


def test_what_another_host_has_made_is_never_taken_for_missing(new_path, monkeypatch):
    path, client = new_path(), NfsClient(monkeypatch)
    with pytest.raises(cw.DatasetNotFoundError):
        cw.open(path)
    with client.elsewhere():
        theirs = numbered(path, 1)
    ours = cw.open(path)
    for number in 1, 3:
        assert ours.gc().versions == [] and ours.views() == []
        with client.elsewhere():
            append(theirs, number)
        assert cw.open(path)["id"][-1] == number
        with client.elsewhere():
            append(theirs, number + 1)
        append(ours, -number)
    with client.elsewhere():
        cw.open(path, 1).tag("first")
    ours.gc(grace=0)
    assert ours["id"][:].tolist() == [0, 1, 2, -1, 3, 4, -3] and len(cw.open(path, "first")) == 1


@pytest.mark.parametrize("call", ["open", "read", "pread", "stat", "replace", "scandir"])
def test_a_stale_handle_fails_nothing(new_path, monkeypatch, call):
    real = getattr(os, call)

    def often_stale(*arguments, **options):
        is_creating = call == "open" and arguments[1] & os.O_CREAT
        if not is_creating and next(calls) % 7 < 2:
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(*arguments, **options)

    numbered(path := new_path(), 2).tag("first")
    calls = iter(range(10**9))
    with monkeypatch.context() as patch:
        patch.setattr(os, call, often_stale)
        ds = cw.open(str(path), pread=True)
        for number in range(2, 6):
            append(ds, number)
        ds.gc(grace=0)
        assert cw.open(str(path), pread=True)["id"][:].tolist() == [*range(6)]
    assert next(calls) > 5 and len(cw.open(path, "first")) == 2


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP, errno.EIO])
def test_on_macos_every_sync_flushes_the_drive(new_path, monkeypatch, refusal):
    def syncs_of_a_commit():
        synced.clear()
        numbered(path, 3)
        shutil.rmtree(path)
        return list(synced)

    def full_sync(descriptor, command):
        if refusal:
            raise OSError(refusal, os.strerror(refusal))
        synced.append((command, stat.S_IFMT(os.fstat(descriptor).st_mode)))

    path, synced = new_path(), []
    monkeypatch.setattr(os, "fsync", lambda d: synced.append((0, stat.S_IFMT(os.fstat(d).st_mode))))
    on_linux = syncs_of_a_commit()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    if refusal == errno.EIO:
        with pytest.raises(cw.StorageError):
            syncs_of_a_commit()
    else:
        assert {kind for _, kind in on_linux} == {stat.S_IFREG, stat.S_IFDIR}
        assert syncs_of_a_commit() == [(0 if refusal else 51, kind) for _, kind in on_linux]

import multiprocessing
import shutil

import pytest

import chunkwell as cw
from chunkwell.storage.local import LocalStorage
from support import numbered


def commit_at_barrier(path, barrier, first):
    ds = cw.open(path)
    for number in range(first, first + 5):
        with ds.writer() as writer:
            writer.append({"id": number})
            barrier.wait(60)


def test_eight_processes_commit_at_a_barrier(new_path):
    numbered(path := new_path(), 0)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(8)
    racers = [
        context.Process(target=commit_at_barrier, args=(path, barrier, 5 * n)) for n in range(8)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join(100)
    assert [racer.exitcode for racer in racers] == [0] * 8
    assert sorted(cw.open(path)[:]["id"]) == list(range(40))


@pytest.mark.parametrize("reply", [False, cw.StorageError("connection reset")])
def test_a_commit_whose_reply_is_lost_lands_once(new_path, monkeypatch, reply):
    def create_and_lose_reply(storage, key, data, create=LocalStorage.create):
        create(storage, key, data)
        if reply:
            raise reply
        return reply

    monkeypatch.setattr(LocalStorage, "create", create_and_lose_reply)
    ds = numbered(new_path(), 3)
    assert (ds.version, ds[:]["id"].tolist()) == (1, [0, 1, 2])


def test_create_refuses_to_overwrite(new_path):
    numbered(path := new_path(), 3)
    for _ in "with", "without its hint":
        with pytest.raises(FileExistsError, match=r"cw\.open"):
            cw.create(path, {"x": cw.Text()})
        (path / "latest").unlink(missing_ok=True)
    assert cw.open(path)[:]["id"].tolist() == [0, 1, 2]


def test_a_writer_does_not_commit_into_another_dataset_at_its_path(new_path):
    writer = numbered(path := new_path(), 3).writer()
    shutil.rmtree(path)
    numbered(path, 0)
    with pytest.raises(cw.ConflictError, match="replaced"), writer:
        writer.append({"id": 3})
    assert len(cw.open(path)) == 0

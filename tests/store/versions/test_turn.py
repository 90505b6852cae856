import threading

import pytest

import chunkwell as cw
from chunkwell.storage.locate import locate
from chunkwell.versions import commit, turn
from support import numbered

CHANGES = {
    "update": (lambda ds, w: w.update(0, {"id": -1}), lambda ids: ids[0] == -1),
    "append": (lambda ds, w: w.append({"id": -1}), lambda ids: ids.count(-1) == 1),
    "compact": (lambda ds, w: ds.compact(), lambda ids: ids[:2] == [0, 1]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_writer_that_is_always_overtaken_gets_its_turn(new_path, monkeypatch, change):
    """Before each of its attempts, an appender either lands a commit or is seen to give way."""
    ds = numbered(path := new_path(), 0)
    with ds.writer(commit_every=1) as writer:
        writer.extend({"id": [0, 1]})
    monkeypatch.setattr(commit, "_STARVED_SECONDS", 0)
    monkeypatch.setattr(turn, "_seconds_of", lambda _: settled.set() or 60)
    slow, appenders, settled = threading.current_thread(), [], threading.Event()

    def append(number):
        with cw.open(path).writer() as writer:
            writer.append({"id": number})
        settled.set()

    def overtaken(*arguments, publish=commit.publish):
        if threading.current_thread() is slow:
            assert len(appenders) < 10
            settled.clear()
            appenders.append(threading.Thread(target=append, args=(2 + len(appenders),)))
            appenders[-1].start()
            assert settled.wait(60)
        return publish(*arguments)

    monkeypatch.setattr(commit, "publish", overtaken)
    make, holds = CHANGES[change]
    with ds.writer() as writer:
        make(ds, writer)
    for appender in appenders:
        appender.join(60)
    ids = ds.refresh()["id"][:].tolist()
    assert holds(ids) and [number for number in ids if number > 0] == [1, 2, 3, 4]
    assert not list((path / "writers").iterdir())


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_request_of_a_writer_that_died_holds_others_up_only_once(new_path, is_damaged):
    ds = numbered(path := new_path(), 1)
    turn.Turn(locate(path)).ask_for(0.1)
    if is_damaged:
        (path / turn.KEY).write_bytes(b"{")
    with ds.writer() as writer:
        writer.append({"id": 1})
    assert ds["id"][:].tolist() == [0, 1] and not (path / turn.KEY).exists()

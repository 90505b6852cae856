"""An appender, a trainer, a new column and upkeep, each in its own process, all at once."""

import json
import random
import time
from collections import defaultdict

import chunkwell as cw
from support import SOAK, finish, start_script

START = """
import json, os, pathlib, random, time
import chunkwell as cw

def until_stopped(pause):
    while not os.path.exists("stop"):
        yield
        time.sleep(pause)

def record(name, *facts):
    with open(f"{name}.jsonl", "a") as file:
        file.write(json.dumps(facts) + "\\n")

ds = cw.open("ds")
"""
APPENDER = """
number = 300
with ds.writer() as writer:
    for _ in until_stopped(0.02):
        writer.extend({"n": range(number, number + 3), "text": ["a", "bb", ""]})
        record("commits", writer.commit(), "append", number, number + 3)
        number += 3
"""
UPKEEP = """
rng = random.Random(0)
for _ in until_stopped(0.2):
    doomed = ds.refresh().select([rng.randrange(len(ds))])
    with ds.writer() as writer:
        writer.delete(doomed)
        record("commits", writer.commit(), "delete", int(doomed["n"][0]))
    try:
        ds.compact()
    except cw.ConflictError:
        pass  # The column has just been added.
    record("collected", ds.gc(grace=3).versions)
"""
COLUMN = """
def embed(batch):
    time.sleep(0.03), record("embedded", batch["n"].tolist())
    return 2 * batch["n"]

ds.add_column("twice", cw.Tensor("int64", (), nullable=True), embed, "n", batch_size=6)
record("commits", ds.version, "column")
"""
TRAINER = """
stream = ds.stream(16, shuffle=True, follow=True, columns=["n", "_id"])
path, steps, tagged = pathlib.Path("checkpoint"), [], None
if path.exists():
    state, steps = json.loads(path.read_text())
    stream.load_state_dict(state)
for _ in until_stopped(0):
    epoch = stream.epoch
    for batch in stream:
        state = stream.state_dict()
        if tagged != epoch:  # So that gc leaves the version until the epoch is done.
            cw.open("ds", *state["versions"]).tag(f"v{state['versions'][0]}")
            tagged = epoch
        steps.append([epoch, *state["versions"], batch["n"].tolist(), batch["_id"].tolist()])
        (new := pathlib.Path("new")).write_text(json.dumps([state, steps])), new.replace(path)
        time.sleep(0.01)
"""


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def wait_for(condition, *processes):
    deadline = time.monotonic() + 120
    while not condition():
        for process in processes:
            assert process.poll() is None, finish(process)
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_everything_at_once_agrees_with_a_model(tmp_path):
    ds = cw.create(tmp_path / "ds", {"n": cw.Tensor("int64", ()), "text": cw.Text()})
    with ds.writer() as writer:
        writer.extend({"n": range(300), "text": ["a", "bb", ""] * 100})
    rng, started = random.Random(0), []

    def start(code):
        started.append(start_script(tmp_path, START + code))
        return started[-1]

    def steps():
        path = tmp_path / "checkpoint"
        return json.loads(path.read_text())[1] if path.exists() else []

    try:
        steady = start(APPENDER), start(UPKEEP)
        column = start(COLUMN)
        wait_for(lambda: len(lines(tmp_path / "embedded.jsonl")) > 35, column, *steady)
        column.kill(), column.wait()
        done, column = len(lines(tmp_path / "embedded.jsonl")), start(COLUMN)
        for _ in range(25 if SOAK else 3):
            trainer, goal = start(TRAINER), len(steps()) + rng.randint(5, 40)
            wait_for(lambda goal=goal: len(steps()) > goal, trainer, *steady)
            trainer.kill(), trainer.wait()
        trainer = start(TRAINER)
        finish(column)
        wait_for(lambda: any(one for (one,) in lines(tmp_path / "collected.jsonl")), *steady)
        last = steps()[-1][0] + 2
        wait_for(lambda: steps()[-1][0] >= last, trainer, *steady)
        (tmp_path / "stop").touch()
        for process in trainer, *steady:
            finish(process)
    finally:
        for process in started:
            process.kill(), process.communicate()

    commits = sorted(lines(tmp_path / "commits.jsonl"))

    def model(version):
        rows = list(range(300))
        for _, action, *numbers in (one for one in commits if one[0] <= version):
            rows += range(*numbers) if action == "append" else []
            rows = [row for row in rows if action != "delete" or row != numbers[0]]
        return rows

    ds.refresh().verify()
    found, (landed,) = ds[:], (one[0] for one in commits if one[1] == "column")
    with_value = {*model(landed)}
    assert found["n"].tolist() == model(ds.version)
    assert found["text"] == [["a", "bb", ""][n % 3] for n in found["n"]]
    assert found["twice"] == [2 * n if n in with_value else None for n in found["n"]]
    probed = done + 3  # A sample of 16 rows, in batches of 6.
    again = [n for (some,) in lines(tmp_path / "embedded.jsonl")[probed:] for n in some]
    assert min(again) > 0 and len(again) == len({*again})

    epochs, ids = defaultdict(list), dict(zip(found["n"].tolist(), ds.ids.tolist(), strict=True))
    for epoch, version, numbers, own in steps():
        epochs[epoch, version] += numbers
        assert own == [ids.setdefault(*pair) for pair in zip(numbers, own, strict=True)]
    assert [epoch for epoch, _ in epochs] == list(range(len(epochs)))
    assert len({version for _, version in epochs}) > 1 and len({*ids.values()}) == len(ids)
    for (_, version), numbers in epochs.items():
        assert sorted(numbers) == model(version)

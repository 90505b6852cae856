import json
from itertools import chain
from pathlib import Path

import pytest

import chunkwell as cw
from support import finish, ids, numbered, start_script

JOB = Path(__file__).with_name("lightning_job.py").read_text()
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.parametrize(("ranks", "workers"), [(1, 2), (2, 0)])
def test_lightning_resumes_exactly(tmp_path, ranks, workers):
    ds = numbered(tmp_path / "ds", 27)
    steps = -(-27 // (4 * ranks))
    mid_epoch, last_batch = steps + 2, 2 * steps
    checkpoints = {
        f"step={mid_epoch}": mid_epoch,
        f"step={last_batch}": last_batch,
        "epoch=0": steps,
    }
    envs = [{**LOOPBACK, "LOCAL_RANK": str(rank)} for rank in range(ranks)]
    jobs = [start_script(tmp_path, JOB, ranks, workers, *checkpoints, env=env) for env in envs]
    try:
        for job in jobs:
            finish(job)
    finally:
        for job in jobs:
            job.kill()
    validated = []
    for rank in range(ranks):
        stream = ds.stream(4, shuffle=True, seed=7, rank=rank, world_size=ranks)
        expected = [[epoch, batch] for epoch in range(3) for batch in ids(stream)]
        for name, done in {"unbroken": 0, **checkpoints}.items():
            trained, share = json.loads((tmp_path / f"{name}.{rank}.json").read_text())
            assert trained == expected[done:], name
        validated += share
    assert sorted(validated) == list(range(27))


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning_follows_and_resumes_a_dataset_that_changes(tmp_path, ranks):
    numbered(path := tmp_path / "ds", 18)
    code = Path(__file__).with_name("growing_job.py").read_text()
    envs = [{**LOOPBACK, "LOCAL_RANK": str(rank), "OMP_NUM_THREADS": "1"} for rank in range(ranks)]
    jobs = [start_script(tmp_path, code, ranks, env=env) for env in envs]
    try:
        results = [json.loads(finish(job).splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    newest = cw.open(path).version
    for rank, found in enumerate(results):

        def epoch_of(stage, epoch, version, rank=rank):
            stream = cw.open(path, version).stream(4, stage == "train", rank=rank, world_size=ranks)
            stream.set_epoch(epoch)
            return [[stage, epoch, version, batch] for batch in ids(stream)]

        versions = [1, 1 + ranks, 1 + 2 * ranks, newest]
        trained = [epoch_of("train", epoch, versions[epoch]) for epoch in range(3)]
        checked = [epoch_of("check", epoch, versions[epoch + 1]) for epoch in range(3)]
        assert found.pop("unbroken") == [*chain(*map(chain, trained, checked))]
        assert found.pop("validate") == epoch_of("check", 0, newest)
        assert found.pop("predict") == epoch_of("predict", 0, newest)
        steps = [*chain(*trained)]
        assert len(found) == 2 * (len(steps) + 6)
        for name, seen in found.items():
            number = int(name.split("=")[1].split()[0])
            epoch = steps[number - 1][1] if name.startswith("step") else number
            rest = [one for one in steps[number:] if one[1] == epoch] * name.startswith("step")
            later = [one for n in range(epoch + 1, 3) for one in epoch_of("train", n, newest)]
            assert [one for one in seen if one[0] == "train"] == rest + later, name

import json
from pathlib import Path

import pytest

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

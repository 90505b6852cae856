import os

import pytest

from chunkwell.util import machine
from support import lay_out

OWN = "0::/jobs/7\n"
OLD = "4:cpu,cpuacct:/jobs/7\n3:memory:/jobs/7\n"


@pytest.fixture
def described(tmp_path, monkeypatch):
    """Describes a machine of 64 cores, by the files and variables that a real one would have."""

    def describe(files=(), own=64, membership=OWN, **variables):
        lay_out(tmp_path, {"membership": membership, **dict(files)})
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(machine, "_affinity", lambda process: {*range(64 if process else own)})
        monkeypatch.setattr(os, "environ", variables)
        forget()

    def forget():
        machine.memory_bytes.cache_clear()
        machine._cpu_quota.cache_clear()

    yield describe
    forget()


@pytest.mark.parametrize(
    ("description", "cores"),
    [
        ({}, 64),
        ({"own": 5}, 5),
        ({"files": {"jobs/7/cpu.max": "max 100000\n", "jobs/cpu.max": "250000 100000\n"}}, 3),
        ({"files": {"cpu.max": "10000 100000\n"}}, 1),
        ({"files": {"jobs/8/cpu.max": "10000 100000\n"}}, 64),
        (
            {
                "membership": OLD,
                "files": {
                    "cpu/jobs/7/cpu.cfs_quota_us": "600000\n",
                    "cpu/jobs/7/cpu.cfs_period_us": "100000\n",
                    "cpu/cpu.cfs_quota_us": "-1\n",
                    "cpu/cpu.cfs_period_us": "100000\n",
                },
            },
            6,
        ),
        ({"LOCAL_WORLD_SIZE": "8"}, 8),
        ({"LOCAL_WORLD_SIZE": "8", "own": 8}, 8),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "4", "files": {"cpu.max": "800000 100000"}}, 2),
        ({"SLURM_CPUS_PER_TASK": "12"}, 12),
        ({"SLURM_CPUS_PER_TASK": "12", "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, 12),
        ({"SLURM_CPUS_PER_TASK": "12", "LOCAL_WORLD_SIZE": "4"}, 3),
        ({"SLURM_STEP_TASKS_PER_NODE": "4,3"}, 16),
        ({"LOCAL_WORLD_SIZE": "many"}, 64),
    ],
)
def test_cores_follow_quotas_schedulers_and_other_ranks(described, description, cores):
    described(**description)
    assert machine.usable_cores() == cores


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (OWN, {"jobs/7/memory.max": "max\n", "jobs/memory.max": "5000\n"}),
        (OLD, {"memory/jobs/7/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_memory_follows_the_lowest_limit_above_the_process(described, membership, files):
    described(files, membership=membership)
    assert machine.memory_bytes() == 5000

"""The cores and the memory that this process may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# As torchrun, Open MPI and MPICH name the number of ranks that they start on this machine.
_LAUNCHERS = "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"


def usable_cores() -> int:
    """Returns this process's share of the cores, beside the other ranks on its machine."""
    own, ranks = _affinity(0), local_ranks()
    # A launcher may have pinned each rank already, so it is the launcher's cores that are shared.
    shared = len(own | _affinity(os.getppid())) if ranks > 1 else len(own)
    cores = min(len(own), min(shared, _cpu_quota()) / ranks)
    if of_task := _number("SLURM_CPUS_PER_TASK"):
        cores = min(cores, of_task / (_number("LOCAL_WORLD_SIZE") or 1))
    return max(math.ceil(cores), 1)


def local_ranks() -> int:
    """Returns how many ranks of a job run on this machine."""
    if stated := next(filter(None, map(_number, _LAUNCHERS)), 0):
        return stated
    if (of_step := _number("SLURM_STEP_TASKS_PER_NODE")) > 1:
        return of_step
    torch = sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        # Lightning's own launcher, and `spawn`, start a rank for each GPU and do not say so.
        return int(min(torch.distributed.get_world_size(), torch.cuda.device_count() or math.inf))
    return 1


@cache
def memory_bytes() -> int:
    """Returns the machine's physical memory, or its cgroup's limit if that is lower."""
    limits = [*_settings("", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit) for limit in limits if limit.isdecimal())])


@cache
def _cpu_quota() -> float:
    """Returns how many cores' time the cgroup allows."""
    old = (_settings("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    pairs = [*map(str.split, _settings("", "cpu.max")), *zip(*old, strict=False)]
    return min([math.inf, *(int(time) / int(period) for time, period in pairs if time.isdecimal())])


def _settings(controller: str, name: str) -> Iterator[str]:
    """Yields a setting of this process's cgroup and of those above it. Version 2 is "" here."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (own := Path(path.lstrip("/"))), *own.parents:
                    with suppress(OSError):
                        yield (_CGROUPS / controller / group / name).read_text().strip()


def _affinity(process: int) -> set[int]:
    with suppress(AttributeError, OSError):
        return os.sched_getaffinity(process)
    return {*range(os.cpu_count() or 1)}


def _number(variable: str) -> int:
    """Returns the number that a variable starts with, as in SLURM's "8(x2)", or else 0."""
    first = os.environ.get(variable, "").replace(",", "(").partition("(")[0]
    return int(first) if first.isdecimal() else 0

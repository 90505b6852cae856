"""Finds which share of the rows a process takes. Processes that split one model take the same."""

from types import FrameType
from typing import NamedTuple

import torch

from chunkwell.errors import UsageError
from chunkwell.stream.agreement import job_size

# torch describes the process groups of a device mesh as "mesh_" and the name of their dimension.
_SPLIT_ROWS = "mesh_data_parallel", "mesh_dp"
_SPLIT_MODEL = {
    f"mesh_{name}" for name in ("tensor_parallel", "tp", "pipeline_parallel", "pp", "cp", "sp")
}


class Share(NamedTuple):
    rank: int
    world_size: int
    is_alone: bool = False
    """Whether this process runs its loop with no others, even if it belongs to a job."""


def share_under_lightning(asking: FrameType) -> Share | None:
    """Returns the share that a Trainer or Fabric gives, if `asking` is setting a loader up for one.

    Both look for a `worker_init_fn` on every loader that they set up, whether or not they shard it.
    """
    if asking.f_code.co_name != "_auto_add_worker_init_fn" or asking.f_back is None:
        return None
    owner = asking.f_back.f_locals.get("trainer") or asking.f_back.f_locals.get("self")
    if (strategy := getattr(owner, "strategy", None)) is None:
        return None
    if (settings := getattr(strategy, "distributed_sampler_kwargs", None)) is None:
        return Share(0, 1, is_alone=True)
    return Share(settings["rank"], settings["num_replicas"])


def share_in_job() -> Share:
    """Returns the share of a loader that no framework has set up. Raises if that is not known."""
    if job_size() == 1:
        return Share(0, 1)
    groups = {one.group_desc: one for one in torch.distributed.distributed_c10d._world.pg_map}
    splitting = [name for name in _SPLIT_MODEL & groups.keys() if groups[name].size() > 1]
    if not splitting:
        return Share(torch.distributed.get_rank(), job_size())
    for name in _SPLIT_ROWS:
        if name in groups:
            return Share(groups[name].rank(), groups[name].size())
    raise UsageError(
        f"the device mesh splits a model over {min(splitting).removeprefix('mesh_')!r}, and ranks "
        "that share a model need the same rows; give the loader the rank= and world_size= of the "
        "data-parallel group, or pass it to accelerator.prepare"
    )

"""Checks that the ranks of a torch job are dividing the same rows in the same order.

Each rank works out its own share, so shares overlap if ranks differ in version, view or seed. They
compare these through torch's key-value store. A collective call would hang where only one rank
looks at a batch.
"""

import json
import os
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from chunkwell.errors import UsageError
from chunkwell.util.permutation import derive_key

_WAIT_SECONDS = 5.0
"""How long a rank waits for the others. One that comes later still checks itself against it."""
_ADVICE = {
    "version": "Open the same one on all of them with cw.open(..., version=): a tag, or the "
    "ds.version that rank 0 broadcasts",
    "view": "Give every rank the same rows, and let the loader divide them",
    "order": "Give every rank the same shuffle=, sampler= and seed=. Each row gets its own random "
    "draws anyway",
}

_made = Counter[int]()
_is_forked_from_rank = False


def job_size() -> int:
    """Returns the number of processes in this one's torch job, which is 1 outside a job."""
    distributed = sys.modules.get("torch.distributed")
    is_in_job = getattr(distributed, "is_initialized", bool)()
    return int(distributed.get_world_size()) if distributed and is_in_job else 1


def _after_fork() -> None:
    global _is_forked_from_rank
    _is_forked_from_rank = job_size() > 1  # Its connection to the store is its parent's.


os.register_at_fork(after_in_child=_after_fork)


def meeting_for(*settings: Any) -> str:
    """Returns the name under which a new stream finds its counterparts on the other ranks.

    Ranks run the same program, so the nth stream that each makes with these settings is the same.
    """
    _made[key := derive_key(repr(settings))] += 1
    return f"{key:016x}.{_made[key]}"


def has_store() -> bool:
    """Whether this process can reach other ranks. MPI has no store."""
    is_rank = job_size() > 1 and not _is_forked_from_rank
    return is_rank and sys.modules["torch.distributed"].get_backend() != "mpi"


def _store_and_key(meeting: str) -> tuple[Any, str]:
    store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
    # torchrun keeps its store when it restarts a job.
    return store, f"chunkwell/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{meeting}"


def first_proposal(meeting: str, ours: Any) -> Any:
    """Returns the JSON value that the first rank to come has proposed. It waits for no other."""
    store, key = _store_and_key(meeting)
    return json.loads(store.compare_set(f"{key}/first", "", json.dumps(ours)))


def check_agreement(meeting: str, ranks: int, facts: Mapping[str, str]) -> None:
    """Raises if another rank states a fact differently. A fact's first word is in `_ADVICE`."""
    if not has_store():
        return
    store, key = _store_and_key(meeting)
    ours = {"rank": sys.modules["torch.distributed"].get_rank(), "facts": facts}
    first = first_proposal(meeting, ours)
    for name, fact in facts.items():
        if (theirs := first["facts"].get(name, fact)) != fact:
            problem = (
                f"the ranks' shares would overlap, since their {name} differs: rank "
                f"{first['rank']} has {theirs}, and rank {ours['rank']} has {fact}. "
                f"{_ADVICE[name.split()[0]]}. A loader that only one rank makes needs world_size=1"
            )
            store.set(f"{key}/problem", problem)
            store.add(f"{key}/arrived", 1)
            raise UsageError(problem)
    arrived = store.add(f"{key}/arrived", 1)
    deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.001
    while arrived < ranks and time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.25))
        arrived = store.add(f"{key}/arrived", 0)
    if store.check([f"{key}/problem"]):
        raise UsageError(store.get(f"{key}/problem").decode())

"""Keeps credentials out of pickles, unless those are on their way to a worker.

Any other pickle may be saved, as in a checkpoint. It has only the location, and on loading takes
the credentials with which that process last used the location, if it has any.
"""

import pickle
from collections.abc import Mapping
from types import FrameType
from typing import Any

from chunkwell.storage.base import Storage
from chunkwell.storage.identity import identity_of
from chunkwell.storage.secrets import public_options, public_url

_PICKLERS = "pickle", "cloudpickle", "dill", "ray.cloudpickle", "joblib.externals.cloudpickle"
_SEND_TO_WORKERS = (
    __name__,
    "multiprocessing.reduction",
    "multiprocess.reduction",
    "torch.distributed.distributed_c10d",
    "ray",
    "joblib.externals.loky.backend.reduction",
    "distributed.protocol",
    "pyspark",
)
_SAVE_TO_FILES = "ray.air", "ray.train", "ray.tune"

Login = tuple[str, Mapping[str, Any]]
"""A URL and its options."""
_logins: dict[str, Login] = {}
"""The latest login that had credentials, by the identity of its public part."""


def is_for_worker(pickling: FrameType | None) -> bool:
    """Whether the code that is making a pickle sends it to another process, and saves nothing."""
    while pickling is not None and _is_within(pickling, _PICKLERS):
        pickling = pickling.f_back
    if pickling is None:
        return False
    return _is_within(pickling, _SEND_TO_WORKERS) and not _is_within(pickling, _SAVE_TO_FILES)


def _is_within(frame: FrameType, packages: tuple[str, ...]) -> bool:
    module = f"{frame.f_globals.get('__name__')}."
    return any(module.startswith(f"{package}.") for package in packages)


def remember(login: Login) -> Login | None:
    """Keeps a login's credentials for `recall`. Returns its public part, or None if that is all."""
    url, options = login
    if (public := (public_url(url), public_options(options))) == login:
        return None
    _logins[identity_of(*public)] = login
    return public


def recall(public: Login) -> Login | None:
    return _logins.get(identity_of(*public))


class ForWorkers:
    """Pickles as a storage with its credentials. Later parts of the same pickle then find those."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self._storage),)

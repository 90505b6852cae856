"""Keeps a loader's settings when Lightning or Fabric rebuilds it.

They construct a DataLoader again from its public attributes, to shard it, to predict, or to overfit
a few batches. That would lose a loader's other settings, and a loader already shards itself. So a
rebuild returns the original loader, or a copy of it that uses the framework's sampler.
"""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler, SequentialSampler

from chunkwell.errors import UsageError
from chunkwell.torch.lightning_loops import recount

_LIGHTNING_LOOPS = "loops.fit_loop", "loops.evaluation_loop"


class _PartOfLoader:
    """An object that refers back to its loader.

    Those that the loader itself holds use a weak reference. A cycle would keep the loader and its
    workers alive after the user has dropped it.
    """

    def __init__(self, loader: Any, keeps_alive: bool = False) -> None:
        self.loader: Callable[[], Any] = (lambda: loader) if keeps_alive else weakref.ref(loader)

    def __reduce__(self) -> Any:
        return type(self), (self.loader(), True)


class LoaderSampler(_PartOfLoader, DistributedSampler[int]):
    """A loader's `sampler`: this rank's rows. Its class tells frameworks not to shard again."""

    def set_epoch(self, epoch: int) -> None:
        loader, caller = self.loader(), sys._getframe(1).f_back
        module = caller.f_globals.get("__name__", "") if caller else ""
        if module.endswith("fabric.wrappers"):
            return  # Fabric passes its own count of loops, which starts at 0 again after a resume.
        if caller and module.endswith("loops.fit_loop"):
            # A fit that stopped mid-epoch counts that epoch as done. Yet its resume takes only the
            # batches that were left, so they must be those of the loaded epoch.
            progress = caller.f_locals["self"].epoch_loop.batch_progress
            at = loader._pipeline.cursor
            if at.restored and at.position and not progress.is_last_batch:
                loader._epochs_ahead = max(epoch - loader.epoch, 0)
            epoch = max(epoch - loader._epochs_ahead, 0)
        loader.set_epoch(epoch)
        if caller and module.endswith(_LIGHTNING_LOOPS) and loader._may_change_length():
            loader._pipeline.choose_version(loader._role())
            recount(loader, caller)

    @property
    def epoch(self) -> int:  # type: ignore[override]
        return int(self.loader().epoch)

    def __iter__(self) -> Iterator[int]:
        loader = self.loader()
        yield from loader._pipeline.rows_of_epoch(loader._role())

    def __len__(self) -> int:
        return int(self.loader()._sharding().rows_of_rank())


class InOrderSampler(LoaderSampler, SequentialSampler):
    """The `sampler` of an unshuffled loader. Its class tells Lightning that there is no shuffle."""


class Origin(_PartOfLoader):
    """A loader's `chunkwell_origin` attribute, by which a rebuild finds the original loader."""

    def initialise(self, *arguments: Any, chunkwell_origin: Any = None, **options: Any) -> None:
        """Is set as the loader's `__init__` attribute, for the sake of its signature.

        A framework passes a rebuild the attributes that the signature names, so this one makes it
        pass `chunkwell_origin`.
        """
        loader = self.loader()
        type(loader).__init__(loader, *arguments, **options)


def refuse_to_collate(_rows: list[Any]) -> NoReturn:
    """A loader's `collate_fn` attribute, so that a plain DataLoader built from it fails loudly."""
    raise UsageError(
        "a DataLoader was made from a Loader's attributes, which loses its order and "
        "transforms; use the Loader itself, or DataLoader(ds, collate_fn=cw.collate)"
    )


class Rebuildable:
    """Intercepts a rebuild: a constructor call with `sampler=` and `batch_sampler=None`.

    `__new__` returns a finished loader. Python then calls `__init__` on it, with arguments that a
    subclass may not accept, so every subclass's `__init__` is wrapped to skip that call.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = vars(cls).get("__init__")
        if not own and hasattr(cls.__init__, "skips_rebuilds"):
            # The inherited `__init__` is wrapped. One set here would stop @dataclass adding one.
            return

        @wraps(cls.__init__)
        def initialise(self: Any, *arguments: Any, **options: Any) -> None:
            if not vars(self).pop("_skips_init", False):
                (own.__get__(self) if own else super(cls, self).__init__)(*arguments, **options)

        vars(initialise)["skips_rebuilds"] = True
        setattr(cls, "__init__", initialise)  # noqa: B010


def _new(cls: Any, *arguments: Any, **options: Any) -> Any:
    if options.get("batch_sampler", "absent") is not None or "sampler" not in options:
        return super(Rebuildable, cls).__new__(cls)
    loader = _rebuilt(cls, arguments, options)
    vars(loader)["_skips_init"] = True
    return loader


# `setattr` hides this and the wrapped `__init__` from editors, which would otherwise show their
# arguments in place of those of `Loader`.
setattr(Rebuildable, "__new__", staticmethod(_new))  # noqa: B010


def _rebuilt(kind: Any, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Returns the loader for a rebuild: the original, unless the framework changed the sampler."""
    sampler = options["sampler"]
    if isinstance(sampler, LoaderSampler):
        return sampler.loader()
    if "chunkwell_origin" in options:
        return options["chunkwell_origin"].loader()._with_sampler(sampler)
    # For a loader created inside one of its hooks, Lightning passes the original arguments.
    recorded = {k: options[k] for k in options.keys() - {"sampler", "batch_sampler", "shuffle"}}
    return kind(*arguments, **recorded)._with_sampler(sampler)

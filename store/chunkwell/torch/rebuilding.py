"""Keeps a loader whole under Lightning and Fabric.

They construct a DataLoader again from its public attributes, to shard it, to predict, or to overfit
a few batches. A loader has more settings than those, and shards itself.
"""

import inspect
import sys
import weakref
from abc import ABCMeta
from collections.abc import Iterator
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler, SequentialSampler

from chunkwell.errors import UsageError


class LoaderSampler(DistributedSampler[int]):
    """A loader's `sampler`: this rank's rows. Its class tells frameworks not to shard again."""

    def __init__(self, loader: Any) -> None:
        # Weak, so that dropping the loader stops its workers at once.
        self.loader = weakref.ref(loader)

    def set_epoch(self, epoch: int) -> None:
        # Fabric passes its own count of loops, which starts at 0 again after a resume.
        caller = sys._getframe(1).f_back
        if not (caller and caller.f_globals.get("__name__", "").endswith("fabric.wrappers")):
            self.__getattr__("set_epoch")(epoch)

    def __iter__(self) -> Iterator[int]:
        yield from self._rows_of_epoch()

    def __len__(self) -> int:
        return int(self._sharding().rows_of_rank())

    def __getattr__(self, name: str) -> Any:
        """The first release's `sampler` was the loader itself."""
        return getattr(vars(self).get("loader", lambda: None)(), name)


class InOrderSampler(LoaderSampler, SequentialSampler):
    """Its class also tells Lightning that there is no shuffle to turn off."""


class Origin:
    """A loader's `collate_fn`, which leads from the arguments of a rebuild back to the loader."""

    def __init__(self, loader: Any) -> None:
        self.loader = weakref.ref(loader)

    def __call__(self, _rows: list[Any]) -> NoReturn:
        raise UsageError(
            "a DataLoader was made from a Loader's attributes, which loses its order and "
            "transforms; use the Loader itself, or DataLoader(ds, collate_fn=cw.collate)"
        )

    def initialise(self, *arguments: Any, **options: Any) -> None:
        """Stands in for `__init__`, so that Lightning does not refuse a subclass's arguments."""
        loader: Any = self.loader()
        type(loader).__init__(loader, *arguments, **options)


class Rebuildable(ABCMeta):
    """Answers a rebuild before `__init__`, whose arguments it may not fit."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if options.get("batch_sampler", "absent") is not None or "sampler" not in options:
            return super().__call__(*arguments, **options)
        sampler = options["sampler"]
        if isinstance(sampler, LoaderSampler):
            return sampler.loader()
        if isinstance(origin := options.get("collate_fn"), Origin):
            return origin.loader()._with_sampler(sampler)  # type: ignore[union-attr]
        # Lightning recorded the arguments, as it does inside its hooks.
        recorded = {k: options[k] for k in options.keys() - {"sampler", "batch_sampler", "shuffle"}}
        return super().__call__(*arguments, **recorded)._with_sampler(sampler)

    @property
    def __signature__(cls) -> inspect.Signature:
        """For `help` and editors, which would otherwise show that of `__call__`."""
        found = inspect.signature(cls.__init__)  # type: ignore[misc]
        return found.replace(parameters=list(found.parameters.values())[1:])

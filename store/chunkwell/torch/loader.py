"""A stream of torch batches, made in worker processes or on threads."""

import copy
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from chunkwell.dataset import Dataset
from chunkwell.errors import UsageError
from chunkwell.read.views import view_of
from chunkwell.stream.agreement import job_size
from chunkwell.stream.batch_builder import BuiltBatch
from chunkwell.stream.options import LoaderOptions, Shuffle, StreamOptions
from chunkwell.stream.order import InOrder
from chunkwell.stream.pipeline import Role, Stats
from chunkwell.stream.sharding import Sharding, Step
from chunkwell.stream.stream import Stream
from chunkwell.stream.threads import PREFETCH_BYTES, on_threads
from chunkwell.stream.transform import Transform
from chunkwell.torch.accelerated import Accelerated
from chunkwell.torch.lightning_loops import trainers_call
from chunkwell.torch.ranks import Share, share_in_job, share_under_lightning
from chunkwell.torch.rebuilding import (
    InOrderSampler,
    LoaderSampler,
    Origin,
    Rebuildable,
    refuse_to_collate,
)
from chunkwell.torch.skipping import Relay, is_skipping, trainers_epoch
from chunkwell.torch.workers import Workers, finish_batch
from chunkwell.util.arguments import whole_number
from chunkwell.util.keywords import Unpack, check_keywords, share_descriptions


class Loader(Stream, Rebuildable, DataLoader[Any]):  # type: ignore[misc]
    """A torch DataLoader for a whole run, which shards itself. Needs the `torch` extra.

    It is a `Stream` whose batches hold torch tensors, and it takes every option of
    `Dataset.stream`. Transforms and `collate_fn` are given NumPy arrays. Pass it as it is to a
    Lightning `Trainer`, to Fabric's `setup_dataloaders` or to `Accelerator.prepare`, or return it
    from the `get_train_dataloader` of a Hugging Face `Trainer`.

    Args:
        dataset: the dataset or view to read. The loader does not move with its handle.
        batch_size: the number of rows in a batch, on each rank. By default 1.
        num_workers: the number of worker processes. The default, 0, decodes on threads, which is
            faster unless a transform spends its time in Python.
        pin_memory: put batches in pinned memory, for faster copies to a GPU. Off by default.
        prefetch_factor: the number of batches, or groups of small batches, that each worker makes
            ahead, within its share of `prefetch_bytes`. By default 2.
        persistent_workers: keep the workers between epochs, which saves starting them. They then
            run until the loader is closed or dropped. Off by default.
        multiprocessing_context: how workers start: "fork", "spawn", "forkserver", or a context
            object. By default the platform's way.
        worker_init_fn: a function that each worker calls with its number when it starts. By default
            none.

    Raises:
        UsageError: an option is invalid, or does not suit its column's kind.
        KeyError: an option names a column that does not exist.
        TypeError: there is no option of that name.

    Example:
        >>> from chunkwell.torch import Loader
        >>> loader = Loader(ds, batch_size=2, shuffle=True, crop=cw.crops.Center(32))
        >>> next(iter(loader))["image"].shape
        torch.Size([2, 32, 32, 3])
    """

    num_workers: int
    multiprocessing_context: Any = None
    _accelerated: Accelerated | None = None
    _share: Share | None = None
    """The share that Lightning or Fabric gave when it set the loader up."""
    _epochs_ahead = 0
    """How far Lightning's count of epochs is ahead of the loader's."""
    _own_workers = 0
    """Once Accelerate has skipped batches, `num_workers` is 0 and this has its value."""

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        num_workers: int = 0,
        shuffle: Shuffle = False,
        seed: int = 0,
        transform: Transform | None = None,
        collate_fn: Callable[..., Any] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        worker_init_fn: Callable[[int], None] | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self._workers: Workers | None = None
        check_keywords(Loader.__init__, options, LoaderOptions.__annotations__, TypeError)
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            seed=seed,
            transform=transform,
            collate_fn=collate_fn,
            drop_last=drop_last,
            **options,
        )
        if isinstance(options.get("sampler"), DistributedSampler):
            if self._given_ranks:
                raise UsageError("a DistributedSampler shards by itself; leave rank= out")
            self._given_ranks = 0, 1
        self.dataset, self._uneven_was_given = dataset, options.get("uneven") is not None
        self.num_workers = whole_number("num_workers", num_workers)
        self._convert = collate_fn is None
        self._pin = pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pin:
            warnings.warn("pin_memory=True has no effect: there is no CUDA device", stacklevel=3)
        ahead = 2 if prefetch_factor is None else prefetch_factor
        self._worker_options: dict[str, Any] = {
            "prefetch_factor": whole_number("prefetch_factor", ahead, 1),
            "persistent_workers": bool(persistent_workers),
            "multiprocessing_context": multiprocessing_context,
            "worker_init_fn": worker_init_fn,
            "timeout": self._thread_options.timeout or 0,
        }
        self._show_as_dataloader()

    @property  # type: ignore[override]
    def dataset(self) -> Dataset:
        """The dataset or view that the batches come from, on the version that is being read."""
        given, view = vars(self)["dataset"], self._pipeline.reading.view
        if view_of(given).table is view.table:
            return cast(Dataset, given)
        return Dataset(view.table, self._pipeline.blueprint.view_names and view.names)

    @dataset.setter
    def dataset(self, dataset: Dataset) -> None:
        vars(self)["dataset"] = dataset

    @property
    def sampler(self) -> Any:  # type: ignore[override]
        """A torch sampler of this rank's rows. Calling its `set_epoch` calls the loader's."""
        return self._sampler(keeps_alive=True)

    @property
    def batch_sampler(self) -> Any:  # type: ignore[override]
        """None, until Accelerate skips some batches. Frameworks look for it."""
        if is_skipping(asking := sys._getframe(1)):
            self._relay_batches()
            if (epoch := trainers_epoch(asking)) is not None:
                self.set_epoch(epoch)
        return vars(self)["batch_sampler"]

    @property
    def worker_init_fn(self) -> Any:
        """The function that each worker calls when it starts, or None. Lightning may set it."""
        if share := share_under_lightning(asking := sys._getframe(1)):
            self._share = share
            if call := trainers_call(asking):  # It is about to count the batches.
                self._pipeline.choose_version(self._role(), is_final=call != "fit")
        return vars(self)["worker_init_fn"]

    @worker_init_fn.setter
    def worker_init_fn(self, function: Any) -> None:
        vars(self)["worker_init_fn"] = function

    def _sampler(self, keeps_alive: bool) -> LoaderSampler:
        kind = InOrderSampler if isinstance(self._pipeline.order, InOrder) else LoaderSampler
        return kind(self, keeps_alive)

    def _show_as_dataloader(self) -> None:
        """Sets the attributes that frameworks look for. Fabric reads them from `vars(self)`."""
        options, origin = self._worker_options, Origin(self)
        context = options["multiprocessing_context"]
        vars(self).update(
            __init__=origin.initialise,
            batch_size=self._pipeline.batch_size,
            batch_sampler=None,
            chunkwell_origin=origin,
            drop_last=self._pipeline.drop_last,
            multiprocessing_context=multiprocessing.get_context(context)
            if isinstance(context, str)
            else context,
            persistent_workers=options["persistent_workers"],
            pin_memory=self._pin,
            prefetch_factor=options["prefetch_factor"] if self.num_workers else None,
            sampler=self._sampler(keeps_alive=False),
        )
        vars(self).setdefault("worker_init_fn", options["worker_init_fn"])
        if not hasattr(self, "collate_fn"):  # A subclass may have its own.
            vars(self)["collate_fn"] = refuse_to_collate

    def _relay_batches(self) -> None:
        """Sets the attributes from which `skip_first_batches` makes a DataLoader of our batches."""
        relay = Relay(self)
        self._own_workers, self.num_workers = self._worker_count(), 0
        vars(self).update(
            batch_sampler=relay,
            collate_fn=relay,
            multiprocessing_context=None,
            persistent_workers=False,
            pin_memory=False,
            prefetch_factor=None,
        )

    def _with_sampler(self, sampler: Any) -> "Loader":
        """Returns a copy that follows a framework's sampler, as Lightning needs for overfitting."""
        other = copy.copy(self)
        if isinstance(getattr(self._pipeline.order, "sampler", None), DistributedSampler):
            other._given_ranks = None
        if isinstance(sampler, DistributedSampler):
            other._given_ranks = 0, 1
        own = None if isinstance(sampler, SequentialSampler) else sampler
        other._pipeline, other.stats = self._pipeline.with_sampler(own), Stats()
        other._show_as_dataloader()
        return other

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Hooks into `Accelerator.prepare`, which leaves a loader alone if this is true."""
        asking = sys._getframe(1)
        if asking.f_code.co_name == "prepare_data_loader" and "self" in asking.f_locals:
            self._prepare(asking.f_locals["self"], asking.f_locals.get("device_placement"))
        return self._accelerated is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    @property
    def total_dataset_length(self) -> int:
        """The number of rows in an epoch, over all ranks. Accelerate's loaders have it."""
        return self._pipeline.order.length

    def _may_change_length(self) -> bool:
        return self._pipeline.follows or bool(self._pipeline.blueprint.saved_order)

    def _prepare(self, accelerator: Any, device_placement: bool | None) -> None:
        self._accelerated = Accelerated.by(accelerator, self._pipeline.batch_size, device_placement)
        if not self._uneven_was_given:  # `gather` needs batches of one size on all ranks.
            self._pipeline.uneven = "pad" if self._accelerated.evens_batches else "exact"
        sharding = self._sharding()
        vars(self).update(
            total_batch_size=sharding.batch_size * sharding.world_size,
            use_stateful_dataloader=accelerator.use_stateful_dataloader,
        )

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._loop(0)

    def __len__(self) -> int:
        return self._sharding().steps_left(0)

    def _loop(self, first_step: int) -> Generator[Any, None, None]:
        # A generator, so that an `iter()` that is never advanced changes nothing.
        produce = self._from_workers if self._worker_count() else self._from_threads
        loop = partial(self._pipeline.loop, self._role(), produce, self.stats, first_step)
        yield from loop() if self._accelerated is None else self._accelerated.run(loop)

    def _sharding(self) -> Sharding:
        return self._pipeline.sharding(self._role())

    def _find_ranks(self) -> tuple[int, int]:
        if self._accelerated is not None:
            return self._accelerated.rank, self._accelerated.world_size
        return (self._share or share_in_job())[:2]

    def _role(self) -> Role:
        role, accelerated = Role.of(*self._given_ranks or self._find_ranks()), self._accelerated
        if isinstance(
            sampler := getattr(self._pipeline.order, "sampler", None), DistributedSampler
        ):
            role = role._replace(peers=sampler.num_replicas, shares_order=False)
        elif not self._given_ranks:
            is_alone = self._share and self._share.is_alone
            role = role._replace(peers=1 if is_alone else job_size(), shares_order=True)
        parts = accelerated.world_size if accelerated and accelerated.splits_batches else 1
        return role._replace(consumers=max(self._worker_count(), 1), batch_parts=parts)

    def _worker_count(self) -> int:
        return self.num_workers or self._own_workers

    def _from_threads(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        deliver = partial(finish_batch, convert=self._convert, pin=self._pin)
        return on_threads(self._pipeline, self._thread_options, steps, deliver, _draw_seed)

    def _from_workers(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        seed, max_bytes = _draw_seed(), self._thread_options.prefetch_bytes
        if self._workers and self._workers.builder is not self._pipeline.builder:
            self._stop_workers()  # They read another version.
        workers = self._workers or Workers(
            self._pipeline.builder,
            self._convert,
            PREFETCH_BYTES if max_bytes is None else max_bytes,
            num_workers=self._worker_count(),
            pin_memory=self._pin,
            generator=torch.Generator().manual_seed(seed),
            # Lightning sets this attribute after `seed_everything(workers=True)`.
            **self._worker_options | {"worker_init_fn": self.worker_init_fn},
        )
        self._workers, keep = None, self._worker_options["persistent_workers"]
        try:
            yield from workers.run(steps, seed)
        except BaseException as error:
            keep = keep and isinstance(error, GeneratorExit)
            raise
        finally:
            if keep:
                self._workers = workers
            else:
                workers.stop()

    def close(self) -> None:
        super().close()
        self._stop_workers()

    def _stop_workers(self) -> None:
        if self._workers is not None:
            self._workers.stop()
            self._workers = None

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_workers": None, "dataset": self.dataset}
        for name in "__init__", "batch_sampler", "chunkwell_origin", "sampler":
            del state[name]  # They refer to this loader, and are made again on loading.
        if isinstance(state.get("collate_fn"), Relay):
            del state["collate_fn"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._show_as_dataloader()


def _draw_seed() -> int:
    """Draws from torch's global generator, as a DataLoader does to seed its workers."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


share_descriptions(Dataset.stream, Loader, ["shuffle", *StreamOptions.__annotations__])

"""A stream of torch batches, made in worker processes or on threads."""

import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from chunkwell.dataset import Dataset
from chunkwell.errors import UsageError
from chunkwell.stream.batch_builder import BuiltBatch
from chunkwell.stream.sharding import Step
from chunkwell.stream.stream import Stream
from chunkwell.stream.transform import Transform
from chunkwell.torch.workers import Workers, finish_batch
from chunkwell.util.arguments import whole_number


class Loader(Stream):
    """Stands in for a DataLoader, for a whole run. Takes every option of `Stream` too.

    Transforms and `collate_fn` are handed NumPy arrays. Batches hold torch tensors.
    """

    dataset: Dataset
    num_workers: int

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        num_workers: int = 0,
        shuffle: Any = False,
        seed: int = 0,
        transform: Transform | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        worker_init_fn: Callable[[int], None] | None = None,
        **options: Any,
    ) -> None:
        self._workers: Workers | None = None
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
        self.dataset = dataset
        self.num_workers = whole_number("num_workers", num_workers)
        self._convert = collate_fn is None
        self._pin = pin_memory and torch.cuda.is_available()
        if pin_memory and not self._pin:
            warnings.warn("pin_memory=True has no effect: there is no CUDA device", stacklevel=2)
        ahead = 2 if prefetch_factor is None else prefetch_factor
        self._worker_options = {
            "prefetch_factor": whole_number("prefetch_factor", ahead, 1),
            "persistent_workers": bool(persistent_workers),
            "multiprocessing_context": multiprocessing_context,
            "worker_init_fn": worker_init_fn,
            "timeout": self._timeout or 0,
        }

    @property
    def sampler(self) -> "Loader":
        """Itself, for code that calls `loader.sampler.set_epoch`, as Lightning does."""
        return self

    batch_sampler = None  # Lightning expects it of anything that has a sampler.

    def _find_ranks(self) -> tuple[int, int]:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def _consumers(self) -> int:
        return max(self.num_workers, 1)

    def _finish(self, made: BuiltBatch) -> BuiltBatch:
        return finish_batch(made, self._convert, self._pin)

    def _produce(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        return self._from_workers(steps) if self.num_workers else super()._produce(steps)

    def _from_workers(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        workers = self._workers or Workers(
            self._builder,
            self._convert,
            self._prefetch_bytes,
            num_workers=self.num_workers,
            pin_memory=self._pin,
            **self._worker_options,
        )
        self._workers, keep = None, self._worker_options["persistent_workers"]
        try:
            yield from workers.run(steps)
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
        if self._workers is not None:
            self._workers.stop()
            self._workers = None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_workers": None}

"""What a loader does once an Accelerator has prepared it.

Accelerate replaces a DataLoader with one of its own, which would lose our threads, read-ahead and
saved position. So a loader reports that it is already prepared, and does the replacement's work: it
takes its share of the rows, moves batches to the device, and tells Accelerate when an epoch ends.
"""

import copy
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader


@dataclass(eq=False)
class EpochEnd:
    """What Accelerate reads from a running loader, to sync gradients and to gather metrics."""

    end_of_dataloader: bool = False
    remainder: int = 0
    """How many rows of the last step, over all ranks, are not padding. 0 if there is no padding."""

    def reach(self, remainder: int) -> None:
        self.end_of_dataloader, self.remainder = True, remainder


@dataclass(eq=False)
class Accelerated:
    """The settings that a loader takes from the Accelerator that prepared it."""

    rank: int
    world_size: int
    splits_batches: bool
    """Whether `batch_size` is for all ranks together."""
    evens_batches: bool
    device: torch.device | None
    non_blocking: bool

    @classmethod
    def by(cls, accelerator: Any, batch_size: int, device_placement: bool | None) -> "Accelerated":
        """Finds the settings by having the Accelerator prepare a dummy DataLoader.

        Its own rank would not do: processes that split a model among them must read the same rows.
        """
        stand_in: Any = DataLoader(range(1), batch_size)  # type: ignore[arg-type]
        asked = copy.copy(accelerator)
        asked._dataloaders = []  # Keeps the dummy off the real Accelerator's list of loaders.
        # A stateful dummy would require torchdata, which our loader does not need.
        asked.dataloader_config = replace(asked.dataloader_config, use_stateful_dataloader=False)
        prepared = asked.prepare_data_loader(stand_in, device_placement)
        shard = accelerator if accelerator.dispatch_batches else prepared.batch_sampler
        return cls(
            getattr(shard, "process_index", 0),
            getattr(shard, "num_processes", 1),
            accelerator.split_batches,
            accelerator.even_batches,
            getattr(prepared, "device", accelerator.device),
            accelerator.non_blocking,
        )

    def run(self, loop: Callable[..., Generator[Any, None, None]]) -> Generator[Any, None, None]:
        """Yields a pipeline's `loop` on the device, and registers it as Accelerate's active one."""
        from accelerate.state import GradientState
        from accelerate.utils import send_to_device

        end = EpochEnd()
        moves = self.device is not None and self.device.type != "cpu"
        GradientState()._add_dataloader(end)
        try:
            with closing(loop(at_last_step=end.reach)) as batches:
                send = partial(send_to_device, device=self.device, non_blocking=self.non_blocking)
                yield from map(send, batches) if moves else batches
        finally:
            GradientState()._remove_dataloader(end)

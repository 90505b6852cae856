"""Checks a loader's device, and decides what work is left to it."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any

import torch

from chunkwell.errors import MissingExtraError, UsageError
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.memory import Ring
from chunkwell.stream.pipeline import Pipeline, Stats
from chunkwell.stream.recipe import Recipe
from chunkwell.torch.device.delivery import Delivery
from chunkwell.torch.device.nvjpeg import library_path
from chunkwell.torch.device.uploading import pinned_block
from chunkwell.util.arguments import import_extra

_log = logging.getLogger("chunkwell")
Produce = Callable[[BatchBuilder], Generator[BuiltBatch, None, None]]


class Feeder:
    """A loader's `device=` and `gpu_decode=`. It leaves CUDA alone until a loop begins."""

    def __init__(self, device: Any, gpu_decode: bool | None, converts: bool) -> None:
        self._asked = _checked("cpu" if device is None else device)
        self._gpu_decode, self._converts = gpu_decode, converts
        self.is_gpu = self._asked.type == "cuda"
        if gpu_decode and not self.is_gpu:
            raise UsageError(f'gpu_decode=True needs device="cuda", found device={device!r}')
        if gpu_decode:
            library_path()
        self._recipes: tuple[Recipe, Recipe] | None = None
        """A pipeline's recipe, and the same for this device."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recipes": None}

    @property
    def _device(self) -> torch.device:
        if self.is_gpu and self._asked.index is None:
            return torch.device("cuda", torch.cuda.current_device())
        return self._asked

    def decodes_photos(self) -> bool:
        if not self.is_gpu or self._gpu_decode not in (None, True):
            return False
        try:
            library_path()
            problem = import_extra("chunkwell.torch.device.photos", "cuda").why_not_on(self._device)
        except MissingExtraError:
            if self._gpu_decode:
                raise
            return False
        if problem and self._gpu_decode:
            raise UsageError(f"gpu_decode=True cannot be used: {problem}")
        if problem:
            _log.warning("photos are decoded on the CPU: %s", problem)
        return not problem

    def _recipe(self, pipeline: Pipeline) -> Recipe:
        if not self._recipes or self._recipes[0] is not pipeline.builder.recipe:
            recipe = pipeline.blueprint.recipe(pipeline.reading.view, self)
            if self._gpu_decode and not recipe.left_to_gpu:
                raise UsageError(
                    "gpu_decode=True needs a crop= on an Image column of colour pictures that are "
                    "stacked, and that no transform but Normalize and no collate_fn is given"
                )
            self._recipes = pipeline.builder.recipe, recipe
        return self._recipes[1]

    def run(
        self, pipeline: Pipeline, stats: Stats, threads: int | None, produce: Produce
    ) -> Generator[BuiltBatch, None, None]:
        """Yields the batches on the device. `threads` read them, or for None worker processes."""
        recipe, device, own = self._recipe(pipeline), self._device, pipeline.builder
        builder = BatchBuilder(recipe, own.seed, pipeline.blueprint.skips_errors)
        pins = self.is_gpu and threads is not None
        builder.ring = Ring(partial(pinned_block, device)) if pins else own.ring
        # With no threads, the user's code runs only when the loop asks for its batch.
        may_read_ahead = threads != 0 or not recipe.runs_user_code
        with closing(produce(builder)) as batches:
            yield from Delivery(device, recipe, self._converts, stats).run(batches, may_read_ahead)


def _checked(given: Any) -> torch.device:
    try:
        device = torch.device("cuda", given) if type(given) is int else torch.device(given)
    except (RuntimeError, TypeError):
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise UsageError(f'device is "cuda", a GPU such as "cuda:1", or "cpu"; found {given!r}')
    # Unlike `is_available`, counting the GPUs leaves the process able to fork.
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        found = f"the last GPU is cuda:{count - 1}" if count else "there is no CUDA device"
        cause = "" if torch.version.cuda else ": this build of torch is without CUDA"
        raise UsageError(f"device={given!r} cannot be used, since {found}{cause}")
    return device

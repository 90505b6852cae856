"""Makes Accelerate's `skip_first_batches` work on a loader. Hugging Face's Trainer resumes by it.

That function builds a plain DataLoader from a loader's `batch_sampler` and `collate_fn`, which
drops the first lists of row numbers and collates the rest.
"""

from collections.abc import Generator, Iterator
from types import FrameType
from typing import Any


class Relay:
    """Acts as a loader's `batch_sampler` and `collate_fn`.

    As a sampler, it yields empty lists and counts them. As `collate_fn`, it starts the loader's own
    loop at that count, and returns the loop's next batch.
    """

    def __init__(self, loader: Any) -> None:
        self._loader, self._step = loader, 0
        self._loop: list[Generator[Any, None, None]] = []
        """The loader's loop for the latest `__iter__`, once it has started."""

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        loop: list[Generator[Any, None, None]] = []
        self._loop = loop
        try:
            for step in range(len(self)):
                self._step = step
                yield []
            next(loop[0] if loop else self._loader._loop(len(self)), None)  # Ends the epoch.
        finally:
            loop.clear()

    def __call__(self, _rows: list[Any]) -> Any:
        if not self._loop:
            self._loop.append(self._loader._loop(self._step))
        return next(self._loop[0])


def is_skipping(asking: FrameType) -> bool:
    return (asking.f_globals.get("__name__"), asking.f_code.co_name) == (
        "accelerate.data_loader",
        "skip_first_batches",
    )


def trainers_epoch(skipping: FrameType) -> int | None:
    """Returns the epoch that a Hugging Face Trainer resumes, if it is the one that is skipping.

    Early Trainers of transformers 5 tell the epoch only to the new DataLoader, which ignores it.
    """
    caller = skipping.f_back
    if caller is None or caller.f_globals.get("__name__") != "transformers.trainer":
        return None
    return caller.f_locals.get("epoch")

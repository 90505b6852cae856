"""Makes users' code repeatable where it draws from the global generators of random, NumPy or torch.

Threads share those generators, so which row gets which random numbers would depend on timing. Such
code therefore runs on one row at a time, in order, and only while the loop waits for that batch.
"""

import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from chunkwell.stream.sharding import Step
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.forks import delaying_forks


class _States(NamedTuple):
    """A snapshot of the global generators. `torch` is None if torch has not been imported."""

    python: Any
    numpy: Any
    torch: Any

    @classmethod
    def now(cls) -> "_States":
        torch = sys.modules.get("torch")
        return cls(random.getstate(), np.random.get_state(False), torch and torch.get_rng_state())

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        if self.torch is not None:
            sys.modules["torch"].set_rng_state(self.torch)

    def as_bytes(self) -> bytes:
        torch = None if self.torch is None else self.torch.numpy()
        return pickle.dumps((self.python, self.numpy, torch))


def seed_for(seed: int, step: Step) -> None:
    """Seeds the global generators for one batch, in the same way on a thread and in a worker."""
    key = derive_key("global generators", seed, step.epoch, step.position)
    random.seed(key)
    # Both are Mersenne Twisters. Without the extra 1, NumPy would repeat the numbers of `random`.
    np.random.seed([key & 0xFFFF_FFFF, key >> 32, 1])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)


class GlobalGenerators:
    """Shares the global generators between one loop and the user code that runs on its threads.

    `are_used` becomes false if building the first batch leaves their states unchanged. From then on
    the user's code runs in parallel.
    """

    def __init__(self, may_be_used: bool, seed: int | None) -> None:
        self.are_used, self._seed, self._is_first = may_be_used, seed, True
        if may_be_used:
            with delaying_forks:
                import numpy.random  # noqa: F401

    @contextmanager
    def lent_for(self, step: Step) -> Iterator[None]:
        """Wraps the loop's wait for one batch.

        If there is a seed, it seeds the generators for the batch, and afterwards restores the
        states that the loop had.
        """
        own = None
        # If the loop is on another thread, restoring would undo the main thread's use of them.
        if self._seed is not None and threading.current_thread() is threading.main_thread():
            own = _States.now()
            seed_for(self._seed, step)
        before = _States.now().as_bytes() if self._is_first else b""
        try:
            yield
            if self._is_first:
                self.are_used, self._is_first = _States.now().as_bytes() != before, False
        finally:
            if own is not None:
                own.restore()

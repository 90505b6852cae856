"""Shortens retries for work that a person waits for, and can ask for again."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from chunkwell.errors import UnreachableError

_RETRY_SECONDS, _GIVE_UP_SECONDS = 2.0, 45.0


class Haste:
    """Remembers how a store has failed one piece of work, so that nothing is waited for twice."""

    def __init__(self) -> None:
        self.was_denied = False
        """Whether access was denied even with renewed credentials."""
        self._unreachable: dict[str, str] = {}
        self._wasted_seconds = 0.0

    @property
    def retry_seconds(self) -> float:
        return 0 if self._unreachable else _RETRY_SECONDS

    def give_up(self, file: str, error: Exception, wasted_seconds: float) -> None:
        self._unreachable[file] = str(error)
        self._wasted_seconds += wasted_seconds

    def check(self, file: str) -> None:
        """Raises the error of a file that was given up. After several stalls, any file fails."""
        if file in self._unreachable:
            raise UnreachableError(self._unreachable[file])
        if self._wasted_seconds > _GIVE_UP_SECONDS:
            raise UnreachableError(f"{file} was not asked for, as the store does not answer")


current_haste: ContextVar[Haste | None] = ContextVar("current_haste", default=None)


@contextmanager
def in_haste() -> Iterator[None]:
    """Applies to the requests of this thread, and of the pool tasks that it submits."""
    token = current_haste.set(Haste())
    try:
        yield
    finally:
        current_haste.reset(token)

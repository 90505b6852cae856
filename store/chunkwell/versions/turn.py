"""Lets a writer that keeps losing the race to commit ask the others to wait for it.

Without this, a distant or slow writer never lands beside one that commits often. It is only
advice: commits are safe whether or not anyone heeds it.
"""

import time
from contextlib import suppress

from chunkwell.storage.base import Storage, best_effort
from chunkwell.versions.manifest import new_id, seal, unseal
from chunkwell_encoders.base import Damaged

KEY = "writers/turn"
_LONGEST_SECONDS = 60.0


class Turn:
    """One commit's place among the others."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._request: bytes | None = None

    def ask_for(self, seconds: float) -> None:
        """Asks other writers to hold back until `end`, or for this long."""
        self._request = seal({"id": new_id(), "seconds": seconds})
        with best_effort():
            self._storage.replace(KEY, self._request, durable=False)

    def give_way(self) -> None:
        """Waits while other writers' requests stand. One that outlasts its time is removed."""
        # By our own clock, so that clocks need not agree.
        started, awaited, deadline, pause = time.monotonic(), None, 0.0, 0.005
        while (request := self._read()) not in (None, self._request):
            now = time.monotonic()
            if request != awaited:
                awaited, deadline = request, now + _seconds_of(request or b"")
            if now >= deadline or now >= started + _LONGEST_SECONDS:
                self._remove()
                return
            time.sleep(pause := min(2 * pause, 0.25))

    def end(self) -> None:
        if self._request is not None and self._read() == self._request:
            self._remove()

    def _read(self) -> bytes | None:
        with best_effort():
            return self._storage.read(KEY)
        return None

    def _remove(self) -> None:
        with best_effort():
            self._storage.delete([KEY])


def _seconds_of(request: bytes) -> float:
    with suppress(Damaged, KeyError, TypeError, ValueError):
        return float(unseal(request)["seconds"])
    return 0

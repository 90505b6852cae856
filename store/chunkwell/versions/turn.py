"""Lets a writer that keeps losing the race to commit ask the others to wait for it.

Without this, a distant or slow writer would be starved by one that commits often. The request is
only advisory: commits are safe even if it is ignored.
"""

import time
from contextlib import suppress

from chunkwell.storage.base import Storage, best_effort
from chunkwell.versions.manifest import new_id, seal, unseal
from chunkwell_encoders.base import Damaged

KEY = "writers/turn"
_MAX_WAIT_SECONDS = 60.0


class Turn:
    """One commit's use of the turn file: it waits for other writers, and may ask them to wait."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._request: bytes | None = None

    def ask_for(self, seconds: float) -> None:
        """Asks other writers to hold back until `end`, or for this long."""
        self._request = seal({"id": new_id(), "seconds": seconds})
        with best_effort():
            self._storage.replace(KEY, self._request, durable=False)

    def wait_for_others(self) -> None:
        """Waits while another writer's request exists, and removes one that outlasts its time."""
        # A request is timed from when we first see it, so that machines' clocks need not agree.
        started, awaited, deadline, pause = time.monotonic(), None, 0.0, 0.005
        while (request := self._read()) not in (None, self._request):
            now = time.monotonic()
            if request != awaited:
                awaited, deadline = request, now + _seconds_of(request or b"")
            if now >= deadline or now >= started + _MAX_WAIT_SECONDS:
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

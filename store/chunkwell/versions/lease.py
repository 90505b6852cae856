"""Marks files as belonging to a write that is under way, so that gc leaves them alone."""

import math
import time

from chunkwell.errors import ConflictError
from chunkwell.storage.base import Storage, best_effort
from chunkwell.versions.log import read_if_present
from chunkwell.versions.manifest import new_id

FOLDER = "writers"
PREFIX_DIGITS = 12
LIFETIME_SECONDS = 7 * 24 * 3600
"""gc treats a lease as abandoned if it is not renewed for this long, plus gc's grace period."""
_RENEW_SECONDS = 3600


class Lease:
    """A file whose name is the prefix of every id that one write uses.

    The file is not created until `new_id` or `hold` is called. With a `prefix`, it takes over an
    earlier write's file, which must still be there.
    """

    def __init__(self, storage: Storage, prefix: str | None = None) -> None:
        self.storage = storage
        self._prefix = prefix or new_id()[:PREFIX_DIGITS]
        self._renewed: float | None = -math.inf if prefix else None

    @property
    def prefix(self) -> str:
        return self._prefix

    def new_id(self) -> str:
        self.hold()
        return self._prefix + new_id()[PREFIX_DIGITS:]

    def hold(self) -> None:
        """Creates the lease's file, or renews it if that is due."""
        if self._renewed is None or time.time() > self._renewed + _RENEW_SECONDS:
            self.check()
            self.storage.replace(f"{FOLDER}/{self._prefix}", b"\n", durable=False)
            self._renewed = time.time()

    def check(self) -> None:
        """Raises `ConflictError` if the lease's file was created and has since been deleted."""
        if self._renewed and read_if_present(self.storage, f"{FOLDER}/{self._prefix}") is None:
            raise ConflictError(
                f"dataset {self.storage.name}: this write has ended, or was idle for so long that "
                "gc() removed its files; start it again"
            )

    def keep(self) -> None:
        """Call before a commit. Renews the lease if due, and raises if gc has removed it."""
        if self._renewed is not None:
            self.hold()

    def release(self) -> None:
        if self._renewed is not None:
            # If this fails, the lease expires by itself.
            with best_effort():
                self.storage.delete([f"{FOLDER}/{self._prefix}"])

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

"""Makes it safe to fork while another thread reads.

A child has no other threads, so a lock that one of them held stays locked for ever. Reading takes
no lock, but for Python's own on a module that is being imported. A fork waits for those imports.
"""

# Handlers run in the reverse of the order they were registered in. These two take locks in theirs
# that an import may need, so they must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from contextlib import suppress

_LONGEST_WAIT_SECONDS = 30

delaying_forks = threading.RLock()
"""Hold this around any import that is put off until first use."""


def _release() -> None:
    with suppress(RuntimeError):  # The wait timed out.
        delaying_forks.release()


os.register_at_fork(
    before=lambda: delaying_forks.acquire(timeout=_LONGEST_WAIT_SECONDS),
    after_in_parent=_release,
    after_in_child=_release,
)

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
from functools import partial

_LONGEST_WAIT_SECONDS = 30

delaying_forks = threading.RLock()
"""Hold this around any import that is put off until first use, or call that takes a global lock."""

# No Python function may stand between: a Ctrl-C in it would be ignored, and leave the lock held.
os.register_at_fork(
    before=partial(delaying_forks.acquire, timeout=_LONGEST_WAIT_SECONDS),
    after_in_parent=delaying_forks.release,
    after_in_child=delaying_forks.release,
)

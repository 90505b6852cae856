"""Makes it safe to fork while another thread reads.

A forked child has no other threads, so a lock that one of them held stays locked for ever. Reading
takes no locks, except the one that Python holds while it imports a module. So a fork waits until
those imports have finished.
"""

# Before-fork handlers run in reverse order of registration. The handlers of these two modules take
# locks that an import may need, so they must be registered before ours in order to run after it.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import sys
import threading
from functools import partial
from importlib import import_module
from typing import Any

_LONGEST_WAIT_SECONDS = 30

delaying_forks = threading.RLock()
"""Hold this around any lazy import, and around any call that takes a global lock.

Code that runs for every sample or batch calls `imported` instead, so that it never waits.
"""

# The handlers must not be wrapped in Python functions. A Ctrl-C inside such a function would be
# ignored, and would leave the lock held.
os.register_at_fork(
    before=partial(delaying_forks.acquire, timeout=_LONGEST_WAIT_SECONDS),
    after_in_parent=delaying_forks.release,
    after_in_child=delaying_forks.release,
)

# sys.modules will not do, since it also lists a module that is still being imported.
_fully_imported: dict[str, Any] = {}


def imported(name: str) -> Any:
    """Returns a module. Only the call that has to import it takes `delaying_forks`."""
    module = _fully_imported.get(name)
    if module is None or module is not sys.modules.get(name):
        with delaying_forks:
            module = _fully_imported[name] = import_module(name)
    return module

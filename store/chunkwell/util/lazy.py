"""Imports modules on first use, so that a process that only reads loads nothing else.

That saves a third of the time and memory of `import chunkwell`, in every spawned worker too.
"""

from importlib import import_module
from typing import Any

from chunkwell_encoders.forks import delaying_forks


def load(name: str) -> Any:
    """Imports "package.module" and returns it, or for "package.module:name" that attribute."""
    module, _, attribute = name.partition(":")
    with delaying_forks:
        found = import_module(module)
    return getattr(found, attribute) if attribute else found

"""Imports modules on first use, so that a process that only reads loads nothing else.

That saves about half of the memory of `import chunkwell`, in every spawned worker too.

A module that is imported on first use must not take `delaying_forks` while it is being imported.
Otherwise a thread that imports it directly could deadlock with one that holds that lock.
"""

from collections.abc import Mapping
from typing import Any

from chunkwell_encoders.forks import imported


def load(name: str) -> Any:
    """Imports "package.module" and returns it, or for "package.module:name" that attribute."""
    module, _, attribute = name.partition(":")
    found = imported(module)
    return getattr(found, attribute) if attribute else found


def load_on_use(package: dict[str, Any], names: Mapping[str, str]) -> None:
    """Adds attributes to a module's `globals()` that `load` finds when they are first read."""

    def get(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        return package.setdefault(name, load(names[name]))

    package.update(__getattr__=get, __dir__=lambda: sorted({*package, *names}))

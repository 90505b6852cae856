"""Keeps pickles loading when code moves.

Handles, views and column kinds pickle as a call of `restore` with a tag, so that a pickle names no
other module. Release 0.1 named modules directly: `install_released_names` stands in for them.
"""

import sys
from types import ModuleType
from typing import Any

from chunkwell.util.lazy import load, load_on_use

# A released tag, and the arguments that it takes, are kept for good.
_MAKERS = {
    "branch storage": "chunkwell.versions.branch:restored_storage",
    "cached storage": "chunkwell.storage.cached:CachedStorage",
    "column": "chunkwell.read.column_view:ColumnView",
    "dataset": "chunkwell.dataset:Dataset",
    "disk cache": "chunkwell.storage.disk_cache:DiskCache",
    "joined": "chunkwell.read.derived:Joined",
    "kind": "chunkwell.schema:column_from_json",
    "listed": "chunkwell.read.derived:Listed",
    "local storage": "chunkwell.storage.local:LocalStorage",
    "memory storage": "chunkwell.storage.memory:restored_storage",
    "remote location": "chunkwell.storage.remote:restored_location",
    "remote storage": "chunkwell.storage.remote:at_url",
    "selected": "chunkwell.read.derived:Selected",
    "snapshot": "chunkwell.read.tables:reopen",
    "split rows": "chunkwell.read.subsets:split_rows",
    "windows": "chunkwell.read.windows:Windowed",
}
_RELEASED_NAMES = {
    "chunkwell.read.table": {
        "_reopen": _MAKERS["snapshot"],
        "Joined": _MAKERS["joined"],
        "Selected": _MAKERS["selected"],
    },
    "chunkwell.opening": {
        name: f"chunkwell.api:{name}" for name in ("concat", "copy", "create", "mount", "open")
    },
    "chunkwell.ingesting": {"ingest": "chunkwell.api:ingest"},
    "chunkwell.views": {"_split_rows": _MAKERS["split rows"]},
    "chunkwell.maintenance.collection": {"Collected": "chunkwell.maintenance.gc:Collected"},
    "chunkwell.stream.recipe": {
        "Clip": "chunkwell.stream.clips:Clip",
        "Recipe": "chunkwell.stream.batch_builder:BatchBuilder",
        "Skipped": "chunkwell.stream.batch_builder:Skipped",
    },
    "chunkwell_encoders.chunk_index": {"Entry": "chunkwell_encoders.format.chunk_index:Entry"},
}


def restore(tag: str, *arguments: Any) -> Any:
    """Pickles name this function, so it must never move or be renamed."""
    return load(_MAKERS[tag])(*arguments)


def reduced(tag: str, *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object that the tag's maker builds from these arguments."""
    return restore, (tag, *arguments)


def install_released_names() -> None:
    for module, names in _RELEASED_NAMES.items():
        sys.modules[module] = stand_in = ModuleType(module)
        load_on_use(vars(stand_in), names)

"""Keeps pickles loading when code moves.

Handles, views and column kinds pickle as a call of `restore` with a tag, so that a pickle names no
other module.
"""

from typing import Any

from chunkwell.util.lazy import load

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
    "packed": "chunkwell.read.packs:Packed",
    "ranked": "chunkwell.read.ranked:Ranked",
    "remote location": "chunkwell.storage.remote:restored_location",
    "remote storage": "chunkwell.storage.remote:at_url",
    "selected": "chunkwell.read.derived:Selected",
    "snapshot": "chunkwell.read.tables:reopen",
    "split rows": "chunkwell.read.subsets:split_rows",
    "steps": "chunkwell.read.steps:Steps",
    "windows": "chunkwell.read.windows:Windowed",
}


def restore(tag: str, *arguments: Any) -> Any:
    """Pickles name this function, so it must never move or be renamed."""
    return load(_MAKERS[tag])(*arguments)


def reduced(tag: str, *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object that the tag's maker builds from these arguments."""
    return restore, (tag, *arguments)

"""From what a user calls a dataset's place to its storage."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from chunkwell.errors import UsageError
from chunkwell.storage.base import Storage
from chunkwell.storage.local import LocalStorage

Location: TypeAlias = str | os.PathLike[str]


def locate(
    place: Location | Storage, options: Mapping[str, Any] | None = None, pread: bool = False
) -> Storage:
    if isinstance(place, Storage):
        return place
    url = os.fsdecode(place).removeprefix("file://")
    if not url:
        raise UsageError("the dataset's path is empty")
    if "://" in url:
        raise UsageError(f"{url.partition('://')[0]}:// is not supported; give a local path")
    return LocalStorage(url, pread)

"""Chooses the storage for a dataset's path or URL."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from chunkwell.errors import UsageError
from chunkwell.storage.base import Storage
from chunkwell.storage.local import LocalStorage
from chunkwell_encoders.forks import delaying_forks

Location: TypeAlias = str | os.PathLike[str]


def locate(
    place: Location | Storage, options: Mapping[str, Any] | None = None, pread: bool = False
) -> Storage:
    if not isinstance(place, (str, bytes, os.PathLike)) or not os.fspath(place):
        # This is checked last, because `isinstance` is slow for an abstract class.
        if isinstance(place, Storage):
            return place
        raise UsageError(f"expected a dataset's path or URL, found {place!r:.80}")
    url = os.fsdecode(place).removeprefix("file://").removeprefix("local://")
    options = options or {}
    if ":/" in url and re.match(r"(s3a?|gc?s|az|abfss?|https?|memory):/[^/]", url):
        raise UsageError(f"{url.partition('/')[0]}// lost a slash in a pathlib.Path; pass a str")
    if "://" not in url and url.lower().endswith(".zip") and os.path.isfile(url):
        url = f"zip://::{os.path.abspath(url)}"
    if "://" not in url:
        return LocalStorage(url, pread, bool(options.get("single_writer")))
    with delaying_forks:
        from chunkwell.storage.remote import at_url  # fsspec is slow to import.

    return at_url(url, options)

"""Google Cloud Storage over plain HTTP.

The file system that gcsfs registers for gs:// uses gRPC, which hangs or crashes in a forked worker.
"""

import re
from typing import Any

import aiohttp
import fsspec
from gcsfs.core import GCSFileSystem

_ALIAS = "gshttp"


class _OverHttp(GCSFileSystem):  # type: ignore[misc]
    protocol = "gs", "gcs", _ALIAS


fsspec.register_implementation(_ALIAS, _OverHttp, clobber=True)


def without_grpc(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Rewrites a URL and its options to use HTTP, even in a chain like zip://::gs://b/data.zip."""
    if not fsspec.get_filesystem_class("gs").__module__.startswith("gcsfs."):
        # The user has registered another file system for gs://.
        return url, options
    renamed = {_ALIAS if key in ("gs", "gcs") else key: value for key, value in options.items()}
    return re.sub(r"(^|::)gc?s://", rf"\1{_ALIAS}://", url), renamed


class HttpStatusError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status} {text}")
        self.status = status


async def raise_with_status(response: aiohttp.ClientResponse) -> None:
    """Raises before gcsfs sees a reply that it would retry itself or lose the status of."""
    if response.status in (403, 408, 429) or response.status >= 500:
        raise HttpStatusError(response.status, (await response.text(errors="replace"))[:300])
